"""What config files say, merged. Flags are laid over it afterwards."""

from typing import Any, Literal

from msgspec import Struct, field

from kernscope.model.environment import Environment
from kernscope.model.kernels import AccordoSpec, KernelSpec, Written
from kernscope.model.results import Basis

Backend = Literal["rocprof_compute", "ncu", "metrix"]


class CounterPlan(Struct, kw_only=True):
    """What to count once a kernel is timed, and what to write. No `metrics` means all.

    `asked` is the backend that the config names, and `weights` is `backend`'s table.
    `kernels` are patterns, and `places` are kernels' places by time.
    `roofline` says whether to measure the roofs and draw them; with None they are only measured.
    """

    backend: Backend | None = None
    asked: Backend | None = None
    weights: dict[str, float] = {}
    profile: str | None = None
    metrics: list[str] = []
    blocks: list[str] = []
    time_only: bool = False
    functions: bool = True
    kernels: list[str] = []
    places: list[int] = []
    dispatches: list[str] = []
    launch_skip: int = 0
    launch_count: int | None = None
    top: int | None = None
    replays: int = 1
    replay: Literal["application", "kernel"] = "application"
    timeout: float | None = None
    roofline: bool | None = None
    roof_only: bool = False
    kernel_names: bool = False
    suffix: str | None = None
    copy_to: str | None = None
    warnings: list[str] = []


class Config(Struct, kw_only=True):
    """`settings` holds fields of Settings, and `op` those and op's own defaults.

    `profilers` has the values of each key in each backend's section.
    """

    kernels: list[KernelSpec] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    op: dict[str, Any] = field(default_factory=dict)
    kernel_filter: Written | None = None
    environment: Environment = Environment()
    output_dir: str | None = None
    default_compile: bool = False
    use_accordo: bool = False
    accordo: AccordoSpec | None = None
    profile_timeout: float | None = None
    perf: bool = True
    backend: Backend | None = None
    profilers: dict[Backend, dict[str, tuple[Written, ...]]] = {}
    weights: dict[Backend, dict[str, float]] = {}
    lower_is_better: tuple[str, ...] = ("duration_ns_total", "LDS_Conflicts")
    time_functions: bool = True
    pythonpath: tuple[Written, ...] = ()
    basis: Basis = "time"
    first_correct_wins: bool = False
    warnings: list[str] = field(default_factory=list)
