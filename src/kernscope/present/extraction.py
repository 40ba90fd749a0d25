"""What `extract` shows, the note in each of its folders, and the words of a projection."""

import re
import shlex

from rich.console import Console

from kernscope.analysis.projection import Gain, is_same_device
from kernscope.formats.extracted_folder import CANDIDATE, NOTE, PROBLEM, Record
from kernscope.formats.problem_files import STORAGES
from kernscope.model.extraction import (
    ExtractedProblem,
    ExtractResult,
    Projection,
    SkippedOperator,
    Traced,
)
from kernscope.model.results import Comparison, RunInfo
from kernscope.model.words import counted, first_few
from kernscope.present import text
from kernscope.present.pages.markdown import escaped, one_line
from kernscope.present.text import duration, percent, plain

_MOST_NAMED = 3
# Beyond these, the baseline is not the trace's operator over again, and the device not the limit.
_FAR, _MOSTLY_IDLE = 1.5, 0.5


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
        facts["Device"] = _code(_device_of(trace))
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


def _device_of(trace: Traced) -> str:
    return trace.device or trace.architecture or ("a CPU" if trace.clock == "host" else "a device")


def projection_of(gain: Gain, record: Record, comparison: Comparison, run: RunInfo) -> Projection:
    problem, trace = record.problem, record.trace
    saved, low, high = gain.saved_us
    calls = f"{counted(problem.calls, 'call')} of {problem.operator}"
    same = is_same_device(record, run.device)
    lead = f"Projection, not a measurement: {comparison.kernels[gain.kernel].id} "
    if saved and not low:
        lead += "may save nothing. If its speed-up carries over"
        lead += " to the other device, it " if same is False else ", it "
    lead += f"would save {duration(saved) if saved else 'nothing'}"
    lead += f" ({duration(low)} to {duration(high)})" * (duration(low) != duration(high))
    share = saved / trace.total_us if trace and trace.total_us else None
    if trace and share is not None:
        where = "on the device" if trace.clock == "device" else "on the CPU"
        where += f", summed over {trace.ranks:,} ranks" * (trace.ranks > 1)
        whole = f"the trace's {duration(trace.total_us)} of operators {where}"
        basis = "its time here, set against" if gain.capped else "its speed-up here, applied to"
        summary = [
            f"{lead}, which is {percent(share)} of {whole}." if saved else f"{lead} of {whole}.",
            f"That is {basis} the {calls} that took {duration(gain.operator_us)} there.",
            "To confirm it, put it into the model, record a new trace, and run "
            f"`kernscope diff {shlex.quote(record.source)} NEW`.",
        ]
    else:
        summary = [
            f"{lead} over the {calls} that had these arguments, in all processes.",
            "The program was not timed, so that is from the times here, and no share of its time "
            "is known. To confirm it, `kernscope diff` a trace from before and one from after.",
        ]
    caveats = _caveats(gain, record, comparison, run, same)
    return Projection(
        kernel=gain.kernel,
        operator=problem.operator,
        source=record.source,
        calls=problem.calls,
        operator_us=gain.operator_us,
        trace_us=trace.total_us if trace else None,
        saved_us=saved,
        saved_low_us=low,
        saved_high_us=high,
        share=share,
        caveats=tuple(caveats),
        summary=(*summary, *caveats),
    )


def _caveats(
    gain: Gain, record: Record, comparison: Comparison, run: RunInfo, same: bool | None
) -> list[str]:
    problem, trace, said = record.problem, record.trace, []
    if problem.stand_in:
        said.append(
            f"The baseline is a portable stand-in ({problem.stand_in}), and {problem.operator} "
            "itself may be faster than that."
        )
    if problem.assumptions:
        said.append(f"Some arguments were assumed and not recorded; {NOTE} lists them.")
    if comparison.ranked_by == "end_to_end":
        said.append("The speed-up is by end-to-end time, as only some kernels used the device.")
    if not trace:
        other = f"The program ran on another kind of device than this one, {run.device.name}."
        return [other] * (same is False) + said
    there = gain.operator_us / problem.calls
    if same is False:
        said.insert(
            0,
            f"The trace is from {_device_of(trace)}, and this ran on {run.device.name}. A speed-up "
            "seldom carries over; compare on the trace's device before relying on this.",
        )
    elif same is None and trace.clock == "device":
        said.insert(0, "The trace does not name its device, which may not be this one.")
    if not there / _FAR <= gain.baseline_us <= there * _FAR:
        longer = gain.baseline_us > there
        doubt = (
            " The estimate is too high if that cost, such as a cold cache, slows the baseline more "
            "than the candidate."
            if longer
            else " The estimate is too high if what slowed it there is not mended by the candidate."
        )
        said.append(
            f"A call of the baseline takes {duration(gain.baseline_us)} here, and took "
            f"{duration(there)} in the trace."
            + f"{doubt} The lower bound allows for that."
            * (same is not False and not gain.capped)
        )
    if same is not False and gain.candidate_us >= there:
        said.append(
            f"At {duration(gain.candidate_us)}, the candidate is no faster here than the operator "
            "was in the trace, so there may be no gain at all."
        )
    if trace.ranks > 1:
        said.append("Ranks run side by side, so each saves only its own part of that.")
    if (trace.idle_share or 0) > _MOSTLY_IDLE:
        said.append(
            f"The device was idle for {percent(trace.idle_share)} of the trace, so the saving may "
            "not show in wall time."
        )
    return said
