"""rocprofv3's CSV files."""

import array
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from kernscope.formats import csv_table
from kernscope.formats.csv_numbers import STAMPS_KEPT, loses_durations
from kernscope.formats.csv_table import Columns, Table
from kernscope.formats.csv_totals import RunningSums
from kernscope.formats.rocprofv3 import TIMES, check_times, kernel_name
from kernscope.formats.traces import rocprof_events
from kernscope.formats.traces.blocks import Progress
from kernscope.formats.traces.rocprof_events import Agent, Records, workgroups
from kernscope.model.errors import UsageError
from kernscope.model.timeline import Arguments

_STATS = Columns(("Name", "Calls", "TotalDurationNs", "MinNs", "MaxNs"))
_SIGNATURES = (
    (None, ("Kernel_Name", "GPU_ID")),  # rocprof-compute's
    ("counters", ("Kernel_Name|Agent_Id", "Counter_Name")),
    ("kernel_trace", ("Kernel_Name|Kernel_Id", "Agent_Id")),
    ("kernel_trace", ("Kernel_Name", *TIMES)),
    ("copies", ("Direction|Kind", "Source_Agent_Id")),
    ("api", ("Domain", "Function|Correlation_Id", "Thread_Id")),
    ("api", ("Function", "Correlation_Id", *TIMES)),
    ("agents", ("Node_Id", "Agent_Type")),
    ("kernel_stats", _STATS.required[:4]),
)
_NO_KERNEL = re.compile(
    r"(__)?hip[A-Z]\w*|hsa_\w+|roctx\w+|nccl(?!Dev|Kernel)[A-Z]\w*|(MEMORY|SCRATCH)_[A-Z_]+"
    r"|[A-Z_]+_API(_EXT)?|KERNEL_DISPATCH"
)
_SIZES = tuple(f"{size}_Size_{axis}" for size in ("Grid", "Workgroup") for axis in "XYZ")
_IDS = ("Agent_Id", "Stream_Id", "Correlation_Id")


def recognise(head: bytes) -> str | None:
    role = csv_table.recognise(head, _SIGNATURES)
    if role == "kernel_stats":
        names = csv_table.first_cells(head, _STATS.required[:4])
        if 2 * sum(bool(_NO_KERNEL.fullmatch(name)) for name in names) > len(names):
            return "other_stats"
    return role


def first_start(path: Path) -> int | None:
    """The start of the first dispatch, by which a run is known in another format."""
    try:
        table = Table(path, Columns(TIMES))
        return next(table.rows(lambda start, _: int(start)), None)
    except UsageError:
        return None


class _Reader:
    """One file's rows, added to `records`."""

    def __init__(
        self, path: Path, columns: Columns, records: Records, progress: Progress | None
    ) -> None:
        self.table = Table(path, columns, progress)
        # `--agent-index type-relative` writes "GPU 0" where the default writes "Agent 2".
        agents = self.table.sample("Agent_Id|Source_Agent_Id")
        records.numbered_by_type |= any(cell.startswith(("GPU", "CPU")) for cell in agents)
        self._stamps = self.table.numbers(TIMES[0])
        self._ids = self.table.numbers("Correlation_Id")
        self._sums = RunningSums()
        self._seen = array.array("Q")

    def times(self, start_cell: str, end_cell: str) -> tuple[int, int]:
        times = self._stamps.whole(start_cell), self._stamps.whole(end_cell)
        self._sums.add(times[0], times[1] - times[0])
        check_times(*times)
        if len(self._seen) < STAMPS_KEPT:
            self._seen.extend(times)
        return times

    def id(self, cell: str) -> int:
        try:
            return self._ids.whole(cell) if cell else 0
        except ValueError:
            return 0

    def grid(self, cells: Sequence[str]) -> Arguments:
        return workgroups(tuple(map(self.id, cells)))

    def run(self, add: Callable[..., None]) -> list[str]:
        for _ in self.table.rows(add):
            pass
        return [*self.table.warnings(), *self._rounding()]

    def _rounding(self) -> list[str]:
        step = self._stamps.rounding(self._seen)
        if step == 1:
            return []
        cause = f"timestamps were rounded to {step:,} ns, as a spreadsheet does"
        mean = 2 * (sum(self._seen[1::2]) - sum(self._seen[::2])) / len(self._seen)
        if loses_durations(step, mean):
            raise UsageError(
                f"{self.table.path}: the {cause}, so the durations are lost; "
                "use the profiler's own file"
            )
        return [f"the {cause}; each duration and gap may be off by that much"]


def read_dispatches(path: Path, records: Records, progress: Progress | None) -> list[str]:
    reader = _Reader(path, Columns(("Kernel_Name", *TIMES), _IDS + _SIZES), records, progress)
    grid, number = functools.lru_cache(1 << 12)(reader.grid), reader.id
    numbered = reader.table.header.has("Agent_Id")

    def add(
        name: str, start: str, end: str, agent: str, stream: str, link: str, *sizes: str
    ) -> None:
        times = reader.times(start, end)
        device = _device(agent) if numbered else 0
        records.dispatch(name, device, number(stream), *times, number(link), grid(sizes))

    return reader.run(add)


def read_counters(path: Path, records: Records, progress: Progress | None) -> list[str]:
    if not Table(path, Columns(("Kernel_Name", "Counter_Name"))).header.has(*TIMES):
        raise UsageError(f"{path} {rocprof_events.UNTIMED}")
    optional = (*_IDS, "Dispatch_Id", "Grid_Size", "Workgroup_Size")
    reader = _Reader(path, Columns(("Kernel_Name", *TIMES), optional), records, progress)
    number = reader.id
    seen: set[tuple[int, int, int]] = set()

    def add(
        name: str, start: str, end: str, agent: str, stream: str, link: str, *more: str
    ) -> None:
        times, device = reader.times(start, end), _device(agent)
        if (key := (device, number(more[0]), times[0])) not in seen:  # a row for each counter
            grid = reader.grid(more[1:])
            records.dispatch(name, device, number(stream), *times, number(link), grid)
            seen.add(key)

    return reader.run(add) + [rocprof_events.SERIALISED] * bool(seen)


def read_copies(path: Path, records: Records, progress: Progress | None) -> list[str]:
    required = ("Direction", "Source_Agent_Id", "Destination_Agent_Id", *TIMES)
    reader = _Reader(path, Columns(required, ("Correlation_Id", "Bytes|Size")), records, progress)

    def add(
        name: str, source: str, target: str, start: str, end: str, link: str, size: str
    ) -> None:
        times, ends = reader.times(start, end), (_device(source), _device(target))
        records.copy(_named(name), *ends, *times, reader.id(link), reader.id(size) or None)

    return reader.run(add)


def read_api(path: Path, records: Records, progress: Progress | None) -> list[str]:
    optional = ("Process_Id", "Thread_Id", "Correlation_Id")
    reader = _Reader(path, Columns(("Function", "Domain", *TIMES), optional), records, progress)

    def add(name: str, domain: str, start: str, end: str, *ids: str) -> None:
        process, thread, link = map(reader.id, ids)
        times = reader.times(start, end)
        records.region(_named(domain).upper(), _named(name), process, thread, *times, link)

    return reader.run(add)


def read_stats(path: Path, records: Records, progress: Progress | None) -> list[str]:
    table = Table(path, _STATS, progress)
    rows = csv_table.summary_rows(table, _STATS, units_per_us=1000)
    records.totals = [replace(row, name=kernel_name(row.name), core_type="ROCM") for row in rows]
    return table.warnings()


def read_agents(path: Path, records: Records, progress: Progress | None) -> list[str]:
    optional = ("Logical_Node_Id", "Name", "Product_Name", "Cu_Count", "Max_Engine_Clk_Fcompute")
    table = Table(path, Columns(("Agent_Type", "Node_Id"), optional), progress)
    whole = table.numbers("Cu_Count").whole

    def gpu(kind: str, node: str, logical: str, *more: str) -> tuple[int, int, Agent] | None:
        if (kind := kind.strip().upper()) == "CPU":
            return None
        if kind != "GPU":
            raise ValueError("its type is neither CPU nor GPU")
        name, product, units, clock = (cell.strip() for cell in more)
        agent = Agent(name, product, whole(units or "0"), whole(clock or "0"))
        return whole(logical or node), whole(node), agent

    gpus = sorted(filter(None, table.rows(gpu)), key=lambda found: found[0])
    if records.numbered_by_type:
        records.chips = {index: agent.chip() for index, (_, _, agent) in enumerate(gpus)}
    else:  # by logical id, which is the default, and else by node id
        records.chips = {node: agent.chip() for _, node, agent in gpus}
        records.chips |= {logical: agent.chip() for logical, _, agent in gpus}
    return table.warnings()


def _named(cell: str) -> str:
    if not (name := cell.strip()):
        raise ValueError("it has no name")
    return name


@functools.lru_cache(1 << 8)
def _device(agent: str) -> int:
    """The number in `2`, `Agent 2` or `GPU 2`."""
    match = re.fullmatch(r"\s*[A-Za-z]*\s*(\d{1,9})(?:[.,]0*)?\s*", agent)
    if not match:
        raise ValueError("its agent is not a number")
    return int(match[1])
