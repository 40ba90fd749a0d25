"""Recordings read side by side, and handed over one at a time."""

import collections
import contextlib
import itertools
import logging
import os
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from kernscope.formats.traces import ascend, kineto, kineto_part, repairs
from kernscope.formats.traces.discovery import READERS, Found
from kernscope.formats.traces.kineto_part import Part
from kernscope.formats.traces.needs import Needs
from kernscope.formats.traces.source import Source
from kernscope.model.errors import UsageError
from kernscope.model.timeline import Timeline
from kernscope.model.words import counted
from kernscope.process import pool

_log = logging.getLogger(__name__)

# Less than this is read before workers would have started.
_WORTH_WORKERS_BYTES = 1 << 20
# More would mostly add memory: by then the one process that takes the results is the limit.
_WORKERS_FOR_ONE, _MOST_WORKERS = 6, 8


class _Task(Struct, frozen=True):
    source: Source
    needs: Needs
    start: int = 0
    stop: int | None = None


class Reading:
    """`errors` names the recordings that were skipped; `warnings`, what was done to the others."""

    def __init__(self, found: Found) -> None:
        self.errors = list(found.errors)
        self.warnings = list(found.warnings)
        self._found = found

    def each(
        self, sources: Sequence[Source], needs: Needs, *, required: bool = True
    ) -> Iterator[Timeline]:
        """If they are `required` and none can be read, the first one's error is raised."""
        failures = []
        with contextlib.closing(self._outcomes(sources, needs)) as outcomes:
            for source in sources:
                outcome = next(outcomes)
                if isinstance(outcome, UsageError):
                    failures.append(outcome)
                    self.errors.append(f"{outcome}; this file was skipped")
                    continue
                self._note(source, outcome.warnings)
                yield outcome
                del outcome
        if required and failures and len(failures) == len(sources):
            raise failures[0]

    def _outcomes(
        self, sources: Sequence[Source], needs: Needs
    ) -> Generator[Timeline | UsageError, None, None]:
        plans = [_plan(source, needs) for source in sources]
        size = sum(source.path.stat().st_size for source in sources)
        label = f"reading {counted(len(sources), 'trace')}"

        def progress(done: int) -> None:
            _log.info(label, extra={"fraction": min(done / max(size, 1), 1)})

        workers = min(max(len(sources), _WORKERS_FOR_ONE), _MOST_WORKERS)
        tasks = list(itertools.chain.from_iterable(plans))
        results = pool.in_order(
            _read, tasks, progress, workers if size > _WORTH_WORKERS_BYTES else 1
        )
        with contextlib.closing(results):
            for source, plan in zip(sources, plans, strict=True):
                own = itertools.islice(results, len(plan))
                try:
                    yield _finish(source, own)
                except UsageError as error:
                    collections.deque(own, maxlen=0)
                    yield error

    def _note(self, source: Source, warnings: Sequence[str]) -> None:
        alone = self._found.ranks == [source]
        name = "" if alone else f"{os.path.relpath(source.path, self._found.folder)}: "
        self.warnings += [name + each for each in warnings if name + each not in self.warnings]


def read_alone(source: Source, needs: Needs) -> Timeline:
    """In this process, on one core."""
    return _finish(source, (_read(task, lambda _: None) for task in _plan(source, needs)))


def _plan(source: Source, needs: Needs) -> list[_Task]:
    if source.reader != "kineto":
        return [_Task(source, needs)]
    return [_Task(source, needs, *stretch) for stretch in kineto.stretches(source.path)]


def _read(task: _Task, advance: pool.Advance) -> Part | Timeline | UsageError:
    try:
        if task.source.reader == "kineto":
            return kineto_part.read(task.source.path, task.start, task.stop, task.needs, advance)
        timeline: Timeline = READERS[task.source.reader].read(task.source, advance)
    except UsageError as error:
        return error
    return timeline


def _finish(source: Source, results: Iterator[Part | Timeline | UsageError]) -> Timeline:
    checked = map(_unless_error, results)
    timeline: Timeline
    if source.reader != "kineto":
        (timeline,) = checked
    else:
        joined = kineto.join(source, checked)
        timeline = joined or ascend.read(ascend.alone(source.path, "trace_view"))
    if source.rank is not None:
        timeline = structs.replace(timeline, rank=source.rank)
    return repairs.repaired(timeline)


def _unless_error(result: Part | Timeline | UsageError) -> Any:
    if isinstance(result, UsageError):
        raise result
    return result
