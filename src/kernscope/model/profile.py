"""What hardware counters say of a program's kernels."""

from typing import Literal

from msgspec import Struct

from kernscope.model.device import Device, DeviceKind

MemoryLevel = Literal["hbm", "l2", "l1", "lds"]
RoofBasis = Literal["measured", "roofline.csv", "data sheet", "--peaks"]
Flaw = Literal[
    "uncoalesced",
    "bank_conflicts",
    "low_occupancy",
    "small_grid",
    "spills",
    "idle_matrix_units",
    "launch_overhead",
]


class Gpu(Struct, frozen=True, kw_only=True):
    """The device that was profiled. `facts` are the constants that formulas use.

    Every vendor gives those it knows of: `units` (SMs, compute units or cube cores), `clock_mhz`,
    `memory_bytes`, `memory_gbps` (the peak), `wave_size` and `waves_per_unit` (the most resident).
    """

    kind: DeviceKind
    name: str
    architecture: str
    facts: dict[str, float] = {}


def gpu_of(device: Device, **facts: float) -> Gpu:
    architecture = device.architecture or ""
    return Gpu(kind=device.kind, name=device.name, architecture=architecture, facts=facts)


class Roof(Struct, frozen=True):
    """The highest rate of one resource, and where the figure comes from."""

    value: float
    basis: RoofBasis


class Roofs(Struct, frozen=True, kw_only=True):
    """`gflops` is keyed as in `vector_fp32` and `matrix_bf16`."""

    gflops: dict[str, Roof] = {}
    gbps: dict[MemoryLevel, Roof] = {}


class Metric(Struct, frozen=True, kw_only=True):
    """What a metric means. `id` is rocprof-compute's panel.table.row, where it has one.

    Over several dispatches a `rate` is weighted, and any other metric is averaged.
    """

    name: str
    title: str
    unit: str
    category: str
    description: str = ""
    rate: bool = True
    id: str | None = None


class MetricValue(Struct, frozen=True, kw_only=True, gc=False):
    """A metric over `count` dispatches. Without a value, it has a `reason`.

    For a rate, `avg` is the sum of numerators over the sum of denominators, and `mean` is the mean
    of each dispatch's own rate. For a count they are the same. `suspect` marks a value that cannot
    be true, being over its peak or under zero.
    """

    min: float | None = None
    max: float | None = None
    avg: float | None = None
    mean: float | None = None
    count: int = 0
    unit: str
    peak: float | None = None
    pct_of_peak: float | None = None
    id: str | None = None
    suspect: bool = False
    reason: str | None = None


class Durations(Struct, frozen=True, kw_only=True, gc=False):
    """Times of single dispatches, in microseconds."""

    min: float
    max: float
    avg: float
    median: float
    count: int


class KernelProfile(Struct, frozen=True, kw_only=True):
    """One dispatch, or with `dispatch` None, all dispatches of a kernel.

    `index` is the kernel's place by total time, from 0. `total_us` and `dispatch_count` are those
    of one run, and `share` is of all kernels' time. `grid` is in blocks, and None where it varies.
    """

    index: int
    name: str
    dispatch: int | None = None
    process: int | None = None
    dispatch_count: int
    duration_us: Durations | None
    total_us: float | None
    share: float | None
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    metrics: dict[str, MetricValue] = {}


class RooflinePoint(Struct, frozen=True, kw_only=True):
    """A kernel's work over all its dispatches. `spec` is the roof that most of it falls under."""

    index: int
    name: str
    gflops: float
    spec: str
    intensity: dict[MemoryLevel, float]


class Finding(Struct, frozen=True, kw_only=True):
    """A flaw, the figures that show it, and the change to try."""

    flaw: Flaw
    evidence: str
    change: str


class Diagnosis(Struct, frozen=True, kw_only=True):
    """What bounds a kernel: a key of `Roofs`, `latency`, `launch`, or None if counters do not say.

    `pct_of_roof` is how much of the nearest roof, `roof`, it reaches. `limits` has that percentage
    for each limit that was weighed, under the keys that `roof` can have.
    """

    index: int
    name: str
    share: float | None
    bound: str | None
    roof: str | None = None
    pct_of_roof: float | None = None
    at_roof: bool = False
    verdict: str
    findings: tuple[Finding, ...] = ()
    limits: dict[str, float] = {}


class ProfileResult(Struct, frozen=True, kw_only=True):
    """`kernels` come by falling time, or as dispatches, in order of launch.

    `metrics` describes the metrics of `kernels`, and `overall` gives them over every chosen
    dispatch. `runs` is how often the program ran, and `path` is where the workload lies.
    """

    gpu: Gpu
    source: str
    command: str | None = None
    path: str | None = None
    runs: int | None = None
    total_kernels: int
    total_dispatches: int
    kernels: tuple[KernelProfile, ...]
    metrics: dict[str, Metric] = {}
    overall: dict[str, MetricValue] = {}
    roofs: Roofs | None = None
    roofline: tuple[RooflinePoint, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    warnings: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
