"""ncu's CSV: the raw page has a row for each launch, and the details page one for each metric."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec import Struct

from kernscope.formats.counters.ncu_names import base_unit, counter_of
from kernscope.formats.csv_numbers import Numbers, marks
from kernscope.formats.csv_table import Header
from kernscope.formats.traces import blocks
from kernscope.model.errors import UsageError
from kernscope.model.timeline import Floats

DEVICE_NAME = "device__attribute_display_name"
EXPORT = "ncu --import REPORT --csv --page raw --print-units base"

# --print-metric-instances puts the values of all units after their total.
_INSTANCES = re.compile(r"(?:^|(?<=[\",;\t]))(-?\d[\d.,]*) [({][^\"(){}]*[)}]")
_BESIDE_NAME = re.compile(r'([,;\t|])[ "]*Kernel Name[ "]*(?:\1|$)')
_WHOLE = re.compile(r"^(\d+)[.,]0+$")
_ROW = re.compile(r'[\s",;]*[\d.]+"*\s*[,;\t|]')
_SAMPLE_CELLS = 5000
# Every rate rests on these, so a unit that is not understood is an error and lost digits are told.
_VITAL = {"gpu__time_duration.sum": "ns"} | {
    f"{stem}.sum": "Bytes"
    for stem in ("dram__bytes_read", "dram__bytes_write", "lts__t_bytes", "l1tex__t_bytes")
}
# ncu prints two decimals or six.
_FEW_DIGITS = re.compile(r"0[.,](\d\d|0000(?!00)\d\d)")
_ABOUT = ("id", "process id", "host name", "kernel name", "block size", "grid size", "device", "cc")


class Launch(Struct, gc=False):
    """`about` has the cells that are no metrics, by their column's name in lower case."""

    about: dict[str, str]
    counters: list[str]
    units: list[str]
    cells: list[str]


class Page(Struct, kw_only=True):
    """Launches, and their counters in base units. `devices` are the names that the file gives."""

    launches: list[dict[str, str]]
    columns: dict[str, Floats]
    units: dict[str, str]
    devices: list[str]
    warnings: list[str]


def is_header(line: str) -> bool:
    named = "Kernel Name" in line and _BESIDE_NAME.search(line)
    return bool(named) and ("Metric Name" in line or "__" in line)


def read(path: Path) -> Page:
    warnings: list[str] = []
    lines = b"".join(blocks.read(path, warnings)).decode(errors="replace").splitlines()
    starts = [at for at, line in enumerate(lines) if is_header(line)]
    damaged: list[int] = []
    launches: list[Launch] = []
    # Each process of a launcher such as mpirun prints a table of its own.
    for start, stop in itertools.pairwise([*starts, len(lines)]):
        launches += _launches(path, lines[start:stop], start + 1, damaged)
    errors = [line.partition("== ")[2] for line in lines if line.startswith("==ERROR== ")]
    if not launches:
        raise UsageError(_why_empty(path, lines, errors, damaged))
    warnings += [f"ncu reported an error: {error}" for error in errors[:1]]
    if damaged:
        warnings.append(f"skipped {len(damaged)} damaged rows, first at line {damaged[0]}")
    return _page(path, launches, lines[starts[0]], warnings)


def _why_empty(path: Path, lines: list[str], errors: list[str], damaged: list[int]) -> str:
    if damaged:
        return f"{path}:{damaged[0]}: no row can be read; export it again with `{EXPORT}`"
    said = errors or [line for line in lines if "No kernels were profiled" in line]
    if said:
        return f"{path} holds no launches; mend what ncu said, and run it again: {said[0]}"
    return f"{path} holds no launches as CSV; run ncu with --csv, or export with `{EXPORT}`"


def _delimiter(header: str) -> str:
    match = _BESIDE_NAME.search(header)
    return match[1] if match else ","


def _launches(path: Path, lines: list[str], first: int, damaged: list[int]) -> list[Launch]:
    rows = _rows(lines)
    names = next(rows)
    keys = [name.lower() for name in names]
    if "invocations" in keys or not {"id", "kernel name"} <= set(keys):
        raise UsageError(
            f"{path}:{first}: the table has no ID and Kernel Name of each launch, as with "
            f"--print-summary; export it with `{EXPORT}`"
        )
    at_id, at_name = keys.index("id"), keys.index("kernel name")
    details = [keys.index(k) for k in ("metric name", "metric unit", "metric value") if k in keys]
    places = [] if details else [at for at, name in enumerate(names) if _is_counter(name)]
    if len(details) != 3 and not places:
        raise UsageError(f"{path}:{first}: the table has no metrics; export it with `{EXPORT}`")
    counters = [names[at] for at in places]
    units: list[str] = []
    described = [at for at, key in enumerate(keys) if key in _ABOUT]
    least, most = max(details + places + described) + 1, len(names)
    launches: dict[str | int, Launch] = {}
    for number, row in enumerate(rows, first + 1):
        whole = len(row) >= least and not any(row[most:])
        if whole and not (details or launches or any(units) or row[at_id]):
            units = [row[at] for at in places]
        elif not (whole and _WHOLE.sub(r"\1", row[at_id]).isdecimal() and row[at_name]):
            # The advice of a rule can run over several lines, and the program can print too.
            line = lines[number - first]
            damaged += [number] if _ROW.match(line) and '"","","",' not in line else []
        elif details:
            if (launch := launches.get(row[at_id])) is None:
                about = _about(keys, described, row)
                launch = launches[row[at_id]] = Launch(about, [], [], [])
            label, unit, cell = (row[at] for at in details)
            if counter := counter_of(label, unit):
                launch.counters.append(counter)
                launch.units.append(unit)
                launch.cells.append(cell)
        elif not units:
            raise UsageError(
                f"{path}:{number}: the row of units under the header is missing; export it again "
                f"with `{EXPORT}`"
            )
        else:
            about = _about(keys, described, row)
            launches[number] = Launch(about, counters, units, [row[at] for at in places])
    return sorted(launches.values(), key=lambda launch: int(launch.about["id"]))


def _is_counter(heading: str) -> bool:
    return "_" in heading and counter_of(heading, "") == heading


def _about(keys: list[str], places: list[int], row: list[str]) -> dict[str, str]:
    """pandas writes the whole numbers of a column with a blank cell as in 3.0."""
    return {keys[at]: _WHOLE.sub(r"\1", row[at]) for at in places}


def _rows(lines: list[str]) -> Iterator[list[str]]:
    delimiter = _delimiter(lines[0])
    wrapped = len(next(csv.reader([lines[0][:2000]], delimiter=delimiter))) == 1
    totals = (_INSTANCES.sub(r"\1", s) if " (" in s or " {" in s else s for s in lines)
    for row in Header(0, delimiter, wrapped, []).reader(totals):
        yield [cell.strip() for cell in row]


def _page(path: Path, launches: list[Launch], header: str, warnings: list[str]) -> Page:
    sample = list(itertools.islice((c for each in launches for c in each.cells), _SAMPLE_CELLS))
    found = marks(sample) or ({"."} if _delimiter(header) == "," else set())
    values = _Values(path, found.pop() if len(found) == 1 else None)
    place: dict[str, int] = {}
    units: dict[str, str] = {}
    layouts: dict[tuple[tuple[str, ...], ...], tuple[list[int], Floats]] = {}
    rows = []
    for launch in launches:
        key = (tuple(launch.counters), tuple(launch.units))
        if key not in layouts:
            bases = [base_unit(unit) for unit in launch.units]
            for name, (unit, _), cell in zip(launch.counters, bases, launch.cells, strict=True):
                units[name] = unit
                if unit != _VITAL.get(name, unit) and not math.isnan(values[cell]):
                    raise UsageError(
                        f"{path}: cannot read {name} in the unit '{unit}'; export it again with "
                        f"`{EXPORT}`"
                    )
            places = [place.setdefault(name, len(place)) for name in launch.counters]
            layouts[key] = places, np.array([factor for _, factor in bases])
        places, factors = layouts[key]
        rows.append((places, np.array([values[cell] for cell in launch.cells]) * factors))
    table = np.full((len(place), len(launches)), np.nan)
    for at, (places, row) in enumerate(rows):
        table[places, at] = row
    columns = {name: table[at] for name, at in place.items() if not np.isnan(table[at]).all()}
    named = (each for each in launches if DEVICE_NAME in each.counters)
    devices = dict.fromkeys(each.cells[each.counters.index(DEVICE_NAME)] for each in named)
    return Page(
        launches=[launch.about for launch in launches],
        columns=columns,
        units={name: units[name] for name in columns},
        devices=list(devices),
        warnings=warnings + _coarse(launches),
    )


def _coarse(launches: list[Launch]) -> list[str]:
    """The raw page has one prefix for a whole column, which can leave a small launch no digits."""
    for launch in launches:
        for name, unit, cell in zip(launch.counters, launch.units, launch.cells, strict=True):
            if name in _VITAL and _FEW_DIGITS.fullmatch(cell) and base_unit(unit)[1] > 1:
                return [
                    f"ncu rounded small values, such as {name} to {cell} {unit}; "
                    "export with --print-units base"
                ]
    return []


class _Values(dict[str, float]):
    """Cells' numbers, with NaN for `n/a`, `no data` and other words."""

    def __init__(self, path: Path, mark: str | None) -> None:
        self._numbers = Numbers(f"of a metric in {path}", mark)
        self._plain = mark == "."

    def __missing__(self, cell: str) -> float:
        try:
            plain = self._plain and cell.replace(".", "").isdecimal()
            value = float(cell if plain else self._numbers.exact(cell))
        except ValueError:
            value = math.nan
        return self.setdefault(cell, value if math.isfinite(value) else math.nan)
