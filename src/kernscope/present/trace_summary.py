"""The sentences that open a report: what dominates, and what to try."""

import re
from collections.abc import Iterator

from kernscope.analysis.kernel_names import short_name
from kernscope.analysis.traces.idle import summed
from kernscope.model import dtypes
from kernscope.model.trace_report import OperatorRow, TraceReport, rank_count
from kernscope.model.words import counted
from kernscope.model.work import PRODUCTS
from kernscope.present.text import duration, percent

_WORTH_SAYING = 0.1
_LAUNCH_BOUND_US = 10
_NEAR_ROOF = 0.8
_FEW_GAPS = 5
_PLURALS = {
    "gemm": "matrix products",
    "moe_gemm": "the experts' matrix products",
    "convolution": "convolutions",
    "norm": "norms",
    "elementwise": "elementwise work",
    "reduction": "reductions",
    "router": "routing",
    "kv_cache": "the KV cache",
    "copy": "copies",
}


def summary_of(report: TraceReport) -> tuple[str, ...]:
    return (*of_device(report), *(_coverage(report) if report.total_us else ()))


def of_device(report: TraceReport) -> tuple[str, ...]:
    """All but how much of the work has a cost model."""
    if not report.total_us:
        return ("No time was recorded in kernels, copies or operators.",)
    parts = (_activity, _dominant, _idle, _communication, _copies, _saving)
    return tuple(sentence for part in parts for sentence in part(report))


def operator_label(row: OperatorRow) -> str:
    """Its name, with the sizes that tell it from its namesakes."""
    if not row.input_dims and row.main_kernel == row.name:
        return short_name(row.name)
    types = map(dtypes.canonical, re.findall(r'"([^"]*)"', row.input_types))
    tensors = row.input_dims[1:-1].replace(",[]", "").removeprefix("[]").lstrip(",")
    shapes = tensors.replace("],[", "] [")
    return " ".join(filter(None, [row.name, shapes and next(filter(None, types), ""), shapes]))


def by_kind(report: TraceReport) -> list[tuple[str, float]]:
    """The time of each category, the longest first."""
    times: dict[str, float] = {}
    for row in report.operators or report.kernels:
        times[row.category] = times.get(row.category, 0) + row.total_us
    return sorted(times.items(), key=lambda item: -item[1])


def has_operators(report: TraceReport) -> bool:
    return any(row.origin not in ("no_launch", "no_operator") for row in report.operators)


def _activity(report: TraceReport) -> Iterator[str]:
    if report.clock == "host":
        yield f"No device did any work; operators took {duration(report.total_us)} on the CPU."
    elif not report.devices:
        yield f"Kernels took {duration(report.total_us)}. The file has totals, and no timeline."
    else:
        whole, count = summed(report.devices), len(report.devices)
        who = "The device was" if count == 1 else f"On average the {count} devices were"
        busy = percent(whole.busy_us / whole.span_us)
        yield f"{who} busy for {busy} of {duration(whole.span_us / count)}."


def _dominant(report: TraceReport) -> Iterator[str]:
    shares = [(name, us / report.total_us) for name, us in by_kind(report) if name != "unknown"]
    kinds = [f"{_PLURALS.get(name, name)} ({percent(s)})" for name, s in shares[:3] if s >= 0.05]
    if kinds:
        listed = " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        yield f"The work's time goes to {listed}."
    if report.kernels:
        top = report.kernels[0]
        calls = counted(top.calls, "call")
        yield f"The top kernel is {top.short_name}: {percent(top.share)} of kernel time in {calls}."
    else:
        first = report.operators[0]
        yield f"The top operator is {operator_label(first)}, with {percent(first.share)}."


def _idle(report: TraceReport) -> Iterator[str]:
    whole = summed(report.devices)
    if whole.idle_us <= _WORTH_SAYING * whole.span_us:
        return
    late = sum(device.host_late_us or 0 for device in report.devices) / whole.idle_us
    long = sum(device.long_gaps_us for device in report.devices)
    each = " a device" * (len(report.devices) > 1)
    said = f"Idle time is {duration(whole.idle_us / len(report.devices))}{each}"
    if max(long, sum(gap.duration_us for gap in report.gaps[:_FEW_GAPS])) > whole.idle_us / 2:
        longest = report.gaps[0]
        host = f", while the host was in {longest.host}" if longest.host else ""
        if longest.host_late is False:
            host = ", in which work was queued and waited on something else"
        yield (
            f"{said}, mostly in long gaps; start with the longest, "
            f"{duration(longest.duration_us)}{host}."
        )
    elif late > 0.5:
        yield (
            f"{said}, mostly in short gaps where the host had not yet launched the next kernel; "
            "try graphs, torch.compile or larger batches."
        )
    else:
        yield f"{said}, in many short gaps; fewer and larger kernels would close them."


def _communication(report: TraceReport) -> Iterator[str]:
    whole = summed(report.devices)
    if whole.exposed_communication_us > _WORTH_SAYING * whole.span_us:
        waiting = sum(row.wait_us or 0 for row in report.collectives)
        waiting /= sum(row.total_us for row in report.collectives) or 1
        advice = "overlap it with compute, or send less"
        if waiting > 0.5:
            advice = f"{percent(waiting)} of it is ranks waiting for each other, so balance them"
        elif len(report.ranks) == 1:
            advice += "; read all ranks' traces to see how much is waiting"
        share = percent(whole.exposed_communication_us / whole.span_us)
        yield f"Communication that no compute hides takes {share} of the time: {advice}."
    if report.stragglers:
        delay = sum(row.delay_us or 0 for row in report.ranks if row.rank == report.straggler)
        who = f"Rank {report.straggler} is the straggler: it reaches"
        if len(report.stragglers) > 1:
            listed = ", ".join(map(str, sorted(report.stragglers)[:16]))
            listed += ", …" * (len(report.stragglers) > 16)
            who = f"Ranks {listed} are stragglers: each reaches"
        yield f"{who} the collectives {duration(delay)} late in all; look at what runs before them."
        if (read := rank_count(report)) < (report.world_size or 0):
            yield f"That is among the {read} ranks that were read, of {report.world_size}."


def _copies(report: TraceReport) -> Iterator[str]:
    whole = summed(report.devices)
    if whole.exposed_copy_us <= _WORTH_SAYING * whole.span_us:
        return
    name = report.copies[0].name if report.copies else ""
    advice = "see which operators make them"
    if re.search("HtoD|DtoH|HOST", name):
        advice = "keep data on the device, or copy from pinned memory on another stream"
    elif re.search("DtoD|DEVICE_TO_DEVICE", name):
        advice = "most are within the device, so look for needless clones"
    share = percent(whole.exposed_copy_us / whole.span_us)
    yield f"Copies that nothing hides take {share} of the time: {advice}."


def _saving(report: TraceReport) -> Iterator[str]:
    best = max(report.operators, key=lambda row: row.savable_us or 0, default=None)
    if not best or not best.savable_us or best.savable_us < 0.01 * report.total_us:
        return
    if (best.roofline_share or 0) >= _NEAR_ROOF:
        advice = "that is near the limit, so only less work or a narrower type will help"
    elif best.mean_us < _LAUNCH_BOUND_US:
        advice = (
            f"at {duration(best.mean_us)} a call it is too small to fill the device, so fuse it"
        )
    elif best.bound == "compute":
        advice = "try a tuned kernel for this shape, or a narrower type"
    elif best.category in PRODUCTS:
        advice = "try a tuned kernel for this shape, a larger batch, or narrower operands"
    else:
        advice = "fuse it with its neighbours, and keep its inputs contiguous"
    ranks = rank_count(report)
    gain = duration(best.savable_us / ranks) + " a rank" * (ranks > 1)
    yield (
        f"The most to gain, up to {gain}, is in {operator_label(best)}, at "
        f"{percent(best.roofline_share)} of its {best.bound} roofline: {advice}."
    )


def _coverage(report: TraceReport) -> Iterator[str]:
    def share(*origins: str) -> float:
        return sum(row.share for row in report.operators if row.origin in origins)

    said = f"FLOPs and bytes are modelled for {percent(report.modelled_share)} of the work's time"
    named = [row for row in report.operators if row.origin == "launch"]
    if not share("launch", "capture", "eager") and share("graph") <= _WORTH_SAYING:
        said += ": the recording has no operators or shapes"
    elif share("graph") > _WORTH_SAYING:
        said += (
            f"; {percent(share('graph'))} is in graph replays, which carry no shapes: "
            "give `report` an eager or a capture trace as --shapes-from"
        )
    elif named and not any(row.input_dims for row in named):
        said += "; record with record_shapes=True for more"
    elif share("no_launch") > _WORTH_SAYING:
        said += f"; {percent(share('no_launch'))} has no launch event, and so no operator"
    yield f"{said}."
    if report.modelled_share and not report.peaks:
        yield "The device's peak rates are not known; give --peaks for rooflines and savings."
