"""The ranks of a trace, read on a cluster's nodes. Only their columns come back."""

import pickle
from collections.abc import Generator, Sequence
from pathlib import Path

from msgspec import Struct, structs

from kernscope.formats.traces.discovery import Found
from kernscope.formats.traces.needs import Needs
from kernscope.formats.traces.reading import Reading, read_alone
from kernscope.formats.traces.source import Source
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.timeline import Timeline
from kernscope.process.files import whole
from kernscope.remote.crew import Crew, Task
from kernscope.remote.luggage import Luggage


class Rank(Struct, frozen=True):
    """A Source, with its paths as text."""

    reader: str
    files: list[tuple[str, str]]
    rank: int | None
    needs: Needs


class Columns(Struct, frozen=True):
    """Pickled, as Ray does with all that its workers return."""

    timeline: bytes
    warnings: tuple[str, ...]


class ClusterReading(Reading):
    def __init__(self, found: Found, crew: Crew) -> None:
        super().__init__(found)
        self._crew = crew

    def _outcomes(
        self, sources: Sequence[Source], needs: Needs
    ) -> Generator[Timeline | UsageError, None, None]:
        tasks = [_task(source, needs) for source in sources]
        for number, outcome in self._crew.run(tasks, in_order=True):
            if isinstance(outcome, UsageError):
                yield outcome
            elif isinstance(outcome, KernscopeError):
                raise type(outcome)(f"{tasks[number].label}: {outcome}")
            else:
                own = {"source": str(sources[number].path), "warnings": outcome.warnings}
                yield structs.replace(pickle.loads(outcome.timeline), **own)


def files_of(sources: Sequence[Source]) -> list[Path]:
    return [whole(path) for each in sources for path in each.files]


def _task(source: Source, needs: Needs) -> Task[Columns]:
    paths = files_of([source])
    files = list(zip(map(str, paths), source.files.values(), strict=True))
    order = Rank(source.reader, files, source.rank, needs)
    return Task(job=read, order=order, label=str(source.path), luggage=Luggage.of(others=paths))


def read(order: Rank) -> Columns:
    files = {Path(path): role for path, role in order.files}
    timeline = read_alone(Source(reader=order.reader, files=files, rank=order.rank), order.needs)
    return Columns(pickle.dumps(timeline), tuple(timeline.warnings))
