"""What parses and cannot be true: work with no start or no end, and ids that are not unique."""

import numpy as np
from msgspec import structs

from kernscope.model.timeline import NONE, Ints, Kind, Timeline
from kernscope.model.words import counted

_SECOND_NS = 10**9
# A kernel may overlap the next on its stream a little. One is doubted if it outlasts a later one
# by this much, and takes this many times as long as the room that it had.
_OVERRUN_NS, _FACTOR = 100_000, 10
_NAMED = 3


def repaired(timeline: Timeline) -> Timeline:
    return _without_shared_ids(_without_overruns(_without_zero_starts(timeline)))


def _without_shared_ids(timeline: Timeline) -> Timeline:
    """In a merged trace each process counts from 1, so an id no longer says who launched what."""
    events, calls = timeline.events, timeline.rows(Kind.CALL)
    calls = calls[events.link[calls] > 0]
    lanes = np.flatnonzero(np.bincount(events.lane[calls])).tolist()
    several = len({timeline.lanes[lane].owner for lane in lanes}) > 1
    if not several or len(np.unique(events.link[calls])) == len(calls):
        return timeline
    none = np.broadcast_to(np.int64(NONE), len(events))
    warning = (
        "several processes share ids here, so kernels have no operators; read the ranks' files"
    )
    return structs.replace(
        timeline,
        events=structs.replace(events, link=none, external=none),
        warnings=(*timeline.warnings, warning),
    )


def _without_zero_starts(timeline: Timeline) -> Timeline:
    events = timeline.events
    zero = events.start == 0
    if not zero.any() or zero.all():
        return timeline
    first, last = events.start[~zero].min(), events.start[~zero].max()
    if first < max(_SECOND_NS, _FACTOR * (int(last) - int(first))):
        return timeline  # the clock may well start at 0
    names = _listed(timeline, np.flatnonzero(zero))
    warning = f"{names} had no start time (0): skipped"
    return structs.replace(
        timeline, events=events.take(~zero), warnings=(*timeline.warnings, warning)
    )


def _without_overruns(timeline: Timeline) -> Timeline:
    """Cut such work at the next start, unless its other runs are as long: then only doubt it."""
    events, work = timeline.events, timeline.device_rows()
    lanes = events.lane[work]
    found = [
        _overruns(timeline, work[lanes == lane])
        for lane in np.flatnonzero(np.bincount(lanes)).tolist()
        if timeline.lanes[lane].track is not None
    ]
    if not any(len(rows) for rows, _ in found):
        return timeline
    rows, limits = map(np.concatenate, zip(*found, strict=True))
    others = np.setdiff1d(work, rows)
    duration = events.end - events.start
    usual = np.zeros(len(timeline.names), np.int64)
    np.maximum.at(usual, events.name[others], duration[others])
    habitual = (np.bincount(events.name[rows])[events.name[rows]] > _NAMED) & (
        usual[events.name[rows]] == 0
    )
    cut = (duration[rows] > _FACTOR * usual[events.name[rows]]) & ~habitual
    end = events.end.copy()
    end[rows[cut]] = limits[cut]
    warnings = [
        f"{_listed(timeline, chosen)} outlasted later work on the same stream by far "
        f"({duration[chosen].sum() / 1e3:,.0f} µs recorded): {done}"
        for chosen, done in (
            (rows[cut], "cut at the start of the next"),
            (rows[~cut], "kept, as other runs are as long, but doubtful"),
        )
        if len(chosen)
    ]
    return structs.replace(
        timeline,
        events=structs.replace(events, end=end),
        warnings=(*timeline.warnings, *warnings),
    )


def _overruns(timeline: Timeline, rows: Ints) -> tuple[Ints, Ints]:
    """Those of one stream's rows that overrun, and the start of the work after each."""
    events = timeline.events
    rows = rows[np.argsort(events.start[rows], kind="stable")]
    start, end = events.start[rows], events.end[rows]
    suspects = np.flatnonzero(end[:-1] - end[1:] > _OVERRUN_NS)
    room = start[suspects + 1] - start[suspects]
    link, next_link = events.link[rows[suspects]], events.link[rows[suspects + 1]]
    # The branches of one graph run side by side, whatever stream they are reported on.
    apart = (link != next_link) | (link == NONE)
    suspects = suspects[apart & (room > 0) & (end[suspects] - start[suspects] > _FACTOR * room)]
    return rows[suspects], start[suspects + 1]


def _listed(timeline: Timeline, rows: Ints) -> str:
    names = list(dict.fromkeys(timeline.name_of(row)[:80] for row in rows[:1000].tolist()))
    shown = ", ".join(names[:_NAMED]) + ", …" * (len(names) > _NAMED)
    return f"{counted(len(rows), 'event')} ({shown})"
