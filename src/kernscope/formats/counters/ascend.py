"""Ascend's op_summary and kernel_details tables with their counters, as a workload."""

from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.formats import ascend, csv_table
from kernscope.formats.counters import ascend_op
from kernscope.formats.counters.ascend_columns import BLOCKS, base_unit, floats, heading, npu
from kernscope.formats.counters.ascend_sets import CYCLES, UNITS
from kernscope.formats.csv_table import Columns, Table
from kernscope.formats.traces import ascend_files, blocks, discovery
from kernscope.formats.traces.ascend_tasks import Tables
from kernscope.model.errors import UsageError
from kernscope.model.profile import Gpu
from kernscope.model.timeline import Ints
from kernscope.model.workload import Workload, numbered, stacked

_ANY_COUNTER = "|".join(heading(name) for name in UNITS if name not in CYCLES)
_COLUMNS = Columns(
    (ascend.NAME, ascend.START, ascend.DURATION), ("Device_id", BLOCKS, *map(heading, UNITS))
)


def holds(path: Path) -> bool:
    try:
        heads = (blocks.head(table) for tables in recordings(path) for table in tables)
        counted = any(csv_table.recognise(head, [(True, [_ANY_COUNTER])]) for head in heads)
        return counted or bool(ascend_op.launches(path))
    except (OSError, UsageError):
        return False


def recordings(path: Path) -> list[list[Path]]:
    """For each process, the slices of its table of tasks: those that a trace report reads."""
    try:
        sources = discovery.discover(path).ranks
    except UsageError:
        return []
    tables = (
        [file for file, role in source.files.items() if role in ("kernel_details", "op_summary")]
        for source in sources
        if source.reader == "ascend"
    )
    return list(filter(None, tables))


def read(path: Path) -> Workload:
    """Tables without counters are read too. Processes are numbered by their devices."""
    processes, errors = [], []
    found = recordings(path)
    if not found and (launches := ascend_op.launches(path)):
        return ascend_op.read(launches)
    for tables in found:
        slices = []
        for table in tables:
            try:
                slices.append(_table(table, "" if table == path else f"{table.name}: "))
            except UsageError as error:
                errors.append(str(error))
        if slices:
            joined = stacked(slices)
            processes.append(structs.replace(joined, gpu=_gpu(tables, joined)))
    if not processes:
        remedy = "record with msprof --task-time=l1 --ai-core=on, or at torch_npu's Level1"
        raise UsageError(errors[0] if errors else f"{path} holds no table of tasks; {remedy}")
    processes.sort(key=lambda process: process.device.min())
    whole = stacked([_in_order(process, at) for at, process in enumerate(processes)])
    return structs.replace(
        whole,
        gpu=max((process.gpu for process in processes), key=lambda gpu: len(gpu.facts)),
        dispatch=np.arange(len(whole)),
        warnings=(*(f"a file was left out: {error}" for error in errors), *whole.warnings),
    )


def read_process(tables: list[Path]) -> tuple[Workload, Ints]:
    """The slices of one process's table, and when each task began."""
    joined = stacked([_table(table, f"{table.name}: ") for table in tables])
    return structs.replace(joined, gpu=_gpu(tables, joined)), joined.dispatch


def _table(path: Path, label: str) -> Workload:
    """`dispatch` holds the start times, which have more digits than a float keeps."""
    table = Table(path, _COLUMNS)
    interval = ascend.interval_reader(table)
    names = ("Device_id", BLOCKS, *UNITS)
    present = [at for at, column in enumerate(_COLUMNS.optional) if table.header.has(column)]

    def row(name: str, start: str, duration: str, *more: str) -> tuple[str, int, int, list[str]]:
        times = interval(start, duration)
        if not name.strip():
            raise ValueError("it has no name")
        return name.strip(), *times, [more[at] for at in present]

    rows = list(table.rows(row))
    warnings = table.warnings()
    if not rows:
        raise UsageError(f"{path} holds no tasks; check that the program runs NPU kernels")
    kernels, starts, ends, cells = zip(*rows, strict=True)
    values = {
        names[at]: floats(table, _COLUMNS.optional[at], column)
        for at, column in zip(present, zip(*cells, strict=True), strict=True)
    }
    counters = {name: base_unit(name) for name in values if name in UNITS}
    columns = {name: values[name] * factor for name, (_, factor) in counters.items()}
    columns["duration"] = (np.array(ends) - np.array(starts)).astype(np.float64)
    if BLOCKS in values:  # 0 stands for "not recorded"
        columns["blocks"] = np.where(values[BLOCKS] > 0, values[BLOCKS], np.nan)
    zeros = np.zeros(len(rows), np.int64)
    known, kernel = numbered(kernels)
    return Workload(
        gpu=npu(None, None),
        source="msprof",
        names=known,
        kernel=kernel,
        dispatch=np.array(starts, np.int64),
        process=zeros,
        device=np.nan_to_num(values.get("Device_id", zeros)).clip(0, 1 << 32).astype(np.int64),
        columns=columns,
        units={name: unit for name, (unit, _) in counters.items()},
        warnings=tuple(label + warning for warning in warnings),
    )


def _in_order(workload: Workload, process: int) -> Workload:
    ordered = workload.take(np.argsort(workload.dispatch, kind="stable"))
    return structs.replace(ordered, process=ordered.process + process)


def _gpu(paths: list[Path], workload: Workload) -> Gpu:
    device = int(workload.device[0])
    chip = ascend_files.chip(paths[0], device)
    if chip is None:
        tables = Tables()
        try:
            tables.read(paths[0], None)
        except UsageError:
            return workload.gpu
        chip = tables.chip(device)
    return npu(chip.units, chip.clock_mhz)
