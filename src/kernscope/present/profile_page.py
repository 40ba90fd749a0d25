"""Metrics' headings, labels, figures and units."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from kernscope.analysis.counters.catalog import HEADINGS
from kernscope.model.profile import Metric

M = TypeVar("M", bound=Metric)

_FEW_PANELS = 40
_UNITS = {
    "percent": "%",
    "pct": "%",
    "flops": "FLOP",
    "ops": "OP",
    "flops/byte": "FLOP/byte",
    "conflicts per access": "per access",
    "conflicts/access": "per access",
    "cycles per kernel": "cycles",
}
_SCALED = {"bytes": "B", "byte": "B", "flops": "FLOP", "ops": "OP"}
_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


def by_heading(metrics: Iterable[M]) -> dict[str, list[M]]:
    """The catalog's headings in their order, then a vendor's own, then the raw counters."""
    groups: dict[str, list[M]] = {key: [] for key in HEADINGS if key != "counter"}
    for metric in sorted(metrics, key=lambda metric: metric.category == "counter"):
        groups.setdefault(metric.category, []).append(metric)
    return {HEADINGS.get(key, key): group for key, group in groups.items() if group}


def crowding_panels(metrics: Mapping[str, Metric]) -> set[str]:
    """rocprof-compute's rows, if they are too many to repeat beside each kernel's own metrics."""
    panels = {name for name, metric in metrics.items() if metric.id}
    return panels if _FEW_PANELS < len(panels) < len(metrics) else set()


def label_of(metric: Metric) -> str:
    return f"{metric.id} {metric.title}" if metric.id else metric.title


def figure(value: float) -> str:
    """Whole numbers in full, and others to three or four digits."""
    if not math.isfinite(value):
        return "-"
    if abs(value) >= 999.95 or value == round(value):
        return f"{value + 0:,.0f}"
    return f"{value:.{1 if abs(value) >= 99.995 else 2}f}" if abs(value) >= 1 else f"{value:.3g}"


def scale_of(metric: Metric, value: float) -> tuple[float, str]:
    """The divisor and the unit that suit a value. Launches, counters and panels stay exact."""
    unit = metric.unit.lower()
    exact = metric.id or metric.category in ("launch", "counter")
    if unit in _SCALED and not exact and abs(value) >= 1e4:
        step = min(int(math.log10(abs(value)) // 3), len(_PREFIXES) - 1)
        return 1000**step, _PREFIXES[step] + _SCALED[unit]
    return 1, _UNITS.get(
        unit, unit if re.fullmatch(r"[A-Z][a-z]{2}.*", metric.unit) else metric.unit
    )


def listed(words: Sequence[str], most: int) -> str:
    more = f" and {len(words) - most} more" if len(words) > most + 1 else ""
    comma = "; " if any("," in word for word in words) else ", "
    return comma.join(words[:most] if more else words) + more
