"""One process's recording, whichever profiler made it: a table of events, kept as columns."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kernscope.model.activity import KernelTime

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# In a column of ids or indices: there is none.
NONE = -1


class Kind(enum.IntEnum):
    """What an event is. Those up to COLLECTIVE are a device's work, and the rest the host's."""

    KERNEL = 0
    COPY = 1
    FILL = 2
    COLLECTIVE = 3  # one that the profiler does not record as a kernel
    CALL = 4  # into the runtime or the driver
    OPERATOR = 5
    ANNOTATION = 6
    FRAME = 7  # of Python
    OTHER = 8


class Lane(NamedTuple):
    """A device and one of its streams, or a process and one of its threads.

    Where the stream is not known it is None, and the lane's events may overlap.
    """

    owner: int | str
    track: int | str | None


class Message(Struct, frozen=True, kw_only=True):
    """What a collective moved. `group` names the ranks that take part."""

    operation: str
    group: str = ""
    group_size: int | None = None
    dtype: str = ""
    elements_in: int | None = None
    elements_out: int | None = None


class Arguments(Struct, frozen=True, kw_only=True):
    """What was recorded of an event besides its time.

    `dims`, `types`, `strides` and `values` have an item for each argument, in the profiler's own
    spelling. An item of `dims` is a tuple of sizes, empty for what is no tensor, or a tuple of
    such tuples for a list of tensors. `operator` is set on device work that carries its own
    operator and shapes, as Ascend's does. `kernel` is the kernel that a launch call names.
    `peer` is the other rank of an MPI call, or its root.
    """

    dims: tuple[Any, ...] = ()
    types: tuple[str, ...] = ()
    strides: tuple[Any, ...] = ()
    values: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    output_dims: tuple[Any, ...] = ()
    output_types: tuple[str, ...] = ()
    operator: str = ""
    kernel: str = ""
    grid: tuple[int, ...] = ()
    bytes: int | None = None
    message: Message | None = None
    block: tuple[int, ...] = ()
    peer: int | None = None
    tag: int | None = None


class Chip(Struct, frozen=True, kw_only=True):
    """A device as a recording describes it.

    `architecture` is as in `sm_90`, `gfx942` or `ascend`; `units` counts SMs, CUs or cube cores.
    """

    name: str = ""
    architecture: str = ""
    units: int | None = None
    memory_bytes: int | None = None
    clock_mhz: float | None = None


class Events(Struct, frozen=True, kw_only=True):
    """Columns of equal length. Times are nanoseconds on the recording's own clock.

    `category`, `name`, `lane` and `arguments` index the Timeline's lists. Device work has the
    `link` of the call that launched it, and may have the `external` id of its operator.
    """

    kind: Ints
    category: Ints
    name: Ints
    lane: Ints
    start: Ints
    end: Ints
    link: Ints
    external: Ints
    arguments: Ints

    def __len__(self) -> int:
        return len(self.kind)

    def has_external_ids(self) -> bool:
        """Some profilers of 2023 and 2024 wrote the correlation id in their place."""
        given = (self.kind <= Kind.COLLECTIVE) & (self.external > 0)
        return int(given.sum()) < 2 or bool((self.external != self.link)[given].any())

    def take(self, rows: Ints | Mask) -> "Events":
        return Events(**{name: getattr(self, name)[rows] for name in self.__struct_fields__})


class Timeline(Struct, frozen=True, kw_only=True):
    """`arguments[0]` is empty, and stands for none.

    `chips` is keyed by the owner of a device's lanes. `base_ns` is what to add to a time to compare
    it with another process's. `extent` spans every event of the file, kept or not. A profiler's
    summary table has no events, only `totals`.
    """

    source: str
    format: str
    events: Events
    categories: Sequence[str]
    names: Sequence[str]
    lanes: Sequence[Lane]
    arguments: Sequence[Arguments]
    rank: int | None = None
    world_size: int | None = None
    chips: dict[int | str, Chip] = {}
    base_ns: int = 0
    extent: tuple[int, int] | None = None
    totals: tuple[KernelTime, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def on_device(self) -> bool:
        return bool(self.totals or (self.events.kind <= Kind.COLLECTIVE).any())

    def rows(self, kind: Kind) -> Ints:
        return np.flatnonzero(self.events.kind == kind)

    def device_rows(self) -> Ints:
        return np.flatnonzero(self.events.kind <= Kind.COLLECTIVE)

    def launch_calls(self, work: Ints) -> Ints:
        """The row of the call that launched each of those rows, or NONE."""
        link, calls = self.events.link, self.rows(Kind.CALL)
        return looked_up(link[work], link[calls], calls)

    def chips_by_lane(self) -> list[Chip | None]:
        """A trace may list a machine's one kind of device under another number than it ran on."""
        kinds = set(self.chips.values())
        only = kinds.pop() if len(kinds) == 1 else None
        used = set(np.unique(self.events.lane[self.device_rows()]).tolist())
        return [
            self.chips.get(lane.owner, only) if number in used else None
            for number, lane in enumerate(self.lanes)
        ]

    def name_of(self, row: int) -> str:
        return self.names[int(self.events.name[row])]

    def arguments_of(self, row: int) -> Arguments:
        return self.arguments[int(self.events.arguments[row])]


def looked_up(wanted: Ints, ids: Ints, values: Ints, missing: int = NONE) -> Ints:
    """For each wanted id, the value of the first equal one. An id of 0 or less is none."""
    if not len(ids):
        return np.full(len(wanted), missing)
    order = np.argsort(ids, kind="stable")
    found = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    return np.where((ids[found] == wanted) & (wanted > 0), values[found], missing)


def distinct(*columns: Ints | Mask) -> tuple[Ints, Ints]:
    """The first position of each distinct row of the columns, and each row's index among those."""
    order = np.lexsort(columns[::-1])
    new = np.zeros(len(order), bool)
    new[:1] = True
    for column in columns:
        ordered = column[order]
        new[1:] |= ordered[1:] != ordered[:-1]
    index = np.empty(len(order), np.int64)
    index[order] = np.cumsum(new) - 1
    return order[new], index
