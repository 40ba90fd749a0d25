"""Grouping, joining and merging of intervals, on whole columns at once."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kernscope.model.timeline import NONE, Ints, Mask


def groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, with the positions that have it, in order."""
    order = np.argsort(keys, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        if len(positions):
            yield int(keys[positions[0]]), positions


def named(names: Sequence[str], column: Ints, test: Callable[[str], object]) -> Mask:
    """Which rows have a name that passes the test. Each name in use is tested once."""
    passes = np.zeros(len(names), bool)
    used = np.flatnonzero(np.bincount(column, minlength=1))
    passes[used] = [bool(test(names[each])) for each in used.tolist()]
    return passes[column]


def merged(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The union of intervals, in order: the position that opens each piece, and that closes it."""
    if not len(start):
        return start[:0], start[:0]
    order = np.argsort(start, kind="stable")
    reach = np.maximum.accumulate(end[order])
    opens = np.flatnonzero(np.r_[True, start[order][1:] > reach[:-1]])
    furthest = np.maximum.accumulate(np.where(end[order] == reach, np.arange(len(order)), 0))
    return order[opens], order[furthest[np.r_[opens[1:], len(order)] - 1]]


def covered(start: Ints, end: Ints) -> int:
    """The length of the intervals' union."""
    opens, closes = merged(start, end)
    return int((end[closes] - start[opens]).sum())


def not_overlapped(group: Ints, start: Ints, end: Ints) -> Ints:
    """Each interval's length, less what earlier ones of its group cover."""
    order = np.lexsort((start, group))
    by_end = np.lexsort((end, group))
    place = np.empty(len(order), np.int64)
    place[by_end] = np.arange(len(order))
    furthest = by_end[np.maximum.accumulate(place[order])]
    begin = start[order]
    follows = np.flatnonzero(group[order][1:] == group[order][:-1])
    begin[follows + 1] = np.maximum(begin[follows + 1], end[furthest[follows]])
    lengths = np.empty(len(order), np.int64)
    lengths[order] = np.maximum(end[order] - begin, 0)
    return lengths


def within(times: Ints, start: Ints, end: Ints) -> Ints:
    """For each time, the range that holds it, of ranges that are in order and do not overlap."""
    if not len(start):
        return np.full(len(times), NONE)
    index = np.searchsorted(start, times, side="right") - 1
    return np.where((index >= 0) & (times <= end[index]), index, NONE)
