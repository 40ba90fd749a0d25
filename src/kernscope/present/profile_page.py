"""Pages of counters' figures. They run to thousands of lines, too many for rich's tables."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from kernscope.analysis.counters.catalog import HEADINGS
from kernscope.model.profile import Metric
from kernscope.model.words import counted as counted
from kernscope.present.sections import cut
from kernscope.present.text import plain

M = TypeVar("M", bound=Metric)

_UNLIMITED = 10_000
_LEAST_LABEL = 20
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


class Page:
    """Lines with a style each, no wider than `width` where that can be helped."""

    def __init__(self, width: int = _UNLIMITED) -> None:
        self.width = width
        self._lines: list[Text] = []

    def line(self, words: str = "", style: str = "") -> None:
        self._lines.append(plain(words.rstrip(), style))

    def title(self, words: str) -> None:
        if self._lines:
            self.line()
        self.prose(words, style="bold")

    def fitted(self, words: str) -> str:
        return cut(words, max(self.width, 2 * _LEAST_LABEL))

    def prose(self, words: str, indent: int = 0, style: str = "") -> None:
        first, rest = " " * indent, " " * (indent + 2)
        width = max(self.width, _LEAST_LABEL + indent)
        for line in textwrap.wrap(
            words, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
        ):
            self.line(line, style)

    def table(self, rows: Sequence[Sequence[str]], sides: str, *, label: int = 0) -> None:
        """`sides` has < or > for each column. Column `label` is cut to fit.

        The first row names the columns, and empty ones are left out.
        """
        kept = [at for at in range(len(sides)) if any(row[at] for row in rows[1:])]
        widths = {at: max(len(row[at]) for row in rows) for at in kept}
        if label in widths:
            excess = sum(widths.values()) + 2 * len(kept) - self.width
            widths[label] = min(widths[label], max(widths[label] - excess, _LEAST_LABEL))
        for number, row in enumerate(rows):
            cells = (f"{cut(row[at], widths[at]):{sides[at]}{widths[at]}}" for at in kept)
            self.line("  " + "  ".join(cells), "" if number else "cyan")

    def show(self, console: Console) -> None:
        if console.is_terminal:
            console.print(Text("\n").join(self._lines))
        else:
            console.file.write(str(self))

    def __str__(self) -> str:
        return "".join(f"{line.plain}\n" for line in self._lines)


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
