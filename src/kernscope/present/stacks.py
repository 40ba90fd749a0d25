"""The hottest functions of sampled call stacks, as tables."""

from collections.abc import Iterator, Sequence

from kernscope.analysis.kernel_names import NAME_WIDTH
from kernscope.model.samples import SampledFunction, StackReport, short_file
from kernscope.model.words import counted
from kernscope.present.call_tree import function_name
from kernscope.present.cells import duration, named, percent
from kernscope.present.sections import Part, Table, cut

SHARED_CORE = "A core was shared, so a wait that spins may look far longer than it was."
_FEW_SAMPLES = 100
_WIDEST_FILE = 32


def parts_of(report: StackReport) -> Iterator[Part]:
    if not report.samples:
        return
    yield from _functions("Sampled functions, by their own CPU time", report.functions)
    yield from _functions("Sampled callers, with all that they called", report.callers)
    yield " ".join(_notes(report))


def _functions(title: str, rows: Sequence[SampledFunction]) -> Iterator[Part]:
    yield Table(
        title,
        ["Function", "In"],
        ["Samples", "Own time", "Own", "±", "With calls"],
        (
            [
                named(cut(function_name(row.name), NAME_WIDTH), row.name),
                cut(short_file(row.file), _WIDEST_FILE) + (f":{row.line}" if row.line else ""),
                f"{row.self_samples:,} of {row.total_samples:,}",
                duration(row.self_us or None),
                percent(row.self_share or None),
                f"{100 * row.self_margin:.1f}" if row.self_samples and row.self_margin else "-",
                percent(row.total_share),
            ]
            for row in rows
        ),
        spare=["Own time", "Samples", "±"],
    )


def _notes(report: StackReport) -> list[str]:
    threads, samples = counted(report.threads, "thread"), counted(report.samples, "sample")
    several = report.processes > 1
    notes = [
        f"Shares are of CPU time: {duration(report.cpu_us)} in {threads}"
        f"{f' of {report.processes:,} processes' * several}, from {samples}.",
        f"The main thread{'s were' if several else ' was'} on a CPU for "
        f"{percent(report.main_on_cpu_share)} of the time; sleeping and waiting are not sampled.",
        f"Taking the samples added {percent(report.cost_us / report.cpu_us)}.",
    ]
    if report.shared_core:
        notes.append(SHARED_CORE)
    elif report.samples < _FEW_SAMPLES:
        notes.append("So few samples give rough shares: run for longer, or raise the rate.")
    return notes
