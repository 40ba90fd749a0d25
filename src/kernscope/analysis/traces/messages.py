"""The collectives that one process ran, with what each moved."""

import re
from typing import NamedTuple

import numpy as np

from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.kernel_names import short_name
from kernscope.analysis.traces import columns
from kernscope.analysis.traces.launches import Launches
from kernscope.analysis.traces.nesting import Nesting
from kernscope.model import dtypes
from kernscope.model.timeline import NONE, Ints, Kind, Message, Timeline, distinct

# Found in a name that has lost its case and its underscores; the first that fits.
_OPERATIONS = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "crossdevicereduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "sendrecv": "send_recv",
    "send": "send",
    "recv": "recv",
    "receive": "recv",
}
_MARKED = ("nccl:", "rccl:")
_ON_HOST = ("gloo:", "mpi:")


class Collective(NamedTuple):
    """`group` is empty where it was not recorded. `bytes` is the whole buffer's size."""

    operation: str
    group: str
    group_size: int | None
    bytes: int | None


def collectives_of(timeline: Timeline, launches: Launches) -> dict[Collective, Ints]:
    """For each kind, the starts and ends on the shared clock, as two columns."""
    events = timeline.events
    annotations = timeline.rows(Kind.ANNOTATION)
    prefixes = _MARKED if launches.on_device else _ON_HOST
    marks = annotations[
        columns.named(timeline.names, events.name[annotations], lambda n: n.startswith(prefixes))
    ]
    rows = operator = mark = marks
    if launches.on_device:
        talks = columns.named(
            timeline.names,
            events.name[launches.rows],
            lambda name: category_of_kernel(name) == "communication",
        )
        own = np.flatnonzero(talks | (events.kind[launches.rows] == Kind.COLLECTIVE))
        rows, call = launches.rows[own], launches.call[own]
        operator = np.where(launches.in_graph[own], NONE, launches.operator[own])
        mark = np.where(call == NONE, NONE, Nesting(events, marks).around(call))
    keys = [
        np.where(each == NONE, NONE, column[each])
        for each in (rows, operator, mark)
        for column in (events.name, events.arguments)
    ]
    first, index = distinct(*keys)
    found: dict[Collective, list[Ints]] = {}
    for number, own in columns.groups(index):
        sample = first[number]
        collective = _describe(timeline, rows[sample], operator[sample], mark[sample])
        found.setdefault(collective, []).append(rows[own])
    return {
        collective: np.c_[events.start[own], events.end[own]] + timeline.base_ns
        for collective, parts in found.items()
        for own in [np.concatenate(parts)]
    }


def _describe(timeline: Timeline, row: int, operator: int, mark: int) -> Collective:
    recorded = (timeline.arguments_of(each).message for each in (row, operator) if each != NONE)
    message = next(filter(None, recorded), None)
    if message is None and mark != NONE:
        message = _from_mark(timeline, mark)
    if message is None:
        name = short_name(timeline.name_of(row))
        return Collective(_operation(name), "", None, None)
    operation = _operation(message.operation)
    elements = message.elements_in
    if operation in ("all_gather", "recv"):
        elements = message.elements_out
    size = dtypes.size_of(message.dtype)
    moved = round(elements * size) if elements and size and operation != "barrier" else None
    return Collective(operation, message.group, message.group_size, moved)


def _from_mark(timeline: Timeline, mark: int) -> Message:
    """Older traces only have a range such as nccl:all_reduce, with its input's shape."""
    arguments = timeline.arguments_of(mark)
    alone = len(arguments.dims) == len(arguments.types) == 1
    sized = alone and arguments.dims[0] and all(isinstance(n, int) for n in arguments.dims[0])
    return Message(
        operation=timeline.name_of(mark).partition(":")[2],
        dtype=arguments.types[0] if sized else "",
        elements_in=int(np.prod(arguments.dims[0], dtype=object)) if sized else None,
    )


def _operation(name: str) -> str:
    squeezed = re.sub(r"[^a-z]", "", name.lower())
    return next((word for key, word in _OPERATIONS.items() if key in squeezed), name)
