"""The devices' sensors and counters as a table."""

from collections.abc import Iterator, Sequence

from kernscope.model.tracks import DeviceTrack
from kernscope.model.words import counted
from kernscope.present.cells import duration
from kernscope.present.profile_page import figure
from kernscope.present.sections import Part, Table

_MOST_DEVICES = 8
_SCALES = {
    "bytes": ((2**30, "GiB"), (2**20, "MiB")),
    "waves/s": ((1e9, "G waves/s"), (1e6, "M waves/s"), (1e3, "k waves/s")),
}


def parts_of(tracks: Sequence[DeviceTrack]) -> Iterator[Part]:
    devices = list(dict.fromkeys(track.device for track in tracks))
    shown = devices[:_MOST_DEVICES]
    yield Table(
        "Sensors and counters",
        ["Track", "Device"],
        ["Mean", "Least", "Most", "Over"],
        (_row(track) for track in tracks if track.device in shown),
        spare=["Over", "Least"],
    )
    if more := len(devices) - len(shown):
        yield f"The timeline has {counted(more, 'more device')}."


def _row(track: DeviceTrack) -> list[str]:
    figures = (_amount(value, track.unit) for value in (track.mean, track.least, track.most))
    return [track.name, track.device, *figures, duration(track.duration_us)]


def _amount(value: float, unit: str) -> str:
    size, unit = next((each for each in _SCALES.get(unit, ()) if value >= each[0]), (1, unit))
    return f"{figure(round(value, 2) if unit == '%' else value / size)} {unit}".strip()
