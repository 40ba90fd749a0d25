"""The workloads of rocprof-compute and of Omniperf, as `profile` leaves them."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.formats.counters import amd_passes, amd_system
from kernscope.formats.counters.amd_launches import Tally
from kernscope.formats.counters.amd_tables import DispatchTable, top_of
from kernscope.model.errors import UsageError
from kernscope.model.matching import count_distinct
from kernscope.model.workload import Workload

_JOINED = re.compile(r"pmc_perf\.csv(\.gz)?")
_PASS = re.compile(r"(results_)?(pmc_perf_\w+|SQC?_\w*LEVEL\w*)\.csv(\.gz)?")
_LEVEL = re.compile(r"(SQC?_\w*LEVEL\w*?)(_ACCUM)?\.csv")
_HEADER = (rb"(?i)kernel.?name", rb"(?i)gpu.?id", rb"(?i)counter.?name|\b(SQ|TCC|TCP|GRBM)_")
_HEADER_BYTES = 1 << 13


def holds(path: Path) -> bool:
    try:
        if path.is_dir():
            return (path / "sysinfo.csv").is_file() or bool(_named(path, _JOINED))
    except OSError:
        return False
    top = top_of(path)[:_HEADER_BYTES]
    if path.suffix == ".json" or top.startswith(b"SQLite"):
        return False
    lines = top.splitlines()
    return any(all(re.search(word, line) for word in _HEADER) for line in lines)


def read(path: Path) -> Workload:
    """`path` is the folder that is named for the GPU, or its pmc_perf.csv."""
    folder = path if path.is_dir() else path.parent
    try:
        passes = _named(folder, _PASS)
        tables = (_named(folder, _JOINED) or passes) if path.is_dir() else [path]
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    if not tables:
        raise UsageError(
            f"{folder} has no pmc_perf.csv and no results_pmc_perf_*.csv, so no counters; run "
            "`rocprof-compute profile` to its end, and copy the whole folder"
        )
    workload = _read_tables(tables)
    if not len(workload):
        raise UsageError(
            f"{tables[0]} has no dispatches; profile a program that launches kernels, and check "
            "the kernel and dispatch filters"
        )
    workload = workload.take(np.argsort(workload.dispatch, kind="stable"))
    for file in passes:
        level = _level(file)
        if level and f"{level}_ACCUM" not in workload.columns and file not in tables:
            workload = _completed(workload, file, f"{level}_ACCUM")
    if "duration" not in workload.columns and (folder / "timestamps.csv").exists():
        workload = _completed(workload, folder / "timestamps.csv", "duration")
    unique = count_distinct(workload.dispatch) == len(workload)
    workload = structs.replace(
        workload,
        source="rocprof-compute",
        dispatch=workload.dispatch if unique else np.arange(len(workload)),
    )
    return amd_system.described(workload, folder)


def _named(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    """A file that is there both plain and packed comes once."""
    found = sorted((p for p in folder.iterdir() if pattern.fullmatch(p.name)), reverse=True)
    return sorted({path.name.removesuffix(".gz"): path for path in found}.values())


def _level(path: Path) -> str | None:
    match = _LEVEL.search(path.name)
    return match[1] if match else None


def _one_process(workload: Workload) -> Workload:
    """Each pass is a run of its own, so its process ids say nothing."""
    return structs.replace(workload, process=np.zeros(len(workload), np.int64))


def _read_tables(paths: list[Path]) -> Workload:
    tally, passes, warnings = Tally(), [], []
    for path in paths:
        try:
            table = DispatchTable(path)
            if table.is_long:
                table.add_to(tally)
                warnings += table.warnings
            else:
                passes.append(_one_process(table.read(_level(path))))
        except UsageError as error:
            if len(paths) == 1:
                raise
            warnings.append(f"a pass is left out: {error}")
    if tally.launches:
        passes.append(_from_records(tally))
    if not passes and warnings:
        raise UsageError(warnings[0].removeprefix("a pass is left out: "))
    workload = amd_passes.joined(passes or [tally.workload()])
    columns = {name: v for name, v in workload.columns.items() if not np.isnan(v).all()}
    return structs.replace(workload, columns=columns, warnings=(*warnings, *workload.warnings))


def _from_records(tally: Tally) -> Workload:
    """The long layout has a launch once for each pass, under one id. Ids are counted from 0."""
    seen = _one_process(tally.workload())
    _, first, launch = np.unique(seen.dispatch, return_index=True, return_inverse=True)
    shape = np.nan_to_num([seen.kernel, seen.column("blocks"), seen.column("threads")])
    if (shape == shape[:, first[launch]]).all():
        merged = _merged(seen, first, launch, np.array(tally.records()))
    else:  # the runs fell out of step, and each pass is known by its counters
        kinds = np.isnan([seen.columns[name] for name in seen.counters()]).T
        rows: dict[bytes, list[int]] = defaultdict(list)
        for row in np.argsort(seen.dispatch, kind="stable"):
            rows[kinds[row].tobytes()].append(row)
        merged = amd_passes.joined([seen.take(np.array(run)) for run in rows.values()])
    return structs.replace(merged, dispatch=np.arange(len(merged)))


def _merged(seen: Workload, first: np.ndarray, launch: np.ndarray, records: np.ndarray) -> Workload:
    """rocprof-compute takes the median time over all of a dispatch's records."""
    columns = {}
    for name, values in seen.columns.items():
        known = np.flatnonzero(~np.isnan(values))[::-1]
        columns[name] = np.full(len(first), np.nan)
        columns[name][launch[known]] = values[known]
    duration = seen.column("duration")
    order = np.lexsort((duration, launch))
    order = order[~np.isnan(duration[order])]
    if len(order):
        times = np.repeat(duration[order], records[order])
        counts = np.bincount(launch[order], records[order], len(first)).astype(np.int64)
        starts = np.cumsum(counts) - counts
        middles = (np.take(times, starts + n // 2, mode="clip") for n in (counts - 1, counts))
        columns["duration"] = np.where(counts > 0, sum(middles) / 2, np.nan)
    return structs.replace(seen.take(first), columns=columns)


def _completed(workload: Workload, path: Path, column: str) -> Workload:
    """With a column that only one pass's own file has."""
    try:
        table = DispatchTable(path, times_matter=column == "duration")
        other = _one_process(table.read(_level(path), only=column))
    except UsageError as error:
        return structs.replace(workload, warnings=(*workload.warnings, f"left out: {error}"))
    other = other.take(np.argsort(other.dispatch, kind="stable"))
    workload = structs.replace(workload, warnings=(*workload.warnings, *other.warnings))
    return amd_passes.with_columns(workload, other, [column])
