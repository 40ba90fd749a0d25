"""Logging the devices' sensors and counters beside a program. One rank watches each device."""

import contextlib
import fcntl
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kernscope.analysis.tracing import counters
from kernscope.collect.tracing.clock import now, wall_ns
from kernscope.collect.tracing.pm_sampling_parent import ENDING_SECONDS, CounterWatcher, Job
from kernscope.formats.tracing.series_file import Writer, identity
from kernscope.hardware import devices, sensors
from kernscope.model.device import Device
from kernscope.model.errors import MachineError
from kernscope.model.trace_settings import TraceSettings

# A track's name, its unit and its field of `sensors.State`.
_SENSORS = (
    ("Use", "%", "busy_pct"),
    ("Power", "W", "power_watts"),
    ("Memory in use", "bytes", "used_bytes"),
    ("Temperature", "°C", "temperature_c"),
    ("Clock", "MHz", "gpu_clock_mhz"),
)
STARTING_SECONDS, _CLAIMING_SECONDS = 30, 0.1
_NPU_SECONDS = 1.0


@contextlib.contextmanager
def watch(records: Path, settings: TraceSettings, window: tuple[int, int]) -> Iterator[list[str]]:
    """Gives a list, which holds the warnings once this ends. `window` counts from 1970.

    With counters, entering waits until they are being sampled.
    """
    warnings: list[str] = []
    wanted = settings.sensors or settings.counters
    found = list(devices.visible(devices.accelerators())) if wanted else []
    warnings += counters.beyond(settings.counters, len(found))
    shift = -wall_ns()
    watcher = _Watcher(records, settings, (window[0] + shift, window[1] + shift), warnings)
    try:
        if found and settings.sensors:
            watcher.start("sensors", lambda: watcher.sense(list(dict.fromkeys(found))))
        asked = {d: counters.asked_of(settings.counters, at) for at, d in enumerate(found)}
        if asked := {gpu: names for gpu, names in asked.items() if names and gpu.kind == "cuda"}:
            watcher.start("counters", lambda: watcher.count(asked))
            watcher.counting.wait(STARTING_SECONDS)
        yield warnings
    finally:
        watcher.end()


class _Watcher:
    """`window` is on CLOCK_BOOTTIME. Each job has a thread, so a slow one holds up no other."""

    def __init__(
        self, records: Path, settings: TraceSettings, window: tuple[int, int], warnings: list[str]
    ) -> None:
        self._records, self._settings, self._window = records, settings, window
        self._warnings = warnings
        self._threads: list[threading.Thread] = []
        self._ended = threading.Event()
        self.counting = threading.Event()

    def start(self, what: str, job: Callable[[], None]) -> None:
        def run() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                job()
            except Exception as error:  # whatever a driver raises, it costs only these tracks
                plain = isinstance(error, (MachineError, OSError))
                said = error if plain else f"{error}; run `kernscope doctor`"
                self._warnings.append(f"the devices' {what} are missing: {said}")

        self._threads.append(threading.Thread(target=run, name=what, daemon=True))
        self._threads[-1].start()

    def end(self) -> None:
        self._ended.set()
        for thread in self._threads:
            thread.join(2 * ENDING_SECONDS)
            if thread.is_alive():
                self._warnings.append(
                    f"the driver stopped answering, so the devices' {thread.name} end early; "
                    "check its log with `dmesg`"
                )

    def sense(self, found: Sequence[Device]) -> None:
        since, until = self._window
        period = 1 / self._settings.sensor_hz
        if any(device.kind == "npu" for device in found):
            period = max(period, _NPU_SECONDS)
        if self._wait((since - now()) / 1e9):
            return
        units = {name: unit for name, unit, _ in _SENSORS}
        own: dict[Device, tuple[Writer, Callable[[], list[sensors.State]]]] = {}
        with contextlib.ExitStack() as stack:
            while (began := now()) < until:
                for device in found:
                    if device not in own and self._claim(device, "sensors", stack) is not None:
                        read = stack.enter_context(sensors.watching([device], often=True))
                        writer = Writer(self._records, device, units, self._settings.buffer_bytes)
                        stack.callback(self._close, writer)
                        own[device] = writer, read
                npus = sensors.npus() if any(device.kind == "npu" for device in own) else []
                for device, (writer, read) in own.items():
                    states = npus[device.index :] if device.kind == "npu" else read()
                    if states and (moment := now()) < until:
                        writer.add([(moment, _figures(states[0]))])
                if self._wait(period - (now() - began) / 1e9):
                    break

    def count(self, asked: dict[Device, list[str]]) -> None:
        own: dict[Device, CounterWatcher] = {}
        with contextlib.ExitStack() as stack:
            stack.callback(self.counting.set)
            try:
                while now() < self._window[1]:
                    for gpu in [gpu for gpu in asked if gpu not in own]:
                        if (claim := self._claim(gpu, "counters", stack)) is not None:
                            own[gpu] = CounterWatcher(self._job(gpu, asked[gpu]), claim)
                    if not self.counting.is_set():
                        deadline = time.monotonic() + STARTING_SECONDS
                        for child in own.values():
                            child.wait_until_ready(deadline)
                        self.counting.set()
                    if self._wait(_CLAIMING_SECONDS if len(own) < len(asked) else math.inf):
                        break
            finally:
                for child in own.values():
                    child.stop()
                deadline = time.monotonic() + ENDING_SECONDS
                for child in own.values():
                    self._warnings += child.end(deadline)

    def _job(self, gpu: Device, names: list[str]) -> Job:
        return Job(
            device=gpu,
            names=names,
            hertz=self._settings.counter_hz,
            records=str(self._records.absolute()),
            window=self._window,
            limit=self._settings.buffer_bytes,
        )

    def _close(self, writer: Writer) -> None:
        writer.close(min(now(), self._window[1]))
        self._warnings += writer.warnings("the sensors")

    def _claim(self, device: Device, what: str, stack: contextlib.ExitStack) -> int | None:
        """A file that is locked until `stack` closes, or None if another rank has the device.

        On a file system without locks the rank that made the file has it, for good.
        """
        path = self._records / f".{socket.gethostname()}-{identity(device)}.{what}"
        try:
            descriptor, ours = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
        except FileExistsError:
            descriptor, ours = os.open(path, os.O_RDWR), False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        except OSError as error:
            ours = ours and not isinstance(error, BlockingIOError)
        if not ours:
            os.close(descriptor)
            return None
        stack.callback(os.close, descriptor)
        return descriptor

    def _wait(self, seconds: float) -> bool:
        """Whether the program has ended."""
        return self._ended.wait(min(max(seconds, 0), threading.TIMEOUT_MAX))


def _figures(state: sensors.State) -> list[float]:
    values = (getattr(state, field) for _, _, field in _SENSORS)
    return [math.nan if value is None else value for value in values]
