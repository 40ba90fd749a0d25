"""The page of a diff, with both sides together."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernscope.model.diff import Change, DiffResult, ServingChange
from kernscope.model.profile import Metric
from kernscope.present import diff, profile_diff, serving_diff, text
from kernscope.present.benchmark import CURVES
from kernscope.present.cells import named, word
from kernscope.present.pages.blocks import (
    ROWS,
    Bar,
    Bars,
    Block,
    Curve,
    Document,
    Interval,
    Intervals,
    Note,
    Piece,
    Plot,
    Point,
    Tile,
    beside,
    facts,
    sections,
    tabs,
)
from kernscope.present.pages.counters import panels
from kernscope.present.pages.serving import THROUGHPUT
from kernscope.present.sections import Table, cut, top_of

_SIDES = {"A, before": "slate", "B, after": "blue"}
_DRAWN, _WITH_METRICS, _FAILURES = 12, 100, 5


def of_diff(result: DiffResult) -> Document:
    per = f", per {result.per}" if result.per else ""
    wholes = [*filter(None, [result.total, result.span]), *result.breakdown]
    shapes = [part for row in result.operators for part in row.parts]
    is_results = result.kind == "results"
    tables = {"Operators": result.operators, "Operators by shape": shapes}
    moved = result.kernels if is_results else diff.changed(result.operators or result.kernels)
    noun = "Operator" if result.operators else "Kernel"
    loads = [(f"CONC {conc}", rows) for conc, rows in serving_diff.by_load(result).items()]
    return Document(
        kind="Diff",
        title=" → ".join(_told_apart(result.before, result.after)),
        conclusion=[*result.summary, *result.failures[:_FAILURES]],
        passed=None if result.fail_above is None else result.passed,
        tiles=[_tile(change, per) for change in (result.total, result.span) if change],
        warnings=result.warnings,
        sections=sections(
            {
                "Time": [
                    *beside(
                        [
                            _pairs(f"The whole{per}", wholes),
                            _pairs("A step of each stage", result.stages),
                        ],
                        [_pairs(f"Kinds of work{per}", result.categories)],
                    ),
                    _table("Time", [*wholes, *result.stages]),
                ],
                "Throughput against latency": _curves(result),
                "Figures": tabs((name, _serving(rows)) for name, rows in loads),
                "Largest changes": _largest(
                    moved, "Time of a call" if is_results else f"Time of all calls{per}"
                ),
                "Operators": tabs(
                    (name, [_table("Operator", rows)]) for name, rows in tables.items()
                ),
                "Kernels": [_table("Kernel", result.kernels, is_results), *_parts(result)],
                "Metrics": _metrics(result),
                "Gate": [Note(reason, tone="bad") for reason in result.failures[:ROWS]],
                "About": [facts({"A": result.before, "B": result.after})],
            }
        ),
        digest=[
            _table(f"Time{per}", wholes),
            _table(f"{noun}{per}", moved, is_results),
            *(_serving_table(rows, name) for name, rows in loads[:_FAILURES]),
        ],
    )


def _told_apart(before: str, after: str) -> list[str]:
    """The shortest ends of two paths that differ."""
    sides = Path(before).parts, Path(after).parts
    length = next((n for n in range(1, 4) if sides[0][-n:] != sides[1][-n:]), 1)
    return [cut("/".join(parts[-length:]), 80) for parts in sides]


def _tile(change: Change, per: str) -> Tile:
    times = " → ".join(map(text.duration, (change.before_us, change.after_us)))
    return Tile(f"{change.name.capitalize()}{per}", times, diff.verdict(change))


def _label(change: Change) -> str:
    whole = "\n".join(filter(None, [f"{change.name} {change.shape}".strip(), change.note]))
    return named(cut(change.label, 90), whole)


def _table(noun: str, changes: Sequence[Change], intervals: bool = False) -> Table:
    shown = changes[:ROWS]
    columns = diff.columns_of(shown, intervals)
    columns["Interval"] = [diff.interval(change) for change in shown]
    outcomes = map(word, columns.pop("Outcome"))
    rows = zip(map(_label, shown), outcomes, *columns.values(), strict=True)
    title = top_of(f"{noun}s", ROWS, changes) if len(changes) > ROWS else ""
    return Table(title, [noun, "Outcome"], list(columns), rows)


def _pairs(title: str, changes: Sequence[Change]) -> Bars:
    def bar(change: Change) -> Bar:
        times = change.before_us, change.after_us
        pieces = [
            Piece(us or 0, colour, f"{side}: {text.duration(us)}")
            for us, (side, colour) in zip(times, _SIDES.items(), strict=True)
        ]
        return Bar(_label(change), pieces, " → ".join(map(text.duration, times)))

    return Bars(title, list(map(bar, changes[:_DRAWN])), _SIDES, paired=True)


def _largest(changes: Sequence[Change], title: str) -> Iterator[Block]:
    yield _pairs(title, changes)
    rows = [
        Interval(
            _label(c),
            c.ratio,
            c.low,
            c.high,
            f"{text.change(c.ratio)} ({diff.interval(c)})",
            word(c.outcome).tone,
        )
        for c in changes[:_DRAWN]
        if c.ratio
    ]
    yield Intervals(
        "A call's time in B over that in A, with its interval", rows, ("faster", "slower")
    )
    yield from (f"{change.label} {change.note}" for change in changes[:_DRAWN] if change.note)


def _parts(result: DiffResult) -> list[Block]:
    own: Iterator[tuple[str, list[Block]]] = (
        (change.label, [f"In one call of {change.label}:", _table("Device kernel", change.parts)])
        for change in result.kernels[:_WITH_METRICS]
        if change.parts
    )
    return tabs(own, "Kernel")


def _metrics(result: DiffResult) -> list[Block]:
    def blocks(change: Change) -> list[Block]:
        def rows(group: Sequence[Metric]) -> Iterator[list[str]]:
            for title, a, b, unit, moved in profile_diff.rows_of(group, change):
                yield [title, *(f"{x} {unit * (x != '-')}".strip() for x in (a, b)), moved]

        return panels(result.metrics.values(), ["A", "B", "Change"], rows)

    own = sorted(result.kernels, key=lambda row: -max(row.before_us or 0, row.after_us or 0))
    named_rows = [(row.label, blocks(row)) for row in own[:_WITH_METRICS] if row.metrics]
    if result.total and result.total.metrics and len(result.kernels) > 1:
        named_rows.append((profile_diff.together(result), blocks(result.total)))
    found = tabs(named_rows, "Kernel")
    return found and [*found, "Metrics are as they read, with no test against noise."]


def _serving_table(rows: Sequence[ServingChange], noun: str) -> Table:
    cells = (
        [name, word(outcome), *rest] for name, outcome, *rest in map(serving_diff.cells_of, rows)
    )
    return Table("", [noun, "Outcome"], serving_diff.COLUMNS, cells)


def _serving(rows: Sequence[ServingChange]) -> Iterator[Block]:
    yield _serving_table(rows, f"At CONC {rows[0].concurrency}")
    drawn = [
        Interval(name, row.ratio, row.low, row.high, f"{row.ratio:.2f}×", word(outcome).tone)
        for row in rows
        for name, outcome, *_ in [serving_diff.cells_of(row)]
        if row.ratio
    ]
    title = "The time that B takes over A's; for a rate, the time for the same work"
    yield Intervals(title, drawn, ("faster", "slower"))


def _curves(result: DiffResult) -> list[Block]:
    loads = {
        conc: {row.name: row for row in rows}
        for conc, rows in sorted(serving_diff.by_load(result).items())
    }

    def curve(name: str, side: str, field: str) -> Curve:
        points = []
        for conc, rows in loads.items():
            if rows.keys() >= {"output_throughput", f"median_{name}"}:
                ms, tokens = (
                    getattr(rows[key], field) for key in (f"median_{name}", "output_throughput")
                )
                tip = f"{side}, CONC {conc}\n{tokens:,.1f} tokens/s\n{text.duration(ms * 1e3)}"
                points.append(Point(ms, tokens, str(conc), tip))
        return Curve(side, _SIDES[side], points, "line")

    def plot(name: str, title: str) -> Plot:
        curves = (curve(name, *each) for each in zip(_SIDES, ("before", "after"), strict=True))
        return Plot(title, THROUGHPUT, [each for each in curves if len(each.points) > 1])

    plots = beside(*([plot(name, title)] for name, title in CURVES.items()))
    return plots and [*plots, "Latencies are medians, and numbers are the concurrency, CONC."]
