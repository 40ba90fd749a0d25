"""The device work of marked calls, from a trace that torch.profiler exported."""

import bisect
from typing import Any

import msgspec

from kernscope.model.activity import Span, SpanKind, core_type
from kernscope.model.errors import TimingError

_KINDS: dict[str, SpanKind] = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "fill"}
_LAUNCHES = ("cuda_runtime", "cuda_driver")


class _Event(msgspec.Struct):
    ph: str = ""
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = 0
    args: dict[str, Any] = {}


class _Trace(msgspec.Struct):
    events: list[_Event] = msgspec.field(name="traceEvents")


def read_calls(trace: bytes, annotation: str, vendor_core: str) -> list[list[Span]]:
    """For each range of that name, the work that the host launched inside it."""
    try:
        events = [e for e in msgspec.json.decode(trace, type=_Trace).events if e.ph == "X"]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TimingError(f"torch.profiler wrote an unreadable trace: {error}") from None
    marked = (e for e in events if e.cat == "user_annotation" and e.name == annotation)
    ranges = sorted((e.ts, e.ts + e.dur) for e in marked)

    def range_at(time: float) -> int | None:
        index = bisect.bisect(ranges, time, key=lambda bounds: bounds[0]) - 1
        return index if index >= 0 and time <= ranges[index][1] else None

    launches = {e.args.get("correlation"): e for e in events if e.cat in _LAUNCHES}
    unanswered = {
        number
        for number, e in launches.items()
        if "Launch" in e.name and "Kernel" in e.name and range_at(e.ts) is not None
    }
    calls: list[list[Span]] = [[] for _ in ranges]
    for event in events:
        if kind := _KINDS.get(event.cat):
            number = event.args.get("correlation")
            unanswered.discard(number)
            # Some launch functions are not traced; then the work's own start has to do.
            index = range_at(launches.get(number, event).ts)
            if index is not None:
                start = round(event.ts * 1000)
                end = start + round(event.dur * 1000)
                calls[index].append(
                    Span(event.name, kind, core_type(kind, vendor_core), start, end)
                )
    if unanswered:
        raise TimingError(f"torch.profiler lost the records of {len(unanswered)} launches")
    return calls
