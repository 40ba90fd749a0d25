"""The calls of a trace that had the very same arguments, and what could be gained on them.

The report's rows merge calls that differ in strides or scalars, and leave out the operators inside
a call. These do neither, as a problem has one set of arguments and does all of the call's work.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kernscope.analysis.costs import category_of_operator, lists, moves
from kernscope.analysis.costs.call import OLD_SCALARS
from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.traces import columns, idle, steps
from kernscope.analysis.traces.attribution import Signature, attribute
from kernscope.analysis.traces.graphs import Lender
from kernscope.analysis.traces.launches import Launches, launches_of
from kernscope.analysis.traces.operators import Calls
from kernscope.analysis.traces.ranks import Ranks
from kernscope.hardware.peaks import peaks_of
from kernscope.model import dtypes
from kernscope.model.extraction import Traced
from kernscope.model.sketch import LIVE, Unbuildable
from kernscope.model.timeline import NONE, Arguments, Chip, Ints, Kind, Mask, Timeline, distinct
from kernscope.model.trace_report import BY_NAME, Origin


class _Key(NamedTuple):
    name: str
    origin: Origin
    arguments: Arguments
    off_device: bool


class Target(Struct, kw_only=True):
    """`own_ns` is the time that the report gives these calls, and `kernel` the longest in one."""

    name: str
    origin: Origin
    arguments: Arguments
    off_device: bool
    kernel: str
    calls: int = 0
    total_ns: int = 0
    own_ns: int = 0
    roofline_ns: float = 0

    @property
    def savable_ns(self) -> float | None:
        known = 0 < self.roofline_ns <= self.own_ns
        return self.own_ns - self.roofline_ns if known else None

    @property
    def gain_ns(self) -> float:
        """With no roofline, nothing bounds the gain but the time itself."""
        return self.own_ns if math.isnan(self.roofline_ns) else self.savable_ns or 0


class _Table(Struct):
    targets: dict[_Key, Target] = {}
    chips: set[Chip] = set()
    total_ns: int = 0
    span_us: float = 0
    idle_us: float = 0


class Targets:
    """Over any number of timelines. Time on devices and on the host are never added together."""

    def __init__(self, lender: Lender) -> None:
        self._lender = lender
        self._tables = {False: _Table(), True: _Table()}
        self._ranks: Ranks[None] = Ranks()
        self._types: dict[object, Counter[str]] = {}
        self.names: set[str] = set()
        self.kernels: set[str] = set()

    def add(self, timeline: Timeline) -> None:
        self._ranks.add(timeline, None)
        table, events = self._tables[timeline.on_device], timeline.events
        launches, served = launches_of(timeline), steps.server_steps(timeline)
        operators = timeline.rows(Kind.OPERATOR)
        for names, rows in ((self.names, operators), (self.kernels, timeline.rows(Kind.KERNEL))):
            names.update(timeline.names[name] for name in np.unique(events.name[rows]))
        if not len(launches.rows):
            return
        attribution = attribute(timeline, launches, served, self._lender)
        chips = timeline.chips_by_lane()
        peaks = {chip: peaks_of(chip) if chip else None for chip in chips}
        calls = Calls(timeline, launches, attribution, served, [peaks[chip] for chip in chips])
        first, own, roofline = calls.each()
        table.total_ns += int(own.sum())
        table.chips.update(filter(None, chips))
        if launches.on_device:
            for row, _ in idle.Activity(timeline, launches).device_rows():
                table.span_us += row.span_us
                table.idle_us += row.idle_us

        called = attribution.call[first]
        whole, longest = _inside(launches, calls.piece_times(), len(events))
        outermost, recast = _outermost_of_its_name(timeline, launches, operators)
        charged = events.kind[called] == Kind.OPERATOR
        sums = [
            np.bincount(outermost[called[charged]], each[charged], len(events))
            for each in (own, roofline)
        ]
        rows = operators[(outermost[operators] == operators) & (whole[operators] > 0)]
        rows = rows[~recast[rows]]
        _, kinds = distinct(events.name[rows], events.arguments[rows])
        signatures = (
            Signature(timeline.name_of(row), "launch", timeline.arguments_of(row))
            for row in rows[distinct(kinds)[0]].tolist()
        )
        times = whole[rows], sums[0][rows], sums[1][rows]
        self._gather(table, timeline, list(signatures), kinds, longest[rows], times)
        # What is left has its own name, or carries or has borrowed an operator.
        left = np.flatnonzero(~charged)
        alone = own[left], own[left], roofline[left]
        kinds, pieces = attribution.signature[first[left]], launches.rows[first[left]]
        self._gather(table, timeline, attribution.signatures, kinds, pieces, alone)

    def _gather(
        self,
        table: _Table,
        timeline: Timeline,
        signatures: list[Signature],
        kinds: Ints,
        pieces: Ints,
        times: tuple[NDArray[Any], ...],
    ) -> None:
        if not len(kinds):
            return
        kernels = timeline.events.name[pieces]
        away = columns.named(timeline.names, kernels, re.compile(moves.OFF_DEVICE).search)
        away &= timeline.events.kind[pieces] == Kind.COPY
        for _, own in columns.groups(distinct(kinds, away)[1]):
            each, sample = signatures[kinds[own[0]]], own[times[0][own].argmax()]
            key = _Key(each.name, each.origin, each.arguments, bool(away[sample]))
            if key not in table.targets:
                kernel = timeline.names[kernels[sample]] if timeline.on_device else ""
                table.targets[key] = Target(**key._asdict(), kernel=kernel)
                self.names.add(each.name)
                self._note_types(each.arguments)
            target = table.targets[key]
            target.calls += len(own)
            target.total_ns += int(times[0][own].sum())
            target.own_ns += int(times[1][own].sum())
            target.roofline_ns += float(times[2][own].sum())

    def _note_types(self, arguments: Arguments) -> None:
        for dims, spelling in zip(arguments.dims, arguments.types, strict=False):
            if dims and (dtype := dtypes.canonical(spelling)):
                for key in (dims, "floats" if dtype.startswith(("fp", "bf")) else "others"):
                    self._types.setdefault(key, Counter())[spelling] += 1

    def list_type(self, target: Target) -> str:
        """Lists of tensors have no recorded type. Other tensors of their shapes suggest one."""
        named = lists.element_type(target.kernel)
        if named and "OpaqueType" not in target.kernel:
            return named
        shapes = (s for each in target.arguments.dims for s in each if isinstance(s, tuple))
        alike = sum((self._types.get(shape, Counter()) for shape in shapes), Counter[str]())
        for counts in (alike, *(self._types.get(key, Counter()) for key in ("floats", "others"))):
            for spelling, _ in counts.most_common():
                if not named or dtypes.size_of(spelling) == dtypes.size_of(named):
                    return spelling
        return named or "float"

    def all(self) -> list[Target]:
        return list(self._tables[self._ranks.on_device].targets.values())

    def traced(self) -> Traced:
        table = self._tables[self._ranks.on_device]
        return Traced(
            clock="device" if self._ranks.on_device else "host",
            total_us=table.total_ns / 1e3,
            device=" and ".join(sorted({chip.name for chip in table.chips} - {""})),
            architecture=" and ".join(sorted({chip.architecture for chip in table.chips} - {""})),
            ranks=len(self._ranks.by_number()),
            idle_share=table.idle_us / table.span_us if table.span_us else None,
        )

    def warnings(self) -> list[str]:
        return [*self._ranks.warnings(), *self._lender.warnings()]


def obstacle(target: Target) -> Unbuildable | None:
    """Why the calls cannot be rebuilt, where the trace alone shows that."""
    name, by_name = target.name, target.origin in BY_NAME
    if "communication" in (category_of_operator(name), category_of_kernel(target.kernel or name)):
        reason = "it is communication, which needs the other ranks"
        return Unbuildable(reason, "`kernscope report` shows who waits for whom")
    if target.off_device:
        reason = "it copies to or from the device, at the speed of the link"
        return Unbuildable(reason, "copy less, or from pinned memory and without blocking")
    if name.startswith("triton_"):
        return Unbuildable(
            "it is a kernel that torch.compile wrote, and a trace does not hold its source",
            "extract from a trace of the uncompiled model; TORCH_LOGS=output_code prints it",
        )
    if target.origin == "graph" or (target.origin in ("capture", "eager") and _is_bare(target)):
        reason = "it ran in a replayed graph, whose kernels have no shapes"
        return Unbuildable(
            reason, "give --shapes-from an eager or capture trace of that batch size"
        )
    if target.origin == "no_launch":
        reason = "the trace does not have its launch, and so neither its operator"
        return Unbuildable(reason, "record the CPU's activity too, from before the step begins")
    if by_name:
        reason = "no operator launched it, so its arguments are not recorded"
        return Unbuildable(reason, f"if it is Triton's, {LIVE}")
    if _is_bare(target) and re.fullmatch(r"\w+(::\w+)?", name):
        return Unbuildable("the trace has no shapes for it", "record with record_shapes=True")
    return None


def _is_bare(target: Target) -> bool:
    return not (target.arguments.dims and target.arguments.types)


def _inside(launches: Launches, time: Ints, size: int) -> tuple[Ints, Ints]:
    """By row: the time of all the work that an operator launched, and the row of the longest."""
    pieces = np.flatnonzero((launches.operator != NONE) & ~launches.in_graph)
    pieces = pieces[np.argsort(time[pieces], kind="stable")]
    whole, place = np.zeros(size, np.int64), np.full(size, NONE)

    def levels() -> Iterator[tuple[Ints, Ints]]:
        yield np.arange(len(pieces)), launches.operator[pieces]
        yield from launches.operators.ancestors(launches.operator[pieces])

    for positions, outer in levels():
        np.add.at(whole, outer, time[pieces[positions]])
        np.maximum.at(place, outer, positions)
    return whole, np.r_[launches.rows[pieces], NONE][place]


def _outermost_of_its_name(
    timeline: Timeline, launches: Launches, operators: Ints
) -> tuple[Ints, Mask]:
    """One overload often calls another, and only the first has the caller's own arguments.

    Calls that were recast do not count, and are returned as a mask.
    """
    events, pairs = timeline.events, []
    recast = np.zeros(len(events), bool)
    for positions, around in launches.operators.ancestors(operators):
        same = events.name[around] == events.name[operators[positions]]
        inner, outer = operators[positions[same]], around[same]
        first, index = distinct(events.name[outer], *events.arguments[np.stack([outer, inner])])
        found = [_is_recast(timeline, outer[each], inner[each]) for each in first]
        recast[outer[np.array(found, bool)[index]]] = True
        pairs.append((inner, outer))
    outermost = np.arange(len(events))
    for inner, outer in pairs:
        outermost[inner[~recast[outer]]] = outer[~recast[outer]]
    return outermost, recast


def _is_recast(timeline: Timeline, outer: int, inner: int) -> bool:
    """Autocast and tensor subclasses record a call, and then make it with other types or shapes.

    A number that is passed on as a tensor is no such change, nor is a copy's staging.
    """
    given, run = timeline.arguments_of(outer), timeline.arguments_of(inner)
    if timeline.name_of(outer) == "aten::copy_" or len(given.types) != len(run.types):
        return False
    sides = zip(given.types, given.dims, run.types, run.dims, strict=False)
    numbers = ("Scalar", *OLD_SCALARS)
    return any((own or a not in numbers) and (a, own) != (b, other) for a, own, b, other in sides)
