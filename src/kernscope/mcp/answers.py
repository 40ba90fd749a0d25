"""What each tool gives back. A field that has its default is left out; null is "not measured"."""

from typing import Any, Literal

from msgspec import Struct

from kernscope.model.benchmark import KernelShare, Latency, Throughput
from kernscope.model.device import Device
from kernscope.model.diff import ChangeOutcome, MetricChange, ServingChange
from kernscope.model.extraction import ExtractedProblem, Projection, SkippedOperator
from kernscope.model.profile import Finding
from kernscope.model.results import Basis, Mismatch, Outcome, Speedup, Verdict
from kernscope.model.suite import SuiteProblem
from kernscope.model.trace_report import DeviceRow
from kernscope.model.work import Peaks

State = Literal["SUCCESS", "FAILED", "SKIPPED"]


class _Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Answer(_Record, frozen=True, kw_only=True):
    """`cut` says what was left out, and `full_result` is the JSON file that has it all."""

    summary: list[str]
    passed: bool | None = None
    warnings: list[str] = []
    cut: list[str] = []
    full_result: str | None = None


class Reading(_Record, frozen=True, kw_only=True):
    """A metric over a kernel's launches. Without a value, it has a `reason`."""

    avg: float | None
    unit: str
    pct_of_peak: float | None = None
    suspect: bool = False
    reason: str | None = None


class CountedKernel(_Record, frozen=True, kw_only=True):
    """A device kernel, and what bounds it. `share` is of all kernels' time, from 0 to 1.

    `index` is its place by time, which report takes as `kernel`.
    """

    index: int
    name: str
    dispatch_count: int
    duration_us_avg: float | None
    share: float | None
    bound: str | None = None
    diagnosis: str | None = None
    findings: list[Finding] = []
    metrics: dict[str, Reading] = {}


class JudgedKernel(_Record, frozen=True, kw_only=True):
    """`speedup` is the baseline's time over this one's, with its 95 % interval."""

    index: int
    kernel_id: str
    verdict: Verdict
    reason: str
    time_us: float | None
    clock: Literal["device", "wall"] | None = None
    method: str | None = None
    end_to_end_us: float | None = None
    not_timed_because: str | None = None
    outcome: Outcome | None = None
    speedup: Speedup | None = None
    end_to_end_speedup: Speedup | None = None
    ran: str | None = None
    mismatch: Mismatch | None = None
    reproduce: str | None = None
    log: str | None = None
    counters: list[CountedKernel] = []
    not_profiled_because: str | None = None


class Comparison(Answer, frozen=True, kw_only=True):
    """`winner` is a kernel's `index`, and null after a tie. A suite has `problems` and `fast_p`."""

    winner: int | None
    baseline: int | None = None
    ranked_by: Basis | None = None
    kernel_results: list[JudgedKernel] = []
    shapes: list[str] = []
    projection: Projection | None = None
    checks: list[str] = []
    fast_p: dict[str, float] = {}
    problems: list[SuiteProblem] = []
    device: str | None
    workspace: str


class Analysis(Answer, frozen=True, kw_only=True):
    """From `kernel_id` to `errors`, it is about the first kernel that failed, or else the first."""

    kernel_id: str
    compiling_state: State
    correctness_state: State
    performance_state: State
    score: float
    errors: list[str]
    kernel_results: list[JudgedKernel]
    device: str
    workspace: str


class KernelConfig(Answer, frozen=True, kw_only=True):
    config_content: str
    usage: str
    saved_to: str | None = None


class TracedKernel(_Record, frozen=True, kw_only=True):
    name: str
    calls: int
    total_us: float
    share: float


class TracedOperator(TracedKernel, frozen=True, kw_only=True):
    """extract takes `name` as `op`, unless the row `is_kernel`, whose operator is not known.

    A `modelled` figure comes from shapes and peaks. It is null without them, or if `suspect`.
    """

    inputs: str = ""
    is_kernel: bool = False
    modelled_savable_us: float | None
    modelled_roofline_share: float | None = None
    modelled_bound: Literal["compute", "memory"] | None = None
    suspect: bool = False


class Stage(_Record, frozen=True, kw_only=True):
    name: str
    steps: int
    total_us: float
    share: float


class Report(Answer, frozen=True, kw_only=True):
    """Times are summed over ranks. `table` is for a result that is neither trace nor counters."""

    kind: str
    clock: Literal["device", "host"] | None = None
    total_us: float | None = None
    devices: list[DeviceRow] = []
    stages: list[Stage] = []
    operators: list[TracedOperator] = []
    kernels: list[TracedKernel] = []
    counters: list[CountedKernel] = []
    table: list[dict[str, str]] = []
    html: str | None = None


class Profile(Answer, frozen=True, kw_only=True):
    """`runs` is how often the program ran."""

    device: str
    runs: int | None
    kernels: list[CountedKernel]
    workload_dir: str | None = None


class Bottleneck(_Record, frozen=True, kw_only=True):
    kernel: str
    share: float | None
    bound: str | None
    pct_of_roof: float | None
    description: str


class Suggestion(_Record, frozen=True, kw_only=True):
    kernel: str
    category: str
    suggestion: str
    evidence: str


class Advice(Answer, frozen=True, kw_only=True):
    """The costliest kernel comes first."""

    bottlenecks: list[Bottleneck]
    suggestions: list[Suggestion]


class Changed(_Record, frozen=True, kw_only=True):
    """`ratio` is one call's time after over before, so above 1 is slower. Its interval is 95 %."""

    name: str
    outcome: ChangeOutcome
    before_us: float | None
    after_us: float | None
    ratio: float | None
    low: float | None = None
    high: float | None = None
    before_calls: float | None = None
    after_calls: float | None = None
    note: str | None = None
    metrics: dict[str, MetricChange] = {}


class Diff(Answer, frozen=True, kw_only=True):
    """The largest change comes first. Of a trace, what stayed the same is not listed."""

    kind: str
    per: str | None = None
    total: Changed | None = None
    span: Changed | None = None
    stages: list[Changed] = []
    operators: list[Changed] = []
    kernels: list[Changed] = []
    serving: list[ServingChange] = []
    not_compared: list[str] = []
    html: str | None = None


class Extraction(Answer, frozen=True, kw_only=True):
    """`savable_us` is modelled. `log` has the end of a program's output."""

    problems: list[ExtractedProblem]
    skipped: list[SkippedOperator] = []
    log: str | None = None


class Event(_Record, frozen=True, kw_only=True):
    name: str
    calls: int
    self_cuda_total_us: float
    avg_time_us: float
    pct_total: float
    input_shapes: str = ""
    source_file: str = ""
    test_cmd: str = ""


class Gaps(Answer, frozen=True, kw_only=True):
    num_ranks: int
    total_duration_us: float
    top_kernels: list[Event]
    output_dir: str
    csv_file: str | None
    rank_csv_files: list[str] = []
    errors: list[str] = []


class Point(_Record, frozen=True, kw_only=True):
    """The load at one concurrency of a sweep."""

    concurrency: int
    output_throughput: float | None
    median_ttft_ms: float | None
    median_tpot_ms: float | None
    failed_requests: int


class Benchmark(Answer, frozen=True, kw_only=True):
    """The figures are those at `concurrency`, the best of the `points`. A dry run has none.

    `kernel_summary` lists operators if `trace_clock` is "host".
    """

    success: bool | None
    framework: str
    model: str
    errors: list[str] = []
    workspace_dir: str | None = None
    place: str | None = None
    execution_time: float | None = None
    concurrency: int | None = None
    throughput: Throughput | None
    latency: Latency | None
    points: list[Point] = []
    trace_clock: str | None = None
    kernel_summary: list[KernelShare] = []
    gap_analysis_csv: str | None = None
    tracelens_files: list[str] = []
    raw_inferencex_result: dict[str, Any] = {}
    commands: list[str] = []


class Run(_Record, frozen=True, kw_only=True):
    """`success` is null for a run that has no readable report."""

    workspace: str
    success: bool | None
    framework: str | None = None
    model: str | None = None
    timestamp: str | None = None
    best: Point | None = None
    has_torch_trace: bool
    warnings: list[str] = []
    errors: list[str] = []


class Runs(Answer, frozen=True, kw_only=True):
    output_dir: str
    total_found: int
    runs: list[Run]


class Labelled(_Record, frozen=True, kw_only=True):
    """One benchmark against the first. `kernels` and `operators` need a trace of both."""

    label: str
    serving: list[ServingChange]
    operators: list[Changed] = []
    kernels: list[Changed] = []


class Diffs(Answer, frozen=True, kw_only=True):
    comparisons: list[Labelled]
    output_files: list[str]


class Images(Answer, frozen=True, kw_only=True):
    images: dict[str, dict[str, str]]


class Metrics(Answer, frozen=True, kw_only=True):
    metrics: list[str]
    by_category: dict[str, list[str]]
    profiles: dict[str, str]
    meanings: dict[str, str] = {}
    note: str


class Gpu(_Record, frozen=True, kw_only=True):
    """`peaks` are from a data sheet. `state` is what its sensors read now."""

    device: Device
    peaks: Peaks | None
    state: dict[str, float | None]


class Hardware(Answer, frozen=True, kw_only=True):
    """`tools` has versions, and `missing` what each absent tool would allow."""

    gpu_count: int
    gpu: Gpu | None
    gpus: list[Gpu] = []
    cpu: str
    tools: dict[str, str | None]
    missing: dict[str, str]


class SourceFile(_Record, frozen=True, kw_only=True):
    """`possible_binaries` go by their names alone. `suggested_config` has arguments of analyze."""

    source_file: str
    name: str
    defines: list[str]
    is_test: bool
    is_example: bool
    possible_binaries: list[str]
    suggested_config: dict[str, str]


class Discovery(Answer, frozen=True, kw_only=True):
    project_path: str
    total_found: int
    kernels: list[SourceFile]
