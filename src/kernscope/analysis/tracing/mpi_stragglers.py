"""The ranks that hold the others up.

Being waited for is not enough, since a rank passes on the delays that it suffers. Nor is a longer
time outside MPI, which a busy machine can give any rank.
"""

from typing import NamedTuple

import numpy as np

from kernscope.analysis.tracing.mpi_matching import Collectives
from kernscope.analysis.tracing.mpi_waits import Waits
from kernscope.model.timeline import Floats, Ints

# The least excess over the median rank's work, as shares of that work and of the run.
_OF_WORK, _OF_RUN, _LEAST_NS = 0.1, 0.05, 10**6
_BEYOND_A_STALL_NS = 10**9
_STRETCHES, _FEWEST_STRETCHES, _MOST_STRETCHES = 10, 5, 0.75
_FEWEST_STEPS, _MOST_STEPS = 20, 2 / 3


class Spans(NamedTuple):
    """Each rank's run, its time outside MPI, and the share of the run in which it had no core."""

    start: Ints
    length: Ints
    outside: Ints
    queued: Floats


def stragglers(spans: Spans, waits: Waits, collectives: Collectives) -> list[int]:
    """The ranks' places, the worst first."""
    usual = _median(spans.outside)
    excess, queued = spans.outside - usual, spans.length * spans.queued
    # A rank loses both the time in which it has no core and that in which its partner has none.
    unhindered = spans.length.max() - 2 * queued.max()
    least = max(_OF_WORK * usual, _OF_RUN * unhindered, _LEAST_NS)
    caused, suffered = (_by_stretch(spans, waits, who) for who in (waits.cause, waits.owner))
    late, involved = (caused > suffered).sum(axis=1), (caused + suffered > 0).sum(axis=1)
    lasting = (late >= _FEWEST_STRETCHES) & (late >= _MOST_STRETCHES * involved)
    on_balance = ((caused - suffered).sum(axis=1) >= excess / 2) & (excess > 2 * queued)
    on_balance &= (excess >= least) & (lasting | (excess >= _BEYOND_A_STALL_NS))
    by_steps = (_steady_excess(collectives, len(excess)) >= least) & (excess > 0)
    named = np.flatnonzero(on_balance | by_steps & caused.any(axis=1))
    return sorted(named.tolist(), key=lambda place: -excess[place])


def _median(times: Ints) -> Ints:
    """Over the ranks; of two in the middle, the lower."""
    return np.sort(times)[..., (times.shape[-1] - 1) // 2]


def _by_stretch(spans: Spans, waits: Waits, who: Ints) -> Floats:
    progress = (waits.end - spans.start[waits.owner]) / np.maximum(spans.length, 1)[waits.owner]
    stretch = np.clip(progress * _STRETCHES, 0, _STRETCHES - 1).astype(np.int64)
    sums = np.zeros((len(spans.start), _STRETCHES))
    np.add.at(sums, (who, stretch), waits.length)
    return sums


def _steady_excess(collectives: Collectives, ranks: int) -> Floats:
    """The excess if every step were like most. A step lies between collectives of all the ranks."""
    (parts, owner), rows, group, whole = collectives
    rows = rows[whole[group] & (parts.number[rows] == ranks)]
    counts = np.bincount(owner[rows], minlength=ranks)
    if counts[0] <= _FEWEST_STEPS or (counts != counts[0]).any():
        return np.zeros(ranks)
    work = np.diff(parts.worked[rows].reshape(ranks, -1)).T
    excess = np.quantile(work - _median(work)[:, None], 1 - _MOST_STEPS, axis=0) * len(work)
    return np.asarray(excess)
