"""The command line's flags. Nothing heavy is imported, so that --help is quick."""

import argparse
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from rich_argparse import RawDescriptionRichHelpFormatter

from kernscope.cli import (
    benchmark_flags,
    mcp_flags,
    placement_flags,
    profile_flags,
    program_flags,
    trace_flags,
)
from kernscope.model.errors import UsageError, nearest
from kernscope.model.settings import EXTRACT_DIR, EXTRACT_TOP, OP_SEED, OUTPUT_DIR, Settings
from kernscope.model.version import VERSION

_DEFAULTS = Settings()
_RUN_A_PROGRAM = ("profile", "trace", "instrument")


class _Formatter(RawDescriptionRichHelpFormatter):
    help_markup = False
    text_markup = False


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**options, formatter_class=_Formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def flags(self) -> list[str]:
        return list(self._option_string_actions)


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, argparse.ArgumentParser]:
    words = sys.argv[1:] if argv is None else argv
    end = words.index("--") if "--" in words else len(words)
    parser = _Parser(
        prog="kernscope",
        description="Where does the time go, is this kernel right, and which one is fastest?",
        epilog="exit status: 0 passed, 1 a check failed, 2 bad input, 3 a missing device or tool",
    )
    parser.add_argument("--version", action="version", version=f"kernscope {VERSION}")
    parser.add_argument("--gpu-info", action="store_true", help="the same as `doctor`")
    _global_flags(parser, None)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    commands = {}
    for name, summary, example, add_flags in (
        (
            "compare",
            "check kernels against a baseline, time them and rank them",
            "reference.py a.py b.py",
            _compare,
        ),
        (
            "analyze",
            "compile a kernel, run its testcase and time it",
            "add.cu --compile-cmd 'nvcc add.cu -o add' -t ./add",
            _analyze,
        ),
        (
            "op",
            "time a function on generated or saved tensors",
            '--api "from torch import relu" --input [1024,1024] input float32',
            _op,
        ),
        (
            "profile",
            "say why a program's kernels are slow, from hardware counters",
            "./app\n  kernscope profile -p memory -k gemm --name run1 -- python train.py --lr 1",
            functools.partial(profile_flags.profile, separated=end < len(words)),
        ),
        (
            "trace",
            "record a whole program: GPU work, MPI calls, ranges and call stacks",
            "--sample 100 -- ./app\n  mpirun -np 4 kernscope trace -- ./app",
            program_flags.trace,
        ),
        (
            "instrument",
            "trace a program with the calls of its own functions",
            "-- ./app\n  kernscope instrument --simulate --print-available functions -- ./app\n"
            "  kernscope instrument -o app.inst -- ./app",
            program_flags.instrument,
        ),
        (
            "report",
            "say where a trace's time goes, or what recorded counters show",
            "trace.json.gz\n  kernscope report workloads/run1 -k 0 -b memory_cache",
            trace_flags.report,
        ),
        (
            "benchmark",
            "load a model server, and go from tokens a second down to kernels",
            "vllm --model Qwen/Qwen3-8B --concurrency 1,8,64 --torch-profiler\n"
            "  kernscope benchmark --benchmark-config run.yaml --dry-run\n"
            "  kernscope benchmark --url http://127.0.0.1:8000\n"
            "  kernscope benchmark --trace-dir traces/ --top-k 20",
            benchmark_flags.benchmark,
        ),
        (
            "diff",
            "say what changed between two traces, workloads, benchmarks or results",
            "before.json.gz after.json.gz --fail-above 5%",
            _diff,
        ),
        (
            "extract",
            "turn a costly operator or a Triton kernel into a problem for compare",
            "trace.json.gz --top 3\n  kernscope extract --op rms_norm_kernel -- python app.py",
            _extract,
        ),
        (
            "list",
            "list metrics, profiles, devices, counters or settings",
            "metrics",
            profile_flags.listing,
        ),
        (
            "info",
            "explain a metric, a profile or a counter",
            "metric memory.l2_hit_rate",
            profile_flags.info,
        ),
        ("doctor", "list devices, drivers, compilers and profilers", "--json", _doctor),
        (
            "mcp",
            "offer these functions to an agent, over the Model Context Protocol",
            "\n  kernscope mcp --transport http --port 8000",
            mcp_flags.mcp,
        ),
    ):
        description = f"{summary[0].upper()}{summary[1:]}.\n\n  kernscope {name} {example}"
        commands[name] = command = subparsers.add_parser(
            name, help=summary, description=description
        )
        add_flags(command)
        _global_flags(command, name)
    named = next((word for word in words[:end] if word in commands), None)
    runs_one = named in (*_RUN_A_PROGRAM, "extract")
    arguments, extra = parser.parse_known_args(words[:end] if runs_one else words)
    chosen = commands.get(arguments.command, parser)
    if arguments.command in _RUN_A_PROGRAM:
        _program(arguments, extra, words[end + 1 :], chosen)
        return arguments, parser
    if arguments.command == "extract":
        arguments.program = words[end + 1 :] or None
        if extra and not extra[0].startswith("-"):
            raise UsageError("extract takes one trace; put -- before a program and its arguments")
    for word in extra:
        if word.startswith("-") or "kernels" not in arguments:
            raise _unrecognised(word, arguments, chosen, f"see `{chosen.prog} --help`")
        arguments.kernels.append(word)  # argparse stops collecting positionals at a flag
    return arguments, parser


def _program(
    arguments: argparse.Namespace, extra: list[str], after: list[str], parser: _Parser
) -> None:
    if extra and extra[0].startswith("-"):
        raise _unrecognised(
            extra[0], arguments, parser, "if it is the program's, put -- before both"
        )
    arguments.target = profile_flags.program(arguments.command, arguments.target, extra, after)


def _unrecognised(
    word: str, arguments: argparse.Namespace, parser: _Parser, otherwise: str
) -> UsageError:
    flag = word.partition("=")[0]
    match = nearest(flag, parser.flags(), cutoff=0.8)
    remedy = f"did you mean {match}?" if match else otherwise
    remedy = profile_flags.INSTEAD.get((arguments.command, flag), remedy)
    return UsageError(f"unrecognised argument {word}; {remedy}")


def _global_flags(parser: _Parser, command: str | None) -> None:
    """They are taken before the command, as by Magpie, and after it."""
    unset: dict[str, Any] = {"default": argparse.SUPPRESS} if command else {}
    add = parser.add_argument_group("general").add_argument
    add("--json", action="store_true", help="print the result as JSON, alone", **unset)
    add("-v", "--verbose", action="store_true", help="log each step; show tracebacks", **unset)
    short = [] if "-c" in parser.flags() else ["-c"]  # for `list` it is Metrix's --category
    add(
        *short,
        "--config",
        metavar="FILE",
        help="a file of defaults: YAML, or for trace its settings",
        **unset,
    )
    placement_flags.placement(parser, command, unset)


def _compare(parser: argparse.ArgumentParser) -> None:
    add = _kernel_flags(
        parser, "KernelBench files, programs' sources, MODULE:FUNCTION, or a folder from extract"
    ).add_argument
    add("--baseline", type=int, default=0, metavar="N", help="the baseline's position (default 0)")
    add("--inputs", metavar="SOURCE", help="MODULE:FUNCTION or FILE.pth, in place of get_inputs")
    add = parser.add_argument_group("many problems at once").add_argument
    add("--suite", metavar="PROBLEMS", help="a folder of KernelBench files")
    add("--candidates", metavar="DIR", help="for NAME.py: NAME.py, NAME_*.py or NAME/*.py")
    add(
        "--no-resume", dest="resume", action="store_false", help="do not continue an unfinished run"
    )
    _checking_flags(parser)
    _timing_flags(parser, seed="a fresh one", optional=True)
    add = _output_flags(parser, junit=True).add_argument
    add(
        "--fail-above",
        type=_percentage,
        metavar="P%",
        help="fail if a kernel's whole interval is over P%% slower than the baseline",
    )


def _analyze(parser: argparse.ArgumentParser) -> None:
    add = _kernel_flags(parser, "source files").add_argument
    add(
        "--compile-cmd",
        dest="compile_command",
        metavar="COMMAND",
        help="builds the kernel, in the source file's folder",
    )
    _sanitize_flag(parser.add_argument_group("checking").add_argument)
    _timing_flags(parser, seed="a fresh one", optional=True)
    _output_flags(parser, junit=True)
    parser.add_argument("--no-latency", dest="perf", action="store_false", help=argparse.SUPPRESS)
    parser.add_argument("--latency-method", help=argparse.SUPPRESS)
    parser.add_argument("--latency-rep-ms", help=argparse.SUPPRESS)


def _op(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("function and inputs").add_argument
    add(
        "--api",
        action="append",
        required=True,
        help='"from MODULE import FUNCTION"; repeat it to compare functions with the first',
    )
    add(
        "--input",
        action="append",
        nargs="+",
        default=[],
        metavar="WORD",
        help="[SHAPE] NAME DTYPE, or FILE.pth NAME; several shapes give a sweep",
    )
    add("--input-mode", choices=("random", "file"), help="default: by the form of each --input")
    add(
        "--other-optional-params",
        metavar="JSON",
        help='keyword arguments; a tensor is {"is_tensor": true, "shape": [4], "dtype": "float32"}',
    )
    _checking_flags(parser)
    _timing_flags(parser, seed=str(OP_SEED), optional=False)
    add = _output_flags(parser, junit=False).add_argument
    add("--output-format", choices=("text", "json"), help="default: text")
    add("--output-file", metavar="FILE", help="also write the output there")


def _diff(parser: argparse.ArgumentParser) -> None:
    trace_flags.diff(parser)
    parser.add_argument(
        "--fail-above", type=_percentage, metavar="P%", help="fail if B is over P%% slower than A"
    )


def _extract(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (TRACE | --op NAME -- PROGRAM ...)"
    group = parser.add_argument_group("what to extract")
    add = group.add_argument
    add("trace", nargs="?", metavar="TRACE", help="a trace with shapes, or a folder of ranks")
    add(
        "--op",
        action="append",
        metavar="NAME",
        help="this operator, or in a live run this Triton kernel; may be repeated",
    )
    add(
        "--top",
        type=int,
        metavar="N",
        help=f"how many problems (default {EXTRACT_TOP}, or 1 for each --op)",
    )
    add(
        "--import",
        dest="imports",
        action="append",
        metavar="MODULE",
        help="a module, FILE.py or FILE.so that registers custom operators; may be repeated",
    )
    trace_flags.shapes_flag(group)
    parser.add_argument_group("output").add_argument(
        "-o", "--output-dir", metavar="DIR", help=f"where the folders go (default ./{EXTRACT_DIR})"
    )


def _doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--build", action="store_true", help="compile the native collectors now")


def _kernel_flags(parser: argparse.ArgumentParser, what: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("kernels")
    add = group.add_argument
    add("kernels", nargs="*", metavar="KERNEL", help=what)
    add("-k", "--kernel-config", metavar="FILE", help="a YAML file of kernels, in Magpie's format")
    add(
        "-t",
        "--testcase",
        metavar="COMMAND",
        help="exits 0 if the kernel is right; runs in the source file's folder",
    )
    add(
        "--type",
        dest="kernel_type",
        metavar="TYPE",
        help="hip, cuda, triton, pytorch or cpp (default: by the file)",
    )
    return group


def _checking_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("checking").add_argument
    add("--atol", type=float, help="absolute tolerance (default: from a more precise baseline)")
    add("--rtol", type=float, help="relative tolerance (default: likewise)")
    add("--domain", help="the values that float inputs can take: any, own, or [LOW,HIGH]")
    _sanitize_flag(add)


def _sanitize_flag(add: Callable[..., object]) -> None:
    add(
        "--sanitize",
        action="store_true",
        default=None,
        help="also run compute-sanitizer's memcheck and racecheck",
    )


def _timing_flags(parser: argparse.ArgumentParser, *, seed: str, optional: bool) -> None:
    add = parser.add_argument_group("running and timing").add_argument
    add("--device", help="cpu, cuda[:N], rocm[:N] or npu[:N] (default: the accelerator, if any)")
    add("--seed", type=int, help=f"of the inputs (default {seed})")
    add(
        "--allow-tf32",
        action="store_true",
        default=None,
        help="let float32 products use TF32, and widen the tolerance for it",
    )
    if optional:
        add("--no-perf", dest="perf", action="store_false", help="check, and do not time")
        add(
            "--counters",
            action=argparse.BooleanOptionalAction,
            help="rerun each kernel for its hardware counters and a diagnosis (default: yes, "
            "except for the Python kernels of compare)",
        )
    add(
        "--cache", choices=("cold", "warm"), help=f"L2 before each call (default {_DEFAULTS.cache})"
    )
    add(
        "--warmup", type=int, metavar="N", help="untimed calls first; 0 for none (default: by time)"
    )
    add(
        "--iterations",
        type=int,
        metavar="N",
        help="exactly N timed calls (default: until the interval is tight)",
    )
    add(
        "--budget",
        type=float,
        metavar="SECONDS",
        help=f"sampling time for each kernel (default {_DEFAULTS.budget:g})",
    )
    add("--kernel-filter", metavar="REGEX", help="count only the device kernels that match")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"limit for each import, call or command (default {_DEFAULTS.timeout:g})",
    )


def _output_flags(parser: argparse.ArgumentParser, *, junit: bool) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output-dir", metavar="DIR", help=f"where runs are kept (default ./{OUTPUT_DIR})"
    )
    if junit:
        group.add_argument("--junit", metavar="FILE", help="also write JUnit XML")
    return group


def _percentage(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage such as 5%")
    if 0 < value < 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"write {value * 100:g}% or {value:g}%, not '{text}'")
    return value / 100
