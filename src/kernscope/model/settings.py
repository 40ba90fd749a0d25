"""How a run checks and times. Every default is defined here, once."""

import math
import re
from typing import Literal

from msgspec import Struct

from kernscope.model.device import parse_device
from kernscope.model.domain import parse_domain
from kernscope.model.errors import UsageError, suggest

Cache = Literal["cold", "warm"]

OUTPUT_DIR = "results"
EXTRACT_DIR, EXTRACT_TOP = "extracted", 3
TOP_K = 20
GUI_HOST, GUI_PORT = "127.0.0.1", 8050
GAP_CATEGORIES = ("kernel", "gpu")
GAP_IGNORED = ("gpu_user_annotation", "user_annotation")
OP_SEED = 42
WEIGHTS_SEED = 42
SEED_LIMIT = 2**32
# The logging level of what a user should know, though nothing is wrong.
NOTICE = 25


class Settings(Struct, frozen=True, kw_only=True):
    """The settings of one run, after flags and config files were merged."""

    seed: int = OP_SEED
    device: str = "auto"
    perf: bool = True
    cache: Cache = "cold"
    timeout: float = 600.0
    budget: float = 3.0
    warmup: int | None = None
    iterations: int | None = None
    kernel_filter: str | None = None
    atol: float | None = None
    rtol: float | None = None
    allow_tf32: bool = False
    domain: str | None = None
    sanitize: bool = False

    @property
    def has_own_tolerance(self) -> bool:
        return self.atol is not None or self.rtol is not None

    def __post_init__(self) -> None:
        parse_device(self.device)
        if self.domain is not None:
            parse_domain(self.domain, "--domain")
        if self.cache not in ("cold", "warm"):
            raise UsageError(f"cache is '{self.cache}'; {suggest(self.cache, ['cold', 'warm'])}")
        if not 0 <= self.seed < SEED_LIMIT:
            raise UsageError(f"seed is {self.seed}; give one from 0 to {SEED_LIMIT - 1}")
        for name in ("timeout", "budget", "iterations"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} is {value}; give a number above 0")
        for name in ("warmup", "atol", "rtol"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"{name} is {value}; give 0 or more")
        try:
            re.compile(self.kernel_filter or "")
        except re.error as error:
            raise UsageError(
                f"kernel_filter '{self.kernel_filter}' is not a regular expression ({error}); "
                "put a backslash before characters such as ( and *"
            ) from None
