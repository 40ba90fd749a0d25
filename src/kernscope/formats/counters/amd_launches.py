"""Dispatches and their counters, from any of AMD's profilers, as a workload."""

import array
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from kernscope.model.profile import Gpu
from kernscope.model.timeline import Floats
from kernscope.model.workload import Workload, numbered

UNKNOWN_GPU = Gpu(kind="rocm", name="AMD GPU", architecture="")
# What `Launch.sizes` holds. AMD gives a grid in threads; a kernel trace alone has the axes.
SIZES = (
    "work_items", "threads", "shared_bytes", "scratch_bytes", "registers", "accumulators",
    "scalar_registers", *(f"{whole}_{axis}" for whole in ("grid", "block") for axis in "xyz"),
)  # fmt: skip
CHANNEL = re.compile(r"(\w+)\[([0-9]+)\]")

_PER_INSTANCE = re.compile(r"(TCC|TCP|TA|TD|GL2C)_[A-Z0-9_]+")
_ONE_REGISTER_FILE = ("gfx90a", "gfx940", "gfx941", "gfx942", "gfx950")
_TURNS = (
    "no dispatch has all the counters, as when they take turns (multiplexing); a metric is of the "
    "dispatches that have all of its own, so record whole passes for the rest"
)


class Launch(NamedTuple):
    """A dispatch in one run. Times are in ns, and what is not known is NaN."""

    name: str
    dispatch: int
    process: int
    device: int
    start: float
    duration: float
    sizes: Sequence[float]


def workload_of(launches: Sequence[Launch], counters: Mapping[str, Floats]) -> Workload:
    """The rows in the given order. The counter `X[N]` is the sum of X's N channels."""
    sizes = np.full((len(launches), len(SIZES)), np.nan)
    for row, launch in zip(sizes, launches, strict=True):
        row[: len(launch.sizes)] = launch.sizes
    columns = dict(zip(SIZES, sizes.T, strict=True))
    items, threads = columns.pop("work_items"), columns["threads"]
    with np.errstate(all="ignore"):
        for axis in "xyz":
            columns[f"grid_{axis}"] = np.ceil(columns[f"grid_{axis}"] / columns[f"block_{axis}"])
        columns["blocks"] = np.ceil(items / threads)
    columns["start"] = np.array([launch.start for launch in launches], np.float64)
    columns["duration"] = np.array([launch.duration for launch in launches], np.float64)
    columns = {name: np.where(np.isinf(v), np.nan, v) for name, v in columns.items()}
    names, kernel = numbered([launch.name for launch in launches])
    ids = np.array([launch[1:4] for launch in launches], np.int64).reshape(-1, 3)
    return Workload(
        gpu=UNKNOWN_GPU,
        source="rocprofv3",
        names=names,
        kernel=kernel,
        dispatch=ids[:, 0],
        process=ids[:, 1],
        device=ids[:, 2],
        columns={n: v for n, v in {**columns, **counters}.items() if not np.isnan(v).all()},
    )


def span(start: float, end: float) -> tuple[float, float]:
    """The start and the duration. Profilers write zeros for a time that they did not get."""
    return (float(start), float(end - start)) if 0 < start < end else (math.nan, math.nan)


class Tally:
    """Collects records that each hold one counter of one launch."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self._cells: dict[str, tuple[array.array[int], array.array[float]]] = defaultdict(
            lambda: (array.array("q"), array.array("d"))
        )

    def launch(self, launch: Launch) -> int:
        self.launches.append(launch)
        return len(self.launches) - 1

    def add(self, launch: int, counter: str, value: float) -> None:
        rows, values = self._cells[counter]
        values.append(value)
        rows.append(launch)

    def records(self) -> list[int]:
        """How many each launch has."""
        rows = np.concatenate([rows for rows, _ in self._cells.values()])
        counts: list[int] = np.bincount(rows, minlength=len(self.launches)).tolist()
        return counts

    def workload(self) -> Workload:
        channels: dict[str, list[str]] = defaultdict(list)
        columns = {}
        for name in self._cells:
            if match := CHANNEL.fullmatch(name):
                channels[match[1]].append(name)
            else:
                columns[name] = self._column(name)
        for stem, names in channels.items():
            if f"{stem}_sum" not in columns:
                columns[f"{stem}[{len(names)}]"] = sum(
                    map(self._column, names[1:]), self._column(names[0])
                )
        return workload_of(self.launches, columns)

    def _column(self, name: str) -> Floats:
        column = np.full(len(self.launches), np.nan)
        rows, values = self._cells[name]
        column[np.array(rows, np.int64)] = values
        return column


def finished(workload: Workload, gpu: Gpu, warnings: Sequence[str]) -> Workload:
    """With its device, and with each counter of many instances under the name of its sum."""
    columns = {name: v for name, v in workload.columns.items() if not CHANNEL.fullmatch(name)}
    for name, values in workload.columns.items():
        match = CHANNEL.fullmatch(name)
        if match and int(match[2]) >= gpu.facts.get("l2_channels", math.inf):
            columns.setdefault(f"{match[1]}_sum", values)
        elif _PER_INSTANCE.fullmatch(name):
            columns.setdefault(f"{name}_sum", values)
    if gpu.architecture == "gfx908":  # rocprofv3 renamed these
        columns = {name.replace("TCC_EA0_", "TCC_EA_"): v for name, v in columns.items()}
    if workload.counters():
        columns.pop("start", None)
    if _took_turns(workload):
        warnings = [*warnings, _TURNS]
    whole = structs.replace(
        workload,
        gpu=gpu,
        columns=columns,
        units={name: "KiB" for name in ("FETCH_SIZE", "WRITE_SIZE") if name in columns},
        warnings=tuple(dict.fromkeys((*workload.warnings, *warnings))),
    )
    return _with_true_registers(whole)


def _took_turns(workload: Workload) -> bool:
    known = [~np.isnan(workload.columns[name]) for name in workload.counters()]
    known = [rows for rows in known if rows.any()]
    return bool(known) and not np.all(known, axis=0).any()


def _with_true_registers(workload: Workload) -> Workload:
    """Some profilers write 0 for all AGPRs, and on gfx950 half of both kinds as the VGPRs.

    The two kinds together are a multiple of 8, so any other number gives that away.
    """
    gpu, registers = workload.gpu, workload.column("registers")
    zeros = "accumulators" in workload.columns and not np.nansum(workload.columns["accumulators"])
    if not zeros or gpu.architecture not in _ONE_REGISTER_FILE:
        return workload
    is_short = bool(np.nansum(registers % 8))
    if gpu.architecture != "gfx950":
        if not is_short:
            return workload
        warning = "the profiler wrote 0 for all AGPRs, so the registers a thread are not known"
    elif is_short:
        gpu = structs.replace(gpu, facts=gpu.facts | {"register_scale": 2.0})
        warning = (
            "this profiler gives half of a gfx950 kernel's registers as its VGPRs, and no AGPRs; "
            "launch.registers and the occupancy use the whole"
        )
    else:
        warning = (
            "the registers a thread are left out: older profilers give half of them on gfx950, "
            "and these kernels do not show whether this one does"
        )
    columns = {name: v for name, v in workload.columns.items() if name != "accumulators"}
    return structs.replace(
        workload, gpu=gpu, columns=columns, warnings=(*workload.warnings, warning)
    )
