"""AMD: tracing a program under rocprofv3, of ROCm 6.2 and later."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.analysis.tracing import counter_plan
from kernscope.analysis.tracing.counters import DERIVED
from kernscope.collect.counters import amd_plan
from kernscope.collect.rocprofv3 import Rocprofv3
from kernscope.collect.tracing.vendors import Prefix
from kernscope.formats.tracing.vendor_request import OUTPUT
from kernscope.model.errors import MachineError

TOOL = "rocprofv3"
_FLAGS = {
    "gpu_calls": "--hip-runtime-trace",
    "copies": "--memory-copy-trace",
    "ranges": "--marker-trace",
}


def prefix(folder: Path, names: Sequence[str], switches: Mapping[str, bool]) -> Prefix:
    tool = Rocprofv3()
    if "--kernel-trace" not in tool.options:
        raise MachineError(f"`{tool.program} --help` fails; repair ROCm, or set ROCM_PATH")

    def has(counter: str) -> bool:
        """Some versions end the program at a counter that they do not know."""
        if tool.listed is None:
            return counter not in DERIVED and bool(re.fullmatch(r"\w+", counter))
        return counter in tool.listed

    plan = counter_plan.one_pass("rocm", names, has, _fit, "`rocprofv3 -L` lists its counters")
    flags = [flag for name, flag in _FLAGS.items() if switches[name]]
    if plan.counters:
        folder.mkdir(parents=True, exist_ok=True)
        flags = [*tool.requesting(plan.counters, folder), *flags]
    return Prefix(
        words=tool.words(folder / OUTPUT, flags, kernels=switches["kernels"] or bool(plan.names)),
        # That of ROCm 6.2 is a shell script, which with counters prints and loses the exit status.
        faithful="--pmc" in tool.options,
        counters=plan.names,
        warnings=plan.warnings,
    )


def _fit(counters: list[str]) -> bool:
    """One that rocprofv3 derives takes the room of those that we would derive it from."""
    raw = [own for name in counters for own in counter_plan.ways("rocm", name)[:2][-1]]
    return len(amd_plan.packed(raw)) == 1
