"""`kernscope.report`, for a traced launch and for rocprof-sys's files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from kernscope.analysis.tracing import devices, series, stacks, trees
from kernscope.analysis.tracing import run as runs
from kernscope.analysis.tracing.mpi import MpiAnalysis
from kernscope.analysis.tracing.run import Run
from kernscope.api import trace_files
from kernscope.api.arguments import check_rank
from kernscope.formats.tracing import run_folder, wall_clock
from kernscope.formats.tracing.run_folder import Manifest
from kernscope.model.errors import UsageError
from kernscope.model.program import ProcessRow, ProgramReport
from kernscope.model.trace_report import TraceReport
from kernscope.model.work import Peaks
from kernscope.present import text
from kernscope.present.program_summary import summary_of
from kernscope.process import children, files

if TYPE_CHECKING:
    from kernscope.analysis.pictures import Pictures

_SAMPLED_FUNCTIONS = 100
_SHARED_CORE = (
    "the program often had to share a core, so the sampled shares have no ±: if it spins while it "
    "waits, they may be far off; give each busy thread a core of its own"
)


def of_records(
    records: Path,
    *,
    rank: int | None,
    patterns: Sequence[str] | None,
    peaks: Peaks | None,
    folder: Path | None,
    perfetto: Path | None,
    pictures: "Pictures | None" = None,
) -> ProgramReport:
    manifests, errors = run_folder.read(records)
    if not manifests:
        raise UsageError(f"{errors[0].removesuffix(': skipped')}; trace the program again")
    if perfetto:
        files.check_writable(perfetto, "--perfetto")
    if folder:
        files.check_writable(folder / "perfetto-trace.proto", "-o")
    run = runs.read(
        records, [each for each in manifests if rank is None or each.rank in (rank, None)]
    )
    run.warnings.extend(errors)
    if rank is None:
        run.warnings.extend(_missing(manifests))
    else:
        ranks = {each.rank for each in manifests} | {each.process.rank for each in run.traced}
        check_rank(rank, ranks)
        run.traced[:] = [each for each in run.traced if each.process.rank == rank]
    analysis = runs.analyzed(run.traced)
    result = of_run(records.parent, run, analysis, patterns, peaks)
    if pictures:
        panes = [trace_files.pane_of(analysis, each, each.process.timeline) for each in run.traced]
        pictures.add_program(panes, [each.samples for each in run.traced if each.samples])
    written = []
    if perfetto:
        trace_files.write_timeline(perfetto, run, run.traced, analysis)
        written.append(perfetto)
    if folder:
        written += trace_files.write_merged(run, folder, analysis)
        written += trace_files.write_each(run, folder)
    elif not (perfetto or run_folder.is_finished(records)):
        said = f"Not all of its files were written; `-o {records.parent}` makes them."
        result = structs.replace(result, summary=(*result.summary, said))
    return structs.replace(result, files=tuple(map(str, written)))


def of_run(
    path: Path,
    run: Run,
    analysis: MpiAnalysis,
    patterns: Sequence[str] | None = None,
    peaks: Peaks | None = None,
) -> ProgramReport:
    processes = [each.process for each in run.traced]
    tree = [row for each in run.traced for row in each.tree]
    sampled = [each.samples for each in run.traced if each.samples]
    preempted = any(each.preempted for each in run.manifests)
    hottest = stacks.hottest(sampled, _SAMPLED_FUNCTIONS, preempted) if sampled else None
    device = _device(path, run, patterns, peaks)
    statuses = [each.status for each in run.manifests]
    failed = [each for each in run.manifests if each.status]
    first = min(failed, key=lambda each: each.end + each.wall_ns, default=None)
    warnings = [*_endings(run.manifests), *run.warnings, *analysis.warnings, *_drops(run)]
    warnings += [_SHARED_CORE] if hottest and hottest.shared_core else []
    warnings += analysis.report.warnings if analysis.report else []
    warnings += device.warnings if device else []
    result = ProgramReport(
        path=str(path),
        summary=(),
        command=run.manifests[0].command,
        exit_status=first.exit_status if first else None if None in statuses else 0,
        duration_us=max(each.end - each.start for each in run.manifests) / 1e3,
        processes=tuple(
            ProcessRow(
                name=process.name,
                host=process.host,
                pid=process.pid,
                rank=process.rank,
                duration_us=(process.end - process.start) / 1e3,
                threads=len(process.threads),
                events=len(process.timeline.events),
            )
            for process in processes
        ),
        functions=tuple(trees.summary(tree)),
        tree=tuple(tree),
        stacks=hottest,
        mpi=analysis.report,
        device=device,
        tracks=tuple(series.summary(run.series)),
        dropped=dict(run.dropped),
        warnings=tuple(dict.fromkeys(warnings)),
    )
    return structs.replace(result, summary=summary_of(result, run.manifests[0].settings))


def of_wall_clocks(path: Path, found: Sequence[Path], rank: int | None) -> ProgramReport:
    rows = [row for file in found for row in wall_clock.read(file)]
    if rank is not None:
        check_rank(rank, {row.rank for row in rows})
        rows = [row for row in rows if row.rank == rank]
    functions = tuple(trees.summary(rows))
    result = ProgramReport(path=str(path), summary=(), functions=functions, tree=tuple(rows))
    summed = [f"These are sums over {len(found):,} files."] * (len(found) > 1 and rank is None)
    return structs.replace(result, summary=(*summary_of(result, None), *summed))


def _device(
    path: Path, run: Run, patterns: Sequence[str] | None, peaks: Peaks | None
) -> TraceReport | None:
    processes = [(each.process, each.gpus) for each in run.traced]
    timelines = devices.by_rank(processes)
    if not timelines:
        if patterns is not None:
            raise UsageError(f"--split-by splits a GPU's time, and {path} has none; leave it out")
        return None
    from kernscope.api import report_trace  # a program without a GPU needs no cost models

    result = report_trace.of_timelines(path, timelines, patterns, peaks)
    return structs.replace(result, warnings=(*result.warnings, *devices.sharing(processes)))


def _missing(manifests: Sequence[Manifest]) -> Iterator[str]:
    if len(manifests) < (size := manifests[0].world_size or 0):
        yield (
            f"this folder has {len(manifests):,} of {size:,} ranks; for all of them, give "
            "--output-dir a folder that every node shares"
        )


def _endings(manifests: Sequence[Manifest]) -> Iterator[str]:
    """Once for all the ranks that ended alike."""
    for status in dict.fromkeys(each.status for each in manifests if each.status != 0):
        own = [each for each in manifests if each.status == status]
        who = "the program" if own[0].rank is None else f"rank {own[0].rank}"
        who += f" (and {len(own) - 1:,} more)" * (len(own) > 1)
        if status is None:
            ran = text.duration((own[0].end - own[0].start) / 1e3)
            how = f"was killed together with kernscope after {ran} or more, or is still running"
        else:
            how = children.describe_exit(status, 0)
        cut = "; calls under way end there, and the last GPU events may be missing"
        yield f"{who} {how}{cut * (status is None or status < 0)}"


def _drops(run: Run) -> Iterator[str]:
    if run.dropped:
        counts = ", ".join(f"{what} {count:,}" for what, count in run.dropped.items())
        megabytes = run.manifests[0].settings.buffer_bytes / 2**20
        yield (
            f"events were dropped for lack of room ({counts}); raise --buffer-size (now "
            f"{megabytes:g} MiB a process), check the disk's free space, or choose a window with "
            "--delay and --duration"
        )
