"""The judge's end of the line to a referee or a worker."""

import contextlib
import math
import select
import signal
import socket
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from kernscope.judge import messages
from kernscope.judge.messages import HEADER, Blame, Failed, Message, Reply, Start, Tick
from kernscope.process import children

CHILD_MARK = "KERNSCOPE_JUDGE_CHILD"

R = TypeVar("R", bound=Message)

# The working folder must not shadow torch or kernscope, and kernscope need not be installed.
_BOOT = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry] + [sys.argv[1]]
from kernscope.judge.child.main import main
main(sys.argv[2], int(sys.argv[3]))
"""
_POLL_SECONDS = 0.1
_SEND_SECONDS = 60
_DECODER = msgspec.msgpack.Decoder(Reply)


class PeerError(Exception):
    def __init__(self, blame: Blame, message: str) -> None:
        super().__init__(message)
        self.blame = blame


class Peer:
    """A child that answers one request at a time. Between turns it can be kept stopped."""

    def __init__(
        self, role: str, start: Start, *, cwd: str, env: Mapping[str, str], log: Path
    ) -> None:
        self._log = log
        self._received = bytearray()
        self._link, theirs = socket.socketpair()
        root = str(Path(__file__).parents[2])
        with theirs, log.open("ab") as output:
            self._child = children.Child(
                [sys.executable, "-u", "-c", _BOOT, root, role, str(theirs.fileno())],
                output=output,
                cwd=cwd,
                env=children.environment({**env, CHILD_MARK: "1"}),
                pass_fds=(theirs.fileno(), start.exchange_fd),
            )
        self.alive = True
        self._link.settimeout(_SEND_SECONDS)
        self.send(start)

    def send(self, request: Message) -> None:
        self._child.signal(signal.SIGCONT)
        self._asked_at = time.monotonic()
        with contextlib.suppress(OSError):  # receive() finds out what became of the child
            messages.send(self._link, request)

    def receive(self, expected: type[R], timeout: float, ticks: float = 0) -> R:
        """The reply to the last request. The time limit restarts at each of `ticks` ticks."""
        since = self._asked_at
        while isinstance(reply := self._next(since, timeout), Tick) and ticks > 0:
            since, ticks = time.monotonic(), ticks - 1
        if isinstance(reply, Failed):
            raise PeerError(reply.blame, reply.message)
        if not isinstance(reply, expected):
            raise self._garbled()
        return reply

    def ask(self, request: Message, expected: type[R], timeout: float, ticks: float = 0) -> R:
        """Give the child a turn, and stop it again, so that its idle threads disturb nobody."""
        self.send(request)
        try:
            return self.receive(expected, timeout, ticks)
        finally:
            self.pause()

    def pause(self) -> None:
        self._child.signal(signal.SIGSTOP)

    def kill(self) -> None:
        self._child.signal(signal.SIGKILL)

    def end(self) -> int:
        self.alive = False
        self._link.close()
        return self._child.end()

    def _next(self, since: float, timeout: float) -> Message:
        poll = select.poll()
        poll.register(self._link, select.POLLIN)
        while len(self._received) < (end := self._frame_end()):
            if poll.poll(_POLL_SECONDS * 1000):
                try:
                    chunk = self._link.recv(1 << 20)
                except OSError:
                    chunk = b""
                if not chunk:
                    raise self._died()
                self._received += chunk
            elif self._child.has_exited():  # a process that it forked may hold the line open
                raise self._died()
            elif time.monotonic() > since + timeout:
                self.end()
                raise PeerError("kernel", children.describe_exit(None, timeout))
        body = self._received[HEADER.size : int(end)]
        del self._received[: int(end)]
        try:
            reply: Message = _DECODER.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._garbled() from None
        return reply

    def _frame_end(self) -> float:
        if len(self._received) < HEADER.size:
            return math.inf
        return HEADER.size + int(HEADER.unpack_from(self._received)[0])

    def _died(self) -> PeerError:
        deadline = time.monotonic() + 5
        while not self._child.has_exited() and time.monotonic() < deadline:
            time.sleep(0.01)
        how = children.describe_exit(self.end(), 0)
        with self._log.open("rb") as log:
            place = _crash_site(children.tail(log))
        return PeerError("kernel", f"its process {how}{place}")

    def _garbled(self) -> PeerError:
        self.end()
        return PeerError("kernel", "its process wrote to the judge's channel")


def _crash_site(log: str) -> str:
    """The innermost line of the user's code in the stack that faulthandler printed."""
    _, found, stack = log.rpartition("Current thread")
    for line in stack.splitlines() if found else []:
        _, _, rest = line.partition('File "')
        file, _, number = rest.partition('", line ')
        if number and is_user_file(file):
            return f" at {Path(file).name}:{number.split()[0]}"
    return ""


def is_user_file(file: str) -> bool:
    ours = str(Path(__file__).parents[1])
    library = str(Path(contextlib.__file__).parent)
    return not (file.startswith(("<", ours + "/", library + "/")) or "-packages/" in file)
