"""A table's numbers, however a spreadsheet has spelled or rounded them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from kernscope.model.errors import UsageError

_PADDING = str.maketrans("", "", " \t\xa0\u202f\u2009'\u2019=\"")
_NUMBER = r"[-+]?(?=.?\d)([1-9]\d?\d?(G\d\d\d?)*G\d\d\d|\d{0,30})(M\d*)?([eE][-+]?\d\d?)?"
_OTHER_MARK = {".": ",", ",": "."}
_SPREADSHEET_DIGITS = 15
# A spreadsheet's general format keeps this many digits of a long number.
_SHOWN_DIGITS = 6
# So many of a column's timestamps are enough to show whether they were rounded.
STAMPS_KEPT = 2000


class Numbers:
    """Reads a column's numbers. `mark` is its decimal mark, where the file shows which it is."""

    def __init__(self, column: str, mark: str | None) -> None:
        self._column = column
        self._mark = mark
        self._scientific = False

    def exact(self, cell: str) -> Decimal:
        readings = _readings(cell)
        if self._mark is None and "," in cell and len(set(readings.values())) > 1:
            raise UsageError(
                f"'{cell}' in the column {self._column} may have a decimal comma or a thousands "
                "separator; use the profiler's own file, or save it with decimal points"
            )
        if not readings:
            raise ValueError(f"{self._column} is not a number")
        self._scientific |= "e" in cell.lower()
        return readings.get(self._mark or ".", next(iter(readings.values())))

    def whole(self, cell: str) -> int:
        try:
            return int(cell)
        except ValueError:
            readings = [n for n in _readings(cell).values() if n == int(n)]
        if not readings:
            raise ValueError(f"{self._column} is not a whole number")
        self._scientific |= "e" in cell.lower()
        return int(readings[0] if len(set(readings)) == 1 else self.exact(cell))

    def thousandths(self, cell: str) -> int:
        """Microseconds as nanoseconds. A start time has 19 digits, more than a float keeps."""
        units, _, fraction = cell.strip().partition(".")
        if self._mark == "." and len(fraction) <= 3 and (units + fraction).isdigit():
            return int(units + fraction.ljust(3, "0"))
        return round(self.exact(cell) * 1000)

    def rounding(self, stamps: Sequence[int]) -> int:
        """The step to which a spreadsheet rounded these timestamps of the column, or 1."""
        if len(stamps) < 2 or not min(stamps) > 0:
            return 1
        digits, step = len(str(max(stamps))), 1
        while not any(stamp % (step * 10) for stamp in stamps):
            step *= 10
        kept = digits - len(str(step)) + 1
        filled_out = digits >= 2 * _SHOWN_DIGITS >= 2 * kept and len(set(stamps)) < len(stamps)
        by_chance = len(stamps) * (digits - kept) < 4
        cut = kept == _SPREADSHEET_DIGITS and not by_chance
        return step if self._scientific or filled_out or cut else 1


def loses_durations(step_ns: int, mean_ns: float) -> bool:
    """Whether timestamps that were rounded to this step are too coarse for such a duration."""
    return step_ns > max(10, 0.01 * mean_ns)


def is_number(cell: str) -> bool:
    return bool(_readings(cell.rstrip("% ")))


def _readings(cell: str) -> Mapping[str, Decimal]:
    """The cell's value by each decimal mark under which it is a number."""
    text = cell.translate(_PADDING)
    return {
        mark: Decimal(text.replace(group, "").replace(mark, "."))
        for mark, group in _OTHER_MARK.items()
        if re.fullmatch(_NUMBER.replace("G", f"[{group}]").replace("M", f"[{mark}]"), text)
    }


def marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of the cells that can be read in only one way."""
    readings = (_readings(cell) for cell in set(cells) if not cell.isdigit())
    return {mark for found in readings if len(found) == 1 for mark in found}
