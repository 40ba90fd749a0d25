"""From a speed-up on one extracted problem to a gain for the run that it came from."""

import re
from collections.abc import Collection
from typing import NamedTuple

from kernscope.formats.extracted_folder import Record
from kernscope.model.device import Device
from kernscope.model.results import Comparison


class Gain(NamedTuple):
    """`saved_us` is the estimate and its bounds. The next two are a call's times here.

    It is `capped` where the speed-up is over a stand-in that is slower than the traced operator.
    """

    kernel: int
    operator_us: float
    saved_us: tuple[float, float, float]
    baseline_us: float
    candidate_us: float
    capped: bool


def project(
    comparison: Comparison,
    excluded: Collection[int],
    record: Record,
    device: Device,
) -> Gain | None:
    """For the winner, or where faster kernels tie, for the first of them."""
    problem, elsewhere = record.problem, is_same_device(record, device) is False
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
        here = before * problem.calls
        total = here if problem.total_us is None else problem.total_us
        capped = bool(problem.stand_in) and not elsewhere and here > total
        estimate, low, high = (
            max(total - (here if capped else total) / each, 0)
            for each in (gain.estimate, gain.low, gain.high)
        )
        # The baseline's two times differ. The candidate may take just as long there as here, or
        # save just as much there as here. Of another device nothing is known.
        slowest = here / gain.low
        low = 0 if elsewhere else max(min(low, total - slowest, here - slowest), 0)
        return Gain(index, total, (estimate, low, high), before, after, capped)
    return None


def is_same_device(record: Record, device: Device) -> bool | None:
    """None if that cannot be told. A trace never names a CPU, and AMD's names can be generic."""
    if record.accelerated == (device.kind == "cpu"):
        return False
    trace = record.trace
    if not trace or trace.clock == "host":
        return None
    if trace.architecture == "ascend":
        return None if device.kind == "npu" else False
    theirs, ours = trace.architecture.split(":")[0], (device.architecture or "").split(":")[0]
    if theirs and ours and theirs != ours:
        return False
    names = [re.sub(r"\W", "", name).lower() for name in (trace.device, device.name)]
    return None if {"", "amdradeongraphics"} & set(names) else names[0] == names[1]
