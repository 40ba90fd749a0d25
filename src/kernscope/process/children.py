"""Child processes that have a group of their own, a time limit, and no survivors."""

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TypeVar

from msgspec import Struct

T = TypeVar("T")

_TAIL_BYTES = 1 << 16
_PR_SET_PDEATHSIG = 1
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2
# The working folder must not shadow torch or kernscope, and kernscope need not be installed.
_BOOT = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry]
sys.path.insert({place}, sys.argv[1])
from kernscope.{module} import main
main(*sys.argv[2:])
"""
# Marks a folder that has kernscope, and what else was lent to a system that lacks it.
KIT_MARK = ".kernscope-kit"


class Child:
    """A process and all that it starts. Its output goes to a file, unless someone reads it."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        output: IO[bytes],
        errors: IO[bytes] | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        stdin: int = subprocess.DEVNULL,
    ) -> None:
        self._process = subprocess.Popen(
            argv,
            stdin=stdin,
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


class Threads:
    """Threads that wait for children. Ctrl-C reaches only the caller's, which then ends those."""

    def __init__(self) -> None:
        self.halted = False
        self.children: list[Child] = []

    def each(self, function: Callable[[T], None], items: Iterable[T], at_once: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(at_once)
        try:
            list(pool.map(function, items))
        except BaseException:
            self.halted = True
            for child in self.children:
                child.signal(signal.SIGKILL)
            raise
        finally:
            pool.shutdown(cancel_futures=True)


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
    threads: Threads | None = None,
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
            if threads:
                threads.children.append(child)
            if not (threads and threads.halted):
                child.has_exited(wait=True)
            seconds = time.perf_counter() - start
        finally:
            timer.cancel()
            status = child.end()
        return Finished(None if expired.is_set() else status, seconds, tail(output, offset))


def await_exit(has_exited: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not has_exited() and time.monotonic() < deadline:
        time.sleep(0.005)


def python(module: str, *arguments: object) -> list[str]:
    """An interpreter that runs `main` of one of our modules."""
    root = Path(__file__).parents[2]
    flags = booting(module, is_kit=(root / KIT_MARK).exists())
    return [sys.executable, *flags, str(root), *map(str, arguments)]


def booting(module: str, *, is_kit: bool) -> list[str]:
    """An interpreter's flags, which the folder with kernscope follows. A kit's packages win."""
    return ["-u", "-c", _BOOT.format(module=module, place=0 if is_kit else "len(sys.path)")]


def output_file(log: Path | None) -> IO[bytes]:
    """`log`, open for appending, or else a file in memory."""
    return log.open("ab+") if log else os.fdopen(memory_file("output"), "rb+")


def memory_file(name: str) -> int:
    """Its descriptor. conda's Pythons have neither `os.memfd_create` nor these numbers."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def forbid_shrinking(descriptor: int) -> None:
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)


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
