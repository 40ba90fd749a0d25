"""One clock for several hosts, from their wall clocks and from what must have come first.

A host's correction is a line: an offset and a drift. Each message that it got bounds the line from
below, and each that it sent from above. The lines that fit are a convex set, whose width is the
error. Hosts are placed one at a time, against all those placed before.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from kernscope.analysis.tracing.mpi_matching import rows_by_place
from kernscope.model.mpi import ClockMethod, HostClock
from kernscope.model.timeline import Floats, Ints
from kernscope.model.words import first_few

# Linux changes a clock's rate by at most 500 parts in a million, and two may go opposite ways.
_MOST_DRIFT = 1e-3
_HALVINGS = 36


class Clock(Struct, frozen=True, kw_only=True):
    """A host's time is moved by `wall_ns + offset_ns`, and by `drift` of the time since `origin`.

    `error_ns` bounds its distance from the reference host's, or is None if nothing does.
    `misfit_ns` is by how much the best line still has a message arrive before it was sent.
    """

    method: ClockMethod
    wall_ns: int
    origin: int
    offset_ns: int = 0
    drift: float = 0
    error_ns: int | None = None
    misfit_ns: int = 0

    def common(self, times: Ints) -> Ints:
        """From the host's CLOCK_BOOTTIME to nanoseconds since 1970."""
        times = np.asarray(times, np.int64)
        moved: Ints = times + (self.wall_ns + self.offset_ns)
        if self.drift:
            moved += np.rint((times - self.origin) * self.drift).astype(np.int64)
        return moved

    def summary(self, host: str) -> HostClock:
        return HostClock(
            host=host,
            method=self.method,
            offset_us=self.offset_ns / 1e3,
            drift_ppm=self.drift * 1e6,
            error_us=None if self.error_ns is None else self.error_ns / 1e3,
        )


class Host(NamedTuple):
    """What to add to its times for its wall clock, and the times that it recorded."""

    wall_ns: int
    start: int
    end: int


class Orderings(NamedTuple):
    """Each `before` was no later than its `after`, which ended a call that had `lasted` so long.

    A host is given by its place.
    """

    before_host: Ints
    before: Ints
    after_host: Ints
    after: Ints
    lasted: Ints


NO_ORDERINGS = Orderings(*np.zeros((5, 0), np.int64))


class _Ceiling(NamedTuple):
    """Points that a line must stay under."""

    x: Floats
    y: Floats

    def pruned(self) -> "_Ceiling":
        """Without the points that no possible line could touch, in order of time."""
        kept = np.flatnonzero(np.isfinite(self.y))
        kept = kept[np.argsort(self.x[kept])]
        x, y = self.x[kept], self.y[kept]
        falling, rising = y - _MOST_DRIFT * x, (y + _MOST_DRIFT * x)[::-1]
        low = falling <= np.minimum.accumulate(falling)
        low &= (rising <= np.minimum.accumulate(rising))[::-1]
        return _Ceiling(x[low], y[low])

    def highest(self, slope: float, at: float = 0) -> float:
        return float((self.y - slope * (self.x - at)).min(initial=math.inf))

    def touched(self, slope: float) -> float:
        return float(self.x[np.argmin(self.y - slope * self.x)])


class _Corridor(NamedTuple):
    """`floor` is upside down, so that it is a ceiling too."""

    floor: _Ceiling
    ceiling: _Ceiling

    def offsets(self, slope: float, at: float = 0) -> tuple[float, float]:
        return -self.floor.highest(-slope, at), self.ceiling.highest(slope, at)

    def room(self, slope: float) -> float:
        low, high = self.offsets(slope)
        return high - low

    def best_slope(self, lean: float = 0.5) -> float:
        """Of the line nearest the floor (`lean` 0) or the ceiling (1). Between is the most room."""
        floor, ceiling = self
        floor_middle, ceiling_middle = ((side.x[0] + side.x[-1]) / 2 for side in self)
        middle = (1 - lean) * floor_middle + lean * ceiling_middle
        return _last(
            lambda slope: (
                (1 - lean) * (floor.touched(-slope) - middle)
                > lean * (ceiling.touched(slope) - middle)
            ),
            -_MOST_DRIFT,
            _MOST_DRIFT,
        )

    def slopes(self) -> list[float]:
        """The least and the most of the lines that fit, if the sides bound them and any does."""
        if not (len(self.floor.x) and len(self.ceiling.x)):
            return []
        best = self.best_slope()
        ways = (-_MOST_DRIFT, _MOST_DRIFT) if self.room(best) >= 0 else ()
        return [_last(lambda slope: self.room(slope) >= 0, best, way) for way in ways]


def align(hosts: Mapping[str, Host], orderings: Orderings) -> dict[str, Clock]:
    """The first host is the reference."""
    given = list(hosts.values())
    clocks = [Clock(method="wall_clock", wall_ns=h.wall_ns, origin=h.start) for h in given]
    if not clocks:
        return {}
    clocks[0] = structs.replace(clocks[0], method="reference", error_ns=0)
    ends = (
        (orderings.before_host, orderings.before, orderings.after_host),
        (orderings.after_host, orderings.after, orderings.before_host),
    )
    sent, got = (rows_by_place(host, len(given)) for host, _, _ in ends)
    # For each end of each ordering, once its host is placed: its common time and its error.
    common = np.zeros((2, len(orderings.before)), np.int64)
    errors = np.full(common.shape, np.nan)
    links = np.zeros((2, len(given)), np.int64)
    placed = np.zeros(len(given), bool)
    place = 0
    while True:
        clock, placed[place] = clocks[place], True
        for side, rows in enumerate((sent[place], got[place])):
            _, times, partner = ends[side]
            common[side, rows] = clock.common(times[rows])
            errors[side, rows] = math.inf if clock.error_ns is None else clock.error_ns
            links[side] += np.bincount(partner[rows], minlength=len(given))
        merit = np.where(placed, 0, 2 * links.min(axis=0) + links.any(axis=0))
        if not merit.any():
            return dict(zip(hosts, clocks, strict=True))
        place = int(merit.argmax())
        host, tight, loose, lasted = given[place], [], [], []
        for side, rows, sign in ((0, got[place], -1), (1, sent[place], 1)):
            rows = rows[~np.isnan(errors[side, rows])]
            own = ends[1 - side][1][rows]
            x = (own - host.start).astype(float)
            y = sign * (common[side, rows] - own - host.wall_ns).astype(float)
            tight.append(_Ceiling(x, y).pruned())
            loose.append(_Ceiling(x, y + errors[side, rows]).pruned())
            lasted.append(1 + orderings.lasted[rows].sum() / max(len(rows), 1))
        lean = float(lasted[1] / sum(lasted))
        clocks[place] = _fitted(host, _Corridor(*tight), _Corridor(*loose), lean)


def doubts(clocks: Mapping[str, Clock]) -> list[str]:
    found = []
    if by_wall := [host for host, clock in clocks.items() if clock.method == "wall_clock"]:
        found.append(
            f"only the wall clock places {first_few(by_wall, 1)}, with no MPI messages to check "
            "it by: times across hosts are as good as the hosts' time service"
        )
    unbounded = {h: c for h, c in clocks.items() if c.method == "messages" and c.error_ns is None}
    if one_way := [host for host, clock in unbounded.items() if not clock.misfit_ns]:
        found.append(
            f"messages bound the clock of {first_few(one_way, 1)} on one side only, so waiting "
            "times across hosts are as good as the hosts' time service"
        )
    if unsteady := [host for host, clock in unbounded.items() if clock.misfit_ns]:
        worst = max(clock.misfit_ns for clock in unbounded.values())
        found.append(
            f"the clock of {first_few(unsteady, 1)} did not run at a steady rate: messages may "
            f"seem to arrive up to {worst / 1e3:,.0f} µs early; a shorter --duration lessens that"
        )
    return found


def _fitted(host: Host, tight: _Corridor, loose: _Corridor, lean: float) -> Clock:
    """The wall clock's rate, and then its offset, are kept if nothing contradicts them.

    A message that was waited for is a close bound and one that lay unread is not, so the line leans
    to the side that waited. `loose` allows for the errors of the hosts placed before.
    """
    if tight.room(0) >= 0:
        slope = 0.0
    elif slopes := tight.slopes():
        slope = min(max(tight.best_slope(lean), slopes[0]), slopes[1])
    else:
        slope, lean = tight.best_slope(), 0.5
    low, high = tight.offsets(slope)
    if not math.isfinite(high - low):
        offset = min(max(0, low), high)
    else:
        offset = 0 if not slope and low <= 0 <= high else low + lean * (high - low)
    return Clock(
        method="messages",
        wall_ns=host.wall_ns,
        origin=host.start,
        offset_ns=round(offset),
        drift=slope,
        error_ns=_error(loose, offset, slope, host.end - host.start),
        misfit_ns=math.ceil(max(0, low - high) / 2),
    )


def _error(loose: _Corridor, offset: float, slope: float, length: int) -> int | None:
    """The lines furthest from any other, at either end, are the steepest two that fit."""
    distances = [
        abs(bound - offset - slope * at)
        for other in loose.slopes()
        for at in (0, length)
        for bound in loose.offsets(other, at)
    ]
    return math.ceil(max(distances)) + 1 if distances else None


def _last(holds: Callable[[float], bool], start: float, end: float) -> float:
    """Where, on the way from `start` to `end`, something stops being true."""
    for _ in range(_HALVINGS):
        middle = (start + end) / 2
        start, end = (middle, end) if holds(middle) else (start, middle)
    return start
