"""The difference of two serving benchmarks, as sentences and tables."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from kernscope.model.diff import DiffResult, ServingChange
from kernscope.present import text
from kernscope.present.benchmark import rate

COLUMNS = ("A", "B", "Change", "Interval")
_RATES = {"output_throughput": "Output throughput", "request_goodput": "Goodput"}
_OUTCOMES = {
    "same": "the same within noise",
    "unsure": "too uncertain to call",
    "few": "with too few samples",
}


def findings(result: DiffResult) -> Iterator[str]:
    for row in (row for row in result.serving if row.name == "output_throughput"):
        yield (
            f"At CONC {row.concurrency}, output went from {rate(row.before)} to "
            f"{rate(row.after)} tokens a second: {_change(row, row.ratio)}, "
            f"{_OUTCOMES.get(row.outcome, row.outcome)}."
        )
    if counts := Counter(
        row.outcome if row.low else "few" for row in result.serving if row.unit == "ms"
    ):
        each = (f"{count} {_OUTCOMES.get(outcome, outcome)}" for outcome, count in counts.items())
        yield f"Of {counts.total()} latencies: {', '.join(each)}."


def by_load(result: DiffResult) -> dict[int, list[ServingChange]]:
    loads: dict[int, list[ServingChange]] = {}
    for row in result.serving:
        loads.setdefault(row.concurrency, []).append(row)
    return loads


def show_serving(console: Console, result: DiffResult) -> None:
    for concurrency, own in by_load(result).items():
        rows: list[list[str | Text]] = [
            [name, text.word(word), *rest] for name, word, *rest in map(cells_of, own)
        ]
        console.print()
        titles = [f"At CONC {concurrency}", "Outcome"], COLUMNS
        console.print(text.table(*titles, rows))


def cells_of(row: ServingChange) -> list[str]:
    statistic, _, latency = row.name.partition("_")
    values = (
        text.duration(value * 1e3) if row.unit == "ms" else f"{rate(value)} {row.unit}"
        for value in (row.before, row.after)
    )
    ends = [row.low, row.high] if row.unit == "ms" else [row.high, row.low]
    return [
        _RATES.get(row.name, f"{latency.upper()}, {statistic}"),
        row.outcome,
        *values,
        _change(row, row.ratio),
        " to ".join(_change(row, end) for end in ends) if row.low else "too few samples",
    ]


def _change(row: ServingChange, ratio: float | None) -> str:
    """Of the figure itself, so that a higher rate has a plus."""
    return text.change(ratio if ratio is None or row.unit == "ms" else 1 / ratio)
