"""A stretch of a torch trace, turned into columns. Parts of one file are read side by side."""

import functools
import math
import operator
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kernscope.formats.traces import blocks, kineto_arguments
from kernscope.formats.traces.builder import Columns, Numbering
from kernscope.formats.traces.category_scan import all_categories
from kernscope.formats.traces.json_events import TORCH_KEY, Damage, EventArray, as_array
from kernscope.formats.traces.kineto_arguments import Args
from kernscope.formats.traces.kineto_events import (
    EVENT_TYPES,
    FRAMES,
    LARGEST_US,
    LEGACY_DEVICE,
    LEGACY_HOST,
    Event,
    as_ns,
    floats,
    kind_of,
    pick,
    start_ns,
)
from kernscope.formats.traces.needs import SHORTEST_FRAME_US, Needs
from kernscope.model.timeline import Ints, Kind, Mask

_EXCERPTS = {
    "dims": {Kind.OPERATOR: kineto_arguments.DIMS},
    "all": {
        Kind.OPERATOR: kineto_arguments.OPERATOR,
        Kind.ANNOTATION: kineto_arguments.OPERATOR,
        Kind.CALL: kineto_arguments.LAUNCH,
        Kind.KERNEL: kineto_arguments.LAUNCH,
        Kind.COPY: kineto_arguments.LAUNCH,
        Kind.FILL: kineto_arguments.LAUNCH,
    },
}
_NO_ARGS = Args()
_THREAD, _STREAM = operator.attrgetter("pid", "tid"), operator.attrgetter("device", "stream")


class Part(msgspec.Struct, kw_only=True):
    """`extent` spans the events that are no device's work. The lists are what the columns index.

    `shapes` has the `external` and `arguments` of operators that are not kept as events.
    """

    columns: dict[str, Ints]
    shapes: dict[str, Ints]
    indexed: dict[str, list[Any]]
    extent: tuple[int, int] | None
    before: bytes
    after: bytes
    damage: Damage
    warnings: list[str]
    is_ascend: bool


def read(path: Path, start: int, stop: int | None, needs: Needs, progress: blocks.Progress) -> Part:
    warnings: list[str] = []
    maker = _Maker(needs)
    # Once a block this large has been freed, glibc stops giving each chunk's memory back.
    bytes(8 * blocks.BLOCK_BYTES)
    array = EventArray(path, EVENT_TYPES[needs.arguments], maker.shortcut)
    text = blocks.read(path, warnings, progress, start, stop)
    if not start:
        text = array.enter(text, TORCH_KEY)
    for events, chunk in array.chunks(text, last=stop is None):
        maker.add(events, chunk)
    return Part(
        columns=maker.columns.filled(),
        shapes=maker.shapes.filled(),
        indexed={name: list(numbers) for name, numbers in maker.numbers.items()},
        extent=(min(maker.bounds), max(maker.bounds)) if maker.bounds else None,
        before=array.before,
        after=array.after,
        damage=array.damage + maker.damage,
        warnings=warnings,
        is_ascend=maker.is_ascend,
    )


class _Maker:
    def __init__(self, needs: Needs) -> None:
        self.columns, self.shapes = Columns(), Columns()
        self.numbers: dict[str, Numbering[Any]] = {
            "category": Numbering({"": 0}),
            "name": Numbering(),
            "lane": Numbering(),
            "arguments": Numbering({b"": 0}),
        }
        self.bounds: list[int] = []
        self.damage: Damage = Counter()
        self.is_ascend = False
        self._needs = needs
        self._shortest = functools.cache(functools.partial(_shortest_kept, needs))
        self._device_lane = functools.cache(functools.partial(_device_lane, self.numbers["lane"]))

    def shortcut(self, data: bytes, end: int) -> bool:
        """Deal with the events before `end`, if none is wanted or if all are frames."""
        if self._needs.extent:
            return False
        if Kind.FRAME not in self._needs.host:
            return all_categories(data, self._is_dropped)
        if b"python_function" not in data[:200] or self._needs.categories:
            return False
        try:
            frames: list[Any] = FRAMES.decode(as_array(data, end))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        if long := [frame for frame in frames if frame.dur >= SHORTEST_FRAME_US]:
            self.add(long, None)
        return True

    def _is_dropped(self, category: str) -> bool:
        for_shapes = self._needs.lends_shapes and kind_of(category) == Kind.OPERATOR
        return self._shortest(category) == math.inf and not for_shapes

    def add(self, events: list[Event[Args]], chunk: bytes | None) -> None:
        category = self._categories(events)
        known = self.numbers["category"]
        shortest = np.array([self._shortest(each) for each in known])[category]
        kind = np.array([kind_of(each) for each in known], np.int8)[category]
        if self._needs.extent:
            self._extend_bounds(events, kind > Kind.COLLECTIVE)
        if self._needs.lends_shapes:
            operators = pick(events, np.flatnonzero(kind == Kind.OPERATOR))
            self._add_shapes([event.args for event in operators if event.args])
        rows = np.flatnonzero(shortest < math.inf)
        events = pick(events, rows)
        duration = floats("dur", events)
        kept = np.flatnonzero(~(duration < shortest[rows]))
        kept = kept[np.array([event.ph == "X" for event in pick(events, kept)], bool)]
        rows, duration, events = rows[kept], duration[kept], pick(events, kept)
        stamp = floats("ts", events)
        sound = (np.abs(stamp) < LARGEST_US) & (duration >= 0) & (duration < LARGEST_US)
        if not sound.all():
            self.damage["timeless"] += int((~sound).sum())
            rows, duration, stamp = rows[sound], duration[sound], stamp[sound]
            events = pick(events, np.flatnonzero(sound))
        if events:
            start = start_ns(stamp, chunk, rows)
            times = {"start": start, "end": start + as_ns(duration)}
            self.columns.extend({"kind": kind[rows], "category": category[rows], **times})
            self._add_details(events, kind[rows])

    def _categories(self, events: list[Event[Args]]) -> Ints:
        category = self.numbers["category"].of([event.cat for event in events])
        for row in np.flatnonzero(category == 0).tolist():
            event = events[row]
            if event.pid in (LEGACY_HOST, LEGACY_DEVICE):
                category[row] = self.numbers["category"][event.pid]
            self.is_ascend |= event.args is not None and event.args.process == "Ascend Hardware"
        return category

    def _extend_bounds(self, events: list[Event[Args]], hosts: Mask) -> None:
        stamp, duration = floats("ts", events), np.nan_to_num(floats("dur", events))
        sound = hosts & (stamp > 0) & (stamp < LARGEST_US) & (np.abs(duration) < LARGEST_US)
        if sound.any():
            start = as_ns(stamp[sound])
            self.bounds += int(start.min()), int((start + as_ns(duration[sound])).max())

    def _add_shapes(self, args: list[Args]) -> None:
        if args:
            dims = self.numbers["arguments"].of(kineto_arguments.DIMS.of(args))
            self.shapes.extend({"external": _external_ids(args), "arguments": dims})

    def _add_details(self, events: list[Event[Args]], kind: Ints) -> None:
        args = [event.args or _NO_ARGS for event in events]
        lane = np.empty(len(events), np.int32)
        rows = np.flatnonzero(kind > Kind.COLLECTIVE)
        lane[rows] = self.numbers["lane"].of(map(_THREAD, pick(events, rows)))
        rows = np.flatnonzero(kind <= Kind.COLLECTIVE)
        places = map(_THREAD, pick(events, rows)), map(_STREAM, pick(args, rows))
        lane[rows] = list(map(self._device_lane, *places))
        block = {
            "name": self.numbers["name"].of([event.name for event in events]),
            "lane": lane,
            "link": np.array([each.correlation for each in args], np.int64),
        }
        if self._needs.arguments != "none":
            block["external"] = _external_ids(args)
            block["arguments"] = self._arguments(args, kind)
        self.columns.extend(block)

    def _arguments(self, args: list[Args], kind: Ints) -> Ints:
        numbers, column = self.numbers["arguments"], np.zeros(len(args), np.int32)
        for each, excerpt in _EXCERPTS[self._needs.arguments].items():
            if len(rows := np.flatnonzero(kind == each)):
                column[rows] = numbers.of(excerpt.of(pick(args, rows)))
        if self._needs.arguments == "all":
            rows = np.array(kineto_arguments.collectives_among(args), int)
            column[rows] = numbers.of(kineto_arguments.MESSAGE.of(pick(args, rows)))
        return column


def _shortest_kept(needs: Needs, category: str) -> float:
    """The least duration at which an event of the category is kept."""
    kind = kind_of(category)
    if kind <= Kind.COLLECTIVE or (needs.categories and needs.categories.admits(category)):
        return -math.inf
    if kind in needs.host:
        return SHORTEST_FRAME_US if kind == Kind.FRAME else -math.inf
    return math.inf


def _device_lane(lanes: Numbering[Any], thread: tuple[Any, Any], given: tuple[Any, Any]) -> int:
    """A merged trace tells its processes' devices apart by the pid alone."""
    (pid, _), (device, stream) = thread, given
    if device is None or stream is None:
        return lanes[thread]
    return lanes[device if pid in (device, None) else f"{device} ({pid})", stream]


def _external_ids(args: list[Args]) -> Ints:
    ids = [each.external if each.external > 0 else each.old_external for each in args]
    return np.array(ids, np.int64)
