"""Metrics' values over groups of dispatches."""

import functools
import math

import numpy as np

from kernscope.analysis.counters.formula import Evaluator
from kernscope.analysis.counters.sampling import Sampling
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.model.profile import Metric, MetricValue
from kernscope.model.timeline import Floats, Ints, Mask
from kernscope.model.words import first_few
from kernscope.model.workload import LAUNCH_COLUMNS, Workload

# Counters of separate runs disagree a little, so a value is suspect only beyond this share.
_SLACK = 0.02


class Values:
    """`group` gives each row's group, from 0 and without gaps. By default all rows are one."""

    def __init__(self, workload: Workload, group: Ints | None = None) -> None:
        self._workload = workload
        self._group = np.zeros(len(workload), np.int64) if group is None else group
        self._groups = int(self._group.max(initial=-1)) + 1
        self._order = np.argsort(self._group, kind="stable")
        self._starts = np.searchsorted(self._group[self._order], np.arange(self._groups))
        self._sheet = sheet_of(workload.gpu.kind, workload.gpu.architecture)
        self._sampling = Sampling(workload, self._group)
        self.evaluator = Evaluator(workload, self._sheet.terms, self._group)

    def of(self, metric: Metric, formula: str | None = None) -> list[MetricValue]:
        """The metric in each group, by the device's formula unless another is given."""
        is_counter = metric.category == "counter"
        formula = metric.name if is_counter else formula or self._sheet.formulas.get(metric.name)
        if formula is None:
            return [_without(metric, self._sheet.why_not(metric.name))] * self._groups
        if is_counter and formula not in self._workload.columns:
            return [_without(metric, self._unrecorded([formula]))] * self._groups
        left_out = dict(self.evaluator.left_out)
        above, below = self.evaluator.sides(formula)
        if np.isnan(above).all():
            missing = [] if is_counter else self.evaluator.missing(formula)
            self.evaluator.left_out = left_out
            return [_without(metric, self._unrecorded(missing))] * self._groups
        with np.errstate(all="ignore"):
            recorded = ~np.isnan(above if below is None else above + below)
            weights = self._sampling.weights(recorded)
            recorded &= weights > 0
            each = above if below is None else above / np.where(below != 0, below, np.nan)
            known = recorded & ~np.isnan(each)
            avg = mean = self._sum(weights * each, known) / self._sum(weights, known)
            if metric.rate:
                if below is None:
                    below = np.nan_to_num(self.evaluator.values("T"), nan=1)
                    above = above * below
                avg = self._sum(weights * above, recorded) / self._sum(weights * below, recorded)
            else:
                recorded = known
        each = np.where(known, each, np.nan)[self._order]
        low, high = np.fmin.reduceat(each, self._starts), np.fmax.reduceat(each, self._starts)
        if not recorded.any():
            self.evaluator.left_out = left_out
        has_record = self._sum(recorded, recorded) > 0
        absent = self._absences(metric, formula, ~has_record)
        idle = _without(metric, "the kernel did none of this work")
        peak = self._peak(metric)
        limit = peak or (100 if metric.unit in ("Percent", "%") else math.inf)
        columns = (low, high, avg, mean, self._sum(known, known))
        return [
            MetricValue(
                min=least,
                max=most,
                avg=weighted,
                mean=plain,
                count=int(count),
                unit=metric.unit,
                peak=peak,
                pct_of_peak=100 * weighted / peak if peak else None,
                id=metric.id,
                suspect=weighted < 0 or weighted > limit * (1 + _SLACK),
            )
            if count and math.isfinite(weighted)
            else absent.get(at, idle)
            for at, (least, most, weighted, plain, count) in enumerate(
                zip(*(column.tolist() for column in columns), strict=True)
            )
        ]

    def _absences(self, metric: Metric, formula: str, groups: Mask) -> dict[int, MetricValue]:
        """For each of these groups, why it has no value."""
        if not groups.any():
            return {}
        absent = dict.fromkeys(
            np.flatnonzero(groups).tolist(), _without(metric, self._unrecorded([]))
        )
        rows = groups[self._group] & (self._counted | groups.all())
        if rows.any():
            lacking = Evaluator(self._workload.take(rows), self._sheet.terms, self._group[rows])
            missing = [formula] if metric.category == "counter" else lacking.missing(formula)
            why = _without(metric, self._unrecorded(missing))
            absent |= dict.fromkeys(np.unique(self._group[rows]).tolist(), why)
        return absent

    @functools.cached_property
    def _counted(self) -> Mask:
        return self._workload.counted()

    def _sum(self, values: Floats | Mask, where: Mask) -> Floats:
        kept = values if where.all() else np.where(where, values, 0)
        return np.asarray(np.add.reduceat(kept[self._order], self._starts, dtype=np.float64))

    def _peak(self, metric: Metric) -> float | None:
        formula = self._sheet.peaks.get(metric.name)
        peak = float(self.evaluator.values(formula)[0]) if formula and self._groups else math.nan
        return peak if peak > 0 else None

    def _unrecorded(self, missing: list[str]) -> str:
        facts = [self._sheet.facts[name] for name in missing if name in self._sheet.facts]
        if facts and len(facts) == len(missing):
            return f"the recording does not give {facts[0]}"
        names = [name for name in missing if name not in self._sheet.facts]
        if self._workload.uncounted and not (names and set(names) <= set(LAUNCH_COLUMNS)):
            return self._workload.uncounted
        if not names:
            return "no counters were recorded for this launch"
        return f"not recorded: {first_few(names, 2)}"


def _without(metric: Metric, reason: str) -> MetricValue:
    return MetricValue(unit=metric.unit, id=metric.id, reason=reason)
