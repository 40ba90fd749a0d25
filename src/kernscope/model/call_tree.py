"""Time by call path, as a `wall_clock` file lists it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from kernscope.model.timeline import NONE

CallKind = Literal["program", "function", "mpi", "range", "gpu_call", "gpu_work", "sample"]


class CallRow(Struct, frozen=True, kw_only=True):
    """All the calls of one path on one thread. A tree is a list of these, depth first.

    `thread` counts from 0, the main one. `total_us` includes the calls inside, and `self_us` does
    not. `gpu_work` is listed under its launch, and takes none of that call's time.
    """

    name: str
    kind: CallKind
    rank: int | None = None
    thread: int
    depth: int
    calls: int
    total_us: float
    self_us: float
    min_us: float
    max_us: float
    std_us: float


def callers(rows: Sequence[CallRow]) -> list[int]:
    """The place of the row that each is listed under, or NONE."""
    found = []
    stack: list[int] = []
    for place, row in enumerate(rows):
        while stack and rows[stack[-1]].depth >= row.depth:
            stack.pop()
        found.append(stack[-1] if stack else NONE)
        stack.append(place)
    return found


class FunctionTime(Struct, frozen=True, kw_only=True):
    """All the calls of one name, summed over threads and ranks.

    Shares are of the main threads' time plus that of other threads' recorded calls, or for
    `gpu_work`, of all such work. `least_us` and `most_us` are the self time of one rank, 0 where it
    made no call; with a single rank they are None.
    """

    name: str
    kind: CallKind
    calls: int
    total_us: float
    self_us: float
    total_share: float
    self_share: float
    least_us: float | None = None
    least_rank: int | None = None
    most_us: float | None = None
    most_rank: int | None = None
