"""AMD: a program's counters by `rocprofv3`, of ROCm 6.2 and later."""

import json
import re
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.analysis.counters.sheets import sheet_of
from kernscope.collect.counters import amd_plan
from kernscope.collect.counters.amd_plan import ACCUMULATED
from kernscope.collect.counters.base import CountersUnavailableError, Program, ProgramFailedError
from kernscope.collect.rocprofv3 import Rocprofv3
from kernscope.formats.counters.amd_device import Claims
from kernscope.formats.counters.rocprofv3 import read_run
from kernscope.model.device import Device
from kernscope.model.profile import Gpu
from kernscope.model.workload import Workload

_MOST_FILTERED = 100
# No kernel runs without moving these.
_NEVER_ZERO = ("SQ_INSTS", "SQ_WAVES", "GRBM_GUI_ACTIVE")
# What the formulas fall back on where a release does not define a counter.
_INSTEAD = {
    "TCC_EA0_RDREQ_128B_sum": "TCC_EA0_RDREQ_sum",
    "SQ_INSTS_VMEM_RD": "TA_TOTAL_WAVEFRONTS_sum",
}
_REFUSAL = re.compile(
    r"profile cfg|capabilities of the hardware|find all counters|aqlprofile|CAP_PERFMON"
    r"|(rocprof|counter).*(permission|denied|not supported)",
    re.IGNORECASE,
)
_REMEDY = (
    "join the groups render and video, stop any other profiler on the GPU, give a container "
    "CAP_PERFMON, and on a Radeon run `amd-smi set --perf-level stable_std`"
)


class RocprofCounters:
    """rocprofv3 passes itself on through the environment, so each child writes files of its own."""

    def __init__(self, device: Device) -> None:
        self._tool = Rocprofv3()
        self._architecture = device.architecture or ""
        self._claims = Claims(architecture=self._architecture, model=device.name)
        self._no_accumulators: str | None = None

    def time(self, program: Program, folder: Path) -> Workload:
        program.run(self._tool.words(folder.absolute()))
        return read_run(folder, self._claims)

    def plan(self, gpu: Gpu, counters: Sequence[str]) -> list[tuple[str, ...]]:
        witnesses = sheet_of(gpu.kind, gpu.architecture).witnesses
        known = self._known(counters)
        instead = [_INSTEAD[name] for name in counters if name in _INSTEAD and name not in known]
        return amd_plan.packed(known + self._known(instead), self._known(witnesses))

    def count(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Collection[str] | None,
    ) -> Workload:
        """Accumulators are defined by us, so a release can refuse them and still give the rest."""
        plain = [name for name in counters if not name.endswith(ACCUMULATED)]
        if len(plain) in (0, len(counters)):
            return self._count(program, folder, counters, kernels)
        if not self._no_accumulators:
            try:
                return self._count(program, folder, counters, kernels)
            except (CountersUnavailableError, ProgramFailedError) as error:
                self._no_accumulators = f"latencies and wavefront occupancy are missing: {error}"
        run = self._count(program, Path(tempfile.mkdtemp(dir=folder.parent)), plain, kernels)
        return structs.replace(run, warnings=(*run.warnings, self._no_accumulators))

    def _count(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Collection[str] | None,
    ) -> Workload:
        folder = folder.absolute()
        flags = [*self._requesting(counters, folder), *self._filter(kernels)]
        try:
            program.run(self._tool.words(folder, flags))
        except ProgramFailedError as error:
            if said := [*filter(_REFUSAL.search, error.output.splitlines())]:
                raise _unavailable(f"refused the counters ({said[-1].strip()[-200:]})") from None
            raise
        workload = read_run(folder, self._claims)
        wanted = [at for at, name in enumerate(workload.names) if not kernels or name in kernels]
        if wanted and not workload.counters():
            raise _unavailable("traced the kernels, but gave no counters")
        sure = [workload.columns[name] for name in _NEVER_ZERO if name in workload.columns]
        if sure and not np.nansum(sure):
            raise _unavailable("gave only zeros for the counters")
        return workload.take(np.isin(workload.kernel, wanted))

    def _requesting(self, counters: Sequence[str], folder: Path) -> list[str]:
        flags = []
        if levels := [name for name in counters if name.endswith(ACCUMULATED)]:
            definitions = folder / "accumulators.yaml"
            definitions.write_text(json.dumps(self._definitions(levels)))
            flags += ["--extra-counters", str(definitions)]
        return [*flags, *self._tool.requesting(counters, folder)]

    def _definitions(self, names: Sequence[str]) -> dict[str, object]:
        """The layout of this file changed in ROCm 7, which also brought rocpd."""
        sums = {name: f"accumulate({name.removesuffix(ACCUMULATED)}, HIGH_RES)" for name in names}
        if "rocpd" not in self._tool.options:
            return {
                name: {
                    "architectures": {self._architecture: {"expression": text}},
                    "description": text,
                }
                for name, text in sums.items()
            }
        counters = [
            {
                "name": name,
                "description": text,
                "properties": [],
                "definitions": [{"architectures": [self._architecture], "expression": text}],
            }
            for name, text in sums.items()
        ]
        return {"rocprofiler-sdk": {"counters-schema-version": 1, "counters": counters}}

    def _filter(self, kernels: Collection[str] | None) -> list[str]:
        """By bare function names, which are the same however a version spells the rest."""
        heads = (
            re.split(r"[<(]", n.replace("(anonymous namespace)", ""))[0] for n in kernels or ()
        )
        words = {(re.findall(r"\w+", head, re.ASCII) or [""])[-1][:100] for head in heads}
        if not 0 < len(words) <= _MOST_FILTERED or "" in words:
            return []
        flag = "--kernel-include-regex"
        return [flag, f".*({'|'.join(sorted(words))}).*"] if flag in self._tool.options else []

    def _known(self, counters: Sequence[str]) -> list[str]:
        """Some versions end the program at a counter that they do not know."""
        if not counters:
            return []
        listed = self._tool.listed
        return [
            name
            for name in counters
            if (listed is None or name.removesuffix(ACCUMULATED) in listed)
            and ("--extra-counters" in self._tool.options or not name.endswith(ACCUMULATED))
        ]


def _unavailable(what: str) -> CountersUnavailableError:
    return CountersUnavailableError(f"rocprofv3 {what}; {_REMEDY}")
