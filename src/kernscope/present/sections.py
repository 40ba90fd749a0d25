"""Titled tables that fit the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized

from rich.console import Console

from kernscope.analysis.kernel_names import short_name
from kernscope.model.words import counted
from kernscope.present import text
from kernscope.present.cells import Cell, named
from kernscope.present.text import plain

LEAST_LABEL = 40


class Table:
    """Columns of words, then columns of figures. One in which no row has anything is left out.

    On a narrow terminal the `spare` columns go too, and then the first one is cut.
    """

    def __init__(
        self,
        title: str,
        left: Sequence[str],
        right: Sequence[str],
        rows: Iterable[Sequence[str]],
        spare: Sequence[str] = (),
    ) -> None:
        self.title, self.left, self.spare = title, left, spare
        cells = list(zip(*rows, strict=True))
        given = zip([*left, *right], cells, strict=True) if cells else ()
        self.columns = {name: cells for name, cells in given if set(cells) - {"-", ""}}


# A table, or a remark on the one before it. Terminals and pages show the same parts.
Part = Table | str


def show(console: Console, parts: Iterable[Part]) -> None:
    for part in parts:
        if isinstance(part, str):
            console.print(plain(part), soft_wrap=False)
        elif part.columns:
            _show_table(console, part)


def _show_table(console: Console, table: Table) -> None:
    columns = dict(table.columns)
    widths = {name: max(map(len, (name, *cells))) + 2 for name, cells in columns.items()}
    first = next(iter(columns))

    def room() -> int:
        return console.width - sum(widths[name] for name in columns if name != first)

    for name in table.spare:
        if room() < min(widths[first], LEAST_LABEL):
            columns.pop(name, None)
    columns[first] = tuple(cut(cell, max(room(), LEAST_LABEL // 2)) for cell in columns[first])
    if table.title:
        console.print()
        console.print(plain(table.title, "bold"), soft_wrap=False)
    left = [name for name in columns if name in table.left]
    right = [name for name in columns if name not in left]
    console.print(text.table(left, right, zip(*columns.values(), strict=True)))


def top_of(title: str, shown: int, rows: Sized) -> str:
    return f"{title}: the top {shown} of {len(rows):,}" if len(rows) > shown else title


def show_files(console: Console, files: Sequence[str]) -> None:
    if files:
        more = f" and {counted(len(files) - 1, 'more file')}" if len(files) > 1 else ""
        console.print()
        console.print(plain(f"Wrote {files[0]}{more}"))


def told_apart(names: Iterable[str]) -> Iterator[Cell]:
    """Short names, numbered where those of different kernels are the same."""
    seen: Counter[str] = Counter()
    for whole in names:
        seen[name := short_name(whole)] += 1
        yield named(name if seen[name] == 1 else f"{name} ({seen[name]})", whole)


def cut(words: str, width: int) -> str:
    return words if len(words) <= width else words[: width - 1] + "…"
