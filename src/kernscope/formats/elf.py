"""Programs and shared libraries in 64-bit, little-endian ELF: their segments and their functions.

An address is the file's own, before the loader adds its base to it.
"""

import contextlib
import mmap
import os
import re
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernscope.model.errors import UsageError
from kernscope.model.timeline import NONE, Ints

MAGIC = b"\x7fELF"
X86_64 = 62
DEBUG_ROOT = Path("/usr/lib/debug")
_HEADER = struct.Struct("<4s2B10x2H4x3Q8xH2x2H")
_SEGMENT = struct.Struct("<2I2Q8xQ16x")
_SECTION = struct.Struct("<2I4QI20x")
_NOTE = struct.Struct("<3I")
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "section", "address", "size"],
        "formats": ["<u4", "u1", "<u2", "<i8", "<i8"],
        "offsets": [0, 4, 6, 8, 16],
    }
)
_LOAD, _INTERPRETER, _NOTES = 1, 3, 4
_SYMTAB, _NO_BITS, _DYNSYM = 2, 8, 11
_FUNCTION, _INDIRECT_FUNCTION = 2, 10
_BUILD_ID = 3
_GLOBAL, _WEAK = 1, 2
_POSITION_INDEPENDENT = 3
_SORTED_INDEX = b"\x01\x1b\x03\x3b"


class Segment(NamedTuple):
    """`size` bytes of the file, from `offset`, are loaded at `address`."""

    kind: int
    flags: int
    offset: int
    address: int
    size: int

    @property
    def executable(self) -> bool:
        return bool(self.flags & 1)


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbols:
    """Functions in order of address, one name for each. A size of 0 is one that was not given.

    They are `complete` unless the file was stripped, and has only those that it exports.
    `strings` has the names of symbols of every kind.
    """

    def __init__(self, table: NDArray[Any], text: bytes, complete: bool) -> None:
        kind, binding = table["info"] & 15, table["info"] >> 4
        defined = (table["section"] != 0) & (table["address"] > 0) & (table["name"] < len(text))
        rows = np.flatnonzero(((kind == _FUNCTION) | (kind == _INDIRECT_FUNCTION)) & defined)
        addresses, at = table["address"][rows], table["name"][rows]
        # Of several names, the one that a programmer would write: `malloc`, not `__libc_malloc`.
        hidden = np.frombuffer(text, np.uint8)[at] == ord("_")
        rank = 4 * hidden + np.select([binding[rows] == _GLOBAL, binding[rows] == _WEAK], [0, 1], 2)
        order = np.lexsort((rank, addresses))
        firsts = np.flatnonzero(np.diff(addresses[order], prepend=0))
        sizes = np.maximum(table["size"][rows][order], 0)
        self.addresses: Ints = addresses[order][firsts]
        self.sizes: Ints = np.maximum.reduceat(sizes, firsts) if len(firsts) else sizes
        self.complete = complete
        self._at, self.strings = at[order][firsts], text + b"\0"

    def __len__(self) -> int:
        return len(self.addresses)

    def name(self, row: int) -> str:
        """As the linker has it, not demangled."""
        at = int(self._at[row])
        return self.strings[at : self.strings.index(0, at)].decode(errors="replace")

    def has(self, name: str) -> bool:
        return bool(np.isin(self._at, _places([name], self.strings)).any())

    def find(self, addresses: Ints) -> Ints:
        """The row of the function that holds each address, or NONE."""
        if not len(self):
            return np.full(len(addresses), NONE, np.int64)
        rows = np.searchsorted(self.addresses, addresses, side="right") - 1
        inside = addresses - self.addresses[rows] < np.maximum(self.sizes[rows], 1)
        return np.where((rows >= 0) & inside, rows, NONE)


class Elf:
    """`segments` are those that are loaded. `build_id` is hexadecimal, and empty if there is none.

    A file that cannot be read, is not ELF or is damaged raises `UsageError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.is_file():
                path.stat()
                raise UsageError(f"{path} is not a file")
            with path.open("rb") as file:
                if file.read(len(MAGIC)) != MAGIC:
                    raise UsageError(f"{path} is not a compiled program or library (ELF)")
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        header = _HEADER.unpack(self._bytes(0, _HEADER.size))
        _, bits, order, kind, machine, entry, segments_at, sections_at = header[:8]
        if (bits, order) != (2, 1):
            raise UsageError(f"{path} is not built for a 64-bit, little-endian machine")
        self.machine: int = machine
        self.entry: int = entry
        self.position_independent: bool = kind == _POSITION_INDEPENDENT
        table = self._bytes(segments_at, header[8] * _SEGMENT.size)
        every = [Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]
        self.segments = [segment for segment in every if segment.kind == _LOAD]
        self._others = [segment for segment in every if segment.kind != _LOAD]
        table = self._bytes(sections_at, header[9] * _SECTION.size)
        self._sections = [Section(*fields) for fields in _SECTION.iter_unpack(table)]
        names = self._content(self._sections[header[10]]) if header[10] < header[9] else b""
        self.sections = {_text(names[s.name : s.name + 256]): s for s in self._sections}

    @property
    def interpreter(self) -> str | None:
        """The dynamic loader, which a statically linked program does not have."""
        return next(map(_text, self._segments(_INTERPRETER)), None)

    @property
    def build_id(self) -> str:
        for notes in self._segments(_NOTES):
            at = 0
            while at + _NOTE.size <= len(notes):
                owner, size, kind = _NOTE.unpack_from(notes, at)
                start = at + _NOTE.size + -(-owner // 4) * 4
                if kind == _BUILD_ID and notes[at + _NOTE.size : start] == b"GNU\0":
                    return notes[start : start + size].hex()
                at = start + -(-size // 4) * 4
        return ""

    def section(self, name: str) -> bytes:
        """Its content, which is empty if there is no such section."""
        return self._content(self.sections[name]) if name in self.sections else b""

    def read(self, address: int, size: int) -> bytes:
        """What is loaded there: less than `size` where the file's part of the segment ends."""
        for segment in self.segments:
            if 0 <= (inside := address - segment.address) < segment.size:
                at = segment.offset + inside
                return self.data[at : at + min(size, segment.size - inside)]
        return b""

    def functions(self) -> Symbols:
        """From the symbol table, or else a separate debug file's, or else those exported."""
        if own := self._symbols(_SYMTAB):
            return own
        for debug in self._debug_files():
            with contextlib.suppress(UsageError):
                if separate := debug._symbols(_SYMTAB):
                    return separate
        return self._symbols(_DYNSYM)

    def procedures(self) -> Ints:
        """The addresses at which unwind information begins, with only a return address stacked."""
        index, frames = self.section(".eh_frame_hdr"), self.sections.get(".eh_frame")
        if frames is None or index[:4] != _SORTED_INDEX or len(index) < 12:
            return np.zeros(0, np.int64)
        pairs = np.frombuffer(index, "<i4", (len(index) - 12) // 8 * 2, 12).astype(np.int64)
        starts, at = (pairs + self.sections[".eh_frame_hdr"].address % 2**62).reshape(-1, 2).T
        data = np.frombuffer(self._content(frames) + b"\0", np.uint8)
        at = at - frames.address % 2**62
        # After four words come a count of bytes to pass over, and then the instructions.
        first = 17 + data.take(at + 16, mode="clip").astype(np.int64)
        length = sum(data.take(at + i, mode="clip").astype(np.int64) << 8 * i for i in range(3))
        code = data.take(at + first, mode="clip")
        advances = (code <= 4) | (code >> 6 == 1)
        return np.asarray(starts[advances | (first >= 4 + length)])

    def slots(self, names: Collection[str]) -> list[int]:
        """Where the loader writes the addresses of these functions of other files."""
        table, text = self._table(_DYNSYM)
        wanted = np.flatnonzero(np.isin(table["name"], _places(names, text)))
        data = self.section(".rela.plt") + self.section(".rela.dyn") if len(wanted) else b""
        rows = np.frombuffer(data, "<i8", len(data) // 24 * 3).reshape(-1, 3)
        return [int(slot) for slot in rows[np.isin(rows[:, 1] >> 32, wanted), 0]]

    def _symbols(self, kind: int) -> Symbols:
        return Symbols(*self._table(kind), complete=kind == _SYMTAB)

    def _table(self, kind: int) -> tuple[NDArray[Any], bytes]:
        table = text = b""
        for section in self._sections:
            if section.kind == kind and section.link < len(self._sections):
                table, text = self._content(section), self._content(self._sections[section.link])
                break
        return np.frombuffer(table, _SYMBOL, len(table) // _SYMBOL.itemsize), text

    def _debug_files(self) -> Iterator["Elf"]:
        """Where gdb looks. One that belongs to another build is passed over."""
        build_id, link = self.build_id, self.section(".gnu_debuglink")
        places = [DEBUG_ROOT / f".build-id/{build_id[:2]}/{build_id[2:]}.debug"] * bool(build_id)
        if name := os.fsdecode(link.partition(b"\0")[0]):
            home = self.path.resolve().parent
            places += [home / name, home / ".debug" / name, Path(f"{DEBUG_ROOT}{home}", name)]
        for place in places:
            with contextlib.suppress(UsageError):
                debug = Elf(place)
                if build_id:
                    same = debug.build_id == build_id
                else:
                    same = zlib.crc32(debug.data).to_bytes(4, "little") == link[-4:]
                if same:
                    yield debug

    def _segments(self, kind: int) -> Iterator[bytes]:
        return (self.data[s.offset : s.offset + s.size] for s in self._others if s.kind == kind)

    def _content(self, section: Section) -> bytes:
        return b"" if section.kind == _NO_BITS else self._bytes(section.offset, section.size)

    def _bytes(self, offset: int, size: int) -> bytes:
        if size and offset + size > len(self.data):
            raise UsageError(f"{self.path} is cut short or damaged; build or copy it again")
        return self.data[offset : offset + size] if size else b""


def _places(names: Collection[str], text: bytes) -> list[int]:
    patterns = (re.escape(name.encode() + b"\0") for name in names)
    return [match.start() for pattern in patterns for match in re.finditer(pattern, text)]


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")
