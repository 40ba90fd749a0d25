"""Time by call path, as a `wall_clock` file lists it."""

from typing import Literal

from msgspec import Struct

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
