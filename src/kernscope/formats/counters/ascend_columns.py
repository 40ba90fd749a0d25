"""The counter columns of Ascend's tables, as numbers."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from kernscope.formats.counters.ascend_sets import UNITS
from kernscope.formats.csv_table import Table
from kernscope.model.profile import Gpu
from kernscope.model.timeline import Floats

BLOCKS = "Block Dim|Block Num"
_KB = 1024
# From the 910B on, chips of this size have two vector cores for each cube core.
_SPLIT_UNITS, _SPLIT_MHZ = 20, 1500


def heading(counter: str) -> str:
    """Some releases leave a bandwidth's unit out."""
    return f"{counter}({UNITS[counter]})|{counter}"


def base_unit(counter: str) -> tuple[str, int]:
    """The unit that a workload has the counter in, and the factor to it."""
    return ("Bytes", _KB) if UNITS[counter] == "KB" else (UNITS[counter], 1)


def floats(table: Table, column: str, cells: Sequence[str]) -> Floats:
    """NaN stands for `N/A`, and for anything else that is no number."""
    plain = table.header.delimiter == "," and not table.header.wrapped

    def number(cell: str) -> float:
        with contextlib.suppress(ValueError):
            if plain and cell.replace(".", "").isdecimal():
                return float(cell)
            value = float(table.numbers(column).exact(cell.rstrip("% ")))
            return value / 100 if "%" in cell and "%" not in column else value
        return math.nan

    known = {cell: number(cell) for cell in set(cells)}
    return np.array([known[cell] for cell in cells], np.float64)


def npu(units: int | None, clock_mhz: float | None) -> Gpu:
    facts = {"units": units, "clock_mhz": clock_mhz}
    if units and clock_mhz and units >= _SPLIT_UNITS and clock_mhz >= _SPLIT_MHZ:
        facts["vector_units"] = 2 * units
    known = {name: float(value) for name, value in facts.items() if value}
    return Gpu(kind="npu", name="Ascend NPU", architecture="ascend", facts=known)
