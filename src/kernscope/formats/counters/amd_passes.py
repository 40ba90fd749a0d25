"""Joining the files of an AMD recording, each of which has some columns of the same launches."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from kernscope.model.matching import SAME_WORK, TIME_FACTOR, TIME_SLACK_NS, at_rows, beyond, matched
from kernscope.model.timeline import NONE, Floats, Ints, Mask
from kernscope.model.words import first_few
from kernscope.model.workload import Workload

_WORK = ("SQ_INSTS", "SQ_INSTS_VALU", "SQ_WAVES")


def with_columns(base: Workload, other: Workload, names: Sequence[str]) -> Workload:
    """`base` with those of these columns of `other` that it lacks, where the launches agree."""
    rows = matched(base, other)
    rows[_launched_otherwise(base, other, rows)] = NONE
    found = {name: at_rows(other.column(name), rows) for name in names if name in other.columns}
    return structs.replace(base, columns=base.columns | found | base.columns)


def joined(passes: Sequence[Workload]) -> Workload:
    """One row for each launch, with its mean time. A kernel takes no pass that differs for it."""
    base, *others = sorted(passes, key=len, reverse=True)
    columns, times = dict(base.columns), [base.column("duration")]
    unlike: set[str] = set()
    for other in others:
        rows = matched(base, other)
        differs = _launched_otherwise(base, other, rows)
        differs |= _worked_otherwise(structs.replace(base, columns=columns), other, rows)
        unlike |= {base.names[kernel] for kernel in base.kernel[differs]}
        unlike |= {other.names[kernel] for kernel in other.kernel} - set(base.names)
        rows[differs] = NONE
        times.append(at_rows(other.column("duration"), rows))
        for name in other.counters():
            known = columns.get(name, np.nan)
            columns[name] = np.where(np.isnan(known), at_rows(other.column(name), rows), known)
    with np.errstate(all="ignore"):
        columns["duration"] = np.nansum(times, axis=0) / np.sum(~np.isnan(times), axis=0)
    warnings = [text for run in passes for text in run.warnings]
    if unlike:
        named = first_few([name[:80] for name in sorted(unlike)], 1)
        warnings.append(
            f"the passes differ in the launches, work or times of {named}, so "
            "the counters of the odd passes are left out; make the program repeatable"
        )
    return structs.replace(base, columns=columns, warnings=tuple(warnings))


def _by_kernel(workload: Workload, values: Floats | Mask | None = None) -> Floats:
    """For each row, the sum over its kernel's rows, or their number."""
    sums = np.bincount(workload.kernel, None if values is None else np.nan_to_num(values))
    return np.asarray(sums[workload.kernel], np.float64)


def _launched_otherwise(base: Workload, other: Workload, rows: Ints) -> Mask:
    """The rows of the kernels that `other` has too, but more or less often, or on other grids."""
    counts = dict(zip(other.names, np.bincount(other.kernel).tolist(), strict=False))
    theirs = np.array([counts.get(name, 0) for name in base.names])[base.kernel]
    unlike = (theirs != _by_kernel(base)) | (_by_kernel(base, rows == NONE) > 0)
    return np.asarray((theirs > 0) & unlike, np.bool_)


def _worked_otherwise(base: Workload, other: Workload, rows: Ints) -> Mask:
    times = np.array([base.column("duration"), at_rows(other.column("duration"), rows)])
    both = np.where(np.isnan(times).any(axis=0), 0, times)
    ours, theirs = (_by_kernel(base, side) for side in both)
    odd = beyond(ours, theirs, TIME_FACTOR) > TIME_SLACK_NS * _by_kernel(base)
    for name in _WORK:
        gap = np.abs(at_rows(other.column(name), rows) - base.column(name))
        odd |= _by_kernel(base, gap) > SAME_WORK * _by_kernel(base, base.column(name))
    return np.asarray(odd, np.bool_)
