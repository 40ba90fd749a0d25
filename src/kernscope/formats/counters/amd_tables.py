"""AMD's tables of dispatches: wide, with a column for each counter, or long, with a row."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.formats.counters.amd_launches import CHANNEL, Launch, Tally, workload_of
from kernscope.formats.csv_numbers import STAMPS_KEPT, loses_durations
from kernscope.formats.csv_table import Columns, Table
from kernscope.formats.rocprofv3 import kernel_name
from kernscope.formats.traces import blocks
from kernscope.model.errors import UsageError
from kernscope.model.workload import Workload

# Each column by its spellings in rocprof-compute, rocprofv3, and rocprof and Omniperf 1.
_NAME = "Kernel_Name"
_START, _END = "Start_Timestamp|BeginNs", "End_Timestamp|EndNs"
_GRID = "Grid_Size|grd"
_LAUNCH = (
    _START, _END, "Dispatch_ID|Index", "Process_Id|PID", "GPU_ID|Agent_Id",
    _GRID, "Workgroup_Size|wgr",
    "LDS_Per_Workgroup|LDS_Block_Size|Group_Segment_Size|lds",
    "Scratch_Per_Workitem|Scratch_Size|Private_Segment_Size|scr",
    "Arch_VGPR|VGPR_Count|vgpr", "Accum_VGPR|Accum_VGPR_Count", "SGPR|SGPR_Count",
    *(f"{whole}_Size_{axis}" for whole in ("Grid", "Workgroup") for axis in "XYZ"),
)  # fmt: skip
_RECORD = ("Counter_Name", "Counter_Value")
_COUNTER = re.compile(r"(?!GPU_ID)[A-Z][A-Z0-9]+_[A-Z0-9_]+(_sum|_avr|_min|_max|\[[0-9]+\])?")
_REPEAT = re.compile(r"(.+)_[0-9]+")
_ID = re.compile(r"\s*[A-Za-z]*\s*([0-9]{1,18})(?:[.,]0*)?\s*")
_ACCUMULATOR = "SQ_ACCUM_PREV_HIRES"


def top_of(path: Path) -> bytes:
    """The start of a file's text, or nothing if it cannot be read."""
    try:
        return blocks.head(path) if path.is_file() else b""
    except (UsageError, OSError):
        return b""


class DispatchTable:
    """One file, to be read once. `warnings` is complete after that."""

    def __init__(self, path: Path, *, times_matter: bool = True) -> None:
        self._times_matter = times_matter
        self._table = Table(path, Columns((_NAME,), (*_LAUNCH, *_RECORD)))
        self.is_long = self._table.header.has(_RECORD[0])
        if self.is_long and not self._table.header.has(_RECORD[1]):
            raise UsageError(f"{path} has no column '{_RECORD[1]}'; use the profiler's own file")
        self.warnings: list[str] = []
        self._number = self._table.floats()
        self._clock = self._table.numbers(_START)
        self._sizes = self._table.numbers(_GRID)
        self._stamps: list[int] = []

    def read(self, level: str | None = None, only: str | None = None) -> Workload:
        """A row for each launch. `level` is the counter that a wide table's accumulator sums.

        With `only`, a wide table's other counters are passed over.
        """
        if self.is_long:
            self.add_to(tally := Tally())
            workload = tally.workload()
        else:
            workload = self._wide(level, only)
        return structs.replace(workload, warnings=tuple(self.warnings))

    def add_to(self, tally: Tally) -> None:
        known: dict[tuple[str, ...], int] = {}
        timed: dict[tuple[object, ...], int] = {}
        first, number, add = len(tally.launches), self._number, tally.add

        def row_of(launch: Launch) -> int:
            """Records of one launch stay together, though one spells a cell otherwise."""
            if math.isnan(launch.start):
                return tally.launch(launch)
            if (key := launch[:-1]) not in timed:
                timed[key] = tally.launch(launch)
            return timed[key]

        def record(*cells: str) -> None:
            counter, value, key = cells[-2].strip(), number(cells[-1]), cells[:-2]
            if not counter:
                raise ValueError("the counter has no name")
            if (row := known.get(key)) is None:
                row = known[key] = row_of(self._launch(key))
            add(row, counter, value)

        for _ in self._table.rows(record):
            pass
        tally.launches[first:] = self._checked(tally.launches[first:])

    def _wide(self, level: str | None, only: str | None) -> Workload:
        places = _counter_places(self._table.names, level)
        places = {name: at for name, at in places.items() if only in (None, name)}
        fixed = 1 + len(_LAUNCH)

        def row(*cells: str) -> tuple[Launch, np.ndarray]:
            values = np.array(list(map(self._number, cells[fixed + len(_RECORD) :])))
            return self._launch(cells[:fixed]), values

        rows = list(self._table.rows(row, [at for group in places.values() for at in group]))
        launches = self._checked([launch for launch, _ in rows])
        counters = {}
        if rows and places:
            starts = np.cumsum([0, *map(len, places.values())])[:-1]
            sums = np.add.reduceat(np.array([values for _, values in rows]), starts, axis=1)
            counters = dict(zip(places, sums.T.copy(), strict=True))
        return workload_of(launches, counters)

    def _launch(self, cells: Sequence[str]) -> Launch:
        sizes = list(map(self._size, cells[6:]))
        if math.isnan(sizes[0]):
            sizes[:2] = math.prod(sizes[-6:-3]), math.prod(sizes[-3:])
        dispatch, process, device = map(_id, cells[3:6])
        name = kernel_name(cells[0])
        return Launch(name, dispatch, process, device, *self._span(cells[1], cells[2]), sizes)

    def _size(self, cell: str) -> float:
        """Sizes are whole, so 1.024 has a thousands separator."""
        if not cell:
            return math.nan
        try:
            return float(self._sizes.whole(cell))
        except (ValueError, OverflowError):
            return self._number(cell)

    def _span(self, *cells: str) -> tuple[float, float]:
        """A timestamp has more digits than a float keeps, and a mean of several has a fraction."""
        if not all(cell.strip() for cell in cells):
            return math.nan, math.nan
        exact: Callable[[str], Decimal] = self._clock.exact
        start, end = (int(cell) if cell.isdecimal() else exact(cell) for cell in cells)
        if not 0 < start < end < 1 << 64:
            return math.nan, math.nan
        if len(self._stamps) < STAMPS_KEPT:
            self._stamps += int(start), int(end)
        return float(start), float(end - start)

    def _checked(self, launches: list[Launch]) -> list[Launch]:
        self.warnings += [f"{self._table.path.name}: {text}" for text in self._table.warnings()]
        if not self._times_matter:
            return launches
        times = [launch.duration for launch in launches if launch.duration > 0]
        step = self._clock.rounding(self._stamps)
        if step > 1 and loses_durations(step, sum(times) / len(times)):
            self.warnings.append(
                f"{self._table.path.name}: the timestamps were rounded to {step:,} ns, as a "
                "spreadsheet does, so its times are left out; use the profiler's own file"
            )
            return [launch._replace(duration=math.nan) for launch in launches]
        if len(times) < len(launches) and self._table.header.has(_START):
            self.warnings.append(
                f"{self._table.path.name}: {len(launches) - len(times)} of {len(launches)} "
                "dispatches do not end after they start, so their times are left out"
            )
        return launches


def _id(cell: str) -> int:
    """The number in `2` or `Agent 2`, and 0 for a column that the table lacks."""
    if match := _ID.fullmatch(re.sub(r"[.,'\s](?=[0-9]{3}\b)", "", cell) or "0"):
        return int(match[1])
    raise ValueError(f"'{cell[:20]}' is no id")


def _counter_places(names: Sequence[str], level: str | None) -> dict[str, list[int]]:
    """The columns to sum for each counter. Of one that several passes have, the first is taken."""
    places: dict[str, list[int]] = {}
    channels: dict[str, dict[str, int]] = defaultdict(dict)
    present = set(names)
    for at, name in enumerate(names):
        repeat = _REPEAT.fullmatch(name)
        if not _COUNTER.fullmatch(name) or (repeat and repeat[1] in present):
            continue
        if match := CHANNEL.fullmatch(name):
            channels[match[1]].setdefault(name, at)
        elif name != _ACCUMULATOR:
            places.setdefault(name, [at])
        elif level:
            places[f"{level}_ACCUM"] = [at]
    return places | {
        f"{stem}[{len(group)}]": list(group.values())
        for stem, group in channels.items()
        if f"{stem}_sum" not in places
    }
