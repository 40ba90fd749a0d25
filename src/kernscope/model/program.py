"""What `trace` found in a whole program."""

from msgspec import Struct

from kernscope.model.call_tree import CallRow, FunctionTime
from kernscope.model.mpi import MpiReport
from kernscope.model.samples import StackReport
from kernscope.model.trace_report import TraceReport
from kernscope.model.tracks import DeviceTrack


class ProcessRow(Struct, frozen=True, kw_only=True):
    """A process that recorded something. `duration_us` is its time inside the window."""

    name: str
    host: str
    pid: int
    rank: int | None
    duration_us: float
    threads: int
    events: int


class ProgramReport(Struct, frozen=True, kw_only=True):
    """A traced launch, or rocprof-sys's `wall_clock` files, which give only `functions` and `tree`.

    `exit_status` is as a shell gives it, 128 + N after signal N, and None if it is not known. From
    `trace` it is this rank's, and from `report` that of the first rank to have failed.
    `partial` says that other ranks were still running, so that this is about one rank alone.
    `functions` are by self time, and `tree` has every rank's and thread's calls. `device` is about
    the GPUs' work, and `tracks` about their sensors and counters. `dropped` counts the events that
    found no room, by kind.
    """

    path: str
    summary: tuple[str, ...]
    command: tuple[str, ...] = ()
    exit_status: int | None = None
    duration_us: float | None = None
    partial: bool = False
    processes: tuple[ProcessRow, ...] = ()
    functions: tuple[FunctionTime, ...] = ()
    tree: tuple[CallRow, ...] = ()
    stacks: StackReport | None = None
    mpi: MpiReport | None = None
    device: TraceReport | None = None
    tracks: tuple[DeviceTrack, ...] = ()
    dropped: dict[str, int] = {}
    warnings: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
