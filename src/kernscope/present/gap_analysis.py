"""A gap analysis as a table."""

from rich.console import Console

from kernscope.model.gap_analysis import GapAnalysis
from kernscope.model.words import counted
from kernscope.present.cells import count, duration, percent
from kernscope.present.sections import Table, show, show_files, told_apart


def show_gap_analysis(console: Console, result: GapAnalysis) -> None:
    if not result.top_kernels:
        return
    show(console, [heading(result), "", table_of(result)])
    show_files(console, result.files)


def heading(result: GapAnalysis) -> str:
    ranks = counted(result.num_ranks, "rank")
    return f"The costliest of {duration(result.total_duration_us)} of events, on {ranks}"


def table_of(result: GapAnalysis) -> Table:
    sourced = any(row.source for row in result.top_kernels)
    names = told_apart(row.name for row in result.top_kernels)
    rows = (
        [
            name,
            *([row.source.source_file or row.source.source_resolution] if row.source else []),
            count(row.calls),
            duration(row.self_cuda_total_us),
            duration(row.avg_time_us),
            percent(row.pct_total / 100),
        ]
        for name, row in zip(names, result.top_kernels, strict=True)
    )
    figures = ["Calls", "Total", "Mean", "Share"]
    return Table("", ["Name", *["Source"] * sourced], figures, rows, spare=["Mean", "Source"])
