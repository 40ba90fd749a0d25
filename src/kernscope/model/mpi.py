"""What was recorded of MPI, and what is reported. Ranks are those of MPI_COMM_WORLD."""

import enum
from typing import Literal

from msgspec import Struct

from kernscope.model.timeline import Ints, Mask, Timeline

INIT, FINALIZE = ("MPI_Init", "MPI_Init_thread"), "MPI_Finalize"
# The key of a part that cannot be matched.
UNKNOWN_KEY = 1

ClockMethod = Literal["reference", "messages", "wall_clock"]


class Role(enum.IntFlag):
    """No part that NEEDS can end before every part that GIVES is posted. A probe only PEEKS."""

    GIVES = 1
    NEEDS = 2
    PEEKS = 4


class Parts(Struct, frozen=True, kw_only=True):
    """Each row is one rank's part in a message or a collective. Times are 0 if not recorded.

    The parts of one have the same `key`, and of a message the same `number` too. A collective's
    `number` is how many ranks take part. `posted` is the start of the call that began the part. The
    one that completed it ran on `thread` until `wait_end`, from `wait_start` if polls are counted.
    `worked` is how long the thread that posted it had been outside MPI by then.
    """

    key: Ints
    number: Ints
    role: Ints
    thread: Ints
    posted: Ints
    wait_start: Ints
    wait_end: Ints
    worked: Ints

    def __len__(self) -> int:
        return len(self.key)

    def having(self, role: Role) -> Mask:
        return (self.role & int(role)).astype(bool)


class MpiLog(Struct, frozen=True, kw_only=True):
    """One rank's records. The totals are exact even if others were `dropped`.

    `sent` has messages and bytes by destination. `spin_ns` is the time between the polls of loops
    that did nothing else. `windowed` says that only some of the run was to be recorded.
    `queued` is the share of the run in which the rank was ready but had no core.
    """

    timeline: Timeline
    messages: Parts
    collectives: Parts
    bytes_by_call: dict[str, int] = {}
    sent: dict[int, tuple[int, int]] = {}
    spin_ns: int = 0
    queued: float = 0
    finalized: bool = True
    windowed: bool = False
    dropped: int = 0


class MpiRank(Struct, frozen=True, kw_only=True):
    """`outside_us` and `mpi_us` add up to the time from MPI_Init until all reached MPI_Finalize.

    The three kinds of waiting are part of `mpi_us`, and `waited_for` caused the most of it.
    `caused_us` is how long the others waited for this rank. `init_us` and `finalize_us` are those
    calls' own cost.
    """

    rank: int
    host: str
    outside_us: float
    mpi_us: float
    late_sender_us: float
    late_receiver_us: float
    collective_wait_us: float
    waited_for: int | None
    caused_us: float
    init_us: float
    finalize_us: float

    @property
    def wait_us(self) -> float:
        return self.late_sender_us + self.late_receiver_us + self.collective_wait_us


class MpiCall(Struct, frozen=True, kw_only=True):
    """One function, summed over the ranks."""

    name: str
    calls: int
    total_us: float
    max_us: float
    bytes: int | None


class MpiTraffic(Struct, frozen=True, kw_only=True):
    """What one rank sent another, without collectives."""

    source: int
    target: int
    messages: int
    bytes: int


class HostClock(Struct, frozen=True, kw_only=True):
    """What was added to a host's wall clock. `error_us` bounds what is left, if known."""

    host: str
    method: ClockMethod
    offset_us: float
    drift_ppm: float
    error_us: float | None


class MpiReport(Struct, frozen=True, kw_only=True):
    """`imbalance` is the most time that a rank spent outside MPI over the mean, less 1.

    `stragglers` hold the others up, the worst first. It is empty unless the evidence is clear.
    """

    world_size: int
    ranks: list[MpiRank]
    imbalance: float | None
    stragglers: list[int]
    calls: list[MpiCall]
    traffic: list[MpiTraffic]
    matched_messages: int
    matched_collectives: int
    clocks: list[HostClock]
    warnings: list[str]
