"""A workload as a result: its kernels or dispatches with their metrics."""

import itertools
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from kernscope.analysis.counters import choice, sampling
from kernscope.analysis.counters.values import Values
from kernscope.model.matching import count_distinct
from kernscope.model.profile import Durations, KernelProfile, Metric, ProfileResult
from kernscope.model.timeline import Floats, Ints, Mask
from kernscope.model.words import first_few
from kernscope.model.workload import Workload

MOST_DISPATCHES = 5000


def summarize(
    whole: Workload,
    metrics: Sequence[Metric],
    *,
    keep: Mask | None = None,
    aggregate: bool = True,
    top: int | None = None,
) -> ProfileResult:
    """The rows in `keep`, by kernel or by dispatch; `top` keeps those of the longest mean time."""
    workload = whole if keep is None else whole.take(keep)
    warnings = list(whole.warnings)
    dispatches = count_distinct(workload.dispatch[~workload.samples()])
    if not aggregate and min(top or dispatches, dispatches) > MOST_DISPATCHES:
        aggregate = True
        warnings.append(
            f"{dispatches:,} dispatches are grouped by kernel; --dispatch or --top picks some"
        )
    metrics = [
        structs.replace(metric, unit=whole.units.get(metric.name, metric.unit))
        for metric in metrics
    ]
    overall = Values(workload)
    return ProfileResult(
        gpu=whole.gpu,
        source=whole.source,
        command=whole.command,
        total_kernels=count_distinct(workload.kernel),
        total_dispatches=dispatches,
        kernels=_profiles(whole, workload, metrics, aggregate, top),
        metrics={metric.name: metric for metric in metrics},
        overall={metric.name: value for metric in metrics for value in overall.of(metric)},
        roofs=whole.roofs,
        warnings=(*warnings, *_left_out(overall, workload), *sampling.untypical(workload)),
    )


def _left_out(values: Values, workload: Workload) -> list[str]:
    names = list(values.evaluator.left_out)
    if not names or not workload.counters():
        return []
    return [f"not recorded, and counted as 0: {first_few(names, 3)}"]


def _profiles(
    whole: Workload, workload: Workload, metrics: Sequence[Metric], aggregate: bool, top: int | None
) -> tuple[KernelProfile, ...]:
    place, all_time = choice.places(whole), float(choice.totals(whole).sum())
    # Replayed samples come from another run than the times, so they match no one dispatch.
    merged = aggregate | np.isin(workload.kernel, workload.kernel[workload.samples()])
    key = np.where(merged, place[workload.kernel] - len(place), workload.dispatch)
    group = np.unique(key, return_inverse=True)[1]
    if top is not None:
        group = _by_falling_mean(workload, group)[group]
        workload, merged, group = (
            workload.take(group < top),
            merged[group < top],
            group[group < top],
        )
    values = Values(workload, group)
    columns = {metric.name: values.of(metric) for metric in metrics}
    order = np.argsort(group, kind="stable")
    several = count_distinct(whole.process) > 1
    # A group's samples stand in for its launches only if it has no others.
    launched = ~workload.samples()
    order = order[(launched | (np.bincount(group, launched) == 0)[group])[order]]
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    grids = _shapes(workload, "grid", "blocks", order, starts)
    blocks = _shapes(workload, "block", "threads", order, starts)
    duration, dispatch = workload.column("duration")[order] / 1000, workload.dispatch[order]
    profiles = []
    for at, (start, end) in enumerate(itertools.pairwise([*starts.tolist(), len(order)])):
        first, times = order[start], _durations(duration[start:end])
        calls = count_distinct(dispatch[start:end]) if end - start > 1 else 1
        total = times.avg * calls if times else None
        profiles.append(
            KernelProfile(
                index=int(place[workload.kernel[first]]),
                name=workload.names[workload.kernel[first]],
                dispatch=None if merged[first] else int(workload.dispatch[first]),
                process=int(workload.process[first]) if several and not merged[first] else None,
                dispatch_count=calls,
                duration_us=times,
                total_us=total,
                share=total * 1000 / all_time if total is not None and all_time else None,
                grid=grids[at],
                block=blocks[at],
                metrics={name: column[at] for name, column in columns.items()},
            )
        )
    return tuple(profiles)


def _by_falling_mean(workload: Workload, group: Ints) -> Ints:
    duration = workload.column("duration")
    timed = ~np.isnan(duration)
    mean = np.bincount(group, np.where(timed, duration, 0)) / np.bincount(group, timed).clip(1)
    return np.argsort(np.argsort(-mean, kind="stable"))


def _durations(duration: Floats) -> Durations | None:
    times = np.sort(duration[~np.isnan(duration)])
    if not (count := len(times)):
        return None
    least, low, high, most = times[[0, (count - 1) // 2, count // 2, -1]].tolist()
    mean = float(times.sum()) / count
    return Durations(min=least, max=most, avg=mean, median=(low + high) / 2, count=count)


def _shapes(
    workload: Workload, stem: str, size: str, order: Ints, starts: Ints
) -> list[tuple[int, ...] | None]:
    """For each group the three sides, or else their product, if its rows agree on it."""
    shapes: list[tuple[int, ...] | None] = [None] * len(starts)
    for names in ([size], [f"{stem}_{axis}" for axis in "xyz"]):
        table = np.stack([workload.column(name)[order] for name in names], axis=1)
        agreed = np.minimum.reduceat(table, starts) == np.maximum.reduceat(table, starts)
        firsts, agreed = table[starts].tolist(), agreed.all(axis=1).tolist()
        for at in np.flatnonzero(~np.isnan(table[starts]).any(axis=1)).tolist():
            shapes[at] = tuple(map(int, firsts[at])) if agreed[at] else None
    return shapes
