"""The commands that read recordings."""

import functools
from argparse import Namespace
from typing import Any

import kernscope
from kernscope.api.arguments import Sink
from kernscope.cli import benchmark_flags, profile_flags, viewing
from kernscope.cli.calling import call, keywords_of, show, warn
from kernscope.formats import documents
from kernscope.model.diff import DiffResult
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.settings import GUI_PORT, TOP_K
from kernscope.model.trace_report import TraceReport
from kernscope.process import children


def run(arguments: Namespace) -> int:
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UsageError(f"--top-k is {arguments.top_k}; give 1 or more")
    command = {"report": _report, "benchmark": _benchmark, "diff": _diff}[arguments.command]
    with children.termination_interrupts():
        return command(arguments)


def _report(arguments: Namespace) -> int:
    if arguments.format and not arguments.output_dir:
        raise UsageError(f"--format {arguments.format} writes files; name their folder with -o")
    arguments.format = arguments.format or "csv"
    if arguments.gui and not (arguments.gui.isdecimal() or arguments.path or arguments.paths):
        arguments.path, arguments.gui = arguments.gui, str(GUI_PORT)  # as in `--gui PATH`
    sides = profile_flags.selections(arguments)
    if len(sides) > 1:
        return _compare(arguments, *sides)
    viewing.run(sides[0], kernscope.report, sides[0].path)
    return 0


def _compare(arguments: Namespace, before: Namespace, after: Namespace) -> int:
    for name in ("output_dir", "perfetto", "roof_only", "kernel_names", "per_dispatch"):
        if getattr(arguments, name):
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"{flag} is for one path, and two are compared; leave it out")

    def compared(*, html: Sink, markdown: Sink) -> DiffResult:
        a, b = map(_side, (before, after))
        return kernscope.diff(a, b, html=html, markdown=markdown)

    arguments.environment = arguments.ray_address = None  # each side has its own
    return 0 if viewing.run(arguments, compared).passed else 1


def _side(arguments: Namespace) -> Any:
    """A recording is read with this side's flags. A saved result is left for `diff` to read."""
    arguments.html = arguments.markdown = None
    result = kernscope.report(arguments.path, **keywords_of(kernscope.report, arguments))
    return (
        result
        if isinstance(result, TraceReport | ProfileResult | ProgramReport)
        else arguments.path
    )


def _benchmark(arguments: Namespace) -> int:
    from kernscope.present import gap_analysis

    if arguments.dry_run or arguments.benchmark_config or arguments.framework or arguments.url:
        raise UsageError("--trace-dir reads traces and runs no server; give one or the other")
    if idle := benchmark_flags.for_a_server(arguments):
        warn([f"with --trace-dir, these have no effect: {', '.join(idle)}"])
    arguments.top_k = arguments.top_k or TOP_K
    result = call(kernscope.gap_analysis, arguments, arguments.trace_dir)
    document = functools.partial(documents.of_record, "gap_analysis")
    show(arguments.json, result, document, gap_analysis.show_gap_analysis)
    warn(result.warnings)
    if not result.passed:
        raise KernscopeError(
            "no event passes the filters, so nothing was written; widen them, "
            "or for a trace without a device try --categories cpu_op"
        )
    return 0


def _diff(arguments: Namespace) -> int:
    result = viewing.run(arguments, kernscope.diff, arguments.before, arguments.after)
    return 0 if result.passed else 1
