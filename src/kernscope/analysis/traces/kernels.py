"""Totals by name, over any number of timelines."""

import math
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.kernel_names import short_name
from kernscope.analysis.traces import columns
from kernscope.model.activity import KernelTime
from kernscope.model.timeline import Ints, Timeline
from kernscope.model.trace_report import KernelRow


class Durations(Struct):
    """In nanoseconds. `squares` is NaN where only a summary of them is known."""

    calls: int = 0
    total: int = 0
    least: float = math.inf
    most: float = 0
    squares: float = 0

    @classmethod
    def of(cls, times: Ints) -> "Durations":
        squares = float(np.square(times, dtype=float).sum())
        return cls(len(times), int(times.sum()), int(times.min()), int(times.max()), squares)

    def add(self, other: "Durations") -> None:
        self.calls += other.calls
        self.total += other.total
        self.least = min(self.least, other.least)
        self.most = max(self.most, other.most)
        self.squares += other.squares

    @property
    def std_us(self) -> float | None:
        if self.calls < 2 or math.isnan(self.squares):
            return None
        return math.sqrt(max(self.squares - self.total**2 / self.calls, 0) / (self.calls - 1)) / 1e3


class Totals:
    def __init__(self) -> None:
        self.by_name: dict[str, Durations] = {}
        self._bytes: dict[str, int | None] = {}

    def add(self, timeline: Timeline, rows: Ints, *, sized: bool = False) -> None:
        """`sized` also sums the bytes, of each name for which every event gives them."""
        events = timeline.events
        for number, positions in columns.groups(events.name[rows]):
            name, own = timeline.names[number], rows[positions]
            self._add(name, Durations.of(events.end[own] - events.start[own]))
            if sized:
                sizes = [
                    (timeline.arguments[arguments].bytes, len(each))
                    for arguments, each in columns.groups(events.arguments[own])
                ]
                before = self._bytes.get(name, 0)
                if before is None or any(size is None for size, _ in sizes):
                    self._bytes[name] = None
                else:
                    self._bytes[name] = before + sum((size or 0) * count for size, count in sizes)

    def add_summary(self, table: Iterable[KernelTime]) -> None:
        for row in table:
            times = round(row.total_us * 1e3), row.min_us * 1e3, row.max_us * 1e3
            self._add(row.name, Durations(row.count, *times, math.nan))

    def absorb(self, other: "Totals") -> None:
        for name, durations in other.by_name.items():
            self._add(name, durations)

    @property
    def total(self) -> int:
        return sum(each.total for each in self.by_name.values())

    def ranked(self) -> list[tuple[str, Durations]]:
        return sorted(self.by_name.items(), key=lambda item: (-item[1].total, item[0]))

    def rows(self, *, moves: bool = False) -> tuple[KernelRow, ...]:
        """`moves` says that these are copies or fills, whatever their names."""
        whole = self.total
        return tuple(
            KernelRow(
                name=name,
                short_name=short_name(name),
                category="copy" if moves else category_of_kernel(name),
                calls=each.calls,
                total_us=each.total / 1e3,
                mean_us=each.total / 1e3 / max(each.calls, 1),
                min_us=each.least / 1e3,
                max_us=each.most / 1e3,
                std_us=each.std_us,
                share=each.total / whole if whole else 0,
                bytes=self._bytes.get(name),
            )
            for name, each in self.ranked()
        )

    def _add(self, name: str, durations: Durations) -> None:
        self.by_name.setdefault(name, Durations()).add(durations)
