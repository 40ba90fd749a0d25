"""Figures, names and tables as a terminal shows them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernscope.analysis.kernel_names import short_name as short_name
from kernscope.model.device import Device
from kernscope.model.environment import Place
from kernscope.model.results import Speedup

_STYLES = {
    "correct": "green",
    "incorrect": "red",
    "error": "red",
    "inconclusive": "yellow",
    "faster": "green",
    "slower": "red",
}
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x1f\x7f-\x9f]")


def console(file: IO[str] | None = None) -> Console:
    """Standard output, or `file`. When it is piped, nothing is coloured, wrapped or cut off."""
    made = Console(file=file, highlight=False, markup=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 10_000
    return made


def plain(text: str, style: str = "") -> Text:
    """Kernel names and messages are untrusted, and must not steer the terminal."""
    return Text(_CONTROL.sub("", text), style=style)


def word(verdict: str) -> Text:
    return Text(verdict, style=_STYLES.get(verdict, ""))


def table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Columns of words, then columns of figures. Only the first one is ever wrapped."""
    made = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1)
    )
    for number, name in enumerate([*left, *right]):
        made.add_column(
            name, justify="left" if name in left else "right", overflow="fold", no_wrap=number > 0
        )
    for row in rows:
        made.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return made


def duration(us: float | None) -> str:
    if us is None:
        return "-"
    value, unit = (us, "µs") if us < 1e3 else (us / 1e3, "ms") if us < 1e6 else (us / 1e6, "s")
    return f"{value:.{2 if value < 100 else 1}f} {unit}"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{100 * share:.{int(0 < share < 0.0995 or 0.99 < share < 0.9995)}f} %"


def change(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio - 1:+.1%}" if ratio < 3 else f"{ratio:.{int(ratio < 100)}f}×"


def speedup(value: Speedup | None) -> str:
    if value is None:
        return "-"
    digits = max(2, 1 - math.floor(math.log10(value.estimate)))
    if value.low is None or value.high is None:
        return f"{value.estimate:.{digits}f}× (too few rounds)"
    return f"{value.estimate:.{digits}f}× ({value.low:.{digits}f}–{value.high:.{digits}f})"


def device(used: Device, place: Place | None) -> str:
    return f"{used}, {place}" if place else str(used)
