"""Sampled call stacks as a flame chart, a call tree, and a list of the hottest functions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kernscope.analysis.traces.columns import groups
from kernscope.formats.traces.builder import NO_ARGUMENTS, Columns, Numbering
from kernscope.formats.tracing.records import FORMAT
from kernscope.model.call_tree import CallRow
from kernscope.model.recording import SAMPLE
from kernscope.model.samples import Function, SampledFunction, Samples, StackReport
from kernscope.model.timeline import NONE, Ints, Kind, Lane, Timeline

ROOT = "(sampled CPU time)"
_Z = 1.96
# A sample joins the one before it if the thread was off the CPU for less than this of its length.
_SMALL_GAP = 0.1
# Of the CPU time. A shared core moves a share by up to about as much.
_MOST_TURNS = 0.05


class _Paths:
    """The frames without their lines. `of_sample` is each sample's innermost path."""

    def __init__(self, samples: Samples) -> None:
        paths: Numbering[tuple[int, Function]] = Numbering()
        of_frame = {NONE: NONE}
        for place, (caller, function, _) in enumerate(samples.frames):
            of_frame[place] = paths[of_frame[caller], function]
        self.callers = [caller for caller, _ in paths]
        self.labels = [function.label() for _, function in paths]
        self.of_sample: Ints = np.array(list(of_frame.values())[1:], np.int64)[samples.frame]

    def levels(self, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
        """From the innermost depth out: which of these samples reach it, and their paths there."""
        depths = {NONE: -1}
        for path, caller in enumerate(self.callers):
            depths[path] = depths[caller] + 1
        callers, paths = np.array(self.callers), self.of_sample[rows]
        depth = np.array(list(depths.values())[1:])[paths]
        for level in range(int(depth.max(initial=-1)), -1, -1):
            deep = np.flatnonzero(depth >= level)
            yield rows[deep], paths[deep]
            paths[deep] = callers[paths[deep]]


def timeline(samples: Samples) -> Timeline:
    """A sample is as long as its CPU time, so time off the CPU is a gap. Callers come first."""
    paths, end = _Paths(samples), samples.time
    threads, lane = np.unique(samples.thread, return_inverse=True)
    start, before = end - samples.cpu_ns, np.roll(end, 1)
    joins = (np.diff(lane, prepend=NONE) == 0) & (start - before < _SMALL_GAP * samples.cpu_ns)
    start = np.where(joins, before, start)
    names: Numbering[str] = Numbering()
    name_of = names.of(paths.labels)
    blocks = []
    for rows, path in paths.levels(np.arange(len(end))):
        same = (np.diff(rows, prepend=NONE) == 1) & (np.diff(path, prepend=NONE) == 0)
        firsts = np.flatnonzero(~(same & joins[rows]))
        first, last = rows[firsts], rows[np.append(firsts[1:], len(rows)) - 1]
        blocks.append(
            {
                "kind": np.full(len(first), Kind.FRAME),
                "category": np.zeros(len(first), np.int32),
                "name": name_of[path[firsts]],
                "lane": lane[first],
                "start": start[first],
                "end": end[last],
            }
        )
    columns = Columns()
    for block in reversed(blocks):
        columns.extend(block)
    return Timeline(
        source=samples.source,
        format=FORMAT,
        events=columns.events(),
        categories=[SAMPLE],
        names=list(names),
        lanes=[Lane(samples.pid, thread) for thread in threads.tolist()],
        arguments=[NO_ARGUMENTS],
        rank=samples.rank,
        extent=(samples.start, samples.end),
    )


def tree(samples: Samples, rank: int | None, threads: Sequence[int]) -> list[CallRow]:
    """Each thread's rows are under one named ROOT. `calls` counts samples, the costliest first."""
    paths = _Paths(samples)
    places = Numbering({thread: place for place, thread in enumerate(threads)})
    found = []
    for thread in sorted(np.unique(samples.thread).tolist(), key=places.__getitem__):
        rows = np.flatnonzero(samples.thread == thread)
        inside = {NONE: samples.cpu_ns[rows] / 1e3}
        for deep, there in paths.levels(rows):
            inside |= {path: samples.cpu_ns[deep[own]] / 1e3 for path, own in groups(there)}
        totals = {path: float(us.sum()) for path, us in inside.items()}
        own = np.bincount(paths.of_sample[rows], inside[NONE], len(paths.callers))
        called = defaultdict(list)
        for path in sorted(totals.keys() - {NONE}, key=totals.__getitem__):
            called[paths.callers[path]].append(path)
        waiting = [(NONE, 0)]
        while waiting:
            path, depth = waiting.pop()
            us = inside[path]
            row = CallRow(
                name=ROOT if path == NONE else paths.labels[path],
                kind="sample",
                rank=rank,
                thread=places[thread],
                depth=depth,
                calls=len(us),
                total_us=totals[path],
                self_us=0.0 if path == NONE else float(own[path]),
                min_us=float(us.min()),
                max_us=float(us.max()),
                std_us=float(us.std(ddof=1)) if len(us) > 1 else 0.0,
            )
            found.append(row)
            waiting += ((inner, depth + 1) for inner in called[path])
    return found


class _Tally:
    def __init__(self) -> None:
        self.self_samples = self.total_samples = self.self_ns = self.total_ns = 0
        self.lines: Counter[int] = Counter()


def hottest(all: Sequence[Samples], top: int, preempted: bool = False) -> StackReport:
    """A function that is on a stack several times counts once in that sample.

    The gaps between samples are taken for sleep, unless the program was often `preempted`.
    """
    tallies: dict[Function, _Tally] = defaultdict(_Tally)
    for samples in all:
        _add(samples, tallies)
    weights = np.concatenate([np.zeros(0), *(samples.cpu_ns for samples in all)])
    cpu_ns = float(weights.sum())
    # Samples of unequal weight say as much as this many equal ones.
    effective = cpu_ns**2 / float((weights**2).sum() or 1)
    shared_core = preempted and sum(map(_turns_ns, all)) > _MOST_TURNS * cpu_ns
    rows = [
        _row(function, tally, cpu_ns, None if shared_core else effective)
        for function, tally in tallies.items()
    ]
    by_self = sorted((row for row in rows if row.self_samples), key=lambda row: -row.self_us)
    main_ns = sum(int(s.cpu_ns[s.thread == s.pid].sum()) for s in all)
    return StackReport(
        processes=len(all),
        threads=sum(len(np.unique(samples.thread)) for samples in all),
        samples=len(weights),
        cpu_us=cpu_ns / 1e3,
        main_on_cpu_share=main_ns / (sum(s.end - s.start for s in all) or 1),
        cost_us=sum(samples.cost_ns for samples in all) / 1e3,
        shared_core=shared_core,
        function_count=len(rows),
        functions=tuple(by_self[:top]),
        callers=tuple(_callers(rows)[:top]),
    )


def _turns_ns(samples: Samples) -> int:
    """The CPU time that alternated with time off the CPU. A long gap spoils only one sample."""
    cpu_ns = samples.cpu_ns[1:]
    gaps = np.clip(np.diff(samples.time) - cpu_ns, 0, cpu_ns)
    return int(gaps[np.diff(samples.thread) == 0].sum()) - samples.cost_ns


def _add(samples: Samples, tallies: dict[Function, _Tally]) -> None:
    counts, weights = np.bincount(samples.frame), np.bincount(samples.frame, samples.cpu_ns)
    for frame in np.flatnonzero(counts).tolist():
        count, ns = int(counts[frame]), int(weights[frame])
        tally = tallies[samples.frames[frame].function]
        tally.self_samples += count
        tally.self_ns += ns
        lines: dict[Function, int] = {}
        while frame != NONE:
            frame, function, line = samples.frames[frame]
            lines.setdefault(function, line)
        for function, line in lines.items():
            tally = tallies[function]
            tally.total_samples += count
            tally.total_ns += ns
            tally.lines[line] += ns


def _row(
    function: Function, tally: _Tally, cpu_ns: float, effective: float | None
) -> SampledFunction:
    share = tally.self_ns / cpu_ns
    return SampledFunction(
        name=function.name,
        file=function.file,
        line=None if function.first_line is None else tally.lines.most_common(1)[0][0],
        self_samples=tally.self_samples,
        total_samples=tally.total_samples,
        self_us=tally.self_ns / 1e3,
        total_us=tally.total_ns / 1e3,
        self_share=share,
        total_share=tally.total_ns / cpu_ns,
        self_margin=None if effective is None else _margin(share, effective),
    )


def _margin(share: float, samples: float) -> float:
    """To the farther end of Wilson's interval."""
    extra = _Z**2 / samples
    half = _Z * math.sqrt(max(share * (1 - share), 0) / samples + extra / samples / 4)
    return (half + extra * abs(0.5 - share)) / (1 + extra)


def _callers(rows: list[SampledFunction]) -> list[SampledFunction]:
    """Of functions that were always on the stack together, one stands for all.

    It is the innermost, or Python's innermost. Where there is Python, its functions come first.
    """
    kept: dict[tuple[int, float, bool], SampledFunction] = {}
    for row in rows:
        if row.total_samples > row.self_samples:
            kept.setdefault((row.total_samples, row.total_us, row.line is None), row)
    return sorted(kept.values(), key=lambda row: (row.line is None, -row.total_us))
