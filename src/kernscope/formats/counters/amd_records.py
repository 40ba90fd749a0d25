"""The counters in rocprofv3's database and in its JSON file."""

import contextlib
import re
import sqlite3
from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import Struct, field

from kernscope.formats import rocpd
from kernscope.formats.counters.amd_device import Agent
from kernscope.formats.counters.amd_launches import Launch, Tally, span
from kernscope.formats.rocprofv3 import kernel_name
from kernscope.formats.traces import blocks
from kernscope.model.errors import UsageError
from kernscope.model.workload import Workload

_COUNTERS = (
    "SELECT kernel_name, dispatch_id, pid, agent_log_index, start, end, grid_size, workgroup_size, "
    "lds_block_size, scratch_size, vgpr_count, accum_vgpr_count, sgpr_count, "
    "grid_size_x, grid_size_y, grid_size_z, workgroup_size_x, workgroup_size_y, workgroup_size_z, "
    "counter_name, value FROM counters_collection"
)
_AGENTS = (
    "SELECT logical_index, name, product_name, extdata FROM rocpd_info_agent WHERE type = 'GPU'"
)
_DAMAGE = (sqlite3.Error, OSError, msgspec.DecodeError, TypeError, ValueError, AttributeError)
# The list of counters follows that of the devices, which takes 55 KB for each.
_LISTED = re.compile(rb'"counters"\s*:\s*\[\s*(\S)')
_LISTED_WITHIN = 1 << 23


def database_has_counters(path: Path) -> bool:
    try:
        with rocpd.opened(path) as database:
            return bool(
                database.execute("SELECT 1 FROM rocpd_pmc_event LIMIT 1").fetchone()
                and database.execute("SELECT 1 FROM counters_collection LIMIT 1").fetchone()
            )
    except (sqlite3.Error, OSError, UsageError):
        return False


def read_database(path: Path) -> tuple[Workload, dict[int, Agent]]:
    tally, agents = Tally(), {}
    known: dict[tuple[object, ...], int] = {}
    try:
        with rocpd.opened(path) as database:
            for *launch, counter, value in database.execute(_COUNTERS):
                if (key := tuple(launch)) not in known:
                    name, dispatch, process, device, start, end, *sizes = launch
                    ids, times = (int(dispatch), int(process), int(device)), span(start, end)
                    known[key] = tally.launch(Launch(kernel_name(name), *ids, *times, sizes))
                tally.add(known[key], counter, value)
            for index, name, product, extra in database.execute(_AGENTS):
                agents[index] = msgspec.json.decode(extra or "{}", type=Agent)
                agents[index].name, agents[index].product_name = name or "", product or ""
        return tally.workload(), agents
    except _DAMAGE as error:
        raise UsageError(f"cannot read the database {path}: {error}; copy it again") from None


class _Id(Struct, frozen=True):
    handle: int


class _Size(Struct):
    x: int
    y: int
    z: int


class _Device(Agent, kw_only=True):
    id: _Id
    node_id: int = 0
    logical_node_id: int | None = None

    def number(self) -> int:
        return self.node_id if self.logical_node_id is None else self.logical_node_id


class _Counter(Struct):
    id: _Id
    name: str


class _Symbol(Struct):
    kernel_id: int
    kernel_name: str = ""
    formatted_kernel_name: str = ""
    arch_vgpr_count: float = float("nan")
    accum_vgpr_count: float = float("nan")
    sgpr_count: float = float("nan")


class _Info(Struct):
    agent_id: _Id
    kernel_id: int
    dispatch_id: int
    grid_size: _Size
    workgroup_size: _Size
    group_segment_size: float = float("nan")
    private_segment_size: float = float("nan")


class _Dispatch(Struct):
    dispatch_info: _Info
    start_timestamp: int = 0
    end_timestamp: int = 0


class _Value(Struct, gc=False):
    counter_id: _Id
    value: float


class _Counted(Struct):
    dispatch_data: _Dispatch
    records: list[_Value]


class _Callbacks(Struct):
    counter_collection: list[_Counted] = []


class _Process(Struct):
    agents: list[_Device]
    counters: list[_Counter]
    kernel_symbols: list[_Symbol]
    callback_records: _Callbacks


class _Document(Struct):
    processes: list[_Process] = field(name="rocprofiler-sdk-tool")


def json_has_counters(path: Path) -> bool:
    top = b""
    with contextlib.suppress(UsageError):
        for block in blocks.read(path, []):
            top += block
            if b"rocprofiler-sdk-tool" not in top[:200] or len(top) > _LISTED_WITHIN:
                break
            if match := _LISTED.search(top):
                return match[1] == b"{"
    return False


def read_json(path: Path) -> tuple[Workload, dict[int, Agent]]:
    tally = Tally()
    agents: dict[int, Agent] = {}
    try:
        document = msgspec.json.decode(b"".join(blocks.read(path, [])), type=_Document)
        for number, process in enumerate(document.processes):
            agents |= {agent.number(): agent for agent in process.agents}
            _add_process(tally, number, process)
        return tally.workload(), agents
    except (msgspec.DecodeError, LookupError, ValueError, OverflowError) as error:
        raise UsageError(
            f"cannot read the counters in {path} ({error}); record with --output-format csv"
        ) from None


def _add_process(tally: Tally, number: int, process: _Process) -> None:
    devices = {agent.id: agent.number() for agent in process.agents}
    symbols = {symbol.kernel_id: symbol for symbol in process.kernel_symbols}
    counters = {counter.id: counter.name for counter in process.counters}
    for counted in process.callback_records.counter_collection:
        data, info = counted.dispatch_data, counted.dispatch_data.dispatch_info
        symbol, grid, group = symbols[info.kernel_id], info.grid_size, info.workgroup_size
        sizes = (
            *(size.x * size.y * size.z for size in (grid, group)),
            *(info.group_segment_size, info.private_segment_size),
            *(symbol.arch_vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count),
            *(grid.x, grid.y, grid.z, group.x, group.y, group.z),
        )
        name = kernel_name(symbol.formatted_kernel_name or symbol.kernel_name)
        ids = info.dispatch_id, number, devices[info.agent_id]
        row = tally.launch(
            Launch(name, *ids, *span(data.start_timestamp, data.end_timestamp), sizes)
        )
        sums: dict[str, float] = defaultdict(float)
        for record in counted.records:  # one for each instance of the counter
            sums[counters[record.counter_id]] += record.value
        for counter, value in sums.items():
            tally.add(row, counter, value)
