"""Which kernels can be built and tested side by side, since none can overwrite another's files."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from kernscope.judge.prepare import COMPILERS
from kernscope.model.kernels import Kernel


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


def _may_overwrite(builder: Kernel, other: Kernel) -> bool:
    commands = (*other.compile, *other.testcase, *other.prof)
    named = {_path(other, word) for command in commands for word in command.argv}
    written = outputs(builder)
    if written is not None:
        # A library is found by its folder, and may be used without being named.
        is_library = any(path.suffix not in ("", ".out") for path in written)
        if named & written or not is_library:
            return bool(named & written)
    folders = {_path(builder, "."), *(path.parent for path in written or ())}
    if written is None:
        words = [word for command in builder.compile for word in command.argv[1:]]
        words += [word for command in (*builder.testcase, *builder.prof) for word in command.argv]
        folders |= {_path(builder, word) for word in words if "/" in word}
    used = {_path(other, "."), *named}
    return any(path.is_relative_to(folder) for folder in folders for path in used)


def _path(kernel: Kernel, word: str) -> Path:
    return Path(os.path.realpath(Path(kernel.cwd, word)))
