"""What `compare`, `analyze` and `op` return."""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from kernscope.model.activity import KernelTime
from kernscope.model.device import Device
from kernscope.model.environment import Place
from kernscope.model.extraction import Projection
from kernscope.model.inputs import TensorSpec
from kernscope.model.kernels import KernelType
from kernscope.model.profile import MetricValue, ProfileResult
from kernscope.model.settings import Cache, Settings

if TYPE_CHECKING:
    from kernscope.model.benchmark import BenchmarkResult
    from kernscope.model.suite import SuiteResult

Verdict = Literal["correct", "incorrect", "inconclusive", "error"]
Outcome = Literal["faster", "slower", "tie"]
Basis = Literal["time", "end_to_end"]

# In KernelResult.ran on a CPU: Python, extensions and whatever else is no torch operator.
OUTSIDE_TORCH = "code outside torch"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run. `result` is what it had finished, and is also on disk."""

    def __init__(
        self, result: "AnalyzeResult | BenchmarkResult | CompareResult | OpResult | SuiteResult"
    ) -> None:
        super().__init__()
        self.result = result


class Speedup(Struct, frozen=True):
    """The baseline's time over this kernel's. The bounds are None after too few rounds."""

    estimate: float
    low: float | None
    high: float | None


class Timing(Struct, frozen=True, kw_only=True):
    """The times of one kernel. Samples are grouped by round.

    `time_us` is device time where `clock` is "device", and the host's wall time otherwise.
    `addresses_varied` says that its tensors lay somewhere else in each round, and `autotuned`
    that its tuner may choose otherwise in another process. A baseline's `control` is the speed-up,
    over it, of a second process that runs the very same code.
    """

    clock: Literal["device", "wall"]
    method: str
    cache: Cache | None
    time_us: float
    end_to_end_us: float
    first_call_us: float | None
    samples_us: tuple[tuple[float, ...], ...]
    end_to_end_samples_us: tuple[tuple[float, ...], ...]
    kernels: tuple[KernelTime, ...]
    table_file: str | None = None
    addresses_varied: bool = False
    autotuned: bool = False
    control: Speedup | None = None

    @property
    def count(self) -> int:
        return sum(map(len, self.samples_us))


class ErrorMap(Struct, frozen=True):
    """Where in a tensor of `shape` the wrong elements lie, as rows of characters.

    Axes of size 1 are left out. The last of the others runs across, and the rest run down together.
    A cell is "." if nothing in it is wrong, "#" if all is, and otherwise the digit of its tenths.
    Of n indices in m cells, cell k starts at index ceil(k × n / m).
    """

    shape: tuple[int, ...]
    cells: tuple[str, ...]


class Mismatch(Struct, frozen=True, kw_only=True):
    """How one tensor differs from the baseline's. Values are text, as JSON has no NaN."""

    output: str
    wrong: int
    total: int
    worst_index: tuple[int, ...]
    expected: str
    actual: str
    where: str
    atol: float
    rtol: float
    basis: str = ""
    map: ErrorMap | None = None


class Checks(Struct, frozen=True, kw_only=True):
    """What a function's verdict rests on. `skipped` says why each other check is absent."""

    calls: int
    tolerance: str
    inputs: tuple[str, ...]
    guards: tuple[str, ...]
    skipped: dict[str, str]


# Why `compare` gave a function no counters.
NOT_ASKED_FOR = "--counters adds each kernel's hardware metrics and diagnosis"


class Stage(Struct, frozen=True):
    """How compiling, checking, timing or profiling ended, and why if it did not succeed."""

    state: Literal["SUCCESS", "FAILED", "SKIPPED"] = "SKIPPED"
    reason: str | None = None


class KernelResult(Struct, frozen=True, kw_only=True):
    """The verdict on one kernel, and its times. `performance.reason` explains a missing time.

    `ran` gives each device kernel's share of the time, or on a CPU each torch operator's.
    `profile` has the hardware counters of one run or call, and `summary` its metrics over all
    launches, by our names and by Magpie's. `profiling.reason` explains missing counters.
    """

    id: str
    type: KernelType
    verdict: Verdict
    reason: str
    compiling: Stage
    correctness: Stage
    performance: Stage
    timing: Timing | None = None
    speedup: Speedup | None = None
    end_to_end_speedup: Speedup | None = None
    outcome: Outcome | None = None
    mismatch: Mismatch | None = None
    failing_seed: int | None = None
    reproduce: str | None = None
    command: str | None = None
    log: str | None = None
    failing_inputs: str | None = None
    checks: Checks | None = None
    ran: dict[str, float] = {}
    notes: tuple[str, ...] = ()
    profile: ProfileResult | None = None
    summary: dict[str, MetricValue] = {}
    profiling: Stage = Stage()

    @property
    def time_us(self) -> float | None:
        return self.timing.time_us if self.timing else None


class RunInfo(Struct, frozen=True, kw_only=True):
    """What it takes to repeat a run, and where its files are."""

    timestamp: str
    workspace: str
    device: Device
    versions: dict[str, str]
    settings: Settings
    warnings: tuple[str, ...]
    interrupted: bool
    place: Place | None = None


class Comparison(Struct, frozen=True, kw_only=True):
    """Kernels held against one of them. The numbers are indices into `kernels`."""

    kernels: tuple[KernelResult, ...]
    baseline: int
    ranking: tuple[int, ...]
    ranked_by: Basis
    winner: int | None
    conclusion: str


class ShapeCase(Comparison, frozen=True, kw_only=True):
    """The kernels of a comparison on one of the problem's extra shapes."""

    shape: str


class AnalyzeResult(Struct, frozen=True, kw_only=True):
    kernels: tuple[KernelResult, ...]
    run: RunInfo

    @property
    def passed(self) -> bool:
        return all_correct(self.kernels) and not self.run.interrupted


class CompareResult(Comparison, frozen=True, kw_only=True):
    """`regressions` gives the reason for each kernel that failed the `fail_above` gate.

    `weighted_scores` are Magpie's, where a config gives weights. They decide nothing.
    `projection` is for the best kernel that clearly beats an extracted problem's baseline.
    """

    run: RunInfo
    fail_above: float | None
    regressions: dict[int, str]
    shapes: tuple[ShapeCase, ...] = ()
    weighted_scores: dict[int, float] = {}
    projection: Projection | None = None

    @property
    def passed(self) -> bool:
        return all_correct(self.kernels) and not self.regressions and not self.run.interrupted


class OpCase(Comparison, frozen=True, kw_only=True):
    """Every function of an `op` run on one set of inputs."""

    inputs: tuple[TensorSpec, ...]


class OpResult(Struct, frozen=True, kw_only=True):
    """`functions` holds each function's module and name; `cases`, each step of the sweep."""

    functions: tuple[tuple[str, str], ...]
    params: dict[str, Any]
    cases: tuple[OpCase, ...]
    run: RunInfo

    @property
    def passed(self) -> bool:
        """A lone function has nothing to be checked against, so it passes by being timed."""
        return not self.run.interrupted and all(
            kernel.timing and (kernel.verdict == "correct" or len(self.functions) == 1)
            for case in self.cases
            for kernel in case.kernels
        )


def all_correct(kernels: tuple[KernelResult, ...]) -> bool:
    return all(kernel.verdict == "correct" for kernel in kernels)
