"""Titled tables that fit the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized

from rich.console import Console

from kernscope.analysis.kernel_names import short_name
from kernscope.present import text
from kernscope.present.text import plain

LEAST_LABEL = 40


def section(
    console: Console,
    title: str,
    left: Sequence[str],
    right: Sequence[str],
    rows: Iterable[Sequence[str]],
    spare: Sequence[str] = (),
) -> None:
    """A column in which no row has a figure is left out.

    On a narrow terminal the `spare` columns go too, and then the first one is cut.
    """
    if not (rows := list(rows)):
        return
    given = zip([*left, *right], zip(*rows, strict=True), strict=True)
    columns = {name: cells for name, cells in given if set(cells) - {"-", ""}}
    widths = {name: max(map(len, (name, *cells))) + 2 for name, cells in columns.items()}
    first = next(iter(columns))

    def room() -> int:
        return console.width - sum(widths[name] for name in columns if name != first)

    for name in spare:
        if room() < min(widths[first], LEAST_LABEL):
            columns.pop(name, None)
    columns[first] = tuple(cut(cell, max(room(), LEAST_LABEL // 2)) for cell in columns[first])
    if title:
        console.print()
        console.print(plain(title, "bold"), soft_wrap=False)
    left, right = ([name for name in columns if name in side] for side in (left, right))
    console.print(text.table(left, right, zip(*columns.values(), strict=True)))


def top_of(title: str, shown: int, rows: Sized) -> str:
    return f"{title}: the top {shown} of {len(rows):,}" if len(rows) > shown else title


def show_files(console: Console, files: Sequence[str]) -> None:
    if files:
        more = f" and {len(files) - 1} more files" if len(files) > 1 else ""
        console.print()
        console.print(plain(f"Wrote {files[0]}{more}"))


def told_apart(names: Iterable[str]) -> Iterator[str]:
    """Short names, numbered where those of different kernels are the same."""
    seen: Counter[str] = Counter()
    for name in map(short_name, names):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def cut(words: str, width: int) -> str:
    return words if len(words) <= width else words[: width - 1] + "…"
