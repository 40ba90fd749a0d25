"""Cutting an answer down to what an agent can read, and saying what went."""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, structs

from kernscope.formats import documents
from kernscope.mcp.answers import Answer

A = TypeVar("A", bound=Answer)

LARGEST_BYTES = 20_000
_DIGITS = 6
# Fewer than these would lose an end of an interval, or a side of a grid.
_FEWEST_NUMBERS = 8
_FEW_ROWS, _MOST_ROWS, _SHORTEST_TEXT = 3, 300, 80
_CAVEATS = ("summary", "warnings", "errors")
# Half of one is of no use, and its tool bounds it.
_WHOLE = ("config_content",)


class _Limits(NamedTuple):
    """`rows` is for lists of records, `inner` for those in a row, and `entries` for the rest."""

    rows: int
    inner: int = 20
    entries: int = 200
    characters: int = 1500
    caveats: int = 60


def fitted(answer: A, rows: int) -> A:
    """Rows go first, then details, and only then sentences and warnings."""
    for limits in _ever_tighter(_Limits(min(rows, _MOST_ROWS))):
        cutter = _Cutter(limits)
        short: A = cutter.shortened(answer, "")
        short = structs.replace(short, cut=[*answer.cut, *cutter.said()])
        if len(documents.compact(short)) <= LARGEST_BYTES:
            break
    return short


def _ever_tighter(limits: _Limits) -> Iterator[_Limits]:
    yield limits
    for name, least in (
        ("inner", _FEW_ROWS),
        ("rows", _FEW_ROWS),
        ("characters", 600),
        ("rows", 2),
        ("entries", 10),
        ("characters", 300),
        ("caveats", 10),
        ("rows", 1),
        ("inner", 1),
        ("entries", 1),
        ("characters", _SHORTEST_TEXT),
        ("caveats", 1),
    ):
        while (now := getattr(limits, name)) > least:
            yield (limits := limits._replace(**{name: max(now * 3 // 4, least)}))


class _Cutter:
    def __init__(self, limits: _Limits) -> None:
        self._limits = limits
        self._lists: dict[str, tuple[int, int]] = {}
        self._texts: dict[str, None] = {}

    def said(self) -> Iterator[str]:
        for place, (kept, most) in self._lists.items():
            yield f"{place}: the first {kept:,} of {'up to ' * ('.' in place)}{most:,}"
        if self._texts:
            yield f"text over {self._limits.characters} characters in {', '.join(self._texts)}"

    def shortened(self, value: Any, place: str) -> Any:
        if isinstance(value, Struct):
            own = {
                name: self.shortened(field, f"{place}.{name}".lstrip("."))
                for name, field in structs.asdict(value).items()
                if name not in _WHOLE
            }
            return structs.replace(value, **own)
        if isinstance(value, dict):
            pairs = self._first(list(value.items()), place, self._limits.entries)
            return {self.shortened(k, place): self.shortened(v, place) for k, v in pairs}
        if isinstance(value, list | tuple):
            kept = self._first(list(value), place, self._most(value, place))
            return type(value)(self.shortened(item, place) for item in kept)
        if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
            return float(f"{value:.{_DIGITS}g}")
        return self._text(value, place) if isinstance(value, str) else value

    def _most(self, items: list[Any] | tuple[Any, ...], place: str) -> int:
        limits = self._limits
        if place in _CAVEATS:
            return limits.caveats
        if items and isinstance(items[0], Struct | dict):
            return limits.rows if "." not in place else limits.inner
        is_numbers = items and isinstance(items[0], int | float)
        return max(limits.entries, _FEWEST_NUMBERS) if is_numbers else limits.entries

    def _first(self, items: list[Any], place: str, most: int) -> list[Any]:
        if len(items) > most:
            self._lists[place] = most, max(len(items), self._lists.get(place, (0, 0))[1])
        return items[:most]

    def _text(self, text: str, place: str) -> str:
        """A path stays whole. Other text keeps both ends, as a caveat often comes last."""
        most = self._limits.characters
        if len(text) <= most or (text[0] == "/" and os.path.exists(text)):  # noqa: PTH110
            return str(text)
        self._texts[place] = None
        return f"{text[: most * 2 // 3]}…{text[-(most // 3 - 1) :]}"
