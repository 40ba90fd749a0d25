"""The plan by which collect/tracing/native/functions.c patches a program in memory.

It is a file of its own, or the end of an executable. It holds the modules (the executable, then any
libraries), their patches, their fixes, their code, the names and a footer, in that order. Numbers
are little-endian. Every version ends with its number and the magic.

A module's code has a trampoline for each function: it pushes the patch's number, calls the address
in the code's first 8 bytes, runs the displaced instructions and jumps back. It is written as if it
lay at the module's address 0. A fix is the place of a 32-bit distance in it, to be put right.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernscope.formats.elf import Elf

JUMP_BYTES = 5
# No link may lead further into a module than this.
REACH = 2**31
_MAGIC, _VERSION = b"kernscope-plan\n\0", 1
_MODULE = struct.Struct("<2Q4I")
_PATCH = struct.Struct("<Q2I")
_FOOTER = struct.Struct("<2Q2I16s")
_TRAMPOLINE = struct.Struct("<sI2si")
_DISTANCE = struct.Struct("<i")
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


# A file, and the patches of its functions with their names.
Module = tuple[Elf, Sequence[tuple[str, Patch]]]


def encode(modules: Sequence[Module]) -> bytes:
    heads, table, fixes, codes, names = (bytearray() for _ in range(5))
    for file, patches in modules:
        code, places, own_name = bytearray(_HOOK_BYTES), [], len(names)
        names += file.path.name.encode(errors="replace") + b"\0"
        for number, (name, patch) in enumerate(patches, len(table) // _PATCH.size):
            table += _PATCH.pack(patch.address, len(code), len(names))
            names += name.encode() + b"\0"
            start = len(code) + _TRAMPOLINE.size
            code += _TRAMPOLINE.pack(_PUSH, number, _CALL_THROUGH, -start) + patch.code
            for place, end, target in patch.links:
                _DISTANCE.pack_into(code, start + place, target - start - end)
                places.append(start + place)
        counts = len(patches), len(places), len(code)
        heads += _MODULE.pack(_code_size(file), _checksum(file), *counts, own_name)
        fixes += np.array(places, "<u4").tobytes()
        codes += code
    body = b"".join([heads, table, fixes, codes, names])
    return body + _FOOTER.pack(len(body), _code_size(modules[0][0]), len(modules), _VERSION, _MAGIC)


def bare(program: Elf) -> bytes:
    """The executable's bytes, less any plan at their end."""
    size, *_, version, magic = _FOOTER.unpack(program.data[-_FOOTER.size :])
    planned = (version, magic) == (_VERSION, _MAGIC)
    return program.data[: -_FOOTER.size - size] if planned else program.data[:]


def _code_size(file: Elf) -> int:
    return sum(segment.size for segment in file.segments if segment.executable)


def _checksum(file: Elf) -> int:
    """A sum of the code's words that depends on their order."""
    total = 0
    for segment in file.segments:
        if segment.executable:
            words = np.frombuffer(file.data, "<u8", segment.size // 8, segment.offset)
            total += int(np.dot(words, np.arange(1, 2 * len(words), 2, dtype=np.uint64)))
    return total % 2**64
