"""The flags of the commands that deal in hardware counters."""

import argparse
import math
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from kernscope.model.errors import UsageError

_PROFILES = "quick, memory, memory_bandwidth, memory_cache or compute"
_FOR_EACH_PATH = ("kernel", "dispatch", "gpu_id")
# What to do in place of rocprof-compute's flags that a command lacks.
INSTEAD = {
    (command, flag): remedy
    for command, flags, remedy in (
        ("profile", "-b --block", "choose with -p or -m; `kernscope report` takes -b"),
        ("profile", "--sort --mem-level -R --roofline-data-type", "the roofline has them all"),
        ("report", "--list-stats", "the report begins with the top kernels"),
        ("report", "--list-metrics", "use `kernscope list metrics --arch ARCH`"),
        ("report", "-n --normal-unit", "counts are always for one dispatch"),
        ("report", "--max-stat-num", "use --top-k"),
        ("report", "--save-dfs", "use -o DIR"),
        ("report", "--specs-correction", "correct sysinfo.csv itself"),
    )
    for flag in flags.split()
}


class _ReplaysOrName(argparse.Action):
    """-n is a count to Metrix, and a name to rocprof-compute."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if re.fullmatch(r"[-+]?[0-9]+", value):
            namespace.num_replays = int(value)
        elif flag == "-n" and not re.fullmatch(r"[-+]?[0-9]*\.[0-9]+", value):
            namespace.name = value
        else:
            raise argparse.ArgumentError(self, f"'{value}' is no whole number")


def profile(parser: argparse.ArgumentParser, *, separated: bool) -> None:
    """Only a program that is `separated` by -- can follow a flag with several values."""
    several: dict[str, Any] = {"action": "extend", "nargs": "+" if separated else 1}
    parser.usage = '%(prog)s [flags] "PROGRAM ARGS"\n       %(prog)s [flags] -- PROGRAM ARGS...'
    add = parser.add_argument_group("what to run").add_argument
    add("target", nargs="?", metavar="PROGRAM", help="with its arguments: quoted, or after --")
    add("--device", default="auto", help="N, cuda[:N], rocm[:N] or npu[:N] (default: the first)")
    add(
        "-n",
        "--num-replays",
        action=_ReplaysOrName,
        default=1,
        metavar="N",
        help="runs for the times and for each pass (default 1); -n WORD is --name WORD",
    )
    add(
        "--replay",
        choices=("application", "kernel"),
        default="application",
        help="rerun the program for each pass (the default), or replay kernels in one run",
    )
    add("--timeout", type=_limit, metavar="SECONDS", help="for each run (default 0: no limit)")
    add = parser.add_argument_group("what to measure").add_argument
    add("-p", "--profile", metavar="NAME", help=f"{_PROFILES} (default: every metric)")
    _metrics_flag(add)
    add("--time-only", "--no-counters", action="store_true", help="durations alone, in one run")
    add("-k", "--kernel", metavar="REGEX", help="only these kernels; several before --", **several)
    add("-d", "--dispatch", metavar="ID", help="only these dispatches: 5, 2:7 or 3:", **several)
    _roofline_flags(add)
    add("--no-roof", action="store_true", help="do not measure the device's roofs")
    add = parser.add_argument_group("output").add_argument
    add("--aggregate", action="store_true", help="one result a kernel, and not one a dispatch")
    add("--top", type=int, metavar="K", help="only the K of the longest mean duration")
    add("-o", "--output", metavar="FILE", help="also write Metrix's .json or .csv, or else text")
    add("--name", help="save the workload in workloads/NAME/GPU/, for `report` and `diff`")
    add("--path", dest="workload_dir", metavar="DIR", help="save the workload in this folder")
    add(
        "-l",
        "--log",
        type=str.lower,
        choices=("debug", "info", "warning", "error"),
        help="what goes to standard error (default warning)",
    )
    add("-q", "--quiet", action="store_true", help="no progress and no notices")


def report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware counters").add_argument
    several: dict[str, Any] = {"action": "append", "nargs": "+"}
    add("-k", "--kernel", metavar="KERNEL", help="its index, name or a pattern", **several)
    add("-d", "--dispatch", metavar="ID", help="only these dispatches: 5, 2:7 or 3:", **several)
    add("--gpu-id", metavar="N", help="only these GPUs' dispatches", **several)
    add(
        "-b",
        "--block",
        metavar="BLOCK",
        help="a category, a metric, or on AMD 7 or 7.1.2",
        **several,
    )
    _metrics_flag(add)
    add("--profile", metavar="NAME", help=_PROFILES)
    add("--top", type=int, metavar="K", help="only the K of the longest mean duration")
    add("--per-dispatch", action="store_true", help="one result a dispatch, and not one a kernel")
    add(
        "--aggregate",
        dest="per_dispatch",
        action="store_false",
        help="one result a kernel (the default)",
    )
    _roofline_flags(add)


def selections(arguments: argparse.Namespace) -> list[argparse.Namespace]:
    """The arguments of `report` for each path.

    As for rocprof-compute, a -k, -d or --gpu-id that is given once for each path is that path's.
    """
    lists = {name: getattr(arguments, name) or [] for name in (*_FOR_EACH_PATH, "block")}
    paths = [*([] if arguments.path is None else [arguments.path]), *(arguments.paths or ())]
    for group in (group for groups in lists.values() for group in groups if len(group) > 1):
        if not paths and ("/" in group[-1] or os.access(group[-1], os.F_OK)):
            paths.append(group.pop())  # `-k 0 PATH` took it for one of its values
    if not paths:
        raise UsageError("no PATH is given; write `kernscope report PATH`")
    if len(paths) > 2:
        raise UsageError(f"{len(paths)} paths are given; give one, or two to compare them")
    made = []
    for at, path in enumerate(paths):
        own: dict[str, Any] = {}
        for name, groups in lists.items():
            paired = name in _FOR_EACH_PATH and len(groups) == len(paths)
            own[name] = groups[at] if paired else [word for group in groups for word in group]
        if not all(word.isdecimal() for word in own["gpu_id"]):
            raise UsageError(f"--gpu-id takes numbers, and not {' '.join(own['gpu_id'])}")
        own |= {"gpu_id": list(map(int, own["gpu_id"])), "path": path}
        made.append(argparse.Namespace(**vars(arguments) | own))
    return made


def listing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("what", choices=("metrics", "profiles", "devices", "counters", "settings"))
    add("-c", "--category", help="only the metrics of this category, or their counters")
    _architecture_flag(add)
    add = parser.add_argument_group("the settings of `trace`").add_argument
    add(
        "--categories",
        action="extend",
        nargs="+",
        default=[],
        metavar="X",
        help="only these, as in sampling, io or hardware_counters",
    )
    add("-b", "--brief", action="store_true", help="the keys without their values")
    add("-d", "--description", action="store_true", help="say what each is for")
    add("--all", dest="everything", action="store_true", help="with descriptions and the counters")
    add("-G", "--generate-config", dest="generate", metavar="FILE", help="write them to a file")
    add("--force", action="store_true", help="let -G replace a file")


def info(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("what", choices=("metric", "profile", "counter"))
    add("name", metavar="NAME", help="as `kernscope list` shows it")
    _architecture_flag(add)


def _architecture_flag(add: Any) -> None:
    add("--arch", help="only this architecture, as in sm_90 or gfx942, or a device's name")


def program(
    verb: str, target: str | None, stray: Sequence[str], after: list[str]
) -> str | list[str]:
    """What to run: one string to be split by shell rules, or the words `after` --."""
    words = [*([] if target is None else [target]), *stray, *after]
    if not words:
        raise UsageError(f"no program to {verb}; write `kernscope {verb} ./app`")
    if stray or (target is not None and after):
        raise UsageError(
            "a program's arguments could be taken for flags; put all of it last, as in "
            f"`kernscope {verb} -- {shlex.join(words)}`"
        )
    is_file = os.access(words[0], os.F_OK)  # whose name may have spaces
    return words if is_file or len(words) > 1 else words[0]


def _metrics_flag(add: Any) -> None:
    add(
        "-m",
        "--metrics",
        type=_names,
        action="extend",
        metavar="A,B",
        help="these metrics or counters; `kernscope list metrics` shows them",
    )


def _roofline_flags(add: Any) -> None:
    add("--roof-only", action="store_true", help="the roofline alone, also as PDF and PNG files")
    add("--kernel-names", action="store_true", help="a marker for each kernel, and a legend")


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("no metric is named")
    return names


def _limit(text: str) -> float | None:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is no number of seconds")
    return seconds or None
