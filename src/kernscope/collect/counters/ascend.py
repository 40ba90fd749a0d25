"""Ascend: a run under msprof for times, and one for each of its sets of metrics."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.collect.counters.base import CountersUnavailableError, Program, ProgramFailedError
from kernscope.formats.counters import ascend
from kernscope.formats.counters.ascend_sets import CYCLES, SETS
from kernscope.hardware import tools
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError, MachineError, UsageError
from kernscope.model.profile import Gpu
from kernscope.model.workload import Workload
from kernscope.process import children

# msprof can say this of a program that failed, and still exit with 0.
_PROGRAM_FAILED = re.compile(r"^.*An exception has occurred in process App.*$", re.MULTILINE)
_NO_DATA = "Failed to find profiling data"
_REFUSED_SET = re.compile(r"^\[ERROR\](.*--aic-metrics.*)", re.MULTILINE)


class MsprofCounters:
    def __init__(self, device: Device) -> None:
        found = tools.find_program("msprof")
        if found is None:
            raise MachineError(
                f"profile needs msprof on {device}, and it is not on PATH; install CANN's toolkit "
                "and source its set_env.sh"
            )
        self._msprof = found

    def time(self, program: Program, folder: Path) -> Workload:
        return self._run(program, folder, None)

    def plan(self, gpu: Gpu, counters: Sequence[str]) -> list[tuple[str, ...]]:
        """Every set gives the cycles."""
        cycles = tuple(name for name in counters if name in CYCLES)
        passes = (tuple(name for name in counters if name in own) for own in SETS.values())
        return [(*own, *cycles) for own in passes if own] or ([cycles] if cycles else [])

    def count(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Collection[str] | None,
    ) -> Workload:
        """msprof counts every kernel, and gives the whole set."""
        name = set_of(counters)
        workload = self._run(program, folder, name)
        if not workload.counters():
            raise CountersUnavailableError(
                f"msprof recorded no counters of its set {name}; check that no other profiler is "
                "using the NPU, and that this chip and CANN release have the set"
            )
        # A collective has no counters, and its time is that of waiting for other ranks.
        duration = np.where(workload.counted(), workload.column("duration"), np.nan)
        return structs.replace(workload, columns=workload.columns | {"duration": duration})

    def _run(self, program: Program, folder: Path, metrics: str | None) -> Workload:
        recording = folder.absolute() / "msprof"
        wrapper = words(self._msprof, recording, metrics)
        try:
            output = program.run(wrapper)
        except ProgramFailedError as error:
            _check(program, error.output, wrapper)
            raise
        _check(program, output, wrapper)
        try:
            return ascend.read(recording)
        except UsageError as error:
            raise KernscopeError(
                f"msprof left no usable table of the tasks of {program}: {error}"
            ) from None


def set_of(counters: Sequence[str]) -> str:
    """The set of metrics that has the most of these."""
    return max(SETS, key=lambda name: sum(counter in SETS[name] for counter in counters))


def words(msprof: str, recording: Path, metrics: str | None) -> list[str]:
    """What goes before a command to record it into a new folder, perhaps with a set of metrics."""
    recording.mkdir(0o750)  # msprof refuses a folder that others can write to
    counting = ["--ai-core=on", "--aic-mode=task-based", f"--aic-metrics={metrics}"]
    flags = counting if metrics else ["--ai-core=off"]
    return [msprof, f"--output={recording}", "--task-time=l1", *flags]


def _check(program: Program, output: str, flags: list[str]) -> None:
    """Raise what msprof's messages say. Its last line only says that something failed."""
    if failure := _PROGRAM_FAILED.search(output):
        own = re.sub(r"(?m)^\[INFO\] .*", "", output[: failure.start()])
        said = children.telling_line(own) or failure[0]
        raise ProgramFailedError(f"{program} failed under msprof: {said}")
    if _NO_DATA in output:
        raise KernscopeError(
            f"msprof saw no NPU work in {program}; check that it runs kernels on the NPU, and "
            "starts no profiler of its own"
        )
    if refusal := _REFUSED_SET.search(output):
        raise CountersUnavailableError(
            f"msprof refused {flags[-1]} ({refusal[1].strip()}); this chip or CANN release lacks "
            "that set, so choose other metrics"
        )
