"""Every piece of work given to one call of an operator, or failing that to itself."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kernscope.analysis.traces import columns, donors
from kernscope.analysis.traces.charging import charge
from kernscope.analysis.traces.graphs import RUNTIME_KERNEL, Answer, Lender
from kernscope.analysis.traces.launches import Launches
from kernscope.analysis.traces.steps import Steps
from kernscope.formats.traces.builder import NO_ARGUMENTS, Numbering
from kernscope.model.timeline import NONE, Arguments, Ints, Kind, Timeline, distinct
from kernscope.model.trace_report import BY_NAME, Origin


class Signature(NamedTuple):
    """`wraps` says that its model must not be used: the operators inside it do the work."""

    name: str
    origin: Origin
    arguments: Arguments = NO_ARGUMENTS
    wraps: bool = False


class Attribution(Struct, frozen=True):
    """Columns beside `Launches.rows`. Pieces of one call have the same `call`."""

    signatures: list[Signature]
    signature: Ints
    call: Ints


def attribute(timeline: Timeline, launches: Launches, steps: Steps, lender: Lender) -> Attribution:
    events, rows = timeline.events, launches.rows
    numbers: Numbering[Signature] = Numbering()
    operator = np.where(launches.in_graph, NONE, launches.operator)
    operator, wraps = charge(timeline, launches.operators, operator, launches.time)
    first, index = distinct(events.arguments[rows])
    has_own = np.array([bool(timeline.arguments_of(row).operator) for row in rows[first]], bool)
    call = np.where((operator == NONE) | has_own[index], rows, operator)
    graph, no_launch, no_operator = map(BY_NAME.index, ("graph", "no_launch", "no_operator"))
    why = np.select([launches.in_graph, launches.call == NONE], [graph, no_launch], no_operator)
    first, index = distinct(events.name[call], events.arguments[call], wraps, why)
    signatures = (
        _signature(timeline, call[each], BY_NAME[why[each]], bool(wraps[each]))
        for each in first.tolist()
    )
    signature = numbers.of(signatures)[index]
    if launches.in_graph.any():
        _recover(timeline, launches, steps, lender, numbers, signature, call)
    return Attribution(list(numbers), signature, call)


def _signature(timeline: Timeline, row: int, why: Origin, wraps: bool) -> Signature:
    arguments = timeline.arguments_of(row)
    if arguments.operator:
        return Signature(arguments.operator, "launch", arguments)
    if timeline.events.kind[row] == Kind.OPERATOR:
        return Signature(timeline.name_of(row), "launch", arguments, wraps)
    return Signature(timeline.name_of(row), why)


def _recover(
    timeline: Timeline,
    launches: Launches,
    steps: Steps,
    given: Lender,
    numbers: Numbering[Signature],
    signature: Ints,
    call: Ints,
) -> None:
    """Fill in `signature` and `call` for the graphs' kernels. Equal replays are matched once."""
    events, rows = timeline.events, launches.rows
    theirs = columns.named(timeline.names, events.name[rows], RUNTIME_KERNEL.match)
    chosen = np.flatnonzero(launches.in_graph & (events.kind[rows] == Kind.KERNEL) & ~theirs)
    chosen = chosen[np.argsort(events.start[rows[chosen]], kind="stable")]
    lender = _with_own_runs(timeline, launches, steps, given, rows[chosen])
    if not (lender.captures or lender.eager):
        return
    step = steps.at(launches.launched_at)
    known: dict[tuple[bytes, int | None], tuple[Ints, Ints]] = {}
    for _, positions in columns.groups(events.link[rows[chosen]]):
        own = chosen[positions]
        replay = rows[own]
        tokens = steps.steps[step[own[0]]].tokens if step[own[0]] != NONE else None
        key = events.name[replay].tobytes() + events.arguments[replay].tobytes(), tokens
        if key not in known:
            grids = [timeline.arguments_of(row).grid for row in replay]
            answer = lender.lend(list(map(timeline.name_of, replay)), grids, tokens)
            known[key] = _as_columns(answer, numbers)
        found, opener = known[key]
        signature[own] = np.where(found == NONE, signature[own], found)
        call[own] = replay[opener]
    given.unchecked |= lender.unchecked


def _with_own_runs(
    timeline: Timeline, launches: Launches, steps: Steps, given: Lender, replayed: Ints
) -> Lender:
    """The trace's own captures serve too, and its eager work if that is the same model's."""
    captures = donors.captured_runs(timeline, launches, steps, is_donor=False)
    names = timeline.events.name
    launched = launches.rows[~launches.in_graph & (launches.operator != NONE)]
    alike = 2 * np.isin(names[replayed], names[launched]).sum() > len(replayed)
    eager = donors.eager_runs(timeline, launches, steps) if alike and not given.eager else []
    if not (captures or eager):
        return given
    return Lender([*captures, *given.captures], [*eager, *given.eager], chosen=not eager)


def _as_columns(answer: Answer, numbers: Numbering[Signature]) -> tuple[Ints, Ints]:
    """Each kernel's signature, and the position of the first kernel of its call."""
    origin, lent = answer
    found, opener = np.full(len(lent), NONE), np.arange(len(lent))
    latest: dict[int, int] = {}
    for position, each in enumerate(lent):
        if each:
            found[position] = number = numbers[Signature(each.operator, origin, each.arguments)]
            if not each.place:
                latest[number] = position
            opener[position] = latest.get(number, position)
    return found, opener
