"""How vLLM, SGLang and Atom are started, in each of their versions."""

import math
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from kernscope.model.benchmark_config import MAX_MODEL_LEN, BenchmarkConfig
from kernscope.model.device import DeviceKind
from kernscope.serving.arguments import Arguments

Version = tuple[int, ...]
Variables = dict[str, str]

NEWEST: Version = (10**6,)
TP = "--tensor-parallel-size -tp --tp --tp-size"
# Room for what a chat template and rounding add to the longest request.
_SPARE_TOKENS = 256


class Wish(Struct, frozen=True, kw_only=True):
    """With a `trace_dir` the server can be profiled. An `eager` one replays no graphs."""

    config: BenchmarkConfig
    model: str
    host: str
    port: int
    kind: DeviceKind
    version: Version
    trace_dir: Path | None
    eager: bool


class Framework(Struct, frozen=True, kw_only=True):
    """`command` adds to the user's arguments, and gives the words before them and its variables.

    `images` are by architecture, or else by kind of device.
    """

    program: str
    command: Callable[[Wish, Arguments], tuple[list[str], Variables]]
    images: dict[str, str]


def _vllm(wish: Wish, arguments: Arguments) -> tuple[list[str], Variables]:
    config, version = wish.config, wish.version
    _common(wish, arguments)
    arguments.default("--max-model-len", _context(config))
    if wish.kind != "cpu" or config.gpu_memory_share:
        arguments.default("--gpu-memory-utilization", config.gpu_memory_share or 0.95)
    arguments.default("--enable-prompt-tokens-details --no-enable-prompt-tokens-details")
    env = {"VLLM_NO_USAGE_STATS": "1"} | (
        {"VLLM_ROCM_USE_AITER": "1"} if wish.kind == "rocm" else {}
    )
    if wish.trace_dir and version >= (0, 13):
        usual = {
            "torch_profiler_record_shapes": True,
            "torch_profiler_with_stack": False,
            "torch_profiler_dump_cuda_time_total": False,
            "ignore_frontend": True,
            **({"detailed_trace_annotation": True} if version >= (0, 26) else {}),
        }
        fixed: dict[str, object] = {"profiler": "torch", "torch_profiler_dir": str(wish.trace_dir)}
        if wish.eager:  # it is too short for any window of theirs
            fixed |= {"torch_profiler_record_shapes": True, "delay_iterations": 0}
        arguments.merge("--profiler-config", usual, fixed)
    elif wish.trace_dir:
        env |= {
            "VLLM_TORCH_PROFILER_DIR": str(wish.trace_dir),
            "VLLM_TORCH_PROFILER_RECORD_SHAPES": "1",
            "VLLM_TORCH_PROFILER_WITH_STACK": "0",
            "VLLM_RPC_TIMEOUT": str(math.ceil(config.stop_timeout * 1000)),
        }
    if wish.eager and version >= (0, 11):
        # --enforce-eager would also turn compilation off, and so run other kernels.
        arguments.merge("--compilation-config -cc -O", {}, {"cudagraph_mode": "NONE"})
    elif wish.eager:
        arguments.default("--enforce-eager")
    return ["vllm", "serve", wish.model], env


def _sglang(wish: Wish, arguments: Arguments) -> tuple[list[str], Variables]:
    _common(wish, arguments)
    arguments.default("--mem-fraction-static", wish.config.gpu_memory_share or 0.8)
    arguments.default("--disable-radix-cache")
    arguments.default("--enable-cache-report")
    env = {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"}
    env |= {"SGLANG_USE_AITER": "1"} if wish.kind == "rocm" else {}
    if wish.trace_dir:
        env["SGLANG_TORCH_PROFILER_DIR"] = str(wish.trace_dir)
        # Its watchdog takes the writing of a long trace for a hang.
        arguments.default("--watchdog-timeout", math.ceil(max(wish.config.stop_timeout, 300)))
    if wish.eager and wish.version >= (0, 5, 14):
        arguments.default("--disable-decode-cuda-graph")
        arguments.default("--disable-prefill-cuda-graph")
    elif wish.eager:
        arguments.default("--disable-cuda-graph")
        if wish.version >= (0, 5, 10):
            arguments.default("--disable-piecewise-cuda-graph")
    return ["python3", "-m", "sglang.launch_server", "--model-path", wish.model], env


def _atom(wish: Wish, arguments: Arguments) -> tuple[list[str], Variables]:
    config, env = wish.config, {}
    _common(wish, arguments, trusting=False)
    arguments.default("--max-model-len", _context(config))
    if config.gpu_memory_share:
        arguments.default("--gpu-memory-utilization", config.gpu_memory_share)
    if wish.trace_dir:
        arguments.take("--torch-profiler-dir")
        arguments.default("--torch-profiler-dir", wish.trace_dir)
        env = {
            "ATOM_PROFILER_MORE": "1",
            "ATOM_PROFILER_TIMEOUT": f"{math.ceil(config.stop_timeout)}",
        }
    if wish.eager:
        arguments.default("--enforce-eager")
    return ["python3", "-m", "atom.entrypoints.openai_server", "--model", wish.model], env


def _common(wish: Wish, arguments: Arguments, *, trusting: bool = True) -> None:
    arguments.default("--host", wish.host)
    arguments.default(port_flag(wish.config.framework), wish.port)
    arguments.default(TP, wish.config.tp)
    if trusting and wish.config.trust_remote_code:
        arguments.default("--trust-remote-code --no-trust-remote-code")


def _context(config: BenchmarkConfig) -> int:
    needed = config.load.input_len + config.load.output_len
    return config.max_model_len or (
        MAX_MODEL_LEN if needed <= MAX_MODEL_LEN else needed + _SPARE_TOKENS
    )


def port_flag(framework: str) -> str:
    return "--server-port" if framework == "atom" else "--port"


def start_body(framework: str, trace_dir: Path | None) -> dict[str, object]:
    """What goes with /start_profile. SGLang ignores the keys that its version lacks."""
    if framework != "sglang":
        return {}
    return {
        **({"output_dir": str(trace_dir)} if trace_dir else {}),
        "activities": ["CPU", "GPU"],
        "with_stack": False,
        "record_shapes": True,
        "detailed_annotations": True,
    }


FRAMEWORKS = {
    "vllm": Framework(
        program="vllm",
        command=_vllm,
        images={"cuda": "vllm/vllm-openai:v0.19.1", "rocm": "vllm/vllm-openai-rocm:v0.19.1"},
    ),
    "sglang": Framework(
        program="python3",
        command=_sglang,
        images={
            "cuda": "lmsysorg/sglang:v0.5.12",
            "gfx942": "lmsysorg/sglang:v0.5.12-rocm720-mi30x",
            "gfx950": "lmsysorg/sglang:v0.5.12-rocm720-mi35x",
        },
    ),
    "atom": Framework(
        program="python3",
        command=_atom,
        images={"rocm": "rocm/atom:latest"},
    ),
}
