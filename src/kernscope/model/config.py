"""What config files say, merged. Flags are laid over it afterwards."""

from typing import Any

from msgspec import Struct, field

from kernscope.model.kernels import AccordoSpec, KernelSpec, Written
from kernscope.model.results import Basis


class Config(Struct, kw_only=True):
    """`settings` holds fields of Settings, and `op` those and op's own defaults."""

    kernels: list[KernelSpec] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    op: dict[str, Any] = field(default_factory=dict)
    kernel_filter: Written | None = None
    environment: Written | None = None
    output_dir: str | None = None
    default_compile: bool = False
    use_accordo: bool = False
    accordo: AccordoSpec | None = None
    profile_timeout: float | None = None
    time_functions: bool = True
    pythonpath: tuple[Written, ...] = ()
    basis: Basis = "time"
    first_correct_wins: bool = False
    warnings: list[str] = field(default_factory=list)
