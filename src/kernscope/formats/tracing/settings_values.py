"""The types of a trace's settings, and how their values are spelt.

`parse` and `check` raise a ValueError that holds only the remedy; the caller knows the place.
"""

import math
import re
import time
from typing import Any, Protocol

from msgspec import Struct

from kernscope.model.errors import nearest, suggest

# The domains of ROCM_DOMAINS that switch a field of TraceSettings, the usual name first.
DOMAINS = {
    "gpu_calls": ("hip_runtime_api", "hip_api", "hip_runtime_api_ext"),
    "ranges": ("marker_api", "roctx", "marker_core_api", "marker_core_range_api"),
    "kernels": ("kernel_dispatch",),
    "copies": ("memory_copy",),
}
OUR_DOMAINS = tuple(name for names in DOMAINS.values() for name in names)
_OTHER_DOMAIN = re.compile(
    r"\w+_api(_ext)?|kfd_\w+|code_object|hip_(graph|stream)|memory_allocation|ompt"
    r"|page_migration|runtime_initialization|scratch_memory"
)
_COUNTER = re.compile(r"[A-Za-z_][\w.\[\]]*(:device=[0-9]{1,4})?", re.ASCII)


class Type(Protocol):
    @property
    def name(self) -> str: ...

    def parse(self, text: str) -> Any: ...

    def check(self, value: Any) -> None: ...


class Switch:
    name = "on or off"

    def parse(self, text: str) -> bool:
        if text.lower() in ("on", "true", "yes", "t", "y", "off", "false", "no", "f", "n"):
            return text.lower() in ("on", "true", "yes", "t", "y")
        if not re.fullmatch("[0-9]+", text):
            raise ValueError("write true or false")
        return bool(text.strip("0"))

    def check(self, value: object) -> None:
        if not isinstance(value, bool):
            raise ValueError("give True or False")


class Number(Struct, frozen=True):
    """`name` is its unit. With `or_zero`, 0 stands for no choice."""

    name: str
    least: float
    most: float
    whole: bool = False
    or_zero: bool = False

    def parse(self, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        return int(value) if value.is_integer() and abs(value) <= self.most else value

    def check(self, value: object) -> None:
        if not (
            isinstance(value, int if self.whole else int | float)
            and (self.least <= value <= self.most or (self.or_zero and value == 0))
        ):
            raise ValueError(
                f"give a {'whole' if self.whole else 'plain'} number of {self.name} from "
                f"{self.least:.15g} to {self.most:.15g}"
            )


class Text(Struct, frozen=True):
    name: str
    may_be_empty: bool = False

    def parse(self, text: str) -> str:
        if ";" in text:
            raise ValueError("give one value, and begin a comment with #")
        return text

    def check(self, value: str) -> None:
        if not (value or self.may_be_empty):
            raise ValueError(f"give a {self.name}")
        if not value.isprintable() or re.match("[\u2018\u201c]", value):
            raise ValueError("retype it without curly quotes or unprintable characters")


class TimeFormat(Text, frozen=True):
    def check(self, value: str) -> None:
        super().check(value)
        if not (stamp := time.strftime(value)).strip(".") or "/" in stamp:
            raise ValueError("it must give the name of one folder, as %F_%H.%M does")


class Counters:
    name = "names"

    def parse(self, text: str) -> tuple[str, ...]:
        return _names(text)

    def check(self, value: tuple[str, ...]) -> None:
        for name in value:
            if not _COUNTER.fullmatch(name):
                raise ValueError(f"write NAME or NAME:device=N, and not {name!r}")


class Domains:
    name = "names"

    def parse(self, text: str) -> tuple[str, ...]:
        return _names(text.lower())

    def check(self, value: tuple[str, ...]) -> None:
        for name in (name for name in value if name not in OUR_DOMAINS):
            if not _OTHER_DOMAIN.fullmatch(name) or nearest(name, OUR_DOMAINS, cutoff=0.85):
                usual = [names[0] for names in DOMAINS.values()]
                raise ValueError(f"{name!r} is no domain; {suggest(name, usual)}")


def spelt(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.findall(r"[^\s,;]+", text)))
