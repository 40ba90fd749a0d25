"""Time in an MPI call before another rank had begun its own part."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernscope.analysis.tracing.mpi_matching import Collectives, Messages, Pool, firsts
from kernscope.model.timeline import Ints, Mask

# From a pool's times to the common clock.
Common = Callable[[Pool, Ints], Ints]
# A send was freed by a call if no more than this share of it came after that call began.
_PROMPT = 0.1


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


def _for_messages(messages: Messages, common: Common) -> tuple[Waits, Waits, Waits]:
    pool, send, receive = messages
    posted, end = common(pool, pool.parts.posted), common(pool, pool.parts.wait_end)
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
        _for_progress(messages, ~held & messages.delivered, posted, end),
    )


def _for_progress(messages: Messages, early: Mask, posted: Ints, end: Ints) -> Waits:
    """Sends that ended before their receives were posted, just after the receiver made a call.

    MPI can keep a sender until the receiver enters any call, or has room for the message.
    """
    pool = messages.pool
    send, receive = messages.send[early], messages.receive[early]
    blocking = pool.parts.posted[send] == pool.parts.wait_start[send]
    send, receive = send[blocking], receive[blocking]
    moments, moment = np.unique(posted, return_inverse=True)
    posts = np.sort(pool.owner * len(moments) + moment)
    until = pool.owner[receive] * len(moments) + np.searchsorted(moments, end[send])
    rank, last = np.divmod(posts[np.searchsorted(posts, until) - 1], len(moments))
    after = end[send] - moments[last]
    freed = (rank == pool.owner[receive]) & (after >= 0)
    freed &= after < _PROMPT * (end[send] - posted[send])
    return _waits(pool, send[freed], receive[freed], after[freed], Reason.LATE_RECEIVER)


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
