"""The arguments of the tools that benchmark model servers."""

from typing import Annotated, Literal

from msgspec import Meta

from kernscope.mcp.arguments import (
    AllowDifferent,
    Arguments,
    Command,
    Count,
    FailAbove,
    Flag,
    Number,
    OnRay,
    OutputDir,
    RayAddress,
    Text,
    Texts,
    Whole,
    about,
)
from kernscope.model.benchmark_config import Framework, RunMode

_Idle = about("Has no effect here")
_Format = Annotated[Literal["csv", "excel"] | None, about("Only CSV is written")]


class Benchmark(Arguments, frozen=True, kw_only=True):
    """Start a model server, measure its throughput and latency under load, and profile it. Give
    framework and model, or benchmark_config, server_command or url. It can take many minutes.
    """

    framework: Annotated[Framework | None, about("The server")] = None
    model: Annotated[Text, about("A name on the Hugging Face hub, or a folder")] = None
    benchmark_config: Annotated[Text, about("A YAML file, which the arguments override")] = None
    server_command: Annotated[Command | None, about("Starts any other server")] = None
    server_args: Annotated[Text, about("More flags for the framework's server")] = None
    url: Annotated[Text, about("A server that is running already")] = None
    dry_run: Annotated[Flag, about("Only say what would be done")] = None
    precision: Annotated[Text, about("As fp8 or bf16")] = None
    run_mode: Annotated[RunMode | None, about("Default: docker")] = None
    tp: Annotated[Count, about("How many GPUs share the model. Default: 1")] = None
    concurrency: Annotated[
        int | list[int] | None, about("Requests at once; several give a sweep. Default: 32")
    ] = None
    input_len: Annotated[Count, about("Tokens in a prompt. Default: 1024")] = None
    output_len: Annotated[Count, about("Tokens in a reply. Default: 512")] = None
    num_prompts: Annotated[Count, about("How many requests are measured")] = None
    request_rate: Annotated[Number, about("Requests a second. Default: no limit")] = None
    seed: Annotated[Whole, about("Of the prompts")] = None
    tokenizer: Annotated[Text, about("A name or a folder. Default: the model's")] = None
    torch_profiler: Annotated[Flag, about("Record a trace. Default: true for a framework")] = None
    system_profiler: Annotated[Flag, _Idle] = None
    tracelens: Annotated[Flag, about("Write the tables of each stage")] = None
    tracelens_export_format: _Format = None
    gap_analysis_enabled: Annotated[Flag, about("Also run gap_analysis on the trace")] = None
    gap_analysis_top_k: Annotated[Count, about("Its top_k")] = None
    gap_analysis_start_pct: Annotated[Number, about("Its start_pct")] = None
    gap_analysis_end_pct: Annotated[Number, about("Its end_pct")] = None
    gap_analysis_min_duration_us: Annotated[Number, about("Its min_duration_us")] = None
    gap_analysis_categories: Annotated[Texts, about("Its categories")] = None
    gap_analysis_ignore_categories: Annotated[Texts, about("Its ignore_categories")] = None
    docker_image: Annotated[Text, about("Default: as in list_benchmark_images")] = None
    gpu_arch: Annotated[Text, about("As gfx942. Default: that of this machine")] = None
    runner_type: Annotated[Text, about("As mi300x, in place of gpu_arch")] = None
    hf_cache_path: Annotated[Text, about("The cache of models")] = None
    inferencex_path: Annotated[Text, _Idle] = None
    benchmark_script: Annotated[Text, _Idle] = None
    extra_envs: Annotated[
        dict[str, str | int | float | bool] | None, about("A config's envs, as NUM_WARMUPS")
    ] = None
    timeout_seconds: Annotated[Number, about("For the whole run. Default: 3600")] = None
    output_dir: OutputDir = None
    environment: OnRay = None
    ray_address: RayAddress = None
    ray_cluster_address: Annotated[Text, about("The same as ray_address")] = None
    ray_shared_storage_path: Annotated[Text, about("A folder that every node has")] = None
    ray_num_gpus: Annotated[Whole, _Idle] = None
    ray_multi_node: Annotated[Flag, about("The server spans several nodes")] = None
    ray_total_num_gpus: Annotated[Count, _Idle] = None
    ray_num_nodes: Annotated[Count, about("How many nodes it spans")] = None

    @property
    def measures(self) -> bool:
        return not self.dry_run


class ListBenchmarkImages(Arguments, frozen=True, kw_only=True):
    """List the container images that benchmark uses, by framework and by kind of device."""

    framework: Annotated[Literal["vllm", "sglang", "atom"] | None, about("Only this one")] = None


class ListBenchmarkResults(Arguments, frozen=True, kw_only=True):
    """List earlier benchmarks with their headline figures, the newest first."""

    output_dir: OutputDir = None
    limit: Annotated[int, Meta(ge=1), about("The most runs")] = 20


class GetBenchmarkResult(Arguments, frozen=True, kw_only=True):
    """Give the result of an earlier benchmark."""

    workspace_dir: Annotated[str, about("Its folder")]
    include_kernel_summary: Annotated[bool, about("Add the costliest kernels")] = True
    include_raw_result: Annotated[bool, about("Add the load client's flat result")] = False
    include_tracelens_files: Annotated[bool, about("Add the paths of its tables")] = True


class CompareBenchmarkReports(Arguments, frozen=True, kw_only=True):
    """Hold benchmarks against the first: throughput and latency with their intervals, and where
    both were profiled, kernels and operators.
    """

    workspace_dirs: Annotated[list[str], Meta(min_length=2), about("Their folders")]
    labels: Annotated[Texts, about("A name for each. Default: the folders' names")] = None
    fail_above: FailAbove = None
    allow_different: AllowDifferent = None
    export_format: _Format = None
    output_dir: OutputDir = None
