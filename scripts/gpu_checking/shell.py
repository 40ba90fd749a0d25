"""Running the check's commands on this tree's kernscope, whether or not it is installed."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_LIMIT_SECONDS = 1800
# Two ranks on this host alone, also as root. Other MPIs ignore these.
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


class Unexpected(Exception):
    """A step did not do what it should."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Unexpected(f"{what}: expected {wanted}, found {found}")


def environment(root: Path, programs: Path) -> dict[str, str]:
    """Writes `python` and `kernscope` into `programs`, and puts that on PATH."""
    programs.mkdir()
    for name, words in (("python", ""), ("kernscope", " -m kernscope")):
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)}{words} "$@"\n')
        (programs / name).chmod(0o755)
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    imports = dict.fromkeys([root / "src", *(Path(entry).resolve() for entry in given)])
    return {
        **os.environ,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(str, imports)),
    }


@dataclass(frozen=True)
class Shell:
    """Commands run in `folder`. All that they print is added to `log`."""

    folder: Path
    env: Mapping[str, str]
    log: Path
    device: str

    def run(
        self, command: str | Sequence[str], status: int | None = 0, **env: str
    ) -> subprocess.CompletedProcess[str]:
        words = shlex.split(command) if isinstance(command, str) else list(command)
        if words[0] == "mpirun":
            env |= _OPEN_MPI
        with self.log.open("a") as log:
            print(f"\n$ {shlex.join(words)}", file=log, flush=True)
            try:
                done = subprocess.run(
                    ["timeout", "--foreground", "--kill-after=30", str(_LIMIT_SECONDS), *words],
                    cwd=self.folder,
                    env={**self.env, **env},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                )
            except OSError as error:
                raise Unexpected(f"{words[0]}: {error}") from None
            print(_ends(done.stdout), _ends(done.stderr), f"[{done.returncode}]", file=log)
        if status is not None:
            said = (done.stderr or done.stdout).strip()[-300:]
            expect(f"the status of {shlex.join(words)[:80]} ({said})", done.returncode, status)
        return done


def _ends(text: str, size: int = 100_000) -> str:
    return text if len(text) < 2 * size else f"{text[:size]}\n[...]\n{text[-size:]}"
