"""The folder of a rank that ran under rocprofv3 or msprof, and what was asked of that tool."""

from pathlib import Path
from typing import Literal

import msgspec

from kernscope.model.errors import UsageError
from kernscope.process import files

# Beside the request: the tool's own folder, and what it printed, where that was held back.
OUTPUT, LOG = "output", "tool.log"
_NAME, _VERSION = "request.json", 1


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """`counters` are by the host's number of a device. The switches are those of the settings."""

    format_version: int = _VERSION
    tool: Literal["rocprofv3", "msprof"]
    counters: dict[int, list[str]]
    gpu_calls: bool
    kernels: bool
    copies: bool
    ranges: bool


def write(folder: Path, request: Request) -> None:
    files.write_whole(folder / _NAME, msgspec.json.encode(request))


def read(folder: Path) -> Request | None:
    """None if no tool was run."""
    path = folder / _NAME
    try:
        request = msgspec.json.decode(path.read_bytes(), type=Request)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError):
        request = None
    if request is None or request.format_version != _VERSION:
        raise UsageError(f"{path} is damaged, or from a newer kernscope")
    return request
