"""A trace's report as tables."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from kernscope.model.trace_report import KernelRow, OperatorRow, TraceReport, rank_count
from kernscope.model.work import STAGES
from kernscope.present.profile import show_profile
from kernscope.present.sections import LEAST_LABEL, cut, section, show_files, told_apart, top_of
from kernscope.present.text import duration, percent, plain
from kernscope.present.trace_summary import by_kind, has_operators, operator_label

_FEW = 5
_SMALL_COPY_BYTES = 1 << 16
_WIDEST_LABEL = 72
_ORIGINS = {
    "capture": " (graph)",
    "eager": " (graph)",
    "graph": " (graph)",
    "no_launch": " (no launch)",
    "no_operator": " (no operator)",
}


def show_report(console: Console, report: TraceReport, top: int) -> None:
    for sentence in report.summary:
        console.print(plain(sentence), soft_wrap=False)
    show_work(console, report, top, with_operators=has_operators(report))


def show_work(console: Console, report: TraceReport, top: int, *, with_operators: bool) -> None:
    _devices(console, report)
    if (ranks := rank_count(report)) > 1:
        console.print(f"\nFrom here on, calls and totals are sums over the {ranks} ranks.")
    section(
        console,
        "Kinds of work",
        ["Kind"],
        ["Total", "Share"],
        ([name, duration(us), percent(us / report.total_us)] for name, us in by_kind(report) if us),
    )
    _kernels(console, "Kernels", report.kernels, top)
    _kernels(console, "Copies", report.copies, _FEW)
    _kernels(console, "Fills", report.fills, _FEW)
    if with_operators:
        _operators(console, report, "Operators by shape", report.operators, top)
        _savings(console, report)
    _stages(console, report)
    _collectives(console, report, top)
    if report.counters:
        console.print()
        console.print(plain("Hardware counters", "bold"))
        show_profile(console, report.counters, min(top, _FEW))
    show_files(console, report.files)


def _devices(console: Console, report: TraceReport) -> None:
    several = len(report.ranks) > 1

    def label(rank: int, device: str) -> str:
        return f"rank {rank}, device {device}" if several else f"device {device}"

    names = ", ".join(dict.fromkeys(row.name for row in report.devices if row.name))
    section(
        console,
        f"Devices: {names}" if names else "Devices",
        ["Device"],
        ["Span", "Compute", "Exposed comm.", "Exposed copies", "Idle", "Busy"],
        (
            [
                label(row.rank, row.device),
                *map(duration, (row.span_us, row.compute_us, row.exposed_communication_us)),
                *map(duration, (row.exposed_copy_us, row.idle_us)),
                percent(row.busy_us / (row.span_us or 1)),
            ]
            for row in report.devices
        ),
        spare=["Busy"],
    )
    section(
        console,
        "Longest gaps",
        ["The host was in", "Device", "Next launch"],
        ["At", "Length"],
        (
            [
                cut(gap.host or "nothing recorded", _WIDEST_LABEL),
                label(gap.rank, gap.device) * (len(report.devices) > 1),
                {True: "came late", False: "was queued", None: "-"}[gap.host_late],
                duration(gap.start_us),
                duration(gap.duration_us),
            ]
            for gap in report.gaps[:_FEW]
        ),
        spare=["At"],
    )


def _kernels(console: Console, title: str, rows: Sequence[KernelRow], top: int) -> None:
    section(
        console,
        top_of(title, top, rows),
        ["Name", "Kind"],
        ["Calls", "Total", "Mean", "Share", "GB/s"],
        (
            [
                name,
                row.category if title == "Kernels" else "",
                f"{row.calls:,}",
                duration(row.total_us),
                duration(row.mean_us),
                percent(row.share),
                _figure(_gbps(row)),
            ]
            for name, row in zip(told_apart(r.name for r in rows[:top]), rows, strict=False)
        ),
        spare=["Kind", "Mean"],
    )


def _operators(
    console: Console, report: TraceReport, title: str, rows: Sequence[OperatorRow], top: int
) -> None:
    own = "Own time" if report.clock == "host" else "Total"
    section(
        console,
        top_of(title, top, rows),
        ["Operator"],
        ["Calls", own, "Share", "TFLOP/s", "TB/s", "Of roofline", "Could save"],
        (
            [
                _label(row),
                f"{row.calls:,}",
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


def _savings(console: Console, report: TraceReport) -> None:
    notes = [f"Modelled: {percent(report.modelled_share)} of {duration(report.total_us)}."]
    if report.savable_us is not None:
        names = " and ".join(peaks.name for peaks in report.peaks)
        notes.append(
            f"At the peak rates of the {names}, which no kernel quite reaches, "
            f"{duration(report.savable_us)} could be saved."
        )
    if suspects := sum(row.suspect for row in report.operators):
        notes.append(
            f"{suspects:,} suspect row{'s' * (suspects != 1)} beat the roofline, as when data "
            "stays in a cache or a kernel skips work."
        )
    console.print(plain(" ".join(notes)), soft_wrap=False)


def _stages(console: Console, report: TraceReport) -> None:
    if not report.stages and (names := [n for n in report.annotations if n != "ProfilerStep"]):
        listed = ", ".join(cut(name, 40) for name in names[:_FEW]) + ", …" * (len(names) > _FEW)
        console.print(
            plain(f"--split-by NAME splits the time by annotation: {listed}"), soft_wrap=False
        )
    section(
        console,
        "Stages",
        ["Stage"],
        ["Steps", "Work", "A step", "Share", "Idle", "Modelled", "Could save"],
        (
            [
                cut(stage.name, _WIDEST_LABEL),
                f"{stage.steps:,}",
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
    if not report.files and any(stage.name in STAGES for stage in report.stages):
        console.print("-o DIR writes each stage's CSV files.")
    for stage in report.stages[:_FEW] if len(report.stages) > 1 else ():
        _operators(console, report, f"Operators in {stage.name}", stage.operators, _FEW)


def _collectives(console: Console, report: TraceReport, top: int) -> None:
    section(
        console,
        top_of("Collectives", top, report.collectives),
        ["Collective, group"],
        ["Ranks", "MB", "Calls", "Total", "Waiting", "GB/s", "Bus GB/s"],
        (
            [
                cut(f"{row.name} {row.group}".strip(), LEAST_LABEL),
                f"{row.ranks} of {row.group_size}" if row.group_size else "-",
                _figure(row.bytes and row.bytes / 1e6),
                f"{row.calls:,}",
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
        console.print("Without all of a group's ranks, bandwidths include waiting, and read low.")
    ranks = sorted(report.ranks, key=lambda row: -(row.delay_us or 0))
    section(
        console,
        top_of("Ranks", top, ranks),
        ["File", "Rank"],
        ["Kernels", "Kernel time", "Waited", "Came late"],
        (
            [
                Path(row.source).name,
                f"{row.rank}{' (straggler)' * (row.rank in report.stragglers)}",
                f"{row.kernel_calls:,}" if row.kernel_calls else "-",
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
    return cut(operator_label(row), _WIDEST_LABEL - len(mark)) + mark


def _roofline(row: OperatorRow) -> str:
    return f"{percent(row.roofline_share)} {row.bound:7}" if row.bound else "-"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
