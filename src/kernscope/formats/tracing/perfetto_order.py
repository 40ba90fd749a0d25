"""Intervals as a viewer needs them: begun and ended in order, and properly nested."""

import numpy as np

from kernscope.model.timeline import Events, Ints, Mask


def outermost_first(events: Events, rows: Ints) -> Ints:
    """By start, the longer first. Of two with the same times, a call is inside an operator."""
    rows = rows[np.argsort(events.start[rows], kind="stable")]
    same = np.diff(events.start[rows]) == 0
    places = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    tied = rows[places]
    rows[places] = tied[np.lexsort((-events.kind[tied], -events.end[tied], events.start[tied]))]
    return rows


def turns(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """For intervals that are outermost first, the place of each begin and each end among all.

    At one time, ends come before begins. An interval of no length has one place for both.
    """
    lasting = np.flatnonzero(end > start)[::-1]
    closing = lasting[np.argsort(end[lasting], kind="stable")]
    begins = np.searchsorted(end[closing], start, "right")
    begins += np.arange(len(start))
    is_free = np.ones(len(start) + len(closing), bool)
    is_free[begins] = False
    ends = begins.copy()
    ends[closing] = np.flatnonzero(is_free)
    return begins, ends


def crossing(begins: Ints, ends: Ints) -> Mask:
    """Which intervals, given by their turns, overlap another with neither inside the other."""
    # One that crosses in has a lower index, and one that crosses out a higher. So if as many are
    # open after an interval as before it, with the same sum of indices, they are the same ones.
    found = np.zeros(len(begins), bool)
    for weights in (np.ones(1, np.int32), np.arange(len(begins))):
        held = np.zeros(int(ends.max(initial=0)) + 2, weights.dtype)
        held[1:][begins] = weights
        held[1:][ends] -= weights
        np.cumsum(held, out=held)
        found |= held[begins] != held[1:][ends]
    return found


def layers(start: Ints, end: Ints) -> Ints:
    """For intervals that are outermost first, the lowest layer in which each one nests."""
    stacks: list[list[int]] = []
    found = []
    for since, until in zip(start.tolist(), end.tolist(), strict=True):
        layer = 0
        for stack in stacks:
            while stack and stack[-1] <= since:
                stack.pop()
            if not stack or until <= stack[-1]:
                stack.append(until)
                break
            layer += 1
        else:
            stacks.append([until])
        found.append(layer)
    return np.array(found, np.int32)
