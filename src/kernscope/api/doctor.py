"""`kernscope.doctor`."""

from pathlib import Path

from kernscope.collect import cupti
from kernscope.hardware import devices, tools
from kernscope.model.device import DoctorResult


def doctor(*, build: bool = False) -> DoctorResult:
    """List this machine's devices, drivers, compilers and profilers.

    `build` also compiles the native collectors now, in place of on first use.
    """
    found = (*devices.accelerators(), devices.cpu())
    built = tuple(map(str, _built())) if build else ()
    return DoctorResult(devices=found, tools=tuple(tools.survey(found)), built=built)


def _built() -> list[Path]:
    from kernscope.collect.tracing import supervisor

    return [cupti.build(), cupti.build_for_counters(), *supervisor.build()]
