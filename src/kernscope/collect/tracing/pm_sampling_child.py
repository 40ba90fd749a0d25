"""The process that logs one NVIDIA GPU's counters, until the other end of its socket closes.

It sends an empty line once the program may start, and a line for each warning.
"""

import contextlib
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from kernscope.analysis.tracing import counter_plan
from kernscope.analysis.tracing.counters import DERIVED
from kernscope.collect.counters.base import CountersUnavailableError
from kernscope.collect.tracing import pm_sampling
from kernscope.collect.tracing.clock import now, wall_ns
from kernscope.collect.tracing.pm_sampling import Sample
from kernscope.collect.tracing.pm_sampling_parent import ENDING_SECONDS, Job
from kernscope.formats.tracing.series_file import Writer
from kernscope.model.profile import Gpu
from kernscope.model.tracks import device_label
from kernscope.model.workload import Workload

_READING_SECONDS = 0.1
_SAME_CLOCK_NS = 10**8
_LISTING = "`ncu --query-metrics-collection pmsampling` lists names, which need an end such as .sum"


def main(descriptor: str, job_text: str) -> None:
    job, ended = msgspec.json.decode(job_text, type=Job), threading.Event()
    label = device_label(job.device.kind, job.device.index)
    line = socket.socket(fileno=int(descriptor))

    def send(text: str) -> None:
        with contextlib.suppress(OSError):
            line.sendall(f"{label}: {text}\n".encode(errors="replace") if text else b"\n")

    def end_with_parent() -> None:
        with contextlib.suppress(OSError):
            line.recv(1)
        ended.set()
        time.sleep(ENDING_SECONDS)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        _sample(job, ended, send)
    except (CountersUnavailableError, OSError) as error:
        send(f"counters are missing: {error}")


def _sample(job: Job, ended: threading.Event, send: Callable[[str], None]) -> None:
    chip = pm_sampling.open_chip()
    plan = counter_plan.one_pass(
        "cuda",
        job.names,
        lambda counter: chip.passes([counter]) is not None,
        lambda counters: chip.passes(counters) == 1,
        _LISTING,
    )
    for warning in plan.warnings:
        send(warning)
    if not plan.names:
        return
    units = {
        name: DERIVED[name].unit if name in DERIVED else chip.unit(name) for name in plan.names
    }
    units = {name: "%" if unit == "percent" else unit for name, unit in units.items()}
    since, until = job.window
    with contextlib.closing(pm_sampling.Sampler(chip, plan.counters, job.hertz)) as sampler:
        if (early := (since - now()) / 1e9 - _READING_SECONDS) > 0:
            send("")
            if ended.wait(min(early, threading.TIMEOUT_MAX)):
                return
        writer = Writer(Path(job.records), job.device, units, job.limit)
        sampler.start()
        rows = _Rows(plan, job.window, send)
        send("")
        running = True
        while running:
            if ended.wait(_READING_SECONDS) or now() > until:
                sampler.stop()
                running = False
            for batch in sampler.batches():
                writer.add(rows.of(batch))
    writer.close(rows.end or now())
    for warning in writer.warnings("the counters"):
        send(warning)


class _Rows:
    """Samples as the file has them: on our clock, inside the window, and with NaN between."""

    def __init__(
        self, plan: counter_plan.Plan, window: tuple[int, int], send: Callable[[str], None]
    ) -> None:
        self._plan, self._window, self._send = plan, window, send
        self._started = now()
        self._shift: int | None = None
        self.end = 0

    def of(self, batch: Sequence[Sample]) -> Iterator[tuple[int, Sequence[float]]]:
        if self._shift is None:
            if not batch:
                return
            # The first sample has no true start, and its counts are from no known time.
            self._shift, batch = self._clock_shift(batch[0].end), batch[1:]
        batch = [sample for sample in batch if 0 < sample.start < sample.end]
        for sample, values in zip(batch, self._values(batch), strict=True):
            start = max(sample.start + self._shift, self._window[0], self.end)
            end = min(sample.end + self._shift, self._window[1])
            if start < end:
                if 0 < self.end < start:
                    yield self.end, [math.nan] * len(values)
                yield start, values
                self.end = end

    def _clock_shift(self, first: int) -> int:
        """CUPTI's times count from 1970. If the first cannot, it is put where sampling began."""
        shift = -wall_ns()
        if self._started - _SAME_CLOCK_NS <= first + shift <= now() + _SAME_CLOCK_NS:
            return shift
        self._send(
            "CUPTI's samples are not on the host's clock, so the counters are placed by the time "
            "at which sampling began, and may be a sample or two early"
        )
        return self._started - first

    def _values(self, batch: Sequence[Sample]) -> list[list[float]]:
        counters, zeros = self._plan.counters, np.zeros(len(batch), np.int64)
        table = np.array([sample.values for sample in batch]).reshape(-1, len(counters))
        lengths = np.array([sample.end - sample.start for sample in batch], np.float64)
        workload = Workload(
            gpu=Gpu(kind="cuda", name="", architecture=""),
            source="CUPTI",
            names=("",),
            kernel=zeros,
            dispatch=zeros,
            process=zeros,
            device=zeros,
            columns={"T": lengths, **dict(zip(counters, table.T, strict=True))},
        )
        columns = [counter_plan.values(workload, name) for name in self._plan.names]
        found: list[list[float]] = np.array(columns).T.tolist()
        return found
