"""`kernscope report --perfetto`: other profilers' timelines as one Perfetto file."""

import os
from collections import Counter
from pathlib import Path

from msgspec import structs

from kernscope.api.arguments import PathLike, check_rank
from kernscope.formats.traces.discovery import discover
from kernscope.formats.traces.needs import EVERYTHING
from kernscope.formats.traces.reading import Reading
from kernscope.formats.tracing import perfetto
from kernscope.model.errors import UsageError
from kernscope.model.recording import Pane
from kernscope.model.timeline import Kind, Timeline
from kernscope.process import files

_SHOWN = structs.replace(EVERYTHING, host=EVERYTHING.host | {Kind.OTHER})


def convert(path: PathLike, output: PathLike, *, rank: int | None = None) -> list[str]:
    """Write the recordings at `path`, or those of one `rank`, to `output`. Returns warnings."""
    target = Path(output).expanduser()
    files.check_writable(target, "--perfetto")
    found = discover(Path(path).expanduser())
    sources, reading = found.require_ranks(), Reading(found)
    if any(target.resolve() == file.resolve() for source in sources for file in source.files):
        raise UsageError(f"--perfetto: {output} is the recording itself; choose another path")
    wanted = [source for source in sources if rank is None or source.rank in (None, rank)]
    ranks = {source.rank for source in sources if source.rank is not None}
    timelines, empty = [], []
    for timeline in reading.each(wanted, _SHOWN):
        own = timeline.rank
        if own is None:
            own = min(set(range(len(ranks) + 1)) - ranks)
        ranks.add(own)
        if rank not in (None, own):
            continue
        if len(timeline.events):
            timelines.append(timeline)
        else:
            what = "only totals, and no timeline" if timeline.totals else "no events"
            empty.append(f"{timeline.source} has {what}")
    if empty and not timelines:
        raise UsageError(
            f"--perfetto: {empty[0]}; name a torch trace, a kernel trace from rocprofv3, "
            "or Ascend's trace_view.json or kernel_details.csv"
        )
    check_rank(rank, ranks)
    timelines.sort(key=lambda each: (each.rank is None, each.rank))
    spans = [
        (int(each.events.start.min()) + each.base_ns, int(each.events.end.max()) + each.base_ns)
        for each in timelines
    ]
    origin = min(start for start, _ in spans)
    panes = [
        Pane(title=title, timeline=timeline, shift_ns=timeline.base_ns - origin)
        for title, timeline in zip(_titles(timelines, found.folder), timelines, strict=True)
    ]
    perfetto.write(target, panes)
    warnings = [*reading.errors, *reading.warnings, *(f"{each}: left out" for each in empty)]
    if max(start for start, _ in spans) > min(end for _, end in spans):
        warnings.append(
            "some of the recordings do not overlap in time: they are of different runs, or their "
            "clocks differ; name one, or use --rank"
        )
    return warnings


def _titles(timelines: list[Timeline], folder: Path) -> list[str]:
    """The rank, and the file where the rank does not tell them apart."""
    counts = Counter(each.rank for each in timelines)
    titles = []
    for each in timelines:
        words = [] if each.rank is None else [f"rank {each.rank}"]
        if each.rank is None or counts[each.rank] > 1:
            words.append(os.path.relpath(each.source, folder))
        titles.append(", ".join(words))
    return titles
