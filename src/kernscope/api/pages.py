"""A result as an HTML page and as Markdown."""

import os
from collections.abc import Callable
from pathlib import Path

from kernscope.analysis.pictures import Pictures
from kernscope.api.arguments import Sink
from kernscope.formats import benchmark_files, stored_results, whole_results
from kernscope.formats.whole_results import Result
from kernscope.model.benchmark import BenchmarkResult
from kernscope.model.diff import DiffResult
from kernscope.model.errors import UsageError
from kernscope.model.gap_analysis import GapAnalysis
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.results import AnalyzeResult, CompareResult, OpResult
from kernscope.model.suite import SuiteResult
from kernscope.model.trace_report import TraceReport
from kernscope.present.pages import comparison, counters, diff, markdown, serving, trace
from kernscope.present.pages import html as html_page
from kernscope.present.pages.blocks import Document
from kernscope.process import files

# More would make a page too large to mail.
_PROBLEMS = 300


def check(html: Sink, markdown: Sink, *read: object) -> None:
    """Fail now, and not after a long read. What is `read` must not be written over."""
    inputs = {Path(p).expanduser().resolve() for p in read if isinstance(p, str | os.PathLike)}
    for flag, target, suffixes in (("--html", html, ".html .htm"), ("--markdown", markdown, ".md")):
        if isinstance(target, str | os.PathLike):
            path = Path(target).expanduser()
            files.check_writable(path, flag)
            foreign = path.is_file() and path.stat().st_size and path.suffix not in suffixes.split()
            if foreign or path.resolve() in inputs:
                raise UsageError(
                    f"{flag} would write over {target}; name a new file, or one that ends in "
                    f"{suffixes.split()[0]}"
                )
        elif target is not None and not hasattr(target, "write"):
            raise UsageError(f"{flag[2:]} is {target!r}; give a path, or a text file that is open")


def publish(document: Document, html: Sink, summary: Sink) -> None:
    _write(html, lambda: html_page.page_of(document))
    _write(summary, lambda: markdown.text_of(document))


def document_of(
    result: Result,
    pictures: Pictures | None = None,
    folder: Path | None = None,
    profiled: TraceReport | None = None,
) -> Document:
    """`folder` has the run's other files, and `profiled` is a benchmark's trace."""
    pictures = pictures or Pictures()
    match result:
        case TraceReport():
            return trace.of_trace(result, pictures)
        case ProgramReport():
            return trace.of_program(result, pictures)
        case GapAnalysis():
            return trace.of_gap_analysis(result)
        case ProfileResult():
            return counters.of_profile(result)
        case CompareResult():
            return comparison.of_compare(result)
        case AnalyzeResult():
            return comparison.of_analyze(result)
        case OpResult():
            return comparison.of_op(result)
        case SuiteResult():
            return comparison.of_suite(result, _problems(result, folder) if folder else {})
        case DiffResult():
            return diff.of_diff(result)
        case BenchmarkResult():
            lines = folder / benchmark_files.REQUESTS if folder else None
            requests = benchmark_files.read_requests(lines) if lines and lines.is_file() else {}
            return serving.of_benchmark(result, requests, profiled, pictures)


def suite_warnings(suite: SuiteResult, path: Path) -> list[str]:
    """A suite's own report has none: they are in its problems'. It was read from `path`."""
    file = stored_results.report_in(path) if path.is_dir() else path
    return list(comparison.suite_warnings(suite, _problems(suite, file.parent) if file else {}))


def _problems(suite: SuiteResult, folder: Path) -> dict[str, CompareResult]:
    """Those that failed come first. One whose report is gone has only its row."""
    found = {}
    for problem in sorted(suite.problems, key=lambda p: p.verdict == "correct")[:_PROBLEMS]:
        file = stored_results.problem_report(folder, problem)
        try:
            inside = file.resolve().is_relative_to(folder.resolve())
            own = whole_results.read(file) if inside and file.is_file() else None
        except (UsageError, OSError, ValueError):
            continue
        if isinstance(own, CompareResult):
            found[problem.name] = own
    return found


def _write(target: Sink, make: Callable[[], str]) -> None:
    if isinstance(target, str | os.PathLike):
        files.write_whole(Path(target).expanduser(), make().encode(errors="replace"))
    elif target is not None:
        target.write(make())
