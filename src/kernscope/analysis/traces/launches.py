"""From a device's work back to the call and the operator that launched it."""

import numpy as np
from msgspec import Struct

from kernscope.analysis.traces import columns
from kernscope.analysis.traces.nesting import Nesting
from kernscope.model.timeline import NONE, Ints, Kind, Mask, Timeline, distinct, looked_up

# The start of work that was launched before the recording began.
NEVER = np.iinfo(np.int64).min


class Launches(Struct, frozen=True, kw_only=True):
    """Columns beside `rows`, which are the pieces of work. `call` and `operator` are rows too.

    Where no device did anything the pieces are the operators, and `time` is their own.
    """

    on_device: bool
    rows: Ints
    time: Ints
    call: Ints
    operator: Ints
    launched_at: Ints
    in_graph: Mask
    operators: Nesting


def launches_of(timeline: Timeline) -> Launches:
    events, work = timeline.events, timeline.device_rows()
    operators = timeline.rows(Kind.OPERATOR)
    nesting = Nesting(events, operators)
    if not len(work):
        return _on_host(timeline, operators, nesting)
    calls = timeline.rows(Kind.CALL)
    link = events.link[work]
    call = timeline.launch_calls(work)
    found = call != NONE
    # Older profilers left out the driver's launch calls, and still named the operator.
    named = operators if events.has_external_ids() else operators[:0]
    operator = looked_up(events.external[work], events.external[named], named)
    operator[(operator != NONE) & (events.start[operator] > events.start[work])] = NONE
    operator[found] = nesting.around(call[found])
    launched_at = np.where(operator != NONE, events.start[operator], NEVER)
    if not len(calls) and not len(operators):
        launched_at = events.start[work]
    _, sharing = distinct(link)
    replayed = columns.named(timeline.names, events.name[call], lambda name: "GraphLaunch" in name)
    return Launches(
        on_device=True,
        rows=work,
        time=events.end[work] - events.start[work],
        call=call,
        operator=operator,
        launched_at=np.where(found, events.start[call], launched_at),
        in_graph=np.where(found, replayed, (link > 0) & (np.bincount(sharing)[sharing] > 2)),
        operators=nesting,
    )


def _on_host(timeline: Timeline, operators: Ints, nesting: Nesting) -> Launches:
    events = timeline.events
    whole = events.end[operators] - events.start[operators]
    inner = np.zeros(len(events) + 1, np.int64)
    np.add.at(inner, nesting.parent[operators], whole)
    return Launches(
        on_device=False,
        rows=operators,
        time=np.maximum(whole - inner[operators], 0),
        call=np.full(len(operators), NONE),
        operator=operators,
        launched_at=events.start[operators],
        in_graph=np.zeros(len(operators), bool),
        operators=nesting,
    )
