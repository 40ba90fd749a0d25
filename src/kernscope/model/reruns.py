"""How alike two runs of a program must be for their counters to be joined."""

import numpy as np
from numpy.typing import ArrayLike

from kernscope.model.timeline import Ints
from kernscope.model.workload import Floats

# A kernel that waits in a loop runs a few more or fewer instructions each time.
SAME_WORK = 0.02
# Counters make a launch a few µs longer, and serialise those that overlapped.
TIME_FACTOR, TIME_SLACK_NS = 1.5, 20_000


def beyond(ours: ArrayLike, theirs: ArrayLike, factor: float) -> Floats:
    """By how much the longer of two times exceeds `factor` times the shorter."""
    return np.asarray(np.maximum(ours, theirs) - factor * np.minimum(ours, theirs))


def at_rows(values: Floats, rows: Ints) -> Floats:
    """The other run's values at the rows that `matched` gave, and NaN where it gave none."""
    return np.append(values, np.nan)[rows]
