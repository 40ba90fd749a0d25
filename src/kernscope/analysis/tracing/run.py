"""Everything that a launch recorded, read from its folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, field, structs

from kernscope.analysis.tracing import devices, trees
from kernscope.analysis.tracing import series as device_series
from kernscope.analysis.tracing.mpi import MpiAnalysis, analyze
from kernscope.formats.tracing import gpu, mpi, process, run_folder, samples, series
from kernscope.formats.tracing.records import SUFFIX, Records, Stream
from kernscope.formats.tracing.run_folder import Manifest
from kernscope.model.call_tree import CallRow
from kernscope.model.errors import UsageError
from kernscope.model.mpi import MpiLog
from kernscope.model.recording import Process, Series
from kernscope.model.samples import Samples
from kernscope.model.timeline import Timeline

_DROPPED = {
    Stream.PATHS: "uncounted_calls",
    Stream.CALLS: "function_calls",
    Stream.LONG_CALLS: "function_calls",
    Stream.RANGES: "ranges",
    Stream.GPU_CALLS: "gpu_calls",
    Stream.GPU_WORK: "gpu_work",
    Stream.SAMPLES: "samples",
    Stream.FRAMES: "stack_frames",
    Stream.MPI_CALLS: "mpi_calls",
    Stream.MPI_MESSAGES: "mpi_messages",
    Stream.MPI_COLLECTIVES: "mpi_collectives",
}


class Traced(Struct, frozen=True, kw_only=True):
    """`tree` is the process's, with its ranges and GPU calls."""

    process: Process
    manifest: Manifest
    tree: Sequence[CallRow] = ()
    gpus: devices.Identities = {}
    mpi: MpiLog | None = None
    samples: Samples | None = None


class Run(Struct, frozen=True, kw_only=True):
    """`series` are by host. `dropped` counts what found no room, by what it was."""

    manifests: Sequence[Manifest]
    traced: list[Traced] = []
    series: dict[str, list[Series]] = {}
    dropped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = []


def read(records: Path, manifests: Sequence[Manifest]) -> Run:
    """What those ranks recorded, and the tracks of their hosts."""
    run = Run(manifests=manifests)
    tracks = series.read(records, run.warnings)
    for host in dict.fromkeys(each.host for each in manifests):
        own = [each for each in manifests if each.host == host]
        since = min(max(each.window()[0], each.start) for each in own)
        until = max(min(each.window()[1], each.end) for each in own)
        run.series[host] = [device_series.between(s, since, until) for s in tracks.get(host, [])]
    for manifest in manifests:
        run.warnings.extend(manifest.warnings)
        _add_rank(run, run_folder.of_rank(records, manifest.rank), manifest)
    run.traced.sort(key=lambda each: (each.process.rank is not None, each.process.rank))
    return run


def analyzed(traced: Sequence[Traced]) -> MpiAnalysis:
    return analyze([each.process for each in traced], [each.mpi for each in traced])


def _add_rank(run: Run, folder: Path, manifest: Manifest) -> None:
    vendor = device_series.of_vendor(
        folder / run_folder.VENDOR, manifest.wall_ns, manifest.window()
    )
    run.series[manifest.host] += vendor.series
    run.warnings.extend(vendor.warnings)
    timelines = dict(vendor.timelines)
    files = sorted(_opened(folder, run.warnings), key=lambda records: records.start)
    # As with torchrun under srun: the inner launcher's ranks are the ones that count.
    nested = any(each.world_size not in (None, manifest.world_size) for each in files)
    last_of = {(each.host, each.pid): each for each in files}
    for records in files:
        if nested and records.world_size == manifest.world_size:
            records.rank = records.world_size = None
        is_last = last_of[records.host, records.pid] is records
        ours = is_last and (records.host, records.pid) == (manifest.host, manifest.pid)
        log, sampled = mpi.read(records), samples.read(records)
        found = process.read(
            records,
            log.timeline if log else None,
            vendor=timelines.pop(records.pid, None) if is_last else None,
            sampled=np.unique(sampled.thread).tolist() if sampled else (),
            seen_until=manifest.last_seen.get(records.path.name, manifest.end if ours else 0),
        )
        run.warnings.extend([*records.notes(), *(sampled.warnings if sampled else ())])
        if records.cut_short:
            run.warnings.append(f"{records.path} is cut short, and some of its events are missing")
        for stream, count in records.dropped.items():
            run.dropped[_DROPPED.get(stream, "names")] += count
        if len(found.timeline.events) or sampled or any(row.depth for row in found.tree):
            _add(
                run,
                Traced(
                    process=found,
                    manifest=manifest,
                    mpi=log,
                    samples=sampled,
                    gpus=gpu.identities(records),
                ),
            )
    for pid, timeline in timelines.items():
        if len(timeline.events):
            _add(run, Traced(process=_of_vendor(timeline, pid, manifest), manifest=manifest))


def _opened(folder: Path, warnings: list[str]) -> Iterator[Records]:
    for path in folder.glob(f"*{SUFFIX}"):
        try:
            yield Records(path)
        except UsageError as error:
            warnings.append(f"{error}: skipped")


def _of_vendor(timeline: Timeline, pid: int, manifest: Manifest) -> Process:
    timeline = structs.replace(
        timeline, rank=manifest.rank, world_size=manifest.world_size, base_ns=manifest.wall_ns
    )
    name = Path(manifest.command[0]).name
    return process.of_timeline(timeline, manifest.host, pid if pid > 0 else manifest.pid, name)


def _add(run: Run, traced: Traced) -> None:
    timeline = devices.after_launches(traced.process.timeline)
    run.warnings.extend(timeline.warnings)
    changed = structs.replace(traced.process, timeline=timeline)
    run.traced.append(structs.replace(traced, process=changed, tree=trees.grafted(changed)))
