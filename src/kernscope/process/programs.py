"""A user's program: checking its command, and running it in our place."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from kernscope.model.errors import UsageError
from kernscope.process import children, files

_PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGXCPU, signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
)
# How long a sender may take to reach each process of a group or a job.
_SENDING_SECONDS = 0.05


def words(
    verb: str,
    command: str | Sequence[str],
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str],
) -> tuple[str, ...]:
    """The command that `kernscope VERB` was given, once it is known that it can be run."""
    try:
        argv = shlex.split(command) if isinstance(command, str) else list(map(_word, command))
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


def _word(word: str | os.PathLike[str]) -> str:
    """A Path drops its `./`, without which a program is looked for on PATH."""
    bare = isinstance(word, Path) and len(word.parts) == 1 and os.access(word, os.X_OK)
    return f"./{word}" if bare else os.fspath(word)


@contextlib.contextmanager
def in_foreground(
    argv: Sequence[str], env: Mapping[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """It has our terminal, descriptors and process group, gets our signals, and dies with us.

    A launcher talks to its ranks over descriptors that they inherit.
    """
    try:
        process = subprocess.Popen(
            argv, env=_with_own_locale(env), close_fds=False, preexec_fn=children.die_with_parent
        )
    except OSError as error:
        raise UsageError(
            f"cannot run {argv[0]}: {error.strerror}; check that it is a program for this "
            "machine, or a script with a #! line"
        ) from None

    witness = _Witness()

    def pass_on(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            if not witness.has_had(number) or os.getpgid(process.pid) != os.getpgrp():
                process.send_signal(number)

    with contextlib.closing(witness), _handled_by(pass_on):
        try:
            yield process
        finally:
            process.kill()
            process.wait()


class _Witness:
    """An idle process that blocks signals. Those that reach it have reached the program too.

    Terminals and launchers signal a whole group, and a second SIGTERM may cut a checkpoint short.
    """

    def __init__(self) -> None:
        self._had = 0
        self._process = self._started()

    def has_had(self, number: int) -> bool:
        """A pending signal cannot be cleared, so a new process takes over each time."""
        time.sleep(_SENDING_SECONDS)
        new = self._started()
        old, self._process = self._process, new
        status = Path(f"/proc/{old[0]}/status").read_text(errors="replace")
        self._end(*old)
        if pending := re.search(r"ShdPnd:\s*(\w+)", status):
            self._had |= int(pending[1], 16)
        had, self._had = self._had >> (number - 1) & 1, self._had & ~(1 << (number - 1))
        return bool(had)

    def close(self) -> None:
        self._end(*self._process)

    @staticmethod
    def _started() -> tuple[int, int]:
        """Its id, and the pipe without which it ends."""
        theirs, ours = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, theirs, 0)]
        cat = shutil.which("cat", path=f"{os.defpath}:{os.environ.get('PATH', '')}") or "cat"
        pid = os.posix_spawn(cat, ["cat"], {}, file_actions=actions, setsigmask=_PASSED_ON)
        os.close(theirs)
        return pid, ours

    @staticmethod
    def _end(pid: int, pipe: int) -> None:
        os.close(pipe)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _with_own_locale(env: Mapping[str, str]) -> Mapping[str, str]:
    """In the C locale, Python sets LC_CTYPE for itself."""
    at_start = b"\0" + Path("/proc/self/environ").read_bytes()
    ours = env.get("LC_CTYPE") == "C.UTF-8" and b"\0LC_CTYPE=" not in at_start
    return {name: value for name, value in env.items() if not (ours and name == "LC_CTYPE")}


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
