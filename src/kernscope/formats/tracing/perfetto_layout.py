"""What a pane shows: its tracks, the arrows between events, and the arguments of each."""

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs

from kernscope.model.recording import SAMPLE, Arrows, Pane
from kernscope.model.timeline import NONE, Arguments, Ints, Kind, Lane, Timeline

ARRIVAL = "arrival"


class _Part(enum.IntEnum):
    """A lane's events that have a track to themselves."""

    THREAD = 0
    SAMPLES = 1
    WORK = 2
    BESIDE_WORK = 3


class Sheet(Struct, frozen=True):
    """A timeline with its arrows: `arrow_ids[n]` starts or ends at the event `arrow_rows[n]`."""

    timeline: Timeline
    arrow_rows: Ints
    arrow_ids: Ints


def sheets(panes: Sequence[Pane], arrows: Sequence[Arrows]) -> Iterator[Sheet | None]:
    """One for each pane. An arrow has an id of its own, or a graph's kernels would form a chain."""
    firsts = np.cumsum([1, *(len(each.source_rows) for each in arrows)]).tolist()
    unused = firsts[-1]
    for place, pane in enumerate(panes):
        if not pane.timeline:
            yield None
            continue
        timeline = pane.timeline
        calls, work = _launches(timeline)
        rows, ids = [calls, work], [np.arange(unused, unused + len(work))] * 2
        unused += len(work)
        marked = []
        count = len(timeline.events)
        for each, first in zip(arrows, firsts, strict=False):
            if each.source == place:
                rows.append(each.source_rows)
                ids.append(first + np.arange(len(each.source_rows)))
            if each.target == place:
                early, targets = _early(panes, each), each.target_rows.astype(np.int64)
                marked.append(targets[early])
                targets[early] = count + np.arange(len(early))
                count += len(early)
                rows.append(targets)
                ids.append(first + np.arange(len(targets)))
        if count > len(timeline.events):
            timeline = _with_arrivals(timeline, np.concatenate(marked))
        yield Sheet(timeline, np.concatenate(rows), np.concatenate(ids))


def _launches(timeline: Timeline) -> tuple[Ints, Ints]:
    work = timeline.device_rows()
    call = timeline.launch_calls(work)
    return call[call != NONE], work[call != NONE]


def _early(panes: Sequence[Pane], arrows: Arrows) -> Ints:
    """Which targets were waiting when their source began.

    Perfetto points an arrow at whichever slice starts later. So these get a mark just inside their
    end for it to point at, or a message would seem to go from its receiver to its sender.
    """
    source, target = panes[arrows.source], panes[arrows.target]
    assert source.timeline and target.timeline
    sent = source.timeline.events.start[arrows.source_rows] + (source.shift_ns - target.shift_ns)
    events, rows = target.timeline.events, arrows.target_rows
    return np.flatnonzero((events.start[rows] <= sent) & (sent < events.end[rows] - 1))


def _with_arrivals(timeline: Timeline, targets: Ints) -> Timeline:
    marks = slice(len(timeline.events), None)
    events = timeline.events.take(np.r_[np.arange(len(timeline.events)), targets])
    events.end[marks] -= 1
    events.start[marks] = events.end[marks]
    events.name[marks] = len(timeline.names)
    events.arguments[marks] = 0
    return structs.replace(timeline, events=events, names=[*timeline.names, ARRIVAL])


def tracks(timeline: Timeline, threads: dict[int, str]) -> list[tuple[str, Ints]]:
    """Each one's name and rows, from the top: the threads, and then the devices' streams."""
    events, lanes = timeline.events, timeline.lanes
    is_work = events.kind <= Kind.COLLECTIVE
    has_work = np.bincount(events.lane[is_work], minlength=len(lanes)) > 0
    is_sample = np.array([name == SAMPLE for name in timeline.categories], bool)
    keys = events.lane.astype(np.min_scalar_type(len(lanes) * len(_Part))) * len(_Part)
    keys[is_sample[events.category]] += _Part.SAMPLES.value
    keys[is_work] += _Part.WORK.value
    keys[(events.kind == Kind.OTHER) & has_work[events.lane]] += _Part.BESIDE_WORK.value
    counts = np.bincount(keys)
    used = np.flatnonzero(counts)
    split = np.split(np.argsort(keys, kind="stable"), np.cumsum(counts[used])[:-1])
    found = [
        (lanes[key // len(_Part)], _Part(key % len(_Part)), rows)
        for key, rows in zip(used.tolist(), split, strict=False)
    ]
    listed: dict[object, int] = {thread: place for place, thread in enumerate(threads)}

    def place(lane: Lane, part: _Part) -> tuple[Any, ...]:
        first = len(listed) + 1 if part >= _Part.WORK else listed.get(lane.track, len(listed))
        return first, [(isinstance(each, int), str(each).zfill(24)) for each in lane], part

    found.sort(key=lambda each: place(*each[:2]))
    owners = Counter(lane.track for lane in {lane for lane, part, _ in found if part < _Part.WORK})
    return [
        (
            _stream(timeline, lane, part)
            if part >= _Part.WORK
            else _thread(lane, part, threads, owners[lane.track] > 1),
            rows,
        )
        for lane, part, rows in found
    ]


def _thread(lane: Lane, part: _Part, threads: dict[int, str], with_process: bool) -> str:
    owner, track = lane
    name = str(track or "thread")
    if isinstance(track, int):
        name = f"{threads.get(track) or 'thread'} {track}"
    elif name.isdigit():
        name = f"thread {name}"
    return name + f" of {owner}" * with_process + " samples" * (part is _Part.SAMPLES)


def _stream(timeline: Timeline, lane: Lane, part: _Part) -> str:
    owner, track = lane
    device = "NPU" if timeline.format.startswith("Ascend") else "GPU"
    name = f"{device} {owner}" if isinstance(owner, int) else owner
    if track is not None:
        name += f" stream {str(track).removeprefix('stream ')}"
    return name + " ranges" * (part is _Part.BESIDE_WORK)


def annotations(arguments: Arguments) -> Iterator[tuple[str, int | str]]:
    """By the names of the fields, those of a collective's message among them."""
    fields = structs.asdict(arguments)
    if message := fields.pop("message"):
        fields |= structs.asdict(message)
    for name, value in fields.items():
        if isinstance(value, tuple):
            if any(each not in ("", ()) for each in value):
                yield name, _listed(value)
        elif value not in (None, ""):
            yield name, value


def _listed(value: object) -> str:
    return f"[{', '.join(map(_listed, value))}]" if isinstance(value, tuple) else str(value)
