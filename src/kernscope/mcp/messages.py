"""What the server and a job's process tell each other, as lines of JSON."""

from typing import Any

from msgspec import Struct

from kernscope.model.errors import KernscopeError

_LONGEST_ERROR = 2000


class Request(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]


class Doing(Struct, frozen=True, tag=True):
    words: str


class Done(Struct, frozen=True, tag=True):
    answer: dict[str, Any]


class Failed(Struct, frozen=True, tag=True):
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failed":
        """A long message keeps its end, where the remedy is."""
        known = isinstance(error, KernscopeError | OSError)
        words = str(error) if known else f"internal error: {error!r}; see the server's stderr"
        if len(words) > _LONGEST_ERROR:
            words = f"{words[: _LONGEST_ERROR // 2]}…{words[-_LONGEST_ERROR // 2 :]}"
        return cls(words)


Message = Doing | Done | Failed
