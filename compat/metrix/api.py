"""`Metrix` and its results."""

import contextlib
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import kernscope

_log = logging.getLogger("metrix")
# Metrix takes these, and kernscope profiles them with the formulas that hold on any AMD GPU.
_RDNA = re.compile(r"gfx1[0-2][0-9]{2}")
_NO_KERNELS = re.compile(r"^--kernel: no kernel matches|launched no kernel;")


class _BadValueError(kernscope.UsageError, ValueError):
    """Metrix's callers catch ValueError."""


class _Category(str):
    """Metrix's is the member of an enum."""

    @property
    def value(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Statistics:
    """A figure over `count` dispatches. One that was not measured is None, and has a `reason`.

    `suspect` marks a value that cannot be true.
    """

    min: float | None
    max: float | None
    avg: float | None
    count: int
    unit: str
    reason: str | None = None
    suspect: bool = False


@dataclass(frozen=True)
class KernelResults:
    """A kernel, or one dispatch, named `dispatch_<id>:<kernel>`. Figures are for one dispatch."""

    name: str
    duration_us: Statistics
    metrics: dict[str, Statistics]
    dispatch_count: int

    @property
    def avg_time_us(self) -> float | None:
        return self.duration_us.avg


@dataclass(frozen=True)
class ProfilingResults:
    """What `Metrix.profile` gives."""

    command: str | Sequence[str]
    kernels: list[KernelResults]
    total_kernels: int


class Metrix:
    """A profiler. `arch` is by default this machine's, or None if there are no formulas for it.

    It decides which metrics are listed. A profile always has the formulas of the GPU that ran.
    """

    def __init__(self, arch: str | None = None) -> None:
        self._is_chosen = arch is not None
        self.arch = arch
        if not _RDNA.fullmatch(arch or ""):
            with _as_value_error():
                known = kernscope.listing("devices", arch=arch).devices
            self.arch = next((one.name for one in known if arch or one.present), None)

    def profile(
        self,
        command: str | Sequence[str],
        metrics: Sequence[str] | None = None,
        profile: str | None = None,
        kernel_filter: str | None = None,
        time_only: bool = False,
        num_replays: int = 1,
        aggregate_by_kernel: bool = True,
        cwd: str | os.PathLike[str] | None = None,
        timeout_seconds: float | None = 0,
    ) -> ProfilingResults:
        """Run `command` for its kernels' times, and again for each pass of counters.

        `time_only` beats `metrics`, which beats `profile`. A metric that the GPU lacks is an error
        if it is named, and is otherwise left out. Warnings go to the logger `metrix`.
        """
        choices = {"time_only": time_only, "metrics": metrics, "profile": profile}
        chosen = [name for name, value in choices.items() if value]
        for name in chosen[1:]:
            _log.warning("%s has no effect beside %s", name, chosen[0])
        choice: dict[str, Any] = {name: choices[name] for name in chosen[:1]}
        try:
            with _as_value_error():
                result = kernscope.profile(
                    command,
                    **choice,
                    kernel=kernel_filter or None,
                    num_replays=num_replays,
                    aggregate=aggregate_by_kernel,
                    cwd=cwd,
                    timeout=timeout_seconds,
                    no_roof=True,
                )
        except kernscope.KernscopeError as error:
            if type(error) is not kernscope.KernscopeError or not _NO_KERNELS.search(str(error)):
                raise
            _log.warning("%s", error)
            return ProfilingResults(command, [], 0)
        ran = "ascend" if result.gpu.kind == "npu" else result.gpu.architecture
        if self._is_chosen and ran != self.arch:
            _log.warning("arch is %s, but the figures are of the %s that ran", self.arch, ran)
        for warning in result.warnings:
            _log.warning("%s", warning)
        lacking = {m.name for m in kernscope.listing("metrics").metrics if _lacks(ran, m)}
        shown = set() if time_only else set(result.metrics) - lacking
        kernels = [_kernel(kernel, shown) for kernel in result.kernels]
        return ProfilingResults(command, kernels, len(kernels))

    def list_metrics(self, category: str | None = None) -> list[str]:
        """The names of the metrics that `arch` can give."""
        with _as_value_error():
            listed = kernscope.listing("metrics", category=category or None).metrics
        return [metric.name for metric in listed if not _lacks(self.arch, metric)]

    def list_profiles(self) -> list[str]:
        """The names that `profile=` takes."""
        return [profile.name for profile in kernscope.listing("profiles").profiles]

    def get_metric_info(self, metric_name: str) -> dict[str, str]:
        """A metric's `name` in words, `description`, `unit` and `category`."""
        with _as_value_error():
            metric = kernscope.info("metric", metric_name).metrics[0]
        return {
            "name": metric.title,
            "description": metric.description,
            "unit": metric.unit,
            "category": _Category(metric.category),
        }


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except kernscope.UsageError as error:
        raise _BadValueError(str(error)) from None


def _lacks(arch: str | None, metric: kernscope.MetricInfo) -> bool:
    return any(one.formula is None and arch in one.architectures for one in metric.formulas)


def _kernel(kernel: kernscope.KernelProfile, shown: Collection[str]) -> KernelResults:
    prefix = "" if kernel.dispatch is None else f"dispatch_{kernel.dispatch}:"
    duration = Statistics(None, None, None, 0, "us", "it was not timed")
    if times := kernel.duration_us:
        duration = Statistics(times.min, times.max, times.avg, times.count, "us")
    metrics = {
        name: Statistics(v.min, v.max, v.avg, v.count, v.unit, v.reason, v.suspect)
        for name, v in kernel.metrics.items()
        if name in shown
    }
    return KernelResults(prefix + kernel.name, duration, metrics, kernel.dispatch_count)
