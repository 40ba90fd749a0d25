"""The blocks that show judged kernels: verdicts, speed-ups, samples and errors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from kernscope.analysis import error_map
from kernscope.model.results import (
    Comparison,
    ErrorMap,
    KernelResult,
    Mismatch,
    RunInfo,
    Speedup,
)
from kernscope.model.words import counted
from kernscope.present import evidence, kernel_counters, text
from kernscope.present.cells import count, duration, named, number, percent, word
from kernscope.present.pages import counters
from kernscope.present.pages.blocks import (
    Block,
    Interval,
    Intervals,
    Map,
    Note,
    beside,
    facts,
    tabs,
)
from kernscope.present.pages.distributions import Times, histograms
from kernscope.present.sections import Table, told_apart

SIDES = ("slower", "faster")
_COLOURS = {"faster": "green", "slower": "orange"}


def table(result: Comparison, title: str = "", ranked: bool = True) -> Table:
    on_device = evidence.uses_device(result)

    def row(index: int) -> list[str]:
        kernel, is_baseline = result.kernels[index], ranked and index == result.baseline
        timing, compared = kernel.timing, ranked and not is_baseline
        return [
            named(kernel.id, kernel.id),
            word(kernel.verdict),
            word("baseline" if is_baseline else kernel.outcome or "-") if ranked else "",
            duration(timing.time_us if timing and timing.clock == "device" else None),
            duration(timing.end_to_end_us if timing else None),
            gain(kernel.speedup) if compared else "",
            gain(kernel.end_to_end_speedup)
            if compared and on_device and result.ranked_by == "time"
            else "",
        ]

    right = ["Device time", "End to end" if on_device else "Wall time", "Speed-up (95 %)"]
    rows = map(row, evidence.in_order(result))
    return Table(title, ["Kernel", "Verdict", "Outcome"], [*right, "End-to-end speed-up"], rows)


def ranking(result: Comparison) -> Iterator[Block]:
    yield table(result)
    kernels = [result.kernels[i] for i in evidence.in_order(result) if i != result.baseline]
    by = ", by end-to-end time" * (result.ranked_by == "end_to_end")
    yield Intervals(
        f"Speed-up over {result.kernels[result.baseline].id}{by}, with its 95 % interval",
        [interval(k.id, k.speedup, k.outcome) for k in kernels if k.speedup],
        SIDES,
    )


def gain(speedup: Speedup | None) -> str:
    return number(text.speedup(speedup), speedup.estimate if speedup else None)


def interval(label: str, speedup: Speedup, outcome: str | None) -> Interval:
    tone = word(outcome or "tie").tone
    return Interval(label, speedup.estimate, speedup.low, speedup.high, text.speedup(speedup), tone)


def samples(kernels: Sequence[KernelResult], baseline: int | None = None) -> list[Block]:
    def rows(on_device: bool) -> Iterator[Times]:
        for index, kernel in enumerate(kernels):
            if (timing := kernel.timing) and (timing.clock == "device" or not on_device):
                rounds = timing.samples_us if on_device else timing.end_to_end_samples_us
                median = timing.time_us if on_device else timing.end_to_end_us
                us = np.concatenate(rounds)
                words = f"{text.duration(median)} · {counted(len(us), 'sample')}"
                colour = (
                    "slate" if index == baseline else _COLOURS.get(kernel.outcome or "", "blue")
                )
                yield Times(kernel.id, us, {"median": median}, words, colour)

    device, host = (histograms(list(rows(on_device))) for on_device in (True, False))
    found = tabs([("Device time", [device]), ("End to end", [host])])
    clock = "" if device.rows else "Wall time. "
    return found and [
        *found,
        f"{clock}A line marks a kernel's time, the median of its rounds' medians.",
    ]


def faults(kernels: Sequence[KernelResult]) -> Iterator[Block]:
    for kernel in kernels:
        if kernel.performance.state == "FAILED":
            yield Note(f"{kernel.id} was not timed", [kernel.performance.reason or ""], "warn")
        elif kernel.verdict != "correct":
            tone = word(kernel.verdict).tone or "bad"
            yield Note(f"{kernel.id}: {kernel.verdict}", [kernel.reason], tone)
        else:
            continue
        found = kernel.mismatch
        known = {
            **(_mismatch(found) if found else {}),
            "Inputs": kernel.failing_inputs,
            "Reproduce": kernel.reproduce,
            "Log": kernel.log,
        }
        yield from beside(
            [_map(found.map, found)] if found and found.map and found.total > 1 else [],
            [facts(known)],
        )


def _mismatch(found: Mismatch) -> dict[str, str]:
    place = f" at {list(found.worst_index)}" if found.worst_index else ""
    share = text.percent(found.wrong / (found.total or 1))
    return {
        "Wrong": f"{found.wrong:,} of {found.total:,} elements of {found.output} ({share})",
        "Where": found.where,
        "Worst": f"{found.actual}{place}, expected {found.expected}",
        "Allowed": f"|error| ≤ {found.atol:.3g} + {found.rtol:.3g} × |expected|",
        "Because": found.basis,
    }


def _map(drawn: ErrorMap, found: Mismatch) -> Map:
    grid, shape = error_map.Grid.of(drawn.shape), drawn.shape
    *leading, last = [axis for axis, size in enumerate(shape) if size != 1] or [0]
    flat = sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(found.worst_index))
    sizes = " × ".join(f"{shape[axis]:,}" for axis in leading)
    down = f"axis {leading[0]}" if len(leading) == 1 else f"axes {', '.join(map(str, leading))}"
    return Map(
        drawn.cells,
        error_map.edges(grid.rows, grid.down),
        error_map.edges(grid.columns, grid.across),
        f"{down} ({sizes})" * bool(leading),
        f"axis {last} ({grid.columns:,})",
        divmod(grid.cell(flat), grid.across),
    )


def ran(result: Comparison) -> Table:
    return Table("What each one ran", ["Kernel", "Ran"], [], evidence.what_ran(result))


def device_kernels(kernels: Sequence[KernelResult]) -> list[Block]:
    def of(kernel: KernelResult) -> Table:
        found = kernel.timing.kernels if kernel.timing and kernel.timing.clock == "device" else ()
        whole = sum(row.total_us for row in found) or 1
        rows = (
            [
                name,
                count(row.count),
                *map(duration, (row.min_us, row.avg_us, row.max_us)),
                percent(row.total_us / whole),
            ]
            for name, row in zip(told_apart(r.name for r in found), found[:100], strict=False)
        )
        return Table("", ["Device kernel"], ["Launches", "Least", "Mean", "Most", "Share"], rows)

    return tabs(((kernel.id, [of(kernel)]) for kernel in kernels), "Device kernels of")


def counted_metrics(kernels: Sequence[KernelResult]) -> Iterator[Block]:
    found = [(k.id, k.profile) for k in kernels if k.profile and k.profile.kernels]
    if not found:
        return
    tops = [kernel_counters.costliest_of(profile)[0] for _, profile in found]
    rows = [["Device kernel", *(text.short_name(top.name, 40) for top in tops)]]
    rows += kernel_counters.metric_rows(found[0][1], tops)
    title = "Each one's costliest device kernel; amounts are for one launch"
    yield Table(title, ["Metric"], [name for name, _ in found], rows)
    for (name, profile), top in zip(found, tops, strict=True):
        for diagnosis in (each for each in profile.diagnoses if each.index == top.index):
            yield from counters.diagnosis_notes(diagnosis, f"{name}: ")


def about(
    run: RunInfo, kernels: Sequence[KernelResult], more: Mapping[str, str] | None = None
) -> Block:
    timings = [kernel.timing for kernel in kernels if kernel.timing]
    methods = (f"{t.clock} time by {t.method}" + f", {t.cache} L2" * bool(t.cache) for t in timings)
    rounds = sorted(len(timing.samples_us) for timing in timings)
    control = next((timing.control for timing in timings if timing.control), None)
    return facts(
        {
            **(more or {}),
            "Device": text.device(run.device, run.place),
            "Driver": run.device.driver,
            "Timing": "; ".join(dict.fromkeys(methods)),
            "Rounds": " to ".join(map(str, dict.fromkeys(rounds[:1] + rounds[-1:]))),
            "Control": control
            and f"a second process of the baseline read {control.estimate:.3f}× the first",
            "Seed": run.settings.seed,
            "Versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
            "Run": Path(run.workspace).name,
        }
    )
