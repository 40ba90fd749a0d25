"""Functions by their time, and a call tree, as tables."""

from collections.abc import Sequence

from rich.console import Console

from kernscope.analysis.kernel_names import NAME_WIDTH, short_name
from kernscope.model.call_tree import CallKind, CallRow, FunctionTime
from kernscope.present.sections import cut, section, told_apart
from kernscope.present.text import duration, percent

_KINDS: dict[CallKind, str] = {
    "program": "program",
    "mpi": "MPI",
    "range": "range",
    "gpu_call": "GPU call",
    "gpu_work": "GPU work",
}
_DEEPEST_INDENT = 16


def show_functions(
    console: Console, rows: Sequence[FunctionTime], title: str = "Functions"
) -> None:
    """`rows` are from `trees.summary`."""
    _functions(console, f"{title}, by self time", [row for row in rows if row.kind != "gpu_work"])
    _functions(console, "GPU work", [row for row in rows if row.kind == "gpu_work"])


def show_tree(console: Console, rows: Sequence[CallRow], title: str = "Call tree") -> None:
    """`rows` are from `trees.pruned`. A flat profile has no tree to show."""
    if not any(row.depth for row in rows):
        return
    section(
        console,
        title,
        ["Name", "Kind"],
        ["Samples" if _are_samples(rows) else "Calls", "Total", "Self", "Mean"],
        (
            [
                _indent(row.depth) + _name(row.kind, row.name),
                _KINDS.get(row.kind, ""),
                f"{row.calls:,}" if row.calls else "-",
                duration(row.total_us),
                duration(row.self_us),
                duration(row.total_us / row.calls if row.calls and row.kind != "sample" else None),
            ]
            for row in rows
        ),
        spare=["Mean", "Kind"],
    )


def _functions(console: Console, title: str, rows: Sequence[FunctionTime]) -> None:
    is_work = all(row.kind == "gpu_work" for row in rows)
    names = told_apart(row.name for row in rows)
    section(
        console,
        title,
        ["Name", "Kind"],
        [
            *("Samples" if _are_samples(rows) else "Calls", "Total", "Self", "Share"),
            *("Least (rank)", "Most (rank)"),
        ],
        (
            [
                _name(row.kind, row.name) if row.kind in ("range", "program") else name,
                "" if is_work else _KINDS.get(row.kind, ""),
                f"{row.calls:,}" if row.calls else "-",
                duration(row.total_us),
                duration(None if is_work else row.self_us),
                percent(row.self_share),
                _on_rank(row.least_us, row.least_rank),
                _on_rank(row.most_us, row.most_rank),
            ]
            for name, row in zip(names, rows, strict=True)
        ),
        spare=["Kind", "Least (rank)", *["Total"] * (not is_work)],
    )


def _are_samples(rows: Sequence[CallRow | FunctionTime]) -> bool:
    return any(row.kind == "sample" for row in rows)


def _name(kind: CallKind, name: str) -> str:
    """A range's name is its author's own words, and no symbol."""
    return cut(name, NAME_WIDTH) if kind in ("range", "program") else short_name(name)


def _indent(depth: int) -> str:
    return "  " * min(depth, _DEEPEST_INDENT) + f"[{depth}] " * (depth > _DEEPEST_INDENT)


def _on_rank(us: float | None, rank: int | None) -> str:
    return "-" if us is None else f"{duration(us)} ({rank})"
