"""Running orders where the caller wants them: here, side by side, in containers, or on Ray."""

import contextlib
import functools
import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kernscope.api import failures, orders
from kernscope.api.failures import R
from kernscope.api.orders import Order
from kernscope.judge.nursery import Nursery
from kernscope.judge.run import Site
from kernscope.model.environment import Environment
from kernscope.model.errors import KernscopeError
from kernscope.process import children
from kernscope.process.workspace import Workspace
from kernscope.remote import joining
from kernscope.remote.crew import Crew, Task, first
from kernscope.remote.luggage import Luggage
from kernscope.remote.nodes import Wish

_log = logging.getLogger(__name__)


class Errand(NamedTuple):
    """Its `workspace` is made when it starts."""

    order: Order
    workspace: Callable[[], Workspace]


def one(job: Callable[[Order, Site], R], order: Order, workspace: Workspace) -> R:
    return first(each(job, {"the job": Errand(order, lambda: workspace)}, workspace.folder))


def each(
    job: Callable[[Order, Site], R], errands: Mapping[str, Errand], home: Path
) -> Generator[tuple[str, R | KernscopeError], None, None]:
    """Each one's name and outcome, as they end. Their workspaces lie in `home`.

    After Ctrl-C come the results of those that were running, and then KeyboardInterrupt.
    """
    if not errands:
        return
    order = next(iter(errands.values())).order
    environment = order.config.environment
    with children.termination_interrupts():
        is_one_at_a_time = len(errands) == 1 or not environment.is_parallel
        if environment.name == "local" and is_one_at_a_time and not environment.gpus:
            yield from _here(job, errands)
            return
        tasks = [_task(job, name, errand, environment) for name, errand in errands.items()]
        with _crew(environment, order.settings.device, tasks, home) as crew:
            yield from _spread(crew, tasks)


def _here(
    job: Callable[[Order, Site], R], errands: Mapping[str, Errand]
) -> Iterator[tuple[str, R | KernscopeError]]:
    with Nursery() as nursery:
        for number, (name, errand) in enumerate(errands.items(), start=1):
            if len(errands) > 1:
                _log.info("%d of %d: %s", number, len(errands), name)
            try:
                result = job(errand.order, Site(workspace=errand.workspace(), nursery=nursery))
            except KernscopeError as error:
                yield name, error
                continue
            yield name, result
            if result.run.interrupted:
                raise KeyboardInterrupt


def _task(
    job: Callable[[Order, Site], R], name: str, errand: Errand, environment: Environment
) -> Task[R]:
    pack = orders.for_this_machine if environment.name == "local" else orders.for_another_system
    return Task(job=job, label=name, workspace=errand.workspace, **pack(errand.order)._asdict())


@contextlib.contextmanager
def _crew(
    environment: Environment, device: str, tasks: list[Task[R]], home: Path
) -> Iterator[Crew]:
    if environment.name == "ray":
        with joining.cluster(environment) as cluster:
            cluster.need(Wish(device))
            yield cluster
        return
    from kernscope.remote.machine import Machine

    everything = functools.reduce(Luggage.__or__, (t.luggage for t in tasks), Luggage.of([home]))
    with Machine(environment, device, len(tasks), everything) as machine:
        yield machine


def _spread(crew: Crew, tasks: list[Task[R]]) -> Iterator[tuple[str, R | KernscopeError]]:
    """What may have failed only for sharing a device is done again at the end, alone."""
    again: list[tuple[Task[R], dict[str, str]]] = []
    for number, outcome in crew.run(tasks):
        task = tasks[number]
        if crew.is_crowded and (doubts := failures.from_crowding(outcome)):
            again.append((task, doubts))
        elif isinstance(outcome, KernscopeError):
            yield task.label, outcome
        else:
            yield task.label, failures.with_missing_files(outcome, crew.folders_of(task.luggage))
    for number, outcome in crew.run([task for task, _ in again], alone=True):
        task, doubts = again[number]
        if isinstance(outcome, KernscopeError):
            yield task.label, outcome
        else:
            yield task.label, failures.with_history(outcome, doubts)
