"""Devices, and what else a machine offers."""

import re
from typing import Literal

from msgspec import Struct

from kernscope.model.errors import UsageError, suggest
from kernscope.model.words import counted

DeviceKind = Literal["cpu", "cuda", "rocm", "npu"]

VENDORS: dict[DeviceKind, str] = {"cpu": "CPU", "cuda": "NVIDIA", "rocm": "AMD", "npu": "Ascend"}
_KINDS: dict[str, DeviceKind] = {
    "cpu": "cpu",
    "cuda": "cuda",
    "rocm": "rocm",
    "hip": "rocm",
    "npu": "npu",
    "ascend": "npu",
}


class Device(Struct, frozen=True, kw_only=True):
    """A processor that kernels run on. What could not be read is None."""

    kind: DeviceKind
    name: str
    index: int = 0
    architecture: str | None = None
    driver: str | None = None
    memory_bytes: int | None = None
    core_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    threads: int | None = None
    uuid: str | None = None

    def __str__(self) -> str:
        if self.kind != "cpu":
            return f"{self.kind}:{self.index} ({self.name})"
        threads = f", {counted(self.threads, 'thread')}" if self.threads else ""
        return f"cpu ({self.name}{threads})"


class Tool(Struct, frozen=True, kw_only=True):
    """A driver, compiler, profiler or package. `path` is None where it is missing."""

    name: str
    role: Literal["driver", "compiler", "profiler", "package"]
    unlocks: str
    path: str | None = None
    version: str | None = None


class DoctorResult(Struct, frozen=True, kw_only=True):
    """What a machine has and lacks. Accelerators come before the CPU."""

    devices: tuple[Device, ...]
    tools: tuple[Tool, ...]
    built: tuple[str, ...] = ()


def parse_device(text: str) -> tuple[DeviceKind | None, int | None]:
    """The kind and index in a name such as `cuda:1`. `auto` has neither."""
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", text.strip().lower())
    if match and match[0] == "auto":
        return None, None
    if not match or match[1] not in _KINDS:
        remedy = suggest(text, ["auto", "cpu", "cuda", "cuda:0", "rocm", "npu"])
        raise UsageError(f"--device: unknown device '{text}'; {remedy}")
    return _KINDS[match[1]], None if match[2] is None else int(match[2])
