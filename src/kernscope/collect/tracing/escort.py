"""Takes a program through a profiler that would change its arguments, output or exit status.

`escort.py LOG N TOOL... PROGRAM...` runs the N words of the tool on `escort.py JOB`, which runs the
program. The tool prints to LOG and has no LD_PRELOAD of ours. If it never starts the program, the
program runs alone. This is a script, and uses only the standard library.
"""

import contextlib
import fcntl
import json
import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

_SELF = [sys.executable, "-I", "-S", __file__]
_HIDDEN = "KERNSCOPE_HIDDEN_PRELOAD"
_RELAYED = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_FROM_TERMINAL = 0x80  # SI_KERNEL: the program has had that signal too
_FIRST_SPARE, _NOT_FOUND = 100, 127


def _outside(log: Path, tool: Sequence[str], command: Sequence[str]) -> NoReturn:
    if preload := os.environ.pop("LD_PRELOAD", ""):
        os.execve(sys.executable, [*_SELF, *sys.argv[1:]], {**os.environ, _HIDDEN: preload})
    preload, job = os.environ.pop(_HIDDEN, ""), log.with_name("job.json")
    streams = {}
    for number in range(3):
        with contextlib.suppress(OSError):  # it is closed
            streams[number] = fcntl.fcntl(number, fcntl.F_DUPFD, _FIRST_SPARE)
    _save(job, {"command": command, "preload": preload, "streams": list(streams.items())})

    signalled = []

    def relay(number: int, tool_pid: int) -> None:
        signalled.append(number)
        state = _load(job)
        with contextlib.suppress(ProcessLookupError):
            os.kill(state["pid"] if "pid" in state and "status" not in state else tool_pid, number)

    quiet = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, str(log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    try:
        status = _wait(_spawn([*tool, *_SELF, str(job)], os.environ, quiet), relay)
    except OSError as error:
        log.write_text(f"cannot run {tool[0]}: {error.strerror}\n")
        status = _NOT_FOUND
    state = _load(job)
    job.unlink()
    if "pid" not in state and not signalled and -status not in _RELAYED:
        for spare in streams.values():
            os.close(spare)
        _alone(command, preload)
    _end_as(state.get("status", status))


def _inside(job: Path) -> None:
    """Ends well whatever the program did, so that the tool writes what it has."""
    state = _load(job)
    actions = [(os.POSIX_SPAWN_DUP2, spare, number) for number, spare in state["streams"]]
    closing = [(os.POSIX_SPAWN_CLOSE, spare) for _, spare in state["streams"]]
    state["pid"] = _spawn(state["command"], _preloading(state["preload"]), [*actions, *closing])
    _save(job, state)
    state["status"] = os.waitstatus_to_exitcode(os.waitpid(state["pid"], 0)[1])
    _save(job, state)


def _spawn(argv: Sequence[str], env: Mapping[str, str], actions: Sequence[Any]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, {*_RELAYED, signal.SIGCHLD})
    return os.posix_spawnp(
        argv[0], list(argv), env, file_actions=actions, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
    )


def _wait(pid: int, relay: Callable[[int, int], None]) -> int:
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        got = signal.sigwaitinfo({*_RELAYED, signal.SIGCHLD})
        if got.si_signo in _RELAYED and got.si_code != _FROM_TERMINAL:
            relay(got.si_signo, pid)
    return os.waitstatus_to_exitcode(ended[1])


def _alone(command: Sequence[str], preload: str) -> NoReturn:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(command[0], list(command), _preloading(preload))
    except OSError as error:
        os.write(2, f"cannot run {command[0]}: {error.strerror}\n".encode(errors="replace"))
        sys.exit(_NOT_FOUND)


def _end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _preloading(ours: str) -> dict[str, str]:
    both = f"{ours} {os.environ.get('LD_PRELOAD', '')}".strip()
    return {**os.environ, "LD_PRELOAD": both} if both else dict(os.environ)


def _save(job: Path, state: Mapping[str, Any]) -> None:
    draft = job.with_suffix(".draft")
    draft.write_text(json.dumps(state))
    draft.replace(job)


def _load(job: Path) -> dict[str, Any]:
    state: dict[str, Any] = json.loads(job.read_text())
    return state


if __name__ == "__main__":
    if len(sys.argv) == 2:
        _inside(Path(sys.argv[1]))
    else:
        split = 3 + int(sys.argv[2])
        _outside(Path(sys.argv[1]), sys.argv[3:split], sys.argv[split:])
