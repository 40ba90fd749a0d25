"""One run: its cases, its warnings, and what it learns of the machine."""

import contextlib
import logging
import platform
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct, structs

from kernscope.hardware import devices
from kernscope.judge.case import Case
from kernscope.judge.nursery import Nursery
from kernscope.model.device import Device
from kernscope.model.environment import Place
from kernscope.model.kernels import Kernel
from kernscope.model.results import RunInfo
from kernscope.model.settings import Settings
from kernscope.model.version import VERSION
from kernscope.process import children, files
from kernscope.process.turns import Turn
from kernscope.process.workspace import Workspace

_log = logging.getLogger(__name__)


class Site(Struct, frozen=True, kw_only=True):
    """What a job is given by the process that it runs in.

    Jobs with one `nursery` import torch once between them. `turn` is there if others may run at
    the same time. `gpu` is the caller's number for the one accelerator that can be seen here.
    """

    workspace: Workspace
    nursery: Nursery | None = None
    turn: Turn | None = None
    gpu: int | None = None
    place: Place | None = None


class Run:
    def __init__(self, site: Site, settings: Settings, warnings: Iterable[str]) -> None:
        self._site, self._asked = site, settings
        self.nursery = site.nursery
        self.has_company = site.turn is not None
        self.folder = site.workspace.folder
        self.settings = settings
        if site.gpu is not None:
            self.settings = structs.replace(settings, device=settings.device.partition(":")[0])
        self.device: Device | None = None
        self.versions = {"kernscope": VERSION, "python": platform.python_version()}
        self.interrupted = False
        self._cases: list[Case] = []
        self._warnings: list[str] = []
        for name in ("logs", "performance"):
            (self.folder / name).mkdir(exist_ok=True)
        for warning in warnings:
            self.warn(warning)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            _log.warning("%s", message)

    def cases(self, kernels: Iterable[Kernel], numbers: Iterable[int] = ()) -> list[Case]:
        """`numbers` are their places in the whole run, if they are only some of its kernels."""
        logs = self.folder / "logs"
        numbered = zip(numbers, kernels, strict=True) if numbers else enumerate(kernels)
        made = [
            Case(kernel, logs / f"{number}_{files.safe_name(kernel.spec.id)}.log", self.settings)
            for number, kernel in numbered
        ]
        self._cases += made
        return made

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """An interruption ends the work, and keeps its results."""
        try:
            with (
                children.termination_interrupts(),
                tempfile.TemporaryDirectory(
                    prefix="kernscope-", ignore_cleanup_errors=True
                ) as scratch,
            ):
                self.scratch = Path(scratch)
                yield
        except KeyboardInterrupt:
            self.interrupted = True

    def take_device(self, *, by_host_clock: bool = False) -> None:
        """Wait until no other job uses what is about to be timed."""
        if self._site.turn:
            on_cpu = self.device is None or self.device.kind == "cpu"
            self._site.turn.take(host=on_cpu or by_host_clock)

    def info(self) -> RunInfo:
        timed = [case for case in self._cases if case.timeable and case.samples]
        if self.settings.kernel_filter and not all(case.used_device for case in timed):
            self.warn("kernel_filter has no effect where no device kernels ran")
        device = self.device or devices.cpu()
        if device.kind != "cpu" and self._site.gpu is not None:
            device = structs.replace(device, index=self._site.gpu)
        return RunInfo(
            timestamp=self._site.workspace.timestamp,
            workspace=str(self.folder),
            device=device,
            versions=self.versions,
            settings=self._asked,
            warnings=tuple(self._warnings),
            interrupted=self.interrupted,
            place=self._site.place,
        )
