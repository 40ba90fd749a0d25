"""The events of a torch trace: their fields, their kinds, and their times as nanoseconds."""

import functools
import operator
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, ClassVar, Generic, Literal, TypeVar

import msgspec
import numpy as np

from kernscope.formats.traces.kineto_arguments import Args, Dims, Ids
from kernscope.model.timeline import Floats, Ints, Kind

A = TypeVar("A", bound=Ids)

# The profiler before Kineto gave no category; its process's name stands in for one.
LEGACY_HOST, LEGACY_DEVICE = "CPU functions", "CUDA functions"
_KINDS = {
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY,
    "memcpy": Kind.COPY,
    "gpu_memset": Kind.FILL,
    "memset": Kind.FILL,
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    LEGACY_HOST.lower(): Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.FRAME,
}
# Up to here a float holds microseconds to the nanosecond; up to the second, an int64 does.
_EXACT_US, LARGEST_US = 2.0**43, 4e15
_FRACTION = re.compile(rb'"ts"\s*:\s*"?\d+\.')


class Event(msgspec.Struct, Generic[A], gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: A | None = None


EVENT_TYPES: dict[str, Any] = {"none": Event[Ids], "dims": Event[Dims], "all": Event[Args]}


class _Frame(msgspec.Struct, gc=False):
    """Python frames are most of a trace with stacks, and decode twice as fast in this form."""

    ph: Literal["X"]
    cat: Literal["python_function"]
    name: str
    pid: int
    tid: int
    ts: float
    dur: float
    args: ClassVar[None] = None


FRAMES = msgspec.json.Decoder(list[_Frame])


class _Stamp(msgspec.Struct, gc=False):
    ts: Decimal | None = None


@functools.cache
def kind_of(category: str) -> Kind:
    category = category.lower()
    if category.endswith(("runtime", "_driver")):
        return Kind.CALL
    return _KINDS.get(category, Kind.OTHER)


def pick(items: list[Any], rows: Ints) -> list[Any]:
    return items if len(rows) == len(items) else [items[row] for row in rows.tolist()]


def floats(name: str, events: Iterable[Event[Args]]) -> Floats:
    """What is missing becomes NaN."""
    return np.array(list(map(operator.attrgetter(name), events)), np.float64)


def as_ns(us: Floats) -> Ints:
    whole = np.floor(us)
    return whole.astype(np.int64) * 1000 + np.rint((us - whole) * 1000).astype(np.int64)


def start_ns(stamp: Floats, chunk: bytes | None, rows: Ints) -> Ints:
    """Frames come without their chunk: they only name gaps, and need not be exact."""
    if stamp.max() < _EXACT_US or not chunk or not _FRACTION.search(chunk):
        return as_ns(stamp)
    exact = pick(msgspec.json.decode(chunk, type=list[_Stamp]), rows)
    return np.array([round(each.ts * 1000) for each in exact], np.int64)
