"""The pages of `compare`, `analyze`, `op` and a suite."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from kernscope.analysis import error_map
from kernscope.formats.op_report import api_path
from kernscope.model.results import (
    AnalyzeResult,
    CompareResult,
    Comparison,
    ErrorMap,
    KernelResult,
    Mismatch,
    OpCase,
    OpResult,
    RunInfo,
    Speedup,
)
from kernscope.model.suite import SuiteResult
from kernscope.present import evidence, kernel_counters, suite, text
from kernscope.present.cells import count, duration, named, number, percent, word
from kernscope.present.pages import counters
from kernscope.present.pages.blocks import (
    ROWS,
    Block,
    Document,
    Interval,
    Intervals,
    Map,
    Note,
    Tile,
    beside,
    facts,
    sections,
    tabs,
)
from kernscope.present.pages.distributions import Times, histograms
from kernscope.present.profile_page import counted
from kernscope.present.sections import Table, cut, told_apart

_SIDES = ("slower", "faster")
_COLOURS = {"faster": "green", "slower": "orange"}
_NAMED = 5
_SENTENCE = re.compile(r"(?<=\.) ")


def of_compare(result: CompareResult) -> Document:
    kernels = result.kernels
    gate = [f"Gate failed for {kernels[i].id}: {why}." for i, why in result.regressions.items()]
    if result.fail_above is not None and result.passed:
        gate = [f"Gate passed: no kernel is shown to be over {result.fail_above * 100:g}% slower."]
    projected = result.projection.summary if result.projection else ()
    shapes = ((c.shape, [f"{c.shape}: {c.conclusion}", *_ranking(c)]) for c in result.shapes)
    return Document(
        kind="Comparison",
        title=f"{counted(len(kernels), 'kernel')} on {result.run.device}",
        conclusion=[*_SENTENCE.split(result.conclusion), *gate, *_failures(kernels), *projected],
        passed=result.passed,
        tiles=list(_tiles(result)),
        warnings=_warnings(result.run),
        sections=sections(
            {
                "Ranking": _ranking(result),
                "What went wrong": _faults(kernels),
                "Samples": _samples(kernels, result.baseline),
                "Extra shapes": tabs(shapes, "Shape"),
                "Counters": _counters(kernels),
                "Evidence": [_ran(result), *_device_kernels(kernels), *_checks(kernels)],
                "About": [_about(result.run, kernels)],
            }
        ),
        digest=[_table(result), *(_table(case, case.shape) for case in result.shapes[:_NAMED])],
    )


def of_analyze(result: AnalyzeResult) -> Document:
    kernels = result.kernels
    right = [kernel for kernel in kernels if kernel.verdict == "correct"]
    said = [
        f"{k.id} is correct" + (f", and takes {text.duration(k.time_us)}." if k.timing else ".")
        for k in right[:_NAMED]
    ]
    whole = [f"{len(right)} of {len(kernels)} kernels are correct."] * (len(kernels) > 1)
    table = _table(_unranked(kernels), ranked=False)
    return Document(
        kind="Analysis",
        title=f"{kernels[0].id if len(kernels) == 1 else counted(len(kernels), 'kernel')} "
        f"on {result.run.device}",
        conclusion=[*whole, *_failures(kernels), *said],
        passed=result.passed,
        warnings=_warnings(result.run),
        sections=sections(
            {
                "Verdicts": [table],
                "What went wrong": _faults(kernels),
                "Samples": _samples(kernels),
                "Counters": _counters(kernels),
                "Evidence": [*_device_kernels(kernels), *_checks(kernels)],
                "About": [_about(result.run, kernels)],
            }
        ),
        digest=[table],
    )


def of_op(result: OpResult) -> Document:
    several = len(result.functions) > 1

    def said(case: OpCase) -> str:
        first = case.kernels[0]
        alone = f"{first.id} takes {text.duration(first.time_us)} a call."
        words = case.conclusion if several else alone if first.timing else first.reason
        return f"{_inputs(case)}: " * (len(result.cases) > 1) + words

    def blocks(case: OpCase) -> Iterator[Block]:
        yield from _ranking(case) if several else ()
        yield from _faults(case.kernels) if several or not case.kernels[0].timing else ()
        yield from _samples(case.kernels, case.baseline if several else None)
        yield from _device_kernels(case.kernels)

    sweep = Table(
        "",
        ["Inputs"],
        [kernel.id for kernel in result.cases[0].kernels],
        ([_inputs(case), *(duration(k.time_us) for k in case.kernels)] for case in result.cases),
    )
    about = {"Functions": "; ".join(map(api_path, result.functions))}
    about["Parameters"] = json.dumps(result.params) if result.params else ""
    return Document(
        kind="Operator",
        title=f"{', '.join(name for _, name in result.functions)} on {result.run.device}",
        conclusion=list(map(said, result.cases[: 2 * _NAMED])),
        passed=result.passed,
        warnings=_warnings(result.run),
        sections=sections(
            {
                "Times": [sweep],
                "Details": tabs(((_inputs(case), blocks(case)) for case in result.cases), "Inputs"),
                "About": [_about(result.run, result.cases[0].kernels, about)],
            }
        ),
        digest=[_table(result.cases[0]) if several and len(result.cases) == 1 else sweep],
    )


def of_suite(result: SuiteResult, comparisons: Mapping[str, CompareResult]) -> Document:
    """`comparisons` are by the problem's name."""
    problems = result.problems[:ROWS]
    rows = (
        [p.name, p.candidate or "-", word(p.verdict), word(p.outcome or "-"), _gain(p.speedup)]
        for p in problems
    )
    left = ["Problem", "Best candidate", "Verdict", "Outcome"]
    table = Table("", left, ["Speed-up (95 %)"], rows)
    gains = [_interval(p.name, p.speedup, p.outcome) for p in problems if p.speedup]
    failed = [p for p in problems if p.verdict not in ("correct", "missing", "pending")]
    each = (
        (name, [own.conclusion, *_ranking(own), *_faults(own.kernels), *_samples(own.kernels, 0)])
        for name, own in comparisons.items()
    )
    return Document(
        kind="Suite",
        title=counted(len(result.problems), "problem")
        + f" on {result.device}" * bool(result.device),
        conclusion=[
            *(f"{line}." for line in (suite.tally(result), suite.mean_of(result)) if line),
            *(f"{p.name}: {p.reason}" for p in failed[:_NAMED]),
        ],
        passed=result.passed,
        warnings=["Interrupted: these results are partial."] * result.interrupted,
        sections=sections(
            {
                "Problems": [table, suite.scores(result)],
                "Speed-ups": [Intervals("Over the baseline, with 95 % intervals", gains, _SIDES)],
                "Each problem": tabs(each, "Problem"),
            }
        ),
        digest=[suite.scores(result), table],
    )


def _unranked(kernels: tuple[KernelResult, ...]) -> Comparison:
    return Comparison(
        kernels=kernels, baseline=0, ranking=(), ranked_by="time", winner=None, conclusion=""
    )


def _inputs(case: OpCase) -> str:
    return ", ".join(f"{t.name} {list(t.shape or ())} {t.dtype}" for t in case.inputs) or "none"


def _warnings(run: RunInfo) -> list[str]:
    return ["Interrupted: these results are partial."] * run.interrupted + list(run.warnings)


def _failures(kernels: Sequence[KernelResult]) -> Iterator[str]:
    failed = [kernel for kernel in kernels if kernel.verdict != "correct"]
    for kernel in failed[:_NAMED]:
        verdict = "failed" if kernel.verdict == "error" else f"is {kernel.verdict}"
        yield f"{kernel.id} {verdict}: {cut(kernel.reason, 300).rstrip('.')}."
    if len(failed) > _NAMED:
        yield f"{len(failed) - _NAMED} more are not shown to be correct."


def _tiles(result: CompareResult) -> Iterator[Tile]:
    kernels, baseline = result.kernels, result.kernels[result.baseline]
    right = sum(kernel.verdict == "correct" for kernel in kernels)
    yield Tile("Correct", f"{right} of {len(kernels)}", "counting the baseline")
    if baseline.timing:
        clock = "device time" if baseline.timing.clock == "device" else "wall time"
        yield Tile("Baseline", text.duration(baseline.time_us), f"median {clock}")
    winner = None if result.winner in (None, result.baseline) else kernels[result.winner or 0]
    if winner and winner.speedup:
        yield Tile("Winner", text.duration(winner.time_us), winner.id)
        estimate, _, bounds = text.speedup(winner.speedup).partition(" ")
        yield Tile("Speed-up", estimate, "95 % interval: " * ("–" in bounds) + bounds.strip("()"))
    if gain := result.projection:
        whole = f"{text.percent(gain.share)} of the trace; " * (gain.share is not None)
        yield Tile("Projected saving", text.duration(gain.saved_us), f"{whole}not measured")


def _gain(speedup: Speedup | None) -> str:
    return number(text.speedup(speedup), speedup.estimate if speedup else None)


def _interval(label: str, gain: Speedup, outcome: str | None) -> Interval:
    tone = word(outcome or "tie").tone
    return Interval(label, gain.estimate, gain.low, gain.high, text.speedup(gain), tone)


def _ordered(result: Comparison) -> list[int]:
    return [*result.ranking, *(i for i in range(len(result.kernels)) if i not in result.ranking)]


def _table(result: Comparison, title: str = "", ranked: bool = True) -> Table:
    on_device = any(k.timing and k.timing.clock == "device" for k in result.kernels)

    def row(index: int) -> list[str]:
        kernel, is_baseline = result.kernels[index], ranked and index == result.baseline
        timing, compared = kernel.timing, ranked and not is_baseline
        return [
            named(kernel.id, kernel.id),
            word(kernel.verdict),
            word("baseline" if is_baseline else kernel.outcome or "-") if ranked else "",
            duration(timing.time_us if timing and timing.clock == "device" else None),
            duration(timing.end_to_end_us if timing else None),
            _gain(kernel.speedup) if compared else "",
            _gain(kernel.end_to_end_speedup) if compared and on_device else "",
        ]

    right = ["Device time", "End to end" if on_device else "Wall time", "Speed-up (95 %)"]
    rows = map(row, _ordered(result))
    return Table(title, ["Kernel", "Verdict", "Outcome"], [*right, "End-to-end speed-up"], rows)


def _ranking(result: Comparison) -> Iterator[Block]:
    yield _table(result)
    kernels = [result.kernels[i] for i in _ordered(result) if i != result.baseline]
    by = ", by end-to-end time" * (result.ranked_by == "end_to_end")
    yield Intervals(
        f"Speed-up over {result.kernels[result.baseline].id}{by}, with its 95 % interval",
        [_interval(k.id, k.speedup, k.outcome) for k in kernels if k.speedup],
        _SIDES,
    )


def _samples(kernels: Sequence[KernelResult], baseline: int | None = None) -> list[Block]:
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

    device, host = (histograms("", list(rows(on_device))) for on_device in (True, False))
    found = tabs([("Device time", [device]), ("End to end", [host])])
    clock = "" if device.rows else "Wall time. "
    return found and [
        *found,
        f"{clock}Each row counts one kernel's samples; a line marks its median.",
    ]


def _faults(kernels: Sequence[KernelResult]) -> Iterator[Block]:
    for kernel in kernels:
        if kernel.performance.state == "FAILED":
            yield Note(f"{kernel.id} was not timed", [kernel.performance.reason or ""], "warn")
        elif kernel.verdict != "correct":
            tone = word(kernel.verdict).tone or "bad"
            yield Note(f"{kernel.id}: {kernel.verdict}", [kernel.reason], tone)
        else:
            continue
        found = kernel.mismatch
        about = {
            **(_mismatch(found) if found else {}),
            "Inputs": kernel.failing_inputs,
            "Reproduce": kernel.reproduce,
            "Log": kernel.log,
        }
        yield from beside([_map(found.map, found)] if found and found.map else [], [facts(about)])


def _mismatch(found: Mismatch) -> dict[str, str]:
    share = text.percent(found.wrong / (found.total or 1))
    return {
        "Wrong": f"{found.wrong:,} of {found.total:,} elements of {found.output} ({share})",
        "Where": found.where,
        "Worst": f"{found.actual} at {list(found.worst_index)}, expected {found.expected}",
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


def _ran(result: Comparison) -> Table:
    return Table("What each one ran", ["Kernel", "Ran"], [], evidence.what_ran(result))


def _checks(kernels: Sequence[KernelResult]) -> Iterator[Block]:
    yield from (Note(note, tone="warn") for note in evidence.notes(kernels))
    yield from evidence.checked(kernels)


def _device_kernels(kernels: Sequence[KernelResult]) -> list[Block]:
    def table(kernel: KernelResult) -> Table:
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

    return tabs(((kernel.id, [table(kernel)]) for kernel in kernels), "Device kernels of")


def _counters(kernels: Sequence[KernelResult]) -> Iterator[Block]:
    found = [(k.id, k.profile) for k in kernels if k.profile and k.profile.kernels]
    if not found:
        return
    tops = [kernel_counters.costliest_of(profile)[0] for _, profile in found]
    rows = [["Device kernel", *told_apart(top.name for top in tops)]]
    rows += kernel_counters.metric_rows(found[0][1], tops)
    title = "Each one's costliest device kernel; amounts are for one launch"
    yield Table(title, ["Metric"], [name for name, _ in found], rows)
    for (name, profile), top in zip(found, tops, strict=True):
        for diagnosis in (each for each in profile.diagnoses if each.index == top.index):
            yield from counters.diagnosis_notes(diagnosis, f"{name}: ")


def _about(
    run: RunInfo, kernels: Sequence[KernelResult], more: Mapping[str, str] | None = None
) -> Block:
    timings = [kernel.timing for kernel in kernels if kernel.timing]
    methods = (f"{t.clock} time by {t.method}" + f", {t.cache} L2" * bool(t.cache) for t in timings)
    rounds = sorted(len(timing.samples_us) for timing in timings)
    control = next((timing.control for timing in timings if timing.control), None)
    return facts(
        {
            **(more or {}),
            "Device": run.device,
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
