"""Tasks spread over workers. A lost worker's task is tried again, and Ctrl-C keeps what is done."""

import abc
import collections
import contextlib
import logging
import time
import typing
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from kernscope.model.errors import KernscopeError, MachineError
from kernscope.process.workspace import Workspace
from kernscope.remote import messages
from kernscope.remote.luggage import Luggage, Selection
from kernscope.remote.messages import Done, Refused, Reply, Request, Said

_log = logging.getLogger(__name__)

R = TypeVar("R")

ATTEMPTS = 3
_GRACE_SECONDS = 30


class Task(Struct, Generic[R], frozen=True, kw_only=True):
    """`job(order)`, or with a `workspace` `job(order, site)`. That is made as the task starts."""

    job: Callable[..., R]
    order: Struct
    label: str
    luggage: Luggage = Luggage()
    env: dict[str, str | None] = {}
    defaults: dict[str, str] = {}
    workspace: Callable[[], Workspace] | None = None


class LostError(MachineError):
    """A worker went away before it answered."""


# How a task that was started has ended, by its number.
Ending = tuple[int, Done | Refused | LostError]


class Crew(contextlib.ExitStack, abc.ABC):
    """Runs up to `size` tasks at once. If it `is_crowded`, several may check on one device."""

    size = 1
    is_crowded = False

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    @abc.abstractmethod
    def start(self, number: int, request: Request, luggage: Luggage) -> None: ...

    @abc.abstractmethod
    def wait(self) -> list[Ending]:
        """Returns within a second or so, with the tasks that have ended."""

    @abc.abstractmethod
    def interrupt(self) -> None:
        """Have every task end as after Ctrl-C."""

    def folders_of(self, luggage: Luggage) -> dict[Path, Selection]:
        """What was sent of each, where a worker has only copies."""
        return {}

    def run(
        self, tasks: Sequence[Task[R]], *, alone: bool = False, in_order: bool = False
    ) -> Generator[tuple[int, R | KernscopeError], None, None]:
        """Each task's place and its result or error. After Ctrl-C, the partial results first."""
        waiting = collections.deque(range(len(tasks)))
        requests: dict[int, Request] = {}
        running: set[int] = set()
        losses: collections.Counter[int] = collections.Counter()
        held: dict[int, R | KernscopeError] = {}
        size, given = 1 if alone else self.size, 0
        try:
            while waiting or running:
                # Results that wait for an earlier one take memory, so few may get ahead.
                while waiting and len(running) < size:
                    if in_order and waiting[0] >= given + 2 * size:
                        break
                    number = waiting.popleft()
                    requests[number] = requests.get(number) or _request(tasks[number])
                    self.start(number, requests[number], tasks[number].luggage)
                    running.add(number)
                for number, ending in self.wait():
                    running.remove(number)
                    losses[number] += isinstance(ending, LostError)
                    if isinstance(ending, LostError) and losses[number] < ATTEMPTS:
                        _log.warning("%s: %s; trying again", tasks[number].label, ending)
                        waiting.appendleft(number)
                    else:
                        held[number] = _outcome(tasks[number], ending)
                while held and (given in held or not in_order):
                    number = given if in_order else min(held)
                    given += 1
                    _log.info(
                        "%d of %d done", given, len(tasks), extra={"fraction": given / len(tasks)}
                    )
                    yield number, held.pop(number)
        except KeyboardInterrupt:
            self.interrupt()
            deadline = time.monotonic() + _GRACE_SECONDS
            while running and time.monotonic() < deadline:
                for number, ending in self.wait():
                    running.discard(number)
                    if isinstance(ending, Done) and not in_order:
                        yield number, _outcome(tasks[number], ending)
            raise

    def heard(self, replies: Sequence[Reply]) -> Done | Refused | None:
        """Pass on what an agent logged, and give its answer if that is there."""
        for reply in replies:
            if not isinstance(reply, Said):
                return reply
            if reply.text not in self._warned:
                _log.log(reply.level, "%s", reply.text)
            if reply.level >= logging.WARNING:
                self._warned.add(reply.text)
        return None


def first(outcomes: Generator[tuple[object, R | KernscopeError], None, None]) -> R:
    """The result of a lone task. After Ctrl-C it is the partial one, if there is any."""
    with contextlib.closing(outcomes):
        _, outcome = next(outcomes)
    if isinstance(outcome, KernscopeError):
        raise outcome
    return outcome


def _request(task: Task[Any]) -> Request:
    return Request(
        job=f"{task.job.__module__}:{task.job.__name__}",
        order=messages.plain(task.order),
        cwd=str(Path.cwd()),
        env=task.env,
        defaults=task.defaults,
        workspace=task.workspace() if task.workspace else None,
    )


def _outcome(task: Task[R], ending: Done | Refused | LostError) -> R | KernscopeError:
    if isinstance(ending, LostError):
        return LostError(f"it was tried {ATTEMPTS} times, and at the last {ending}")
    if isinstance(ending, Refused):
        return ending.error()
    result: R = msgspec.convert(ending.result, typing.get_type_hints(task.job)["return"])
    return result
