"""Joining the runs of a program, each of which recorded some of the counters."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from kernscope.analysis.counters import choice
from kernscope.analysis.kernel_names import short_name
from kernscope.model.matching import SAME_WORK, TIME_FACTOR, TIME_SLACK_NS, at_rows, beyond, matched
from kernscope.model.timeline import NONE, Floats, Mask
from kernscope.model.workload import Workload

# Times that are joined are still named from this gap on, in a kernel with this share of the time.
_DOUBTED_FACTOR, _DOUBTED_SLACK_NS, _DOUBTED_SHARE = 1.15, 5_000, 0.01


def join(
    timed: Workload, passes: Sequence[Workload], witnesses: Sequence[str] = ()
) -> tuple[Workload, dict[str, str]]:
    """`timed` with the passes' counters, and how the kernels that get none differed between runs.

    A pass lists every launch of the kernels that it counted. Its `duration`, if it has one, must be
    near the timed run's. Its `T` and its `witnesses` must agree with those of the other passes.
    """
    unlike: dict[str, str] = {}
    columns: dict[str, Floats] = {}
    counted_times = []

    def differ(rows: Mask, how: str) -> None:
        for kernel in np.unique(timed.kernel[rows]):
            unlike.setdefault(timed.names[kernel], how)

    for run in passes:
        rows = matched(timed, run)
        extra = np.setdiff1d(np.arange(len(run)), rows)
        surplus = {run.names[kernel] for kernel in np.unique(run.kernel[extra])}
        differ(
            timed.rows_of(surplus) | (rows == NONE), "its launches differed in number or in grid"
        )
        clock = "T" if "T" in run.columns else "duration"
        ours, theirs = columns.get(clock, timed.column(clock)), at_rows(run.column(clock), rows)
        if clock == "duration":
            counted_times.append(theirs)
        gap = beyond(ours, theirs, TIME_FACTOR) - TIME_SLACK_NS
        differ(_much(timed, gap, ours), "its times differed")
        for name in (name for name in run.columns if name not in timed.columns):
            values = at_rows(run.columns[name], rows)
            if name in witnesses and name in columns:
                gap = np.abs(values - columns[name])
                differ(_much(timed, gap, columns[name]), f"its {name} differed")
            columns.setdefault(name, values)
    dropped = timed.rows_of(unlike)
    columns = {name: np.where(dropped, np.nan, values) for name, values in columns.items()}
    warnings = [text for run in (timed, *passes) for text in run.warnings]
    joined = structs.replace(
        timed,
        columns=timed.columns | columns,
        units=timed.units | {name: unit for run in passes for name, unit in run.units.items()},
        warnings=tuple(dict.fromkeys([*warnings, *_doubts(timed, counted_times, ~dropped)])),
    )
    return joined, unlike


def _doubts(timed: Workload, counted_times: Sequence[Floats], joined: Mask) -> list[str]:
    """The timed run has no witness, so only its times can show that it did other work."""
    if not counted_times:
        return []
    counted, duration = np.fmin.reduce(counted_times), timed.column("duration")
    rows = joined & ~np.isnan(counted + duration)
    ours, theirs, launches = (
        np.bincount(timed.kernel[rows], values[rows], len(timed.names))
        for values in (duration, counted, np.ones(len(timed)))
    )
    gap = beyond(ours, theirs, _DOUBTED_FACTOR)
    totals = choice.totals(timed)
    odd = np.flatnonzero(
        (gap > _DOUBTED_SLACK_NS * launches) & (totals >= _DOUBTED_SHARE * totals.sum())
    )
    if not len(odd):
        return []
    worst = odd[np.argmax(totals[odd])]
    others = f", and {len(odd) - 1} more kernels differ too" if len(odd) > 1 else ""
    return [
        f"{short_name(timed.names[worst])} took {theirs[worst] / ours[worst]:.2f} times as long "
        f"when counted as when timed{others}; if its work differed, and not just the caches or "
        "what ran beside it, its rates are off by that factor"
    ]


def _much(timed: Workload, gap: Floats, size: Floats) -> Mask:
    """The rows of the kernels whose gaps add up to a telling share of their size."""
    known = ~np.isnan(gap)
    gaps = np.bincount(timed.kernel, np.where(known, gap.clip(0), 0))
    sizes = np.bincount(timed.kernel, np.where(known, size, 0))
    return np.asarray((gaps > SAME_WORK * sizes)[timed.kernel])
