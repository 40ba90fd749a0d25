"""The caller's files that a job needs, and which of them are sent to another machine."""

import collections
import contextlib
import itertools
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from kernscope.model.settings import OUTPUT_DIR
from kernscope.process.files import whole

_SYSTEM = tuple(
    Path("/", name)
    for name in "bin dev etc lib lib32 lib64 opt proc run sbin sys usr var".split()  # noqa: SIM905
)
MOST_BYTES, _MOST_FILES, _SMALL_BYTES = 100 << 20, 10_000, 1 << 20
_MOST_ENTRIES = 10 * _MOST_FILES
TOO_LARGE = (
    "{} is too large to send whole; if the nodes see it, name it as ray_config.shared_storage_path"
)


class Luggage(Struct, frozen=True):
    """Whole paths. The job may write in the `working` folders, and only reads the `others`.

    Another machine has to have those that are `staying` itself, wherever they lie.
    """

    working: frozenset[Path] = frozenset()
    others: frozenset[Path] = frozenset()
    staying: frozenset[Path] = frozenset()

    @classmethod
    def of(cls, working: Iterable[Path] = (), others: Iterable[Path] = ()) -> "Luggage":
        """Those that exist here, but never a whole folder of the system's, which has its own."""

        def kept(paths: Iterable[Path]) -> frozenset[Path]:
            found = (whole(path) for path in paths if os.access(path, os.R_OK))
            return frozenset(path for path in found if not _is_system_folder(path))

        return cls(kept(working), kept(others))

    def __or__(self, other: "Luggage") -> "Luggage":
        return Luggage(
            self.working | other.working, self.others | other.others, self.staying | other.staying
        )


def belongs_to_system(path: Path) -> bool:
    """Whether a path that a command only mentions is better taken from the system that runs it."""
    homes = (*_SYSTEM, Path(sys.prefix), Path(sys.base_prefix))
    is_installed = bool({"site-packages", "dist-packages"} & {*path.parts}) or any(
        _is_environment(folder) and not Path.cwd().is_relative_to(folder) for folder in path.parents
    )
    inside = [home for home in homes if path.is_relative_to(home)]
    is_callers = any(Path.cwd().is_relative_to(home) and home in _SYSTEM for home in inside)
    return is_installed or (bool(inside) and not (is_callers and path.is_relative_to(Path.cwd())))


def _is_system_folder(path: Path) -> bool:
    return path in (Path("/"), *_SYSTEM) or (path.parent == Path("/usr") and path.is_dir())


def outermost(paths: Iterable[Path]) -> list[Path]:
    every = set(paths)
    return sorted(path for path in every if every.isdisjoint(path.parents))


class Selection(NamedTuple):
    """What is `sent` of a folder, and what is `left`. One that `is_large` sends its small files."""

    sent: list[Path]
    left: list[Path]
    is_large: bool


def to_send(top: Path, staying: Collection[Path] = ()) -> Selection:
    found, left = _walk(top, staying)
    sizes = {path: 0 if path.is_dir() else path.stat().st_size for path in found}
    if sum(sizes.values()) <= MOST_BYTES and len(found) <= _MOST_FILES:
        return Selection(found, left, is_large=False)
    small = [path for path in found if sizes[path] <= _SMALL_BYTES][:_MOST_FILES]
    totals = itertools.accumulate(map(sizes.__getitem__, small))
    sent = [path for path, total in zip(small, totals, strict=True) if total <= MOST_BYTES]
    return Selection(sent, [*left, *sorted({*found} - {*sent})], is_large=True)


def _walk(top: Path, staying: Collection[Path]) -> tuple[list[Path], list[Path]]:
    """Nearest first; and apart, the hidden files, environments, caches and earlier results."""
    found, left, waiting = [top], [], collections.deque([top])
    while waiting and len(found) < _MOST_ENTRIES:
        folder = waiting.popleft()
        with contextlib.suppress(OSError):
            for path in (path for path in sorted(folder.iterdir()) if path not in staying):
                if path.name.startswith(".") or not os.access(path, os.R_OK):
                    left.append(path)
                elif path.is_file():
                    found.append(path)
                elif not path.is_dir() or _is_left_behind(path) or _leads_back(path):
                    left.append(path)
                else:
                    found.append(path)
                    waiting.append(path)
    return found, left


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in map(Path.resolve, folder.parents)


def _is_environment(folder: Path) -> bool:
    return any(os.access(folder / mark, os.F_OK) for mark in ("pyvenv.cfg", "conda-meta"))


def _is_left_behind(folder: Path) -> bool:
    has_results = (folder / "latest").is_symlink() or (
        folder.name == OUTPUT_DIR and any(folder.glob("*_[0-9]*_[0-9]*"))
    )
    return folder.name == "__pycache__" or has_results or _is_environment(folder)
