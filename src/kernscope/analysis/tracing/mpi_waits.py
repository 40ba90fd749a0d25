"""Time in an MPI call before another rank had begun its own part, and who holds the others up."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernscope.analysis.tracing.mpi_matching import Collectives, Messages, Pool, firsts
from kernscope.model.timeline import Ints

# From a pool's times to the common clock.
Common = Callable[[Pool, Ints], Ints]

# A straggler works this much longer than the median rank, as a share of that rank's work and of
# the run; and it is late in most stretches of the run, or by more than a busy machine explains.
_OF_WORK, _OF_RUN, _LEAST_NS, _BEYOND_NOISE_NS = 0.1, 0.05, 10**6, 10**9
_STRETCHES, _FEWEST_STRETCHES, _MOST = 10, 5, 0.8


class Reason(enum.IntEnum):
    LATE_SENDER = 0
    LATE_RECEIVER = 1
    COLLECTIVE = 2


class Waits(NamedTuple):
    """`owner` waited `length` for `cause`, both places of ranks, in a call that ended at `end`.

    That is on the owner's own clock.
    """

    owner: Ints
    cause: Ints
    reason: Ints
    thread: Ints
    end: Ints
    length: Ints

    def take(self, rows: Ints) -> "Waits":
        return Waits(*(column[rows] for column in self))


def find_waits(
    messages: Messages, collectives: Collectives, common: Common, error_ns: int, threads: Ints
) -> Waits:
    """At most one for each call on each rank's thread in `threads`: that for the last to come."""
    found = [
        *_for_messages(messages, common),
        _at_collectives(collectives, common, error_ns),
    ]
    waits = Waits(*map(np.concatenate, zip(*found, strict=True)))
    waits = waits.take(np.flatnonzero(waits.thread == threads[waits.owner]))
    call = np.unique(waits.end, return_inverse=True)[1] * len(threads) + waits.owner
    return waits.take(firsts(call, -waits.length))


def stragglers(waits: Waits, outside: Ints, starts: Ints, lengths: Ints) -> list[int]:
    """The places of the ranks that work longer than most, and that the others waited for.

    Being waited for is not enough, since a rank passes on the delays that it suffers.
    """
    usual = np.sort(outside)[(len(outside) - 1) // 2]
    excess = outside - usual
    least = max(_OF_WORK * usual, _OF_RUN * lengths.max(), _LEAST_NS)
    progress = (waits.end - starts[waits.owner]) / np.maximum(lengths, 1)[waits.owner]
    stretch = np.clip(progress * _STRETCHES, 0, _STRETCHES - 1).astype(np.int64)
    caused, suffered = (
        np.bincount(who * _STRETCHES + stretch, waits.length, len(outside) * _STRETCHES).reshape(
            -1, _STRETCHES
        )
        for who in (waits.cause, waits.owner)
    )
    late, involved = (caused > suffered).sum(axis=1), (caused + suffered > 0).sum(axis=1)
    steady = (late >= _FEWEST_STRETCHES) & (late >= _MOST * involved)
    blamed = (caused - suffered).sum(axis=1) >= excess / 2
    named = np.flatnonzero((excess >= least) & blamed & (steady | (excess >= _BEYOND_NOISE_NS)))
    return sorted(named.tolist(), key=lambda place: -excess[place])


def _for_messages(messages: Messages, common: Common) -> tuple[Waits, Waits]:
    pool, send, receive = messages
    posted, end = common(pool, pool.parts.posted), common(pool, pool.parts.wait_end)
    # A send that ended before its receive was posted did not wait for it.
    held = messages.delivered & (posted[receive] < end[send])
    return (
        _waits(pool, receive, send, end[receive] - posted[send], Reason.LATE_SENDER),
        _waits(
            pool,
            send[held],
            receive[held],
            (end[send] - posted[receive])[held],
            Reason.LATE_RECEIVER,
        ),
    )


def _at_collectives(collectives: Collectives, common: Common, error_ns: int) -> Waits:
    """A rank waited for the last one that came before it left."""
    pool, rows, group, _ = collectives
    posted, end = (common(pool, times)[rows] for times in (pool.parts.posted, pool.parts.wait_end))
    moments, moment = np.unique(posted, return_inverse=True)
    arrivals = group * len(moments) + moment
    order = np.argsort(arrivals)
    left = np.searchsorted(moments, np.maximum(end + error_ns, posted), "right") - 1
    last = order[np.searchsorted(arrivals[order], group * len(moments) + left, "right") - 1]
    return _waits(pool, rows, rows[last], end - posted[last], Reason.COLLECTIVE)


def _waits(pool: Pool, own: Ints, other: Ints, after: Ints, reason: Reason) -> Waits:
    """`after` is how long each call went on once the other rank had come."""
    parts = pool.parts
    length = parts.wait_end[own] - parts.wait_start[own] - np.maximum(after, 0)
    real = (length > 0) & (parts.posted[other] > 0) & (pool.owner[own] != pool.owner[other])
    own, other = own[real], other[real]
    return Waits(
        pool.owner[own],
        pool.owner[other],
        np.full(len(own), reason),
        parts.thread[own],
        parts.wait_end[own],
        length[real],
    )
