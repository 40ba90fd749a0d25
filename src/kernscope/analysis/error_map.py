"""Saying where in a tensor the wrong elements lie."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernscope.model.results import ErrorMap

_MOST_RUNS = 3
_MOST_CELLS_DOWN, _MOST_CELLS_ACROSS = 32, 64


class Grid(NamedTuple):
    """A tensor as `rows` by `columns` elements, in `down` by `across` cells."""

    shape: tuple[int, ...]
    rows: int
    columns: int
    down: int
    across: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Grid":
        *leading, columns = [size for size in shape if size != 1] or [1]
        rows = math.prod(leading)
        return cls(
            shape, rows, columns, min(rows, _MOST_CELLS_DOWN), min(columns, _MOST_CELLS_ACROSS)
        )

    def cell(self, flat: Any) -> Any:
        """The cell of each flat index, in an array or a tensor."""
        row, column = flat // self.columns, flat % self.columns
        return row * self.down // self.rows * self.across + column * self.across // self.columns

    def drawn(self, wrong: NDArray[np.int64]) -> ErrorMap:
        """`wrong` counts the wrong elements of each cell."""
        sizes = np.outer(
            np.diff(edges(self.rows, self.down)), np.diff(edges(self.columns, self.across))
        )
        counts = wrong.reshape(sizes.shape)
        marks = np.where(counts > 0, np.array(list("0123456789#"))[counts * 10 // sizes], ".")
        return ErrorMap(self.shape, tuple(map("".join, marks)))


def edges(size: int, cells: int) -> list[int]:
    """The first index of each cell, and then `size`."""
    return [-(-number * size // cells) for number in range(cells + 1)]


def describe(axes: Sequence[NDArray[np.bool_]], wrong: int) -> str:
    """`axes` marks, along each axis, the indices at which some element is wrong."""
    shape = [len(marks) for marks in axes]
    if wrong == np.prod(shape):
        return "everywhere"
    if all(marks.all() for marks in axes):
        return "spread over the whole tensor"
    names = {1: ["index"], 2: ["rows", "columns"]}.get(len(axes)) or [
        f"axis {number}" for number in range(len(axes))
    ]
    return "; ".join(f"{name}: {_along(marks)}" for name, marks in zip(names, axes, strict=True))


def _along(marks: NDArray[np.bool_]) -> str:
    size = len(marks)
    if marks.all():
        return f"all {size}"
    indices = np.flatnonzero(marks)
    first, last = int(indices[0]), int(indices[-1])
    steps = np.diff(indices)
    breaks = np.flatnonzero(steps > 1)
    if len(breaks) < _MOST_RUNS:
        runs = zip([first, *indices[breaks + 1]], [*indices[breaks], last], strict=True)
        listed = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in runs)
        at_end = len(breaks) == 0 and last == size - 1
        return f"{listed} (the last {len(indices)} of {size})" if at_end else f"{listed} of {size}"
    if (steps == steps[0]).all():
        return f"one in every {steps[0]}, from {first} to {last} of {size}"
    return f"{len(indices)} of {size}, scattered from {first} to {last}"
