"""Protocol buffers' wire format, for one message or for a column of them at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernscope.model.timeline import Ints

Bytes = NDArray[np.uint8]

VARINT, FIXED64, SIZED = 0, 1, 2


def key(field: int, wire_type: int) -> bytes:
    return _varint(field << 3 | wire_type)


def number(field: int, value: int) -> bytes:
    return key(field, VARINT) + _varint(value % 2**64)


def message(field: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return key(field, SIZED) + _varint(len(body)) + body


def string(field: int, text: str) -> bytes:
    return message(field, text.encode(errors="replace"))


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def varints(values: Ints) -> Bytes:
    """A row for each value, padded to the longest with the zeros that the format allows."""
    width = len(_varint(int(values.max(initial=0))))
    digits = np.empty((width, len(values)), np.uint8)
    for place in range(width):
        digits[place] = values >> 7 * place
    digits[:-1] |= 0x80
    return digits.T


def fixed64s(values: NDArray[Any]) -> Bytes:
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return little.view(np.uint8).reshape(-1, 8)


class Cells(NamedTuple):
    """Some bytes for each row: `sizes` of them, from `starts` in `data`."""

    data: Bytes
    starts: Ints
    sizes: Ints

    def take(self, rows: Ints) -> "Cells":
        return Cells(self.data, self.starts[rows], self.sizes[rows])


def cells(items: Sequence[bytes]) -> Cells:
    sizes = np.fromiter(map(len, items), np.int64, len(items))
    return Cells(np.frombuffer(b"".join(items), np.uint8), np.cumsum(sizes) - sizes, sizes)


def side_by_side(count: int, *parts: bytes | Bytes) -> Bytes:
    """`count` rows of one length. Plain bytes are the same in each."""
    blanks = [part if isinstance(part, bytes) else bytes(part.shape[1]) for part in parts]
    row = bytearray().join(blanks)
    rows = np.frombuffer(row * count, np.uint8).reshape(count, len(row))
    at = 0
    for part, blank in zip(parts, blanks, strict=True):
        if not isinstance(part, bytes):
            for place in range(len(blank)):
                rows[:, at + place] = part[:, place]
        at += len(blank)
    return rows


def joined(heads: Bytes, longer: Ints, middles: Bytes, tails: Sequence[Cells]) -> bytes:
    """Each row's head. The rows in `longer` go on with a middle, and a cell of each tail."""
    sizes = np.full(len(heads), heads.shape[1])
    sizes[longer] += sum((tail.sizes for tail in tails), middles.shape[1])
    at = np.cumsum(sizes) - sizes
    whole = np.empty(int(sizes.sum()), np.uint8)
    _put(whole, at, heads)
    at = at[longer] + heads.shape[1]
    _put(whole, at, middles)
    at += middles.shape[1]
    for tail in tails:
        filled = np.flatnonzero(tail.sizes != 0)
        filled = filled[np.argsort(tail.sizes[filled], kind="stable")]
        for rows in np.split(filled, np.flatnonzero(np.diff(tail.sizes[filled])) + 1):
            if len(rows):
                size = int(tail.sizes[rows[0]])
                _windows(whole, size)[at[rows]] = _windows(tail.data, size)[tail.starts[rows]]
        at += tail.sizes
    return whole.tobytes()


def _put(whole: Bytes, at: Ints, rows: Bytes) -> None:
    _windows(whole, rows.shape[1])[at] = rows.view(f"V{rows.shape[1]}").ravel()


def _windows(data: Bytes, size: int) -> NDArray[np.void]:
    """Item n is the `size` bytes from byte n on, so that one index copies them all."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
