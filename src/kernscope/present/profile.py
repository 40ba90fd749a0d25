"""A profile as a terminal shows it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console

from kernscope.analysis.counters.catalog import spec_name
from kernscope.model.profile import Diagnosis, Gpu, KernelProfile, ProfileResult, RooflinePoint
from kernscope.model.words import counted
from kernscope.present import profile_metrics
from kernscope.present.lines import Page
from kernscope.present.profile_page import crowding_panels, figure
from kernscope.present.sections import told_apart
from kernscope.present.text import duration, percent, short_name

T = TypeVar("T", Diagnosis, RooflinePoint)

_LISTED = 20
# As many rows are shown in full as fit in about this many lines.
_LINES, _LEAST_ROWS, _MOST_ROWS = 300, 5, 40
# Of more than a few kernels, only those with this share of the time are diagnosed by default.
_FEW, _COSTLY = 10, 0.01
LEVELS = {"hbm": "HBM", "l2": "L2", "l1": "L1", "lds": "LDS"}
_UNITS = {"cuda": "SMs", "rocm": "compute units", "npu": "cube cores"}


def as_text(result: ProfileResult) -> str:
    """The whole report, for a file."""
    page = _page(result, Page(), len(result.kernels), whole=True)
    if result.warnings:
        page.line()
    for warning in result.warnings:
        page.line(f"Warning: {warning}")
    return str(page)


def show_profile(console: Console, result: ProfileResult, most: int | None = None) -> None:
    """`most` is how many kernels or dispatches are shown; by default, a few screens of them.

    The warnings are left to the caller.
    """
    _page(result, Page(console.width), most).show(console)


def names_of(result: ProfileResult) -> dict[int, str]:
    """Short ones, by the kernel's index."""
    names = {point.index: point.name for point in result.roofline}
    names = dict(sorted((names | {k.index: k.name for k in result.kernels}).items()))
    return dict(zip(names, told_apart(names.values()), strict=True))


def _page(result: ProfileResult, page: Page, most: int | None, whole: bool = False) -> Page:
    names = names_of(result)
    _header(page, result)
    apart = set() if whole or len(result.kernels) == 1 else crowding_panels(result.metrics)
    known = sum(v.avg is not None for name, v in result.overall.items() if name not in apart)
    room = min(max(_LINES // (known + 4), _LEAST_ROWS), _MOST_ROWS)
    shown = costliest(result.kernels, most or room)
    listed = sorted({kernel.index for kernel in result.kernels})[: most or _LISTED]
    _top(page, result, names, {*listed, *(kernel.index for kernel in shown)})
    _details(page, result, names, shown, apart)
    # Without any metric, the panel of the roofline or of the device was asked for.
    if "compute.hbm_gflops" in result.metrics or not result.metrics:
        _roofline(page, result, names, most)
    _diagnoses(page, result, names, most)
    if result.files:
        page.line()
    for path in result.files:
        page.line(f"Wrote {path}")
    return page


def _header(page: Page, result: ProfileResult) -> None:
    page.title(device_of(result.gpu))
    if result.command:
        page.prose(f"Command: {result.command}")
    if result.path:
        page.line(f"Workload: {result.path}")
    page.prose(recorded(result))


def device_of(gpu: Gpu) -> str:
    known = gpu.architecture.lower() not in gpu.name.lower()
    facts = [
        f"{figure(gpu.facts[fact])} {words}"
        for fact, words in (
            ("units", _UNITS.get(gpu.kind, "units")),
            ("clock_mhz", "MHz"),
            ("memory_gbps", "GB/s"),
        )
        if gpu.facts.get(fact)
    ]
    name = f"{gpu.name or 'Unknown device'}{f' ({gpu.architecture})' * known}"
    return f"{name}: {', '.join(facts)}" if facts else name


def recorded(result: ProfileResult) -> str:
    runs = f" in {counted(result.runs, 'run')} of the program" if result.runs else ""
    return (
        f"{counted(result.total_dispatches, 'dispatch')} of "
        f"{counted(result.total_kernels, 'kernel')}, recorded by {result.source}{runs}"
    )


def _top(page: Page, result: ProfileResult, names: dict[int, str], listed: set[int]) -> None:
    groups: dict[int, list[KernelProfile]] = {}
    for kernel in sorted(result.kernels, key=lambda kernel: kernel.index):
        if kernel.index in listed:
            groups.setdefault(kernel.index, []).append(kernel)
    rows = [["#", "Kernel", "Calls", "Total", "Mean", "Share"]]
    for index, group in groups.items():
        calls = sum(kernel.dispatch_count for kernel in group)
        times = [kernel.total_us for kernel in group if kernel.total_us is not None]
        shares = [kernel.share for kernel in group if kernel.share is not None]
        total = sum(times) if len(times) == len(group) else None
        mean = total / calls if total is not None and calls else None
        share = percent(sum(shares) if shares else None)
        rows.append(
            [str(index), names[index], f"{calls:,}", duration(total), duration(mean), share]
        )
    title = "Top kernels"
    dispatches = sum(kernel.dispatch_count for kernel in result.kernels)
    if dispatches < result.total_dispatches and any(k.dispatch is not None for k in result.kernels):
        title += f", counting the longest {dispatches:,} of {result.total_dispatches:,} dispatches"
    elif len(rows) - 1 < result.total_kernels:
        title += f": {len(rows) - 1} of {result.total_kernels:,}"
    page.title(title)
    page.table(rows, "><>>>>", label=1)


def _details(
    page: Page,
    result: ProfileResult,
    names: dict[int, str],
    shown: list[KernelProfile],
    apart: set[str],
) -> None:
    """The metrics that are set `apart` are shown for all dispatches together only."""
    each = [{n: v for n, v in kernel.metrics.items() if n not in apart} for kernel in shown]
    reasons = list(map(profile_metrics.reasons_of, each))
    common = {
        name: reason
        for name, reason in (reasons[0] if len(reasons) > 1 else {}).items()
        if all(others.get(name) == reason for others in reasons)
    }
    for kernel, values, absent in zip(shown, each, reasons, strict=True):
        _launch(page, kernel, names[kernel.index])
        profile_metrics.add_values(page, result.metrics, values)
        own = {name: reason for name, reason in absent.items() if name not in common}
        profile_metrics.add_absent(page, result, own)
    if common:
        page.title("Missing from all of the above")
        profile_metrics.add_absent(page, result, common)
    panels = {name: metric for name, metric in result.metrics.items() if metric.id}
    if (apart or result.total_kernels > 1) and any(result.overall[name].count for name in panels):
        hint = " (-k or -b gives each kernel's)" * bool(apart and result.total_kernels > 1)
        page.title(f"All {result.total_dispatches:,} dispatches together{hint}")
        profile_metrics.add_values(page, panels, result.overall)
    if len(shown) < len(result.kernels):
        split = any(kernel.dispatch is not None for kernel in result.kernels)
        page.line()
        page.prose(
            f"Shown in full: {len(shown)} of {len(result.kernels):,} "
            f"{'dispatches' if split else 'kernels'}, the costliest. For others use -k KERNEL, "
            f"{'-d DISPATCH, --aggregate, ' * split}--top N or --json."
        )


def costliest(rows: Sequence[KernelProfile], count: int) -> list[KernelProfile]:
    """In their own order. Each kernel's longest dispatch is taken before any kernel's second.

    Rows without any value, such as collectives on Ascend, come last.
    """
    seen: Counter[int] = Counter()
    turns = []
    for at in sorted(range(len(rows)), key=lambda at: -(rows[at].total_us or 0)):
        is_bare = not any(value.count for value in rows[at].metrics.values())
        turns.append((is_bare, seen[rows[at].index], rows[at].index, at))
        seen[rows[at].index] += 1
    return [rows[at] for at in sorted(at for *_, at in sorted(turns)[:count])]


def _launch(page: Page, kernel: KernelProfile, name: str) -> None:
    which = "" if kernel.dispatch is None else f", dispatch {kernel.dispatch}"
    process = "" if kernel.process is None else f", process {kernel.process}"
    page.title(page.fitted(f"Kernel {kernel.index}{which}{process}: {name}"))
    for what, words in launch_of(kernel):
        page.prose(f"{what}: {words}", 2)


def launch_of(kernel: KernelProfile) -> Iterator[tuple[str, str]]:
    if times := kernel.duration_us:
        spread = f"{duration(times.min)} to {duration(times.max)}, mean " * (times.count > 1)
        over = counted(kernel.dispatch_count, "dispatch")
        if times.count > kernel.dispatch_count:
            over = f"{times.count:,} timings of {over}"
        yield "Duration", f"{spread}{duration(times.avg)}{f' ({over})' * (times.count > 1)}"
    else:
        yield "Duration", "not recorded"
    shapes = [
        _shape(sides, noun)
        for sides, noun in ((kernel.grid, "block"), (kernel.block, "thread"))
        if sides
    ]
    if shapes:
        yield "Grid" if kernel.grid else "Block", " of ".join(shapes)


def _shape(sides: Sequence[int], noun: str) -> str:
    while len(sides) > 1 and sides[-1] == 1:
        sides = sides[:-1]
    if len(sides) == 1:
        return counted(sides[0], noun)
    return f"{' × '.join(f'{side:,}' for side in sides)} {noun}s"


def _costly(rows: Sequence[T], result: ProfileResult, most: int | None) -> Sequence[T]:
    if most or len(rows) <= _FEW:
        return rows[:most]
    shares: defaultdict[int, float] = defaultdict(float)
    for kernel in result.kernels:
        shares[kernel.index] += kernel.share or 0
    least = _COSTLY * sum(shares.values())
    return [row for row in rows if shares[row.index] >= least][:_LISTED] or rows[:_FEW]


def _roofline(page: Page, result: ProfileResult, names: dict[int, str], most: int | None) -> None:
    if points := _costly(result.roofline, result, most):
        _points(page, points, names, len(result.roofline))
    if not result.roofs or (result.metrics and not points):
        return
    used = {point.spec for point in points} or set(result.roofs.gflops)
    roofs = [
        *((key, roof, "GB/s") for key, roof in result.roofs.gbps.items()),
        *((key, roof, "GFLOP/s") for key, roof in result.roofs.gflops.items() if key in used),
    ]
    if roofs:
        page.line()
        cells = [
            [roof_name(key), figure(roof.value), unit, roof.basis] for key, roof, unit in roofs
        ]
        page.table([["Roof", "Rate", "", "Basis"], *cells], "<><<")


def _points(page: Page, points: Sequence[RooflinePoint], names: dict[int, str], total: int) -> None:
    some = f": {len(points)} of {total} kernels" * (len(points) < total)
    page.title(f"Roofline (FLOP/byte at each level){some}")
    rows = [["#", "Kernel", "Mostly", "GFLOP/s", *LEVELS.values()]]
    levels = {level for point in points for level in point.intensity}
    for point in points:
        intensities: dict[str, str] = {at: figure(value) for at, value in point.intensity.items()}
        rows.append(
            [
                *(
                    str(point.index),
                    names[point.index],
                    roof_name(point.spec),
                    figure(point.gflops),
                ),
                *(intensities.get(level, "-" * (level in levels)) for level in LEVELS),
            ]
        )
    page.table(rows, "><<>>>>>", label=1)


def roof_name(key: str) -> str:
    return LEVELS.get(key) or spec_name(key)


def _diagnoses(page: Page, result: ProfileResult, names: dict[int, str], most: int | None) -> None:
    shown = _costly(result.diagnoses, result, most)
    if len(shown) < len(result.diagnoses):
        page.title(f"Diagnosis of the costliest {len(shown)}; -k KERNEL or --json gives others")
    elif shown:
        page.title("Diagnosis")
    for at, diagnosis in enumerate(shown):
        if at:
            page.line()
        name = names.get(diagnosis.index) or short_name(diagnosis.name)
        share = "" if diagnosis.share is None else f", {percent(diagnosis.share)} of the time"
        page.line(page.fitted(f"  Kernel {diagnosis.index}{share}: {name}"), "cyan")
        page.prose(diagnosis.verdict, 4, "green" if diagnosis.at_roof else "")
        profile_metrics.add_findings(page, diagnosis.findings, 4)
