"""Noticing when one kernel's build overwrites the binaries of another."""

import contextlib
import itertools
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from kernscope.judge.case import Case
from kernscope.model.kernels import Kernel

_MOST_FILES = 50_000
_CODE_SUFFIXES = (".so", ".cubin", ".ptx", ".fatbin", ".hsaco", ".co")

States = dict[Path, tuple[int, int, int]]


class Builds:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._watching = len(cases) > 1
        prebuilt = (case for case in cases if self._watching and not case.kernel.compile)
        self._own = {case: _states(_named(case.kernel)) for case in prebuilt}
        self._last_built: dict[object, Case] = {}

    @contextlib.contextmanager
    def building(self, case: Case, outputs: Collection[Path] | None = None) -> Iterator[None]:
        """Whatever code changes meanwhile, among `outputs` or else in its folder, is its own."""
        kernel = case.kernel

        def states() -> States:
            return _states(_under(kernel.cwd) if outputs is None else outputs)

        before = states() if self._watching else None
        yield
        if before is not None:
            made = (path for path, state in states().items() if before.get(path) != state)
            self._own[case] = _states([*made, *_named(kernel), *self._own.get(case, ())])
            self._last_built[kernel.cwd, kernel.testcase] = case

    def overwritten(self, case: Case) -> str | None:
        """What another kernel's build has replaced, if anything."""
        kernel, own = case.kernel, self._own.get(case, {})
        now = _states(own)
        if changed := next((path for path in own if now.get(path) != own[path]), None):
            return os.path.relpath(changed, kernel.cwd)
        # Built differently and started by the very same command, they must share some file.
        last = self._last_built.get((kernel.cwd, kernel.testcase), case)
        if kernel.compile and kernel.testcase and not kernel.target and last is not case:
            return "its program"
        return None


def _named(kernel: Kernel) -> list[Path]:
    return [Path(kernel.cwd, word) for command in kernel.testcase for word in command.argv]


def _under(folder: str) -> Iterator[Path]:
    """The files below a folder, the nearest first, leaving out hidden folders."""

    def walk() -> Iterator[Path]:
        queue = [folder]
        for current in queue:
            with contextlib.suppress(OSError), os.scandir(current) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        yield Path(entry.path)
                    elif not entry.name.startswith("."):
                        queue.append(entry.path)

    return itertools.islice(walk(), _MOST_FILES)


def _states(paths: Iterable[Path]) -> States:
    """What tells one build of an executable or a library from the next."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            facts = path.stat()
            is_code = facts.st_mode & 0o111 or path.suffix in _CODE_SUFFIXES
            if is_code and stat.S_ISREG(facts.st_mode):
                found[path] = facts.st_ino, facts.st_mtime_ns, facts.st_size
    return found
