"""The result of a suite on a terminal."""

import collections

from rich.console import Console
from rich.text import Text

from kernscope.model.suite import SuiteResult
from kernscope.model.words import counted
from kernscope.present import text
from kernscope.present.sections import Table, show
from kernscope.present.text import plain


def show_suite(out: Console, result: SuiteResult) -> None:
    problems = result.problems
    if result.device:
        out.print(plain(f"Device: {text.device(result.device, result.place)}"))
        out.print()
    rows: list[list[str | Text]] = [
        [
            problem.name,
            problem.candidate or "-",
            text.word(problem.verdict),
            text.speedup(problem.speedup),
            text.word(problem.outcome or "-"),
        ]
        for problem in problems
    ]
    out.print(
        text.table(["Problem", "Best candidate", "Verdict"], ["Speed-up (95%)", "Outcome"], rows)
    )
    out.print()
    untold = ("correct", "missing", *["pending"] * result.interrupted)
    failed = [problem for problem in problems if problem.verdict not in untold]
    for problem in failed:
        out.print(plain(f"{problem.name}: ", "bold") + plain(problem.reason))
    if failed:
        out.print()
    out.print(tally(result))
    out.print()
    show(out, [scores(result), ""])
    if mean := mean_of(result):
        out.print(mean, style="bold")
    if result.interrupted:
        out.print("Interrupted: run the same command again to continue.", style="yellow")
    out.print(plain(f"Workspace: {result.workspace}"))


def tally(result: SuiteResult) -> str:
    counts = collections.Counter(problem.verdict for problem in result.problems)
    return "Problems: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common())


def scores(result: SuiteResult) -> Table:
    rows = (
        [label, *(f"{share:.1%}" for share in shares.values())]
        for label, shares in (
            ("whole interval over p", result.fast_p),
            ("estimate over p", result.fast_p_by_estimate),
        )
    )
    return Table("", ["fast_p"], [f"p = {p}" for p in result.fast_p], rows)


def mean_of(result: SuiteResult) -> str | None:
    if result.geometric_mean is None:
        return None
    timed = sum(problem.speedup is not None for problem in result.problems)
    over = counted(timed, "correct problem")
    return f"Geometric mean speed-up: {result.geometric_mean:.2f}×, over {over}"
