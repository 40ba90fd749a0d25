"""`kernscope.profile`."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from kernscope.analysis.counters import catalog, choice
from kernscope.analysis.counters.sheet import Sheet
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.api.profile_result import plotted, result_of, with_roofs, write_output
from kernscope.collect.counters import running
from kernscope.collect.counters.base import Program
from kernscope.formats.counters import stored
from kernscope.hardware import devices
from kernscope.model.errors import UsageError, suggest
from kernscope.model.profile import Gpu, Metric, ProfileResult, gpu_of
from kernscope.present import roofline
from kernscope.process import children, files, programs

_REPLAYS = ("application", "kernel")
_WORKLOADS = Path("workloads")


def profile(
    command: str | Sequence[str],
    *,
    profile: str | None = None,
    metrics: Sequence[str] | None = None,
    time_only: bool = False,
    kernel: str | Sequence[str] | None = None,
    dispatch: Sequence[int | str] | None = None,
    num_replays: int = 1,
    replay: str = "application",
    aggregate: bool = False,
    top: int | None = None,
    timeout: float | None = None,
    output: str | os.PathLike[str] | None = None,
    name: str | None = None,
    workload_dir: str | os.PathLike[str] | None = None,
    roof_only: bool = False,
    no_roof: bool = False,
    kernel_names: bool = False,
    device: str = "auto",
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> ProfileResult:
    """Say why a program's kernels are slow. It runs once for times and once for each pass.

    `command` is a list of words, or a string that is split as a shell would. `profile` names a set
    of metrics, and `metrics` single ones or counters; by default all are collected. `kernel` has
    patterns for names, and `dispatch` numbers or ranges such as "2:7". `timeout` limits each run.
    `output` gets Metrix's JSON or CSV. The workload is saved in `workloads/NAME/<gpu>/`, or in
    `workload_dir`. `roof_only` collects only what a roofline needs, and draws it.
    """
    argv = programs.words("profile", command, cwd, env or {})
    named = _listed(metrics, split=True)
    kernels, dispatches = _listed(kernel), _listed(dispatch)
    _check_choice(
        {
            "--profile": profile,
            "--metrics": named,
            "--time-only": time_only,
            "--roof-only": roof_only,
        }
    )
    _check_choice({"--no-roof": no_roof, "--roof-only": roof_only})
    _check_choice({"--time-only": time_only, "--kernel-names": kernel_names})
    _check_numbers(num_replays, top, timeout)
    if replay not in _REPLAYS:
        raise UsageError(f"--replay: unknown mode '{replay}'; {suggest(replay, _REPLAYS)}")
    for text in kernels:
        choice.pattern_of(text)
    choice.dispatch_ranges(dispatches)
    preset = choice.profile_metrics(profile) if profile else None
    if roof_only or time_only:
        preset = (
            catalog.ROOFLINE if roof_only else tuple(n for n in catalog.METRICS if "launch" in n)
        )
    folder = Path(workload_dir).expanduser().absolute() if workload_dir else None
    _check_paths(output, folder, name)
    if asks_for_plots := roof_only or kernel_names:
        roofline.require()

    chosen = devices.choose_device(device)
    saved = name is not None or folder is not None
    wishes = _Wishes(named, preset, time_only, warn=bool(profile), saved=saved)
    if chosen.kind != "cpu" and (chosen.architecture or not named):
        wishes.of(gpu_of(chosen))
    program = Program(
        argv=argv,
        cwd=os.fspath(cwd) if cwd else None,
        env={**(env or {}), **devices.selecting(device, chosen)},
        timeout=timeout or math.inf,
    )
    request = running.Request(
        counters=wishes.counters,
        required=named,
        kernels=kernels,
        dispatches=dispatches,
        repeats=num_replays,
        replay_kernels=replay == "kernel",
    )
    with children.termination_interrupts():
        workload = running.collect(program, chosen, request)
        shown, warnings = wishes.of(workload.gpu)
        workload = structs.replace(workload, warnings=(*workload.warnings, *warnings))
        if not no_roof and not workload.uncounted:
            workload = with_roofs(workload, shown, chosen)

    result = result_of(workload, shown, aggregate=aggregate, top=top)
    result = structs.replace(result, runs=program.runs)
    written: list[str] = []
    if name is not None and not folder:
        folder = stored.folder_for(_WORKLOADS.absolute(), name, workload.gpu)
    if folder:
        written += stored.write(workload, folder)
        result = structs.replace(result, path=str(folder))
    if asks_for_plots or (folder and not no_roof):
        where = folder or Path.cwd()
        result, drawn = plotted(
            result, where, asked=asks_for_plots, kernel_names=kernel_names, device=chosen.index
        )
        written += drawn
    if folder:
        result = structs.replace(result, warnings=(*result.warnings, *_stale(folder, written)))
    if output:
        written.append(write_output(result, Path(output).expanduser().absolute()))
    return structs.replace(result, files=tuple(written))


def _stale(folder: Path, written: Sequence[str]) -> list[str]:
    plots = (*folder.glob("empirRoof_*"), *folder.glob("kernelName_legend.pdf"))
    old = sorted(path.name for path in plots if str(path) not in written)
    return [f"these plots in {folder} are of an earlier run: {', '.join(old)}"] if old else []


class _Wishes(Struct, frozen=True):
    """The metrics that were asked for, as a device can give them."""

    named: Sequence[str]
    preset: Sequence[str] | None
    time_only: bool
    warn: bool
    saved: bool

    def of(self, gpu: Gpu) -> tuple[list[Metric], list[str]]:
        sheet = sheet_of(gpu.kind, gpu.architecture)
        if self.named:
            metrics = choice.named_metrics(self.named, sheet)
            if lacking := _lacking(metrics, sheet):
                raise UsageError(f"--metrics: {lacking[0]}; leave it out")
            return metrics, []
        if self.preset is None:
            return sheet.metrics(panels=False), []
        metrics = choice.named_metrics(self.preset)
        return metrics, _lacking(metrics, sheet) if self.warn else []

    def counters(self, gpu: Gpu) -> list[str]:
        sheet = sheet_of(gpu.kind, gpu.architecture)
        metrics = [] if self.time_only else self.of(gpu)[0]
        # AMD's panels double the passes, so they are collected only for a later `report -b`.
        if self.saved and not self.named and self.preset is None:
            metrics = sheet.metrics(panels=True)
        return choice.counters_of(metrics, sheet)


def _lacking(metrics: Sequence[Metric], sheet: Sheet) -> list[str]:
    return [
        f"this device cannot give {metric.name}: {sheet.why_not(metric.name)}"
        for metric in metrics
        if metric.category != "counter" and metric.name not in sheet.formulas
    ]


def _listed(given: int | str | Sequence[int | str] | None, *, split: bool = False) -> list[str]:
    items = [given] if isinstance(given, int | str) else given or ()
    if split:
        return [word.strip() for item in items for word in str(item).split(",") if word.strip()]
    return list(map(str, items))


def _check_choice(flags: Mapping[str, object]) -> None:
    given = [flag for flag, value in flags.items() if value]
    if len(given) > 1:
        raise UsageError(f"{given[0]} and {given[1]} exclude each other; give one")


def _check_paths(
    output: str | os.PathLike[str] | None, folder: Path | None, name: str | None
) -> None:
    if output:
        files.check_writable(Path(output).expanduser(), "-o")
    if folder:
        files.check_writable(folder / "workload", "--path")
    elif name is not None:
        stored.check_name(_WORKLOADS, name)
        files.check_writable(_WORKLOADS / name / "workload", "--name")


def _check_numbers(num_replays: int, top: int | None, timeout: float | None) -> None:
    for flag, count in (("--num-replays", num_replays), ("--top", 1 if top is None else top)):
        if not isinstance(count, int) or count < 1:
            raise UsageError(f"{flag}: {count!r} is no count; give a whole number from 1")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise UsageError(f"--timeout: {timeout!r} is no time; give seconds, or 0 for no limit")
