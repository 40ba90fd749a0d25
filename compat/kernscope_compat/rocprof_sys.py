"""The commands of rocprof-sys. As there, most flags of a run are a way to set its variables."""

import contextlib
import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from kernscope_compat.flags import Parser, spelt, split
from kernscope_compat.forwarding import command, forward

_PREFIX = "ROCPROFSYS_"
_OUTPUT_PATH = "rocprof-sys-%tag%-output"
_RUNS = "[flags] -- PROGRAM ..."
_SWITCH: dict[str, Any] = {"nargs": "?", "const": "true", "metavar": "BOOL"}
_SECONDS: dict[str, Any] = {"metavar": "SECONDS"}
_NAMES: dict[str, Any] = {"nargs": "+", "metavar": "NAME"}
# Flags, the settings that they set, and their values. A later row overrides an earlier one.
_SETTERS: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("-T --trace", "TRACE", _SWITCH),
    ("-F --flat-profile", "PROFILE FLAT_PROFILE", _SWITCH),
    ("-P --profile", "PROFILE", _SWITCH),
    ("-D --device", "USE_PROCESS_SAMPLING USE_AMD_SMI", _SWITCH),
    ("-w --wait", "TRACE_DELAY SAMPLING_DELAY", _SECONDS),
    ("-d --duration", "TRACE_DURATION", _SECONDS),
    ("--trace-wait", "TRACE_DELAY", _SECONDS),
    ("--trace-duration", "TRACE_DURATION", _SECONDS),
    ("--trace-buffer-size", "PERFETTO_BUFFER_SIZE_KB", {"metavar": "KB"}),
    ("-f --freq --sampling-freq", "SAMPLING_FREQ", {"metavar": "HZ"}),
    ("--sampling-wait", "SAMPLING_DELAY", _SECONDS),
    ("--process-freq", "PROCESS_SAMPLING_FREQ", {"metavar": "HZ"}),
    ("-G --gpu-events --rocm-events", "ROCM_EVENTS", _NAMES),
    ("--rocm-domains", "ROCM_DOMAINS", _NAMES),
)
_LISTS = ("available", "instrumented", "excluded")


@command("rocprof-sys-avail")
def avail(words: list[str]) -> int:
    parser = Parser("rocprof-sys-avail", "list settings", "[flags]")
    add = parser.add_argument
    add("-S", "--settings", action="store_true", help="list the settings (the default)")
    add("-H", "--hw-counters", action="store_true", help="list the hardware counters")
    add("-a", "--all", action="store_true", help="list both, with descriptions")
    add("-c", "--categories", nargs="+", action="extend", metavar="X", help="only these")
    add("--list-categories", action="store_true", help="list those")
    add("-b", "--brief", action="store_true", help="the keys without their values")
    add("-d", "--description", action="store_true", help="say what each is for")
    add(
        "-G",
        "--generate-config",
        nargs="?",
        const="rocprof-sys-config.cfg",
        metavar="FILE",
        help="write the settings to a file",
    )
    add("--force", action="store_true", help="let -G replace a file")
    add("-F", "--config-format", choices=["txt"], help="-G writes `KEY = value` lines")
    parser.idle("-A --available --advanced", "every setting is listed, and works", nargs=0)
    parser.refuse(
        {
            "-C --components": "it has one timer, and -H lists the counters",
            "-r --filter -R --category-filter": "use --categories, or pipe the list to grep",
            "-M --markdown --csv -O --output": "use `kernscope list settings --json`",
        }
    )
    given = parser.flags(words)
    if given.list_categories:
        return _list_categories(parser)
    if given.hw_counters and not given.all:
        others = given.categories or ["rocprof-sys"] * given.settings
        given.categories = [*others, "hardware_counters"]
    _default_output_path()
    same = "all categories brief description generate_config force"
    return forward(["list", "settings", *spelt(given, same)])


def _list_categories(parser: Parser) -> int:
    import kernscope

    try:
        settings = kernscope.listing("settings").settings
    except kernscope.KernscopeError as error:
        parser.error(str(error))
    print(*sorted({name for setting in settings for name in setting.categories}), sep="\n")
    return 0


@command("rocprof-sys-instrument")
def instrument(words: list[str]) -> int:
    parser = _parser("rocprof-sys-instrument", "instrument")
    add = parser.add_argument
    add("-o", "--output", nargs="?", const="", metavar="FILE", help="write a copy, and do not run")
    add("--simulate", action="store_true", help="only choose the functions")
    for which in _LISTS:
        add(f"--print-{which}", metavar="functions", help=f"list the {which} ones")
    patterns: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "REGEX"}
    add("-I", "--function-include", help="these too", **patterns)
    add("-E", "--function-exclude", help="never these", **patterns)
    add("-R", "--function-restrict", help="only these", **patterns)
    add("--libraries", help="these shared libraries' functions too", **patterns)
    add("-r", "--min-address-range", dest="min_size", metavar="BYTES", help="none smaller")
    add("-M", "--mode", default="trace", help="only trace")
    parser.idle("--mpi", "MPI calls are recorded unless the settings turn that off", nargs=0)
    parser.refuse(
        {
            "-i --min-instructions": "choose by bytes with -r, or by name with -I",
            "-MI -ME -MR --module-include --module-exclude --module-restrict": "choose functions "
            "with -I, -E or -R, and libraries with --libraries",
            "-l --instrument-loops": "it times whole functions; `rocprof-sys-sample` takes stacks",
            "-p --pid": "it cannot attach, so start the program after --",
            "--env": "set the variables for the run",
        }
    )
    given, program = parser.flags_and_program(words)
    if given.mode != "trace":
        parser.lacks(f"--mode {given.mode}", "for call stacks use `rocprof-sys-sample -- PROGRAM`")
    for which in _LISTS:
        if (form := getattr(given, f"print_{which}")) not in (None, "functions"):
            parser.lacks(f"--print-{which} {form}", f"use --print-{which} functions")
    if given.output is not None and given.config:
        parser.lacks("settings inside a copy", "give -c to `rocprof-sys-run`")
    if given.output == "":
        path = Path(program[0])
        given.output = path.name + ".inst" * Path(path.name).exists()
    same = "output simulate function_include function_exclude function_restrict libraries min_size"
    lists = " ".join(f"print_{which}" for which in _LISTS)
    return _start("instrument", given, spelt(given, f"{same} {lists}"), program)


@command("rocprof-sys-run")
def run(words: list[str]) -> int:
    return _trace("rocprof-sys-run", words, sampled=False)


@command("rocprof-sys-sample")
def sample(words: list[str]) -> int:
    return _trace("rocprof-sys-sample", words, sampled=True)


def _trace(name: str, words: list[str], *, sampled: bool) -> int:
    parser = _parser(name, "trace")
    add = parser.add_argument
    add("-o", "--output", nargs="+", default=[], metavar="PATH", help="a folder, and a prefix")
    add("-S", "--sample", nargs="*", metavar="cputime", help="take call stacks")
    for flags, keys, options in _SETTERS:
        sets = " and ".join(_PREFIX + key for key in keys.split())
        add(*flags.split(), dest=flags, help=f"sets {sets}", **options)
    parser.idle("-H --host", "there are tracks only for the GPUs", **_SWITCH)
    parser.refuse(
        {
            "-I --include -E --exclude": "set ROCPROFSYS_USE_MPIP or ROCPROFSYS_USE_ROCM",
            "-C --cpu-events": "only GPUs have counters, with -G",
            "--periods --trace-periods": "record one window, with -w and -d",
        }
    )
    given, program = parser.flags_and_program(_unbundled(words))
    if len(given.output) > 2:
        parser.error("-o takes a folder and a prefix; put -- before the program")
    for key, value in zip(("OUTPUT_PATH", "OUTPUT_PREFIX"), given.output, strict=False):
        os.environ[_PREFIX + key] = value
    for timer in set(given.sample or ()) - {"cputime"}:
        parser.lacks(f"-S {timer}", "it samples CPU time, so write -S, and give the rate with -f")
    if sampled or given.sample is not None:
        os.environ[f"{_PREFIX}USE_SAMPLING"] = "true"
    for flags, keys, _ in _SETTERS:
        if (value := getattr(given, flags)) is not None:
            text = value if isinstance(value, str) else ",".join(value)
            os.environ.update({_PREFIX + key: text for key in keys.split()})
    return _start("trace", given, [], program)


def _unbundled(words: list[str]) -> list[str]:
    """-PTDH is four switches, where argparse would take TDH for the value of -P."""
    own = split(words)[0] if words and words[0].startswith("-") else []
    apart = ([f"-{c}" for c in w[1:]] if re.fullmatch("-[TFPDHS]+", w) else [w] for w in own)
    return [*(flag for flags in apart for flag in flags), *words[len(own) :]]


def _parser(name: str, counterpart: str) -> Parser:
    parser = Parser(name, counterpart, _RUNS)
    add = parser.add_argument
    level = "1 or more logs each step, and under 0 prints only warnings"
    add("-v", "--verbose", nargs="?", type=int, const=1, default=0, metavar="LEVEL", help=level)
    add("--debug", dest="verbose", action="store_const", const=1, help="the same as -v 1")
    add("-c", "--config", nargs="+", metavar="FILE", help="files of settings")
    return parser


def _start(counterpart: str, given: Namespace, flags: list[str], program: list[str]) -> int:
    if given.config:
        os.environ[f"{_PREFIX}CONFIG_FILE"] = ":".join(given.config)
    _default_output_path()
    level = ["--verbose"] * (given.verbose > 0) + ["--quiet"] * (given.verbose < 0)
    return forward([counterpart, *level, *flags, "--", *program])


def _default_output_path() -> None:
    """Runs go where rocprof-sys puts them, unless a variable or a file says otherwise."""
    import kernscope

    key = f"{_PREFIX}OUTPUT_PATH"
    with contextlib.suppress(kernscope.KernscopeError):  # the command itself will report it
        if any(s.key == key and s.source is None for s in kernscope.listing("settings").settings):
            os.environ[key] = _OUTPUT_PATH
