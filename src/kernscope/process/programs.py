"""A user's program: checking its command, and running it in our place."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from kernscope.model.errors import UsageError
from kernscope.process import children, files

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def words(
    verb: str,
    command: str | Sequence[str],
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str],
) -> tuple[str, ...]:
    """The command that `kernscope VERB` was given, once it is known that it can be run."""
    try:
        argv = shlex.split(command) if isinstance(command, str) else list(map(os.fspath, command))
    except ValueError as error:
        raise UsageError(f"cannot split the command ({error}); close its quotes") from None
    if not argv:
        raise UsageError(f"no program to {verb}; name one, as in `kernscope {verb} ./app`")
    if cwd and not Path(cwd).is_dir():
        raise UsageError(f"cwd: {cwd} is no folder; check the path")
    path = Path(cwd or "", argv[0])
    found = shutil.which(
        str(path.absolute()) if os.sep in argv[0] else argv[0],
        path=children.environment(env)["PATH"],
    )
    if not found:
        if path.suffix == ".py" and path.is_file():
            remedy = f"write `kernscope {verb} -- python {shlex.join(argv)}`"
        elif path.is_file():
            remedy = f"write ./{argv[0]}" if os.access(path, os.X_OK) else "make it executable"
        else:
            remedy = files.missing_file(path)
        raise UsageError(f"cannot run {argv[0]}; {remedy}")
    return tuple(argv)


@contextlib.contextmanager
def in_foreground(
    argv: Sequence[str], env: Mapping[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """It has our terminal, descriptors and process group, gets our signals, and dies with us.

    A launcher talks to its ranks over descriptors that they inherit.
    """
    try:
        process = subprocess.Popen(
            argv, env=env, close_fds=False, preexec_fn=children.die_with_parent
        )
    except OSError as error:
        raise UsageError(
            f"cannot run {argv[0]}: {error.strerror}; check that it is a program for this "
            "machine, or a script with a #! line"
        ) from None

    def pass_on(number: int, _: object) -> None:
        if number not in _FROM_KEYS or not _has_terminal():  # or it has had the key's already
            process.send_signal(number)

    with _handled_by(pass_on):
        try:
            yield process
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, handler)
        for number in _PASSED_ON
        if on_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _has_terminal() -> bool:
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[5]) == os.getpgrp()
