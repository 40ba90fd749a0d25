"""`kernscope.report`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from kernscope.api import report_counters
from kernscope.api.arguments import Sink, several
from kernscope.api.report_counters import Choice
from kernscope.formats import stored_results, whole_results
from kernscope.formats.counters import opening
from kernscope.formats.stored_results import REPORTS
from kernscope.formats.tracing import run_folder, wall_clock
from kernscope.formats.whole_results import Result
from kernscope.hardware import peaks as known_peaks
from kernscope.model.benchmark import BenchmarkResult
from kernscope.model.environment import READING, Environment
from kernscope.model.errors import UsageError, suggest
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.trace_report import TraceReport
from kernscope.model.work import Peaks
from kernscope.process import files

if TYPE_CHECKING:
    from kernscope.analysis.pictures import Pictures

_FORMATS = ("csv", "parquet")


class _Request(Struct, frozen=True, kw_only=True):
    """`given` are the flags that were, and `for_traces` has the values of those for traces."""

    choice: Choice
    for_traces: Mapping[str, object]
    given: Sequence[str]
    shapes_from: str | os.PathLike[str] | None
    patterns: Sequence[str] | None
    rank: int | None
    peaks: Peaks | None
    output: Path | None
    form: str
    perfetto: Path | None
    sizes: dict[str, int | None]
    pictures: "Pictures | None"
    environment: Environment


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
    html: Sink = None,
    markdown: Sink = None,
    environment: str | None = None,
    ray_address: str | None = None,
) -> Result:
    """Say where a trace's time went, what hardware counters show, or what a saved result holds.

    For a trace, `path` is a profiler's file or a folder of ranks. `shapes_from` is an eager or a
    capture trace, or a folder of them, that gives replayed graphs their shapes. `split_by` has
    names of annotations, or patterns with `*`; empty, it means all. With `output_dir`, the tables
    are written there as `format`; the three sizes only name the stages' files.

    The folder of a `trace`, and rocprof-sys's `wall_clock` files, give a ProgramReport. The
    former's files are made again in `output_dir`. `perfetto` is a file to write any timeline to.
    With the `environment` "ray", a trace's ranks are read on a cluster.

    The arguments from `kernel` on are for counters, and give a ProfileResult even where there is a
    trace. A `kernel` is a place by time, from 0, or a name or a pattern. A `block` is an id of
    rocprof-compute's, a category or a metric.

    `peaks` is a device's name or a file, in place of the recording's own device.

    The JSON or the folder of a judged or measured result gives that result again, except that a
    benchmark's folder gives the report of its traces, if it has any. `html` is a path or an open
    text file for a page, and `markdown` one for a summary.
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
    readers = Environment().as_asked(environment, ray_address=ray_address, among=READING)
    for_traces = {
        "-e ray": readers.place,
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
    given += ["-o"] * bool(output) + ["--peaks"] * bool(peaks)
    pictures = None
    if wants_page := (html, markdown) != (None, None):
        from kernscope.analysis.pictures import Pictures
        from kernscope.api import pages  # a terminal needs none of it

        pages.check(html, markdown, path, shapes_from)
        pictures = None if html is None else Pictures()
    saved, folder = _saved(where, choice)
    profiled = None
    if saved and not (isinstance(saved, BenchmarkResult) and _is_profiled(where, folder)):
        _only(given, (), f"{where}, which is a saved result")
        result: Result = saved
    else:
        request = _Request(
            choice=choice,
            for_traces=for_traces,
            given=given,
            shapes_from=shapes_from,
            patterns=[split_by] if isinstance(split_by, str) else split_by,
            rank=rank,
            peaks=given_peaks,
            output=output,
            form=format,
            perfetto=Path(perfetto).expanduser() if perfetto else None,
            sizes={"ISL": input_len, "OSL": output_len, "CONC": concurrency},
            pictures=pictures,
            environment=readers,
        )
        result = _recording(folder if saved and folder != where else path, request)
        profiled = result if isinstance(result, TraceReport) else None
    if wants_page:
        pages.publish(
            pages.document_of(saved or result, pictures, folder, profiled), html, markdown
        )
    return result


def _saved(path: Path, choice: Choice) -> tuple[Result | None, Path]:
    """A result of ours, and its folder.

    Flags for counters choose those that are inside one, and a trace beside runs comes before them.
    """
    file: Path | None = path if os.path.isfile(path) else None  # noqa: PTH113 - a long name raises
    if os.path.isdir(path) and not choice.flags():  # noqa: PTH112
        file = next(filter(Path.is_file, (path / name for name in REPORTS)), None)
        if not file and (runs := {each.parent for each in path.glob("*/*_report.json")}):
            others = (each for each in path.iterdir() if each not in runs)
            file = None if any(map(_has_trace, others)) else stored_results.report_in(path)
    return (whole_results.read(file, file != path), file.parent) if file else (None, path)


def _is_profiled(path: Path, workspace: Path) -> bool:
    return path.is_dir() and _has_trace(workspace / "torch_trace")


def _recording(
    path: str | os.PathLike[str], asked: _Request
) -> TraceReport | ProfileResult | ProgramReport:
    where, choice = Path(path).expanduser(), asked.choice
    if records := run_folder.find(where):
        from kernscope.api import report_program

        allowed = ("--rank", "--split-by", "--perfetto", "-o", "--peaks")
        _only(asked.given, allowed, f"{where}, which `trace` wrote")
        return report_program.of_records(
            records,
            rank=asked.rank,
            patterns=asked.patterns,
            peaks=asked.peaks,
            folder=asked.output,
            perfetto=asked.perfetto,
            pictures=asked.pictures,
        )
    if tables := [where] if wall_clock.claims(where) else wall_clock.find(where):
        from kernscope.api import report_program

        what = f"{where}, whose call trees have no timeline and no counters"
        _only(asked.given, ("--rank",), what)
        return report_program.of_wall_clocks(where, tables, asked.rank)
    found = opening.locate(where)
    if found and (choice.flags() or not (found.is_traced and _has_trace(where))):
        _refuse(asked.for_traces, where, choice)
        return report_counters.report(found, choice, asked.peaks, asked.output)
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
            shapes_from=asked.shapes_from,
            patterns=asked.patterns,
            rank=asked.rank,
            peaks=asked.peaks,
            counters=found,
            folder=asked.output,
            form=asked.form,
            perfetto=asked.perfetto,
            sizes=asked.sizes,
            pictures=asked.pictures,
            environment=asked.environment,
        )
    except UsageError as error:
        if not found or any(value is not None for value in asked.for_traces.values()):
            raise
        found = found._replace(warnings=(f"only the counters are shown: {error}",))
    return report_counters.report(found, choice, asked.peaks, asked.output)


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
