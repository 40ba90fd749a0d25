"""Tables written as CSV or Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from kernscope.process import extras

# A spreadsheet would run such a cell as a formula.
_FORMULA = re.compile(r"[=+\-@\t\r]")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return buffer.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" * bool(_FORMULA.match(value)) + value.replace("\0", "")


def of_records(rows: Sequence[dict[str, Any]], form: str) -> bytes:
    """`form` is csv or parquet, and there is at least one row."""
    if form == "csv":
        return as_csv(list(rows[0]), (list(row.values()) for row in rows))
    require_parquet()
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def require_parquet() -> None:
    extras.require("parquet", "Parquet", "use --format csv")
