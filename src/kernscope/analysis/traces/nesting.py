"""Which host range lies inside which, on each thread."""

from collections.abc import Iterator

import numpy as np

from kernscope.analysis.traces import columns
from kernscope.model.timeline import NONE, Events, Ints


class Nesting:
    """`parent` gives, for each of the `rows`, the row round it; for any other row, NONE."""

    def __init__(self, events: Events, rows: Ints) -> None:
        self._events = events
        self._lanes: dict[int, Ints] = {}
        # One longer than the table, so that NONE is its own parent.
        self.parent: Ints = np.full(len(events) + 1, NONE, np.int32)
        for lane, positions in columns.groups(events.lane[rows]):
            own = rows[positions]
            own = self._lanes[lane] = own[np.lexsort((-events.end[own], events.start[own]))]
            self.parent[own[1:]] = own[:-1]
            unsure = own[1:]
            while len(unsure := unsure[self._ends_before(self.parent[unsure], unsure)]):
                self.parent[unsure] = self.parent[self.parent[unsure]]

    def around(self, rows: Ints) -> Ints:
        """For each of some other events, the innermost range on its thread in which it starts."""
        events, found = self._events, np.full(len(rows), NONE)
        for lane, positions in columns.groups(events.lane[rows]):
            if (own := self._lanes.get(lane)) is not None:
                index = np.searchsorted(events.start[own], events.start[rows[positions]], "right")
                found[positions] = np.where(index > 0, own[index - 1], NONE)
        unsure = np.arange(len(rows))
        while len(unsure := unsure[self._is_over(found[unsure], rows[unsure])]):
            found[unsure] = self.parent[found[unsure]]
        return found

    def ancestors(self, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Level by level outwards: the positions in `rows` that still have a range, and those."""
        positions = np.arange(len(rows))
        while (alive := (rows := self.parent[rows]) != NONE).any():
            positions, rows = positions[alive], rows[alive]
            yield positions, rows

    def depths(self, rows: Ints) -> Ints:
        """How many ranges are round each."""
        depth = np.zeros(len(rows), np.int32)
        for positions, _ in self.ancestors(rows):
            depth[positions] += 1
        return depth

    def _ends_before(self, outer: Ints, inner: Ints) -> Ints:
        return np.flatnonzero((outer != NONE) & (self._events.end[outer] < self._events.end[inner]))

    def _is_over(self, outer: Ints, inner: Ints) -> Ints:
        """With whole microseconds, a range can end at the very time that the next one starts."""
        end, start = self._events.end[outer], self._events.start[inner]
        touches = (end == start) & (self._events.end[inner] > start)
        return np.flatnonzero((outer != NONE) & ((end < start) | touches))
