"""The logs of one run's processes, as a workload."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from kernscope.formats.counters.launch_log import RECORDED_IN_GRAPH, UNKNOWN, ProcessLog
from kernscope.formats.demangling import demangle
from kernscope.model.device import Device
from kernscope.model.matching import combined, occurrences
from kernscope.model.profile import Gpu, gpu_of
from kernscope.model.timeline import Floats, Ints, Mask
from kernscope.model.workload import Workload, numbered, stacked

_NEAR_NS = 1e8


class Run:
    """A counted run if it has `counters`, and otherwise a timed one."""

    def __init__(self, logs: Sequence[ProcessLog], device: Device, counters: Sequence[str] = ()):
        self._logs = [log for log in logs if len(log.rows)]
        self.symbols: dict[str, set[str]] = defaultdict(set)
        for symbol in (name for log in self._logs for name in log.names):
            self.symbols[demangle(symbol)].add(symbol)
        described = dict(pair for log in self._logs for pair in log.devices.values())
        self._uuids = {uuid: at for at, uuid in enumerate(sorted(described))}
        unknown = gpu_of(device)
        parts = [self._part(log, at, unknown, counters) for at, log in enumerate(self._logs)]
        none = np.empty(0, np.int64)
        whole = Workload(
            gpu=unknown, source="kernscope", names=(), columns={},
            kernel=none, dispatch=none, process=none, device=none,
        )  # fmt: skip
        whole = stacked(parts) if parts else whole
        self.shares_a_gpu = not counters and _share_a_gpu(parts)
        gpus = [described[uuid] for uuid, at in self._uuids.items() if at in whole.device]
        self.workload = structs.replace(
            whole,
            gpu=gpus[0] if gpus else unknown,
            dispatch=np.arange(len(whole)),
            columns=whole.columns | ({} if counters or not parts else _timeline(whole)),
            warnings=() if counters else tuple(self._warnings(logs, gpus)),
        )

    def _part(self, log: ProcessLog, process: int, gpu: Gpu, counters: Sequence[str]) -> Workload:
        rows = log.rows
        names, kernel = numbered([demangle(symbol) for symbol in log.names])
        columns = {name: log.values[:, at] for at, name in enumerate(counters)}
        for stem, size in (("grid", "blocks"), ("block", "threads")):
            sides = rows[stem].astype(np.float64)
            columns |= {f"{stem}_{axis}": sides[:, at] for at, axis in enumerate("xyz")}
            columns[size] = sides.prod(axis=1)
        device = np.zeros(len(rows), np.int64)
        if counters:
            columns["scratch_bytes"] = np.where(rows["local"] == UNKNOWN, np.nan, rows["local"])
        else:
            ended = (rows["start"] > 0) & (rows["end"] >= rows["start"])
            origin = min(int(other.rows["start"][0]) for other in self._logs)
            columns |= {
                "start": np.where(ended, rows["start"].astype(np.int64) - origin, np.nan),
                "duration": np.where(ended, rows["end"] - rows["start"], np.nan),
                "registers": rows["registers"].astype(np.float64),
                "shared_bytes": rows["shared"].astype(np.float64),
            }
            for number, (uuid, _) in log.devices.items():
                device[rows["device"] == number] = self._uuids[uuid]
        return Workload(
            gpu=gpu,
            source="kernscope",
            names=names,
            kernel=kernel[rows["name"]],
            dispatch=np.arange(len(rows)),
            process=np.full(len(rows), process),
            device=device,
            columns=columns,
        )

    def _warnings(self, logs: Sequence[ProcessLog], gpus: Sequence[Gpu]) -> list[str]:
        doubts = {
            "a process was killed before its records were collected, so some launches are missing; "
            "let it end by itself": not all(log.whole for log in logs),
            "some kernels were unfinished when their process ended, and have no time; synchronise "
            "before exiting": any((log.rows["end"] == 0).any() for log in self._logs),
            "processes shared a GPU, so a kernel's time can include another's turn; rates use the "
            "times of counted runs, in which one waits for the other": self.shares_a_gpu,
            "the program used GPUs of several kinds, and every peak is that of the first; choose "
            "one with --device": len({gpu.name for gpu in gpus}) > 1,
        }
        return [text for text, applies in doubts.items() if applies]

    @property
    def in_graph(self) -> Mask:
        return np.concatenate([log.rows["origin"] == RECORDED_IN_GRAPH for log in self._logs])

    def _graphs(self) -> tuple[Mask, Ints]:
        """The rows that are in graphs, and the number of each row's call."""
        calls = np.concatenate([log.rows["correlation"] for log in self._logs])
        return self.in_graph, combined([self.workload.process, calls])

    @property
    def largest_graph(self) -> int:
        inside, calls = self._graphs()
        return int(np.bincount(calls[inside]).max(initial=0))

    def graph_launches(self, wanted: Mask) -> int:
        """How many launches of each graph it takes to reach these rows."""
        inside, calls = self._graphs()
        # Graphs are told apart by their process, their size and their first kernel.
        numbers, first, sizes = np.unique(calls[inside], return_index=True, return_counts=True)
        run = self.workload.take(np.flatnonzero(inside)[first])
        turn = occurrences(combined([run.process, sizes, run.kernel, run.columns["blocks"]]))
        return int(turn[np.isin(numbers, calls[inside & wanted])].max(initial=-1)) + 1


def _timeline(run: Workload) -> dict[str, Floats]:
    idle = np.full(len(run), np.nan)
    start, end = run.columns["start"], run.columns["start"] + run.columns["duration"]
    for device in np.unique(run.device):
        rows = np.flatnonzero(run.device == device)
        rows = rows[np.argsort(start[rows], kind="stable")]
        idle[rows[1:]] = (start[rows[1:]] - np.fmax.accumulate(end[rows])[:-1]).clip(0)
    return {"idle": idle}


def _share_a_gpu(processes: Sequence[Workload]) -> bool:
    """Whether the kernels of two came among each other's, or so near that they might next time."""
    lives = [
        (device, np.fmin.reduce(starts), np.fmax.reduce(starts) + _NEAR_NS)
        for run in processes
        for device in np.unique(run.device)
        for starts in [run.columns["start"][run.device == device]]
    ]
    return any(
        a[0] == b[0] and a[1] <= b[2] and b[1] <= a[2] for a, b in itertools.combinations(lives, 2)
    )
