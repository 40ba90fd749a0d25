"""Which kernels can be built and tested side by side, since none can overwrite another's files."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernscope.judge.prepare import COMPILERS
from kernscope.model.kernels import Command, Kernel

# The paths in a word such as -I../include, --data=in.bin or a:b, or in a line for a shell.
_PIECE = re.compile(r"(?:-[IL]|-isystem)?([^\s=:,;'\"<>|&()]+)")
_ONLY_READ = ("/bin/", "/dev/", "/usr/bin/", "/usr/local/bin/")


def lanes(kernels: Sequence[Kernel]) -> list[list[int]]:
    """Their places, in groups. Those of one group have to take turns."""
    groups = [[number] for number in range(len(kernels))]
    for a, b in itertools.permutations(range(len(kernels)), 2):
        if groups[a] is not groups[b] and _may_overwrite(kernels[a], kernels[b]):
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


def _may_overwrite(builder: Kernel, other: Kernel) -> bool:
    named = {_path(other, text) for text in _said(*other.compile, *other.testcase, *other.prof)}
    running = {_path(builder, t) for t in _said(*builder.testcase, *builder.prof) if _is_data(t)}
    # Testcases in one folder take turns anyway.
    if named & running and _path(builder, ".") != _path(other, "."):
        return True
    written = outputs(builder)
    if written is not None:
        # A library is found by its folder, and may be used without being named.
        is_library = any(path.suffix not in ("", ".out") for path in written)
        if named & written or not is_library:
            return bool(named & written)
    folders = {_path(builder, "."), *(path.parent for path in written or ())}
    if written is None:
        folders |= running | {_path(builder, t) for t in _said(*builder.compile) if _is_data(t)}
    used = {_path(other, "."), *named}
    return any(path.is_relative_to(folder) for folder in folders for path in used)


def _said(*commands: Command) -> list[str]:
    return pieces(word for command in commands for word in command.argv)


def _is_data(text: str) -> bool:
    """Whether it is a path that a command may write to."""
    return "/" in text and not (text.startswith(_ONLY_READ) or text.endswith((".py", ".sh")))


def _path(kernel: Kernel, word: str) -> Path:
    return Path(os.path.realpath(Path(kernel.cwd, word)))
