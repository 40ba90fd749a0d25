"""`kernscope.report`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.api import report_counters
from kernscope.api.arguments import several
from kernscope.api.report_counters import Choice
from kernscope.formats.counters import opening
from kernscope.formats.tracing import run_folder, wall_clock
from kernscope.hardware import peaks as known_peaks
from kernscope.model.errors import UsageError, suggest
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.trace_report import TraceReport
from kernscope.process import files

_FORMATS = ("csv", "parquet")


def report(
    path: str | os.PathLike[str],
    *,
    shapes_from: str | os.PathLike[str] | None = None,
    split_by: Sequence[str] | None = None,
    rank: int | None = None,
    peaks: str | os.PathLike[str] | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    format: str = "csv",
    perfetto: str | os.PathLike[str] | None = None,
    input_len: int | None = None,
    output_len: int | None = None,
    concurrency: int | None = None,
    kernel: int | str | Sequence[int | str] | None = None,
    dispatch: int | str | Sequence[int | str] | None = None,
    gpu_id: int | Sequence[int] | None = None,
    block: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    profile: str | None = None,
    top: int | None = None,
    per_dispatch: bool = False,
    roof_only: bool = False,
    kernel_names: bool = False,
) -> TraceReport | ProfileResult | ProgramReport:
    """Say where a trace's time went, or what a workload's hardware counters show.

    For a trace, `path` is a profiler's file or a folder of ranks. `shapes_from` is an eager or a
    capture trace, or a folder of them, that gives replayed graphs their shapes. `split_by` has
    names of annotations, or patterns with `*`; empty, it means all. With `output_dir`, the tables
    are written there as `format`; the three sizes only name the stages' files.

    The folder of a `trace`, and rocprof-sys's `wall_clock` files, give a ProgramReport. The
    former's files are made again in `output_dir`. `perfetto` is a file to write any timeline to.

    The arguments from `kernel` on are for counters, and give a ProfileResult even where there is a
    trace. A `kernel` is a place by time, from 0, or a name or a pattern. A `block` is an id of
    rocprof-compute's, a category or a metric.

    `peaks` is a device's name or a file, in place of the recording's own device.
    """
    if format not in _FORMATS:
        raise UsageError(f"--format: unknown format '{format}'; {suggest(format, _FORMATS)}")
    where = Path(path).expanduser()
    output = Path(output_dir).expanduser().absolute() if output_dir else None
    given_peaks = known_peaks.named(os.fspath(peaks)) if peaks else None
    choice = Choice(
        kernel=several(kernel),
        dispatch=several(dispatch),
        gpu_id=several(gpu_id),
        block=several(block),
        metrics=several(metrics),
        profile=profile,
        top=top,
        per_dispatch=per_dispatch,
        roof_only=roof_only,
        kernel_names=kernel_names,
    )
    timeline = Path(perfetto).expanduser() if perfetto else None
    patterns = [split_by] if isinstance(split_by, str) else split_by
    for_traces = {
        "--perfetto": perfetto,
        "--shapes-from": shapes_from,
        "--split-by": split_by,
        "--rank": rank,
        "--format": None if format == "csv" else format,
        "--input-len": input_len,
        "--output-len": output_len,
        "--concurrency": concurrency,
    }
    given = [*choice.flags(), *(flag for flag, value in for_traces.items() if value is not None)]
    if records := run_folder.find(where):
        from kernscope.api import report_program

        _only(given, ("--rank", "--split-by", "--perfetto"), f"{where}, which `trace` wrote")
        return report_program.of_records(
            records,
            rank=rank,
            patterns=patterns,
            peaks=given_peaks,
            folder=output,
            perfetto=timeline,
        )
    if tables := [where] if wall_clock.claims(where) else wall_clock.find(where):
        from kernscope.api import report_program

        given += ["-o"] * bool(output) + ["--peaks"] * bool(peaks)
        _only(given, ("--rank",), f"{where}, whose call trees have no timeline and no counters")
        return report_program.of_wall_clocks(where, tables, rank)
    found = opening.locate(where)
    if found and (choice.flags() or not (found.is_traced and _has_trace(where))):
        _refuse(for_traces, where, choice)
        return report_counters.report(found, choice, given_peaks, output)
    if flags := choice.flags():
        if not os.access(where, os.F_OK):
            raise UsageError(f"{where} is not a file or a folder; {files.missing_file(where)}")
        remedy = (
            "use --top-k" if flags[0] == "--top" else "leave it out, or use `kernscope profile`"
        )
        raise UsageError(f"{flags[0]} is for hardware counters, and {where} holds none; {remedy}")
    from kernscope.api import report_trace  # counters need no trace reader

    try:
        return report_trace.report(
            path,
            shapes_from=shapes_from,
            patterns=patterns,
            rank=rank,
            peaks=given_peaks,
            counters=found,
            folder=output,
            form=format,
            perfetto=timeline,
            sizes={"ISL": input_len, "OSL": output_len, "CONC": concurrency},
        )
    except UsageError as error:
        if not found or any(value is not None for value in for_traces.values()):
            raise
        found = found._replace(warnings=(f"only the counters are shown: {error}",))
    return report_counters.report(found, choice, given_peaks, output)


def _only(given: Sequence[str], allowed: Sequence[str], what: str) -> None:
    for flag in (flag for flag in given if flag not in allowed):
        raise UsageError(f"{flag} is not for {what}; leave it out")


def _has_trace(path: Path) -> bool:
    from kernscope.formats.traces.discovery import discover

    try:
        return bool(discover(path).ranks)
    except UsageError:
        return False


def _refuse(for_traces: Mapping[str, object], path: Path, choice: Choice) -> None:
    for flag in (flag for flag, value in for_traces.items() if value is not None):
        why = f"{choice.flags()[0]} is for" if choice.flags() else f"{path} holds"
        raise UsageError(f"{flag} is for traces, and {why} hardware counters; leave it out")
