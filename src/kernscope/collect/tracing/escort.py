"""Takes a program past a profiler that would change its arguments, output or exit status.

`escort.py LOG N TOOL... PROGRAM...` runs the N words of the tool, printing to LOG, on a proxy.
These tools reach a program through its variables, so the proxy hands those back, and lives for as
long as the program then runs with them. If no proxy comes, the program runs without the tool.
This is a script, and uses only the standard library.
"""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

_SELF = [sys.executable, "-I", "-S", __file__]
_HIDDEN = "KERNSCOPE_HIDDEN_PRELOAD"
_RELAYED = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_FROM_TERMINAL = 0x80  # SI_KERNEL: the program has had that signal too
_NOT_FOUND = 127
_POLLING_SECONDS = 0.05


def _escort(log: Path, tool: Sequence[str], command: Sequence[str]) -> NoReturn:
    """Neither this process nor the tool is to be traced, so LD_PRELOAD is put aside."""
    if preload := os.environ.pop("LD_PRELOAD", ""):
        os.execve(sys.executable, [*_SELF, *sys.argv[1:]], {**os.environ, _HIDDEN: preload})
    preload = os.environ.pop(_HIDDEN, "")
    with contextlib.ExitStack() as stack:
        env = dict(os.environ)
        try:
            env = _variables(log, tool, stack) or env
        except OSError as error:
            log.write_text(f"cannot run {tool[0]}: {error}\n")
        if both := f"{preload} {env.get('LD_PRELOAD', '')}".strip():
            env["LD_PRELOAD"] = both
        status = _run(command, env)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _variables(log: Path, tool: Sequence[str], stack: contextlib.ExitStack) -> dict[str, str]:
    """The proxy's, or none. Closing `stack` ends the proxy, and waits for the tool to write."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/proxy")
        listener.listen()
        listener.settimeout(_POLLING_SECONDS)
        with log.open("wb") as output:
            running = subprocess.Popen(
                [*tool, *_SELF, address],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for the program
            )
        stack.callback(running.wait)
        while running.poll() is None:
            with contextlib.suppress(TimeoutError):
                proxy = stack.enter_context(listener.accept()[0])
                with proxy.makefile("rb") as text:
                    return dict(json.loads(text.read() or "{}"))
    return {}


def _proxy(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        line.sendall(json.dumps(dict(os.environ)).encode())
        line.shutdown(socket.SHUT_WR)
        line.recv(1)


def _run(command: Sequence[str], env: Mapping[str, str]) -> int:
    awaited = {*_RELAYED, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        pid = os.posix_spawnp(
            command[0], list(command), env, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON
        )
    except OSError as error:
        sys.stderr.write(f"cannot run {command[0]}: {error.strerror}\n")
        return _NOT_FOUND
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        got = signal.sigwaitinfo(awaited)
        if got.si_signo in _RELAYED and got.si_code != _FROM_TERMINAL:
            os.kill(pid, got.si_signo)
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if len(sys.argv) == 2:
        _proxy(sys.argv[1])
    else:
        split = 3 + int(sys.argv[2])
        _escort(Path(sys.argv[1]), sys.argv[3:split], sys.argv[split:])
