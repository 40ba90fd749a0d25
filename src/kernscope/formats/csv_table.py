"""The CSV tables that profilers write, read by header."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kernscope.model.errors import TimingError

T = TypeVar("T")


def read_rows(path: Path, convert: Callable[[dict[str, str]], T]) -> list[T]:
    """Convert each row, naming the line if a column is missing or a value is not a number."""
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        reader = csv.reader(file)
        try:
            header = [name.strip() for name in next(reader, [])]
            cells = ([cell.strip() for cell in row] for row in reader)
            return [convert(dict(zip(header, row, strict=True))) for row in cells if any(row)]
        except KeyError as error:
            raise TimingError(f"{path} has no column {error}") from None
        except (ValueError, ArithmeticError, csv.Error):
            raise TimingError(f"{path}:{reader.line_num}: the row is damaged") from None
