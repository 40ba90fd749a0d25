"""What the roofline and the diagnosis know of each costly kernel."""

import numpy as np
from msgspec import Struct, structs

from kernscope.analysis.counters import choice
from kernscope.analysis.counters.catalog import SPECS
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.analysis.counters.values import Values
from kernscope.model.matching import count_distinct
from kernscope.model.profile import Metric
from kernscope.model.timeline import Mask
from kernscope.model.workload import Workload

_MOST_KERNELS = 100
# The count behind each roof.
_WORK = {
    **{level: f"memory.bytes_transferred_{level}" for level in ("hbm", "l2", "l1")},
    **{spec: f"flops.{spec}" for spec in SPECS},
}
# The bytes that threads' own accesses move, where a sheet has these terms.
_ACCESSES = {"load": "LOAD_BYTES", "store": "STORE_BYTES"}


class Figures(Struct, frozen=True, kw_only=True):
    """`metrics` has those with a value, where launch sizes are weighted by time.

    `rates` are in GB/s or GFLOP/s, by the key of their roof, or `load` and `store`. `mean_us` is a
    launch's time, and `idle_us` the median time for which the device stood idle before one.
    """

    index: int
    name: str
    share: float | None
    launches: int
    mean_us: float | None
    idle_us: float | None
    metrics: dict[str, float]
    rates: dict[str, float]


def figures_of(whole: Workload, keep: Mask) -> list[Figures]:
    """The costliest of the kernels in these rows, by falling time."""
    place, total = choice.places(whole), float(choice.totals(whole).sum())
    places = np.unique(place[whole.kernel[keep]])[:_MOST_KERNELS]
    workload = whole.take(keep & np.isin(place[whole.kernel], places))
    group = np.searchsorted(places, place[workload.kernel])
    sheet = sheet_of(whole.gpu.kind, whole.gpu.architecture)
    values = Values(workload, group)

    def column(metric: Metric, formula: str | None = None) -> list[float | None]:
        weighted = metric.rate or metric.category == "launch"
        found = values.of(structs.replace(metric, rate=weighted), formula)
        return [value.avg if (value.avg or 0) >= 0 else None for value in found]

    metrics = {metric.name: column(metric) for metric in sheet.metrics(panels=False)}
    rate = Metric(name="", title="", unit="", category="")
    rates = {
        key: column(rate, f"({sheet.formulas[name]}) / T")
        for key, name in _WORK.items()
        if name in sheet.formulas
    } | {key: column(rate, f"{term} / T") for key, term in _ACCESSES.items() if term in sheet.terms}
    times, duration, idle = choice.totals(workload), *map(workload.column, ("duration", "idle"))
    found = []
    for at, index in enumerate(places.tolist()):
        rows = group == at
        kernel, timed = workload.kernel[rows][0], rows & ~np.isnan(duration)
        gaps = idle[rows & ~np.isnan(idle)]
        found.append(
            Figures(
                index=index,
                name=workload.names[kernel],
                share=float(times[kernel]) / total if total else None,
                launches=count_distinct(workload.dispatch[timed]),
                mean_us=float(duration[timed].mean()) / 1000 if timed.any() else None,
                idle_us=float(np.median(gaps)) / 1000 if len(gaps) else None,
                metrics=_known(metrics, at),
                rates=_known(rates, at),
            )
        )
    return found


def _known(columns: dict[str, list[float | None]], at: int) -> dict[str, float]:
    return {name: value for name, column in columns.items() if (value := column[at]) is not None}
