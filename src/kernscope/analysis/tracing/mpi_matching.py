"""Which send goes with which receive, and which calls are one collective."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernscope.model.mpi import UNKNOWN_KEY, Parts, Role
from kernscope.model.timeline import NONE, Ints, Mask, looked_up

_SPREAD = 0x2545F4914F6CDD1D


class Pool(NamedTuple):
    """All the ranks' parts, a rank after another. `owner` is the place of each one's rank."""

    parts: Parts
    owner: Ints


class Messages(NamedTuple):
    """Pairs of rows of `pool`. A probe is paired with its send as a receive is."""

    pool: Pool
    send: Ints
    receive: Ints

    @property
    def delivered(self) -> Mask:
        return self.pool.parts.having(Role.NEEDS)[self.receive]


class Collectives(NamedTuple):
    """`group` numbers the collective of each of `rows`. Those that are `whole` lack no rank."""

    pool: Pool
    rows: Ints
    group: Ints
    whole: Mask


def pooled(parts: Sequence[Parts]) -> Pool:
    columns = {
        name: np.concatenate([getattr(one, name) for one in parts])
        for name in Parts.__struct_fields__
    }
    return Pool(Parts(**columns), np.repeat(np.arange(len(parts)), [len(one) for one in parts]))


def match_messages(pool: Pool, usable: bool) -> Messages:
    parts = pool.parts
    known = (parts.key != UNKNOWN_KEY) & usable
    sends = np.flatnonzero(known & parts.having(Role.GIVES))
    others = np.flatnonzero(known & ~parts.having(Role.GIVES))
    number = _in_posted_order(parts, np.flatnonzero(known & parts.having(Role.NEEDS)))
    ids = (parts.key + number * _SPREAD) & (2**63 - 1)
    others = others[np.argsort(ids[others])]
    send = looked_up(ids[others], ids[sends], sends)
    return Messages(pool, send[send != NONE], others[send != NONE])


def match_collectives(pool: Pool, usable: bool) -> Collectives:
    rows = np.flatnonzero((pool.parts.key != UNKNOWN_KEY) & usable)
    _, first, group, seen = np.unique(
        pool.parts.key[rows], return_index=True, return_inverse=True, return_counts=True
    )
    return Collectives(pool, rows, group, seen == pool.parts.number[rows[first]])


def firsts(group: Ints, *order: Ints) -> Ints:
    """For each group, the row that comes first by the columns of `order`."""
    rows = np.lexsort((*reversed(order), group))
    return rows[np.flatnonzero(np.diff(group[rows], prepend=NONE))]


def rows_by_place(place: Ints, places: int) -> list[Ints]:
    """The rows of each of so many ranks or hosts, even of one that has none."""
    order = np.argsort(place, kind="stable")
    return np.split(order, np.searchsorted(place[order], np.arange(1, places)))


def _in_posted_order(parts: Parts, receives: Ints) -> Ints:
    """Receives get messages in the order of posting, but one from any source is numbered late."""
    by_number = receives[np.lexsort((parts.number[receives], parts.key[receives]))]
    key, posted = parts.key[by_number], parts.posted[by_number]
    if not ((key[1:] == key[:-1]) & (posted[1:] < posted[:-1])).any():
        return parts.number
    number = parts.number.copy()
    number[by_number[np.lexsort((posted, key))]] = parts.number[by_number]
    return number
