"""The flags of `benchmark`."""

import argparse
from collections.abc import Callable

from kernscope.cli.trace_flags import peaks_flag
from kernscope.model.settings import GAP_CATEGORIES, GAP_IGNORED, OUTPUT_DIR, TOP_K


def benchmark(parser: argparse.ArgumentParser) -> None:
    _serving(parser)
    _gap_analysis(parser)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output-dir", metavar="DIR", help=f"default: ./{OUTPUT_DIR}, or the --trace-dir")
    add("--dry-run", action="store_true", help="print the commands and their environment, and stop")


def for_a_server(arguments: argparse.Namespace) -> list[str]:
    """Those of the given flags that only a run with a server reads."""
    return _given(_serving, arguments, but="docker_image")  # `call` names that one


def for_trace_dir(arguments: argparse.Namespace) -> list[str]:
    """Those of the given flags that a run with a server takes only from its config."""
    return _given(_gap_analysis, arguments, but="trace_dir")


def _given(
    add_flags: Callable[[argparse.ArgumentParser], None], arguments: argparse.Namespace, *, but: str
) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False)
    add_flags(parser)
    return [
        f"--{'no-' * (value is False)}{action.dest.replace('_', '-')}"
        for action in parser._actions
        if action.dest != but and (value := getattr(arguments, action.dest, None)) is not None
    ]


def _serving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the server").add_argument
    add("framework", nargs="?", metavar="FRAMEWORK", help="vllm, sglang or atom")
    add(
        "-b",
        "--benchmark-config",
        metavar="FILE",
        help="YAML in Magpie's format; flags beat its keys",
    )
    add("-m", "--model", help="a name on the Hugging Face hub, or a folder")
    add("-p", "--precision", help="a label for the report, such as fp8; the model decides")
    add("--tp", metavar="N", help="GPUs that share the model (default 1)")
    add("--server-args", metavar="TEXT", help="more of its flags, as --server-args='--dtype half'")
    add("--run-mode", metavar="MODE", help="docker, which may be Podman (default), local or ray")
    add("--docker-image", default=argparse.SUPPRESS, metavar="IMAGE", help="default: by the GPU")
    add("--gpu-arch", metavar="ARCH", help="such as gfx942, sm_90 or cpu (default: this machine's)")
    add("--port", metavar="N", help="on loopback (default 8888, or any free one)")
    add(
        "--server-command",
        metavar="COMMAND",
        help="any other server; it may hold {model}, {host} and {port}",
    )
    add("--url", help="a server that is already running")
    add(
        "--timeout",
        metavar="SECONDS",
        help="for start-up and load, and again to profile (default 3600)",
    )
    add = parser.add_argument_group("the load").add_argument
    add("--concurrency", metavar="N[,N...]", help="requests in flight (default 32); several sweep")
    add("--input-len", metavar="N", help="tokens of a prompt, ISL (default 1024)")
    add("--output-len", metavar="N", help="tokens of a reply, OSL (default 512)")
    add(
        "--random-range-ratio",
        metavar="R",
        help="lengths vary from R times those; 1 is exact (default 0.5, or 1 if a file has envs)",
    )
    add("--num-prompts", metavar="N", help="requests to measure (default: 10 for each in flight)")
    add("--num-warmups", metavar="N", help="requests before those (default: 2 for each in flight)")
    add("--request-rate", metavar="R", help="requests a second (default: as fast as slots free up)")
    add(
        "--burstiness", metavar="B", help="of arrivals at that rate; 1 is Poisson, more is steadier"
    )
    add(
        "--goodput",
        nargs="+",
        metavar="NAME:MS",
        help="limits for a good request: ttft, tpot, e2el",
    )
    add("--seed", metavar="N", help="of the prompts (default: fresh, so that no cache has them)")
    add("--endpoint", metavar="NAME", help="completions or chat (default: the first that works)")
    add(
        "--tokenizer",
        metavar="NAME",
        help="a tokenizer.json, its folder or its model (default: the model's)",
    )
    add(
        "--no-ignore-eos",
        dest="ignore_eos",
        action="store_false",
        default=None,
        help="let replies end early",
    )
    add = parser.add_argument_group("profiling").add_argument
    add(
        "--torch-profiler",
        action=argparse.BooleanOptionalAction,
        help="record and analyse a trace after the load (default: yes in a config file)",
    )
    add("--server-trace-dir", metavar="DIR", help="where the server at --url writes its traces")
    peaks_flag(add)
    add("--system-profiler", action="store_true", default=None, help=argparse.SUPPRESS)
    for flag in ("--inferencex-path", "--benchmark-script"):
        add(flag, help=argparse.SUPPRESS)


def _gap_analysis(parser: argparse.ArgumentParser) -> None:
    title = "instead, the costliest kernels of traces on disk"
    add = parser.add_argument_group(title, argument_default=argparse.SUPPRESS).add_argument
    add("--trace-dir", default=None, metavar="DIR", help="a folder of ranks, or one trace")
    add("--top-k", type=int, default=None, metavar="N", help=f"rows in a table (default {TOP_K})")
    add("--start-pct", type=float, metavar="P", help="the window's start (default 0)")
    add("--end-pct", type=float, metavar="P", help="the window's end (default 100)")
    add("--min-duration-us", type=float, metavar="US", help="leave out shorter events")
    for flag, default, what in (
        ("--categories", GAP_CATEGORIES, "count"),
        ("--ignore-categories", GAP_IGNORED, "leave out"),
    ):
        add(
            flag,
            nargs="*",
            metavar="WORD",
            help=f"{what} events whose category holds any of these (default: {' '.join(default)})",
        )
    add("--find-kernel-sources", action="store_true", help="add each kernel's source and test")
    add(
        "--kernel-source-repos",
        nargs="*",
        metavar="DIR",
        help="checkouts to search (default: the installed vllm, aiter, triton, torch and $CK_HOME)",
    )
    add("--no-shapes", dest="shapes", action="store_false", help="omit Input Shapes; it is faster")
    add("--no-rank-csv", dest="rank_csv", action="store_false", help="write no file for each rank")
