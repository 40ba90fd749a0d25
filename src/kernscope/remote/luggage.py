"""The caller's files that a job needs, and which of them are sent to another machine."""

import collections
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from kernscope.model.settings import OUTPUT_DIR

_SYSTEM = tuple(
    Path("/", name)
    for name in "bin dev etc lib lib32 lib64 opt proc run sbin sys usr var".split()  # noqa: SIM905
)
MOST_BYTES, _MOST_FILES, _SMALL_BYTES = 100 << 20, 10_000, 1 << 20
_MOST_ENTRIES = 10 * _MOST_FILES


class Luggage(Struct, frozen=True):
    """Absolute paths. The job may write in the `working` folders, and only reads the `others`."""

    working: frozenset[Path] = frozenset()
    others: frozenset[Path] = frozenset()

    @classmethod
    def of(cls, working: Iterable[Path] = (), others: Iterable[Path] = ()) -> "Luggage":
        """Those that exist here, but never a whole folder of the system's, which has its own."""

        def kept(paths: Iterable[Path]) -> frozenset[Path]:
            whole = (Path(os.path.normpath(path.absolute())) for path in paths)
            return frozenset(p for p in whole if os.access(p, os.R_OK) and not _is_system_folder(p))

        return cls(kept(working), kept(others))

    def __or__(self, other: "Luggage") -> "Luggage":
        return Luggage(self.working | other.working, self.others | other.others)


def belongs_to_system(path: Path) -> bool:
    """Whether a path that a command only mentions is better taken from the system that runs it."""
    homes = (*_SYSTEM, Path(sys.prefix), Path(sys.base_prefix))
    is_installed = bool({"site-packages", "dist-packages"} & {*path.parts})
    inside = [home for home in homes if path.is_relative_to(home)]
    is_callers = any(Path.cwd().is_relative_to(home) and home in _SYSTEM for home in inside)
    return is_installed or (bool(inside) and not (is_callers and path.is_relative_to(Path.cwd())))


def _is_system_folder(path: Path) -> bool:
    return path in (Path("/"), *_SYSTEM) or (path.parent == Path("/usr") and path.is_dir())


def outermost(paths: Iterable[Path]) -> list[Path]:
    every = set(paths)
    return sorted(path for path in every if every.isdisjoint(path.parents))


def to_send(folder: Path) -> tuple[list[Path], bool]:
    """What is sent of a folder, and whether that is all. A large one sends its small files."""
    found = list(_walk(folder))
    sizes = {path: 0 if path.is_dir() else path.stat().st_size for path in found}
    if sum(sizes.values()) <= MOST_BYTES and len(found) <= _MOST_FILES:
        return found, True
    kept, room = [], MOST_BYTES
    for path in [path for path in found if sizes[path] <= _SMALL_BYTES][:_MOST_FILES]:
        if (room := room - sizes[path]) < 0:
            break
        kept.append(path)
    return kept, False


def _walk(top: Path) -> Iterator[Path]:
    """Nearest first, without hidden files, environments, caches and earlier results."""
    waiting, seen, count = collections.deque([top]), {top.resolve()}, 0
    while waiting and count < _MOST_ENTRIES:
        folder = waiting.popleft()
        yield folder
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                count += 1
                if path.name.startswith(".") or not os.access(path, os.R_OK):
                    continue
                if path.is_file():
                    yield path
                elif path.is_dir() and not _is_left_behind(path) and path.resolve() not in seen:
                    seen.add(path.resolve())
                    waiting.append(path)


def _is_left_behind(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    has_results = (folder / "latest").is_symlink() or (
        folder.name == OUTPUT_DIR and any(folder.glob("*_[0-9]*_[0-9]*"))
    )
    return (
        folder.name == "__pycache__"
        or has_results
        or any(os.access(folder / mark, os.F_OK) for mark in marks)
    )
