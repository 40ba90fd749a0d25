"""The runs in a folder of results."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernscope.formats import stored_results, whole_results
from kernscope.formats.counters import ncu, rocprof_compute, stored
from kernscope.formats.traces.discovery import CAPTURES, discover
from kernscope.formats.tracing import run_folder, wall_clock
from kernscope.model.errors import UsageError

_DEEPEST = 5
RESULT = "Result"


class Run(NamedTuple):
    """`report` is the JSON of one whose `kind` is RESULT."""

    path: Path
    kind: str
    written: float
    report: Path | None = None


def runs_in(folder: Path) -> dict[str, Run]:
    """By their paths from `folder`, the newest first. If it is one run itself, that is ".".

    A link is not followed, and a run that holds one to somewhere outside `folder` is left out.
    """
    root = folder.resolve()
    found = [run for run in _runs(root, 0) if run.path == root or is_confined(run.path, root)]
    found.sort(key=lambda run: -run.written)
    return {run.path.relative_to(root).as_posix(): run for run in found}


def is_confined(path: Path, root: Path) -> bool:
    """Whether all that `report` would read for `path` lies in `root`."""
    waiting, seen = [path, path.parent / CAPTURES], set()
    while waiting:
        real = Path(os.path.realpath(waiting.pop()))
        if not real.is_relative_to(root):
            return False
        if real.is_dir() and real not in seen:
            seen.add(real)
            with contextlib.suppress(OSError), os.scandir(real) as entries:
                waiting += (Path(e.path) for e in entries if e.is_symlink() or e.is_dir())
    return True


def _runs(folder: Path, depth: int) -> Iterator[Run]:
    try:
        if run := _whole(folder):
            yield run
            return
        entries = sorted(p for p in folder.iterdir() if not (p.name[0] == "." or p.is_symlink()))
    except OSError:
        return
    found: list[Run] = []
    for path in entries:
        if path.is_dir():
            found += _runs(path, depth + 1) if depth < _DEEPEST else ()
        elif run := _file(path):
            found.append(run)
    if found and all(run.kind == "Trace" for run in found) and _is_one_job(folder):
        found = [Run(folder, "Trace", max(run.written for run in found))]
    yield from found


def _whole(folder: Path) -> Run | None:
    for report in (folder / name for name in stored_results.REPORTS):
        if report.is_file():
            return Run(folder, RESULT, _written(folder), report)
    if any(map(wall_clock.claims, folder.glob("*wall*clock*"))) or run_folder.is_in(folder):
        return Run(folder, "Program", _written(folder))
    if stored.holds(folder) or rocprof_compute.holds(folder):
        return Run(folder, "Counter profile", _written(folder))
    return None


def _written(folder: Path) -> float:
    """When a file in it last changed. Rewriting one does not touch the folder's own time."""
    times = [0.0]
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                times.append(Path(parent, name).lstat().st_mtime)
    return max(times)


def _file(path: Path) -> Run | None:
    with contextlib.suppress(UsageError, OSError):
        if not path.is_file():
            return None
        written = path.stat().st_mtime
        if stored.holds(path) or ncu.holds(path):
            return Run(path, "Counter profile", written)
        if stored_results.opened(path, whole_results.MODES):
            return Run(path, RESULT, written, path)
        discover(path)
        return Run(path, "Trace", written)
    return None


def _is_one_job(folder: Path) -> bool:
    """Whether its traces are one recording, or the ranks of one."""
    try:
        ranks = [source.rank for source in discover(folder).ranks]
    except UsageError:
        return False
    return len(ranks) == 1 or (None not in ranks and len(set(ranks)) == len(ranks) > 0)
