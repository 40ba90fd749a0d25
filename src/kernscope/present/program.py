"""A whole program's report as tables."""

from msgspec import structs
from rich.console import Console

from kernscope.analysis.tracing import trees
from kernscope.model.program import ProgramReport
from kernscope.present import call_tree
from kernscope.present.mpi import show_mpi
from kernscope.present.sections import show_files
from kernscope.present.stacks import show_stacks
from kernscope.present.text import plain
from kernscope.present.tracks import show_tracks


def show_program(console: Console, report: ProgramReport, top: int) -> None:
    for sentence in report.summary:
        console.print(plain(sentence), soft_wrap=False)
    if report.mpi:
        show_mpi(console, report.mpi, top)
    if any(row.kind not in ("program", "mpi") for row in report.functions):
        on_host = [row for row in report.functions if row.kind != "gpu_work"]
        on_device = [row for row in report.functions if row.kind == "gpu_work"]
        call_tree.show_functions(console, on_host[:top] + on_device[:top])
        call_tree.show_tree(console, trees.pruned(report.tree, top))
    if stacks := report.stacks:
        rows = {"functions": stacks.functions[:top], "callers": stacks.callers[:top]}
        show_stacks(console, structs.replace(stacks, **rows))
    if report.device:
        from kernscope.present.trace_report import show_work

        shaped = any(row.input_dims for row in report.device.operators)
        show_work(console, report.device, top, with_operators=shaped)
    show_tracks(console, report.tracks)
    show_files(console, report.files)
