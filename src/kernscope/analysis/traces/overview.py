"""Timelines, reduced to as many slices as a page can hold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.kernel_names import is_runtime_copy
from kernscope.analysis.traces import columns
from kernscope.analysis.traces.nesting import Nesting
from kernscope.model.recording import FUNCTION, MPI, Pane
from kernscope.model.timeline import Ints, Kind, Timeline

MOST_SLICES, MOST_PANES = 300_000, 32
MOST_STREAMS, MOST_THREADS = 8, 4
# The host's ranges: what they are called, and how many levels of them are kept.
_HOST = {
    Kind.ANNOTATION: ("ranges", 3),
    Kind.FRAME: ("functions", 6),
    Kind.OPERATOR: ("operators", 2),
    Kind.CALL: ("runtime calls", 1),
}


class Slices(NamedTuple):
    """By start. One of `events` over 1 stands for short ones, and is named after the longest.

    `busy` is how long its events took.
    """

    start: Ints
    end: Ints
    label: Ints
    events: Ints
    busy: Ints


class Strip(Struct, frozen=True):
    """A stream, or one level of a thread's ranges. Deeper levels have no `title`."""

    title: str
    on_device: bool
    slices: Slices


class Overview:
    """`labels` numbers each name and sort of work. `left_out` counts panes, and threads."""

    def __init__(self) -> None:
        self.panes: list[tuple[str, list[Strip]]] = []
        self.labels: dict[tuple[str, str], int] = {}
        self.left_out = {"recording": 0, "thread": 0}

    def add(self, pane: Pane, among: int) -> None:
        """`among` is how many panes there will be, and share the room."""
        timeline = pane.timeline
        if timeline is None or not len(timeline.events):
            return
        if len(self.panes) == MOST_PANES:
            self.left_out["recording"] += 1
            return
        room = MOST_SLICES // min(among, MOST_PANES)
        work = self._strips(pane, timeline, list(_streams(timeline)), 2 * room // 3, True)
        room -= sum(len(strip.slices.start) for strip in work)
        host = self._strips(pane, timeline, list(self._threads(pane, timeline)), room, False)
        if work or host:
            self.panes.append((pane.title, work + host))

    def _strips(
        self,
        pane: Pane,
        timeline: Timeline,
        lanes: list[tuple[str, Ints]],
        room: int,
        on_device: bool,
    ) -> list[Strip]:
        events, whole = timeline.events, []
        for _, rows in lanes:
            rows = rows[np.argsort(events.start[rows], kind="stable")]
            start, end = events.start[rows] + pane.shift_ns, events.end[rows] + pane.shift_ns
            whole.append(Slices(start, end, rows, np.ones(len(rows), np.int64), end - start))
        return [
            Strip(title, on_device, each._replace(label=self._labels(timeline, each.label)))
            for (title, _), each in zip(lanes, fitted(whole, room), strict=True)
        ]

    def _labels(self, timeline: Timeline, rows: Ints) -> Ints:
        _, first, index = np.unique(
            timeline.events.name[rows], return_index=True, return_inverse=True
        )
        keys = ((timeline.name_of(row), _sort(timeline, row)) for row in rows[first].tolist())
        return np.array([self.labels.setdefault(key, len(self.labels)) for key in keys])[index]

    def _threads(self, pane: Pane, timeline: Timeline) -> Iterator[tuple[str, Ints]]:
        """Python's frames are too deep for this, and are in the flame graph."""
        events = timeline.events
        traced = columns.named(timeline.categories, events.category, (FUNCTION, MPI).__contains__)
        rows = np.flatnonzero(
            np.isin(events.kind, list(_HOST)) & ((events.kind != Kind.FRAME) | traced)
        )
        threads = sorted(columns.groups(events.lane[rows]), key=lambda item: -len(item[1]))
        self.left_out["thread"] += len(threads[MOST_THREADS:])
        for lane, positions in threads[:MOST_THREADS]:
            track = timeline.lanes[lane].track
            name = pane.threads.get(track) if isinstance(track, int) else None
            thread = name or (f"thread {track}" if len(threads) > 1 else "host")
            for kind, (what, levels) in _HOST.items():
                own = rows[positions][events.kind[rows[positions]] == kind]
                for level, at in columns.groups(Nesting(events, own).depths(own)):
                    if level < levels:
                        yield f"{thread}: {what}" * (not level), own[at]


def fitted(whole: list[Slices], room: int) -> list[Slices]:
    """With short events bundled, in stretches that double until all the slices fit."""
    span = max((int(each.end.max() - each.start[0]) for each in whole), default=0)
    found, width = whole, max(span // (4 * max(room, 1)), 1)
    while sum(len(each.start) for each in found) > room and width <= 2 * span + 1:
        found = [_bundled(each, width) for each in whole]
        width *= 2
    return found


def _bundled(whole: Slices, width: int) -> Slices:
    stretch, long = (whole.start - whole.start[0]) // width, whole.busy >= width
    opens = np.r_[True, (np.diff(stretch) > 0) | long[1:] | long[:-1]]
    first, bundle = np.flatnonzero(opens), np.cumsum(opens) - 1
    longest = np.flatnonzero(whole.busy == np.maximum.reduceat(whole.busy, first)[bundle])
    label = np.empty(len(first), np.int64)
    label[bundle[longest]] = whole.label[longest]
    return Slices(
        start=whole.start[first],
        end=np.maximum.reduceat(whole.end, first),
        label=label,
        events=np.add.reduceat(whole.events, first),
        busy=np.add.reduceat(whole.busy, first),
    )


def _streams(timeline: Timeline) -> Iterator[tuple[str, Ints]]:
    """The busiest of each device. The others share one strip."""
    events, rows = timeline.events, timeline.device_rows()
    devices: dict[str, list[tuple[int | str | None, Ints]]] = {}
    for lane, positions in columns.groups(events.lane[rows]):
        owner, track = timeline.lanes[lane]
        devices.setdefault(str(owner), []).append((track, rows[positions]))
    for device, streams in sorted(devices.items(), key=lambda item: item[0].zfill(20)):
        streams.sort(key=lambda item: -int((events.end[item[1]] - events.start[item[1]]).sum()))
        for track, own in streams[:MOST_STREAMS]:
            yield f"device {device}" + f", stream {track}" * (track is not None), own
        if rest := [own for _, own in streams[MOST_STREAMS:]]:
            yield f"device {device}, {len(rest)} more streams", np.concatenate(rest)


def _sort(timeline: Timeline, row: int) -> str:
    """A kind of work, as in the tables, or else a kind of range on the host."""
    kind, name = Kind(int(timeline.events.kind[row])), timeline.name_of(row)
    if kind == Kind.COLLECTIVE or timeline.categories[int(timeline.events.category[row])] == MPI:
        return "communication"
    if kind in (Kind.COPY, Kind.FILL) or is_runtime_copy(name):
        return "copy"
    return category_of_kernel(name) if kind == Kind.KERNEL else "host"
