"""A whole program's report as tables."""

from msgspec import structs
from rich.console import Console

from kernscope.analysis.tracing import trees
from kernscope.model.program import ProgramReport
from kernscope.present import call_tree, mpi, stacks, tracks
from kernscope.present.sections import show, show_files


def show_program(console: Console, report: ProgramReport, top: int) -> None:
    show(console, report.summary)
    if report.mpi:
        show(console, mpi.parts_of(report.mpi, top))
    if has_calls(report):
        show(console, call_tree.function_parts(report.functions, top))
        show(console, call_tree.tree_parts(trees.pruned(report.tree, top)))
    if sampled := report.stacks:
        rows = {"functions": sampled.functions[:top], "callers": sampled.callers[:top]}
        show(console, stacks.parts_of(structs.replace(sampled, **rows)))
    if report.device:
        from kernscope.present.trace_report import show_work

        show_work(console, report.device, top, with_operators=has_shapes(report))
    show(console, tracks.parts_of(report.tracks))
    show_files(console, report.files)


def has_calls(report: ProgramReport) -> bool:
    """Whether there are any that the tables of MPI do not show."""
    return any(row.kind not in ("program", "mpi") for row in report.functions)


def has_shapes(report: ProgramReport) -> bool:
    return bool(report.device and any(row.input_dims for row in report.device.operators))
