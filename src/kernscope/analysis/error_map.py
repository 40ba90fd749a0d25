"""Saying where in a tensor the wrong elements lie."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_MOST_RUNS = 3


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
