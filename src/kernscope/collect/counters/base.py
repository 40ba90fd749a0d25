"""What a vendor's counter back end offers, and the program that it runs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec import Struct

from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.profile import Gpu
from kernscope.model.timeline import Mask
from kernscope.model.workload import Workload
from kernscope.process import children, secrecy


class CountersUnavailableError(KernscopeError):
    """This machine gives no counters. The message has the remedy; times can still be had."""


class ProgramFailedError(KernscopeError):
    """The profiled program, or the vendor's tool around it, did not end well.

    `output` is the end of what both printed in that run.
    """

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Program(Struct, kw_only=True):
    """A command that can be run again and again. Its output is appended to `log`."""

    argv: tuple[str, ...]
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: float = float("inf")
    log: Path | None = None
    runs: int = 0

    def __str__(self) -> str:
        """For messages and for the saved workload, so without secrets."""
        return secrecy.shown_line(self.argv, self.env)

    def run(self, wrapper: Sequence[str] = (), env: Mapping[str, str] | None = None) -> str:
        """Run it after the words of `wrapper`, and return the end of its output."""
        argv = [*wrapper, *self.argv]
        self.runs += 1
        try:
            done = self.execute(argv, env or {})
        except OSError as error:
            raise UsageError(f"cannot run {argv[0]}: {error.strerror}; check the command") from None
        if done.status != 0:
            said = children.telling_line(done.output)
            how = children.describe_exit(done.status, self.timeout)
            raise ProgramFailedError(f"{self} {how}" + (f": {said}" if said else ""), done.output)
        return done.output

    def execute(self, argv: Sequence[str], env: Mapping[str, str]) -> children.Finished:
        whole = children.environment({**self.env, **env})
        return children.run(argv, timeout=self.timeout, log=self.log, cwd=self.cwd, env=whole)


class CounterCollector(Protocol):
    """`time` and `count` each run the program once, and may leave files in the empty `folder`."""

    def time(self, program: Program, folder: Path) -> Workload:
        """Every launch with its duration and its shape, from a run without counters."""

    def plan(self, gpu: Gpu, counters: Sequence[str]) -> list[tuple[str, ...]]:
        """The fewest passes that hold those of the counters that the device has."""

    def count(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Collection[str] | None,
    ) -> Workload:
        """Every launch of `kernels`, or of all, with one pass's counters. Others may come too."""


@runtime_checkable
class Replayer(Protocol):
    """A collector that can pick single launches, and replay a kernel within one run."""

    def narrow(self, wanted: Mask) -> Mask:
        """Count these launches of the last timed run from now on. Gives those that will be."""

    def fits_one_pass(self, counters: Sequence[str]) -> bool: ...

    def replay(
        self,
        program: Program,
        folder: Path,
        counters: Sequence[str],
        kernels: Sequence[str],
        only: Mask | None,
    ) -> Workload:
        """A few launches of these kernels, each with all the counters and its own time as `T`.

        `only` limits them to some rows of the first timed run.
        """


def waits_for_others(kernel: str) -> bool:
    """Replayed alone, a collective would wait for ever."""
    return category_of_kernel(kernel) == "communication"
