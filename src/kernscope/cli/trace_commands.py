"""The commands that read recordings."""

import functools
from argparse import Namespace
from typing import Any

import kernscope
from kernscope.cli import benchmark_flags, profile_flags
from kernscope.cli.calling import call, show, warn
from kernscope.cli.profile_commands import show_profile
from kernscope.formats import documents
from kernscope.model.diff import DiffResult
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.settings import TOP_K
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
    sides = profile_flags.selections(arguments)
    if len(sides) > 1:
        return _compare(arguments, *sides)
    result = call(kernscope.report, sides[0], sides[0].path)
    if isinstance(result, ProfileResult):
        show_profile(arguments, result, arguments.top_k or arguments.top)
        return 0
    from kernscope.present import program, trace_report

    is_program = isinstance(result, ProgramReport)
    tables: Any = program.show_program if is_program else trace_report.show_report
    document = functools.partial(documents.of_record, "trace" if is_program else "report")
    show(arguments.json, result, document, functools.partial(tables, top=arguments.top_k or TOP_K))
    warn(result.warnings)
    return 0


def _compare(arguments: Namespace, before: Namespace, after: Namespace) -> int:
    for name in ("output_dir", "perfetto", "roof_only", "kernel_names", "per_dispatch"):
        if getattr(arguments, name):
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"{flag} is for one path, and two are compared; leave it out")
    a, b = (call(kernscope.report, side, side.path) for side in (before, after))
    return _show_diff(arguments, kernscope.diff(a, b))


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
    return _show_diff(arguments, call(kernscope.diff, arguments, arguments.before, arguments.after))


def _show_diff(arguments: Namespace, result: DiffResult) -> int:
    from kernscope.present.diff import show_diff

    shown = functools.partial(show_diff, top_k=arguments.top_k)
    show(arguments.json, result, functools.partial(documents.of_record, "diff"), shown)
    return 0 if result.passed else 1
