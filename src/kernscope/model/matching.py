"""Which launch of one run of a program is which of another, and how alike the two must be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernscope.model.timeline import NONE, Floats, Ints
from kernscope.model.workload import Workload

# A kernel that waits in a loop runs a few more or fewer instructions each time.
SAME_WORK = 0.02
# Counters make a launch a few µs longer, and serialise those that overlapped.
TIME_FACTOR, TIME_SLACK_NS = 1.5, 20_000

_SHAPE = ("blocks", "threads", "grid_x", "grid_y")


def matched(base: Workload, other: Workload) -> Ints:
    """For each row of `base`, that of `other` with its process, name, grid and occurrence."""
    number = {name: at for at, name in enumerate(base.names)}
    theirs = np.array([number.get(name, NONE) for name in other.names], np.int64)[other.kernel]
    shape = [name for name in _SHAPE if name in base.columns and name in other.columns]
    sides = [(base.columns[name], other.columns[name]) for name in shape]
    pairs = [(base.process, other.process), (base.kernel, theirs), *sides]
    key = combined([np.concatenate(pair) for pair in pairs])
    ours, theirs = (part * len(key) + occurrences(part) for part in np.split(key, [len(base)]))
    _, here, there = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    rows = np.full(len(base), NONE, np.int64)
    rows[here] = there
    return rows


def beyond(ours: ArrayLike, theirs: ArrayLike, factor: float) -> Floats:
    """By how much the longer of two times exceeds `factor` times the shorter."""
    return np.asarray(np.maximum(ours, theirs) - factor * np.minimum(ours, theirs))


def at_rows(values: Floats, rows: Ints) -> Floats:
    """The other run's values at the rows that `matched` gave, and NaN where it gave none."""
    return np.append(values, np.nan)[rows]


def combined(columns: Sequence[NDArray[Any]]) -> Ints:
    """A number from 0 for each row, which is the same where all the columns are."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        kinds, kind = np.unique(column, return_inverse=True)
        key = np.unique(key * len(kinds) + kind, return_inverse=True)[1]
    return key


def sized_kernels(workload: Workload) -> Ints:
    """A number for each row, which is the same for launches of one kernel and size."""
    return combined([workload.kernel, workload.column("blocks"), workload.column("threads")])


def count_distinct(values: Ints) -> int:
    """How many different values there are. `np.unique` takes many times as long."""
    return min(len(values), 1 + int(np.count_nonzero(np.diff(np.sort(values)))))


def occurrences(key: Ints) -> Ints:
    """How many earlier rows have each row's key."""
    order = np.argsort(key, kind="stable")
    occurrence = np.empty(len(key), np.int64)
    occurrence[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return occurrence
