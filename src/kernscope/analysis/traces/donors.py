"""Runs of launches whose operators are known, to lend to the kernels of replayed graphs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernscope.analysis.traces import columns
from kernscope.analysis.traces.charging import charge
from kernscope.analysis.traces.launches import Launches
from kernscope.analysis.traces.nesting import Nesting
from kernscope.analysis.traces.steps import Steps
from kernscope.model.timeline import NONE, Arguments, Ints, Kind, Timeline, distinct

_CAPTURED_SIZE = re.compile(r"^capture_(\d{1,9})(?!\d)")
_FILE_SIZE = re.compile(r"(?<![a-z])bs_?(\d{1,9})(?!\d)")


class Lent(NamedTuple):
    """A kernel's operator. It was number `place` of the `kernels` that the call launched."""

    operator: str
    arguments: Arguments
    place: int
    kernels: int


class Run(NamedTuple):
    """Kernels in the order of their launch. A capture on NVIDIA has no names for them."""

    tokens: int | None
    kernels: tuple[str, ...]
    grids: tuple[tuple[int, ...], ...]
    lent: tuple[Lent | None, ...]


def eager_runs(timeline: Timeline, launches: Launches, steps: Steps) -> list[Run]:
    """One for each of a server's steps or warm-ups before a capture, and one for all the rest."""
    events = timeline.events
    usable = (events.kind[launches.rows] == Kind.KERNEL) & ~launches.in_graph
    chosen = np.flatnonzero(usable & (launches.operator != NONE))
    chosen = chosen[np.argsort(launches.launched_at[chosen], kind="stable")]
    rows = launches.rows[chosen]
    lent = _lent(timeline, launches.operators, launches.operator[chosen], launches.time[chosen])
    at, sizes = launches.launched_at[chosen], list(_sized_ranges(timeline))
    start, end, _ = np.array(sorted(sizes), np.int64).reshape(-1, 3).T
    _, run = distinct(steps.at(at), columns.within(at, start, end))
    return [
        Run(
            _tokens(timeline, steps, sizes, int(at[own[0]])),
            tuple(map(timeline.name_of, rows[own])),
            tuple(timeline.arguments_of(row).grid for row in rows[own]),
            tuple(lent[position] for position in own.tolist()),
        )
        for _, own in columns.groups(run)
    ]


def captured_runs(
    timeline: Timeline, launches: Launches, steps: Steps, *, is_donor: bool
) -> list[Run]:
    """One for each graph that was captured: its launch calls, which ran nothing.

    Unless the trace `is_donor`, they must lie between the calls that begin and end a capture.
    """
    events, calls = timeline.events, timeline.rows(Kind.CALL)
    calls = calls[np.argsort(events.start[calls], kind="stable")]

    def called(pattern: str) -> Ints:
        return calls[columns.named(timeline.names, events.name[calls], re.compile(pattern).search)]

    marks = called("BeginCapture|EndCapture")
    if not (len(marks) or is_donor):
        return []
    idle = np.setdiff1d(called("Launch.*Kernel"), launches.call)
    idle = idle[np.argsort(events.start[idle], kind="stable")]
    sizes = list(_sized_ranges(timeline))
    if len(marks):
        graph = np.searchsorted(events.start[marks], events.start[idle], "right") - 1
        begun = columns.named(timeline.names, events.name[marks], lambda name: "Begin" in name)
        graph[~begun[graph]] = NONE
    else:
        graph = np.searchsorted(sorted(start for start, _, _ in sizes), events.start[idle])
    lent = _lent(timeline, launches.operators, launches.operators.around(idle), np.ones_like(idle))
    return [
        Run(
            _tokens(timeline, steps, sizes, int(events.start[idle[own[0]]])),
            tuple(timeline.arguments_of(row).kernel for row in idle[own]),
            (),
            tuple(lent[position] for position in own.tolist()),
        )
        for number, own in columns.groups(graph)
        if number != NONE
    ]


def _sized_ranges(timeline: Timeline) -> Iterator[tuple[int, int, int]]:
    for row in timeline.rows(Kind.ANNOTATION).tolist():
        if match := _CAPTURED_SIZE.match(timeline.name_of(row)):
            yield int(timeline.events.start[row]), int(timeline.events.end[row]), int(match[1])


def _tokens(
    timeline: Timeline, steps: Steps, sizes: list[tuple[int, int, int]], time: int
) -> int | None:
    for start, end, size in sizes:
        if start <= time <= end:
            return size
    if (step := int(steps.at(np.array([time]))[0])) != NONE:
        return steps.steps[step].tokens
    match = _FILE_SIZE.search(Path(timeline.source).name)
    return int(match[1]) if match else None


def _lent(timeline: Timeline, nesting: Nesting, operator: Ints, time: Ints) -> list[Lent | None]:
    operator, wraps = charge(timeline, nesting, operator, time)
    lent: list[Lent | None] = [None] * len(operator)
    for row, own in columns.groups(operator):
        if row != NONE:
            arguments = Arguments() if wraps[own[0]] else timeline.arguments_of(row)
            for place, position in enumerate(own.tolist()):
                lent[position] = Lent(timeline.name_of(row), arguments, place, len(own))
    return lent
