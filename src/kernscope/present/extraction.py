"""What `extract` shows, and the note in each of its folders."""

import re
import shlex

from rich.console import Console

from kernscope.formats.extracted_folder import CANDIDATE, NOTE, PROBLEM, Record
from kernscope.formats.problem_files import STORAGES
from kernscope.model.extraction import (
    ExtractedProblem,
    ExtractResult,
    SkippedOperator,
    Traced,
)
from kernscope.model.words import first_few
from kernscope.present import text
from kernscope.present.pages.markdown import escaped, one_line
from kernscope.present.text import duration, percent, plain

_MOST_NAMED = 3


def show_extract(out: Console, result: ExtractResult) -> None:
    problems = result.problems
    if problems:
        timed = problems[0].total_us is not None
        figures = ["Calls", "Time", "Share", "Could save"][: 4 if timed else 1]
        figures = figures[: 4 if any(each.savable_us for each in problems) else 3]
        rows = (_row(each)[: 1 + len(figures)] for each in problems)
        out.print(text.table(["Folder"], figures, rows))
        out.print()
    for problem in problems:
        out.print(plain(problem.folder, "bold"))
        for label, words in [
            ("call", f"{problem.operator}({problem.tensors})"),
            *_remarks(problem),
        ]:
            out.print(plain(f"  {label + ':':<10}{words}"))
        out.print()
    reasons: dict[tuple[str, str], list[SkippedOperator]] = {}
    for each in result.skipped:
        reasons.setdefault((each.reason, each.remedy), []).append(each)
    for (reason, remedy), own in reasons.items():
        names = first_few([text.short_name(each.operator, 48) for each in own], _MOST_NAMED)
        total = sum(each.total_us or 0 for each in own)
        out.print(
            plain(f"Not extracted: {names}" + f" ({duration(total)})" * bool(total), "yellow")
        )
        out.print(plain(f"  reason:   {reason}"))
        out.print(plain(f"  remedy:   {remedy}"))
        out.print()
    if problems:
        folder = problems[0].folder
        edit, command = f"{folder}/{CANDIDATE}", f"kernscope compare {shlex.quote(folder)}"
        out.print(plain(f"Next: edit {edit}, and run `{command}`.", "bold"))
    else:
        out.print("Nothing was extracted.", style="bold")


def _row(problem: ExtractedProblem) -> list[str]:
    times = duration(problem.total_us), percent(problem.share), duration(problem.savable_us)
    return [problem.folder, f"{problem.calls:,}", *times]


def _remarks(problem: ExtractedProblem) -> list[tuple[str, str]]:
    remarks = [("stand-in", f"the baseline is {problem.stand_in}")] * bool(problem.stand_in)
    remarks += [("assumed", words) for words in problem.assumptions]
    remarks += [("note", words) for words in problem.notes]
    return remarks + [("kept", f"your edits to {name}") for name in problem.kept]


def note(record: Record) -> str:
    problem, trace = record.problem, record.trace
    facts = {"From": _code(record.source), "Tensors": _code(problem.tensors)}
    facts["Calls with these arguments"] = f"{problem.calls:,}"
    if trace and problem.total_us is not None:
        facts["Device"] = _code(device_of(trace))
        facts["Their time"] = (
            f"{duration(problem.total_us)}, {duration(problem.total_us / problem.calls)} a call, "
            f"{percent(problem.share)} of the operators' {duration(trace.total_us)}"
        )
    if problem.savable_us is not None:
        facts["Could save"] = f"at most {duration(problem.savable_us)}, by a modelled roofline"
    values = f"Their values are the real ones, from `{STORAGES}/`."
    if trace:
        values = "A trace has no values, so floats are standard normal unless noted below."
    lines = [f"# {_code(problem.operator)}", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {words} |" for name, words in facts.items()]
    lines += [
        "",
        f"`{PROBLEM}` is the baseline, and makes tensors of the same shapes, types and strides.",
        values,
        "",
        f"Make `{CANDIDATE}` faster, or put more candidates beside it. Then `kernscope compare` on",
        f"this folder checks and times them, and projects the gain. `extract` rewrites `{NOTE}`.",
    ]
    if remarks := [each for each in _remarks(problem) if each[0] != "kept"]:
        lines += ["", *(f"- {label.capitalize()}: {escaped(words)}." for label, words in remarks)]
    return "\n".join(lines) + "\n"


def _code(words: str) -> str:
    return f"`{re.sub('[`|<>]', '?', one_line(words))}`"


def device_of(trace: Traced) -> str:
    return trace.device or trace.architecture or ("a CPU" if trace.clock == "host" else "a device")
