"""`kernscope.benchmark`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.formats import benchmark_config as config_file
from kernscope.formats.benchmark_envs import EXTRA
from kernscope.hardware.peaks import named as named_peaks
from kernscope.model.benchmark import BenchmarkPlan, BenchmarkResult
from kernscope.model.benchmark_config import BenchmarkConfig
from kernscope.model.environment import Environment
from kernscope.model.errors import UsageError
from kernscope.model.results import Interrupted
from kernscope.model.settings import OUTPUT_DIR
from kernscope.process import children, extras, files
from kernscope.process.workspace import Workspace

_PathLike = str | os.PathLike[str]
# The key of a config file that each argument stands for.
_KEYS = {
    "framework": "framework",
    "model": "model",
    "precision": "precision",
    "run_mode": "run_mode",
    "docker_image": "docker_image",
    "gpu_arch": "gpu_arch",
    "server_command": "server_command",
    "timeout": "timeout_seconds",
    "inferencex_path": "inferencex_path",
    "benchmark_script": "benchmark_script",
    "url": "envs.BENCHMARK_BASE_URL",
    "port": "envs.PORT",
    "tp": "envs.TP",
    "concurrency": "envs.CONC",
    "input_len": "envs.ISL",
    "output_len": "envs.OSL",
    "random_range_ratio": "envs.RANDOM_RANGE_RATIO",
    "num_prompts": "envs.NUM_PROMPTS",
    "num_warmups": "envs.NUM_WARMUPS",
    "request_rate": "envs.REQUEST_RATE",
    "burstiness": "envs.BURSTINESS",
    "goodput": "envs.GOODPUT",
    "seed": "envs.SEED",
    "endpoint": "client.endpoint",
    "tokenizer": "client.tokenizer",
    "ignore_eos": "client.ignore_eos",
    "torch_profiler": "profiler.torch_profiler.enabled",
    "server_trace_dir": "profiler.torch_profiler.trace_dir",
    "peaks": "profiler.tracelens.gpu_arch_config",
    "system_profiler": "profiler.system_profiler.enabled",
    "ray_address": "ray_config.cluster_address",
}


def benchmark(
    framework: str | None = None,
    *,
    benchmark_config: _PathLike | None = None,
    model: _PathLike | None = None,
    precision: str | None = None,
    run_mode: str | None = None,
    docker_image: str | None = None,
    gpu_arch: str | None = None,
    server_command: str | Sequence[str] | None = None,
    server_args: str | None = None,
    url: str | None = None,
    port: int | None = None,
    tp: int | None = None,
    concurrency: int | Sequence[int] | None = None,
    input_len: int | None = None,
    output_len: int | None = None,
    random_range_ratio: float | None = None,
    num_prompts: int | None = None,
    num_warmups: int | None = None,
    request_rate: float | None = None,
    burstiness: float | None = None,
    goodput: Mapping[str, float] | Sequence[str] | None = None,
    seed: int | None = None,
    endpoint: str | None = None,
    tokenizer: _PathLike | None = None,
    ignore_eos: bool | None = None,
    torch_profiler: bool | None = None,
    server_trace_dir: _PathLike | None = None,
    peaks: _PathLike | None = None,
    system_profiler: bool | None = None,
    inferencex_path: _PathLike | None = None,
    benchmark_script: str | None = None,
    timeout: float | None = None,
    output_dir: _PathLike | None = None,
    dry_run: bool = False,
    environment: str | None = None,
    ray_address: str | None = None,
) -> BenchmarkResult | BenchmarkPlan:
    """Start a model server, measure it under load, profile it, and write Magpie's workspace.

    The server is vllm, sglang or atom, any other by its `server_command`, or a running one by its
    `url`. An argument that is given beats its key in `benchmark_config`. Several values of
    `concurrency` give a sweep, and `goodput` has limits in milliseconds, as in {"ttft": 500}.

    A server or a request that fails gives a result with `errors`, and raises nothing. With
    `dry_run` nothing is started or written, and the result is a BenchmarkPlan. With the `run_mode`
    or `environment` "ray", all of it runs on a node of a cluster, and the workspace comes back.
    """
    run_mode = _run_mode(run_mode, environment, ray_address)
    given = locals()
    flags = {
        key: (name if name == "framework" else f"--{name.replace('_', '-')}", given[name])
        for name, key in _KEYS.items()
        if given[name] is not None
    }
    if not (benchmark_config or framework or server_command or url):
        raise UsageError(
            "name a server: vllm, sglang or atom with --model, or pass --benchmark-config, "
            "--server-command or --url. For traces that are on disk, pass --trace-dir"
        )
    path = Path(benchmark_config).expanduser() if benchmark_config else None
    if server_args is not None:
        written = config_file.read(path, flags, [])
        if not (name := EXTRA.get(written.framework)):
            raise UsageError("--server-args is for vllm, sglang and atom; add them to the command")
        earlier = [written.envs[name].text] if name in written.envs else []
        flags[f"envs.{name}"] = "--server-args", [*earlier, server_args]
    warnings: list[str] = []
    config = config_file.read(path, flags, warnings)
    extras.require("serving", "benchmark")
    from kernscope.api import benchmark_plan, benchmark_run
    from kernscope.serving.session import Session
    from kernscope.serving.setup import refusals, without_secret_flags

    with refusals(warnings, dry=dry_run):
        _check_inputs(config)
    config, parent = without_secret_flags(config), Path(output_dir or OUTPUT_DIR).expanduser()
    with children.termination_interrupts():
        if config.run_mode == "ray" and not config.url:
            from kernscope.api import benchmark_cluster

            if dry_run:
                return benchmark_cluster.plan(config, parent, warnings)
            result = benchmark_cluster.benchmark(config, parent, warnings)
        else:
            with Session(config, warnings) as session:
                session.check(dry=dry_run)
                if dry_run:
                    return benchmark_plan.plan(session, parent, warnings)
                folder = Workspace.new(parent, f"benchmark_{config.framework}")
                result = benchmark_run.Run(session, folder, warnings).perform()
    files.point_latest_at(Path(result.workspace_dir))
    if result.interrupted:
        raise Interrupted(result)
    return result


def _run_mode(given: str | None, environment: str | None, ray_address: str | None) -> str | None:
    """The global flags say the same as --run-mode, in other words."""
    if not (environment or ray_address):
        return given
    known = Environment(image="the framework's").as_asked(environment, ray_address=ray_address)
    mode = "docker" if known.name == "container" else known.name
    if given and given.lower() != mode:
        raise UsageError(f"--run-mode {given} is not the environment {known.name}; give only one")
    return mode


def _check_inputs(config: BenchmarkConfig) -> None:
    if config.profile and config.peaks:
        named_peaks(config.peaks)
    folders = [config.remote_trace_dir] if config.url else []
    for folder in filter(None, [*folders, *config.kernel_source_repos] * config.profile):
        if not Path(folder).expanduser().is_dir():
            raise UsageError(f"{folder} is not a folder here; check the path")
