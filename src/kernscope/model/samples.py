"""Sampled call stacks, and what they say. All of their times and shares are of CPU time."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec import Struct

from kernscope.model.timeline import Ints


def short_file(file: str) -> str:
    """Its name, and its package's if the name says nothing."""
    parts = PurePosixPath(file).parts
    return "/".join(parts[-2:] if file.endswith("/__init__.py") else parts[-1:])


class Function(NamedTuple):
    """`file` is a library or a program, or Python source. Only Python has a `first_line`."""

    name: str
    file: str = ""
    first_line: int | None = None

    def label(self, line: int | None = None) -> str:
        """Python's is at `line`, or else where the function begins."""
        if self.first_line is None:
            return self.name
        return f"{self.name} ({short_file(self.file)}:{line or self.first_line})"


class Frame(NamedTuple):
    """A function and its callers. `caller` is an earlier frame's place, or NONE.

    `line` is the one that a Python function was running, and otherwise 0.
    """

    caller: int
    function: Function
    line: int


class Samples(Struct, frozen=True, kw_only=True):
    """One process's samples as columns, in order of `thread` and then of `time`.

    `frame` is the place in `frames` of a sample's innermost one. It stands for the `cpu_ns` that
    its thread used since the sample before. `cost_ns` is what taking them all used besides. The
    process was watched from `start` to `end`.
    """

    source: str
    program: str
    pid: int
    rank: int | None
    start: int
    end: int
    frames: Sequence[Frame]
    thread: Ints
    time: Ints
    cpu_ns: Ints
    frame: Ints
    cost_ns: int
    warnings: tuple[str, ...] = ()


class SampledFunction(Struct, frozen=True, kw_only=True):
    """`self` is with the function innermost, and `total` with it anywhere on the stack.

    `line` is where a Python function had most of its total. `self_margin` is how far chance may
    have moved `self_share`, 19 times in 20. It is None where a shared core may have moved it more.
    """

    name: str
    file: str
    line: int | None
    self_samples: int
    total_samples: int
    self_us: float
    total_us: float
    self_share: float
    total_share: float
    self_margin: float | None


class StackReport(Struct, frozen=True, kw_only=True):
    """Shares are of `cpu_us`, the CPU time that the samples of all processes stand for.

    `main_on_cpu_share` is the part of the wall time for which their main threads were on a CPU.
    `cost_us` is the CPU time that taking the samples used. Of the `function_count` functions,
    `functions` has those with the most time of their own, and `callers` those with the most in
    what they called. After a `shared_core`, shares may be far off, in favour of waits that spin.
    """

    processes: int
    threads: int
    samples: int
    cpu_us: float
    main_on_cpu_share: float
    cost_us: float
    shared_core: bool = False
    function_count: int
    functions: tuple[SampledFunction, ...]
    callers: tuple[SampledFunction, ...]
