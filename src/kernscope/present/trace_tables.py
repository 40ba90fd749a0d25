"""A trace's tables, for terminals and for pages."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernscope.analysis.traces.steps import PROFILER_STEP
from kernscope.model.trace_report import KernelRow, OperatorRow, TraceReport
from kernscope.model.words import counted
from kernscope.present.cells import count, duration, named, number, percent
from kernscope.present.sections import LEAST_LABEL, Part, Table, cut, told_apart, top_of
from kernscope.present.trace_summary import by_kind, operator_label

_SMALL_COPY_BYTES = 1 << 16
_WIDEST_LABEL = 72
_ORIGINS = {
    "capture": " (graph)",
    "eager": " (graph)",
    "graph": " (graph)",
    "no_launch": " (no launch)",
    "no_operator": " (no operator)",
}


def device_label(report: TraceReport, rank: int, device: str) -> str:
    return f"rank {rank}, " * (len(report.ranks) > 1) + f"device {device}"


def devices(report: TraceReport) -> Table:
    names = ", ".join(dict.fromkeys(row.name for row in report.devices if row.name))
    return Table(
        f"Devices: {names}" if names else "Devices",
        ["Device"],
        ["Span", "Compute", "Exposed comm.", "Exposed copies", "Idle", "Busy"],
        (
            [
                device_label(report, row.rank, row.device),
                *map(duration, (row.span_us, row.compute_us, row.exposed_communication_us)),
                *map(duration, (row.exposed_copy_us, row.idle_us)),
                percent(row.busy_us / (row.span_us or 1)),
            ]
            for row in report.devices
        ),
        spare=["Busy"],
    )


def gaps(report: TraceReport, top: int) -> Table:
    return Table(
        "Longest gaps",
        ["The host was in", "Device", "Next launch"],
        ["At", "Length"],
        (
            [
                named(
                    cut(gap.host or "nothing recorded", _WIDEST_LABEL),
                    f"{gap.host or ''}\nAfter {gap.previous}\nBefore {gap.next}".lstrip(),
                ),
                device_label(report, gap.rank, gap.device) * (len(report.devices) > 1),
                {True: "came late", False: "was queued", None: "-"}[gap.host_late],
                duration(gap.start_us),
                duration(gap.duration_us),
            ]
            for gap in report.gaps[:top]
        ),
        spare=["At"],
    )


def kinds(report: TraceReport) -> Table:
    return Table(
        "Kinds of work",
        ["Kind"],
        ["Total", "Share"],
        ([name, duration(us), percent(us / report.total_us)] for name, us in by_kind(report) if us),
    )


def kernels(title: str, rows: Sequence[KernelRow], top: int) -> Table:
    return Table(
        top_of(title, top, rows),
        ["Name", "Kind"],
        ["Calls", "Total", "Mean", "Share", "GB/s"],
        (
            [
                name,
                row.category if title == "Kernels" else "",
                count(row.calls),
                duration(row.total_us),
                duration(row.mean_us),
                percent(row.share),
                _figure(_gbps(row)),
            ]
            for name, row in zip(told_apart(r.name for r in rows[:top]), rows, strict=False)
        ),
        spare=["Kind", "Mean"],
    )


def operators(report: TraceReport, title: str, rows: Sequence[OperatorRow], top: int) -> Table:
    own = "Own time" if report.clock == "host" else "Total"
    return Table(
        top_of(title, top, rows),
        ["Operator"],
        ["Calls", own, "Share", "TFLOP/s", "TB/s", "Of roofline", "Could save"],
        (
            [
                _label(row),
                count(row.calls),
                duration(row.total_us),
                percent(row.share),
                _figure(row.tflops_per_s or None),
                _figure(row.tbytes_per_s),
                _roofline(row),
                "suspect" if row.suspect else duration(row.savable_us),
            ]
            for row in rows[:top]
        ),
        spare=["TB/s", "TFLOP/s", "Calls", "Share"],
    )


def savings(report: TraceReport) -> str:
    notes = [f"Modelled: {percent(report.modelled_share)} of {duration(report.total_us)}."]
    if report.savable_us is not None:
        names = " and ".join(peaks.name for peaks in report.peaks)
        notes.append(
            f"At the peak rates of the {names}, which no kernel quite reaches, "
            f"{duration(report.savable_us)} could be saved."
        )
    if suspects := sum(row.suspect for row in report.operators):
        notes.append(
            f"{counted(suspects, 'suspect row')} beat the roofline, as when data "
            "stays in a cache or a kernel skips work."
        )
    return " ".join(notes)


def annotations(report: TraceReport, top: int) -> Iterator[Part]:
    if not report.stages and (names := [n for n in report.annotations if n != PROFILER_STEP]):
        listed = ", ".join(cut(name, 40) for name in names[:top]) + ", …" * (len(names) > top)
        yield f"--split-by NAME splits the time by annotation: {listed}"


def stages(report: TraceReport) -> Table:
    return Table(
        "Stages",
        ["Stage"],
        ["Steps", "Work", "A step", "Share", "Idle", "Modelled", "Could save"],
        (
            [
                named(cut(stage.name, _WIDEST_LABEL), stage.name),
                count(stage.steps),
                duration(stage.total_us),
                duration(stage.total_us / stage.steps / stage.ranks),
                percent(stage.share),
                duration(stage.breakdown.idle_us if stage.breakdown else None),
                percent(stage.modelled_share),
                duration(stage.savable_us),
            ]
            for stage in report.stages
        ),
        spare=["Idle", "Work"],
    )


def collectives(report: TraceReport, top: int) -> Iterator[Part]:
    yield Table(
        top_of("Collectives", top, report.collectives),
        ["Collective, group"],
        ["Ranks", "MB", "Calls", "Total", "Waiting", "GB/s", "Bus GB/s"],
        (
            [
                cut(f"{row.name} {row.group}".strip(), LEAST_LABEL),
                number(f"{row.ranks} of {row.group_size}", row.ranks) if row.group_size else "-",
                _figure(row.bytes and row.bytes / 1e6),
                count(row.calls),
                duration(row.total_us),
                duration(row.wait_us),
                _figure(row.algorithm_gbps),
                _figure(row.bus_gbps),
            ]
            for row in report.collectives[:top]
        ),
        spare=["GB/s", "Ranks"],
    )
    if any(r.algorithm_gbps and r.ranks < (r.group_size or 2) for r in report.collectives):
        yield "Without all of a group's ranks, bandwidths include waiting, and read low."
    ranks = sorted(report.ranks, key=lambda row: -(row.delay_us or 0))
    yield Table(
        top_of("Ranks", top, ranks),
        ["File", "Rank"],
        ["Kernels", "Kernel time", "Waited", "Came late"],
        (
            [
                Path(row.source).name,
                f"{row.rank}{' (straggler)' * (row.rank in report.stragglers)}",
                count(row.kernel_calls or None),
                duration(row.kernel_us or None),
                duration(row.wait_us),
                duration(row.delay_us),
            ]
            for row in sorted(ranks[:top], key=lambda row: row.rank) * (len(ranks) > 1)
        ),
    )


def _gbps(row: KernelRow) -> float | None:
    """The rate of tiny copies says nothing: their time is all latency."""
    large = row.bytes and row.total_us and row.bytes >= _SMALL_COPY_BYTES * row.calls
    return row.bytes / row.total_us / 1e3 if row.bytes and large else None


def _label(row: OperatorRow) -> str:
    mark = _ORIGINS.get(row.origin, "")
    whole = [row.name]
    whole += [f"Shapes: {row.input_dims}", f"Types: {row.input_types}"] * bool(row.input_dims)
    whole += [f"Main kernel: {row.main_kernel}"] * (row.main_kernel not in (None, row.name))
    return named(cut(operator_label(row), _WIDEST_LABEL - len(mark)) + mark, "\n".join(whole))


def _roofline(row: OperatorRow) -> str:
    share = row.roofline_share
    return number(f"{percent(share)} {row.bound:7}", share, share) if row.bound else "-"


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return number(f"{value:,.0f}" if value >= 100 else f"{value:.3g}", value)
