"""What the caller and an agent say to each other: typed MessagePack, which runs no code."""

import struct
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from kernscope.model.environment import Place
from kernscope.model.errors import KernscopeError, MachineError, UsageError
from kernscope.process.workspace import Workspace

# An agent's first bytes. Whatever its system printed before them is no message.
GREETING = b"\0kernscope agent\0"
LENGTH = struct.Struct("<Q")


class Request(Struct, frozen=True, kw_only=True):
    """Call `job`, as MODULE:FUNCTION, on `order`. A variable that is None in `env` is unset,
    and one in `defaults` is set only if it is not.

    `turns` and `accelerator` are those of a Turn, if other jobs may run meanwhile.
    `sent` are the caller's paths that came along, and `returned` the workspace if that goes back.
    Both lie under the agent's mirror, but for what is `staying` in them.
    """

    job: str
    order: Any
    cwd: str
    env: dict[str, str | None] = {}
    defaults: dict[str, str] = {}
    workspace: Workspace | None = None
    turns: str | None = None
    accelerator: str | None = None
    gpu: int | None = None
    place: Place | None = None
    sent: tuple[str, ...] = ()
    returned: str | None = None
    staying: tuple[str, ...] = ()


class Said(Struct, frozen=True, tag=True):
    level: int
    text: str


class Done(Struct, frozen=True, tag=True):
    result: Any


class Refused(Struct, frozen=True, tag=True):
    status: int
    text: str

    def error(self) -> KernscopeError:
        kinds = {kind.exit_status: kind for kind in (UsageError, MachineError)}
        return kinds.get(self.status, KernscopeError)(self.text)


Reply = Said | Done | Refused


def framed(message: Request | Reply) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


class Replies:
    """An agent's output, which arrives in pieces."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._greeted = False

    def add(self, piece: bytes) -> list[Reply]:
        unread = self._unread
        unread += piece
        if not self._greeted and (start := unread.find(GREETING)) >= 0:
            self._greeted = True
            del unread[: start + len(GREETING)]
        found: list[Reply] = []
        while self._greeted and len(unread) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(unread)[0]
            if len(unread) < end:
                break
            found.append(msgspec.msgpack.decode(unread[LENGTH.size : end], type=Reply))
            del unread[:end]
        return found


def plain(value: object) -> Any:
    return msgspec.to_builtins(value, builtin_types=(bytes,))


def respelt(value: Any, change: Callable[[str], str]) -> Any:
    """Plain data, with `change` made to each text in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: respelt(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [respelt(item, change) for item in value]
    return value
