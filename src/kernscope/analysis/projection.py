"""From a speed-up on one extracted problem to a gain for the run that it came from."""

import re
from collections.abc import Collection
from typing import NamedTuple

from kernscope.model.device import Device
from kernscope.model.extraction import ExtractedProblem, Traced
from kernscope.model.results import Comparison


class Gain(NamedTuple):
    """`saved_us` is the estimate and its bounds. The last two are a call's times here."""

    kernel: int
    operator_us: float
    saved_us: tuple[float, float, float]
    baseline_us: float
    candidate_us: float


def project(
    comparison: Comparison,
    excluded: Collection[int],
    problem: ExtractedProblem,
    trace: Traced | None,
    device: Device,
) -> Gain | None:
    """For the winner, or where faster kernels tie, for the first of them."""
    baseline = comparison.kernels[comparison.baseline].timing
    for index in sorted(comparison.ranking, key=lambda each: each != comparison.winner):
        kernel = comparison.kernels[index]
        gain, timing = kernel.speedup, kernel.timing
        if index in excluded or (kernel.verdict, kernel.outcome) != ("correct", "faster"):
            continue
        if not (baseline and timing and gain and gain.low and gain.high):
            continue
        by_wall = comparison.ranked_by == "end_to_end"
        before, after = (t.end_to_end_us if by_wall else t.time_us for t in (baseline, timing))
        total = problem.total_us if trace and problem.total_us else before * problem.calls
        estimate, low, high = (
            total - total / each for each in (gain.estimate, gain.low, gain.high)
        )
        if trace and is_same_device(trace, device) is not False:
            # The baseline's two times differ. The candidate may take just as long there as here,
            # or save just as much there as here.
            slowest = problem.calls * before / gain.low
            low = max(min(low, total - slowest, problem.calls * before - slowest), 0)
        return Gain(index, total, (estimate, low, high), before, after)
    return None


def is_same_device(trace: Traced, device: Device) -> bool | None:
    """None if the trace does not tell. It never names a CPU, and AMD's names can be generic."""
    if (trace.clock == "host") != (device.kind == "cpu"):
        return False
    if trace.clock == "host":
        return None
    if trace.architecture == "ascend":
        return None if device.kind == "npu" else False
    theirs, ours = trace.architecture.split(":")[0], (device.architecture or "").split(":")[0]
    if theirs and ours and theirs != ours:
        return False
    names = [re.sub(r"\W", "", name).lower() for name in (trace.device, device.name)]
    return None if {"", "amdradeongraphics"} & set(names) else names[0] == names[1]
