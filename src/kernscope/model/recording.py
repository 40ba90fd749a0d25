"""What `trace` recorded of a program. Times are nanoseconds on each host's CLOCK_BOOTTIME."""

from collections.abc import Sequence

from msgspec import Struct

from kernscope.model.call_tree import CallRow
from kernscope.model.timeline import Floats, Ints, Timeline

# The categories of a recorded timeline's events of `Kind.FRAME`.
FUNCTION, MPI, SAMPLE = "function", "mpi", "sample"


class Series(Struct, frozen=True, kw_only=True):
    """A figure of one device over time. Each value holds from its time until the next one's."""

    device: str
    name: str
    unit: str
    times: Ints
    values: Floats


class Process(Struct, frozen=True, kw_only=True):
    """One process, from `start` to `end`, which like all its events are clipped to the window.

    Adding `wall_ns` to a time gives the time since 1970 by that host's clock. `threads` has their
    names by id, the main one first. A host's lane in `timeline` is a process id and a thread's.

    `tree` has the calls of functions and of MPI, all of them, whereas the timeline may lack some.
    Its threads are places in `threads`. `path` gives each event's row in it, or NONE.
    """

    host: str
    pid: int
    name: str
    rank: int | None
    world_size: int | None
    wall_ns: int
    start: int
    end: int
    threads: dict[int, str]
    timeline: Timeline
    tree: Sequence[CallRow]
    path: Ints


class Pane(Struct, frozen=True, kw_only=True):
    """A timeline or some series as a viewer shows them, under a `title`.

    Panes with one title are one group. `shift_ns` moves their times to the common clock, and
    `threads` names the host's lanes by their track.
    """

    title: str
    timeline: Timeline | None = None
    series: Sequence[Series] = ()
    shift_ns: int = 0
    threads: dict[int, str] = {}


class Arrows(Struct, frozen=True, kw_only=True):
    """From events of one pane to those of another, each by its place and its timeline's rows."""

    source: int
    target: int
    source_rows: Ints
    target_rows: Ints
