"""The files that other tools open, made from a launch's records."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import structs

from kernscope.analysis.tracing import stacks, trees
from kernscope.analysis.tracing.mpi import MpiAnalysis
from kernscope.analysis.tracing.run import Run, Traced, analyzed
from kernscope.formats.tracing import folded, perfetto, wall_clock
from kernscope.formats.tracing.run_folder import Manifest
from kernscope.model.call_tree import CallRow
from kernscope.model.recording import Pane
from kernscope.model.timeline import Kind, Timeline
from kernscope.process import files

MERGED = "merged"


def write_each(run: Run, folder: Path) -> list[Path]:
    """The files of each rank, and of each launch's processes that have no rank."""
    groups: dict[tuple[int | None, int | None], list[Traced]] = defaultdict(list)
    for each in run.traced:
        rank = each.process.rank
        groups[rank, each.manifest.rank if rank is None else None].append(each)
    written: list[Path] = []
    for (rank, _), own in groups.items():
        named = functools.partial(_path, folder, own[0].manifest, rank)
        number = own[0].manifest.pid if rank is None else rank
        written += _write_views(run, own, functools.partial(named, number))
        chief = max(own, key=lambda each: (each.mpi is not None, len(each.process.tree)))
        taken = {number}
        for each in own if own[0].manifest.settings.profile else ():
            label: int | str = number if each is chief else each.process.pid
            if each is not chief and label in taken:  # it called exec, or started the chief
                label = f"{label}-{each.process.start}"
            taken.add(each.process.pid)
            written += _write_trees(each, functools.partial(named, label))
    if not groups and any(run.series.values()):
        manifest = run.manifests[0]
        number = manifest.pid if manifest.rank is None else manifest.rank
        written += _write_views(
            run, [], functools.partial(_path, folder, manifest, manifest.rank, number)
        )
    return written


def write_merged(run: Run, folder: Path, analysis: MpiAnalysis) -> list[Path]:
    if len({each.process.rank for each in run.traced}) < 2:
        return []
    named = functools.partial(_path, folder, run.manifests[0], None, MERGED)
    return list(_write_views(run, run.traced, named, analysis))


def pane_of(analysis: MpiAnalysis, traced: Traced, timeline: Timeline) -> Pane:
    """On the common clock, in nanoseconds since 1970."""
    process, events = traced.process, timeline.events
    common = analysis.clocks[process.host].common
    events = structs.replace(events, start=common(events.start), end=common(events.end))
    where = f" on {process.host}" * (len(analysis.clocks) > 1)
    who = f"rank {process.rank}: " * (process.rank is not None)
    return Pane(
        title=f"{who}{process.name} {process.pid}{where}",
        timeline=structs.replace(timeline, events=events),
        threads=process.threads,
    )


def write_timeline(path: Path, run: Run, traced: Sequence[Traced], analysis: MpiAnalysis) -> None:
    hosts = {each.process.host for each in traced} or set(run.series)
    pane = functools.partial(pane_of, analysis)
    panes = [pane(each, each.process.timeline) for each in traced]
    panes += [pane(each, stacks.timeline(each.samples)) for each in traced if each.samples]
    for host, wall_ns in {each.host: each.wall_ns for each in run.manifests}.items():
        if host in hosts and (series := run.series[host]):
            if clock := analysis.clocks.get(host):
                series = [structs.replace(each, times=clock.common(each.times)) for each in series]
            shift = 0 if clock else wall_ns
            panes.append(Pane(title=f"devices of {host}", series=series, shift_ns=shift))
    perfetto.write(path, panes, analysis.arrows)


def _write_views(
    run: Run,
    traced: Sequence[Traced],
    named: Callable[[str], Path],
    analysis: MpiAnalysis | None = None,
) -> Iterator[Path]:
    if run.manifests[0].settings.timeline:
        path = named("perfetto-trace.proto")
        write_timeline(path, run, traced, analysis or analyzed(traced))
        yield path
    if sampled := [each.samples for each in traced if each.samples]:
        yield _write(named("stacks.folded"), folded.text(sampled))


def _write_trees(traced: Traced, named: Callable[[str], Path]) -> Iterator[Path]:
    process = traced.process
    found: dict[tuple[str, str], Sequence[CallRow]] = {
        ("wall_clock.txt", wall_clock.TITLE): traced.tree
    }
    if (process.timeline.events.kind <= Kind.CALL).any():
        found["roctracer.txt", wall_clock.GPU_TITLE] = trees.gpu_tree(process)
    if traced.samples:
        sampled = stacks.tree(traced.samples, process.rank, list(process.threads))
        found["sampling_cpu_clock.txt", wall_clock.SAMPLE_TITLE] = sampled
    for (name, title), rows in found.items():
        flat = traced.manifest.settings.flat_profile
        yield _write(named(name), wall_clock.text(trees.flat(rows) if flat else rows, title))


def _write(path: Path, text: str) -> Path:
    files.write_whole(path, text.encode(errors="replace"))
    return path


def _path(folder: Path, manifest: Manifest, rank: int | None, label: int | str, name: str) -> Path:
    settings, prefix = manifest.settings, manifest.prefix
    stem, _, suffix = name.partition(".")
    bare = not settings.use_pid and label == manifest.pid and rank is None
    return folder / f"{prefix.lstrip('/')}{stem}{f'-{label}' * (not bare)}.{suffix}"
