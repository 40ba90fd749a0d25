"""Running orders where the caller wants them: here, side by side, in containers, or on Ray."""

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import structs

from kernscope.api import orders
from kernscope.api.orders import Order
from kernscope.judge.nursery import Nursery
from kernscope.judge.programs import PASSED_ALONE
from kernscope.judge.run import Site
from kernscope.model.environment import Environment
from kernscope.model.errors import KernscopeError
from kernscope.model.results import AnalyzeResult, CompareResult, KernelResult
from kernscope.process import children
from kernscope.process.workspace import Workspace
from kernscope.remote import joining
from kernscope.remote.crew import Crew, Task, first
from kernscope.remote.luggage import Luggage
from kernscope.remote.nodes import Wish

_log = logging.getLogger(__name__)

R = TypeVar("R", AnalyzeResult, CompareResult)

# How a kernel fails when other jobs take the memory or the time that it needs.
_CROWDED_OUT = re.compile(
    r"out of memory|OutOfMemory|MemoryError|lack of memory|allocate memory|ALLOC_FAILED"
    r"|no room|timed out",
    re.IGNORECASE,
)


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
        is_one_at_a_time = min(environment.workers or 1, len(errands)) == 1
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
    order, luggage, env = (
        (orders.for_this_machine(errand.order), Luggage(), {})
        if environment.name == "local"
        else orders.for_another_system(errand.order)
    )
    return Task(
        job=job, order=order, label=name, luggage=luggage, env=env, workspace=errand.workspace
    )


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
        if crew.is_crowded and (doubts := _doubts(outcome)):
            again.append((tasks[number], doubts))
        else:
            yield tasks[number].label, outcome
    for number, outcome in crew.run([task for task, _ in again], alone=True):
        task, doubts = again[number]
        if isinstance(outcome, KernscopeError):
            yield task.label, outcome
        else:
            yield task.label, _with_history(outcome, doubts)


def _with_history(result: R, doubts: Mapping[str, str]) -> R:
    """A failure that goes away may be a race, which the caller should hear of."""
    passed = [k.id for k in result.kernels if k.id in doubts and not _failure(k)]
    warnings: list[str] = [PASSED_ALONE.format(name, doubts[name]) for name in passed]
    for warning in warnings:
        _log.warning("%s", warning)
    run = structs.replace(result.run, warnings=(*result.run.warnings, *warnings))
    return structs.replace(result, run=run)


def _doubts(outcome: R | KernscopeError) -> dict[str, str]:
    """By kernel, the failures that another job may have caused. A testcase's can be any."""
    if isinstance(outcome, KernscopeError):
        return {"": str(outcome)} if _CROWDED_OUT.search(str(outcome)) else {}
    return {
        kernel.id: failure
        for kernel in (() if outcome.run.interrupted else outcome.kernels)
        if (failure := _failure(kernel))
        and (_CROWDED_OUT.search(failure) or failure.startswith("the testcase failed"))
    }


def _failure(kernel: KernelResult) -> str | None:
    stages = (kernel.compiling, kernel.correctness, kernel.performance, kernel.profiling)
    failed = next((stage.reason for stage in stages if stage.state == "FAILED"), None)
    return failed or (kernel.reason if kernel.verdict == "error" else None)
