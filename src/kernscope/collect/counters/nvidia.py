"""NVIDIA: launches and their counters, by our collector injected into the program."""

import logging
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.analysis.counters.nvidia import INSTRUCTIONS, TIME
from kernscope.collect import cupti
from kernscope.collect.counters import cupti_plan
from kernscope.collect.counters.base import (
    CountersUnavailableError,
    Program,
    waits_for_others,
)
from kernscope.collect.counters.cupti_host import CHIPS, Chip
from kernscope.collect.counters.cupti_plan import Wish
from kernscope.collect.counters.cupti_run import Run
from kernscope.formats.counters.launch_log import ProcessLog, read_run
from kernscope.model.device import Device
from kernscope.model.matching import matched
from kernscope.model.profile import Gpu
from kernscope.model.settings import NOTICE
from kernscope.model.timeline import Mask
from kernscope.model.workload import Workload

_log = logging.getLogger("kernscope")
_BUSY = "HARDWARE_BUSY"
_REMEDIES = {
    "PRIVILEGES": "the driver denies counters to this user (ERR_NVGPUCTRPERM); run as root, give "
    "the container --cap-add=SYS_ADMIN, or load the nvidia module with "
    "NVreg_RestrictProfilingToAdminUsers=0",
    _BUSY: "another profiler holds the GPU's counters; stop it, or pause DCGM with "
    "`dcgmi profile --pause`",
    "MISSING": "the CUPTI that the program loads is older than CUDA 12.6; use a newer toolkit, or "
    "a torch built for one",
}


class CuptiCounters:
    """`time` comes first, and what it saw guides the later runs."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._env = cupti.injecting(cupti.build_for_counters)
        self._wishes: list[Wish] = []
        self._graph_launches = 0
        self._batch = 0
        self._passes: list[Workload] = []
        self._first: Run | None = None

    def time(self, program: Program, folder: Path) -> Workload:
        logs = self._run(program, folder)
        if not all(log.whole for log in logs) and "LD_PRELOAD" not in self._env:
            _log.log(NOTICE, "a process left by _exit() or a signal, so the timing is repeated")
            theirs = program.env.get("LD_PRELOAD", os.environ.get("LD_PRELOAD", ""))
            self._env["LD_PRELOAD"] = f"{theirs} {self._env['CUDA_INJECTION64_PATH']}".strip()
            self._env["KERNSCOPE_LAUNCH_PRELOADED"] = "1"
            logs = self._run(program, folder)
        self._timed = Run(logs, self._device)
        self._first = self._first or self._timed
        return self._timed.workload

    def narrow(self, wanted: Mask) -> Mask:
        timed, self._passes = self._timed, []
        self._wishes, covered = cupti_plan.wishes(timed.workload, wanted, timed.in_graph)
        # A pass must list all launches of its kernels, and sees into graphs only if it counts one.
        kernel = timed.workload.kernel
        also_in_graphs = np.isin(kernel[timed.in_graph], kernel[wanted]).any()
        self._graph_launches = max(timed.graph_launches(covered), int(also_in_graphs))
        self._batch = cupti_plan.batch_size(int(covered.sum()))
        return covered

    def plan(self, gpu: Gpu, counters: Sequence[str]) -> list[tuple[str, ...]]:
        if gpu.architecture not in CHIPS:
            raise CountersUnavailableError(f"the counters of {gpu.architecture} are not known")
        chip = Chip(CHIPS[gpu.architecture])
        groups = cupti_plan.packed(chip, gpu.architecture, counters)
        self._single = {group for group in groups if chip.passes(group) == 1}
        chip.keep_answers()
        return groups

    def fits_one_pass(self, counters: Sequence[str]) -> bool:
        return tuple(counters) in self._single

    def count(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Collection[str] | None,
    ) -> Workload:
        if (known := cupti_plan.implied(counters, self._passes)) is not None:
            return known
        # Only CUPTI's kernel replay sees into graphs. With one pass it replays nothing.
        settings = (self._batch, bool(self._graph_launches), self._graph_launches)
        run = self._counted(program, folder, counters, self._wishes, settings)
        columns = dict(run.columns)
        if TIME in columns:
            columns["T" if self._timed.shares_a_gpu else "duration"] = columns[TIME]
        if cupti_plan.PATCHED_INSTRUCTIONS in columns:
            columns[INSTRUCTIONS] = columns[cupti_plan.PATCHED_INSTRUCTIONS]
        run = structs.replace(run, gpu=self._timed.workload.gpu, columns=columns)
        self._passes.append(run)
        return run

    def replay(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Sequence[str],
        only: Mask | None,
    ) -> Workload:
        self._timed = self._first or self._timed
        timed, in_graph = self._timed.workload, self._timed.in_graph
        wishes = cupti_plan.samples(timed, kernels, only, in_graph)
        # All of a graph's kernels are replayed, or none.
        waiting = timed.rows_of({*filter(waits_for_others, timed.names)})
        graphs = int((in_graph & timed.rows_of(kernels)).any() and not (in_graph & waiting).any())
        counters = list(dict.fromkeys([TIME, *counters]))
        run = self._counted(program, folder, counters, wishes, (8, True, graphs))
        keep = run.rows_of(kernels) & ~np.isnan(run.column(TIME))
        if only is not None:
            listed = np.ones_like(in_graph) if graphs else ~in_graph
            keep &= np.append(only[listed], False)[matched(run, timed.take(listed))]
        run = run.take(keep)
        return structs.replace(run, columns=run.columns | {"T": run.column(TIME)})

    def _counted(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        wishes: Sequence[Wish],
        settings: tuple[int, bool, int],
    ) -> Workload:
        """A GPU counts for one process at a time, so those that find it busy get further runs."""
        batch, replay, graphs = settings
        batch = max(batch, self._timed.largest_graph if graphs else 0)
        plan = [
            f"settings {batch} {replay:d} {graphs} {self._timed.shares_a_gpu:d}",
            *(f"counter {name}" for name in counters),
            *(
                f"kernel {wish.first} {wish.last} {' '.join(map(str, wish.grid))} {symbol}"
                for wish in wishes
                for symbol in self._timed.symbols[wish.kernel]
            ),
        ]
        done: dict[str, ProcessLog] = {}
        while True:
            logs = self._run(program, folder, [*plan, f"skip {' '.join(done)} "], counters)
            busy = {log.key for log in logs if any(_BUSY in text for text in log.refusals)}
            fresh = {log.key: log for log in logs if log.key not in done and log.key not in busy}
            counted = any(np.isfinite(log.values).any() for log in fresh.values())
            refusals = [text for log in logs for text in log.refusals]
            if refusals and not counted and not done:
                raise CountersUnavailableError(explained(refusals[0]))
            done |= fresh
            if not busy or not counted:
                return Run(
                    [done.get(log.key, log) for log in logs], self._device, counters
                ).workload
            _log.info("%d of the processes found the counters in use; running again", len(busy))

    def _run(
        self, program: Program, folder: Path, plan: Sequence[str] = (), counters: Sequence[str] = ()
    ) -> list[ProcessLog]:
        shutil.rmtree(folder)
        folder.mkdir()
        if plan:
            (folder / "plan").write_text("".join(f"{line}\n" for line in plan))
        program.run(env={**self._env, "KERNSCOPE_LAUNCH_FOLDER": str(folder)})
        return read_run(folder, counters)


def explained(refusal: str) -> str:
    known = (remedy for word, remedy in _REMEDIES.items() if word in refusal)
    return next(
        known,
        f"CUPTI gives no counters here ({refusal.replace(' ', ': ', 1)}); a virtual or "
        "confidential GPU may have none, and `ncu` shows whether this one does",
    )
