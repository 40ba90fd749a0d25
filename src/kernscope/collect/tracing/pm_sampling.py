"""NVIDIA's counters over time, by CUPTI's PM sampling: of a whole GPU, whoever runs on it.

The fields are those of cupti_pmsampling.h, after the two that every structure begins with.
"""

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from kernscope.collect.counters import cupti_host
from kernscope.collect.counters.base import CountersUnavailableError
from kernscope.collect.counters.nvidia import explained

_FIRST_DEVICE = c_size_t, 0
_HARDWARE_BYTES, _SAMPLES_AT_ONCE = 128 << 20, 1024
_BY_CYCLES, _BY_TIME = 0, 1
# These chips count an interval in cycles of a clock that varies, at about this rate.
_WITHOUT_TIMER, _CYCLES_A_SECOND = ("TU", "GA100"), 1.2e9
_KEEP_OLDEST, _IMAGE_FULL, _OUT_OF_MEMORY = 0, 1, 8


class Sample(NamedTuple):
    """Times are CUPTI's, in nanoseconds."""

    start: int
    end: int
    values: list[float]


def open_chip() -> cupti_host.Chip:
    """That of the first GPU that this process sees. No context is made on it."""
    cupti_host.library()
    if status := ctypes.CDLL("libcuda.so.1").cuInit(0):
        raise CountersUnavailableError(f"CUDA did not start (error {status}); check `nvidia-smi`")
    _call("ProfilerInitialize")
    name = _call("DeviceGetChipName", _FIRST_DEVICE, (c_char_p, None))[-1].decode()
    asking = "PmSamplingGetCounterAvailability", _FIRST_DEVICE
    image = ctypes.create_string_buffer(_call(*asking, (c_size_t, 0), (c_void_p, None))[1])
    _call(*asking, (c_size_t, len(image)), (c_void_p, ctypes.addressof(image)))
    return cupti_host.Chip(name, sampled=True, available=image.raw or None)


class Sampler:
    """The counters must fit one pass. Methods raise CountersUnavailableError."""

    def __init__(self, chip: cupti_host.Chip, counters: Sequence[str], hertz: float) -> None:
        self._host, self._names = chip.host(), cupti_host.listed(counters)
        self._values = (ctypes.c_double * len(counters))()
        self._config = config = cupti_host.configuration(self._host, counters)
        if config is None:
            raise CountersUnavailableError("CUPTI cannot sample these together; ask for fewer")
        self._object = c_void_p, _call("PmSamplingEnable", _FIRST_DEVICE, (c_void_p, None))[-1]
        by_cycles = chip.name.startswith(_WITHOUT_TIMER)
        self._own(
            "SetConfig",
            (c_size_t, len(config)),
            (c_void_p, ctypes.addressof(config)),
            (c_size_t, _HARDWARE_BYTES),
            (c_uint64, round((_CYCLES_A_SECOND if by_cycles else 1e9) / hertz)),
            (c_int, _BY_CYCLES if by_cycles else _BY_TIME),
            (c_int, _KEEP_OLDEST),
        )
        room = (c_uint32, _SAMPLES_AT_ONCE), (c_size_t, 0)
        size = self._own("GetCounterDataSize", *self._names, *room)[-1]
        self._buffer = ctypes.create_string_buffer(size)
        self._image = (c_void_p, ctypes.addressof(self._buffer)), (c_size_t, size)
        self._clear()

    def start(self) -> None:
        self._own("Start")

    def stop(self) -> None:
        self._own("Stop")

    def close(self) -> None:
        self._own("Disable")

    def batches(self) -> Iterator[list[Sample]]:
        """What the GPU has sampled since the last call."""
        reason = _IMAGE_FULL
        while reason == _IMAGE_FULL:
            function, results = "PmSamplingDecodeData", ((c_int, 0), (c_uint8, 0))
            status, (*_, reason, overflow) = cupti_host.invoke(
                f"cupti{function}", self._object, *self._image, *results
            )
            if status == _OUT_OF_MEMORY or overflow:
                raise CountersUnavailableError(
                    "the GPU made samples faster than they were read; lower the counters' rate"
                )
            _check(function, status)
            counts = _call("PmSamplingGetCounterDataInfo", *self._image, *[(c_size_t, 0)] * 3)
            batch = [self._sample(index) for index in range(counts[-1])]
            self._clear()
            yield batch

    def _sample(self, index: int) -> Sample:
        place = *self._image, (c_size_t, index)
        *_, start, end = self._own("CounterDataGetSampleInfo", *place, *[(c_uint64, 0)] * 2)
        values = c_void_p, ctypes.addressof(self._values)
        _call("ProfilerHostEvaluateToGpuValues", self._host, *place, *self._names, values)
        return Sample(start, end, list(self._values))

    def _clear(self) -> None:
        self._own("CounterDataImageInitialize", *reversed(self._image))

    def _own(self, name: str, *fields: tuple[Any, Any]) -> list[Any]:
        return _call(f"PmSampling{name}", self._object, *fields)


def _call(name: str, *fields: tuple[Any, Any]) -> list[Any]:
    status, values = cupti_host.invoke(f"cupti{name}", *fields)
    _check(name, status)
    return values


def _check(name: str, status: int) -> None:
    if status:
        text = c_char_p()
        cupti_host.library().cuptiGetResultString(status, ctypes.byref(text))
        said = text.value.decode() if text.value else f"error {status}"
        raise CountersUnavailableError(explained(f"cupti{name} {said}"))
