"""AMD: a program's kernels by `rocprofv3`."""

import functools
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.formats.rocprofv3 import read_kernel_trace
from kernscope.hardware import tools
from kernscope.model.activity import Span
from kernscope.model.errors import MachineError
from kernscope.process import children

_ASKING_SECONDS = 120


class Rocprofv3:
    method = "rocprofv3"

    def __init__(self) -> None:
        program = tools.find_program("rocprofv3")
        if program is None:
            raise MachineError(
                "rocprofv3 was not found; install ROCm 6.2 or later, or set ROCM_PATH"
            )
        self.program = program

    def words(self, folder: Path, more: Sequence[str] = (), *, kernels: bool = True) -> list[str]:
        """What goes before a command to trace it into `folder`."""
        # Without -o each process names its files by its id, so children overwrite nothing.
        flags = [*["--kernel-trace"] * kernels, "--output-format", "csv", "-d", str(folder)]
        return [self.program, *more, *flags, "--"]

    def requesting(self, counters: Sequence[str], folder: Path) -> list[str]:
        """The flags for one pass. ROCm 6.2 takes them only from a file."""
        if "--pmc" in self.options:
            return ["--pmc", *counters]
        request = folder / "counters.txt"
        request.write_text(f"pmc: {' '.join(counters)}\n")
        return ["-i", str(request)]

    def wrap(self, argv: Sequence[str], folder: Path) -> tuple[Sequence[str], Mapping[str, str]]:
        return [*self.words(folder), *argv], {}

    def read(self, folder: Path) -> list[Span]:
        traces = folder.rglob("*kernel_trace.csv")
        return [span for trace in traces for span in read_kernel_trace(trace)]

    @functools.cached_property
    def options(self) -> set[str]:
        return self._answer("--help")

    @functools.cached_property
    def listed(self) -> set[str] | None:
        """Among these are the names of the counters. None if the tool gives no list."""
        words = self._answer("-L")
        return words if "SQ_WAVES" in words else None

    def _answer(self, flag: str) -> set[str]:
        """Its words, which some versions write to files where they stand."""
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "answer")
            children.run([self.program, flag], timeout=_ASKING_SECONDS, log=log, cwd=folder)
            files = (path for path in Path(folder).rglob("*") if path.is_file())
            text = " ".join(path.read_text(errors="replace") for path in files)
        return set(re.findall(r"--[\w-]+|\w+", text))
