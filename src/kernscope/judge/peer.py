"""The judge's end of the line to a referee or a worker."""

import contextlib
import math
import select
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from kernscope.judge import messages
from kernscope.judge.messages import HEADER, Blame, Failed, Message, Reply, Start, Tick
from kernscope.judge.nursery import Process
from kernscope.judge.sources import is_user_file
from kernscope.process import children

R = TypeVar("R", bound=Message)

_POLL_SECONDS = 0.1
_SEND_SECONDS = 60
_DECODER = msgspec.msgpack.Decoder(Reply)


class PeerError(Exception):
    def __init__(self, blame: Blame, message: str) -> None:
        super().__init__(message)
        self.blame = blame


class Peer:
    """A child that answers one request at a time. Between turns it can be kept stopped."""

    def __init__(self, spawn: Callable[[int, IO[bytes]], Process], start: Start, log: Path) -> None:
        """`spawn` starts the child, given its end of the line and its output."""
        self._log = log
        self._received = bytearray()
        self._link, theirs = socket.socketpair()
        with theirs, log.open("ab") as output:
            self._child = spawn(theirs.fileno(), output)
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
        self._asked_at = time.monotonic()  # of any request that was queued behind this one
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

    def finish(self, timeout: float) -> int:
        """Let the child leave by itself, so that a tool that it runs under can report."""
        self._link.close()
        self._child.signal(signal.SIGCONT)
        self._await_exit(timeout)
        return self.end()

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

    def _await_exit(self, seconds: float) -> None:
        children.await_exit(self._child.has_exited, seconds)

    def _died(self) -> PeerError:
        self._await_exit(5)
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
