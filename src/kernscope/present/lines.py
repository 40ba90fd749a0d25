"""Terminal pages that run to thousands of lines, too many for rich's tables."""

import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from kernscope.present.sections import cut
from kernscope.present.text import plain

_UNLIMITED = 10_000
_LEAST_LABEL = 20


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
