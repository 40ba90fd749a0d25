"""Magpie's gap analysis: the costliest events of a window, by name, for each rank and for all."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct, field

from kernscope.analysis.traces import columns
from kernscope.analysis.traces.kernels import Totals
from kernscope.analysis.traces.launches import launches_of
from kernscope.formats.traces.needs import CategoryFilter
from kernscope.model.gap_analysis import EventTotal
from kernscope.model.timeline import NONE, Ints, Kind, Timeline, distinct

_MOST_SHAPES = 10


class Selection(Struct, frozen=True, kw_only=True):
    categories: CategoryFilter
    start_pct: float
    end_pct: float
    min_duration_us: float

    @property
    def is_windowed(self) -> bool:
        return (self.start_pct, self.end_pct) != (0, 100)


class Costliest(Struct):
    totals: Totals = field(default_factory=Totals)
    shapes: dict[str, dict[str, None]] = field(default_factory=dict)

    @classmethod
    def summed(cls, parts: Iterable["Costliest"]) -> "Costliest":
        whole = cls()
        for part in parts:
            whole.totals.absorb(part.totals)
            for name, shapes in part.shapes.items():
                whole.shapes.setdefault(name, {}).update(shapes)
        return whole

    def top(self, count: int) -> tuple[EventTotal, ...]:
        whole = self.totals.total
        return tuple(
            EventTotal(
                name=name,
                calls=each.calls,
                self_cuda_total_us=each.total / 1e3,
                avg_time_us=each.total / 1e3 / max(each.calls, 1),
                pct_total=100 * each.total / whole if whole else 0,
                input_shapes="; ".join(list(self.shapes.get(name, ()))[:_MOST_SHAPES]),
            )
            for name, each in self.totals.ranked()[:count]
        )


def costliest(timeline: Timeline, selection: Selection, *, shapes: bool) -> Costliest:
    events, found = timeline.events, Costliest()
    rows = np.flatnonzero(
        columns.named(timeline.categories, events.category, selection.categories.admits)
    )
    rows = rows[events.end[rows] - events.start[rows] >= np.rint(selection.min_duration_us * 1e3)]
    if selection.is_windowed and len(events):
        low, high = _window(timeline, selection)
        rows = rows[(events.end[rows] >= low) & (events.start[rows] <= high)]
    found.totals.add(timeline, rows)
    if selection.categories.admits("kernel"):
        found.totals.add_summary(timeline.totals)
    if shapes:
        arguments = _arguments(timeline, rows)
        for position in np.sort(distinct(events.name[rows], arguments)[0]).tolist():
            if text := _shape(timeline.arguments[arguments[position]].dims):
                found.shapes.setdefault(timeline.name_of(rows[position]), {})[text] = None
    return found


def _window(timeline: Timeline, selection: Selection) -> tuple[int, int]:
    events = timeline.events
    bounds = (int(events.start.min()), int(events.end.max()), *(timeline.extent or ()))
    first, length = min(bounds), max(bounds) - min(bounds)
    low, high = (round(length * pct / 100) for pct in (selection.start_pct, selection.end_pct))
    return first + low, first + high


def _arguments(timeline: Timeline, rows: Ints) -> Ints:
    """Each event's own shapes, or else its operator's."""
    events = timeline.events
    own = events.arguments[rows]
    if not all((events.kind == kind).any() for kind in (Kind.CALL, Kind.OPERATOR)):
        return own
    launches = launches_of(timeline)
    operator = np.full(len(events), NONE)
    operator[launches.rows] = np.where(launches.in_graph, NONE, launches.operator)
    first, index = distinct(own)
    has_dims = np.array([bool(timeline.arguments[each].dims) for each in own[first]], bool)
    return np.where(
        has_dims[index] | (operator[rows] == NONE), own, events.arguments[operator[rows]]
    )


def lacks_shapes(timeline: Timeline) -> bool:
    """Whether operators have shapes, and no external id leads to them from any kernel."""
    work = timeline.events.arguments[timeline.events.kind <= Kind.COLLECTIVE]
    return len(work) > 0 and not work.any() and any(each.dims for each in timeline.arguments)


def _shape(dims: tuple[object, ...]) -> str:
    return "x".join(_bracketed(each) for each in dims if each)


def _bracketed(sizes: object) -> str:
    return f"[{','.join(map(_bracketed, sizes))}]" if isinstance(sizes, tuple) else str(sizes)
