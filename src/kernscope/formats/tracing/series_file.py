"""The file in which one watcher logs figures of one device. series.py reads it.

A line of MAGIC and the version is followed by a line with the `Header` as JSON, and then by rows:
a time on CLOCK_BOOTTIME in 64 bits, and a double for each column, all little-endian. A row holds
until the next one. NaN is no value.
"""

import math
import secrets
import socket
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from kernscope.model.device import Device
from kernscope.model.tracks import device_label

MAGIC, VERSION, SUFFIX = b"kernscope-series ", 1, ".series"


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """`units` has the columns by name. Ranks that are fenced in may each call their GPU `GPU 0`,
    so `identity` tells devices apart."""

    host: str
    device: str
    identity: str
    units: dict[str, str]


def identity(device: Device) -> str:
    return device.uuid or f"{device.kind}-{device.index}"


class Writer:
    """What is added is in the file at once. Raises OSError."""

    def __init__(self, folder: Path, device: Device, units: dict[str, str], limit: int) -> None:
        host, label = socket.gethostname(), device_label(device.kind, device.index)
        header = Header(host=host, device=label, identity=identity(device), units=units)
        self._row = struct.Struct(f"<q{len(units)}d")
        self._nothing = [math.nan] * len(units)
        name = f"{host}-{label.replace(' ', '').lower()}-{secrets.token_hex(4)}{SUFFIX}"
        self._file = (folder / name).open("xb")
        self._room = limit
        self._write(b"%s%d\n%s\n" % (MAGIC, VERSION, msgspec.json.encode(header)))
        self.dropped = 0

    def add(self, rows: Iterable[tuple[int, Sequence[float]]]) -> None:
        """Rows that find no room are counted. The first of them ends the figures in the file."""
        packed = [self._row.pack(at, *values) for at, values in rows]
        kept = max(0, self._room // self._row.size - 1)
        if len(packed) > kept and not self.dropped:
            end = self._row.pack(self._row.unpack(packed[kept])[0], *self._nothing)
            self._write(b"".join([*packed[:kept], end]))
        else:
            self._write(b"".join(packed[:kept]))
        self.dropped += len(packed[kept:])

    def close(self, end: int) -> None:
        """The last row holds until `end`."""
        with self._file:
            if not self.dropped:
                self._write(self._row.pack(end, *self._nothing))

    def warnings(self, what: str) -> list[str]:
        said = (
            f"the last {self.dropped:,} readings of {what} were dropped, since their file is full"
        )
        return [f"{said}; raise the buffer's size, or lower the rate"] * bool(self.dropped)

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self._room -= len(data)
