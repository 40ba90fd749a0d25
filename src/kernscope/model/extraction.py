"""What `extract` returns and stores, and the gain that `compare` projects from it."""

from typing import Literal

from msgspec import Struct


class ExtractedProblem(Struct, frozen=True, kw_only=True):
    """The calls of one operator or Triton kernel that had the very same arguments.

    `total_us` includes the operators inside it, and is None after a live run, which is not timed.
    `stand_in` names what the baseline runs in place of a vendor's operator. `assumptions` lists
    what the problem has that was not recorded. `kept` names edited files that were left alone.
    """

    folder: str
    operator: str
    tensors: str
    calls: int
    total_us: float | None = None
    share: float | None = None
    savable_us: float | None = None
    stand_in: str | None = None
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()


class SkippedOperator(Struct, frozen=True, kw_only=True):
    """Work that would have been extracted, if it could be rebuilt."""

    operator: str
    calls: int
    total_us: float | None = None
    reason: str
    remedy: str


class ExtractResult(Struct, frozen=True, kw_only=True):
    """`source` is the trace's path or the program's command, and `exit_status` the program's.

    `missing` has the names that were asked for and gave no problem.
    """

    source: str
    problems: tuple[ExtractedProblem, ...]
    skipped: tuple[SkippedOperator, ...]
    missing: tuple[str, ...] = ()
    exit_status: int | None = None
    warnings: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return bool(self.problems) and not self.missing and not self.exit_status


class Traced(Struct, frozen=True, kw_only=True):
    """The whole of a trace. `total_us` is the time of all operators, over all ranks."""

    clock: Literal["device", "host"]
    total_us: float
    device: str = ""
    architecture: str = ""
    ranks: int = 1
    idle_share: float | None = None


class Projection(Struct, frozen=True, kw_only=True):
    """What the kernel at index `kernel` would save in the run that its problem came from.

    It is worked out, not measured: the `calls` took `operator_us` there, and are taken to gain
    the speed-up that was measured here, but none that is only over a slow stand-in. The bounds are
    that speed-up's. The lower one also allows for the baseline's other time here, and is 0 on
    another device. `share` is of `trace_us`, the time of all operators.

    After a live run there is no such time, and `operator_us` is the calls at the baseline's time
    here. `summary` ends with the `caveats`.
    """

    kernel: int
    operator: str
    source: str
    calls: int
    operator_us: float
    trace_us: float | None
    saved_us: float
    saved_low_us: float
    saved_high_us: float
    share: float | None
    caveats: tuple[str, ...]
    summary: tuple[str, ...]
