"""The words of a projection, with its caveats."""

import shlex

from kernscope.analysis.projection import Gain, is_same_device
from kernscope.formats.extracted_folder import NOTE, Record
from kernscope.model.extraction import Projection
from kernscope.model.results import Comparison, RunInfo
from kernscope.model.words import counted
from kernscope.present.extraction import device_of
from kernscope.present.text import duration, percent

# Beyond these, the baseline is not the trace's operator over again, and the device not the limit.
_FAR, _MOSTLY_IDLE = 1.5, 0.5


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
            f"The trace is from {device_of(trace)}, and this ran on {run.device.name}. A speed-up "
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
