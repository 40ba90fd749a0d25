"""The file that one traced process writes (collect/tracing/native/recorder.c).

A header of 4,096 bytes is followed by chunks. Each has one thread's records of one stream, after
four 32-bit words: the stream, the thread's id, the chunk's size and the bytes used. Numbers are
little-endian. A record whose first 8 bytes are 0 was never finished.
"""

import enum
import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernscope.model.errors import UsageError
from kernscope.model.timeline import Ints

MAGIC = b"kernscope-trace\n"
SUFFIX = ".records"
# That of the timelines that are made from them.
FORMAT = "kernscope"
UNNAMED = "(unnamed)"
_VERSION, _HEADER_BYTES, _STREAMS = 1, 4096, 32
_HEADER = struct.Struct(f"<16sIiiiq5Q{_STREAMS}Q128s256s")
_CHUNK = struct.Struct("<4I")
_NAME = struct.Struct("<2I")
_NOTE = np.dtype([("name", "<u8")])
_THREAD = np.dtype([("id", "<u8"), ("name", "S16")])

Table = NDArray[Any]


class Stream(enum.IntEnum):
    """As in recorder.h."""

    NAMES = 1
    NOTES = 2
    THREADS = 3
    PATHS = 4
    LONG_CALLS = 5
    DEVICES = 6
    MODULES = 7
    MPI_TOTALS = 8
    CALLS = 16
    RANGES = 17
    GPU_CALLS = 18
    GPU_WORK = 19
    SAMPLES = 20
    FRAMES = 21
    MPI_CALLS = 22
    MPI_MESSAGES = 23
    MPI_COLLECTIVES = 24


class Names(dict[int, str]):
    def __missing__(self, number: int) -> str:
        return UNNAMED


class Records:
    """`end` is None unless the process ran its exit handlers. `window` is what the user chose.

    `dropped` counts by stream what found no room. `cut_short` says that the file's end is missing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            fields = _HEADER.unpack_from(self._data)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, struct.error):
            raise UsageError(f"{path} ends before its header does") from None
        magic, version, pid, rank, world, wall, start, end, since, until, used = fields[:11]
        if magic != MAGIC:
            raise UsageError(f"{path} is not a file of records from `kernscope trace`")
        if version != _VERSION:
            raise UsageError(f"{path} has format version {version}; use a newer kernscope")
        self.pid: int = pid
        self.rank: int | None = rank if rank >= 0 else None
        self.world_size: int | None = world if world > 0 else None
        self.wall_ns: int = wall
        self.start: int = start
        self.end: int | None = end or None
        self.window: tuple[int, int] = (since, until)
        self.dropped: dict[Stream, int] = {s: fields[11 + s] for s in Stream if fields[11 + s]}
        self.host, self.program = map(_text, fields[-2:])
        self._chunks: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        self.cut_short: bool = self._find_chunks() < used
        self.names = self._names()

    def table(self, stream: Stream, layout: np.dtype[Any]) -> tuple[Table, Ints]:
        """Records of one size, in each thread's order, and the id of the thread that wrote each."""
        size, chunks = layout.itemsize, self._chunks[stream]
        parts = [self._data[at : at + used // size * size] for _, at, used in chunks]
        data = b"".join(parts)
        ids = np.array([thread for thread, _, _ in chunks], np.int64)
        threads = np.repeat(ids, [len(part) // size for part in parts])
        whole = np.frombuffer(data, "<u8")[:: size // 8] != 0
        records = np.frombuffer(data, layout)
        return (records, threads) if whole.all() else (records[whole], threads[whole])

    def chunks(self, stream: Stream) -> Iterator[tuple[int, bytes]]:
        """For records of varying size: each chunk's thread and bytes. No record spans two."""
        for thread, at, used in self._chunks[stream]:
            yield thread, self._data[at : at + used]

    def notes(self) -> list[str]:
        numbers = self.table(Stream.NOTES, _NOTE)[0]["name"].tolist()
        return [self.names[number] for number in dict.fromkeys(numbers)]

    def threads(self) -> dict[int, str]:
        """The names of those that wrote anything, by id, the main one first."""
        found = {thread: _text(name) for thread, name in self.table(Stream.THREADS, _THREAD)[0]}
        return {self.pid: self.program} | {int(thread): name for thread, name in found.items()}

    def _find_chunks(self) -> int:
        at, length = _HEADER_BYTES, len(self._data)
        while at + _CHUNK.size <= length:
            stream, thread, size, used = _CHUNK.unpack_from(self._data, at)
            if not size or size % _HEADER_BYTES or used > size - _CHUNK.size:
                break
            used = min(used, length - at - _CHUNK.size)
            self._chunks[stream].append((thread, at + _CHUNK.size, used))
            at += size
        return min(at, length)

    def _names(self) -> Names:
        names = Names()
        for _, data in self.chunks(Stream.NAMES):
            at = 0
            while at + _NAME.size <= len(data):
                number, length = _NAME.unpack_from(data, at)
                if not number:
                    break
                at += _NAME.size
                names[number] = _text(data[at : at + length])
                at += -(-length // 8) * 8
        return names


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")
