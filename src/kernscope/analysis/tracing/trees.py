"""Call trees of a traced process, and what many ranks' trees come to."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from kernscope.analysis.tracing.grafts import Graft
from kernscope.model.call_tree import CallKind, CallRow, FunctionTime, callers
from kernscope.model.recording import Process
from kernscope.model.timeline import NONE, Kind


def grafted(process: Process) -> list[CallRow]:
    """The functions and MPI calls, with the ranges and GPU calls among them."""
    if not np.isin(process.timeline.events.kind, (Kind.ANNOTATION, Kind.CALL)).any():
        return list(process.tree)
    return Graft(process, process.tree, process.path).rows()


def gpu_tree(process: Process) -> list[CallRow]:
    """Ranges, the GPU calls in them, and the work that each launched."""
    graft = Graft(process, (), np.full(len(process.timeline.events), NONE))
    graft.add_work()
    return graft.rows()


def flat(rows: Sequence[CallRow]) -> list[CallRow]:
    """A row for each name on each thread, the longest first.

    A call inside another of its name counts as a call, and adds nothing to the total.
    """
    parts: dict[object, list[CallRow]] = defaultdict(list)
    totals: dict[object, float] = defaultdict(float)
    stack: list[tuple[int, object]] = []
    under_way: Counter[object] = Counter()
    for row in rows:
        while stack and stack[-1][0] >= row.depth:
            under_way[stack.pop()[1]] -= 1
        key = row.rank, row.thread, row.kind, row.name
        parts[key].append(row)
        totals[key] += 0 if under_way[key] else row.total_us
        under_way[key] += 1
        stack.append((row.depth, key))
    found = [structs.replace(_sum(parts[key]), depth=0, total_us=totals[key]) for key in parts]
    return sorted(found, key=lambda row: (row.rank or 0, row.thread, -row.total_us))


def summary(rows: Sequence[CallRow]) -> list[FunctionTime]:
    """The names by self time on the host, and after them those of the devices' work."""
    # A helper thread that lives for the whole run and does nothing would halve every share.
    rows = [row for row in flat(rows) if row.kind != "program" or not row.thread]
    ranks = sorted({row.rank for row in rows if row.rank is not None})
    named: dict[tuple[CallKind, str], list[CallRow]] = defaultdict(list)
    for row in rows:
        named[row.kind, row.name].append(row)
    found = []
    for is_work in (False, True):
        times = {
            key: sum(row.self_us for row in parts)
            for key, parts in named.items()
            if (key[0] == "gpu_work") == is_work
        }
        whole = sum(times.values())
        costliest = sorted(times, key=times.__getitem__, reverse=True)
        found += [_function_time(named[key], whole, ranks) for key in costliest]
    return found


def pruned(rows: Sequence[CallRow], top: int) -> list[CallRow]:
    """One tree for all ranks and threads: its `top` longest paths, and those that lead to them."""
    nodes: dict[tuple[int, CallKind, str], int] = {}
    parts: dict[int, list[CallRow]] = defaultdict(list)
    node_of: list[int] = []
    for row, caller in zip(rows, callers(rows), strict=True):
        above = NONE if caller == NONE else node_of[caller]
        node_of.append(nodes.setdefault((above, row.kind, row.name), len(nodes)))
        parts[node_of[-1]].append(row)
    above_of = [above for above, _, _ in nodes]
    totals = [sum(row.total_us for row in parts[node]) for node in range(len(nodes))]
    kept = {NONE}
    children = defaultdict(list)
    for node in sorted(parts, key=totals.__getitem__, reverse=True)[:top]:
        while node not in kept:
            kept.add(node)
            children[above_of[node]].append(node)
            node = above_of[node]
    found = []
    stack = [(NONE, -1)]
    while stack:
        node, depth = stack.pop()
        if node != NONE:
            found.append(structs.replace(_sum(parts[node]), depth=depth, rank=None, thread=0))
        stack += [(each, depth + 1) for each in sorted(children[node], key=totals.__getitem__)]
    return found


def _sum(rows: list[CallRow]) -> CallRow:
    made = [row for row in rows if row.calls] or rows
    calls, total = sum(row.calls for row in rows), sum(row.total_us for row in rows)
    squares = sum(
        row.std_us**2 * (row.calls - 1)
        + row.calls * (row.total_us / row.calls - total / calls) ** 2
        for row in rows
        if row.calls
    )
    return structs.replace(
        rows[0],
        calls=calls,
        total_us=total,
        self_us=sum(row.self_us for row in rows),
        min_us=min(row.min_us for row in made),
        max_us=max(row.max_us for row in made),
        std_us=math.sqrt(squares / max(calls - 1, 1)),
    )


def _function_time(rows: list[CallRow], whole_us: float, ranks: list[int]) -> FunctionTime:
    both = _sum(rows)
    found = FunctionTime(
        name=both.name,
        kind=both.kind,
        calls=both.calls,
        total_us=both.total_us,
        self_us=both.self_us,
        total_share=both.total_us / (whole_us or 1),
        self_share=both.self_us / (whole_us or 1),
    )
    if len(ranks) < 2:
        return found
    by_rank = dict.fromkeys(ranks, 0.0)
    for row in rows:
        if row.rank is not None:
            by_rank[row.rank] += row.self_us
    least, most = min(ranks, key=by_rank.__getitem__), max(ranks, key=by_rank.__getitem__)
    return structs.replace(
        found, least_us=by_rank[least], least_rank=least, most_us=by_rank[most], most_rank=most
    )
