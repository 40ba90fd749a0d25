"""`rocprof-compute`. Its -p, -m, -n, -o and -v each mean something else to kernscope."""

import contextlib
import io
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from kernscope_compat.flags import Parser, spelt, split
from kernscope_compat.forwarding import command, forward

_NAME = "rocprof-compute"
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_GROUPS: dict[str, Any] = {"nargs": "+", "action": "append", "default": []}


@command(_NAME)
def main(words: list[str]) -> int:
    # The flags that may come before the mode take no value.
    at = next((at for at, word in enumerate(words) if word[:1] != "-" or word == "--"), None)
    mode = None if at is None else words[at]
    rest = [word for place, word in enumerate(words) if place != at]
    if mode == "profile":
        return _profile(rest)
    if mode == "analyze":
        return _analyze(rest)
    parser = _parser(_NAME, "profile", "(profile -n NAME -- PROGRAM ... | analyze -p DIR)")
    parser.epilog = "`analyze` forwards to `kernscope report`. Each mode has its own --help."
    if mode == "database":
        parser.lacks("database", "`kernscope report workloads --gui` shows saved workloads")
    if not parser.flags(words or ["--help"]).specs:
        parser.error("no mode is given; write profile or analyze")
    return forward(["doctor"])


def _parser(name: str, counterpart: str, usage: str) -> Parser:
    parser = Parser(name, counterpart, usage, "-v")
    add = parser.add_argument
    add("-V", "--verbose", action="store_true", help="log each step; show tracebacks")
    add("-q", "--quiet", action="store_true", help="no progress and no notices")
    add("-s", "--specs", action="store_true", help="list this machine's devices and tools")
    return parser


def _roofline_flags(parser: Parser) -> None:
    parser.add_argument("--sort", choices=("kernels", "dispatches"), help="only kernels is drawn")
    parser.idle("-m --mem-level", "the plots have every level", nargs="+", metavar="LEVEL")
    parser.idle("-R --roofline-data-type", "the plots have every type", nargs="+", metavar="TYPE")


def _check_sort(parser: Parser, given: Namespace) -> None:
    if given.sort == "dispatches":
        parser.lacks("--sort dispatches", "its roofline has kernels, so pick a dispatch with -d ID")


def _profile(words: list[str]) -> int:
    parser = _parser(f"{_NAME} profile", "profile", "-n NAME [flags] -- PROGRAM ...")
    add = parser.add_argument
    add("-n", "--name", help="save the workload in workloads/NAME/GPU/")
    add("-p", "--path", metavar="DIR", help="save it in this folder")
    add("-k", "--kernel", metavar="NAME", help="only these kernels", **_SEVERAL)
    add("-d", "--dispatch", metavar="ID", help="only these dispatches", **_SEVERAL)
    why = "every panel is collected; choose among them with `analyze -b`"
    parser.idle("-b --block", why, nargs="+", metavar="ID")
    add("--no-roof", action="store_true", help="do not measure the device's roofs")
    add("--roof-only", action="store_true", help="the roofline alone")
    add("--kernel-names", action="store_true", help="a marker for each kernel, and a legend")
    add("--device", type=int, metavar="N", help="measure this GPU's roofs, and run on it alone")
    _roofline_flags(parser)
    parser.idle("--join-type", "passes are joined by kernel, grid and occurrence", metavar="TYPE")
    parser.refuse({"--list-metrics": "use `kernscope list metrics --arch ARCH`"})
    own, program = split(words)
    given = parser.flags(own)
    if given.specs:
        return forward(["doctor"])
    _check_sort(parser, given)
    if not program or (given.name is None and not given.path):
        parser.error(f"give a name and a program, as in `{_NAME} profile -n run1 -- ./app`")
    if given.dispatch:
        parser.note("-d: dispatches count from 1 on AMD GPUs, as rocprofv3's do, and else from 0")
    if given.device is not None:
        parser.note(f"--device: the program too will see only GPU {given.device}")
    same = "name path kernel dispatch no_roof roof_only kernel_names device verbose quiet"
    return forward(["profile", "--aggregate", *spelt(given, same), "--", *program])


def _analyze_parser() -> Parser:
    parser = _parser(f"{_NAME} analyze", "report", "-p DIR [flags]")
    add = parser.add_argument
    add("-p", "--path", action="append", metavar="DIR", help="a workload; a second is compared")
    add("-k", "--kernel", metavar="N", help="these kernels, by --list-stats's index", **_GROUPS)
    add("-d", "--dispatch", metavar="ID", help="only these dispatches", **_GROUPS)
    add("--gpu-id", metavar="N", help="only these GPUs' dispatches", **_GROUPS)
    add("-b", "--block", metavar="ID", help="a panel, table or metric, as in 7.1.2", **_SEVERAL)
    add("--list-stats", action="store_true", help="list every kernel, and then the dispatches")
    add("--list-metrics", metavar="ARCH", help="list the metrics of an architecture, with ids")
    add("-n", "--normal-unit", default="per_kernel", metavar="UNIT", help="only per_kernel")
    add("--max-stat-num", dest="top_k", type=int, metavar="N", help="rows of the top list")
    add("--gui", nargs="?", type=int, const=True, metavar="PORT", help="serve a page on loopback")
    add("-o", "--output", metavar="FILE", help="write the report there, and do not print it")
    add("--save-dfs", dest="output_dir", metavar="DIR", help="write profile.csv and others there")
    add("--output-format", metavar="FORMAT", help="stdout, txt (as -o) or csv (as --save-dfs)")
    add("--output-name", metavar="NAME", help="of that file or folder")
    parser.idle("-t --time-unit", "each time is shown with its unit", metavar="UNIT")
    parser.idle("--decimal", "the files of --save-dfs have every digit", metavar="N")
    _roofline_flags(parser)
    parser.refuse(
        {
            "--tui": "use --gui",
            "--random-port": "use --gui PORT",
            "--specs-correction": "correct the workload's sysinfo.csv, or give rates to "
            "`kernscope report --peaks`",
        }
    )
    return parser


def _analyze(words: list[str]) -> int:
    parser = _analyze_parser()
    given = parser.flags(words)
    if given.specs:
        return forward(["doctor"])
    _check_sort(parser, given)
    if given.normal_unit != "per_kernel":
        parser.lacks(f"-n {given.normal_unit}", "counts are for one dispatch, as by -n per_kernel")
    if given.quiet:
        parser.note("-q has no effect: analyze prints only its report and its warnings")
    _choose_output(parser, given)
    if given.list_metrics:
        if spelt(given, "kernel dispatch gpu_id block output_dir top_k gui list_stats"):
            parser.error("--list-metrics only lists; leave out the flags for a report")
        runs = [["list", "metrics", f"--arch={given.list_metrics}", *spelt(given, "verbose")]]
    elif not given.path:
        parser.error(f"no workload is given; write `{_NAME} analyze -p workloads/NAME/GPU`")
    else:
        runs = _reports(parser, given)
    if given.output is None:
        return _forward_all(runs)
    with contextlib.redirect_stdout(io.StringIO()) as report:
        status = _forward_all(runs)
    if not status:
        try:
            Path(given.output).write_text(report.getvalue(), "utf-8", "replace")
        except OSError as error:
            parser.error(f"cannot write {given.output}: {error.strerror}; choose another file")
        print(f"Wrote {given.output}", file=sys.stderr)
    return status


def _choose_output(parser: Parser, given: Namespace) -> None:
    """ROCm 7.1's flags become the earlier ones."""
    form = given.output_format or "stdout"
    if form not in ("stdout", "txt", "csv"):
        parser.lacks(f"--output-format {form}", "use csv, which writes JSON too")
    if form == "stdout" and given.output_name:
        parser.error("--output-name names a file; add --output-format txt or csv")
    if form != "stdout" and (given.output or given.output_dir):
        parser.error("--output-format replaces -o and --save-dfs; give one or the other")
    name = given.output_name or time.strftime("rocprof_compute_%Y%m%d_%H%M%S")
    if form == "txt":
        given.output = f"{name}.txt"
    elif form == "csv":
        given.output_dir = name
    if given.output is not None and given.gui is not None:
        parser.error("--gui serves the report, and writes no file; give one or the other")


def _reports(parser: Parser, given: Namespace) -> list[list[str]]:
    words = ["report", *spelt(given, "path block gui output_dir top_k verbose")]
    for name in ("kernel", "dispatch", "gpu_id"):  # a group may belong to one of two paths
        for group in getattr(given, name):
            words += [f"--{name.replace('_', '-')}", *group]
    if not given.list_stats:
        return [words]
    if len(given.path) > 1 or spelt(given, "block output_dir gui"):
        parser.error("--list-stats lists one workload; leave out the flags for a report")
    words += ["--metrics=launch.grid_size", *[f"--top-k={sys.maxsize}"] * (given.top_k is None)]
    return [words, [*words, "--per-dispatch"]]


def _forward_all(runs: list[list[str]]) -> int:
    return next(filter(None, map(forward, runs)), 0)
