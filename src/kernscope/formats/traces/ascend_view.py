"""Ascend's timeline, trace_view.json or msprof_*.json: a bare list of Chrome trace events."""

import functools
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from kernscope.formats.traces import json_events
from kernscope.formats.traces.ascend_tasks import Task, message_of, sizes
from kernscope.formats.traces.blocks import Progress
from kernscope.formats.traces.builder import NO_ARGUMENTS, Builder
from kernscope.formats.traces.needs import SHORTEST_ASCEND_FRAME_US
from kernscope.model.timeline import Arguments, Kind, Lane, Message

_HARDWARE = "Ascend Hardware"
_COMMUNICATION = ("HCCL", "Communication")
_KERNEL_TYPE = re.compile(r"(KERNEL_)?(AI_?(CORE|CPU|VEC|VECTOR_CORE)|MIX_AI[CV])|DSA(_SQE)?")
# Some releases give nearly every task the type "Other", so the names of the rest decide.
_CONTROL_NAME = re.compile(
    r"[A-Z]+([_ ][A-Z0-9]+)+|SDMA|(Notify|Event|Write)[ _]?(Wait|Record|Value)|Memcpy|RDMASend"
    r"|Reduce[ _](Inline|TBE)|N/A|"
)
_TRANSFERS = {"MEMCPY_ASYNC": Kind.COPY, "MEMSET_ASYNC": Kind.FILL}
# torch_npu records its own calls into CANN, and users' ranges, as it does operators.
_CALL = re.compile(r"acl(nn|_|rt)\w+|Hccl\w+|(record|wait|destroy)_event")
_OPERATOR = re.compile(
    r"(?!.*#)\S*::.*|\w+Backward\d*|empty_tensor|detach_?|(format_)?contiguous\w+|npu_\w+"
)
_GROUP = re.compile(r"Group (.{4,}) Communication")
# Whether a collective's count is that of its input, and of its output.
_COUNTS = {
    "allreduce": (True, True),
    "broadcast": (True, True),
    "reduce": (True, True),
    "send": (True, True),
    "receive": (True, True),
    "allgather": (True, False),
    "reducescatter": (False, True),
}

Id = int | str


class _Args(Struct, frozen=True, gc=False):
    name: Any = None
    labels: Any = None
    sort_index: Any = None
    task_type: Any = field(default=None, name="Task Type")
    dims: Any = field(default="", name="Input Dims")
    types: Any = field(default="", name="Input type")
    values: Any = field(default="", name="Concrete Inputs")
    data_type: Any = ""
    count: Any = None
    rank_size: Any = None
    size: Any = field(default=None, name="size(B)")


class _Event(Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str | None = None
    pid: Id = 0
    tid: Id = 0
    ts: Decimal | None = None
    dur: Decimal | None = None
    id: Id | None = None
    args: _Args | None = None


class View:
    """Host events go to `builder` as they come. Device work waits for its process's name."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.extent: tuple[int, int] | None = None
        self._remainder = Decimal(0)
        self._labels: dict[tuple[str, Id, Id | None], Any] = {}
        self._work: list[tuple[Task, _Args | None]] = []
        self._ranges: list[tuple[str, Lane, int, int]] = []
        self._calls: list[tuple[str, Lane, int, int]] = []
        self._threads: dict[Id, Lane] = {}
        self._launches: dict[Id | None, tuple[Lane, int] | None] = {}
        self._arrivals: dict[tuple[Lane, int], Id | None] = {}

    def read(self, path: Path, progress: Progress | None) -> list[str]:
        warnings: list[str] = []
        bad = 0
        for events in json_events.batches(path, _Event, warnings, progress):
            for event in events:
                try:
                    if event.ph == "X":
                        self._span(event)
                    elif event.cat == "async_npu":
                        self._flow(event)
                    elif event.ph == "M" and event.args:
                        self._label(event, event.args)
                except (ValueError, ArithmeticError):
                    bad += 1
        return [*warnings, f"events with no valid time were skipped: {bad}"] if bad else warnings

    def finish(self) -> list[Task]:
        """Add the host events that waited, and return the device's work."""
        launches = set(self._launches.values())
        for name, lane, start, end in self._ranges:
            kind = Kind.CALL if (lane, start) in launches else Kind.ANNOTATION
            self.builder.add(kind, name, lane, start, end)
        for name, lane, start, end in self._calls:
            self.builder.add(Kind.CALL, name, self._threads.get(lane.track or 0, lane), start, end)
        collectives = {task.name for task, args in self._work if args}
        tasks = []
        for task, args in self._work:
            pid, tid = task.lane
            process = self._labels.get(("name", pid, None))
            if process not in (None, *(_COMMUNICATION if args else [_HARDWARE])):
                continue
            if not args and task.name in collectives:  # the same collective, on its stream
                continue
            if args:
                thread = str(self._labels.get(("name", pid, tid)))
                task.arguments = Arguments(message=_message(task.name, thread, args))
            if (flow := self._arrivals.get((task.lane, task.start))) is not None:
                task.launch = self._launches.get(flow)
            task.lane = Lane(self._device(pid), None if args else tid)
            tasks.append(task)
        return tasks

    def _span(self, event: _Event) -> None:
        start = _ns(event.ts)
        end = start + _ns(event.dur)
        if end + 1 >= 2**63:
            raise ValueError("the event ends out of range")
        first, last = self.extent or (start, end)
        self.extent = min(first, start), max(last, end)
        name, args, lane = event.name, event.args, Lane(event.pid, event.tid)
        if event.cat == "cpu_op":
            self._operator(name, lane, start, end, args)
        elif event.cat == "python_function":
            if end - start >= SHORTEST_ASCEND_FRAME_US * 1000:
                self.builder.add(Kind.FRAME, name, lane, start, end)
        elif args and args.task_type is not None:
            core = str(args.task_type)
            if (kind := _kind(name, core)) is not None:
                if kind is Kind.KERNEL and event.dur:
                    end = start + self._rounded(event.dur * 1000)
                size = Arguments(bytes=args.size) if type(args.size) is int else NO_ARGUMENTS
                self._work.append((Task(kind, name, core, lane, start, end, size), None))
        elif name.startswith("hcom_") or (args and args.data_type):
            task = Task(Kind.COLLECTIVE, name, "", lane, start, end, NO_ARGUMENTS)
            self._work.append((task, args or _Args()))
        elif name.startswith("AscendCL@aclrt"):
            self._calls.append((name.removeprefix("AscendCL@"), lane, start, end))

    def _rounded(self, ns: Decimal) -> int:
        """Durations lie just above whole nanoseconds. Carrying the rest keeps their sum right."""
        whole = max(0, round(ns + self._remainder))
        self._remainder += ns - whole
        return whole

    def _operator(self, name: str, lane: Lane, start: int, end: int, args: _Args | None) -> None:
        self._threads[lane.track or 0] = lane
        if args and args.types and not name.startswith("ProfilerStep#"):
            arguments = _arguments(str(args.dims), str(args.types), str(args.values))
            self.builder.add(Kind.OPERATOR, name, lane, start, end, arguments=arguments)
        elif _CALL.fullmatch(name):
            self.builder.add(Kind.CALL, name, lane, start, end)
        elif _OPERATOR.fullmatch(name):
            self.builder.add(Kind.OPERATOR, name, lane, start, end)
        else:
            self._ranges.append((name, lane, start, end))

    def _flow(self, event: _Event) -> None:
        place = Lane(event.pid, event.tid), _ns(event.ts)
        if event.ph == "f":
            self._arrivals[place] = event.id
        elif self._launches.setdefault(event.id, place) != place:
            self._launches[event.id] = None  # an id is a start time, which two kernels may share

    def _label(self, event: _Event, args: _Args) -> None:
        if event.name == "thread_name":
            self._labels["name", event.pid, event.tid] = args.name
        elif (key := event.name.removeprefix("process_")) in ("name", "labels", "sort_index"):
            self._labels[key, event.pid, None] = getattr(args, key)

    def _device(self, pid: Id) -> int:
        """A pid ends in five bits of the process's place in the order, and five of its device."""
        if label := re.fullmatch(r"NPU (\d+)", str(self._labels.get(("labels", pid, None)))):
            return int(label[1])
        place = self._labels.get(("sort_index", pid, None))
        return pid & 31 if isinstance(pid, int) and pid >> 5 & 31 == place else 0


def _ns(microseconds: Decimal | None) -> int:
    if microseconds is None or not 0 <= microseconds < 10**16:
        raise ValueError("the time is missing or out of range")
    return round(microseconds * 1000)


@functools.lru_cache(1 << 12)
def _kind(name: str, task_type: str) -> Kind | None:
    if name in _TRANSFERS:
        return _TRANSFERS[name]
    if _KERNEL_TYPE.fullmatch(task_type):
        return Kind.KERNEL
    control = name == task_type or task_type.endswith("_SQE") or _CONTROL_NAME.fullmatch(name)
    return None if control or " " in task_type else Kind.KERNEL


def _message(name: str, thread: str, args: _Args) -> Message:
    message = message_of(name)
    count, size = (n if type(n) is int and n > 0 else None for n in (args.count, args.rank_size))
    whole = count * size if count and size else None
    own = _COUNTS.get(message.operation.lower())
    group = _GROUP.fullmatch(thread)  # older releases only number a rank's groups
    return replace(
        message,
        group=group[1] if group else message.group,
        group_size=size,
        dtype="" if args.data_type in (None, "N/A") else str(args.data_type),
        elements_in=(count if own[0] else whole) if own else None,
        elements_out=(count if own[1] else whole) if own else None,
    )


@functools.lru_cache(1 << 12)
def _arguments(dims: str, types: str, values: str) -> Arguments:
    """A semicolon and a line break part the arguments; a bare one, the tensors of a list."""
    between = re.compile(r";\r?\n" if "\n" in types else ";")
    names = tuple("" if name == "None" else name for name in between.split(types))
    try:
        shapes = tuple(
            tuple(map(sizes, slot.split(";"))) if slot and name == "TensorList" else sizes(slot)
            for slot, name in zip(between.split(dims), names, strict=True)
        )
    except ValueError:
        shapes = ()
    return Arguments(
        dims=shapes, types=names, values=tuple(between.split(values)) if values else ()
    )
