"""A Perfetto file, read with Perfetto's own schema and by the rules of its importer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


class Track(NamedTuple):
    """`group` is the title above it, and `unit` None unless it is a counter's."""

    uuid: int
    name: str
    group: str
    unit: str | None


@dataclass(eq=False)
class Slice:
    name: str
    category: str
    track: Track
    start: int
    end: int
    arguments: dict
    parent: "Slice | None" = field(repr=False)


class Flow(NamedTuple):
    source: Slice
    target: Slice


class Parsed(NamedTuple):
    """`counters` has each counter track's times and values."""

    groups: list[str]
    tracks: list[Track]
    slices: list[Slice]
    flows: list[Flow]
    counters: dict[Track, list[tuple[int, float]]]

    def named(self, name):
        return [each for each in self.slices if each.name == name]


def parse(path):
    """Asserts that every slice is closed, every arrow has two ends, and every id is known."""
    trace = Trace.FromString(Path(path).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in the schema"
    assert trace.packet[0].sequence_flags == TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    groups, tracks, events = {}, {}, []
    interned = {"event_names": {}, "event_categories": {}, "debug_annotation_names": {}}
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id == 1
        if packet.HasField("track_event"):
            assert packet.HasField("timestamp") and packet.timestamp < 2**63
            track = tracks[packet.track_event.track_uuid]
            events.append((packet.timestamp, track, packet.track_event))
        elif packet.HasField("track_descriptor"):
            _describe(packet.track_descriptor, groups, tracks)
        else:
            for table, known in interned.items():
                for entry in getattr(packet.interned_data, table):
                    assert entry.iid and entry.iid not in known
                    known[entry.iid] = entry.name
    parsed = Parsed(list(groups.values()), list(tracks.values()), [], [], {})
    _play(sorted(events, key=lambda each: each[0]), interned, parsed)
    return parsed


def _describe(descriptor, groups, tracks):
    uuid, name = descriptor.uuid, descriptor.name
    assert uuid and uuid not in groups and uuid not in tracks
    if descriptor.HasField("child_ordering"):
        groups[uuid] = name
    else:
        unit = descriptor.counter.unit_name if descriptor.HasField("counter") else None
        tracks[uuid] = Track(uuid, name, groups[descriptor.parent_uuid], unit)


def _play(events, interned, parsed):
    stacks, ends = {track: [] for track in parsed.tracks}, {}
    for time, track, event in events:
        stack = stacks[track]
        assert (event.type == TrackEvent.TYPE_COUNTER) == (track.unit is not None)
        if event.type == TrackEvent.TYPE_COUNTER:
            parsed.counters.setdefault(track, []).append((time, event.double_counter_value))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            assert stack, f"an end with no begin on {track.name}"
            stack.pop().end = time
        else:
            arguments = {
                interned["debug_annotation_names"][each.name_iid]: getattr(
                    each, each.WhichOneof("value")
                )
                for each in event.debug_annotations
            }
            name = interned["event_names"][event.name_iid]
            category = interned["event_categories"][event.category_iids[0]]
            made = Slice(name, category, track, time, time, arguments, stack[-1] if stack else None)
            parsed.slices.append(made)
            if event.type != TrackEvent.TYPE_INSTANT:
                assert event.type == TrackEvent.TYPE_SLICE_BEGIN
                stack.append(made)
            for flow in event.flow_ids:
                ends.setdefault(flow, []).append(made)
    assert not any(stacks.values()), "a slice is never closed"
    assert all(len(pair) == 2 for pair in ends.values()), "an arrow does not have two ends"
    parsed.flows.extend(Flow(*pair) for pair in ends.values())
