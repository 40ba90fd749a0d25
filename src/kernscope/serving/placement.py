"""Which devices a server runs on, and the variables that tell it so."""

import os
import re

from msgspec import Struct

from kernscope.hardware import devices
from kernscope.model.benchmark_config import BenchmarkConfig
from kernscope.model.device import VENDORS, Device, DeviceKind
from kernscope.model.errors import MachineError, UsageError
from kernscope.serving.claims import Claims

VISIBILITY = (*devices.VISIBILITY.values(), devices.ROCR_VISIBILITY)
_RUNNERS = {
    "gfx942": ("mi300x", "mi308x", "mi325x"),
    "gfx950": ("mi350x", "mi355x"),
    "gfx1100": ("gfx11",),
    "sm_80": ("a100",),
    "sm_90": ("h100", "h200"),
    "sm_100": ("b200", "gb200"),
    "cpu": ("cpu",),
}
_KINDS: dict[str, DeviceKind] = {r"gfx\w+": "rocm", r"sm_\w+": "cuda", "cpu": "cpu"}


class Placement(Struct, frozen=True):
    """`gpus` is empty on a CPU, and where they cannot be seen from here."""

    kind: DeviceKind
    architecture: str
    gpus: tuple[Device, ...] = ()

    def variables(self, *, in_container: bool) -> dict[str, str]:
        """NVIDIA's container runtime shows only the GPUs that it is given, numbered from 0."""
        if self.kind == "cpu" and not in_container and devices.accelerators():
            return dict.fromkeys(devices.VISIBILITY.values(), "")
        if self.gpus and (self.kind == "rocm" or (self.kind == "cuda" and not in_container)):
            return devices.narrowing(self.gpus)
        return {}


def is_chosen(config: BenchmarkConfig) -> bool:
    """Whether kernscope picks the GPUs, and not the user."""
    named = config.variables.keys() & VISIBILITY
    return config.select_gpus and not (named or devices.is_partitioned())


def survey(config: BenchmarkConfig, count: int) -> Placement:
    """The first `count` GPUs that the server would see, busy or not."""
    architecture = _architecture(config)
    kind = next((k for name, k in _KINDS.items() if re.fullmatch(name, architecture or "")), None)
    if architecture and not kind:
        raise UsageError(f"gpu_arch is '{architecture}'; give one such as gfx942, sm_90 or cpu")
    gpus = _candidates(config, kind)
    kind = kind or (gpus[0].kind if gpus else "cpu")
    found = gpus[0].architecture if gpus else None
    return Placement(kind, architecture or found or kind, tuple(gpus[:count]))


def choose(config: BenchmarkConfig, seen: Placement, count: int, claims: Claims) -> Placement:
    if seen.kind in ("cpu", "npu") or not is_chosen(config):
        return seen
    if not (gpus := _candidates(config, seen.kind)):
        raise MachineError(
            f"the config is for {seen.architecture}, and no {VENDORS[seen.kind]} GPU is visible "
            "here; run `kernscope doctor`"
        )
    return Placement(seen.kind, seen.architecture, tuple(claims.idle_gpus(gpus, count, config)))


def _architecture(config: BenchmarkConfig) -> str | None:
    runner = (config.runner_type or "").lower()
    named = next((name for name, runners in _RUNNERS.items() if runner in runners), None)
    return config.gpu_arch.lower() if config.gpu_arch else named


def _candidates(config: BenchmarkConfig, kind: DeviceKind | None) -> list[Device]:
    gpus = list(devices.visible(devices.accelerators(), {**os.environ, **config.variables}))
    return [gpu for gpu in gpus if gpu.kind == (kind or gpus[0].kind)]
