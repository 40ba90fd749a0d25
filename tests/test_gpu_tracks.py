"""Sensors and counters on a real GPU, against a load that is known."""

import socket
import time

import numpy as np
import pytest

from kernscope.analysis.tracing.counters import DERIVED
from kernscope.analysis.tracing.series import summary
from kernscope.collect.tracing import watching
from kernscope.collect.tracing.clock import now
from kernscope.formats.tracing import series
from kernscope.model.trace_settings import TraceSettings

pytestmark = pytest.mark.gpu

GIB, MS = 1 << 30, 10**6
READS = "dram__bytes_read.sum.per_second"
# torch adds with blocks of four warps, and a thread takes between 1 and 16 elements.
FEWEST_ELEMENTS, MOST_ELEMENTS = 32, 32 * 16


def between(track, start, end):
    """Its values every 0.1 ms."""
    rows = np.searchsorted(track.times, np.arange(start, end, MS // 10), "right") - 1
    return np.where(rows < 0, np.nan, track.values[rows])


def busy(tensor, seconds):
    """Adds 1 again and again. Gives the start, the end and how often."""
    import torch

    start, calls = now(), 0
    while now() < start + seconds * 1e9:
        for _ in range(50):
            tensor.add_(1)
        calls += 50
        torch.cuda.synchronize()
    return start, now(), calls


def test_tracks_follow_a_known_load(tmp_path):
    import torch

    small = torch.zeros(1 << 20, device="cuda")
    busy(small, 0.01)
    settings = TraceSettings(counters=(*DERIVED, READS, "no_such_counter"))
    asked = now()
    with watching.watch(tmp_path, settings, settings.window(time.time_ns())) as warnings:
        began = now()
        time.sleep(1.2)
        idle = began + 100 * MS, now()
        large = torch.empty(GIB, device="cuda")
        time.sleep(0.3)
        start, end, calls = busy(large, 1.5)
        time.sleep(0.3)
        cached = busy(small, 0.2)[:2]
        time.sleep(0.1)
        leaving = now()
    print(f"starting took {(began - asked) / MS:.0f} ms, ending {(now() - leaving) / MS:.0f} ms")
    print(*warnings, sep="\n")
    by_host = series.read(tmp_path)
    print(*summary(by_host), sep="\n")
    own = by_host[socket.gethostname()]
    tracks = {track.name: track for track in own if track.device == own[0].device}

    def mean(name, *span):
        values = between(tracks[name], *span)
        return values[np.isfinite(values)].mean() if np.isfinite(values).any() else np.nan

    for name, track in tracks.items():
        means = [f"{mean(name, *span):.4g}" for span in (idle, (start, end), cached)]
        known = np.isfinite(between(track, start, end)).mean()
        first = (track.times[0] - began) / MS
        print(f"{name}: idle, busy, cached {means}; known {known:.1%}; first at {first:.0f} ms")

    assert mean("Use", idle[1] - 100 * MS, idle[1]) < 20 < 80 < mean("Use", end - 300 * MS, end)
    assert mean("Power", end - 300 * MS, end) > mean("Power", *idle) + 30
    grown = mean("Memory in use", start, end) - mean("Memory in use", *idle)
    assert grown == pytest.approx(4 * GIB, rel=0.05)

    assert len(warnings) == 1 and "no_such_counter" in warnings[0]
    around = between(tracks["GPUBusy"], start - 200 * MS, end + 200 * MS)
    working = np.flatnonzero(around > 50) / 10 - 200
    print(f"GPUBusy rises {working[0]:.1f} ms after the first launch")
    print(f"and falls {working[-1] - (end - start) / MS:.1f} ms after the last kernel")
    assert abs(working[0]) < 5 and abs(working[-1] - (end - start) / MS) < 5
    assert np.isfinite(around).mean() > 0.97
    assert mean("GPUBusy", *idle) < 5 < 90 < mean("GPUBusy", start, end)
    for name in ("VALUBusy", "MemUnitBusy"):
        assert mean(name, *idle) < 0.5 < 1 < mean(name, start, end) <= 100
    seconds = (end - start) / 1e9
    assert mean(READS, start, end) * seconds == pytest.approx(calls * 4 * GIB, rel=0.1)
    elements = calls * GIB / (mean("Wavefronts", start, end) * seconds)
    print(f"{elements:.1f} elements a warp")
    assert 0.95 * FEWEST_ELEMENTS < elements < 1.05 * MOST_ELEMENTS
    assert np.log2(elements) == pytest.approx(round(np.log2(elements)), abs=0.07)
    assert mean("L2CacheHit", start, end) + 10 < mean("L2CacheHit", *cached) <= 101
