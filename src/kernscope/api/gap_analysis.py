"""`kernscope.gap_analysis`, which is `kernscope benchmark --trace-dir`."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from kernscope.analysis.traces.costliest import Costliest, Selection, costliest, lacks_shapes
from kernscope.analysis.traces.ranks import Ranks
from kernscope.api.reading import reading_in
from kernscope.formats import gap_csv
from kernscope.formats.traces.discovery import discover
from kernscope.formats.traces.needs import CategoryFilter, Needs
from kernscope.formats.traces.reading import Reading
from kernscope.formats.traces.source import Source
from kernscope.model.environment import READING, Environment
from kernscope.model.errors import UsageError
from kernscope.model.gap_analysis import EventTotal, GapAnalysis
from kernscope.model.settings import GAP_CATEGORIES, GAP_IGNORED, TOP_K
from kernscope.model.timeline import Kind, Timeline
from kernscope.process import files

_RANK_FILE = re.compile(r"gap_analysis_rank\d+\.csv")


def gap_analysis(
    trace_dir: str | os.PathLike[str],
    *,
    top_k: int = TOP_K,
    start_pct: float = 0,
    end_pct: float = 100,
    min_duration_us: float = 0,
    categories: Sequence[str] = GAP_CATEGORIES,
    ignore_categories: Sequence[str] = GAP_IGNORED,
    shapes: bool = True,
    rank_csv: bool = True,
    find_kernel_sources: bool = False,
    kernel_source_repos: Sequence[str | os.PathLike[str]] = (),
    output_dir: str | os.PathLike[str] | None = None,
    environment: str | None = None,
    ray_address: str | None = None,
) -> GapAnalysis:
    """List the costliest events of a folder's traces, and write Magpie's gap_analysis.csv.

    It goes to `gap_analysis/` under `output_dir`, or else under `trace_dir`. An event counts if its
    category holds any of `categories`, or that is empty, and none of `ignore_categories`. With the
    `environment` "ray", the ranks are read on a cluster.
    """
    readers = Environment().as_asked(environment, ray_address=ray_address, among=READING)
    if top_k < 1:
        raise UsageError(f"--top-k is {top_k}; give 1 or more")
    if not 0 <= start_pct < end_pct <= 100:
        raise UsageError(
            f"the window is {start_pct:g} to {end_pct:g}; give 0 <= --start-pct < --end-pct <= 100"
        )
    if not 0 <= min_duration_us < math.inf:
        raise UsageError(f"--min-duration-us is {min_duration_us:g}; give 0 or more")
    selection = Selection(
        categories=CategoryFilter(_listed(categories), _listed(ignore_categories)),
        start_pct=start_pct,
        end_pct=end_pct,
        min_duration_us=min_duration_us,
    )
    repos = [Path(repo).expanduser() for repo in _listed(kernel_source_repos)]
    for repo in repos:
        if not repo.is_dir():
            raise UsageError(f"--kernel-source-repos: {repo} is not a folder; name a checkout")
    path = Path(trace_dir).expanduser()
    found = discover(path)
    home = Path(output_dir).expanduser() if output_dir else path if path.is_dir() else path.parent
    folder = home.absolute() / "gap_analysis"
    files.check_writable(folder / "gap_analysis.csv", "-o")

    tallies: Ranks[Costliest] = Ranks()
    with reading_in(readers, found) as reading:
        for timeline in _timelines(reading, found.require_ranks(), selection, shapes):
            tallies.add(timeline, costliest(timeline, selection, shapes=shapes))
            del timeline
    ranks = {rank: Costliest.summed(own) for rank, own in tallies.by_number().items()}
    merged = Costliest.summed(ranks.values())
    top, roots = merged.top(top_k), None
    if find_kernel_sources or repos:
        top, roots = _with_sources(top, repos, reading.warnings)
    by_rank = {rank: tally.top(top_k) for rank, tally in ranks.items()}

    tables = {"gap_analysis.csv": gap_csv.encode(top, shapes=shapes, roots=roots)}
    for rank, rows in by_rank.items() if rank_csv and len(ranks) > 1 else ():
        tables[f"gap_analysis_rank{rank}.csv"] = gap_csv.encode(rows, shapes=shapes)
    written = files.replace_set(folder, tables, _RANK_FILE.fullmatch) if top else []
    return GapAnalysis(
        config={
            "trace_start_pct": start_pct,
            "trace_end_pct": end_pct,
            "top_k": top_k,
            "min_duration_us": min_duration_us,
            "categories": selection.categories.include,
            "ignore_categories": selection.categories.ignore,
        },
        total_duration_us=merged.totals.total / 1e3,
        num_ranks=len(ranks),
        top_kernels=top,
        ranks=by_rank,
        errors=tuple(reading.errors),
        warnings=(*reading.errors, *reading.warnings, *tallies.warnings()),
        csv_path=written[0] if written else None,
        output_dir=str(folder),
        files=tuple(written),
    )


def _listed(given: Sequence[str | os.PathLike[str]] | os.PathLike[str]) -> tuple[str, ...]:
    """One word or path is not a list of its letters."""
    each = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(os.fspath(word) for word in each)


def _timelines(
    reading: Reading, sources: list[Source], selection: Selection, shapes: bool
) -> Iterator[Timeline]:
    needs = Needs(
        categories=selection.categories,
        arguments="dims" if shapes else "none",
        extent=selection.is_windowed,
    )
    by_path = {str(source.path): source for source in sources}
    again = []
    for timeline in reading.each(sources, needs):
        if shapes and lacks_shapes(timeline):
            again.append(by_path[timeline.source])
            continue
        if timeline.totals and (selection.is_windowed or selection.min_duration_us):
            raise UsageError(
                f"{timeline.source} has totals, not events; leave out the window and the minimum"
            )
        yield timeline
        del timeline
    # Then a kernel's operator is found through its launch call.
    yield from reading.each(
        again, structs.replace(needs, host=frozenset({Kind.CALL, Kind.OPERATOR}))
    )


def _with_sources(
    rows: tuple[EventTotal, ...], repos: list[Path], warnings: list[str]
) -> tuple[tuple[EventTotal, ...], dict[str, str]]:
    from kernscope.analysis.sources import find_sources

    found = find_sources([row.name for row in rows], repos)
    warnings += found.warnings
    return tuple(structs.replace(row, source=found.kernels[row.name]) for row in rows), found.roots
