"""How `report` and `diff` show a result: as tables, JSON or Markdown, or in a browser."""

import functools
import io
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

import kernscope
from kernscope.cli.calling import call, show, warn
from kernscope.formats import whole_results
from kernscope.formats.whole_results import Result
from kernscope.model.errors import UsageError
from kernscope.model.settings import GUI_HOST, TOP_K

_WRITE_FILES = {
    "html": "--html",
    "output_dir": "-o",
    "perfetto": "--perfetto",
    "roof_only": "--roof-only",
    "kernel_names": "--kernel-names",
}


def run(arguments: Namespace, function: Callable[..., Any], *paths: str) -> Any:
    """With --gui, it goes on until it is interrupted."""
    ways = [f"--{name}" for name in ("json", "markdown", "gui") if getattr(arguments, name)]
    if len(ways) > 1:
        raise UsageError(f"{ways[0]} and {ways[1]} both show the result; give one of them")
    if arguments.host is not None and arguments.gui is None:
        raise UsageError("--host is where --gui listens; give --gui too")
    summary = arguments.markdown = io.StringIO() if arguments.markdown else None
    if arguments.gui is not None:
        _serve(arguments, function, paths)
    result = call(function, arguments, *paths)
    if summary:
        sys.stdout.buffer.write(summary.getvalue().encode(errors="replace"))
    else:
        tables = functools.partial(_show_tables, arguments)
        show(arguments.json, result, whole_results.document_of, tables)
        warn(_warnings(result, paths))
    if arguments.html:
        sys.stdout.flush()
        print(f"Wrote {arguments.html}", file=sys.stderr)
    return result


def _warnings(result: Result, paths: Sequence[str]) -> Sequence[str]:
    if isinstance(result, kernscope.DiffResult):  # whose tables have them
        return ()
    if isinstance(result, kernscope.SuiteResult):
        from kernscope.api import pages

        return pages.suite_warnings(result, Path(paths[0]).expanduser())
    return getattr(getattr(result, "run", result), "warnings", ())


def _serve(arguments: Namespace, function: Callable[..., Any], paths: tuple[str, ...]) -> None:
    from kernscope.api import gui

    def page_of(*given: object) -> str:
        page, file = io.StringIO(), arguments.html
        call(function, Namespace(**vars(arguments) | {"html": file or page}), *given)
        return Path(file).expanduser().read_text("utf-8") if file else page.getvalue()

    if not (arguments.gui.isascii() and arguments.gui.isdecimal()):
        raise UsageError(f"--gui takes a port, and not '{arguments.gui}'; give a number, or none")
    with gui.listening(arguments.host or GUI_HOST, int(arguments.gui)) as served:
        if len(paths) == 1 and gui.lists_runs(folder := Path(paths[0]).expanduser()):
            for flag in (flag for name, flag in _WRITE_FILES.items() if getattr(arguments, name)):
                raise UsageError(
                    f"{flag} is for one run, and {folder} is a folder of runs; name one"
                )
            site: gui.Site = gui.Runs(folder, page_of)
        else:
            site = gui.one_page(page_of(*paths))
        if not served.is_local:
            warn(["there is no password: whoever can reach this address can read the results"])
        print(f"Serving at {served.url} until Ctrl-C", flush=True)
        served.answer_for_ever(site)


def _show_tables(arguments: Namespace, console: Console, result: Result) -> None:
    """Each kind's presenter is imported only for it."""
    top = arguments.top_k or TOP_K
    match result:
        case kernscope.TraceReport():
            from kernscope.present.trace_report import show_report

            show_report(console, result, top)
        case kernscope.ProfileResult():
            from kernscope.present.profile import show_profile

            show_profile(console, result, arguments.top_k or arguments.top)
        case kernscope.ProgramReport():
            from kernscope.present.program import show_program

            show_program(console, result, top)
        case kernscope.DiffResult():
            from kernscope.present.diff import show_diff

            show_diff(console, result, arguments.top_k)
        case _:
            from kernscope.present import benchmark, gap_analysis, results, suite

            presenters: dict[type, Callable[[Console, Any], None]] = {
                kernscope.CompareResult: results.show_compare,
                kernscope.AnalyzeResult: results.show_analyze,
                kernscope.OpResult: results.show_op,
                kernscope.SuiteResult: suite.show_suite,
                kernscope.BenchmarkResult: benchmark.show_benchmark,
                kernscope.GapAnalysis: gap_analysis.show_gap_analysis,
            }
            presenters[type(result)](console, result)
