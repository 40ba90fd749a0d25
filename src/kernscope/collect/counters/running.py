"""Running a program for its times and then once for each pass of counters, on any vendor."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from kernscope.analysis.counters import choice, passes
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.analysis.kernel_names import short_name
from kernscope.collect.counters.base import (
    CounterCollector,
    CountersUnavailableError,
    Program,
    ProgramFailedError,
    Replayer,
    waits_for_others,
)
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError, MachineError, UsageError
from kernscope.model.matching import matched
from kernscope.model.profile import Gpu
from kernscope.model.settings import NOTICE
from kernscope.model.timeline import NONE
from kernscope.model.words import counted, first_few
from kernscope.model.workload import Workload, stacked

_log = logging.getLogger("kernscope")
# Replaying a launch takes a tenth of a second or more, so only the costliest kernels get it.
_MOST_REPLAYED = 20


class Request(Struct, frozen=True, kw_only=True):
    """`counters` is asked once the timed run has shown which device the program uses.

    It is an error if the device lacks one of those that are `required`.
    """

    counters: Callable[[Gpu], Sequence[str]]
    required: Sequence[str] = ()
    kernels: Sequence[str] = ()
    dispatches: Sequence[int | str] = ()
    repeats: int = 1
    replay_kernels: bool = False


def collector_for(device: Device) -> CounterCollector:
    if device.kind == "cuda":
        from kernscope.collect.counters.nvidia import CuptiCounters

        return CuptiCounters(device)
    if device.kind == "rocm":
        from kernscope.collect.counters.amd import RocprofCounters

        return RocprofCounters(device)
    if device.kind == "npu":
        from kernscope.collect.counters.ascend import MsprofCounters

        return MsprofCounters(device)
    raise MachineError(
        "profile needs an NVIDIA, AMD or Ascend device, and none is in use here; run "
        "`kernscope doctor`, or open a recording with `kernscope report`"
    )


def collect(program: Program, device: Device, request: Request) -> Workload:
    """The launches that were asked for, with their counters."""
    collector = collector_for(device)
    if request.replay_kernels and not isinstance(collector, Replayer):
        raise UsageError("--replay kernel: only NVIDIA devices replay kernels; leave it out")
    with tempfile.TemporaryDirectory(prefix="kernscope-") as scratch:
        whole = _Runs(program, collector, request, Path(scratch)).collect()
    return structs.replace(whole, command=str(program))


class _Runs:
    def __init__(
        self, program: Program, collector: CounterCollector, request: Request, scratch: Path
    ) -> None:
        self._program, self._collector, self._request = program, collector, request
        self._replayer = collector if isinstance(collector, Replayer) else None
        self._scratch = scratch
        self._warnings: list[str] = []
        self._unlike: dict[str, str] = {}
        self._uncounted: str | None = None

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _time(self) -> Workload:
        _log.info("timing %s", self._program)
        return self._collector.time(self._program, self._folder())

    def collect(self) -> Workload:
        request = self._request
        first = self._time()
        wanted = choice.chosen_rows(first, request.kernels, request.dispatches)
        if not wanted.any():
            raise KernscopeError(_nothing(self._program, first, request))
        self._kernels = {first.names[kernel] for kernel in np.unique(first.kernel[wanted])}
        self._only = wanted if request.dispatches else None
        plan = self._plan(first.gpu)
        whole_runs = not request.replay_kernels and all(
            self._replayer is None or self._replayer.fits_one_pass(group) for group in plan
        )
        reruns = (
            request.repeats * (1 + len(plan) * whole_runs) - 1 + (bool(plan) and not whole_runs)
        )
        if reruns:
            why = "for its counters" if plan else "to time it again"
            _log.log(NOTICE, f"the program will be rerun {_times(reruns)}, {why}")
        repeats = [
            self._repeat(self._time() if at else first, first, plan if whole_runs else [])
            for at in range(request.repeats)
        ]
        whole = stacked(repeats)
        whole = whole.take(np.isin(whole.dispatch, first.dispatch[wanted]))
        if plan and not self._uncounted:
            whole = self._mended(whole, plan, whole_runs)
        return structs.replace(
            whole,
            uncounted=self._uncounted or (None if plan else "counters were not collected"),
            warnings=tuple(dict.fromkeys([*whole.warnings, *self._warnings])),
        )

    def _plan(self, gpu: Gpu) -> list[tuple[str, ...]]:
        counters = self._request.counters(gpu)
        try:
            plan = self._collector.plan(gpu, counters) if counters else []
        except CountersUnavailableError as error:
            self._give_up(error)
            return []
        for name in self._request.required:
            if name in counters and not any(name in group for group in plan):
                raise UsageError(
                    f"--metrics: {gpu.name} has no counter {name}; check its spelling, and any "
                    "ending such as .sum or _sum"
                )
        return plan

    def _give_up(self, error: KernscopeError) -> None:
        self._uncounted = "counters could not be collected; see the warning"
        self._warnings.append(f"times only: {error}")

    def _repeat(self, timed: Workload, first: Workload, plan: list[tuple[str, ...]]) -> Workload:
        """A timed run with its passes, and with its launches numbered as the first run's are."""
        if timed is not first:
            dispatch = np.append(first.dispatch, NONE)[matched(timed, first)]
            timed = structs.replace(timed, dispatch=dispatch)
            if NONE in dispatch or len(timed) != len(first):
                self._warnings.append(
                    "the runs launched different kernels; the first run's launches are reported"
                )
        wanted = choice.chosen_rows(timed, (), self._request.dispatches)
        wanted &= timed.rows_of(self._kernels)
        if plan and self._replayer:
            covered = self._replayer.narrow(wanted)
            if covered.sum() < wanted.sum():
                self._warnings.append(
                    f"counters are of {covered.sum():,} of the {wanted.sum():,} launches, the "
                    "first of each kernel and grid; --kernel and --dispatch pick others"
                )
        filtered = len(self._kernels) < len(np.unique(timed.kernel))
        runs = []
        for at, counters in enumerate(plan):
            if self._uncounted:
                break
            _log.info("counting, pass %d of %d", at + 1, len(plan))
            try:
                run = self._collector.count(
                    self._program, self._folder(), counters, self._kernels if filtered else None
                )
            except (CountersUnavailableError, ProgramFailedError) as error:
                self._lose_pass(error, is_first=not at)
            else:
                runs.append(run.take(run.rows_of(self._kernels)))
        witnesses = sheet_of(timed.gpu.kind, timed.gpu.architecture).witnesses
        joined, unlike = passes.join(timed.take(timed.rows_of(self._kernels)), runs, witnesses)
        self._unlike |= unlike
        return joined

    def _lose_pass(self, error: KernscopeError, *, is_first: bool) -> None:
        if isinstance(error, ProgramFailedError):
            error = ProgramFailedError(f"when it was rerun for counters, {error}")
        if is_first:
            self._give_up(error)
        else:
            self._warnings.append(f"some counters are missing: {error}")

    def _mended(self, whole: Workload, plan: list[tuple[str, ...]], whole_runs: bool) -> Workload:
        """Kernels whose passes cannot be joined lose their counters, and are replayed instead."""
        unlike = self._unlike
        if self._replayer:
            for name in whole.counters():
                reached = whole.kernel[~np.isnan(whole.columns[name])]
                for kernel in np.setdiff1d(whole.kernel, reached):
                    unlike.setdefault(whole.names[kernel], "a pass missed it")
        dropped = whole.rows_of(unlike)
        blanked = {n: np.where(dropped, np.nan, whole.columns[n]) for n in whole.counters()}
        whole = structs.replace(whole, columns=whole.columns | blanked)
        by_time = (whole.names[kernel] for kernel in np.argsort(choice.places(whole)))
        names = [name for name in by_time if name in (unlike if whole_runs else self._kernels)]
        if not names:
            return whole
        if whole_runs:
            named = first_few([short_name(names[0]), *names[1:]], 1)
            self._warnings.append(
                f"the runs did not do the same work in {named} "
                f"({unlike[names[0]]}), so their passes are not joined"
                + ("" if self._replayer else "; seed the program, so that each run is the same")
            )
        if self._replayer and (waiting := [*filter(waits_for_others, names)]):
            names = [name for name in names if name not in waiting]
            self._warnings.append(
                f"collectives such as {short_name(waiting[0])} have no counters: they wait for "
                "other ranks, so neither they nor graphs that hold them can be replayed"
            )
        if not self._replayer or not names:
            return whole
        if whole_runs:
            _log.log(NOTICE, "the runs differed, so one more replays a few launches instead")
        return self._replayed(
            self._replayer, whole, [name for group in plan for name in group], names
        )

    def _replayed(
        self, replayer: Replayer, whole: Workload, counters: list[str], names: list[str]
    ) -> Workload:
        try:
            samples = replayer.replay(
                self._program, self._folder(), counters, names[:_MOST_REPLAYED], self._only
            )
        except (CountersUnavailableError, ProgramFailedError) as error:
            self._lose_pass(error, is_first=not whole.counters())
            return whole
        kernels = len(np.unique(samples.kernel))
        left = f"; {len(names) - kernels} more have none" if kernels < len(names) else ""
        self._warnings.append(
            f"the counters of {counted(kernels, 'kernel')} are from {len(samples)} "
            f"replayed launches, and their rates use those launches' own times{left}"
        )
        numbers = whole.dispatch.max() + 1 + np.arange(len(samples))
        samples = structs.replace(samples, dispatch=numbers)
        return stacked([whole, samples])


def _times(count: int) -> str:
    return "once" if count == 1 else f"up to {count} times"


def _nothing(program: Program, timed: Workload, request: Request) -> str:
    if not len(timed):
        return "; ".join(
            [f"{program} launched no kernel; check that it uses the GPU", *timed.warnings]
        )
    if not choice.chosen_rows(timed, request.kernels).any():
        by_time = np.argsort(choice.places(timed))[:8]
        listed = ", ".join(dict.fromkeys(short_name(timed.names[kernel]) for kernel in by_time))
        return f"--kernel: no kernel matches {', '.join(request.kernels)}; it launched {listed}"
    ids = timed.dispatch[choice.chosen_rows(timed, request.kernels)]
    return f"--dispatch: no launch matches; they are numbered from {ids.min()} to {ids.max()}"
