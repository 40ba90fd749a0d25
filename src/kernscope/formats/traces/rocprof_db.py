"""rocprofv3's SQLite database, rocpd. It is read through its views, and never written."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from kernscope.formats import rocpd
from kernscope.formats.traces import blocks, rocprof_events
from kernscope.formats.traces.builder import Numbering
from kernscope.formats.traces.rocprof_events import Agent, Records, workgroups
from kernscope.model.errors import UsageError

# The id that ties a launch to its kernel is stack_id; corr_id is the application's own.
_TIMES = "start, end, pid, stack_id"
_QUERIES = {
    "kernels": f"name, agent_log_index, stream_id, {_TIMES}, "
    "grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z",
    "memory_copies": f"name, src_agent_log_index, dst_agent_log_index, size, {_TIMES}",
    "regions": f"category, name, extdata, tid, {_TIMES}",
    "rocpd_info_agent": "type, logical_index, name, product_name, extdata",
}
# The records behind each view. Its joins drop one whose name, thread or agent cannot be found.
_RECORDS = {
    "kernels": "rocpd_kernel_dispatch",
    "memory_copies": "rocpd_memory_copy",
    "regions": "rocpd_region",
}
# No time or name comes from these tables, and they can be most of a file.
_UNREAD = ("rocpd_pmc_event", "rocpd_arg", "rocpd_sample", "rocpd_memory_allocate")
_LINK_BITS = 40


class _Marker(msgspec.Struct):
    message: str = ""


def is_other_database(path: Path) -> bool:
    """Whether the file is a sound database of something else. A damaged one is reported later."""
    try:
        with rocpd.opened(path) as database:
            names = [str(name) for (name,) in database.execute("SELECT name FROM sqlite_master")]
            return bool(names) and not any(n.startswith(("rocpd_", "kernels")) for n in names)
    except (sqlite3.Error, OSError, UsageError):
        return False


def first_start(path: Path) -> Any:
    try:
        with rocpd.opened(path) as database:
            return database.execute("SELECT min(start) FROM kernels").fetchone()[0]
    except (sqlite3.Error, OSError, UsageError):
        return None


def read(path: Path, records: Records, progress: blocks.Progress | None) -> list[str]:
    try:
        with rocpd.opened(path) as database:
            if not database.execute("PRAGMA table_info(kernels)").fetchone():
                raise UsageError(
                    f"{path} has no view of kernels; name a whole database that rocprofv3 wrote"
                )
            warnings = _Reader(database, records).run()
    except (sqlite3.Error, OSError) as error:
        raise UsageError(f"cannot read the database {path}: {error}; copy it again") from None
    if progress:
        progress(path.stat().st_size)
    return warnings


class _Reader:
    def __init__(self, database: sqlite3.Connection, records: Records) -> None:
        self._database = database
        self._records = records
        self._processes: Numbering[int] = Numbering()

    def run(self) -> list[str]:
        adders: list[Callable[..., None]] = [self._kernel, self._copy, self._region, self._agent]
        warnings, bad = [], 0
        for (view, columns), add in zip(_QUERIES.items(), adders, strict=True):
            try:
                found = 0
                for row in self._database.execute(f"SELECT {columns} FROM {view}"):
                    found += 1
                    try:
                        add(*row)
                    except (ValueError, TypeError):
                        bad += 1
            except sqlite3.Error as error:
                if not self._records.count and view == "kernels":
                    raise
                warnings.append(f"the view {view} could not be read to its end ({error})")
            if (stored := self._stored(view)) > found:
                lost = f"{stored - found} of {stored} {view.replace('_', ' ')}"
                warnings.append(f"{lost} cannot be read from the database, and are left out")
        if not self._is_sound():
            warnings.append(
                "the database is damaged, so times may be missing or wrong; copy it again"
            )
        with contextlib.suppress(sqlite3.Error):
            if self._database.execute("SELECT 1 FROM rocpd_pmc_event LIMIT 1").fetchone():
                warnings.append(rocprof_events.SERIALISED)
        return [*warnings, *rocprof_events.skipped(bad)]

    def _stored(self, view: str) -> int:
        try:
            return int(
                self._database.execute(f"SELECT count(*) FROM {_RECORDS[view]}").fetchone()[0]
            )
        except (sqlite3.Error, KeyError):
            return 0

    def _is_sound(self) -> bool:
        """SQLite reads a damaged page without complaint unless it is asked to check."""
        run = self._database.execute
        try:
            run("PRAGMA ignore_check_constraints = ON")
            tables = run("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            names = (str(name).replace("'", "''") for (name,) in tables)
            checks = (f"PRAGMA quick_check('{n}')" for n in names if not n.startswith(_UNREAD))
            return all(run(check).fetchone()[0] == "ok" for check in checks)
        except sqlite3.Error:
            return False

    def _timed(self, start: int, end: int, process: int, link: int | None) -> tuple[int, int, int]:
        """A merged database holds several processes, and each numbers its launches from 1."""
        offset = self._processes[process] << _LINK_BITS
        return int(start), int(end), int(link) + offset if link else 0

    def _kernel(self, name: str | None, device: int, stream: int, *more: Any) -> None:
        timed, grid = self._timed(*more[:4]), workgroups(more[4:])
        self._records.dispatch(str(name or ""), int(device), stream, *timed, grid)

    def _copy(self, name: str, source: int, target: int, size: int | None, *more: Any) -> None:
        self._records.copy(str(name), int(source), int(target), *self._timed(*more), size)

    def _region(self, domain: str, name: str, extra: str | None, thread: int, *more: Any) -> None:
        if str(domain).startswith("MARKER") and extra:
            with contextlib.suppress(msgspec.DecodeError):
                name = msgspec.json.decode(extra, type=_Marker).message or name
        self._records.region(str(domain), str(name), more[2], thread, *self._timed(*more))

    def _agent(self, kind: str, device: int, name: str, product: str, extra: str | None) -> None:
        agent = Agent()
        with contextlib.suppress(msgspec.DecodeError):
            agent = msgspec.json.decode(extra or "{}", type=Agent)
        agent.name, agent.product_name = name or "", product or ""
        if kind == "GPU":
            self._records.chips[device] = agent.chip()
