"""Perfetto's protobuf trace, for ui.perfetto.dev.

The numbers of the fields are those in Perfetto's protos/perfetto/trace. Packets go track by track:
Perfetto sorts them by time, and keeps the file's order among those of one time.
"""

import itertools
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from kernscope.formats.traces.builder import Numbering
from kernscope.formats.tracing import perfetto_layout, perfetto_order, protobuf
from kernscope.formats.tracing.perfetto_layout import Sheet
from kernscope.formats.tracing.protobuf import FIXED64, SIZED, VARINT, Cells, key, message, number
from kernscope.model.errors import MachineError
from kernscope.model.recording import Arrows, Pane, Series
from kernscope.model.timeline import Arguments, Ints
from kernscope.process import files

_PACKET = 1
# TracePacket
_TIMESTAMP, _SEQUENCE, _EVENT, _INTERNED, _FLAGS, _DESCRIPTOR = 8, 10, 11, 12, 13, 60
_STATE_CLEARED, _NEEDS_STATE = 1, 2
# TrackDescriptor, and the CounterDescriptor in it
_UUID, _TRACK_NAME, _PARENT, _COUNTER, _CHILD_ORDER, _PLACE, _UNIT_NAME = 1, 2, 5, 8, 11, 12, 6
_EXPLICIT = 3
# TrackEvent
_CATEGORY, _ANNOTATION, _TYPE, _NAME, _TRACK, _VALUE, _FLOW = 3, 4, 9, 10, 11, 44, 47
_BEGIN, _END, _INSTANT, _COUNT = 1, 2, 3, 4
# InternedData, and an entry of it
_CATEGORIES, _NAMES, _ANNOTATION_NAMES, _ID, _TEXT = 1, 2, 3, 1, 2
# DebugAnnotation
_ANNOTATION_NAME, _INTEGER, _STRING = 1, 4, 6

# Perfetto sorts the groups at the top by name, which would put rank 10 before rank 2.
_MOST_AT_TOP = 10
# Packets that are encoded at once: few enough to stay in the processor's cache.
_BLOCK = 1 << 14


def write(path: Path, panes: Sequence[Pane], arrows: Sequence[Arrows] = ()) -> None:
    """Times are the common clock's, all moved later if any would be negative."""
    try:
        with tempfile.TemporaryFile() as spool:
            spool.writelines(_Trace().packets(panes, arrows))
            spool.flush()
            with mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) as content:
                files.write_whole(path, cast(bytes, content))
    except OSError as error:
        raise MachineError(
            f"cannot put {path.name} together: {error.strerror}; set TMPDIR to a folder with room"
        ) from None


class _Trace:
    def __init__(self) -> None:
        self._uuids = itertools.count(1)
        self._interned: dict[int, Numbering[str]] = {
            table: Numbering() for table in (_CATEGORIES, _NAMES, _ANNOTATION_NAMES)
        }
        self._unsent: list[bytes] = []

    def packets(self, panes: Sequence[Pane], arrows: Sequence[Arrows]) -> Iterator[bytes]:
        yield _packet(number(_FLAGS, _STATE_CLEARED))
        groups = {title: next(self._uuids) for title in dict.fromkeys(p.title for p in panes)}
        ordered, inside = number(_CHILD_ORDER, _EXPLICIT), b""
        if len(groups) > _MOST_AT_TOP:
            yield _track(root := next(self._uuids), "all processes", ordered)
            inside = number(_PARENT, root)
        for title, uuid in groups.items():
            yield _track(uuid, title, ordered, inside)
        earliest = min([0, *(time for pane in panes for time in _first_times(pane))])
        for pane, sheet in zip(panes, perfetto_layout.sheets(panes, arrows), strict=True):
            parent, shift = number(_PARENT, groups[pane.title]), pane.shift_ns - earliest
            if sheet:
                yield from self._slices(sheet, pane.threads, parent, shift)
            for series in pane.series:
                yield from self._counter(series, parent, shift)

    def _slices(
        self, sheet: Sheet, threads: dict[int, str], parent: bytes, shift: int
    ) -> Iterator[bytes]:
        timeline, events = sheet.timeline, sheet.timeline.events
        categories = self._ids(_CATEGORIES, timeline.categories, events.category)
        names = self._ids(_NAMES, timeline.names, events.name)
        arguments = [b""] * len(timeline.arguments)
        for each in _used(events.arguments):
            arguments[each] = self._annotations(timeline.arguments[each])
        annotations, flows = protobuf.cells(arguments), _Flows(sheet)

        def encoded(uuid: int, rows: Ints, types: Ints) -> bytes:
            opening = np.flatnonzero(types != _END)
            times, opened = events.end[rows], rows[opening]
            times[opening] = events.start[opened]
            labels = protobuf.side_by_side(
                len(opened),
                *(key(_CATEGORY, VARINT), protobuf.varints(categories[events.category[opened]])),
                *(key(_NAME, VARINT), protobuf.varints(names[events.name[opened]])),
            )
            tails = [annotations.take(events.arguments[opened]), *flows.of(opened)]
            return _events(uuid, times + shift, types, labels, tails)

        yield _packet(number(_FLAGS, _NEEDS_STATE), message(_INTERNED, *self._unsent))
        self._unsent.clear()
        for name, own in perfetto_layout.tracks(timeline, threads):
            # Perfetto shows tracks of one name as one, so the layers of a lane stay together.
            for rows, types in _layers(sheet, own):
                uuid = next(self._uuids)
                yield _track(uuid, name, parent)
                for at in range(0, len(rows), _BLOCK):
                    yield encoded(uuid, rows[at : at + _BLOCK], types[at : at + _BLOCK])

    def _counter(self, series: Series, parent: bytes, shift: int) -> Iterator[bytes]:
        """Perfetto's tracks have no gaps, so one falls to 0 where it has no value."""
        if not (known := np.isfinite(series.values)).any():
            return
        uuid = next(self._uuids)
        name = f"{series.device} {series.name}".strip() + f" ({series.unit})" * bool(series.unit)
        yield _track(
            uuid, name, parent, message(_COUNTER, protobuf.string(_UNIT_NAME, series.unit))
        )
        shown = np.where(known, series.values, 0.0)
        for at in range(0, len(shown), _BLOCK):
            times = series.times[at : at + _BLOCK] + shift
            values = _fixed(_VALUE, protobuf.fixed64s(shown[at : at + _BLOCK]))
            yield _events(uuid, times, np.full(len(times), _COUNT), values, [])

    def _ids(self, table: int, texts: Sequence[str], column: Ints) -> Ints:
        ids = np.zeros(len(texts), np.int32)
        for each in _used(column):
            ids[each] = self._intern(table, texts[each])
        return ids

    def _annotations(self, arguments: Arguments) -> bytes:
        return b"".join(
            message(
                _ANNOTATION,
                number(_ANNOTATION_NAME, self._intern(_ANNOTATION_NAMES, name)),
                protobuf.string(_STRING, value)
                if isinstance(value, str)
                else number(_INTEGER, int(value)),
            )
            for name, value in perfetto_layout.annotations(arguments)
        )

    def _intern(self, table: int, text: str) -> int:
        known = self._interned[table]
        if text not in known:
            entry = number(_ID, known[text] + 1), protobuf.string(_TEXT, text)
            self._unsent.append(message(table, *entry))
        return known[text] + 1


class _Flows:
    """The ids of the arrows that start or end at each event."""

    def __init__(self, sheet: Sheet) -> None:
        ids = sheet.arrow_ids[np.argsort(sheet.arrow_rows, kind="stable")]
        self._fields = _fixed(_FLOW, protobuf.fixed64s(ids))
        count = len(sheet.timeline.events) + 1 if len(ids) else 0
        self._firsts = np.cumsum(np.bincount(sheet.arrow_rows + 1, minlength=count))

    def of(self, rows: Ints) -> list[Cells]:
        if not len(self._firsts):
            return []
        first, stop, width = self._firsts[rows], self._firsts[rows + 1], self._fields.shape[1]
        return [Cells(self._fields.ravel(), first * width, (stop - first) * width)]


def _layers(sheet: Sheet, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For each layer of a track, the row and the type of its packets, in order."""
    events = sheet.timeline.events
    rows = perfetto_order.outermost_first(events, rows)
    start, end = events.start[rows], events.end[rows]
    begins, ends = perfetto_order.turns(start, end)
    crossed = np.flatnonzero(perfetto_order.crossing(begins, ends))
    layer = perfetto_order.layers(start[crossed], end[crossed])
    del start, end
    in_turn = np.empty(int(ends.max()) + 1, np.int64)
    in_turn[begins] = in_turn[ends] = rows
    types = np.full(len(in_turn), _END, np.int8)
    types[begins] = np.where(begins == ends, _INSTANT, _BEGIN)
    if not len(crossed):
        yield in_turn, types
        return
    layers = np.zeros(len(in_turn), np.min_scalar_type(layer.max()))
    layers[begins[crossed]] = layers[ends[crossed]] = layer
    for places in np.split(np.argsort(layers, kind="stable"), np.cumsum(np.bincount(layers))[:-1]):
        yield in_turn[places], types[places]


def _events(
    uuid: int, times: Ints, types: Ints, fields: protobuf.Bytes, tails: list[Cells]
) -> bytes:
    """Packets of one track. `fields` and `tails` are the rest of each that is not an end."""
    longer = np.flatnonzero(types != _END)
    stamps = protobuf.varints(times)
    before = number(_SEQUENCE, 1) + number(_FLAGS, _NEEDS_STATE) + key(_TIMESTAMP, VARINT)
    opening, inside = key(_EVENT, SIZED), number(_TRACK, uuid) + key(_TYPE, VARINT)
    event_bytes = np.full(len(times), len(inside) + 1, np.int32)
    event_bytes[longer] += sum((tail.sizes for tail in tails), fields.shape[1])
    inner = protobuf.varints(event_bytes)
    outer = protobuf.varints(
        event_bytes + len(before) + stamps.shape[1] + len(opening) + inner.shape[1]
    )
    parts = key(_PACKET, SIZED), outer, before, stamps, opening, inner, inside
    heads = protobuf.side_by_side(len(times), *parts, protobuf.varints(types))
    return protobuf.joined(heads, longer, fields, tails)


def _fixed(field: int, values: protobuf.Bytes) -> protobuf.Bytes:
    return protobuf.side_by_side(len(values), key(field, FIXED64), values)


def _packet(*fields: bytes) -> bytes:
    return message(_PACKET, number(_SEQUENCE, 1), *fields)


def _track(uuid: int, name: str, *more: bytes) -> bytes:
    fields = number(_UUID, uuid), protobuf.string(_TRACK_NAME, name), number(_PLACE, uuid)
    return _packet(message(_DESCRIPTOR, *fields, *more))


def _first_times(pane: Pane) -> list[int]:
    columns = [series.times for series in pane.series]
    columns += [pane.timeline.events.start] if pane.timeline else []
    return [int(times.min()) + pane.shift_ns for times in columns if len(times)]


def _used(column: Ints) -> list[int]:
    used: list[int] = np.flatnonzero(np.bincount(column)).tolist()
    return used
