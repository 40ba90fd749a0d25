"""Which recordings count as which ranks."""

import itertools
from pathlib import Path
from typing import Generic, TypeVar

from kernscope.model.timeline import Timeline
from kernscope.model.words import first_few

T = TypeVar("T")

_LISTED = 4


class Ranks(Generic[T]):
    """What was made of each recording. Where any has device work, those without are no ranks."""

    def __init__(self) -> None:
        self._found: dict[bool, list[tuple[int | None, str, T]]] = {False: [], True: []}

    def add(self, timeline: Timeline, made: T) -> None:
        self._found[timeline.on_device].append((timeline.rank, Path(timeline.source).name, made))

    @property
    def on_device(self) -> bool:
        return bool(self._found[True])

    def by_number(self) -> dict[int, list[T]]:
        """In order. A recording that does not say its rank gets the lowest free one."""
        found = self._found[self.on_device]
        taken = {rank for rank, _, _ in found}
        free = (number for number in itertools.count() if number not in taken)
        ranks: dict[int, list[T]] = {}
        for rank, _, made in found:
            ranks.setdefault(next(free) if rank is None else rank, []).append(made)
        return dict(sorted(ranks.items()))

    def warnings(self) -> list[str]:
        said = []
        if self.on_device and self._found[False]:
            names = [name for _, name, _ in self._found[False]]
            said.append(f"left out, having no device work: {first_few(names, _LISTED)}")
        if several := [str(rank) for rank, own in self.by_number().items() if len(own) > 1]:
            said.append(f"rank {first_few(several, _LISTED)}: several traces each, added up")
        return said
