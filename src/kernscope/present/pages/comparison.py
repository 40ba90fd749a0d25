"""The pages of `compare`, `analyze`, `op` and a suite."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from kernscope.formats.op_report import api_path
from kernscope.model.results import (
    AnalyzeResult,
    CompareResult,
    Comparison,
    KernelResult,
    OpCase,
    OpResult,
    RunInfo,
    Timing,
)
from kernscope.model.suite import SuiteResult
from kernscope.model.words import counted
from kernscope.present import evidence, suite, text
from kernscope.present.cells import duration, word
from kernscope.present.pages import judged
from kernscope.present.pages.blocks import (
    ROWS,
    Block,
    Document,
    Intervals,
    Note,
    Tile,
    sections,
    tabs,
)
from kernscope.present.results import inputs_of
from kernscope.present.sections import Table, cut

_NAMED = 5
_SENTENCE = re.compile(r"(?<=\.) ")


def of_compare(result: CompareResult) -> Document:
    kernels = result.kernels
    projected = result.projection.summary if result.projection else ()
    return Document(
        kind="Comparison",
        title=f"{counted(len(kernels), 'kernel')} on {result.run.device}",
        conclusion=[
            *_SENTENCE.split(result.conclusion),
            *evidence.on_clocks(result),
            *evidence.gate(result),
            *_failures(kernels),
            *projected,
        ],
        passed=result.passed,
        tiles=list(_tiles(result)),
        warnings=_warnings(result.run, result, *result.shapes),
        sections=sections(
            {
                "Ranking": judged.ranking(result),
                "What went wrong": judged.faults(kernels),
                "Samples": judged.samples(kernels, result.baseline),
                "Extra shapes": _shapes(result),
                "Counters": judged.counted_metrics(kernels),
                "Evidence": [
                    judged.ran(result),
                    *judged.device_kernels(kernels),
                    *evidence.checked(kernels),
                ],
                "About": [judged.about(result.run, kernels)],
            }
        ),
        digest=[
            judged.table(result),
            *(judged.table(case, case.shape) for case in result.shapes[:_NAMED]),
        ],
    )


def of_analyze(result: AnalyzeResult) -> Document:
    kernels = result.kernels
    right = [kernel for kernel in kernels if kernel.verdict == "correct"]
    said = [
        f"{k.id} is correct" + (f", and takes {text.duration(k.time_us)}." if k.timing else ".")
        for k in right[:_NAMED]
    ]
    whole = [f"{len(right)} of {len(kernels)} kernels are correct."] * (len(kernels) > 1)
    table = judged.table(_unranked(kernels), ranked=False)
    return Document(
        kind="Analysis",
        title=f"{kernels[0].id if len(kernels) == 1 else counted(len(kernels), 'kernel')} "
        f"on {result.run.device}",
        conclusion=[*whole, *_failures(kernels), *said],
        passed=result.passed,
        warnings=_warnings(result.run, result),
        sections=sections(
            {
                "Verdicts": [table],
                "What went wrong": judged.faults(kernels),
                "Samples": judged.samples(kernels),
                "Counters": judged.counted_metrics(kernels),
                "Evidence": [*judged.device_kernels(kernels), *evidence.checked(kernels)],
                "About": [judged.about(result.run, kernels)],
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
        return f"{inputs_of(case)}: " * (len(result.cases) > 1) + words

    def blocks(case: OpCase) -> Iterator[Block]:
        yield from judged.ranking(case) if several else ()
        yield from judged.faults(case.kernels) if several or not case.kernels[0].timing else ()
        yield from judged.samples(case.kernels, case.baseline if several else None)
        yield from judged.device_kernels(case.kernels)

    sweep = Table(
        "",
        ["Inputs"],
        [kernel.id for kernel in result.cases[0].kernels],
        ([inputs_of(case), *(duration(k.time_us) for k in case.kernels)] for case in result.cases),
    )
    about = {"Functions": "; ".join(map(api_path, result.functions))}
    about["Parameters"] = json.dumps(result.params) if result.params else ""
    return Document(
        kind="Operator",
        title=f"{', '.join(name for _, name in result.functions)} on {result.run.device}",
        conclusion=list(map(said, result.cases[: 2 * _NAMED])),
        passed=result.passed,
        warnings=_warnings(result.run, *result.cases),
        sections=sections(
            {
                "Times": [sweep],
                "Details": tabs(
                    ((inputs_of(case), blocks(case)) for case in result.cases), "Inputs"
                ),
                "About": [judged.about(result.run, result.cases[0].kernels, about)],
            }
        ),
        digest=[judged.table(result.cases[0]) if several and len(result.cases) == 1 else sweep],
    )


def of_suite(result: SuiteResult, comparisons: Mapping[str, CompareResult]) -> Document:
    """`comparisons` are by the problem's name."""
    problems = result.problems[:ROWS]
    rows = (
        [
            p.name,
            p.candidate or "-",
            word(p.verdict),
            word(p.outcome or "-"),
            judged.gain(p.speedup),
        ]
        for p in problems
    )
    left = ["Problem", "Best candidate", "Verdict", "Outcome"]
    table = Table("", left, ["Speed-up (95 %)"], rows)
    gains = [judged.interval(p.name, p.speedup, p.outcome) for p in problems if p.speedup]
    failed = [p for p in problems if p.verdict not in ("correct", "missing", "pending")]
    each = ((name, _problem(own)) for name, own in comparisons.items())
    interrupted = [evidence.INTERRUPTED] * result.interrupted
    return Document(
        kind="Suite",
        title=counted(len(result.problems), "problem")
        + f" on {result.device}" * bool(result.device),
        conclusion=[
            *(f"{line}." for line in (suite.tally(result), suite.mean_of(result)) if line),
            *(f"{p.name}: {p.reason}" for p in failed[:_NAMED]),
        ],
        passed=result.passed,
        warnings=[*interrupted, *suite_warnings(result, comparisons)],
        sections=sections(
            {
                "Problems": [table, suite.scores(result)],
                "Speed-ups": [
                    Intervals("Over the baseline, with 95 % intervals", gains, judged.SIDES)
                ],
                "Each problem": tabs(each, "Problem"),
            }
        ),
        digest=[suite.scores(result), table],
    )


def suite_warnings(result: SuiteResult, comparisons: Mapping[str, CompareResult]) -> Iterator[str]:
    for name, own in comparisons.items():
        yield from (f"{name}: {line}" for line in _warnings(own.run, own, *own.shapes))
    count = sum(problem.workspace is not None for problem in result.problems)
    if len(comparisons) < count:
        yield (
            f"details and warnings are shown for {len(comparisons):,} of the {count:,} "
            "problems that were judged; each has its own report in the suite's folder"
        )


def _unranked(kernels: tuple[KernelResult, ...]) -> Comparison:
    return Comparison(
        kernels=kernels, baseline=0, ranking=(), ranked_by="time", winner=None, conclusion=""
    )


def _warnings(run: RunInfo, *cases: Comparison | AnalyzeResult) -> list[str]:
    notes = (note for case in cases for note in evidence.notes(case.kernels))
    said = [evidence.INTERRUPTED] if run.interrupted else []
    return list(dict.fromkeys([*said, *run.warnings, *notes]))


def _shapes(result: CompareResult) -> list[Block]:
    each = ((c.shape, [f"{c.shape}: {c.conclusion}", *judged.ranking(c)]) for c in result.shapes)
    return tabs(each, "Shape")


def _problem(result: CompareResult) -> Iterator[Block]:
    yield result.conclusion
    yield from (Note(line, tone="warn") for line in _warnings(result.run, result, *result.shapes))
    yield from judged.ranking(result)
    yield from judged.faults(result.kernels)
    yield from judged.samples(result.kernels, result.baseline)
    yield from _shapes(result)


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

    def ranked_time(timing: Timing) -> str:
        return text.duration(timing.time_us if result.ranked_by == "time" else timing.end_to_end_us)

    if baseline.timing:
        on_device = baseline.timing.clock == "device" and result.ranked_by == "time"
        clock = "device time" if on_device else "wall time"
        yield Tile("Baseline", ranked_time(baseline.timing), f"median {clock}")
    winner = None if result.winner in (None, result.baseline) else kernels[result.winner or 0]
    if winner and winner.speedup and winner.timing:
        yield Tile("Winner", ranked_time(winner.timing), winner.id)
        estimate, _, bounds = text.speedup(winner.speedup).partition(" ")
        yield Tile("Speed-up", estimate, "95 % interval: " * ("–" in bounds) + bounds.strip("()"))
    if gain := result.projection:
        whole = f"{text.percent(gain.share)} of the trace; " * (gain.share is not None)
        remark = f"{whole}not measured" if gain.saved_low_us else "not measured; may be nothing"
        yield Tile("Projected saving", text.duration(gain.saved_us), remark)
