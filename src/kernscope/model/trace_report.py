"""What `report` returns. Times are microseconds, and a share is between 0 and 1."""

from typing import Any, Literal

from msgspec import Struct, structs

from kernscope.model.profile import MetricValue, ProfileResult
from kernscope.model.work import Category, Peaks

Origin = Literal["launch", "capture", "eager", "graph", "no_launch", "no_operator"]
# The origins of work that has no operator, and is listed under its own name.
BY_NAME: tuple[Origin, ...] = ("no_operator", "no_launch", "graph")


class KernelRow(Struct, frozen=True, kw_only=True):
    """Every run of one kernel, copy or fill. `share` is of its own table's time.

    A kernel has `metrics` if the recording has hardware counters of it.
    """

    name: str
    short_name: str
    category: Category
    calls: int
    total_us: float
    mean_us: float
    min_us: float
    max_us: float
    std_us: float | None
    share: float
    bytes: int | None = None
    metrics: dict[str, MetricValue] = {}


class OperatorRow(Struct, frozen=True, kw_only=True):
    """The calls of one operator on one set of shapes.

    `origin` says how the operator is known: from the `launch` call, or for a graph's kernels from
    a `capture` or an `eager` trace. Otherwise the row is one kernel's and bears its name: it ran in
    a `graph`, has `no_launch` event, or was launched under `no_operator`.

    `flops`, `bytes` and `roofline_us` are modelled, for the mean call. `savable_us` is what all the
    calls took beyond their roofline. A `suspect` row ran faster than its roofline allows.
    """

    name: str
    category: Category
    origin: Origin
    input_dims: str
    input_types: str
    params: dict[str, str]
    calls: int
    launches: int
    main_kernel: str | None
    total_us: float
    mean_us: float
    std_us: float | None
    share: float
    flops: float | None = None
    bytes: float | None = None
    tflops_per_s: float | None = None
    tbytes_per_s: float | None = None
    compute_spec: str | None = None
    bound: Literal["compute", "memory"] | None = None
    roofline_us: float | None = None
    roofline_share: float | None = None
    savable_us: float | None = None
    suspect: bool = False


class Breakdown(Struct, frozen=True, kw_only=True):
    """Each instant of `span_us` goes to the first of the next four that applies."""

    span_us: float
    compute_us: float
    exposed_communication_us: float
    exposed_copy_us: float
    idle_us: float
    communication_us: float
    copy_us: float

    @property
    def busy_us(self) -> float:
        return self.span_us - self.idle_us


class DeviceRow(Breakdown, frozen=True, kw_only=True):
    """One device of one process.

    Of its idle time, `host_late_us` is in gaps that began before the next work was launched, and
    `long_gaps_us` in gaps of a millisecond or more.
    """

    rank: int
    device: str
    name: str
    host_late_us: float | None
    long_gaps_us: float = 0


class GapRow(Struct, frozen=True, kw_only=True):
    """A time when a device was idle. `start_us` counts from that device's first work."""

    rank: int
    device: str
    start_us: float
    duration_us: float
    host_late: bool | None
    host: str | None
    previous: str
    next: str


class CollectiveRow(Struct, frozen=True, kw_only=True):
    """The collectives of one kind and size. `calls` counts each once, however many ranks it has.

    `total_us` and `wait_us` sum over the `ranks` that were read. `transfer_us` sums each call's
    shortest duration among them, and gives the bandwidths, in 10^9 bytes a second.
    """

    name: str
    group: str
    group_size: int | None
    ranks: int
    bytes: int | None
    calls: int
    total_us: float
    transfer_us: float
    wait_us: float | None
    algorithm_gbps: float | None
    bus_gbps: float | None


class RankRow(Struct, frozen=True, kw_only=True):
    """One process. In collectives it waited `wait_us`, and came `delay_us` after the first."""

    rank: int
    source: str
    format: str
    kernel_calls: int
    kernel_us: float
    wait_us: float | None = None
    delay_us: float | None = None


class TraceStage(Struct, frozen=True, kw_only=True):
    """The work launched in all the steps of one stage, or in all the ranges of one name.

    `steps` counts those of one of its `ranks`. `breakdown` is the sum of those `by_rank`.
    """

    name: str
    steps: int
    ranks: int = 1
    total_us: float
    share: float
    modelled_share: float
    savable_us: float | None
    breakdown: Breakdown | None
    kernels: tuple[KernelRow, ...]
    operators: tuple[OperatorRow, ...]
    by_rank: dict[int, Breakdown] = {}


class TraceReport(Struct, frozen=True, kw_only=True):
    """Where the time of a recording went. Times and calls are summed over its ranks.

    `clock` is "host" if no device did any work; then operators have their own time on the CPU.
    `total_us` is the time of all operators, and `modelled_share` how much of it has a cost model.
    `steps` counts one rank's serving steps, or else its profiler's, and is 0 if none are marked.
    `straggler` is the worst of the `stragglers`, which are about equally late. `world_size` is
    how many ranks the job had, whether they were read or not.
    `annotations` counts the ranges of each name, and `files` are those that were written.
    `counters` is what the recording's hardware counters show, if it has any.
    """

    path: str
    summary: tuple[str, ...]
    clock: Literal["device", "host"]
    total_us: float
    modelled_share: float
    savable_us: float | None
    steps: int
    peaks: tuple[Peaks, ...]
    kernels: tuple[KernelRow, ...]
    copies: tuple[KernelRow, ...]
    fills: tuple[KernelRow, ...]
    devices: tuple[DeviceRow, ...]
    gaps: tuple[GapRow, ...]
    operators: tuple[OperatorRow, ...]
    stages: tuple[TraceStage, ...]
    collectives: tuple[CollectiveRow, ...]
    ranks: tuple[RankRow, ...]
    straggler: int | None
    stragglers: tuple[int, ...] = ()
    world_size: int | None = None
    warnings: tuple[str, ...]
    annotations: dict[str, int] = {}
    files: tuple[str, ...] = ()
    counters: ProfileResult | None = None

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Each table as a list of flat rows, as `pandas.DataFrame` takes them."""
        plain = ("kernels", "copies", "fills", "devices", "gaps", "operators", "collectives")
        tables = {name: list(map(structs.asdict, getattr(self, name))) for name in plain}
        tables["ranks"] = list(map(structs.asdict, self.ranks))
        tables["stages"] = list(map(_stage_row, self.stages))
        for name in ("kernels", "operators"):
            tables[f"stage_{name}"] = [
                {"stage": stage.name, **structs.asdict(row)}
                for stage in self.stages
                for row in getattr(stage, name)
            ]
        for row in (*tables["operators"], *tables["stage_operators"]):
            row["params"] = signature(row["params"])
        counted = [n for row in self.kernels for n, value in row.metrics.items() if value.count]
        for name in ("kernels", "copies", "fills", "stage_kernels"):
            columns = dict.fromkeys(counted if name == "kernels" else ())
            for row in tables[name]:
                values = row.pop("metrics")
                row |= {key: values[key].avg if key in values else None for key in columns}
        return tables


def rank_count(report: TraceReport) -> int:
    """How many ranks were read. One rank may have several traces."""
    return len({row.rank for row in report.ranks})


def signature(params: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in params.items())


def _stage_row(stage: TraceStage) -> dict[str, Any]:
    nested = ("breakdown", "by_rank", "kernels", "operators")
    own = {name: value for name, value in structs.asdict(stage).items() if name not in nested}
    return own | {
        name: getattr(stage.breakdown, name, None) for name in Breakdown.__struct_fields__
    }
