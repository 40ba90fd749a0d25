"""All that one process recorded, as one timeline and one tree."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import structs

from kernscope.formats.tracing import gpu
from kernscope.formats.tracing.blocks import Blocks
from kernscope.formats.tracing.calls import Calls
from kernscope.formats.tracing.records import FORMAT, Records
from kernscope.model.call_tree import CallRow
from kernscope.model.recording import FUNCTION, MPI, Process
from kernscope.model.timeline import NONE, Kind, Timeline, looked_up


def read(
    records: Records,
    first: Timeline | None = None,
    *,
    vendor: Timeline | None = None,
    sampled: Iterable[int] = (),
    seen_until: int = 0,
) -> Process:
    """The events of `first` keep their rows. `vendor` is what another tool recorded of it.

    `sampled` are threads that may have nothing but samples. A process that never ran its exit
    handlers is taken to end at `seen_until`, or with its last event if that is later.
    """
    blocks, calls = Blocks(), Calls(records)
    for timeline in filter(None, (first, vendor)):
        blocks.add_timeline(timeline)
    gpu.add_calls(records, blocks)
    gpu.add_work(records, blocks)
    last = max(blocks.last_time, calls.last_time(), int(gpu.range_times(records).max(initial=0)))
    start = max(records.start, records.window[0])
    end = max(start, min(max(records.end or seen_until, last), records.window[1]))
    gpu.add_ranges(records, blocks, end)
    cut_off = calls.close(start, end) and not (records.end or seen_until)
    slices = calls.slices()
    paths = [np.full(blocks.count, NONE)]
    for category, rows in ((FUNCTION, slices.is_function), (MPI, ~slices.is_function)):
        blocks.add(
            Kind.FRAME,
            blocks.named(slices.name[rows], records.names.__getitem__),
            blocks.on_threads(records.pid, slices.thread[rows]),
            slices.start[rows],
            slices.end[rows],
            category=category,
        )
        paths.append(slices.path[rows])
    timeline = blocks.finish(
        start,
        end,
        source=str(records.path),
        format=FORMAT,
        rank=records.rank,
        world_size=records.world_size,
        chips=vendor.chips if vendor else gpu.chips(records),
        base_ns=records.wall_ns,
        warnings=tuple(_gaps(records, calls.function_calls() > slices.is_function.sum(), cut_off)),
    )
    process = _without_tree(timeline, records.host, records.pid, records.program)
    names = records.threads()
    ids = sorted({*process.threads, *calls.threads.tolist(), *sampled} - {records.pid})
    threads = {thread: names.get(thread, "") for thread in (records.pid, *ids)}
    process = structs.replace(process, threads=threads | {records.pid: records.program})
    rows_by_path = _trees(process, calls.trees({thread: n for n, thread in enumerate(threads)}))
    numbers = np.array([number for number, _ in rows_by_path])
    return structs.replace(
        process,
        tree=[row for _, row in rows_by_path],
        path=looked_up(np.concatenate(paths), numbers, np.arange(len(numbers))),
    )


def of_timeline(timeline: Timeline, host: str, pid: int, name: str) -> Process:
    """A process with no calls of functions. The timeline has an extent."""
    process = _without_tree(timeline, host, pid, name)
    return structs.replace(process, tree=[row for _, row in _trees(process, {})])


def _without_tree(timeline: Timeline, host: str, pid: int, name: str) -> Process:
    start, end = timeline.extent or (0, 0)
    lanes = np.unique(timeline.events.lane[timeline.events.kind >= Kind.CALL]).tolist()
    tracks = (timeline.lanes[lane].track for lane in lanes)
    others = sorted({track for track in tracks if isinstance(track, int)} - {pid})
    return Process(
        host=host,
        pid=pid,
        name=name,
        rank=timeline.rank,
        world_size=timeline.world_size,
        wall_ns=timeline.base_ns,
        start=start,
        end=end,
        threads={pid: name} | dict.fromkeys(others, ""),
        timeline=timeline,
        tree=[],
        path=np.full(len(timeline.events), NONE),
    )


def _trees(
    process: Process, calls: dict[int, list[tuple[int, CallRow]]]
) -> list[tuple[int, CallRow]]:
    """Each thread's, under a row for its life: for any but the main one, as far as events show."""
    timeline, events = process.timeline, process.timeline.events
    first = np.full(len(timeline.lanes), process.end)
    last = np.full(len(timeline.lanes), process.start)
    if len(process.threads) > 1:
        on_host = events.kind >= Kind.CALL
        np.minimum.at(first, events.lane[on_host], events.start[on_host])
        np.maximum.at(last, events.lane[on_host], events.end[on_host])
    lives: dict[tuple[object, object], int] = dict(
        zip(timeline.lanes, (last - first).tolist(), strict=True)
    )
    lives[process.pid, process.pid] = process.end - process.start
    rows: list[tuple[int, CallRow]] = []
    for place, thread in enumerate(process.threads):
        own = calls.get(thread, [])
        inside = sum(row.total_us for _, row in own if row.depth == 1)
        life = max(lives.get((process.pid, thread), 0) / 1e3, inside)
        root = CallRow(
            name=process.name if place == 0 else f"thread {place}",
            kind="program",
            rank=process.rank,
            thread=place,
            depth=0,
            calls=1,
            total_us=life,
            self_us=life - inside,
            min_us=life,
            max_us=life,
            std_us=0.0,
        )
        rows += [(NONE, root), *own]
    return rows


def _gaps(records: Records, left_off: object, cut_off: bool) -> Iterator[str]:
    if cut_off:
        yield (
            f"the end of a process of {records.program} was not seen, so its calls under way end "
            "at its last event, and may have taken longer"
        )
    if left_off:
        yield (
            "the timeline lacks some short calls of the most called functions, which the tables "
            "count in full; choose a window with --delay and --duration to see later ones"
        )
