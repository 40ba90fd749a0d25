"""What our launch collector (collect/native/launch_collector.c) leaves of one run.

Each process writes three files, named RANK-PID-TAG. The `.log` is lines of text:

kernscope-launches 1
name MANGLED                  names are numbered from 0, and one can come twice
device ID UUID ARCHITECTURE FACT... NAME
refused FUNCTION ERROR        counting stopped here
error TEXT                    the collector could not start
end DROPPED_RECORDS BUFFERS_NOT_RETURNED

`.launches` has rows of `_ROW`, in the machine's byte order. `.values` has a row of doubles for each
counted kernel: the number of the call that launched it, then the plan's counters.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kernscope.formats.cupti_log import check_ending
from kernscope.model.errors import TimingError
from kernscope.model.profile import Gpu
from kernscope.model.timeline import NONE, Floats

# Where a row comes from: CUPTI's record of a kernel, or the program's call to launch one.
RECORDED, RECORDED_IN_GRAPH, CALLED, GRAPH_CALLED = range(4)
# In place of a thread's local memory, which only counted calls have.
UNKNOWN = 2**32 - 1

_HEADER = "kernscope-launches 1"
_ROW = np.dtype(
    [
        *((name, np.uint64) for name in ("start", "end")),
        *((name, np.uint32) for name in ("origin", "correlation", "name", "device")),
        *((name, np.uint32, 3) for name in ("grid", "block")),
        *((name, np.uint32) for name in ("registers", "shared", "local", "unused")),
    ]
)
# A device line's facts, each with the factor that gives our unit.
_FACTS = {
    "memory_gbps": 1e-6, "memory_bytes": 1, "l2_bytes": 1, "wave_size": 1, "clock_mhz": 1e-3,
    "units": 1, "waves_per_unit": 1, "blocks_per_unit": 1, "shared_per_unit": 1,
    "registers_per_unit": 1,
}  # fmt: skip
# The kernels that CUPTI itself launches while it counts.
_CUPTIS_OWN = re.compile(r"WaitNs|tools_mem\w+")


class ProcessLog(Struct, frozen=True, kw_only=True):
    """`rows` are a process's kernels in order of launch, and `values` their counters, or NaN.

    `key` is its rank and its place among that rank's processes. `devices` gives each device's
    uuid and description. A log that is not `whole` was cut short, and lacks later launches.
    """

    key: str
    names: list[str]
    rows: NDArray[Any]
    values: Floats
    devices: dict[int, tuple[str, Gpu]]
    refusals: list[str]
    whole: bool


def read_run(folder: Path, counters: Sequence[str] = ()) -> list[ProcessLog]:
    """The processes that used CUDA, by rank and then by age."""
    named = sorted((_rank_and_pid(path), path) for path in folder.glob("*-*-*.log"))
    logs = []
    for (rank, pid), path in named:
        place = sum((rank, 0) <= other < (rank, pid) for other, _ in named)
        logs.append(_read(path, f"{rank}.{place}", len(counters)))
    return logs


def _rank_and_pid(path: Path) -> tuple[int, int]:
    rank, pid, _ = path.name.split("-", 2)
    return int(rank), int(pid)


def _read(path: Path, key: str, counters: int) -> ProcessLog:
    header, *lines = path.read_text(errors="replace").split("\n")[:-1] or [_HEADER]
    if header != _HEADER:
        raise TimingError(f"{path} does not start with '{_HEADER}'")
    said: dict[str, list[str]] = {"name": [], "device": [], "refused": [], "end": [], "error": []}
    for word, _, rest in (line.partition(" ") for line in lines):
        said.setdefault(word, []).append(rest)
    if said["end"] or said["error"]:
        check_ending(f"end {said['end'][0]}" if said["end"] else f"error {said['error'][0]}")
    rows = _table(path.with_suffix(".launches"), _ROW)
    try:
        devices = dict(map(_device, said["device"]))
        if len(rows) and rows["name"].max() >= len(said["name"]):
            raise ValueError
    except ValueError:
        raise TimingError(f"{path}: the collector's log is damaged") from None
    rows = rows.take(np.lexsort((rows["start"] * (not counters), rows["correlation"])))
    values = np.empty((len(rows), 0))
    if counters:
        counted = _table(path.with_suffix(".values"), np.dtype((np.float64, 1 + counters)))
        rows, values = _with_values(rows, counted, said["name"])
    return ProcessLog(
        key=key,
        names=said["name"],
        rows=rows,
        values=values,
        devices=devices,
        refusals=said["refused"],
        whole=bool(said["end"]),
    )


def _table(path: Path, row: np.dtype[Any]) -> NDArray[Any]:
    data = path.read_bytes() if path.exists() else b""
    return np.frombuffer(data, row, len(data) // row.itemsize)


def _device(line: str) -> tuple[int, tuple[str, Gpu]]:
    number, uuid, architecture, *figures, name = line.split(" ", 3 + len(_FACTS))
    pairs = zip(_FACTS.items(), figures, strict=True)
    facts = {fact: int(figure) * factor for (fact, factor), figure in pairs if int(figure)}
    facts["shared_reserved"] = 1024 * (int(architecture.removeprefix("sm_")) >= 80)
    return int(number), (uuid, Gpu(kind="cuda", name=name, architecture=architecture, facts=facts))


def _with_values(
    rows: NDArray[Any], counted: Floats, names: list[str]
) -> tuple[NDArray[Any], Floats]:
    """A plain launch is known by its call, and a graph's kernels by their records."""
    calls = rows["correlation"]
    counted = counted[np.argsort(counted[:, 0], kind="stable")]
    first, beyond = (np.searchsorted(counted[:, 0], calls, side) for side in ("left", "right"))
    keep = rows["origin"] == CALLED
    source = np.where(keep & (beyond > first), first, NONE)
    ours = np.array([not _CUPTIS_OWN.fullmatch(name) for name in names], np.bool_)[rows["name"]]
    recorded = ours & (rows["origin"] < CALLED)
    for graph in np.flatnonzero(rows["origin"] == GRAPH_CALLED):
        begin, end = (np.searchsorted(calls, calls[graph], side) for side in ("left", "right"))
        nodes, ranges = begin + np.flatnonzero(recorded[begin:end]), beyond[graph] - first[graph]
        if ranges and len(nodes) and len(nodes) % ranges == 0:
            # A replayed kernel has a record for each pass.
            repeats = nodes.reshape(ranges, -1)
            spelled = np.array(names, object)[rows["name"][repeats]]
            if (spelled == spelled[:, :1]).all():
                nodes = repeats[:, 0]
                source[nodes] = np.arange(first[graph], beyond[graph])
        keep[nodes] = True
    padded = np.vstack([counted[:, 1:], np.full(counted.shape[1] - 1, np.nan)])
    return rows[keep], padded[source[keep]]
