"""The plan by which collect/tracing/native/functions.c patches a program in memory.

It is a file of its own, or the end of an executable. It holds the patches, the fixes, the code, the
names and a footer, in that order. Numbers are little-endian. Every version ends with its number
and the magic.

The code has a trampoline for each function: it pushes the function's number, calls the address in
the code's first 8 bytes, runs the displaced instructions and jumps back. It is written as if it lay
at the program's address 0. A fix is the place of a 32-bit distance in it, to be corrected for that.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernscope.formats.elf import Elf

MAGIC = b"kernscope-plan\n\0"
JUMP_BYTES = 5
# No link may lead further into a program than this.
REACH = 2**31
_VERSION = 1
_PATCH = struct.Struct("<Q2I")
_FOOTER = struct.Struct("<3Q4I16s")
_HOOK_BYTES = 8
_PUSH, _CALL_THROUGH = b"\x68", b"\xff\x15"


class Patch(NamedTuple):
    """A jump is written at `address`. `code` does what it displaces, and then returns there.

    Each of `links` is a 32-bit distance in `code`: its place, the end of its instruction, and the
    address that it must lead to.
    """

    address: int
    code: bytes
    links: Sequence[tuple[int, int, int]]


def encode(program: Elf, patches: Sequence[tuple[str, Patch]]) -> bytes:
    """`patches` have their functions' names."""
    table, fixes, code, names = bytearray(), [], bytearray(_HOOK_BYTES), bytearray()
    for number, (name, patch) in enumerate(patches):
        table += _PATCH.pack(patch.address, len(code), len(names))
        names += name.encode() + b"\0"
        code += _PUSH + struct.pack("<I", number) + _CALL_THROUGH
        code += struct.pack("<i", -len(code) - 4)
        start = len(code)
        code += patch.code
        for place, end, target in patch.links:
            struct.pack_into("<i", code, start + place, target - start - end)
            fixes.append(start + place)
    body = b"".join([table, np.array(fixes, "<u4").tobytes(), code, names])
    counts = len(patches), len(fixes), len(code)
    return body + _FOOTER.pack(len(body), *_identity(program), *counts, _VERSION, MAGIC)


def bare(program: Elf) -> bytes:
    """The executable's bytes, less any plan at their end."""
    size, *_, version, magic = _FOOTER.unpack(program.data[-_FOOTER.size :])
    planned = (version, magic) == (_VERSION, MAGIC)
    return program.data[: -_FOOTER.size - size] if planned else program.data[:]


def _identity(program: Elf) -> tuple[int, int]:
    """The size of the executable segments, and a sum of their words that depends on their order."""
    size = checksum = 0
    for segment in program.segments:
        if segment.executable:
            words = np.frombuffer(program.data, "<u8", segment.size // 8, segment.offset)
            checksum += int(np.dot(words, np.arange(1, 2 * len(words), 2, dtype=np.uint64)))
            size += segment.size
    return size, checksum % 2**64
