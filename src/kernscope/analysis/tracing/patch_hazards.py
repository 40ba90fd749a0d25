"""What elsewhere in an x86-64 program forbids patching a function.

Decoding all of a large program takes seconds. So every byte that could begin a jump is taken for
one, and only where that would matter is the code around it decoded.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernscope.analysis.tracing.patch_code import HEAD_BYTES, branch_targets, may_jump_to
from kernscope.formats.elf import Elf, Segment, Symbols
from kernscope.formats.tracing.plan import JUMP_BYTES, Patch
from kernscope.model.timeline import NONE, Ints

JUMPED_INTO = "a jump leads into its first bytes"
ASKS_LOADER = "it ends in a jump to dlopen or dlsym, which look at their return address"
_LOADER = ("dlopen", "dlmopen", "dlsym", "dlvsym")
# A PLT entry's jump may come after `bnd`, `endbr64`, or both.
_PLT_PREFIXES = (0, 1, 4, 5)
_PART = 1 << 20

Bytes = NDArray[np.uint8]


class _Links(NamedTuple):
    """Seeming instructions: where each ends, and the address that it names."""

    ends: Ints
    targets: Ints


def hazards(program: Elf, symbols: Symbols, patches: Mapping[int, Patch]) -> dict[int, str]:
    """The reason against each of those patches that has one, by its function's row."""
    if not patches:
        return {}
    found = dict.fromkeys(_asking_loader(program, symbols), ASKS_LOADER)
    patched = _Patched(symbols, patches)
    found |= dict.fromkeys(_jumped_into(program, symbols, patched), JUMPED_INTO)
    for target in np.unique(np.concatenate(list(_pointers(program, patched)))).tolist():
        row = int(symbols.find(np.array([target]))[0])
        address, size = int(symbols.addresses[row]), int(symbols.sizes[row])
        if may_jump_to(program.read(address, size), address, target):
            found[row] = JUMPED_INTO
    return {row: reason for row, reason in found.items() if row in patches}


class _Patched:
    """A mark for each byte of code: a patched function's first, or another that is overwritten."""

    FIRST, INSIDE = 1, 2

    def __init__(self, symbols: Symbols, patches: Mapping[int, Patch]) -> None:
        firsts = symbols.addresses[list(patches)]
        ends = np.array([patch.address for patch in patches.values()]) + JUMP_BYTES
        self.low, self.high = int(firsts.min()) - 1, int(ends.max())
        self._marks = np.zeros(self.high - self.low + 1, np.uint8)
        self._marks[firsts - self.low] = self.FIRST
        for step in range(1, int((ends - firsts).max())):
            self._marks[(firsts + step)[firsts + step < ends] - self.low] = self.INSIDE

    def at(self, addresses: Ints) -> Bytes:
        return self._marks.take(addresses - self.low, mode="clip")

    def inside(self, addresses: Ints) -> Ints:
        near = addresses[(addresses > self.low) & (addresses < self.high)].astype(np.int64)
        return np.compress(self.at(near) == self.INSIDE, near)


def _jumped_into(program: Elf, symbols: Symbols, patched: _Patched) -> Iterator[int]:
    """A jump to its own first byte counts too: each turn of that loop would seem a call."""
    suspects: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for code, address in _code(program):
        for (ends, targets), length, is_call in (
            (_jumps(code, address), 5, False),
            (_short_jumps(code, address), 2, False),
            (_links(code, address, np.flatnonzero(code[:-4] == 0xE8), 1), 5, True),
        ):
            marks = patched.at(targets)
            hit = marks == patched.INSIDE if is_call else marks != 0
            sources, rows = symbols.find(ends[hit] - length), symbols.find(targets[hit])
            matters = (marks[hit] == patched.INSIDE) | (sources == rows)
            found = np.stack([sources, ends[hit], targets[hit], rows]).T[matters]
            for source, end, target, row in found.tolist():
                suspects[source].append((end, target, row))
    yield from (row for _, _, row in suspects.pop(NONE, []))
    for source, links in suspects.items():
        address, last = int(symbols.addresses[source]), max(links)[0]
        until = min(last, address + int(symbols.sizes[source]))
        real = branch_targets(program.read(address, last - address + HEAD_BYTES), address, until)
        yield from (row for _, target, row in links if real is None or target in real)


def _pointers(program: Elf, patched: _Patched) -> Iterator[Ints]:
    """Overwritten bytes whose address may be in a jump table, or be taken as a label's."""
    taken = [np.zeros(0, np.int64)]
    for code, address in _code(program):
        at = np.flatnonzero(code[:-5] == 0x8D)
        taken.append(_links(code, address, at[code[at + 1] & 0xC7 == 5], 2).targets)
        if not program.position_independent:
            yield patched.inside(_words(code))
    bases = np.unique(np.concatenate(taken))
    yield patched.inside(bases)
    for segment in program.segments:
        data, address = _loaded(program, segment)
        data, address = data[-address % 8 :], address + -address % 8
        yield patched.inside(data[: len(data) // 8 * 8].view("<i8"))
        first, last = np.searchsorted(bases, [address, address + len(data)])
        if first == last or (segment.executable and not _has_constants(program, segment)):
            continue
        # A table's entries count from its start, the nearest address before them that is taken.
        entries = data[: len(data) // 4 * 4].view("<i4")
        least, most = patched.low - address - len(data), patched.high - address
        at = np.flatnonzero((entries > least) & (entries < most) & (entries != 0))
        table = np.searchsorted(bases, address + 4 * at, side="right") - 1
        yield patched.inside(bases[table] + entries[at])


def _has_constants(program: Elf, segment: Segment) -> bool:
    constants = program.sections.get(".rodata")
    return constants is None or 0 <= constants.address - segment.address < segment.size


def _asking_loader(program: Elf, symbols: Symbols) -> set[int]:
    """Those whose own return address the loader would see, after any number of tail calls."""
    slots, rows = program.slots(_LOADER), set[int]()
    if not slots:
        return rows
    jumps, reached = [], []
    for code, address in _code(program):
        at = np.flatnonzero(code[:-5] == 0xFF)
        ends, targets = _links(code, address, at[code[at + 1] == 0x25], 2)
        reached.append(ends[np.isin(targets, slots)] - 6)
        jumps.append(_jumps(code, address))
    ends, targets = map(np.concatenate, zip(*jumps, strict=True))
    sources = np.concatenate(reached)
    entries = np.subtract.outer(sources, _PLT_PREFIXES).ravel()
    sources = np.concatenate([sources, ends[np.isin(targets, entries)] - 1])
    while fresh := set(symbols.find(sources).tolist()) - rows - {NONE}:
        rows |= fresh
        entries = symbols.addresses[list(fresh)]
        sources = np.concatenate([ends[np.isin(targets, entries)] - 1, *_near(program, entries)])
    return rows


def _near(program: Elf, entries: Ints) -> Iterator[Ints]:
    """The short jumps to these addresses."""
    for entry in entries.tolist():
        code = np.frombuffer(program.read(entry - 129, 258), np.uint8)
        ends, targets = _short_jumps(code, entry - 129)
        yield ends[targets == entry] - 1


def _loaded(program: Elf, segment: Segment) -> tuple[Bytes, int]:
    return np.frombuffer(program.data, np.uint8, segment.size, segment.offset), segment.address


def _code(program: Elf) -> Iterator[tuple[Bytes, int]]:
    """In overlapping parts that fit a processor's cache, each with its address."""
    for segment in program.segments:
        data, address = _loaded(program, segment)
        for at in range(0, len(data) if segment.executable else 0, _PART):
            yield data[at : at + _PART + 8], address + at


def _words(code: Bytes) -> Ints:
    """The 32-bit number that starts at each byte."""
    return np.ndarray(max(len(code) - 3, 0), "<i4", code, strides=(1,))


def _links(code: Bytes, address: int, at: Ints, opcode_bytes: int) -> _Links:
    ends = address + at + opcode_bytes + 4
    return _Links(ends, ends + _words(code)[at + opcode_bytes])


def _jumps(code: Bytes, address: int) -> _Links:
    found = code[:-4] == 0xE9
    found[1:] |= (code[:-5] == 0x0F) & (code[1:-4] & 0xF0 == 0x80)
    return _links(code, address, np.flatnonzero(found), 1)


def _short_jumps(code: Bytes, address: int) -> _Links:
    first = code[:-1]
    at = np.flatnonzero((first & 0xF0 == 0x70) | (first == 0xEB) | (first & 0xFC == 0xE0))
    return _Links(address + at + 2, address + at + 2 + code.view(np.int8)[at + 1])
