"""The page of a profile of hardware counters."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kernscope.analysis.counters import diagnosis as limits
from kernscope.analysis.kernel_names import short_name
from kernscope.model.profile import Diagnosis, KernelProfile, Metric, MetricValue, ProfileResult
from kernscope.model.words import counted
from kernscope.present import profile, profile_metrics
from kernscope.present.cells import count, duration, named, number, percent, word
from kernscope.present.kernel_counters import cell_of
from kernscope.present.pages import roofline
from kernscope.present.pages.blocks import (
    ROWS,
    Bar,
    Bars,
    Block,
    Document,
    Facts,
    Flow,
    Note,
    Piece,
    Section,
    Stop,
    Tab,
    Tabs,
    Tile,
    beside,
    facts,
    filled,
    sections,
    tabs,
)
from kernscope.present.profile_page import by_heading
from kernscope.present.sections import Table, cut, top_of

# As many kernels are shown in full as have this many values together.
_VALUES = 40_000
_NO_ROOFLINE = "There is no roofline, as no kernel has both operations and bytes counted."
_SAID, _WORTH_SAYING, _HEADLINE_NAME = 3, 0.05, 56


class _Shown:
    """`names` and `diagnoses` are by a kernel's index, and `detailed` has places in `kernels`."""

    def __init__(self, result: ProfileResult) -> None:
        self.result, self.names = result, profile.names_of(result)
        self.diagnoses = {each.index: each for each in result.diagnoses}
        most = _VALUES // (sum(value.avg is not None for value in result.overall.values()) + 20)
        costliest = {id(kernel) for kernel in profile.costliest(result.kernels, most)}
        self.detailed = {at for at, kernel in enumerate(result.kernels) if id(kernel) in costliest}


def of_profile(result: ProfileResult) -> Document:
    shown = _Shown(result)
    about = {
        "Device": profile.device_of(result.gpu),
        "Command": result.command,
        "Workload": result.path,
        "Recording": profile.recorded(result),
    }
    return Document(
        kind="Counter profile",
        title=cut(result.command or Path(result.path or "").name or result.gpu.name, 120),
        conclusion=list(_conclusion(result)),
        tiles=list(_tiles(result)),
        warnings=result.warnings,
        sections=[*_sections(shown, "Kernels"), Section("About", [facts(about)])],
        digest=[_kernels(shown, by_time=True)],
    )


def sections_of(result: ProfileResult) -> list[Section]:
    """For the page of a trace that has counters."""
    return _sections(_Shown(result), "Counters")


def _sections(shown: _Shown, title: str) -> list[Section]:
    result = shown.result
    plots = roofline.blocks_of(result, shown.names)
    numbered = {name: value for name, value in result.overall.items() if result.metrics[name].id}
    return sections(
        {
            "Roofline": plots,
            title: [_kernels(shown), "" if plots else _NO_ROOFLINE],
            "Each kernel": _each(shown),
            "All kernels together": _panels(result, numbered) if len(result.kernels) > 1 else (),
        }
    )


def diagnosis_notes(diagnosis: Diagnosis, whose: str = "") -> Iterator[Block]:
    yield Note(f"{whose}{diagnosis.verdict}", tone="good" if diagnosis.at_roof else "quiet")
    for finding in diagnosis.findings:
        yield Note(_sentence(finding.evidence), [f"Try: {finding.change}"], "warn")


def _tiles(result: ProfileResult) -> Iterator[Tile]:
    if times := [kernel.total_us for kernel in result.kernels if kernel.total_us is not None]:
        shown = sum(kernel.dispatch_count for kernel in result.kernels)
        some = f"of the {counted(shown, 'launch')} shown"
        remark = some if shown < result.total_dispatches else result.gpu.name
        yield Tile("Kernel time", duration(sum(times)), remark)
    yield Tile("Kernels", f"{result.total_kernels:,}", counted(result.total_dispatches, "launch"))
    if found := result.diagnoses:
        of_them = f"of {len(found):,} diagnosed"
        yield Tile("At their roof", f"{sum(each.at_roof for each in found):,}", of_them)
        yield Tile("With a flaw to mend", f"{sum(bool(e.findings) for e in found):,}", of_them)


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:].rstrip('.')}."


def _conclusion(result: ProfileResult) -> Iterator[str]:
    names = {kernel.index: kernel.name for kernel in result.kernels}

    def subject(index: int, share: float | None) -> str:
        name = short_name(names.get(index, str(index)), _HEADLINE_NAME)
        return f"Kernel {name} " + (
            "ran" if share is None else f"takes {percent(share)} of the time"
        )

    if not result.diagnoses:
        top = min(result.kernels, key=lambda kernel: kernel.index, default=None)
        yield f"{subject(top.index, top.share) if top else profile.recorded(result)}."
        yield "These counters do not show what bounds it."
        return
    first, *others = result.diagnoses[:_SAID]
    how = "is at its roof," if first.at_roof else "is bound by"
    yield subject(first.index, first.share) + (
        f", and {how} {_bound(result, first.bound)}." if first.bound else "."
    )
    yield first.verdict
    yield from (f"{_sentence(found.evidence)} Try: {found.change}" for found in first.findings)
    for each in (each for each in others if (each.share or 0) >= _WORTH_SAYING):
        flaws = (_sentence(found.evidence) for found in each.findings[:1])
        yield " ".join([f"{subject(each.index, each.share)}.", each.verdict, *flaws])


def _bound(result: ProfileResult, key: str) -> str:
    return {"latency": "latency", "launch": "its launch"}.get(key) or limits.name_of(
        key, result.gpu
    )


def _label(kernel: KernelProfile, names: Mapping[int, str]) -> str:
    which = "" if kernel.dispatch is None else f", dispatch {kernel.dispatch}"
    return names[kernel.index] + which + f", process {kernel.process}" * bool(kernel.process)


def _kernels(shown: _Shown, by_time: bool = False) -> Table:
    """A diagnosis is of a whole kernel, and is not put beside one of its dispatches."""
    result, names, detailed = shown.result, shown.names, shown.detailed

    def row(place: int, kernel: KernelProfile) -> list[str]:
        found = shown.diagnoses.get(kernel.index) if kernel.dispatch is None else None
        bound = found.bound if found else None
        reach = found.pct_of_roof if found else None
        flaws = ", ".join(f.flaw.replace("_", " ") for f in found.findings) if found else ""
        return [
            named(_label(kernel, names), kernel.name, place if place in detailed else None),
            _bound(result, bound).removeprefix("the ") if bound else "-",
            word("at its roof", "good") if found and found.at_roof else word(flaws, "warn"),
            count(kernel.index),
            count(kernel.dispatch_count),
            duration(kernel.total_us),
            duration(kernel.duration_us.avg if kernel.duration_us else None),
            percent(kernel.share),
            percent(None if reach is None else reach / 100),
        ]

    longest = sorted(enumerate(result.kernels), key=lambda item: -(item[1].total_us or 0))[:ROWS]
    return Table(
        top_of("Kernels", ROWS, result.kernels) if len(result.kernels) > ROWS else "",
        ["Kernel", "Bound by", "Finding"],
        ["#", "Calls", "Total", "Mean", "Share", "Of nearest limit"],
        (row(*each) for each in (longest if by_time else sorted(longest))),
    )


def _each(shown: _Shown) -> Iterator[Block]:
    result = shown.result
    found = [
        Tab(
            f"{kernel.index}  {_label(kernel, shown.names)}",
            filled(_kernel(result, kernel, shown.diagnoses.get(kernel.index))),
            place,
        )
        for place in sorted(shown.detailed)
        for kernel in [result.kernels[place]]
    ]
    if found:
        yield Tabs(found, "Kernel")
    if len(found) < len(result.kernels):
        yield f"These are the costliest {len(found):,} of {len(result.kernels):,}; -k gives others."


def _kernel(
    result: ProfileResult, kernel: KernelProfile, diagnosis: Diagnosis | None
) -> Iterator[Block]:
    name = named(short_name(kernel.name), kernel.name)
    yield Facts([("Name", name), *profile.launch_of(kernel)])
    if diagnosis:
        over = "" if kernel.dispatch is None else "Over all of this kernel's dispatches. "
        yield from diagnosis_notes(diagnosis, over)
        yield _speed_of_light(result, diagnosis, over)
    yield _traffic(result, kernel)
    yield from _panels(result, kernel.metrics)
    yield from profile_metrics.absences(result, profile_metrics.reasons_of(kernel.metrics))


def _speed_of_light(result: ProfileResult, diagnosis: Diagnosis, over: str) -> Bars:
    bars = [
        Bar(
            limits.name_of(key, result.gpu).removeprefix("the "),
            [Piece(reach, "blue" if key == diagnosis.roof else "slate")],
            percent(reach / 100) + " (suspect)" * (reach > 100.5),
        )
        for key, reach in sorted(diagnosis.limits.items(), key=lambda item: -item[1])
        if reach > 0
    ]
    return Bars(f"{over}Speed of light: how much of each limit it reaches", bars, full=100)


def _traffic(result: ProfileResult, kernel: KernelProfile) -> Flow:
    def said(name: str, words: str = "{}") -> list[str]:
        cell = cell_of(result.metrics[name], kernel) if name in result.metrics else "-"
        return [words.format(cell)] * (cell != "-")

    moved = {
        level: value.avg
        for level in ("l1", "l2", "hbm")
        if (value := kernel.metrics.get(f"memory.bytes_transferred_{level}"))
        and value.avg is not None
    }

    def stop(level: str, name: str, lines: list[str], rates: list[str]) -> Stop:
        link = [*said(f"memory.bytes_transferred_{level}"), *rates]
        weight = moved[level] / (max(moved.values()) or 1) if level in moved else None
        return Stop(name, lines, link or ["not recorded"], weight)

    rates = [
        *said("memory.hbm_read_bandwidth", "read at {}"),
        *said("memory.hbm_write_bandwidth", "written at {}"),
    ]
    cores = [
        *said("memory.coalescing_efficiency", "coalescing {}"),
        *said("memory.lds_utilization", "shared memory busy {}"),
    ]
    stops = [
        Stop("Cores", cores),
        stop("l1", "L1 cache", said("memory.l1_hit_rate", "hit rate {}"), []),
        stop(
            "l2", "L2 cache", said("memory.l2_hit_rate", "hit rate {}"), said("memory.l2_bandwidth")
        ),
        stop("hbm", "Device memory", said("memory.hbm_bandwidth_utilization", "{} of peak"), rates),
    ]
    return Flow("Traffic through the memory levels, for one launch", stops * bool(moved or rates))


def _panels(result: ProfileResult, values: Mapping[str, MetricValue]) -> list[Block]:
    def rows(group: Sequence[Metric]) -> Iterator[list[str]]:
        for metric, value, average in profile_metrics.known(group, values):
            title, amount, unit, note, spread = profile_metrics.cells_of(metric, value, average)
            share = average if unit == "%" else value.pct_of_peak
            yield [
                named(title, f"{metric.name}\n{metric.description}".strip()),
                number(f"{amount} {unit}".strip(), None, share and share / 100),
                spread,
                note,
            ]

    return panels(result.metrics.values(), ["Value", "Range", "Note"], rows)


def panels(
    metrics: Iterable[Metric],
    columns: Sequence[str],
    rows: Callable[[Sequence[Metric]], Iterable[Sequence[str]]],
) -> list[Block]:
    """A table for each heading. Those of rocprof-compute are large, and take turns."""
    common: list[list[Block]] = []
    numbered = []
    for heading, group in by_heading(metrics).items():
        table = Table("", [heading], columns, rows(group))
        if group[0].id:
            numbered.append((heading, [table]))
        else:
            common.append([table])
    return [*beside(*common), *tabs(numbered, "Panel")]
