"""A table's cells: words for a terminal, which also hold what a page sorts by and unfolds."""

from typing import Literal

from kernscope.present import text

Tone = Literal["good", "bad", "warn", "quiet"]

_TONES: dict[str, Tone] = {
    "correct": "good",
    "faster": "good",
    "incorrect": "bad",
    "error": "bad",
    "slower": "bad",
    "inconclusive": "warn",
    "unsure": "warn",
}


class Cell(str):
    """`whole` is what a name was shortened from, and `share` the length of a bar, from 0 to 1.

    A click on it follows its `href`, or shows the kernel that it would `pick`.
    """

    value: float | None = None
    whole: str | None = None
    share: float | None = None
    tone: Tone | None = None
    href: str | None = None
    pick: int | None = None


def number(words: str, value: float | None, share: float | None = None) -> Cell:
    cell = Cell(words)
    cell.value, cell.share = value, share
    return cell


def named(short: str, whole: str, pick: int | None = None) -> Cell:
    cell = Cell(short)
    cell.whole, cell.pick = whole, pick
    return cell


def linked(words: str, href: str) -> Cell:
    cell = Cell(words)
    cell.href = href
    return cell


def word(words: str, tone: Tone | None = None) -> Cell:
    """A verdict or an outcome."""
    cell = Cell(words)
    cell.tone = tone or _TONES.get(words, "quiet")
    return cell


def duration(us: float | None) -> Cell:
    return number(text.duration(us), us)


def percent(share: float | None) -> Cell:
    return number(text.percent(share), share, share)


def count(value: int | None) -> Cell:
    return number("-" if value is None else f"{value:,}", value)
