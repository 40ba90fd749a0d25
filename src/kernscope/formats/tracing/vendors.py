"""What rocprofv3 or msprof wrote of one rank, on CLOCK_BOOTTIME and with the host's numbers."""

import re
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from kernscope.formats.counters import ascend, rocprofv3
from kernscope.formats.traces import ascend_files, discovery
from kernscope.formats.traces.needs import EVERYTHING
from kernscope.formats.traces.reading import Reading
from kernscope.formats.traces.source import Source
from kernscope.formats.tracing import vendor_request
from kernscope.formats.tracing.vendor_request import LOG, OUTPUT, Request
from kernscope.hardware.devices import read_file
from kernscope.model.errors import UsageError
from kernscope.model.timeline import Ints, Kind, Lane, Timeline
from kernscope.model.workload import Workload
from kernscope.process import children

_TASK_TABLES = ("kernel_details", "op_summary")
# msprof's lanes have ten more bits after the process id.
_LANE_BITS = 10


class Counted(Struct, frozen=True):
    """One process's kernels with their counters, and each row's times."""

    workload: Workload
    start: Ints
    end: Ints


class Found(Struct, frozen=True, kw_only=True):
    """`timelines` are by process id, or by a number below 0. `asked` has each device's counters."""

    timelines: dict[int, Timeline] = {}
    counted: list[Counted] = []
    asked: dict[int, list[str]] = {}
    warnings: list[str] = []


def read(folder: Path, wall_ns: int, window: tuple[int, int]) -> Found:
    """What cannot be read gives a warning. rocprofv3's clock is ours; msprof's counts from 1970."""
    try:
        request = vendor_request.read(folder)
    except UsageError as error:
        return Found(warnings=[f"the devices' work is left out: {error}"])
    if request is None:
        return Found()
    try:
        files = discovery.discover(folder / OUTPUT)
    except UsageError:
        return Found(warnings=[_nothing(folder, request)])
    found, reading = Found(asked=request.counters), Reading(files)
    shift = -wall_ns if request.tool == "msprof" else 0
    for source in files.ranks:
        for timeline in reading.each([source], EVERYTHING, required=False):
            gpus = rocprofv3.gpus_beside(source.path) if request.tool == "rocprofv3" else []
            pid = _process_id(source, request)
            key = pid if pid and pid not in found.timelines else -1 - len(found.timelines)
            timeline = _renumbered(timeline, pid, gpus, request)
            found.timelines[key] = _clipped(timeline, shift, window, request)
            first, last = timeline.extent or (window[0] - shift, window[1] - shift)
            if last + shift < window[0] or first + shift > window[1]:
                found.warnings.append(
                    f"all {len(timeline.events):,} events of {request.tool} in {source.path.name} "
                    "lie outside the window; change --delay or --duration"
                )
            try:
                found.counted.extend(_counted(source, gpus, shift, window, request))
            except UsageError as error:
                found.warnings.append(f"counters are left out: {error}")
    found.warnings.extend([*reading.errors, *reading.warnings])
    return found


def _nothing(folder: Path, request: Request) -> str:
    log = read_file(folder / LOG)
    errors = re.findall(r"(?m)^\[ERROR\].*", log)
    said = children.telling_line(errors[0] if errors else log)
    return (
        f"{request.tool} recorded nothing{f' ({said})' if said else ''}; it writes as a program "
        "exits, so check that this one used the device and was not killed"
    )


def _process_id(source: Source, request: Request) -> int | None:
    if request.tool == "msprof":
        return ascend_files.process_id(source.path)
    named = re.match(r"([0-9]+)_", source.path.name)
    return int(named[1]) if named else None


def _renumbered(timeline: Timeline, pid: int | None, gpus: list[int], request: Request) -> Timeline:
    """rocprofv3 counts CPUs among its devices."""
    on_device = set(np.unique(timeline.events.lane[timeline.device_rows()]).tolist())

    def device(owner: int | str) -> int | str:
        return gpus.index(owner) if isinstance(owner, int) and owner in gpus else owner

    def process(owner: int | str) -> int | str:
        is_coded = request.tool == "msprof" and isinstance(owner, int) and owner != pid
        return int(owner) >> _LANE_BITS if is_coded else owner

    lanes = [
        Lane((device if at in on_device else process)(lane.owner), lane.track)
        for at, lane in enumerate(timeline.lanes)
    ]
    chips = {device(owner): chip for owner, chip in timeline.chips.items()}
    return structs.replace(timeline, lanes=lanes, chips=chips)


def _clipped(timeline: Timeline, shift: int, window: tuple[int, int], request: Request) -> Timeline:
    unwanted = [
        *[Kind.KERNEL, Kind.COLLECTIVE] * (not request.kernels),
        *[Kind.COPY, Kind.FILL] * (not request.copies),
        *[Kind.CALL] * (not request.gpu_calls),
        *[Kind.ANNOTATION, Kind.OTHER] * (not request.ranges),
    ]
    start, end = timeline.events.start + shift, timeline.events.end + shift
    kept = (end >= window[0]) & (start <= window[1]) & ~np.isin(timeline.events.kind, unwanted)
    events = structs.replace(timeline.events, start=start.clip(*window), end=end.clip(*window))
    events = events.take(kept)
    extent = (int(events.start.min()), int(events.end.max())) if len(events) else None
    return structs.replace(timeline, events=events, extent=extent, rank=None, warnings=())


def _counted(
    source: Source, gpus: list[int], shift: int, window: tuple[int, int], request: Request
) -> list[Counted]:
    tables = [path for path, role in source.files.items() if role in _TASK_TABLES]
    if not any(request.counters.values()):
        return []
    if tables:
        workload, start = ascend.read_process(tables)
    elif source.files[source.path] == "kernel_trace":
        if not gpus:
            raise UsageError(f"no agent_info.csv beside {source.path} says which GPUs it is of")
        workload, starts = rocprofv3.read_process(source.path)
        start = np.nan_to_num(starts).astype(np.int64)
        workload = structs.replace(workload, device=np.searchsorted(gpus, workload.device))
    else:
        return []
    start = start + shift
    end = start + np.nan_to_num(workload.column("duration")).astype(np.int64)
    start, end = start.clip(*window), end.clip(*window)
    kept = start < end
    return [Counted(workload.take(kept), start[kept], end[kept])]
