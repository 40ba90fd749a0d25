"""The flags of the commands that read recordings."""

import argparse
from collections.abc import Callable

from kernscope.cli import profile_flags
from kernscope.model.settings import GUI_HOST, GUI_PORT, TOP_K


def report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to read").add_argument
    add(
        "path",
        nargs="?",
        metavar="PATH",
        help="a trace, a folder of ranks or of `trace`, a workload, or a saved result",
    )
    add(
        "-p",
        "--path",
        dest="paths",
        action="append",
        metavar="PATH",
        help="the same; give it twice to compare two",
    )
    shapes_flag(parser.add_argument_group("graph replays"))
    profile_flags.report(parser)
    add("--rank", type=int, metavar="N", help="only this rank (default: the sum over all)")
    add(
        "--split-by",
        nargs="*",
        action="extend",
        metavar="NAME",
        help="split the time by these annotations; * matches anything (no NAME: by all)",
    )
    peaks_flag(add)
    group = parser.add_argument_group("output")
    _page_flags(group)
    top_flag(group)
    add = group.add_argument
    add("-o", "--output-dir", metavar="DIR", help="write the tables and any roofline there")
    add("--perfetto", metavar="FILE", help="write the timeline there, for ui.perfetto.dev")
    add("--format", choices=("csv", "parquet"), help="of the tables under -o (default csv)")
    for flag, word in (("--input-len", "ISL"), ("--output-len", "OSL"), ("--concurrency", "CONC")):
        add(flag, type=int, metavar="N", help=f"the {word} in the names of the stages' CSVs")


def diff(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to compare")
    add = group.add_argument
    add("before", metavar="A", help="a trace, a workload, or a command's result")
    add("after", metavar="B", help="a later one of the same kind")
    shapes_flag(group)
    add("--allow-different", action="store_true", help="compare across devices or methods")
    group = parser.add_argument_group("output")
    _page_flags(group)
    top_flag(group)


def _page_flags(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--html", metavar="FILE", help="write a page that needs no other file")
    add("--markdown", action="store_true", help="print a summary for a pull request")
    add(
        "--gui",
        nargs="?",
        const=str(GUI_PORT),
        metavar="PORT",
        help=f"serve the page, or a folder's list of runs (default port {GUI_PORT})",
    )
    add("--host", metavar="ADDRESS", help=f"where --gui listens (default {GUI_HOST})")


def peaks_flag(add: Callable[..., object]) -> None:
    add("--peaks", metavar="DEVICE|FILE", help="the roofline's rates (default: the trace's device)")


def shapes_flag(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--shapes-from",
        metavar="PATH",
        help="eager or capture traces that give graphs their shapes",
    )


def top_flag(group: argparse._ArgumentGroup, rows: int = TOP_K) -> None:
    group.add_argument("--top-k", type=int, metavar="N", help=f"rows in a table (default {rows})")
