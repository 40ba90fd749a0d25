"""One process's timeline, put together from whole columns and from other timelines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernscope.formats.traces.builder import CATEGORIES, NO_ARGUMENTS, Columns, Numbering
from kernscope.model.timeline import NONE, Arguments, Ints, Kind, Lane, Timeline


class Blocks:
    """Events keep the order in which they were added."""

    def __init__(self) -> None:
        self.lanes: Numbering[Lane] = Numbering()
        self.arguments: Numbering[Arguments] = Numbering({NO_ARGUMENTS: 0})
        self.count = 0
        self.last_time = 0
        self._names: Numbering[str] = Numbering()
        self._categories: Numbering[str] = Numbering()
        self._columns = Columns()

    def named(self, numbers: Ints, text: Callable[[int], str]) -> Ints:
        values, which = np.unique(numbers, return_inverse=True)
        return self._names.of(map(text, values.tolist()))[which]

    def on_threads(self, pid: int, threads: Ints) -> Ints:
        values, which = np.unique(threads, return_inverse=True)
        return self.lanes.of(Lane(pid, thread) for thread in values.tolist())[which]

    def add(
        self,
        kind: Kind,
        name: Ints,
        lane: Ints,
        start: Ints,
        end: Ints,
        *,
        category: str | None = None,
        link: Ints | int = NONE,
        arguments: Ints | int = 0,
    ) -> None:
        number = self._categories[category or CATEGORIES[kind]]
        self._extend(
            {"kind": kind, "category": number, "name": name, "lane": lane, "start": start}
            | {"end": end, "link": link, "external": NONE, "arguments": arguments}
        )

    def add_timeline(self, timeline: Timeline) -> None:
        events = timeline.events
        self._extend(
            {name: getattr(events, name) for name in events.__struct_fields__}
            | {
                "category": self._categories.of(timeline.categories)[events.category],
                "name": self._names.of(timeline.names)[events.name],
                "lane": self.lanes.of(timeline.lanes)[events.lane],
                "arguments": self.arguments.of(timeline.arguments)[events.arguments],
            }
        )

    def finish(self, start: int, end: int, **fields: Any) -> Timeline:
        """With each event clipped to that time. `fields` are the Timeline's others."""
        events = self._columns.events()
        if len(events):
            np.clip(events.start, start, end, out=events.start)
            np.clip(events.end, events.start, end, out=events.end)
        return Timeline(
            events=events,
            categories=list(self._categories),
            names=list(self._names),
            lanes=list(self.lanes),
            arguments=list(self.arguments),
            extent=(start, end),
            **fields,
        )

    def _extend(self, block: dict[str, Any]) -> None:
        count = len(block["start"])
        self._columns.extend({name: np.broadcast_to(v, count) for name, v in block.items()})
        self.count += count
        self.last_time = int(block["end"].max(initial=self.last_time))
