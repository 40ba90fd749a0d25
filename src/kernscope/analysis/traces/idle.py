"""What filled each device's time, and what the host was doing when nothing did."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import structs

from kernscope.analysis.kernel_names import is_communication, is_runtime_copy, short_name
from kernscope.analysis.traces import columns
from kernscope.analysis.traces.launches import NEVER, Launches
from kernscope.model.timeline import NONE, Ints, Kind, Timeline, distinct
from kernscope.model.trace_report import Breakdown, DeviceRow, GapRow

GAPS_PER_DEVICE = 10
_SHORTEST_GAP_NS, _LONG_GAP_NS = 100, 10**6
_COMPUTE, _COMMUNICATION, _COPY = range(3)
_NOISE = re.compile(r" of \S+ object at 0x\w+|^autograd::engine::evaluate_function: |^\S*/(?=\S*/)")


class Activity:
    """The devices of one timeline. Positions are those of `launches.rows`."""

    def __init__(self, timeline: Timeline, launches: Launches) -> None:
        self._timeline, self._launches = timeline, launches
        events, rows = timeline.events, launches.rows
        self._start, self._end = events.start[rows], events.end[rows]
        kind, name = events.kind[rows], events.name[rows]
        self._class = np.full(len(rows), _COMPUTE)
        self._class[(kind == Kind.COPY) | columns.named(timeline.names, name, is_runtime_copy)] = (
            _COPY
        )
        talks = (kind == Kind.KERNEL) & columns.named(timeline.names, name, is_communication)
        self._class[talks | (kind == Kind.COLLECTIVE)] = _COMMUNICATION
        owners = list(dict.fromkeys(lane.owner for lane in timeline.lanes))
        owner = np.array([owners.index(lane.owner) for lane in timeline.lanes])[events.lane[rows]]
        found = [(owners[number], positions) for number, positions in columns.groups(owner)]
        self.devices = dict(sorted(found, key=lambda item: str(item[0]).zfill(20)))

    def device_rows(self) -> Iterator[tuple[DeviceRow, list[GapRow]]]:
        """Their rank is left for the caller to fill in."""
        for owner, own in self.devices.items():
            opens, closes = columns.merged(self._start[own], self._end[own])
            before, after = own[closes[:-1]], own[opens[1:]]
            length = self._start[after] - self._end[before]
            launched = self._launches.launched_at[after]
            known = (self._launches.call[own] != NONE).any()
            chip = self._timeline.chips.get(owner)
            row = DeviceRow(
                **structs.asdict(self._breakdown(own, int(length.sum()))),
                long_gaps_us=int(length[length >= _LONG_GAP_NS].sum()) / 1e3,
                rank=0,
                device=str(owner),
                name=(chip.name or chip.architecture) if chip else "",
                host_late_us=int(length[launched > self._end[before]].sum()) / 1e3
                if known
                else None,
            )
            longest = np.argsort(-length, kind="stable")[:GAPS_PER_DEVICE]
            longest = longest[length[longest] >= _SHORTEST_GAP_NS]
            origin = int(self._start[own].min())
            yield row, [self._gap(row.device, origin, before[i], after[i]) for i in longest]

    def of_steps(self, step: Ints) -> Breakdown:
        """The work that has a step, and the idle time between the first and last work of each."""
        parts = []
        for everything in self.devices.values():
            own = everything[step[everything] != NONE]
            first, index = distinct(step[own])
            opens, closes = self._start[own[first]], self._end[own[first]]
            np.minimum.at(opens, index, self._start[own])
            np.maximum.at(closes, index, self._end[own])
            start, end = self._start[everything], self._end[everything]
            spanned = columns.covered(np.r_[start, opens], np.r_[end, closes])
            parts.append(self._breakdown(own, spanned - columns.covered(start, end)))
        return summed(parts)

    def _breakdown(self, own: Ints, idle: int) -> Breakdown:
        def covered(low: int, high: int) -> int:
            chosen = own[(self._class[own] >= low) & (self._class[own] <= high)]
            return columns.covered(self._start[chosen], self._end[chosen])

        compute, talking, busy = (covered(_COMPUTE, last) for last in range(3))
        return Breakdown(
            span_us=(busy + idle) / 1e3,
            compute_us=compute / 1e3,
            exposed_communication_us=(talking - compute) / 1e3,
            exposed_copy_us=(busy - talking) / 1e3,
            idle_us=idle / 1e3,
            communication_us=covered(_COMMUNICATION, _COMMUNICATION) / 1e3,
            copy_us=covered(_COPY, _COPY) / 1e3,
        )

    def _gap(self, device: str, origin: int, before: int, after: int) -> GapRow:
        timeline, launches = self._timeline, self._launches
        start, end = int(self._end[before]), int(self._start[after])
        call, launched = launches.call[after], launches.launched_at[after]
        lane = int(timeline.events.lane[call]) if call != NONE else None
        return GapRow(
            rank=0,
            device=device,
            start_us=(start - origin) / 1e3,
            duration_us=(end - start) / 1e3,
            host_late=bool(launched > start) if call != NONE and launched != NEVER else None,
            host=_host_activity(timeline, lane, start, end),
            previous=short_name(timeline.name_of(launches.rows[before])),
            next=short_name(timeline.name_of(launches.rows[after])),
        )


def summed(parts: Iterable[Breakdown]) -> Breakdown:
    parts = list(parts)
    names = Breakdown.__struct_fields__
    return Breakdown(**{name: sum(getattr(part, name) for part in parts) for name in names})


def _host_activity(timeline: Timeline, lane: int | None, start: int, end: int) -> str | None:
    """The innermost range that fills half the gap, on the launching thread if that has one."""
    events = timeline.events
    rows = np.flatnonzero((events.start < end) & (events.end > start))
    rows = rows[(events.kind[rows] >= Kind.CALL) & (events.kind[rows] <= Kind.FRAME)]
    overlap = np.minimum(events.end[rows], end) - np.maximum(events.start[rows], start)
    if (own := events.lane[rows] == lane).any():
        rows, overlap = rows[own], overlap[own]
    filling = rows[2 * overlap >= end - start]
    filling = filling[np.argsort(events.start[filling] - events.end[filling], kind="stable")]
    innermost = {events.kind[row]: row for row in filling.tolist()}
    chain = [row for row in filling.tolist() if row in innermost.values()][-2:]
    words = " > ".join(brief_name(timeline.name_of(row)) for row in chain)
    brief = (2 * overlap < end - start) & (events.kind[rows] <= Kind.OPERATOR)
    if not brief.any() or Kind.CALL in innermost or Kind.OPERATOR in innermost:
        return words or None
    longest = brief_name(timeline.name_of(rows[brief][overlap[brief].argmax()]))
    shorter = f"{brief.sum():,} short calls, the longest {longest}" if brief.sum() > 1 else longest
    return f"{words}: {shorter}" if words else shorter


def brief_name(name: str) -> str:
    return _NOISE.sub("", name[:1000])[:100]
