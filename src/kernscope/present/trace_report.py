"""A trace's report on a terminal."""

from collections.abc import Iterator

from rich.console import Console

from kernscope.model.trace_report import TraceReport, rank_count
from kernscope.model.work import STAGES
from kernscope.present import trace_tables as tables
from kernscope.present.profile import show_profile
from kernscope.present.sections import Part, show, show_files
from kernscope.present.text import plain
from kernscope.present.trace_summary import has_operators

_FEW = 5


def show_report(console: Console, report: TraceReport, top: int) -> None:
    show(console, report.summary)
    show_work(console, report, top, with_operators=has_operators(report))


def show_work(console: Console, report: TraceReport, top: int, *, with_operators: bool) -> None:
    show(console, _parts(report, top, with_operators))
    if report.counters:
        console.print()
        console.print(plain("Hardware counters", "bold"))
        show_profile(console, report.counters, min(top, _FEW))
    show_files(console, report.files)


def _parts(report: TraceReport, top: int, with_operators: bool) -> Iterator[Part]:
    yield tables.devices(report)
    yield tables.gaps(report, _FEW)
    if (ranks := rank_count(report)) > 1:
        yield ""
        yield f"From here on, calls and totals are sums over the {ranks} ranks."
    yield tables.kinds(report)
    yield tables.kernels("Kernels", report.kernels, top)
    yield tables.kernels("Copies", report.copies, _FEW)
    yield tables.kernels("Fills", report.fills, _FEW)
    if with_operators:
        yield tables.operators(report, "Operators by shape", report.operators, top)
        yield tables.savings(report)
    yield from tables.annotations(report, _FEW)
    yield tables.stages(report)
    if not report.files and any(stage.name in STAGES for stage in report.stages):
        yield "-o DIR writes each stage's CSV files."
    for stage in report.stages[:_FEW] if len(report.stages) > 1 else ():
        yield tables.operators(report, f"Operators in {stage.name}", stage.operators, _FEW)
    yield from tables.collectives(report, top)
