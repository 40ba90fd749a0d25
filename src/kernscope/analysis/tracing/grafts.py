"""A timeline's ranges, GPU calls and device work, put into a tree of functions."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from kernscope.analysis.traces import columns
from kernscope.analysis.traces.nesting import Nesting
from kernscope.formats.tracing import perfetto_order
from kernscope.model.call_tree import CallKind, CallRow, callers
from kernscope.model.recording import Process
from kernscope.model.timeline import NONE, Events, Floats, Ints, Kind, Mask, distinct

_KINDS: dict[int, CallKind] = {Kind.ANNOTATION: "range", Kind.CALL: "gpu_call"}
_ROUNDING_US = 1e-3


class Graft:
    """`tree` and `path` are as in `Process`. A node is a row of that tree, or one added after them.

    A function's row is split among the ranges that its calls were in, if the timeline has all those
    calls and all below them. Otherwise it keeps its figures, and stays whole.
    """

    def __init__(self, process: Process, tree: Sequence[CallRow], path: Ints) -> None:
        self._process, self._events, self._path = process, process.timeline.events, path
        self._rows = list(tree)
        self._above = callers(tree)
        self._first = [math.inf] * len(tree)
        places: dict[object, int] = {thread: n for n, thread in enumerate(process.threads)}
        lanes = process.timeline.lanes
        self._threads = np.array([places.get(lane.track, 0) for lane in lanes], np.int64)
        # One longer than the events, so that no event has no node.
        self._node = np.full(len(self._events) + 1, NONE)
        recorded = np.bincount(path[path != NONE], minlength=len(tree)).tolist()
        self._lacking = {n for n, row in enumerate(tree) if row.depth and recorded[n] != row.calls}
        self._add_host(tree)

    def add_work(self) -> None:
        """Under its launch, or else at the top of the main thread."""
        work = self._process.timeline.device_rows()
        self._add_nodes(work, self._node[self._process.timeline.launch_calls(work)])

    def rows(self) -> list[CallRow]:
        """Depth first, and in order of first call."""
        rows, children = self._rows, defaultdict(list)
        for node in sorted(range(len(rows)), key=lambda n: (rows[n].thread, self._first[n])):
            children[self._above[node]].append(node)
        found, lacking = [], []
        stack = [(node, 0) for node in reversed(children[NONE])]
        while stack:
            node, depth = stack.pop()
            found.append(structs.replace(rows[node], depth=depth))
            lacking.append(node in self._lacking)
            stack += [(child, depth + 1) for child in reversed(children[node])]
        return _settled(found, np.array(lacking, bool))

    def _add_host(self, tree: Sequence[CallRow]) -> None:
        events, path = self._events, self._path
        rows = np.flatnonzero((path != NONE) | np.isin(events.kind, list(_KINDS)))
        # Clipped to a window, calls can have the same times. The caller is then the earlier row.
        rows = rows[np.lexsort((path[rows], -events.kind[rows]))]
        is_loose = _crossing_ranges(events, rows)
        loose, nested = rows[is_loose[rows]], rows[~is_loose[rows]]
        nesting = Nesting(events, nested)
        above = nesting.parent
        above[loose] = nesting.around(loose)
        caller, may_split = np.array([*self._above, NONE]), self._complete_below()
        roots = {row.thread: node for node, row in enumerate(tree) if not row.depth}
        top = np.array([roots.get(thread, NONE) for thread in self._threads.tolist()], np.int64)
        # For each event: the node round it, and the innermost function that it is, or is in.
        outer, function = np.full(len(events), NONE), np.append(path, NONE)
        for _, positions in columns.groups(_depths(above)[rows]):
            level = rows[positions]
            own, parent, root = path[level], above[level], top[events.lane[level]]
            within = np.where(parent == NONE, root, function[parent])
            function[level] = np.where(own == NONE, within, own)
            orphan = (own != NONE) & (within != caller[own])
            around = np.where(parent == NONE, root, self._node[parent])
            outer[level] = np.where(orphan, caller[own], around)
            self._node[level] = own
            self._add_nodes(level[may_split[own]], outer[level[may_split[own]]])
        for node, positions in columns.groups(np.where(may_split[path[rows]], NONE, path[rows])):
            if node != NONE:
                self._place(node, rows[positions], outer[rows[positions]], caller[node])
        self._share_out(nested, outer[nested], loose, caller[:-1])

    def _complete_below(self) -> Mask:
        """By row of the tree. The last is for events that have none."""
        complete = np.ones(len(self._rows) + 1, bool)
        for node in reversed(range(len(self._rows))):
            if (node in self._lacking or not complete[node]) and self._rows[node].depth:
                complete[[node, self._above[node]]] = False
        return complete

    def _place(self, node: int, calls: Ints, outer: Ints, caller: int) -> None:
        self._first[node] = int(self._events.start[calls].min())
        known = node not in self._lacking and (outer == outer[0]).all()
        self._above[node] = int(outer[0] if known else caller)

    def _add_nodes(self, rows: Ints, outer: Ints) -> None:
        if not len(rows):
            return
        events, path = self._events, self._path[rows]
        is_work = events.kind[rows] <= Kind.COLLECTIVE
        thread = np.where(is_work, 0, self._threads[events.lane[rows]])
        label = np.where(path == NONE, ~events.name[rows], path)
        firsts, group = distinct(outer, label, thread, events.kind[rows] * ~is_work)
        order, calls = np.argsort(group, kind="stable"), np.bincount(group)
        us, bounds = _us(events, rows), np.cumsum(calls) - calls
        totals = np.bincount(group, us)
        squares = np.bincount(group, (us - (totals / calls)[group]) ** 2)
        figures = zip(
            *(
                calls.tolist(),
                totals.tolist(),
                np.sqrt(squares / np.maximum(calls - 1, 1)).tolist(),
            ),
            *(each.reduceat(us[order], bounds).tolist() for each in (np.minimum, np.maximum)),
            np.minimum.reduceat(events.start[rows][order], bounds).tolist(),
            strict=True,
        )
        nodes = []
        for at, (count, total, std, least, most, start) in zip(firsts, figures, strict=True):
            node, above = int(path[at]), int(outer[at])
            like = self._rows[node] if node != NONE else None
            row = CallRow(
                name=like.name if like else self._process.timeline.name_of(rows[at]),
                kind=like.kind if like else _KINDS.get(int(events.kind[rows[at]]), "gpu_work"),
                rank=self._process.rank,
                thread=int(thread[at]) if above == NONE else self._rows[above].thread,
                depth=1,
                calls=count,
                total_us=total,
                self_us=total,
                min_us=least,
                max_us=most,
                std_us=std,
            )
            # The first part of a function's calls takes the place of its row.
            if node == NONE or self._first[node] != math.inf:
                node = len(self._rows)
            place = slice(node, node + 1)
            self._rows[place], self._above[place], self._first[place] = [row], [above], [start]
            nodes.append(node)
        self._node[rows] = np.array(nodes)[group]

    def _share_out(self, nested: Ints, outer: Ints, loose: Ints, caller: Ints) -> None:
        """Each call's time comes out of the node round it. A loose range has none of its own."""
        own = np.array([*(row.total_us for row in self._rows), 0.0])
        us = _us(self._events, nested)
        unseen = own - np.bincount(self._node[nested], us, len(own))
        lacking = list(self._lacking)
        np.subtract.at(own, caller[lacking], unseen[lacking])
        own[:-1] -= np.bincount(outer + 1, us, len(own))[1:]
        own -= np.bincount(self._node[loose], _us(self._events, loose), len(own))
        self._rows = [
            structs.replace(row, self_us=time)
            for row, time in zip(self._rows, own.tolist(), strict=False)
        ]


def _us(events: Events, rows: Ints) -> Floats:
    return (events.end[rows] - events.start[rows]) / 1e3


def _crossing_ranges(events: Events, rows: Ints) -> Mask:
    """Those that begin in one function or range and end in another, and so can hold nothing."""
    found = np.zeros(len(events), bool)
    for _, positions in columns.groups(events.lane[rows]):
        if (events.kind[rows[positions]] == Kind.ANNOTATION).any():
            own = perfetto_order.outermost_first(events, rows[positions])
            turns = perfetto_order.turns(events.start[own], events.end[own])
            found[own] = perfetto_order.crossing(*turns) & (events.kind[own] == Kind.ANNOTATION)
    return found


def _depths(parent: Ints) -> Ints:
    depth: Ints = (parent != NONE).astype(np.int32)
    while (parent != NONE).any():
        depth, parent = depth + depth[parent], parent[parent]
    return depth


def _settled(rows: list[CallRow], lacking: Mask) -> list[CallRow]:
    """No self time below 0, and the same sum.

    Where the timeline lacks calls, time is counted twice: in those calls, and in the ranges round
    them or the GPU calls inside. What shows as their caller's debt is taken back from the ranges,
    and then from the rows that are `lacking` calls.
    """
    own = np.array([*(row.self_us for row in rows), 0.0])
    is_range = np.array([row.kind == "range" for row in rows], bool)
    stops, above = list(range(1, len(rows) + 2)), callers(rows)
    for place in reversed(range(len(rows))):
        stops[above[place]] = max(stops[above[place]], stops[place])
        if (debt := -own[place]) > _ROUNDING_US:
            inside = slice(place + 1, stops[place])
            for payers in (is_range, lacking):
                held = own[inside] * payers[inside]
                if paid := min(debt, held.sum()):
                    own[inside] -= held * (paid / held.sum())
                    debt -= paid
            own[above[place]] -= debt
        own[place] = max(own[place], 0)
    return [
        structs.replace(row, self_us=max(time, 0.0))
        for row, time in zip(rows, own.tolist(), strict=False)
    ]
