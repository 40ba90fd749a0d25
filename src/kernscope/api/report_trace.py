"""`kernscope.report`, for traces."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from kernscope.analysis.traces import donors, steps
from kernscope.analysis.traces.graphs import Lender
from kernscope.analysis.traces.launches import launches_of
from kernscope.analysis.traces.survey import Survey
from kernscope.api import report_counters, report_perfetto
from kernscope.api.arguments import check_rank
from kernscope.api.reading import reading_in
from kernscope.formats import stage_csv, table_files
from kernscope.formats.counters.opening import Located
from kernscope.formats.traces.discovery import Found, discover
from kernscope.formats.traces.needs import EVERYTHING
from kernscope.formats.traces.reading import Reading
from kernscope.formats.traces.source import Source
from kernscope.model.environment import Environment
from kernscope.model.errors import UsageError, suggest
from kernscope.model.timeline import Kind, Timeline
from kernscope.model.trace_report import TraceReport
from kernscope.model.work import STAGES, Peaks
from kernscope.present.trace_summary import summary_of
from kernscope.process import files

if TYPE_CHECKING:
    from kernscope.analysis.pictures import Pictures

SHAPES_ALONE = structs.replace(EVERYTHING, host=EVERYTHING.host - {Kind.FRAME})
_STAGE_FILE = re.compile(rf"(?:{'|'.join(STAGES)})(?:/[^/]+|\w*_kernel_roofline_simple)\.csv")


def report(
    path: str | os.PathLike[str],
    *,
    shapes_from: str | os.PathLike[str] | None,
    patterns: Sequence[str] | None,
    rank: int | None,
    peaks: Peaks | None,
    counters: Located | None,
    folder: Path | None,
    form: str,
    perfetto: Path | None,
    sizes: dict[str, int | None],
    pictures: "Pictures | None" = None,
    environment: Environment = Environment(),  # noqa: B008 - it is frozen
) -> TraceReport:
    if folder:
        files.check_writable(folder / f"kernels.{form}", "-o")
    if form == "parquet":
        table_files.require_parquet()
    found = discover(Path(path).expanduser())
    sources = found.require_ranks()
    # Ranks that are known beforehand need not be read to be left out.
    unread = [source for source in sources if rank is not None and source.rank not in (None, rank)]
    sources = [source for source in sources if source not in unread]
    seen = [source.rank or 0 for source in unread]
    with reading_in(environment, found) as reading:
        lender = lender_of(found, shapes_from, reading)
        survey = Survey(lender, None if patterns is None else patterns or ["*"], peaks)
        for timeline in reading.each(sources, EVERYTHING):
            unranked = (number for number in itertools.count() if number not in seen)
            seen.append(next(unranked) if timeline.rank is None else timeline.rank)
            if rank in (None, seen[-1]):
                timeline = timeline if rank is None else structs.replace(timeline, rank=rank)
                survey.add(timeline)
                if pictures:
                    pictures.add_trace(timeline, len(sources))
            del timeline
    result = survey.report(os.fspath(path))
    check_rank(rank, [row.rank for row in result.ranks] or set(seen) - {rank})
    _check(result, patterns or ())
    warnings = [*reading.errors, *reading.warnings, *result.warnings]
    warnings += _unshaped(result) if shapes_from else []
    warnings += report_perfetto.convert(path, perfetto, rank=rank) if perfetto else []
    if counters and rank is not None and len(set(seen)) > 1:
        warnings.append("no counters are shown with --rank; name that rank's own folder")
        counters = None
    result = structs.replace(
        result, warnings=tuple(dict.fromkeys(warnings)), summary=summary_of(result)
    )
    if counters:
        result = report_counters.added_to(result, counters, peaks)
    written = (str(perfetto),) if perfetto else ()
    if not folder:
        return structs.replace(result, files=written)
    workload = stage_csv.workload(sizes, found.folder)
    return structs.replace(result, files=(*written, *_write(result, folder, form, workload)))


def of_timelines(
    path: Path, timelines: Sequence[Timeline], patterns: Sequence[str] | None, peaks: Peaks | None
) -> TraceReport:
    survey = Survey(Lender([], []), None if patterns is None else patterns or ["*"], peaks)
    for timeline in timelines:
        survey.add(timeline)
    result = survey.report(os.fspath(path))
    _check(result, patterns or ())
    return structs.replace(result, summary=summary_of(result))


def lender_of(found: Found, shapes_from: str | os.PathLike[str] | None, reading: Reading) -> Lender:
    sources: list[Source] = _of_one_rank(found.captures)
    if shapes_from:
        given = discover(Path(shapes_from).expanduser())
        reading.errors += given.errors
        sources += _of_one_rank(given.ranks) + _of_one_rank(given.captures)
    captures, eager = [], []
    unique = list({source.path.resolve(): source for source in sources}.values())
    for timeline in reading.each(unique, SHAPES_ALONE, required=bool(shapes_from)):
        launches, served = launches_of(timeline), steps.server_steps(timeline)
        captures += donors.captured_runs(timeline, launches, served, is_donor=True)
        eager += donors.eager_runs(timeline, launches, served)
    return Lender(captures, eager)


def _of_one_rank(sources: list[Source]) -> list[Source]:
    """The ranks of a server run the same shapes."""
    first = min((source.rank for source in sources if source.rank is not None), default=None)
    return [source for source in sources if source.rank in (None, first)]


def _unshaped(result: TraceReport) -> list[str]:
    lent = [row for row in result.operators if row.origin in ("capture", "eager")]
    if any(row.input_dims for row in lent):
        return []
    if lent:
        why = "it has none, or ran another batch size, or several that cannot be told apart"
    elif any(row.origin == "graph" for row in result.operators):
        why = "none of its kernels match a graph's"
    else:
        why = "no graph is replayed here"
    return [f"--shapes-from gave no shapes: {why}"]


def _check(result: TraceReport, patterns: Sequence[str]) -> None:
    if not (result.operators or result.kernels or result.warnings or result.annotations):
        raise UsageError(f"{result.path} has no kernels, copies or operators; nothing was recorded")
    for pattern in patterns:
        if not any(
            steps.matches(stage.name, [pattern, steps.label(pattern)]) for stage in result.stages
        ):
            listed = ", ".join(list(result.annotations)[:12])
            otherwise = f"it has {listed}" if listed else "mark some with record_function"
            remedy = suggest(pattern, result.annotations, otherwise=otherwise)
            raise UsageError(f"--split-by: {result.path} has no range '{pattern}'; {remedy}")


def _write(result: TraceReport, folder: Path, form: str, workload: str) -> tuple[str, ...]:
    tables = result.tables()
    own = {f"{name}.{form}": table_files.of_records(r, form) for name, r in tables.items() if r}
    written = files.replace_set(folder, own, {f"{name}.{form}" for name in tables}.__contains__)
    staged: dict[str, bytes] = {}
    for stage in result.stages:
        if stage.name in STAGES and stage.operators:
            staged |= stage_csv.files_of(stage, workload, roofline=bool(result.peaks))
    return (*written, *files.replace_set(folder / "tracelens", staged, _STAGE_FILE.fullmatch))
