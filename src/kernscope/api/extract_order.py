"""What `extract` was asked for, and the writing of what it found."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from kernscope.collect.capture import running
from kernscope.formats import extracted_folder, problem_files
from kernscope.model.extraction import (
    ExtractedProblem,
    ExtractResult,
    SkippedOperator,
    Traced,
)
from kernscope.model.sketch import Sketch, Unbuildable
from kernscope.present import extraction

_MOST_NEAR = 5


class Order(NamedTuple):
    names: list[str]
    most: int
    imports: Sequence[str]
    parent: Path

    def group_of(self, operator: str) -> str | None:
        """The name by which it was asked for. That may lack the namespace."""
        own = (operator, operator.rpartition("::")[2])
        return next((name for name in self.names if name in own), None) if self.names else ""


def near_names(name: str, known: Iterable[str]) -> str:
    """Those that are spelt much like it, and then the shortest that contain it."""
    short = {each: each.rpartition("::")[2].lower() for each in sorted(known, key=len)}
    word = name.rpartition("::")[2].lower()
    alike = difflib.get_close_matches(word, set(short.values()), _MOST_NEAR, cutoff=0.75)
    found = [each for own in alike for each in short if short[each] == own]
    found += [each for each in short if word in short[each] and each not in found]
    return f"near names are {', '.join(each[:80] for each in found[:_MOST_NEAR])}" if found else ""


class Writer:
    def __init__(self, order: Order, source: str, traced: Traced | None) -> None:
        self._order, self._source, self._traced = order, source, traced
        self._problems: list[tuple[str, ExtractedProblem]] = []
        self.skipped: dict[tuple[str, str], SkippedOperator] = {}

    def has_room(self, group: str) -> bool:
        return sum(own == group for own, _ in self._problems) < self._order.most

    def missing(self) -> tuple[str, ...]:
        return tuple(name for name in self._order.names if name not in dict(self._problems))

    def write(
        self,
        group: str,
        sketch: Sketch,
        calls: int,
        times: tuple[float | None, ...] = (None, None, None),
        saved: running.SavedCall | None = None,
    ) -> None:
        texts = extracted_folder.texts(sketch)
        prints = {name: extracted_folder.fingerprint(text) for name, text in texts.items()}
        taken = [Path(problem.folder) for _, problem in self._problems]
        folder = extracted_folder.place_for(
            self._order.parent, sketch, prints[extracted_folder.PROBLEM], taken
        )
        problem = ExtractedProblem(
            folder=str(folder),
            operator=sketch.operator,
            tensors=problem_files.outline(sketch.operands),
            calls=calls,
            total_us=times[0],
            share=times[1],
            savable_us=times[2],
            stand_in=sketch.stand_in,
            assumptions=tuple(sketch.assumptions),
            notes=tuple(sketch.notes),
            kept=extracted_folder.edited(folder, texts),
        )
        on_device = self._traced is not None and self._traced.clock == "device"
        record = extracted_folder.Record(
            source=self._source,
            problem=problem,
            trace=self._traced,
            accelerated=saved.call.accelerated if saved else on_device,
            fingerprints=prints,
        )
        storages = saved.folder if saved else None
        extracted_folder.write(folder, texts, record, extraction.note(record), storages)
        self._problems.append((group, problem))

    def skip(self, operator: str, calls: int, total: float | None, why: Unbuildable) -> None:
        row = SkippedOperator(
            operator=operator, calls=calls, total_us=total, reason=why.reason, remedy=why.remedy
        )
        if before := self.skipped.get((operator, why.reason)):
            summed = None if total is None else total + (before.total_us or 0)
            row = structs.replace(row, calls=calls + before.calls, total_us=summed)
        self.skipped[operator, why.reason] = row

    def result(self, status: int | None, warnings: Iterable[str]) -> ExtractResult:
        return ExtractResult(
            source=self._source,
            problems=tuple(problem for _, problem in self._problems),
            skipped=tuple(self.skipped.values()),
            missing=self.missing(),
            exit_status=status,
            warnings=tuple(dict.fromkeys(warnings)),
        )
