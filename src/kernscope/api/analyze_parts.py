"""An analysis of several kernels, split into jobs that run side by side, and put together again."""

import contextlib
import logging
from collections.abc import Callable, Sequence

from msgspec import structs

from kernscope.api import dispatch
from kernscope.api.dispatch import Errand
from kernscope.api.orders import Order
from kernscope.formats import magpie_report
from kernscope.judge import lanes, prepare
from kernscope.judge.case import Case
from kernscope.judge.run import Site
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.kernels import Kernel
from kernscope.model.results import AnalyzeResult, KernelResult, Verdict
from kernscope.process import files
from kernscope.process.workspace import Workspace

_log = logging.getLogger(__name__)


def gathered(
    job: Callable[[Order, Site], AnalyzeResult], order: Order, folder: Workspace
) -> AnalyzeResult:
    config, where = order.config, order.config.environment
    if len(config.kernels) == 1 or not where.is_parallel:
        return dispatch.one(job, order, folder)
    checked = structs.replace(config, warnings=[])
    kernels = prepare.prepare(checked) if where.name == "local" else prepare.outline(config)
    groups = lanes.lanes(kernels, timed=order.settings.perf)
    names = {", ".join(f"{kernels[n].spec.id} ({n})" for n in group): group for group in groups}
    errands = {name: Errand(_part(order, group), lambda: folder) for name, group in names.items()}
    outcomes: dict[str, AnalyzeResult | KernscopeError] = {}
    interrupted = False
    try:
        with contextlib.closing(dispatch.each(job, errands, folder.folder)) as ending:
            outcomes.update(ending)
    except KeyboardInterrupt:
        interrupted = True
    results = [found for name in names if isinstance(found := outcomes.get(name), AnalyzeResult)]
    if not results:
        errors = (found for name in names if isinstance(found := outcomes.get(name), Exception))
        raise KeyboardInterrupt if interrupted else next(errors)
    judged: dict[int, KernelResult] = {}
    for name, group in names.items():
        outcome = outcomes.get(name)
        if isinstance(outcome, AnalyzeResult):
            judged |= zip(group, outcome.kernels, strict=True)
        else:
            judged |= {n: _unjudged(kernels[n], order, folder, outcome) for n in group}
    files.write_whole(folder.folder / "config.yaml", magpie_report.config_yaml(kernels))
    return _joined(results, [judged[number] for number in sorted(judged)], interrupted)


def _part(order: Order, numbers: Sequence[int]) -> Order:
    kernels = [order.config.kernels[number] for number in numbers]
    config = structs.replace(order.config, kernels=kernels)
    return structs.replace(order, config=config, numbers=tuple(numbers))


def _unjudged(
    kernel: Kernel, order: Order, folder: Workspace, error: KernscopeError | None
) -> KernelResult:
    """One job's refusal must not cost the others' results."""
    case = Case(kernel, folder.folder / "logs/none", order.settings)
    if error:
        verdict: Verdict = "error" if isinstance(error, UsageError) else "inconclusive"
        case.reject(verdict, str(error), examined=False)
    return case.result()


def _joined(
    parts: Sequence[AnalyzeResult], kernels: Sequence[KernelResult], interrupted: bool
) -> AnalyzeResult:
    """The run is described by a part that used an accelerator, if any did."""
    run = next((part.run for part in parts if part.run.device.kind != "cpu"), parts[0].run)
    warnings = [warning for part in parts for warning in part.run.warnings]
    versions = {name: value for part in parts for name, value in part.run.versions.items()}
    for part in parts:
        own = part.run.device
        if (own.kind, own.name, own.threads) != (
            run.device.kind,
            run.device.name,
            run.device.threads,
        ):
            ids = ", ".join(kernel.id for kernel in part.kernels)
            warnings.append(f"{ids} ran on {own}, and not on {run.device}")
            _log.warning("%s", warnings[-1])
    place = run.place
    if place and len({part.run.place for part in parts}) > 1:
        place = structs.replace(place, node=None)
    run = structs.replace(
        run,
        warnings=tuple(dict.fromkeys(warnings)),
        versions=versions | run.versions,
        interrupted=interrupted,
        place=place,
    )
    return AnalyzeResult(kernels=tuple(kernels), run=run)
