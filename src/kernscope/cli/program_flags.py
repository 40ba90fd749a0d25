"""The flags of `trace` and `instrument`."""

import argparse

from kernscope.cli import trace_flags

LISTS = ("available", "instrumented", "excluded")
ROWS = 10


def trace(parser: argparse.ArgumentParser) -> None:
    _recording(parser, "-o")


def instrument(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which functions").add_argument
    for short, name, what in (
        ("-I", "include", "these too, whatever the default says"),
        ("-E", "exclude", "never these"),
        ("-R", "restrict", "only these"),
    ):
        names = (short, f"--{name}", f"--function-{name}")
        add(*names, nargs="+", action="extend", metavar="REGEX", help=what)
    add("--min-size", type=int, default=0, metavar="BYTES", help="none with less code than this")
    add("--libraries", nargs="+", action="extend", metavar="REGEX", help="these shared ones' too")
    add = parser.add_argument_group("in place of running").add_argument
    add("--simulate", action="store_true", help="only choose the functions")
    for which in LISTS:
        add(
            f"--print-{which}",
            nargs="?",
            const="functions",
            choices=["functions"],
            help=f"list the {which} ones",
        )
    add("-o", "--output", metavar="FILE", help="write an instrumented copy, for `trace` to run")
    _recording(parser)


def _recording(parser: argparse.ArgumentParser, *short_output: str) -> None:
    parser.add_argument("target", nargs="?", metavar="-- PROGRAM ...", help="what to run")
    add = parser.add_argument_group("what to record").add_argument
    add("--sample", type=float, metavar="HZ", help="call stacks, so often a second; 100 will do")
    add(
        "--counters",
        action="append",
        metavar="A,B",
        help="hardware counters, such as GPUBusy; see `kernscope list settings --all`",
    )
    add("--mpi", action=argparse.BooleanOptionalAction, help="MPI calls (default: yes)")
    add("--gpu", action=argparse.BooleanOptionalAction, help="GPU work and ranges (default: yes)")
    add("--delay", type=float, metavar="SECONDS", help="nothing until this long after the start")
    add("--duration", type=float, metavar="SECONDS", help="for this long; the program runs on")
    add("--buffer-size", type=float, metavar="MIB", help="at most this a process (default 256)")
    group = parser.add_argument_group("output")
    add = group.add_argument
    add(
        *short_output,
        "--output-dir",
        metavar="DIR",
        help="where runs are kept (default ./kernscope-PROGRAM-output)",
    )
    add("--flat", action=argparse.BooleanOptionalAction, help="a row a name in wall_clock files")
    trace_flags.top_flag(group, ROWS)
    add("-q", "--quiet", action="store_true", help="print only warnings")
