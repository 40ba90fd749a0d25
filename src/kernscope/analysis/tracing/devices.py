"""The devices' work in a traced launch: after its launches, and by rank."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import structs

from kernscope.formats.traces.builder import Numbering
from kernscope.formats.tracing.blocks import Blocks
from kernscope.model.recording import Process
from kernscope.model.timeline import NONE, Chip, Lane, Timeline

# What tells each of a process's devices from the host's others, where that is known.
Identities = Mapping[int | str, bytes]


def after_launches(timeline: Timeline) -> Timeline:
    """A device has a clock of its own. If work starts before its launch, all of it is moved."""
    events, work = timeline.events, timeline.device_rows()
    call = timeline.launch_calls(work)
    early = np.where(call != NONE, events.start[call] - events.start[work], 0)
    if not (early > 0).any():
        return timeline
    owners = [lane.owner for lane in timeline.lanes]
    device = np.array([owners.index(owner) for owner in owners])[events.lane[work]]
    shifts = np.zeros(len(owners), np.int64)
    np.maximum.at(shifts, device, early)
    start, end = events.start.copy(), events.end.copy()
    start[work] += shifts[device]
    end[work] += shifts[device]
    warning = (
        f"by the device's clock, {int((early > 0).sum()):,} of {len(work):,} kernels and copies "
        f"began before their launch, so its work is shown {shifts.max() / 1e3:,.1f} µs later; "
        "their lengths are as recorded"
    )
    return structs.replace(
        timeline,
        events=structs.replace(events, start=start, end=end),
        warnings=(*timeline.warnings, warning),
    )


def by_rank(processes: Sequence[tuple[Process, Identities]]) -> list[Timeline]:
    """One timeline for all of a rank's processes that used a device."""
    ranks: dict[tuple[int | None, str], list[tuple[Process, Identities]]] = defaultdict(list)
    for process, identities in processes:
        if process.timeline.on_device:
            ranks[process.rank, process.host].append((process, identities))
    return [
        structs.replace(_joined(own) if own[1:] else own[0][0].timeline, source=own[0][0].name)
        for own in ranks.values()
    ]


def sharing(processes: Sequence[tuple[Process, Identities]]) -> Iterator[str]:
    users: dict[bytes, set[int | None]] = defaultdict(set)
    for process, identities in processes:
        for device in _used(process.timeline) & identities.keys():
            users[identities[device]].add(process.rank)
    if any(len(ranks) > 1 for ranks in users.values()):
        yield "several ranks share a GPU; for each it counts as idle while it works for another"


def _used(timeline: Timeline) -> set[int | str]:
    lanes = np.unique(timeline.events.lane[timeline.device_rows()]).tolist()
    return {timeline.lanes[lane].owner for lane in lanes}


def _joined(processes: Sequence[tuple[Process, Identities]]) -> Timeline:
    """Each process counts its links from 1, and its devices among those that it may see."""
    blocks, numbers, links = Blocks(), Numbering[object](), 0
    chips: dict[int | str, Chip] = {}
    for process, identities in processes:
        timeline, link = process.timeline, process.timeline.events.link
        own = {d: numbers[identities.get(d, d)] for d in sorted(_used(timeline), key=str)}
        chips |= {number: timeline.chips[d] for d, number in own.items() if d in timeline.chips}
        lanes = [Lane(own.get(lane.owner, lane.owner), lane.track) for lane in timeline.lanes]
        events = structs.replace(timeline.events, link=np.where(link > 0, link + links, NONE))
        blocks.add_timeline(structs.replace(timeline, events=events, lanes=lanes))
        links += int(link.max(initial=0))
    first = processes[0][0].timeline
    start = min(process.start for process, _ in processes)
    fields = {name: getattr(first, name) for name in ("source", "format", "rank", "world_size")}
    return blocks.finish(start, blocks.last_time, chips=chips, base_ns=first.base_ns, **fields)
