"""The folders of `msprof op`: one for each launch, with tables that have a row for each block."""

import re
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.formats.counters.ascend_columns import BLOCKS, base_unit, floats, heading, npu
from kernscope.formats.counters.ascend_sets import CYCLES, SETS
from kernscope.formats.csv_table import Columns, Table
from kernscope.model.errors import UsageError
from kernscope.model.timeline import Floats
from kernscope.model.workload import Workload, stacked

_BASIC = "OpBasicInfo"
_LAUNCH = Columns(("Op Name", "Task Duration(us)"), (BLOCKS, "Device Id", "Current Freq"))
# From a folder of runs down to a launch: OPPROF_*/[device0/][KERNEL/NUMBER/].
_DEEPEST = 4
# Here a set's columns may lie in another set's table, or have another name.
_TABLES = {name: set(counters) for name, counters in SETS.items() if name != "MemoryAccess"}
_TABLES["Memory"] |= set(SETS["MemoryAccess"])
_RENAMED = (("mac_", "cube_"), ("vector_fops", "vec_fops"))
_REPLAYED = "times are those of `msprof op`, which replays each kernel alone"


def launches(path: Path) -> list[Path]:
    """The OpBasicInfo table of each launch in a folder, or of the launch whose table is named."""
    if path.is_file():
        ours = re.match(rf"({'|'.join([_BASIC, *_TABLES])})(_\d+)?\.csv$", path.name)
        return _named(path.parent, _BASIC)[:1] if ours else []
    patterns = (f"{'*/' * depth}{_BASIC}*.csv" for depth in range(_DEEPEST + 1))
    found = {table.parent: table for pattern in patterns for table in sorted(path.glob(pattern))}
    return sorted(found.values(), key=lambda table: (table.name, len(str(table)), str(table)))


def read(tables: list[Path]) -> Workload:
    parts, errors = [], []
    for table in tables:
        try:
            parts.append(_launch(table))
        except UsageError as error:
            errors.append(str(error))
    if not parts:
        raise UsageError(errors[0])
    whole = stacked(parts)
    left_out = (f"a launch was left out: {error}" for error in errors)
    warnings = (*left_out, *whole.warnings, _REPLAYED)
    return structs.replace(whole, dispatch=np.arange(len(whole)), warnings=warnings)


def _named(folder: Path, stem: str) -> list[Path]:
    """The newest first."""
    return sorted([*folder.glob(f"{stem}.csv"), *folder.glob(f"{stem}_[0-9]*.csv")], reverse=True)


def _launch(path: Path) -> Workload:
    table = Table(path, _LAUNCH)
    rows = [row for row in table.rows(lambda *cells: cells) if "".join(row).strip()]
    if len(rows) != 1 or not rows[0][0].strip():
        raise UsageError(f"{path} does not describe one launch; use the profiler's own file")
    name, *cells = rows[0]
    columns = (*_LAUNCH.required[1:], *_LAUNCH.optional)
    us, blocks, device, mhz = (floats(table, c, [x]) for c, x in zip(columns, cells, strict=True))
    counters: dict[str, Floats] = {}
    warnings = []
    for stem, names in _TABLES.items():
        for file in _named(path.parent, stem)[:1]:
            try:
                counters = _over_blocks(file, sorted(names)) | counters
            except UsageError as error:
                warnings.append(f"a file was left out: {error}")
    zero = np.zeros(1, np.int64)
    return Workload(
        gpu=npu(None, float(np.nan_to_num(mhz[0]))),
        source="msprof op",
        names=(name.strip(),),
        kernel=zero,
        dispatch=zero,
        process=zero,
        device=np.nan_to_num(device).clip(0, 1 << 32).astype(np.int64),
        columns={"duration": us * 1000, "blocks": blocks} | counters,
        units={counter: base_unit(counter)[0] for counter in counters},
        warnings=tuple(warnings),
    )


def _over_blocks(path: Path, counters: list[str]) -> dict[str, Floats]:
    """As op_summary has them: counts are summed, and shares and rates weighted by cycles."""
    names = [*CYCLES, *counters]
    headings = [
        "|".join([heading(name), *(name.replace(old, new) for old, new in _RENAMED)])
        for name in names
    ]
    table = Table(path, Columns(("|".join(CYCLES),), tuple(headings)))
    rows = list(table.rows(lambda *cells: cells[1:]))
    if table.skipped or not rows:
        raise UsageError(f"{path} has damaged rows or none; use the profiler's own file")
    values = {
        name: floats(table, column, cells) * base_unit(name)[1]
        for name, column, cells in zip(names, headings, zip(*rows, strict=True), strict=True)
        if table.header.has(column)
    }
    if not any(name.startswith("aiv_") for name in values):  # one kind of core, written as aic_
        values = {name.removeprefix("aic_"): column for name, column in values.items()}
    totals = {}
    for name, column in values.items():
        cycles = values.get(f"{name[:4]}total_cycles", values.get("total_cycles"))
        known = ~np.isnan(column)
        if cycles is not None and not np.nansum(cycles):  # no block ran on this kind of core
            totals[name] = 0.0
        elif not re.search(r"_ratio|_rate|_bw", name):
            totals[name] = column[known].sum() if known.any() else np.nan
        elif cycles is not None and (weight := np.nansum(cycles[known])):
            totals[name] = np.nansum(column * cycles) / weight
    return {name: np.array([total]) for name, total in totals.items()}
