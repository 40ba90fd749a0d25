"""Two workloads' metrics, side by side."""

from collections.abc import Collection, Sequence

from rich.console import Console

from kernscope.model.diff import Change, DiffResult, MetricChange
from kernscope.model.profile import Metric
from kernscope.present.lines import Page
from kernscope.present.profile_page import by_heading, crowding_panels, figure, label_of, scale_of

_MOST_KERNELS = 5


def show_metrics(console: Console, result: DiffResult, top: int | None) -> None:
    """For the costliest kernels, or for all together where no kernel is on both sides."""
    rows = sorted(
        (row for row in result.kernels if row.metrics),
        key=lambda row: -max(row.before_us or 0, row.after_us or 0),
    )
    page = Page(console.width)
    shown = rows[: top or _MOST_KERNELS]
    apart = crowding_panels(result.metrics) if len(rows) > 1 and result.total else set()
    for row in shown:
        _add(page, f"Metrics of {row.label}", row, result, row.metrics.keys() - apart)
    if result.total and (apart or not rows):
        _add(page, together(result), result.total, result, apart or result.total.metrics)
    if len(shown) < len(rows):
        page.line()
        page.line(f"... and {len(rows) - len(shown)} more kernels, with --top-k or --json")
    if str(page):
        console.print()
        page.show(console)


def together(result: DiffResult) -> str:
    lone = {row.outcome: row.label for row in result.kernels}
    if len(result.kernels) == 2 and lone.keys() == {"vanished", "appeared"}:
        return f"Metrics of {lone['vanished']} in A, and {lone['appeared']} in B"
    return "Metrics of all kernels together"


def _add(page: Page, title: str, row: Change, result: DiffResult, names: Collection[str]) -> None:
    """The common metrics line up in one table. Panels and counters have far longer figures."""
    tables: dict[str, list[list[str]]] = {}
    for heading, group in by_heading(result.metrics.values()).items():
        cells = rows_of([metric for metric in group if metric.name in names], row)
        key = heading if group[0].id or group[0].category == "counter" else ""
        if cells and key in tables:
            tables[key] += [[heading, "", "", "", ""], *cells]
        elif cells:
            tables[key] = [[heading, "A", "B", "", "Change"], *cells]
    if tables:
        page.title(page.fitted(title))
    for rows in tables.values():
        page.table(rows, "<>><>")


def rows_of(metrics: Sequence[Metric], row: Change) -> list[list[str]]:
    return [
        _cells(metric, change)
        for metric in metrics
        if (change := row.metrics.get(metric.name))
        if change.before or change.after or metric.category != "flops"
    ]


def _cells(metric: Metric, change: MetricChange) -> list[str]:
    a, b = change.before, change.after
    divisor, unit = scale_of(metric, max(abs(a or 0), abs(b or 0)))
    figures = ["-" if value is None else figure(value / divisor) for value in (a, b)]
    if change.suspect:
        moved = "suspect"
    elif a is None or b is None:
        moved = ""
    elif figures[0] == figures[1]:
        moved = "="
    elif unit == "%":
        moved = f"{b - a:+.1f} pt"
    elif change.ratio is None:
        moved = "from 0"
    else:
        moved = f"{change.ratio - 1:+.1%}" if change.ratio < 3 else f"{figure(change.ratio)}×"
    return [f"  {label_of(metric)}", *figures, unit, moved]
