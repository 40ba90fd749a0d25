"""What `benchmark` returns. Where Magpie's report has a field, it has that name here."""

from msgspec import Struct

from kernscope.model.benchmark_config import Load
from kernscope.model.device import Device
from kernscope.model.environment import Place
from kernscope.model.gap_analysis import GapAnalysis

REPORT = "benchmark_report.json"
CLIENT_RESULT = "inferencex_result.json"

Intervals = dict[str, tuple[float, float]]


class Throughput(Struct, frozen=True, kw_only=True):
    """Requests and tokens a second, of the requests that succeeded.

    `intervals` has the 95 % interval of each rate that has one, by the name of its field.
    """

    request_throughput: float
    output_throughput: float
    total_token_throughput: float
    request_goodput: float | None
    completed_requests: int
    total_input_tokens: int
    total_output_tokens: int
    duration_seconds: float
    intervals: Intervals = {}


class LatencyFigures(Struct, frozen=True, kw_only=True):
    """With no `samples`, as for the gaps of replies of one token, the figures are None."""

    mean_ms: float | None = None
    median_ms: float | None = None
    p99_ms: float | None = None
    std_ms: float | None = None
    samples: int = 0
    intervals: Intervals = {}


class Latency(Struct, frozen=True, kw_only=True):
    """To the first token, for each later token, between chunks, and to the last token."""

    ttft: LatencyFigures
    tpot: LatencyFigures
    itl: LatencyFigures
    e2el: LatencyFigures


class Reading(Struct, frozen=True):
    """A sensor's samples, over all the GPUs that were watched."""

    min: float
    max: float
    avg: float


class GpuMonitor(Struct, frozen=True, kw_only=True):
    """What the GPUs numbered `devices` read under a measured load. Power is that of one GPU."""

    sample_count: int
    duration_sec: float
    devices: tuple[int, ...]
    temperature_c: Reading | None
    gpu_clock_mhz: Reading | None
    mem_clock_mhz: Reading | None
    power_watts: Reading | None


class LoadPoint(Struct, frozen=True, kw_only=True):
    """The load at one concurrency. It is not `finished` if it was cut off.

    Under a request rate, `concurrency` is only a cap, and `most_in_flight` can be far less.
    `failures` counts the failed requests by their cause. `cached_tokens` is what the server says
    its prefix cache supplied. The client kept `client_cpu_share` of a core busy, and read a chunk
    about `client_lag_ms` after it came. `doubts` are reasons not to take the figures at face value.
    """

    concurrency: int
    most_in_flight: int
    num_prompts: int
    finished: bool
    throughput: Throughput | None
    latency: Latency | None
    failed_requests: int
    failures: dict[str, int]
    cached_tokens: int | None
    client_cpu_share: float
    client_lag_ms: float
    gpu_monitor: GpuMonitor | None = None
    doubts: tuple[str, ...] = ()

    @property
    def is_sound(self) -> bool:
        return self.finished and not self.failed_requests


class KernelShare(Struct, frozen=True, kw_only=True):
    """A kernel's time in the first rank's trace."""

    name: str
    time_ms: float
    percent: float
    calls: int


class StageFiles(Struct, frozen=True, kw_only=True):
    """The tables of one stage, which cover all its `steps`."""

    stage: str
    trace_path: str
    output_dir: str
    files: tuple[str, ...]
    simple_summary_file: str
    steps: int
    time_ms: float


class StageAnalysis(Struct, frozen=True, kw_only=True):
    """The tables that Magpie has TraceLens write. `capture_folder` gave graphs their shapes."""

    enabled: bool = True
    analysis_mode: str
    analysis_stages: tuple[str, ...]
    trace_dir: str
    output_dir: str
    capture_folder: str | None
    gpu_arch_platform: str | None
    rank0_trace: str
    stage_results: dict[str, StageFiles]
    output_files: tuple[str, ...]
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class ServerLaunch(Struct, frozen=True, kw_only=True):
    """One start of a server, for the `phase` "load", "profile" or "eager".

    `env` is what is added to the caller's environment, with secrets hidden.
    """

    phase: str
    command: tuple[str, ...]
    env: dict[str, str]


class BenchmarkPlan(Struct, frozen=True, kw_only=True):
    """What a dry run returns: the `steps` in words, and each server that they may start."""

    framework: str
    model: str
    url: str
    load: Load
    launches: tuple[ServerLaunch, ...]
    steps: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return True


class BenchmarkResult(Struct, frozen=True, kw_only=True):
    """`points` has every concurrency. The one with the most output tokens a second, among those
    where nothing failed if there are any, gives `concurrency`, `throughput`, `latency` and
    `gpu_monitor`, and is the one profiled.

    `success` says that there are no `errors`: every phase ended, and no request failed.
    `kernel_summary` lists operators if `trace_clock` is "host", as no device did any work.
    `devices` is empty where it is not known what the server runs on.
    """

    success: bool = False
    framework: str
    model: str
    workspace_dir: str
    execution_time: float = 0
    profiling_enabled: bool
    errors: tuple[str, ...] = ()
    concurrency: int | None = None
    throughput: Throughput | None = None
    latency: Latency | None = None
    gpu_monitor: GpuMonitor | None = None
    kernel_summary: tuple[KernelShare, ...] = ()
    top_bottlenecks: tuple[str, ...] = ()
    gap_analysis: GapAnalysis | None = None
    tracelens_analysis: StageAnalysis | None = None
    points: tuple[LoadPoint, ...] = ()
    trace_clock: str | None = None
    trace_summary: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    interrupted: bool = False
    timestamp: str
    precision: str | None
    url: str
    load: Load
    prompt_seed: int | None = None
    endpoint: str | None = None
    prompt_form: str | None = None
    tokenizer: str | None = None
    devices: tuple[Device, ...] = ()
    versions: dict[str, str] = {}
    launches: tuple[ServerLaunch, ...] = ()
    startup_seconds: float | None = None
    server_left_running: int | None = None
    place: Place | None = None

    @property
    def passed(self) -> bool:
        return self.success
