"""The sentences that open the report of a whole program."""

from collections.abc import Iterator

from kernscope.model.program import ProgramReport
from kernscope.model.trace_settings import TraceSettings
from kernscope.model.words import counted
from kernscope.present import mpi
from kernscope.present.call_tree import function_name
from kernscope.present.text import duration, percent
from kernscope.present.trace_summary import of_device

_UNSEEN_SHARE = 0.5


def summary_of(report: ProgramReport, settings: TraceSettings | None) -> tuple[str, ...]:
    """`settings` is None for another tool's files."""
    return (
        *(_run(report, settings) if settings else ()),
        *([mpi.conclusion(report.mpi)] if report.mpi else ()),
        *_functions(report),
        *(of_device(report.device) if report.device else ()),
        *(_advice(report, settings) if settings else ()),
    )


def _run(report: ProgramReport, settings: TraceSettings) -> Iterator[str]:
    ranks = len({row.rank for row in report.processes} - {None})
    said = f"The program ran for {duration(report.duration_us)}"
    said += f" on {ranks:,} ranks" * (ranks > 1)
    if settings.delay or settings.duration:
        until = f"to {settings.delay + settings.duration:g} s" if settings.duration else "on"
        said += f"; all that follows is about the time from {settings.delay:g} s {until}"
    yield f"{said}."


def _functions(report: ProgramReport) -> Iterator[str]:
    if top := next((row for row in report.functions if row.kind in ("function", "sample")), None):
        calls = f" in {counted(top.calls, 'call')}" * (top.kind == "function")
        yield (
            f"The top function is {function_name(top.name)}: {percent(top.self_share)} of the "
            f"time is its own{calls}."
        )
    elif report.stacks and report.stacks.functions:
        row = report.stacks.functions[0]
        name, share = function_name(row.name), percent(row.self_share)
        yield (
            f"{name} leads the samples with {share}, but a core was shared, so that may be far "
            "from its part of the CPU time."
            if row.self_margin is None
            else f"The top function is {name}: {share} of the CPU time is its own, give or take "
            f"{100 * row.self_margin:.1f} points."
        )


def _advice(report: ProgramReport, settings: TraceSettings) -> Iterator[str]:
    unseen = sum(row.self_share for row in report.functions if row.kind == "program")
    timed = report.stacks or any(row.kind == "function" for row in report.functions)
    more = "add --sample 100, or use `kernscope instrument`"
    if not report.processes and settings.delay * 1e6 >= (report.duration_us or 0):
        yield "It ended before the window began, so nothing was recorded; shorten --delay."
    elif not report.processes and settings.sample_hz:
        yield (
            "Nothing was recorded: it used too little CPU time for a sample, or it is statically "
            "linked or set-uid, so that nothing can be loaded into it."
        )
    elif not report.processes:
        yield f"No GPU work, MPI call or range was recorded. To see its functions, {more}."
    elif unseen > _UNSEEN_SHARE and not timed:
        yield f"{percent(unseen)} of the time is in no recorded call. To see its functions, {more}."
