"""The main counters of judged kernels, side by side, and what they show."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from kernscope.model.profile import KernelProfile, Metric, ProfileResult
from kernscope.model.results import NOT_ASKED_FOR, KernelResult
from kernscope.present.lines import Page
from kernscope.present.profile_metrics import add_findings
from kernscope.present.profile_page import figure, scale_of
from kernscope.present.sections import cut, told_apart
from kernscope.present.text import percent, short_name

_MAIN = (
    *("memory.hbm_bandwidth_utilization", "memory.bytes_transferred_hbm", "memory.l2_hit_rate"),
    *("memory.coalescing_efficiency", "memory.lds_bank_conflicts", "compute.hbm_gflops"),
    *("compute.hbm_arithmetic_intensity", "compute.matrix_utilization", "occupancy.achieved"),
    "launch.registers",
)
_MOST_METRICS, _MOST_KERNELS, _LEAST_SHARE = 12, 3, 0.1
_LABEL_WIDTH, _NAME_WIDTH = 30, 22


def show_one(out: Console, profile: ProfileResult) -> None:
    """A column for each of its costliest device kernels."""
    page, costliest = Page(out.width), costliest_of(profile)
    page.line()
    page.line("Counters (amounts are for one launch)", "bold")
    names = told_apart(row.name for row in costliest)
    _table(page, profile, list(zip(names, costliest, strict=True)))
    _diagnoses(page, profile, costliest, "")
    page.line(f"More: kernscope report {profile.path}", "dim")
    page.show(out)


def show_several(out: Console, kernels: Sequence[KernelResult]) -> None:
    """A column for the costliest device kernel of each."""
    if not (counted := [(kernel.id, kernel.profile) for kernel in kernels if kernel.profile]):
        if any(kernel.profiling.reason == NOT_ASKED_FOR for kernel in kernels):
            out.print(f"{NOT_ASKED_FOR}.\n", style="dim", highlight=False)
        return
    page, first = Page(out.width), counted[0][1]
    page.line("Counters of each one's costliest device kernel (amounts are for one launch)", "bold")
    _table(page, first, [(name, costliest_of(profile)[0]) for name, profile in counted], named=True)
    for name, profile in counted:
        _diagnoses(page, profile, costliest_of(profile)[:1], f"{name}, ")
    page.line(f"More: kernscope report {first.path}", "dim")
    page.line()
    page.show(out)


def costliest_of(profile: ProfileResult) -> list[KernelProfile]:
    first, *rest = sorted(profile.kernels, key=lambda row: row.index)[:_MOST_KERNELS]
    return [first, *(row for row in rest if (row.share or 0) >= _LEAST_SHARE)]


def _table(
    page: Page,
    profile: ProfileResult,
    columns: Sequence[tuple[str, KernelProfile]],
    named: bool = False,
) -> None:
    """Columns that do not fit go on in another table."""
    fit = max((page.width - _LABEL_WIDTH) // (_NAME_WIDTH + 2), 1)
    for start in range(0, len(columns), fit):
        heads, own = zip(*columns[start : start + fit], strict=True)
        rows = [["", *(cut(head, _NAME_WIDTH) for head in heads)]]
        if named:
            rows.append(["Device kernel", *(cut(short_name(k.name), _NAME_WIDTH) for k in own)])
        page.table([*rows, *metric_rows(profile, own)], "<" + ">" * len(own))
        page.line()


def metric_rows(profile: ProfileResult, kernels: Sequence[KernelProfile]) -> Iterator[list[str]]:
    yield ["Share of the time", *(percent(k.share) for k in kernels)]
    chosen = list(profile.metrics.values())
    if len(chosen) > _MOST_METRICS:
        main = [profile.metrics[name] for name in _MAIN if name in profile.metrics]
        chosen = main or chosen[:_MOST_METRICS]
    for metric in chosen:
        if set(cells := [cell_of(metric, kernel) for kernel in kernels]) != {"-"}:
            yield [metric.title, *cells]


def cell_of(metric: Metric, kernel: KernelProfile) -> str:
    value = kernel.metrics.get(metric.name)
    if value is None or value.avg is None:
        return "-"
    divisor, unit = scale_of(metric, value.avg)
    return f"{figure(value.avg / divisor)} {unit}".strip() + " (suspect)" * value.suspect


def _diagnoses(page: Page, profile: ProfileResult, of: Sequence[KernelProfile], whose: str) -> None:
    shown = {row.index for row in of}
    for diagnosis in profile.diagnoses:
        if diagnosis.index in shown:
            style = "green" if diagnosis.at_roof else ""
            page.prose(f"{whose}{short_name(diagnosis.name)}: {diagnosis.verdict}", style=style)
            add_findings(page, diagnosis.findings, 2)
