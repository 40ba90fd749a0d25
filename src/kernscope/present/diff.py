"""What `diff` found, as sentences and as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kernscope.analysis.changes import largest_first
from kernscope.model.diff import Change, ChangeOutcome, DiffResult
from kernscope.model.settings import TOP_K
from kernscope.model.words import counted
from kernscope.present import serving_diff, text
from kernscope.present.cells import duration, number
from kernscope.present.profile_diff import show_metrics
from kernscope.present.sections import cut
from kernscope.present.text import plain

_WIDTH, _LEAST_NAME_WIDTH = 100, 20
_MOST_FAILURES = 5
# Each outcome in a table, and after a count in a sentence.
_WORDS: dict[ChangeOutcome, tuple[str, str]] = {
    "slower": ("slower", "slower"),
    "faster": ("faster", "faster"),
    "more_calls": ("more calls", "called more"),
    "fewer_calls": ("fewer calls", "called less"),
    "appeared": ("appeared", "appeared"),
    "vanished": ("vanished", "vanished"),
    "untimed": ("not timed", "not timed"),
    "unsure": ("unsure", "unsure"),
    "same": ("same", "the same within noise"),
}


def summary_of(result: DiffResult) -> tuple[str, ...]:
    return (*_findings(result), *_gate(result))


def show_diff(console: Console, result: DiffResult, top_k: int | None = None) -> None:
    top = top_k or TOP_K
    for sentence in result.summary:
        console.print(plain(sentence, "bold"))
    for reason in result.failures[: max(top, _MOST_FAILURES)]:
        console.print(plain(f"  {reason}", "red"))
    _more(console, len(result.failures) - max(top, _MOST_FAILURES))
    console.print()
    console.print(plain(f"A: {result.before}"))
    console.print(plain(f"B: {result.after}"))
    for warning in result.warnings:
        console.print(plain(f"Note: {warning}", "yellow"))
    serving_diff.show_serving(console, result)
    if result.kind == "results":
        _results(console, result.kernels, top)
        return
    per = f", per {result.per}" if result.per else ""
    wholes = filter(None, [result.total, result.span])
    _table(console, f"Time{per}", [*wholes, *result.breakdown], None)
    _table(console, "Stage, per step", result.stages, top)
    _table(console, f"Category{per}", changed(result.categories), top)
    _table(console, f"Operator{per}", changed(result.operators), top)
    shapes = [part for row in result.operators for part in row.parts]
    _table(console, f"Operator and shape{per}", changed(shapes), top)
    every = result.kind == "workloads"
    _table(console, f"Kernel{per}", result.kernels if every else changed(result.kernels), top)
    show_metrics(console, result, top_k)


def _results(out: Console, kernels: Sequence[Change], top: int) -> None:
    ordered = sorted(kernels, key=lambda change: change.outcome == "same")
    _table(out, "Kernel", ordered, top, intervals=True)
    if noted := [change for change in ordered[:top] if change.note]:
        out.print()
        for change in noted:
            out.print(plain(f"{change.label} {change.note}"))
    for change in ordered[:top]:
        if parts := changed(change.parts):
            out.print()
            out.print(plain(f"In one call of {change.label}:"), end="")
            _table(out, "Device kernel", parts, top)


def changed(changes: Sequence[Change]) -> tuple[Change, ...]:
    return largest_first(change for change in changes if change.outcome != "same")


def _table(
    out: Console, title: str, changes: Sequence[Change], top: int | None, intervals: bool = False
) -> None:
    shown = changes[:top]
    if not shown:
        return
    columns = columns_of(shown, intervals)
    used = sum(max(map(cell_len, [name, *cells])) + 2 for name, cells in columns.items())
    room = max((out.width if out.is_terminal else _WIDTH) - used, _LEAST_NAME_WIDTH)
    rows: list[list[str | Text]] = [
        [cut(change.label, 3 * room), text.word(outcome), *figures]
        for change, outcome, *figures in zip(shown, *columns.values(), strict=True)
    ]
    table = text.table([title, "Outcome"], list(columns)[1:], rows)
    table.columns[0].max_width = room
    out.print()
    out.print(table)
    _more(out, len(changes) - len(shown))


def columns_of(shown: Sequence[Change], intervals: bool) -> dict[str, Sequence[str]]:
    """All but the names."""
    columns: dict[str, Sequence[str]] = {
        "Outcome": [_WORDS[change.outcome][0] for change in shown],
        "A": [duration(change.before_us) for change in shown],
        "B": [duration(change.after_us) for change in shown],
    }
    if not intervals:
        columns["B - A"] = [number(_signed(change.delta_us), change.delta_us) for change in shown]
    if has_calls := any(change.before_calls or change.after_calls for change in shown):
        columns["Calls"] = [number(_calls(change), change.after_calls) for change in shown]
    ratios = [number(text.change(change.ratio), change.ratio) for change in shown]
    columns["Each call" if has_calls else "Change"] = ratios
    if intervals:
        columns["Interval"] = list(map(interval, shown))
    return columns


def _more(out: Console, count: int) -> None:
    if count > 0:
        out.print(f"... and {count} more, with --top-k or --json")


def _findings(result: DiffResult) -> Iterator[str]:
    per = f" per {result.per}" if result.per else ""
    yield from serving_diff.findings(result)
    if total := result.total:
        yield f"The {total.name}{per} went {_went(total)}: {verdict(total)}."
    if span := result.span:
        idle = f"Its idle time went {_went(span.parts[0])}"
        yield f"The {span.name}{per} went {_went(span)}: {verdict(span)}. {idle}."
    if stages := [row for row in changed(result.stages) if row.gated]:
        yield " ".join(f"A step of {s.name} went {_went(s)}: {verdict(s)}." for s in stages)
    if result.not_compared:
        yield f"Not compared: {'; '.join(result.not_compared)}."
    for noun, rows in (("operator", result.operators), ("kernel", result.kernels)):
        counts = Counter(row.outcome for row in rows)
        if found := [f"{counts[key]} {word[1]}" for key, word in _WORDS.items() if counts[key]]:
            yield f"Of {counted(len(rows), noun)}: {', '.join(found)}."
    # Between vendors most kernels have other names, and only the operators line up.
    rows = max(result.kernels, result.operators, key=_matched_us)
    known = [row for row in changed(rows) if row.outcome not in ("unsure", "untimed")]
    for sign, word in ((1, "rise"), (-1, "fall")):
        if row := next((row for row in known if sign * (row.delta_us or 0) > 0), None):
            yield f"The largest {word} is {row.label}, {_signed(row.delta_us)}: {_cause(row)}."


def _went(change: Change) -> str:
    return f"from {duration(change.before_us)} to {duration(change.after_us)}"


def verdict(change: Change) -> str:
    return f"{text.change(change.ratio)}, " * bool(change.ratio) + _WORDS[change.outcome][1]


def _matched_us(changes: Sequence[Change]) -> int:
    return round(sum(change.after_us or 0 for change in changes if change.ratio))


def _cause(change: Change) -> str:
    if change.ratio is None and change.outcome in ("appeared", "vanished"):
        return f"it {change.outcome}"
    causes = []
    if change.outcome in ("slower", "faster"):
        causes.append(f"each call is {change.outcome} ({text.change(change.ratio)})")
    if " → " in (calls := _calls(change)):
        causes.append(f"its calls went from {calls.replace('→', 'to')}")
    return ", and ".join(causes)


def _gate(result: DiffResult) -> Iterator[str]:
    limit = result.fail_above
    if limit is None:
        return
    calls = [row for top in (*result.operators, *result.kernels) for row in (top, *top.parts)]
    rows = [r for r in (result.total, result.span, *result.stages, *calls) if r and r.gated]
    if doubts := [row for row in rows if row.outcome == "unsure" and (row.ratio or 0) > 1 + limit]:
        first, more = doubts[0], len(doubts) - 1
        yield (
            f"Unsure: {first.label}{f' and {more} more' * (more > 0)} may be over the limit. "
            f"It reads {text.change(first.ratio)} ({interval(first)})."
        )
    if unsure := [
        r for r in result.serving if r.outcome == "unsure" and (r.ratio or 0) > 1 + limit
    ]:
        yield f"Unsure: {len(unsure)} of the figures may be over the limit."
    if result.failures:
        yield f"Gate failed, for {counted(len(result.failures), 'reason')}."
        return
    yield f"Gate passed: nothing that it watches is shown to be over {limit * 100:g}% slower."
    if spared := [row for row in calls if row.exempt and (row.low or 0) > 1 + limit]:
        first = max(spared, key=lambda row: row.after_us or 0)
        others = f", and {len(spared) - 1} more" * (len(spared) > 1)
        yield (
            f"Over the limit but not watched: {first.label} ({text.change(first.ratio)} a call; "
            f"{first.exempt}){others}."
        )
    needs = {
        "a call": _needed([row for row in calls if row.gated], limit),
        "the span": _needed([result.span], limit),
    }
    if words := [f"{kind} would have to be {need} slower" for kind, need in needs.items() if need]:
        yield f"To fail, with the noise of these runs, {', or '.join(words)}."


def _needed(rows: Sequence[Change | None], limit: float) -> str:
    ratios = sorted((1 + limit) * r.ratio / r.low for r in rows if r and r.ratio and r.low)
    return " to ".join(dict.fromkeys(f"{ratio - 1:.0%}" for ratio in ratios[:1] + ratios[-1:]))


def interval(change: Change) -> str:
    if change.low is None:
        return "too few samples" if change.ratio else "-"
    return f"{text.change(change.low)} to {text.change(change.high)}"


def _signed(us: float | None) -> str:
    return "-" if us is None else "+-"[us < 0] + duration(abs(us))


def _calls(change: Change) -> str:
    counts = (change.before_calls, change.after_calls)
    words = (f"{n or 0:.0f}" if (n or 0) >= 100 else f"{n or 0:.3g}" for n in counts)
    return " → ".join(dict.fromkeys(words))
