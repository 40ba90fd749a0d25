"""What a serving benchmark is asked to do. Every default is defined here, once."""

from typing import Literal

from msgspec import Struct

from kernscope.model.environment import EngineName, RayConfig
from kernscope.model.kernels import Written, WrittenCommand
from kernscope.model.settings import GAP_CATEGORIES, GAP_IGNORED, TOP_K

Framework = Literal["vllm", "sglang", "atom", "custom"]
RunMode = Literal["docker", "local", "ray"]
Endpoint = Literal["completions", "chat"]

PORT = 8888
MAX_MODEL_LEN = 4096
GOODPUT_FIGURES = ("ttft", "tpot", "e2el")
# Magpie's names for the stages, and ours, which are those of its folders.
STAGE_NAMES = {"prefill": "prefill_only", "prefilldecode": "prefilldecode", "decode": "decode_only"}


class Load(Struct, frozen=True, kw_only=True):
    """The requests of a benchmark. A length L is drawn from `range_ratio` × L to L.

    Without `num_prompts` there are 10 for each one in flight, and without `warmups` 2.
    `goodput` has the most milliseconds of ttft, tpot and e2el that a good request may take.
    """

    concurrency: tuple[int, ...] = (32,)
    input_len: int = 1024
    output_len: int = 512
    range_ratio: float = 1.0
    num_prompts: int | None = None
    warmups: int | None = None
    request_rate: float | None = None
    burstiness: float = 1.0
    goodput: dict[str, float] = {}
    seed: int | None = None

    def count(self, concurrency: int) -> int:
        return self.num_prompts or 10 * concurrency

    def warmup_count(self, concurrency: int) -> int:
        return 2 * concurrency if self.warmups is None else self.warmups

    def shortest(self, length: int) -> int:
        return max(1, int(length * self.range_ratio + 1e-9))


class BenchmarkConfig(Struct, frozen=True, kw_only=True):
    """`envs` are as written, and `variables` are the same with any ${NAME} filled in."""

    framework: Framework = "sglang"
    framework_version: str | None = None
    model: str = ""
    precision: str | None = None
    run_mode: RunMode = "docker"
    timeout: float = 3600.0
    server_command: WrittenCommand | None = None
    trust_remote_code: bool = True
    gpu_arch: str | None = None
    runner_type: str | None = None
    hf_cache: str | None = None

    envs: dict[str, Written] = {}
    variables: dict[str, str] = {}
    load: Load = Load()
    tp: int = 1
    port: int | None = None
    max_model_len: int | None = None
    gpu_memory_share: float | None = None
    url: str | None = None

    endpoint: Endpoint | None = None
    tokenizer: str | None = None
    ignore_eos: bool = True
    stall_seconds: float = 600.0

    image: str | None = None
    engine: EngineName | None = None
    host_network: bool = False
    engine_arguments: tuple[str, ...] = ()
    ray: RayConfig = RayConfig()

    select_gpus: bool = True
    min_free_gb: float = 8.0
    gpu_count: int | None = None
    gpu_candidates: tuple[int, ...] = ()
    monitor: bool = True
    monitor_interval: float = 2.0
    monitor_device: int | None = None

    reuse: bool = False
    cleanup: bool = False
    force_reuse: bool = False
    pid_dir: str | None = None
    ready_timeout: float = 2700.0

    profile: bool = False
    profile_steps: int = 1024
    stop_timeout: float = 1800.0
    eager_phase: bool = True
    remote_trace_dir: str | None = None

    tables: bool = True
    analysis_mode: Literal["inference", "pytorch"] = "inference"
    stages: tuple[str, ...] = tuple(STAGE_NAMES)
    rank_tables: bool = True
    collective_tables: bool = True
    peaks: str | None = None

    gaps: bool = True
    gap_start_pct: float = 0
    gap_end_pct: float = 100
    gap_top_k: int = TOP_K
    gap_min_duration_us: float = 0
    gap_categories: tuple[str, ...] = GAP_CATEGORIES
    gap_ignored: tuple[str, ...] = GAP_IGNORED
    find_kernel_sources: bool = False
    kernel_source_repos: tuple[str, ...] = ()
