"""The counters that rocprofv3 writes: one file, or a folder of processes and passes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.formats import csv_table
from kernscope.formats.counters import amd_launches, amd_passes, amd_records
from kernscope.formats.counters.amd_device import Agent, Claims, identified
from kernscope.formats.counters.amd_tables import DispatchTable, top_of
from kernscope.formats.csv_table import Columns, Table
from kernscope.model.errors import UsageError
from kernscope.model.timeline import Floats
from kernscope.model.workload import LAUNCH_COLUMNS, Workload, stacked

_COUNTERS, _TRACE, _AGENTS = "counter_collection", "kernel_trace", "agent_info"
# A run's folder holds passes, which hold hosts, which hold the files.
_DEPTHS = ("", "*/", "*/*/")
_PASS = re.compile(r"(pmc|pass)_[0-9]+")
_SIGNATURE = ((True, ("Kernel_Name", "Counter_Name", "Agent_Id")),)
_AGENT_TEXTS = ("Agent_Type", "Name", "Product_Name")
_AGENT_NUMBERS = (
    "Logical_Node_Id|Node_Id", "Device_Id", "Cu_Count", "Num_Xcc", "Wave_Front_Size",
    "Max_Waves_Per_Cu", "Max_Engine_Clk_Fcompute",
)  # fmt: skip

_Agents = dict[int, Agent]


def holds(path: Path) -> bool:
    try:
        return next(_counter_files(path), None) is not None
    except OSError:
        return False


def read(path: Path) -> Workload:
    """Files with the same counters are processes of one run, and the others are its passes."""
    files = _in_order(list(_counter_files(path)) if path.is_dir() else [path])
    runs: dict[tuple[object, ...], list[Workload]] = defaultdict(list)
    described: list[Agent] = []
    warnings = []
    for file in files:
        try:
            workload, agents = _read_counters(file)
        except UsageError as error:
            if len(files) == 1:
                raise
            warnings.append(f"a file is left out: {error}")
            continue
        if len(workload):
            run = next((p for p in file.parents[:2] if _PASS.fullmatch(p.name)), None)
            runs[run, frozenset(workload.counters())].append(workload)
            described += _used(workload, agents)
    if not runs:
        raise UsageError(
            warnings[0].partition(": ")[2]
            if warnings
            else f"{path} has no dispatches with counters; check rocprofv3's kernel filter"
        )
    workload = amd_passes.joined([_side_by_side(processes) for processes in runs.values()])
    if np.isnan(workload.column("duration")).all() and not workload.warnings:
        warnings.append(
            "the counters have no timestamps, as in ROCm 6.2, so there are no times and no rates; "
            "add --kernel-trace, and keep its file beside them"
        )
    return _on_device(workload, described, warnings)


def read_run(folder: Path, fallback: Claims) -> Workload:
    """Every launch in the kernel traces of one run, with the counters that lie beside them."""
    processes, described = [], []
    for trace in _in_order([file for file in _files(folder, _TRACE) if file.stat().st_size]):
        if len(workload := _traced(trace)):
            processes.append(workload)
            described += _used(workload, _agents_beside(trace, _TRACE))
    if not processes:
        empty = amd_launches.workload_of([], {})
        return amd_launches.finished(empty, identified(fallback, empty), ())
    return _on_device(_side_by_side(processes), described, [], fallback)


def read_process(trace: Path) -> tuple[Workload, Floats]:
    """The launches in one kernel trace with the counters beside it, and when each began."""
    workload = _traced(trace)
    described = _on_device(workload, _used(workload, _agents_beside(trace, _TRACE)), [])
    return structs.replace(described, warnings=workload.warnings), workload.column("start")


def gpus_beside(path: Path) -> list[int]:
    """The agents that are GPUs, in the host's order, by the list in the folder of a run's file."""
    return sorted(_agents_beside(path, _TRACE))


def _traced(trace: Path) -> Workload:
    workload = _table(trace)
    beside = _sibling(trace, _TRACE, _COUNTERS)
    if beside and beside.stat().st_size:
        counted = _table(beside)
        counted = structs.replace(counted, process=np.zeros(len(counted), np.int64))
        workload = amd_passes.with_columns(workload, counted, list(counted.columns))
        workload = structs.replace(workload, warnings=workload.warnings + counted.warnings)
    return workload


def _files(folder: Path, table: str) -> list[Path]:
    return [file for depth in _DEPTHS for file in folder.glob(f"{depth}*{table}*.csv*")]


def _counter_files(path: Path) -> Iterator[Path]:
    """A run may be there in several formats, of which the first is taken."""
    if not path.is_dir():
        yield from filter(_has_counters, [path])
    elif tables := _files(path, _COUNTERS):
        yield from tables
    else:
        for suffix in ("results.db", "results.json*"):
            named = (file for depth in _DEPTHS for file in path.glob(f"{depth}*{suffix}"))
            if found := list(filter(_has_counters, named)):
                yield from found
                return


def _has_counters(path: Path) -> bool:
    top = top_of(path)
    if top.startswith(b"SQLite"):
        return amd_records.database_has_counters(path)
    if top.lstrip().startswith(b"{"):
        return amd_records.json_has_counters(path)
    return bool(csv_table.recognise(top, _SIGNATURE))


def _in_order(files: list[Path]) -> list[Path]:
    """Files are named for their process ids, which follow the order of starting."""
    return sorted(files, key=lambda f: re.sub(r"[0-9]+", lambda n: n[0].zfill(12), str(f)))


def _read_counters(path: Path) -> tuple[Workload, _Agents]:
    top = top_of(path)
    if top.startswith(b"SQLite"):
        return amd_records.read_database(path)
    if top.lstrip().startswith(b"{"):
        return amd_records.read_json(path)
    workload = _table(path)
    trace = _sibling(path, _COUNTERS, _TRACE)
    if trace and len(workload) and "duration" not in workload.columns:
        timed = _table(trace)
        timed = structs.replace(timed, process=np.full(len(timed), workload.process[0]))
        workload = amd_passes.with_columns(workload, timed, list(LAUNCH_COLUMNS))
    return workload, _agents_beside(path, _COUNTERS)


def _table(path: Path) -> Workload:
    return _by_launch(DispatchTable(path).read())


def _by_launch(workload: Workload) -> Workload:
    """The trace of ROCm 6.2 has no dispatch ids, and no file is sure to be in order."""
    return workload.take(np.lexsort((workload.column("start"), workload.dispatch)))


def _sibling(path: Path, table: str, other: str) -> Path | None:
    found = path.with_name(path.name.replace(table, other))
    return found if found != path and found.is_file() else None


def _agents_beside(path: Path, table: str) -> _Agents:
    own = _sibling(path, table, _AGENTS)
    file = own or min(path.parent.glob(f"*{_AGENTS}*.csv*"), default=None)
    if file is None:
        return {}

    def agent(kind: str, name: str, product: str, *cells: str) -> tuple[str, int, Agent]:
        node, chip, units, dies, wave, waves, clock = (whole(cell or "0") for cell in cells)
        found = Agent(
            name=name.strip(),
            product_name=product.strip(),
            device_id=chip,
            cu_count=units,
            num_xcc=dies,
            wave_front_size=wave,
            max_waves_per_cu=waves,
            max_engine_clk_fcompute=clock,
        )
        return kind.strip().upper(), node, found

    try:
        rows = Table(file, Columns(_AGENT_TEXTS[:1], _AGENT_TEXTS[1:] + _AGENT_NUMBERS))
        whole = rows.numbers("Cu_Count").whole
        return {node: found for kind, node, found in rows.rows(agent) if kind == "GPU"}
    except UsageError:
        return {}


def _used(workload: Workload, agents: _Agents) -> list[Agent]:
    """`--agent-index` may number the devices otherwise, which matters only if they differ."""
    devices = np.unique(workload.device).tolist()
    return [agents[n] for n in devices if n in agents] or list(agents.values())


def _side_by_side(files: Sequence[Workload]) -> Workload:
    """Processes are numbered by their device and then by their start, to agree between runs."""
    processes = [
        _by_launch(file.take(file.process == process))
        for file in files
        for process in np.unique(file.process)
    ]
    processes.sort(key=lambda process: int(process.device[0]))
    whole = stacked(processes)
    own_ids = len(processes) == 1 and len(np.unique(whole.dispatch)) == len(whole)
    return structs.replace(
        whole,
        process=np.repeat(np.arange(len(processes)), list(map(len, processes))),
        dispatch=whole.dispatch if own_ids and whole.dispatch.all() else np.arange(len(whole)) + 1,
    )


def _on_device(
    workload: Workload, agents: list[Agent], warnings: list[str], fallback: Claims | None = None
) -> Workload:
    claims = [agent.claims() for agent in agents]
    said = claims[0] if claims else fallback or Claims()
    if any(other != said for other in claims):
        said = Claims()
        warnings.append(
            "the kernels ran on GPUs of different kinds, so what depends on the kind is left out; "
            "choose one with HIP_VISIBLE_DEVICES"
        )
    elif not claims:
        warnings.append(
            "no agent_info.csv describes the GPU, so what depends on its size or its peaks is "
            "left out; keep that file beside the counters"
        )
    return amd_launches.finished(workload, identified(said, workload), warnings)
