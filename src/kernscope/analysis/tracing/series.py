"""Devices' figures over time: from counters of kernels, and in sum."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from kernscope.analysis.tracing import counter_plan
from kernscope.analysis.tracing.counters import DERIVED
from kernscope.formats.tracing import vendors
from kernscope.model.recording import Series
from kernscope.model.timeline import Floats, Ints, Timeline
from kernscope.model.tracks import DeviceTrack, device_label


class VendorTrace(Struct, frozen=True, kw_only=True):
    """`timelines` are by process id. One whose process is not known has a key below 0."""

    timelines: dict[int, Timeline]
    series: list[Series]
    warnings: list[str]


def of_vendor(folder: Path, wall_ns: int, window: tuple[int, int] = (0, 2**62)) -> VendorTrace:
    """What rocprofv3 or msprof left in a rank's folder, if it is there, on CLOCK_BOOTTIME.

    It is clipped to `window`, which is on that clock too.
    """
    found = vendors.read(folder, wall_ns, window)
    series, warnings = [], list(found.warnings)
    # In a container msprof may number a device otherwise. It then gets what was asked of them all.
    asked = list(found.asked.values())
    of_all = [name for own in asked[:1] for name in own if all(name in each for each in asked)]
    for device in sorted(
        {n for run in found.counted for n in np.unique(run.workload.device).tolist()}
    ):
        runs = [run for run in found.counted if (run.workload.device == device).any()]
        for name in found.asked.get(device, of_all):
            label, units = device_label(runs[0].workload.gpu.kind, device), runs[0].workload.units
            times, values = _steps(*map(np.concatenate, zip(*_of(runs, device, name), strict=True)))
            if len(times):
                unit = DERIVED[name].unit if name in DERIVED else units.get(name, "")
                series.append(
                    Series(device=label, name=name, unit=unit, times=times, values=values)
                )
            else:
                warnings.append(
                    f"{label}: no kernel has a value of the counter {name}; `kernscope profile` "
                    "says what keeps the device from counting"
                )
    return VendorTrace(timelines=found.timelines, series=series, warnings=warnings)


def _of(
    runs: Sequence[vendors.Counted], device: int, name: str
) -> Iterator[tuple[Ints, Ints, Floats]]:
    for run in runs:
        values = counter_plan.values(run.workload, name)
        rows = (run.workload.device == device) & np.isfinite(values)
        yield run.start[rows], run.end[rows], values[rows]


def _steps(start: Ints, end: Ints, values: Floats) -> tuple[Ints, Floats]:
    """A kernel's value holds until it ends, or the next begins. Between kernels there is none."""
    order = np.argsort(start, kind="stable")
    start, end, values = start[order], end[order], values[order]
    kept = np.ones((len(start), 2), np.bool_)
    kept[:-1, 1] = end[:-1] < start[1:]
    pairs = np.column_stack([values, np.full(len(values), np.nan)])
    return np.column_stack([start, end])[kept], pairs[kept]


def between(series: Series, start: int, end: int) -> Series:
    first = max(int(np.searchsorted(series.times, start, side="right")) - 1, 0)
    last = int(np.searchsorted(series.times, end)) if start < end else first
    times = np.append(np.maximum(series.times[first:last], start), end)
    return structs.replace(series, times=times, values=np.append(series.values[first:last], np.nan))


def summary(by_host: Mapping[str, Sequence[Series]]) -> list[DeviceTrack]:
    """A device is named with its host if there are several.

    Series of one figure, such as those of ranks that share a GPU, make one track.
    """
    groups: dict[tuple[str, str, str], list[Series]] = {}
    hosts = [host for host, own in by_host.items() if own]
    for host in hosts:
        for series in by_host[host]:
            device = f"{host} {series.device}" if len(hosts) > 1 else series.device
            groups.setdefault((device, series.name, series.unit), []).append(series)
    tracks = []
    for (device, name, unit), parts in groups.items():
        values = np.concatenate([part.values[:-1] for part in parts])
        lengths = np.concatenate([np.diff(part.times) for part in parts]).astype(np.float64)
        if (held := np.isfinite(values) & (lengths > 0)).any():
            values, total = values[held], lengths[held].sum()
            least, most = float(values.min()), float(values.max())
            mean = float(np.clip((values * (lengths[held] / total)).sum(), least, most))
            tracks.append(
                DeviceTrack(
                    device=device,
                    name=name,
                    unit=unit,
                    mean=mean,
                    least=least,
                    most=most,
                    duration_us=float(total) / 1e3,
                )
            )
    return tracks
