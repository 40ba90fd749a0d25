"""What CUPTI knows of a chip's counters. It needs no GPU."""

import contextlib
import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import msgspec

from kernscope.collect.counters.base import CountersUnavailableError
from kernscope.hardware import tools
from kernscope.model.errors import UsageError
from kernscope.process import build_cache, files

# A chip of each architecture. Those of one architecture have the same counters.
CHIPS = {
    "sm_70": "GV100", "sm_75": "TU104", "sm_80": "GA100", "sm_86": "GA102", "sm_87": "GA10B",
    "sm_89": "AD102", "sm_90": "GH100", "sm_100": "GB100", "sm_103": "GB110", "sm_120": "GB202",
}  # fmt: skip


@functools.cache
def library() -> ctypes.CDLL:
    path = tools.find_cupti()
    try:
        loaded = ctypes.CDLL(str(path or "libcupti.so"))
        loaded.cuptiProfilerHostInitialize  # noqa: B018
    except (OSError, AttributeError):
        raise CountersUnavailableError(
            f"counters need the CUPTI of CUDA 12.6 or later, and {path or 'none'} was found; "
            "install a newer toolkit, or set KERNSCOPE_CUPTI_LIBRARY"
        ) from None
    return loaded


@functools.cache
def _structure(types: tuple[Any, ...]) -> Any:
    fields = [(f"f{at}", kind) for at, kind in enumerate((c_size_t, c_void_p, *types))]
    return type("Params", (ctypes.Structure,), {"_fields_": fields})


def invoke(function: str, *fields: tuple[Any, Any]) -> tuple[int, list[Any]]:
    """Call with a structure of these types and values. Gives the status, and its values after."""
    structure = _structure(tuple(kind for kind, _ in fields))
    last = getattr(structure, f"f{len(fields) + 1}")
    params = structure(last.offset + last.size, None, *(value for _, value in fields))
    status = getattr(library(), function)(ctypes.byref(params))
    return status, [getattr(params, f"f{at + 2}") for at in range(len(fields))]


def _call(name: str, *fields: tuple[Any, Any]) -> list[Any] | None:
    status, values = invoke(f"cuptiProfilerHost{name}", *fields)
    return None if status else values


def listed(counters: Sequence[str]) -> tuple[tuple[Any, Any], ...]:
    """The two fields that name counters."""
    names = (c_char_p * len(counters))(*(name.encode() for name in counters))
    return (POINTER(c_char_p), names), (c_size_t, len(names))


class Chip:
    """Packing asks CUPTI hundreds of slow questions, so its answers can be kept for next time.

    Counters that are `sampled` over time are others than those of launches. `available` is CUPTI's
    image of those that one GPU has.
    """

    def __init__(self, name: str, *, sampled: bool = False, available: bytes | None = None) -> None:
        self.name = name
        self._sampled, self._available = sampled, available
        self._passes: dict[str, int | None] = {}
        path = tools.find_cupti()
        version = path.stat().st_mtime_ns if path and path.exists() else None
        folder = build_cache.cache_folder("passes", f"{path} {version}".encode())
        self._kept = folder / (name + "-sampled" * sampled)
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
            self._passes = msgspec.json.decode(self._kept.read_bytes(), type=dict[str, int | None])

    def keep_answers(self) -> None:
        with contextlib.suppress(UsageError):
            files.write_whole(self._kept, msgspec.json.encode(self._passes))

    def host(self) -> tuple[Any, Any]:
        """The field that names a new object of CUPTI's, which knows this chip."""
        chip = (c_char_p, self.name.encode()), (c_char_p, self._available)
        made = _call("Initialize", (c_int, self._sampled), *chip, (c_void_p, 0))
        if not made:
            raise CountersUnavailableError(
                f"this CUPTI does not know the chip {self.name}; install a newer CUDA toolkit"
            )
        return c_void_p, made[-1]

    def passes(self, counters: Sequence[str]) -> int | None:
        """How many passes these need together, or None if the chip lacks one of them."""
        if (key := " ".join(counters)) not in self._passes:
            self._passes[key] = self._count_passes(counters)
        return self._passes[key]

    def _count_passes(self, counters: Sequence[str]) -> int | None:
        host = self.host()
        try:
            if (buffer := configuration(host, counters)) is None:
                return None
            image = (c_size_t, len(buffer)), (c_void_p, ctypes.addressof(buffer))
            counted = _call("GetNumOfPasses", *image, (c_size_t, 0))
            return counted[-1] if counted else None
        finally:
            _call("Deinitialize", host)

    def describe(self, counter: str) -> str | None:
        return self._properties(counter.partition(".")[0])[0] or None

    def unit(self, counter: str) -> str:
        return self._properties(counter)[2]

    def _properties(self, counter: str) -> list[str]:
        """Its description, its part of the chip and its unit."""
        host, name = self.host(), (c_char_p, counter.encode())
        found = _call("GetMetricProperties", host, name, *[(c_char_p, None)] * 3, (c_int, 0))
        texts = found[2:5] if found else [None] * 3
        _call("Deinitialize", host)
        return [(text or b"").decode(errors="replace") for text in texts]


def configuration(
    host: tuple[Any, Any], counters: Sequence[str]
) -> ctypes.Array[ctypes.c_char] | None:
    """The image that sets a chip up for these counters, or None if it lacks one of them."""
    if not _call("ConfigAddMetrics", host, *listed(counters)):
        return None
    if not (sized := _call("GetConfigImageSize", host, (c_size_t, 0))):
        return None
    buffer = ctypes.create_string_buffer(sized[-1])
    image = (c_size_t, len(buffer)), (c_void_p, ctypes.addressof(buffer))
    return buffer if _call("GetConfigImage", host, *image) else None


def describe(architecture: str, counter: str) -> str | None:
    """NVIDIA's description of a counter, if CUPTI is here and has one."""
    try:
        return Chip(CHIPS[architecture]).describe(counter) if architecture in CHIPS else None
    except CountersUnavailableError:
        return None
