"""Where only some launches were counted, how many each of them stands for."""

import functools

import numpy as np

from kernscope.analysis.counters import choice
from kernscope.analysis.kernel_names import short_name
from kernscope.model.matching import beyond, combined, sized_kernels
from kernscope.model.timeline import Floats, Ints, Mask
from kernscope.model.workload import Workload

# Counted launches are typical if their mean time is this near that of all launches.
_TYPICAL_FACTOR, _TYPICAL_SLACK_NS = 1.25, 5000


class Sampling:
    """A counted row stands for the launches of its group, kernel and size that were not counted."""

    def __init__(self, workload: Workload, group: Ints) -> None:
        self._workload, self._group = workload, group
        self._launched = ~workload.samples()

    @functools.cached_property
    def _kinds(self) -> Ints:
        return combined([self._group, sized_kernels(self._workload)])

    def weights(self, recorded: Mask) -> Floats:
        """A replayed sample has none where its kernel's own launches give the figure."""
        if np.array_equal(recorded, self._launched):
            return recorded.astype(np.float64)
        kernel = self._workload.kernel
        direct = np.bincount(kernel, recorded & self._launched) > 0
        used = recorded & (self._launched | ~direct[kernel])
        launches, counted = (np.bincount(self._kinds, rows) for rows in (self._launched, used))
        each = np.where(launches > 0, launches / counted.clip(1), 1)
        return np.asarray(used * each[self._kinds], np.float64)


def untypical(workload: Workload) -> list[str]:
    """A warning if a kernel's counted launches took another time than its launches on the whole."""
    counted, duration = workload.counted(), workload.column("duration")
    if counted.all() or not counted.any():
        return []
    own = np.where(workload.samples(), workload.column("T"), duration)
    weights = Sampling(workload, workload.kernel).weights(counted & ~np.isnan(own))
    with np.errstate(invalid="ignore"):
        some, every = (
            np.bincount(workload.kernel, w * np.nan_to_num(t)) / np.bincount(workload.kernel, w)
            for t, w in ((own, weights), (duration, ~np.isnan(duration)))
        )
    gap = beyond(some, every, _TYPICAL_FACTOR)
    odd = sorted(np.flatnonzero(gap > _TYPICAL_SLACK_NS), key=choice.places(workload).__getitem__)
    if not odd:
        return []
    others = f", nor are those of {len(odd) - 1} more" if len(odd) > 1 else ""
    return [
        f"the counted launches of {short_name(workload.names[odd[0]])} are not typical of it "
        f"({some[odd[0]] / 1000:,.1f} µs against {every[odd[0]] / 1000:,.1f} µs){others}; "
        "--dispatch picks others"
    ]
