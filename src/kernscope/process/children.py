"""Child processes that have a group of their own, a time limit, and no survivors."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from msgspec import Struct

_TAIL_BYTES = 1 << 16
_PR_SET_PDEATHSIG = 1
# The working folder must not shadow torch or kernscope, and kernscope need not be installed.
_BOOT = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry] + [sys.argv[1]]
from kernscope.{} import main
main(*sys.argv[2:])
"""


class Child:
    """A process and everything that it starts. Its output goes to files, never to a pipe."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        output: IO[bytes],
        errors: IO[bytes] | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors or output,
            cwd=cwd,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self.pid = self._process.pid

    def signal(self, number: int) -> None:
        # Only end() reaps the leader, so until then the group's id cannot be anyone else's.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def has_exited(self, *, wait: bool = False) -> bool:
        if self._process.returncode is not None:
            return True
        flags = os.WEXITED | os.WNOWAIT | (0 if wait else os.WNOHANG)
        return os.waitid(os.P_PID, self._process.pid, flags) is not None

    def end(self) -> int:
        """Kill what is left of the group, and return the leader's exit status."""
        self.signal(signal.SIGKILL)
        return self._process.wait()


class Finished(Struct, frozen=True):
    """How a command ended. `status` is None if it ran out of time."""

    status: int | None
    seconds: float
    output: str


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    log: Path | None = None,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    errors: IO[bytes] | None = None,
) -> Finished:
    """Run a command to its end, appending its output to `log`; the result holds the last part.

    Raises OSError if the command cannot be started.
    """
    with output_file(log) as output:
        offset = output.seek(0, os.SEEK_END)
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            child.signal(signal.SIGKILL)

        timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), expire)
        start = time.perf_counter()
        child = Child(argv, output=output, errors=errors, cwd=cwd, env=env)
        try:
            timer.start()
            child.has_exited(wait=True)
            seconds = time.perf_counter() - start
        finally:
            timer.cancel()
            status = child.end()
        return Finished(None if expired.is_set() else status, seconds, tail(output, offset))


def python(module: str, *arguments: object) -> list[str]:
    """An interpreter that runs `main` of one of our modules."""
    root = str(Path(__file__).parents[2])
    return [sys.executable, "-u", "-c", _BOOT.format(module), root, *map(str, arguments)]


def output_file(log: Path | None) -> IO[bytes]:
    """`log`, open for appending, or else a file in memory."""
    return log.open("ab+") if log else os.fdopen(os.memfd_create("output"), "rb+")


def tail(file: IO[bytes], offset: int = 0) -> str:
    """The last part of what was written to `file` after `offset`."""
    file.seek(max(offset, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return file.read().decode(errors="replace")


def telling_line(output: str) -> str:
    """The line of a failed command's output that most likely gives the cause."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    diagnostics = (line for line in lines if ": error" in line or "fatal error" in line)
    return next(diagnostics, lines[-1] if lines else "")[:300]


def describe_exit(status: int | None, timeout: float) -> str:
    if status is None:
        return f"timed out after {timeout:g} s (--timeout sets the limit)"
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return f"was killed by {name}" + (", perhaps for lack of memory" * (name == "SIGKILL"))


def environment(overlay: Mapping[str, str]) -> dict[str, str]:
    """A child's environment. Programs beside this Python, such as ninja, are found last."""
    env = {**os.environ, **overlay}
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    return env


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextlib.contextmanager
def termination_interrupts() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so that children are ended."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if on_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
