"""Functions by their time, and a call tree, as tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kernscope.analysis.kernel_names import NAME_WIDTH, short_name
from kernscope.model.call_tree import CallKind, CallRow, FunctionTime
from kernscope.present.cells import count, duration, named, number, percent
from kernscope.present.sections import Part, Table, cut

_KINDS: dict[CallKind, str] = {
    "program": "program",
    "mpi": "MPI",
    "range": "range",
    "gpu_call": "GPU call",
    "gpu_work": "GPU work",
}
_DEEPEST_INDENT = 16
_NOISE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]| \[clone [^\]]*\]|(?<=\)) const\b")
_TOKEN = re.compile(r"\boperator(?:\(\)|[-<>=]+ ?)|.", re.DOTALL)


def function_parts(rows: Sequence[FunctionTime], top: int) -> Iterator[Part]:
    """`rows` are from `trees.summary`."""
    for title, is_work in (("Calls, by self time", False), ("GPU work", True)):
        own = [row for row in rows if (row.kind == "gpu_work") == is_work]
        yield _functions(title, own[:top], is_work)


def tree_parts(rows: Sequence[CallRow]) -> Iterator[Part]:
    """`rows` are from `trees.pruned`. A flat profile has no tree to show."""
    if not any(row.depth for row in rows):
        return
    names = _names(rows)
    yield Table(
        "Call tree",
        ["Name", "Kind"],
        ["Samples" if _are_samples(rows) else "Calls", "Total", "Self", "Mean"],
        (
            [
                _indent(row.depth) + names[row.name],
                _KINDS.get(row.kind, ""),
                count(row.calls or None),
                duration(row.total_us),
                duration(row.self_us),
                duration(row.total_us / row.calls if row.calls and row.kind != "sample" else None),
            ]
            for row in rows
        ),
        spare=["Mean", "Kind"],
    )


def _functions(title: str, rows: Sequence[FunctionTime], is_work: bool) -> Table:
    names = _names(rows)
    return Table(
        title,
        ["Name", "Kind"],
        [
            *("Samples" if _are_samples(rows) else "Calls", "Total", "Self", "Share"),
            *("Least (rank)", "Most (rank)"),
        ],
        (
            [
                names[row.name],
                "" if is_work else _KINDS.get(row.kind, ""),
                count(row.calls or None),
                duration(row.total_us),
                duration(None if is_work else row.self_us),
                percent(row.self_share),
                _on_rank(row.least_us, row.least_rank),
                _on_rank(row.most_us, row.most_rank),
            ]
            for row in rows
        ),
        spare=["Kind", "Least (rank)", *["Total"] * (not is_work)],
    )


def _are_samples(rows: Sequence[CallRow | FunctionTime]) -> bool:
    return any(row.kind == "sample" for row in rows)


def _names(rows: Sequence[CallRow | FunctionTime]) -> dict[str, str]:
    """Short names, numbered where overloads would look the same."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name, kind in {row.name: row.kind for row in rows}.items():
        if kind == "gpu_work":
            alike[short_name(name)].append(name)
        else:
            alike[cut(name if kind == "range" else function_name(name), NAME_WIDTH)].append(name)
    return {
        name: named(short + f" ({place})" * (place > 1), name)
        for short, names in alike.items()
        for place, name in enumerate(sorted(names), 1)
    }


def function_name(name: str) -> str:
    """A C++ name without its parameters, and if it is long, its templates' arguments and type."""
    if "::" not in name and not re.search(r"\S\(", name):
        return name
    whole, bare, opened = "", "", list[str]()
    for token in _TOKEN.findall(_NOISE.sub("", name)):
        if token in "<(":
            bare += "<…>" * (token == "<" and not opened)
            opened.append(token)
        whole += token * (opened[:1] != ["("])
        bare += token * (not opened)
        if token in ">)" and opened:
            opened.pop()
    if len(whole) > NAME_WIDTH:
        whole = re.sub(r"^.*(?<!operator) (?=\w)", "", bare)
    return whole if len(whole) <= NAME_WIDTH else "…" + whole[1 - NAME_WIDTH :]


def _indent(depth: int) -> str:
    return "  " * min(depth, _DEEPEST_INDENT) + f"[{depth}] " * (depth > _DEEPEST_INDENT)


def _on_rank(us: float | None, rank: int | None) -> str:
    return "-" if us is None else number(f"{duration(us)} ({rank})", us)
