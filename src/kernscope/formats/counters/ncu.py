"""Nsight Compute's reports and CSV files, as a workload."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kernscope.formats.counters import ncu_csv, ncu_rep
from kernscope.formats.counters.ncu_csv import Page
from kernscope.formats.traces import blocks
from kernscope.model.errors import UsageError
from kernscope.model.profile import Gpu
from kernscope.model.timeline import Floats
from kernscope.model.workload import Workload, numbered

_ATTRIBUTE = "device__attribute_"
# The device's constants, and sums over the points of the occupancy charts.
_NO_COUNTERS = (_ATTRIBUTE, "derived__pct_occupancy_per_", "launch__occupancy_per_")
# A fact, the device attribute that gives it, and the factor between them.
_FACTS = (
    ("units", "multiprocessor_count", 1),
    ("clock_mhz", "clock_rate", 1e-3),
    ("memory_bytes", "total_memory", 1),
    ("waves_per_unit", "max_warps_per_multiprocessor", 1),
    ("blocks_per_unit", "max_blocks_per_multiprocessor", 1),
    ("registers_per_unit", "max_registers_per_multiprocessor", 1),
    ("shared_per_unit", "max_shared_memory_per_multiprocessor", 1),
    ("shared_reserved", "reserved_shared_memory_per_block", 1),
    ("l2_bytes", "l2_cache_size", 1),
)
_WARP = 32
# The full set has this counter only behind the name of a unit, as in SM_B.TriageCompute.
_L1_SECTORS = "l1tex__t_sectors.sum"
# Under this share of the memory's peak, two decimals are too few to work the peak out.
_TELLING_PERCENT = 10
_TIMES = (
    "times are ncu's own: by default it empties the caches before a launch and fixes the clocks, "
    "so they differ from those of an ordinary run"
)


def holds(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        if ncu_rep.is_report(path):
            return True
        head = blocks.head(path).decode(errors="replace")
    except (OSError, UsageError):
        return False
    if re.search(r"^==(PROF|ERROR)== ", head, re.MULTILINE):
        return True
    return any(map(ncu_csv.is_header, head.splitlines()))


def read(path: Path) -> Workload:
    page = ncu_rep.read(path) if ncu_rep.is_report(path) else ncu_csv.read(path)
    counters = {k: v for k, v in page.columns.items() if not k.startswith(_NO_COUNTERS)}
    units = {name: page.units[name] for name in counters}
    for alias in [name for name in counters if name.endswith(f".{_L1_SECTORS}")]:
        counters.setdefault(_L1_SECTORS, counters[alias])
    names, kernel = numbered(_cells(page, "kernel name"))
    processes = zip(_cells(page, "host name"), _cells(page, "process id"), strict=True)
    ids = np.array([int(cell[:18]) for cell in _cells(page, "id")], np.int64)
    device = _first(_numbers(_cells(page, "device")), _column(page, f"{_ATTRIBUTE}device_index"))
    launch = _launch_columns(page)
    return Workload(
        gpu=_gpu(page),
        source="ncu",
        names=names,
        kernel=kernel,
        dispatch=ids if (np.diff(ids) > 0).all() else np.arange(len(ids)),
        process=numbered(["\0".join(pair) for pair in processes])[1],
        device=np.nan_to_num(device).astype(np.int64),
        columns=launch | counters,
        units=units,
        warnings=(*page.warnings, *_doubts(page, launch)),
    )


def _doubts(page: Page, launch: dict[str, Floats]) -> Iterable[str]:
    if "duration" in launch:
        yield _TIMES
    else:
        yield "the file has no times, and so no rates; add gpu__time_duration.sum to ncu's metrics"
    kinds = page.devices or list(dict.fromkeys(_cells(page, "cc")))
    if len(kinds) > 1:
        yield f"the launches ran on unlike GPUs ({', '.join(kinds)}); peaks are the first one's"


def _cells(page: Page, key: str) -> list[str]:
    return [launch.get(key, "") for launch in page.launches]


def _column(page: Page, name: str) -> Floats:
    return page.columns.get(name, np.full(len(page.launches), np.nan))


def _numbers(cells: Iterable[str]) -> Floats:
    return np.array([float(c) if re.fullmatch(r"[0-9]{1,15}", c) else np.nan for c in cells])


def _first(values: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(values), otherwise, values)


def _launch_columns(page: Page) -> dict[str, Floats]:
    """There is no `scratch_bytes`: launch__stack_size is the context's limit, not the kernel's."""
    shared = "launch__shared_mem_per_block"
    columns = {
        "duration": _column(page, "gpu__time_duration.sum"),
        "registers": _column(page, "launch__registers_per_thread"),
        "shared_bytes": np.round(
            _column(page, f"{shared}_static") + _column(page, f"{shared}_dynamic")
        ),
    }
    for stem, size in (("grid", "blocks"), ("block", "threads")):
        sides = [[*re.findall(r"\d+", cell), "", "", ""] for cell in _cells(page, f"{stem} size")]
        for at, axis in enumerate("xyz"):
            columns[f"{stem}_{axis}"] = _first(
                _numbers(side[at] if len(side) == 6 else "" for side in sides),
                _column(page, f"launch__{stem}_dim_{axis}"),
            )
        product = np.prod([columns[f"{stem}_{axis}"] for axis in "xyz"], axis=0)
        columns[size] = _first(product, _column(page, f"launch__{stem}_size"))
    return {name: values for name, values in columns.items() if not np.isnan(values).all()}


def _gpu(page: Page) -> Gpu:
    def attribute(name: str) -> float:
        return float(_column(page, _ATTRIBUTE + name)[0])

    facts = {fact: attribute(name) * factor for fact, name, factor in _FACTS}
    # Two transfers a clock, of a bus whose width is in bits; the clock is in kHz.
    facts["memory_gbps"] = attribute("memory_clock_rate") * attribute("global_memory_bus_width")
    facts["memory_gbps"] *= 2 / 8 / 1e6
    known = {k: v for each in (_implied(page), facts) for k, v in each.items() if np.isfinite(v)}
    major, minor = (attribute(f"compute_capability_{part}") for part in ("major", "minor"))
    written = page.launches[0].get("cc", "") if np.isnan(major + minor) else f"{major:g}.{minor:g}"
    capability = re.fullmatch(r"(\d+)(?:[.,](\d)0*)?", written)
    return Gpu(
        kind="cuda",
        name=next(iter(page.devices), "") or "NVIDIA GPU",
        architecture=f"sm_{capability[1]}{capability[2] or 0}" if capability else "",
        facts=known | {"wave_size": _WARP},
    )


def _implied(page: Page) -> dict[str, float]:
    """What the details page, which has no device attributes, shows of the device."""
    busy = _column(page, "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed")
    warps = _column(page, "sm__maximum_warps_avg_per_active_cycle")
    with np.errstate(all="ignore"):
        peaks = _column(page, "dram__bytes.sum.per_second") / 1e7 / busy
        most_warps = np.round(100 * warps / _column(page, "sm__maximum_warps_per_active_cycle_pct"))
    implied = {
        "units": _column(page, "launch__sm_count"),
        "blocks_per_unit": _column(page, "launch__occupancy_limit_blocks"),
        "waves_per_unit": most_warps,
        "shared_reserved": 128
        * np.round(_column(page, "launch__shared_mem_per_block_driver") / 128),
        "memory_gbps": np.where(busy >= _TELLING_PERCENT, np.round(peaks), np.nan),
    }
    return {fact: float(np.fmax.reduce(values)) for fact, values in implied.items()}
