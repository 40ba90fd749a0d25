"""One judged kernel's profile, as a config's `performance` section asks for it."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.analysis import magpie_metrics
from kernscope.analysis.counters import amd_panels, catalog, choice
from kernscope.analysis.counters.sheet import Sheet
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.analysis.kernel_names import short_name
from kernscope.api import profile_result
from kernscope.collect.counters import running
from kernscope.collect.counters.base import Program
from kernscope.formats.counters import stored
from kernscope.judge import counting
from kernscope.judge.case import Case
from kernscope.judge.run import Run
from kernscope.model.config import CounterPlan
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.profile import Gpu, Metric, ProfileResult
from kernscope.model.results import KernelResult, Stage
from kernscope.model.settings import NOTICE
from kernscope.model.timeline import Mask
from kernscope.model.workload import Workload

_log = logging.getLogger(__name__)


def with_profile(
    result: KernelResult, run: Run, program: Program, case: Case, plan: CounterPlan
) -> KernelResult:
    """Raises KernscopeError, with the reason, if there are no counters."""
    assert run.device
    _log.log(NOTICE, "reading the counters of %s; --no-counters skips this", case.id)
    program.timeout = plan.timeout or run.settings.timeout
    program.log = case.log.with_stem(f"{case.log.stem}_counters")
    workload = _collect(run, case, program, plan)
    metrics = _metrics(run, plan, workload.gpu)
    keep = _rows(workload, plan, run.settings.kernel_filter)
    uncounted = _uncounted(workload.take(keep), is_call=bool(case.kernel.target))
    if plan.roofline is not False:
        workload = profile_result.with_roofs(workload, metrics, run.device)
    profile = profile_result.result_of(workload, metrics, keep=keep, top=plan.top)
    lacking = [
        f"{name} has no value: {value.reason}"
        for name, value in profile.overall.items()
        if value.avg is None and name in plan.metrics
    ]
    warnings = (*profile.warnings, *uncounted, *lacking)
    profile = structs.replace(profile, runs=program.runs, warnings=warnings)
    profile = _saved(profile, workload, run, case, plan)
    summary = magpie_metrics.summary(plan.backend, profile)
    return structs.replace(result, profile=profile, summary=summary, profiling=Stage("SUCCESS"))


def _collect(run: Run, case: Case, program: Program, plan: CounterPlan) -> Workload:
    assert run.device

    def counters(gpu: Gpu) -> list[str]:
        return choice.counters_of(_metrics(run, plan, gpu), sheet_of(gpu.kind, gpu.architecture))

    request = running.Request(counters=counters, repeats=plan.replays)
    if not case.kernel.target:
        only = run.settings.kernel_filter
        request = structs.replace(
            request,
            kernels=plan.kernels or ([only] if only else []),
            dispatches=plan.dispatches,
            replay_kernels=plan.replay == "kernel",
        )
    elif plan.replay == "kernel":
        run.warn("--replay-mode kernel has no effect on functions")
    workload = running.collect(program, run.device, request)
    if workload.uncounted and counters(workload.gpu):
        raise KernscopeError("; ".join(workload.warnings) or workload.uncounted)
    return counting.one_call(workload) if case.kernel.target else workload


def _metrics(run: Run, plan: CounterPlan, gpu: Gpu) -> list[Metric]:
    sheet = sheet_of(gpu.kind, gpu.architecture)
    if plan.roof_only:
        return choice.named_metrics(catalog.ROOFLINE)
    known = sheet.metrics(panels=True)
    aliases = magpie_metrics.aliases(plan.backend, known)
    names = list(plan.metrics)
    if not names:
        names += (metric.name for metric in sheet.metrics(panels=False))
        names += () if plan.blocks else aliases.values()
        names += magpie_metrics.NCU_THROUGHPUTS * (plan.backend == plan.asked == "ncu")
    ours = {metric.name for metric in known}
    weighted = (aliases.get(name, name) for name in plan.weights)
    names += (name for name in weighted if name in ours or (plan.backend == "ncu" and "__" in name))
    chosen = {metric.name: metric for metric in choice.named_metrics(names, sheet)}
    for metric in _blocks(run, sheet, plan.blocks):
        chosen.setdefault(metric.name, metric)
    return list(chosen.values())


def _blocks(run: Run, sheet: Sheet, ids: Sequence[str]) -> Iterator[Metric]:
    unknown = []
    for block in ids:
        try:
            yield from amd_panels.blocks(sheet, [block])
        except UsageError:
            unknown.append(block)
    if unknown:
        run.warn(f"metric blocks that have no equivalent here are ignored: {', '.join(unknown)}")


def _rows(workload: Workload, plan: CounterPlan, kernel_filter: str | None) -> Mask:
    keep = choice.chosen_rows(workload, plan.kernels, plan.dispatches)
    keep &= choice.chosen_rows(workload, plan.places)
    keep &= choice.chosen_rows(workload, [kernel_filter] if kernel_filter else [])
    if plan.launch_skip or plan.launch_count:
        launches = np.unique(workload.dispatch[keep & counting.launched(workload)])
        keep &= np.isin(workload.dispatch, launches[plan.launch_skip :][: plan.launch_count])
    keep = counting.with_samples(workload, keep)
    if not keep.any():
        raise KernscopeError("no launch passes the filters; check those under `performance`")
    return keep


def _uncounted(chosen: Workload, *, is_call: bool) -> list[str]:
    """A warning that names the kernels without counters. Raises KernscopeError if all are."""
    if chosen.uncounted:  # the metrics need none
        return []
    counted = chosen.counted()
    missed = np.setdiff1d(chosen.kernel, chosen.kernel[counted])
    why = list(chosen.warnings)
    if is_call:
        why = [
            "the runs differed, or launched too much before the call; call it in a script, and "
            "run `kernscope profile` on that"
        ]
    if not counted.any():
        raise KernscopeError("; ".join(["none of its launches was counted", *why]))
    names = ", ".join(dict.fromkeys(short_name(chosen.names[kernel]) for kernel in missed))
    return [f"the metrics leave out {names}: {why[0]}"] if names and is_call else []


def _saved(
    profile: ProfileResult, workload: Workload, run: Run, case: Case, plan: CounterPlan
) -> ProfileResult:
    """A file that cannot be made beside the workload costs a warning, and no counters."""
    assert run.device
    folder = run.folder / "performance" / f"{plan.backend or 'msprof'}_output" / case.log.stem
    written = list(stored.write(workload, folder))
    profile = structs.replace(profile, path=str(folder))
    try:
        if plan.suffix:
            written.append(profile_result.write_output(profile, folder / f"metrics{plan.suffix}"))
        if plan.copy_to:
            parent = Path(case.kernel.cwd, plan.copy_to)
            written += stored.write(
                workload, stored.folder_for(parent, case.log.stem, workload.gpu)
            )
        if plan.roofline or plan.roof_only or plan.kernel_names:
            written += profile_result.write_roofline(
                profile, folder, kernel_names=plan.kernel_names, device=run.device.index
            )
    except KernscopeError as error:
        profile = structs.replace(profile, warnings=(*profile.warnings, str(error)))
    return structs.replace(profile, files=tuple(written))
