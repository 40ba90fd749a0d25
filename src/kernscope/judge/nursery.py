"""Starting referees and workers quickly: torch is imported once, and that process is forked."""

import contextlib
import os
import signal
import socket
import struct
from collections.abc import Mapping, Sequence
from typing import IO, Protocol

from kernscope.model.errors import MachineError
from kernscope.process import children

CHILD_MARK = "KERNSCOPE_JUDGE_CHILD"

# An order and a process id. The reply is one number.
ORDER, REPLY = struct.Struct("<ci"), struct.Struct("<i")
FORK, POLL, REAP = b"f", b"p", b"r"

# Importing torch is not the kernel's doing, so --timeout does not cut it short.
START_SECONDS = 600


class Process(Protocol):
    """A child and everything that it starts."""

    def signal(self, number: int) -> None: ...

    def has_exited(self) -> bool: ...

    def end(self) -> int: ...


def command(module: str, *arguments: object) -> list[str]:
    """An interpreter that runs `main` of a module in judge/child."""
    return children.python(f"judge.child.{module}", *arguments)


def launch(
    descriptors: Sequence[int],
    *,
    cwd: str,
    env: Mapping[str, str],
    output: IO[bytes],
    under: Sequence[str] = (),
) -> children.Child:
    """A new interpreter: given one descriptor it forks others, and given two it serves itself."""
    return children.Child(
        [*under, *command("main", *descriptors)],
        output=output,
        cwd=cwd,
        env=children.environment({**env, CHILD_MARK: "1"}),
        pass_fds=descriptors,
    )


class Nursery(contextlib.AbstractContextManager["Nursery"]):
    """A parent for each folder and environment, as both count from the interpreter's start."""

    def __init__(self) -> None:
        self._parents: dict[object, Parent] = {}

    def __exit__(self, *_: object) -> None:
        for parent in self._parents.values():
            parent.end()

    def parent(self, cwd: str, env: Mapping[str, str]) -> "Parent":
        """Returns at once, while torch is still being imported."""
        key = cwd, frozenset(env.items())
        if key not in self._parents or not self._parents[key].alive:
            self._parents[key] = Parent(cwd, env)
        return self._parents[key]


class Parent:
    """A process that has imported torch and has touched no device, problem or kernel."""

    def __init__(self, cwd: str, env: Mapping[str, str]) -> None:
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._link.settimeout(START_SECONDS)
        self._output = children.output_file(None)
        with theirs:
            self._child = launch([theirs.fileno()], cwd=cwd, env=env, output=self._output)
        self.alive = True

    def fork(self, descriptors: Sequence[int], output: IO[bytes]) -> Process:
        pid = self.order(FORK, 0, [output.fileno(), *descriptors])
        if pid is None:
            raise MachineError(
                f"torch could not start ({self._last_words}); run `kernscope doctor`"
            )
        return _Forked(self, pid)

    def order(self, order: bytes, pid: int, descriptors: Sequence[int] = ()) -> int | None:
        """None if this process is gone, in which case so are its children."""
        reply = b""
        try:
            with contextlib.suppress(OSError):
                socket.send_fds(self._link, [ORDER.pack(order, pid)], descriptors)
                reply = self._link.recv(REPLY.size)
        finally:  # after Ctrl-C here, a late reply would be taken for that of the next order
            if not reply:
                self.end()
        return int(REPLY.unpack(reply)[0]) if reply else None

    def end(self) -> None:
        if self.alive:
            self.alive = False
            self._link.close()
            ending = children.describe_exit(self._child.end(), 0)
            with self._output:
                self._last_words = children.telling_line(children.tail(self._output)) or ending


class _Forked:
    def __init__(self, parent: Parent, pid: int) -> None:
        self._parent = parent
        self._pid = pid
        self._status: int | None = None

    def signal(self, number: int) -> None:
        # The parent reaps only when told to, so until then the group's id cannot be another's.
        if self._status is None and self._parent.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, number)

    def has_exited(self) -> bool:
        return self._status is not None or self._parent.order(POLL, self._pid) != 0

    def end(self) -> int:
        if self._status is None:
            self.signal(signal.SIGKILL)
            status = self._parent.order(REAP, self._pid)
            self._status = -signal.SIGKILL if status is None else status
        return self._status
