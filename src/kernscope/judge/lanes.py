"""Which kernels can be built and tested side by side, since none can overwrite another's files."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kernscope.judge.prepare import COMPILERS
from kernscope.model.kernels import Command, Kernel

# The paths in a word such as -I../include, --data=in.bin or a:b, or in a line for a shell.
_PIECE = re.compile(r"(?:-[IL]|-isystem)?([^\s=:,;'\"<>|&()]+)")
_ONLY_READ = re.compile(r"(/usr(/local)?)?/bin/|/dev/(?!shm\b)|.*\.(py|sh)$")
# A file that is only included or added to, and one that has its process's id in its name.
_HARMLESS = re.compile(r'#include *"[^"\n]*"|>> *[^\s;|&]+|(?<![^\s;|&])[^\s;|&]*\$\$')
_MOST_SCRIPT_BYTES = 1 << 20


def lanes(kernels: Sequence[Kernel], *, timed: bool) -> list[list[int]]:
    """Their places, in groups. Those of one group have to take turns.

    Timing repeats a testcase alone. Where nothing will, the paths inside its files count too.
    """
    reaches = [_Reach(kernel, () if timed else _inside(kernel)) for kernel in kernels]
    groups = [[number] for number in range(len(kernels))]
    for a, b in itertools.permutations(range(len(kernels)), 2):
        if groups[a] is not groups[b] and reaches[a].may_overwrite(reaches[b]):
            joined = sorted(groups[a] + groups[b])
            for number in joined:
                groups[number] = joined
    return [group for number, group in enumerate(groups) if group[0] == number]


def outputs(kernel: Kernel) -> set[Path] | None:
    """What its build writes. None for a script or a make, which may write anything."""
    found = set()
    for command in kernel.compile:
        program, *words = command.argv
        if Path(program).name not in COMPILERS or "-o" not in words[:-1]:
            return None
        found.add(_path(kernel, words[words.index("-o") + 1]))
    return found


def pieces(words: Iterable[str]) -> list[str]:
    """The words, and whatever inside them may be a path."""
    return [text for word in words for text in (word, *_PIECE.findall(word))]


class _Reach:
    """The paths that one kernel uses, and those that it may write."""

    def __init__(self, kernel: Kernel, others: Iterable[str]) -> None:
        building = _said(*kernel.compile)
        running = [*_said(*kernel.testcase, *kernel.prof), *others]
        self._folder = _path(kernel, ".")
        self._named = {_path(kernel, text) for text in {*building, *running}}
        self._data = {_path(kernel, text) for text in filter(_is_data, running)}
        built = outputs(kernel)
        self._built = built or set()
        self._below: set[Path] = set()
        if built is None:
            given = (_path(kernel, text) for text in filter(_is_data, building))
            self._below = {self._folder, *self._data, *given}
        elif any(path.suffix not in ("", ".out") for path in built):
            # A library is found by its folder, and may be used without being named.
            self._below = {self._folder, *(path.parent for path in built)}
        used = (self._folder, *self._named)
        self._within = {folder for path in used for folder in (path, *path.parents)}

    def may_overwrite(self, other: "_Reach") -> bool:
        # Testcases in one folder take turns anyway.
        written = self._built if self._folder == other._folder else self._built | self._data
        return bool(written & other._named or self._below & other._within)


def _said(*commands: Command) -> list[str]:
    return pieces(word for command in commands for word in command.argv)


def _inside(kernel: Kernel) -> Iterator[str]:
    """The paths that its variables, sources and scripts spell out, and that leave its folder."""
    texts = list(kernel.env.values())
    names = {"Makefile", *kernel.sources, *_said(*kernel.compile, *kernel.testcase)}
    for path in filter(os.path.isfile, (Path(kernel.cwd, name) for name in names)):
        with contextlib.suppress(OSError), path.open("rb") as file:
            if b"\0" not in (content := file.read(_MOST_SCRIPT_BYTES)):
                texts.append(os.fsdecode(content))
    for piece in set(_PIECE.findall(_HARMLESS.sub(" ", "\n".join(texts)))):
        text = os.path.expandvars(re.sub(r"^~/", "$HOME/", piece))
        top = re.match(r"\.\./|/\w[^/]*", text)  # a division can begin with a slash too
        if top and os.access(Path(kernel.cwd, top[0]), os.F_OK) and _is_data(text):
            yield text


def _is_data(text: str) -> bool:
    """Whether it is a path that a command may write to."""
    return "/" in text and not _ONLY_READ.match(text)


def _path(kernel: Kernel, word: str) -> Path:
    return Path(os.path.realpath(Path(kernel.cwd, word)))
