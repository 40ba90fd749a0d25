"""Opening rocprofv3's SQLite database, without writing to it or beside it."""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernscope.formats.traces import blocks


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """A file is copied if it must be inflated, have its log applied, or lose a broken page."""
    size_field = int.from_bytes(blocks.head(path)[16:18], "big")
    page = size_field if size_field > 1 else 1 << 16
    log = path.with_name(f"{path.name}-wal")
    logged = log.exists() and log.stat().st_size > 0
    with contextlib.ExitStack() as stack:
        address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        if logged or path.stat().st_size % page or not blocks.is_plain(path):
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rocpd.db"
            with copy.open("wb") as file:
                file.writelines(blocks.read(path, []))
                file.truncate(file.tell() // page * page)  # SQLite would fill it up with zeros
            if logged:
                shutil.copyfile(log, f"{copy}-wal")
            address = copy.as_uri()
        database = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
        database.text_factory = lambda text: text.decode(errors="replace")
        # This lets a file that was cut short give the rows before the cut.
        database.execute("PRAGMA writable_schema = ON")
        yield database
