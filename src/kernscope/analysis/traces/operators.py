"""Time by operator and shape, beside what the work must cost."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field, structs

from kernscope.analysis import costs
from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.traces import columns
from kernscope.analysis.traces.attribution import Attribution, Signature
from kernscope.analysis.traces.kernels import Durations
from kernscope.analysis.traces.launches import Launches
from kernscope.analysis.traces.steps import Steps
from kernscope.model.timeline import NONE, Floats, Ints, Mask, Timeline, distinct
from kernscope.model.trace_report import BY_NAME, OperatorRow, Origin
from kernscope.model.work import Category, Cost, Peaks


class _Key(NamedTuple):
    name: str
    origin: Origin
    dims: str = ""
    types: str = ""
    params: tuple[tuple[str, str], ...] = ()
    spec: str | None = None


class _Sums(Struct):
    """Over all calls. The roofline's two times are None once any call has none."""

    durations: Durations = field(default_factory=Durations)
    launches: int = 0
    kernels: Counter[str] = field(default_factory=Counter)
    flops: float = 0
    bytes: float = 0
    roofline_ns: float | None = 0
    compute_bound_ns: float = 0


class Calls:
    """The operator calls of one timeline, in groups that cost the same."""

    def __init__(
        self,
        timeline: Timeline,
        launches: Launches,
        attribution: Attribution,
        steps: Steps,
        peaks: list[Peaks | None],
    ) -> None:
        """`peaks` has an item for each of the timeline's lanes."""
        events, rows = timeline.events, launches.rows
        self._timeline, self._on_device = timeline, launches.on_device
        self._name, self._time = events.name[rows], launches.time
        if launches.on_device:
            self._time = columns.not_overlapped(
                attribution.call, events.start[rows], events.end[rows]
            )
        first, self._call = distinct(attribution.call)
        self._call_time = np.bincount(self._call, self._time).astype(np.int64)
        self._first = first

        signature = attribution.signature[first]
        varies = np.array([costs.varies_by_step(s.name) for s in attribution.signatures], bool)
        step = np.where(varies[signature], steps.at(launches.launched_at[first]), NONE)
        roofs = list({id(each): each for each in peaks}.values())
        roof = np.array([roofs.index(each) for each in peaks], int)[events.lane[rows[first]]]
        # A sum of random numbers tells apart the sets of kernels that calls launched.
        marks = np.random.default_rng(0).integers(2**30, size=len(timeline.names))
        kernels = np.bincount(self._call, marks[self._name]).astype(np.int64)
        samples, self._group = distinct(signature, step, roof, kernels)
        is_sample = np.zeros(len(first), bool)
        is_sample[samples] = True
        pieces = np.flatnonzero(is_sample[self._call])
        self._models: list[tuple[_Key, Cost | None, tuple[float, float] | None]] = []
        for number, own in columns.groups(self._group[self._call[pieces]]):
            sample = samples[number]
            each = attribution.signatures[signature[sample]]
            names = [timeline.names[name] for name in self._name[pieces[own]].tolist()]
            cost = None
            if not each.wraps and each.origin not in BY_NAME:
                at = steps.steps[step[sample]] if step[sample] != NONE else None
                cost = costs.cost_of(each.name, each.arguments, at, names * launches.on_device)
            own_peaks = roofs[roof[sample]]
            bounds = _bounds_ns(cost, own_peaks) if cost and own_peaks else None
            self._models.append((_key(each, cost), cost, bounds))

    def piece_times(self) -> Ints:
        """Beside `Launches.rows`: each piece's time, less what others of its call overlap."""
        return self._time

    def each(self) -> tuple[Ints, Ints, Floats]:
        """For each call its first piece, its time, and its roofline, which may be NaN."""
        rooflines = np.array([max(each) if each else np.nan for _, _, each in self._models], float)
        return self._first, self._call_time, rooflines[self._group]

    def sums(self, chosen: Mask | None = None) -> Iterator[tuple[_Key, _Sums]]:
        """Of all calls, or of those whose first piece of work is chosen."""
        calls = np.ones(len(self._first), bool) if chosen is None else chosen[self._first]
        pieces = np.flatnonzero(calls[self._call]) if self._on_device else self._call[:0]
        group = self._group[self._call[pieces]]
        first, index = distinct(group, self._name[pieces])
        kernels: dict[int, Counter[str]] = {}
        for each, time in zip(first.tolist(), np.bincount(index, self._time[pieces]), strict=True):
            name = self._timeline.names[self._name[pieces[each]]]
            kernels.setdefault(int(group[each]), Counter())[name] = int(time)
        launches = np.bincount(group, minlength=len(self._models))
        times = self._call_time[calls]
        for number, own in columns.groups(self._group[calls]):
            key, cost, bounds = self._models[number]
            sums = _Sums(Durations.of(times[own]), int(launches[number]))
            sums.kernels.update(kernels.get(number))
            sums.roofline_ns = len(own) * max(bounds) if bounds else None
            if cost:
                sums.flops, sums.bytes = len(own) * cost.flops, len(own) * cost.bytes
            if bounds and bounds[0] > bounds[1]:
                sums.compute_bound_ns = len(own) * bounds[0]
            yield key, sums


class Operators:
    """Calls gathered into rows, over any number of timelines."""

    def __init__(self) -> None:
        self._sums: dict[_Key, _Sums] = {}

    def add(self, calls: Calls, chosen: Mask | None = None) -> None:
        for key, sums in calls.sums(chosen):
            own = self._sums.setdefault(key, _Sums())
            own.durations.add(sums.durations)
            own.launches += sums.launches
            own.kernels.update(sums.kernels)
            own.flops += sums.flops
            own.bytes += sums.bytes
            own.compute_bound_ns += sums.compute_bound_ns
            if own.roofline_ns is None or sums.roofline_ns is None:
                own.roofline_ns = None
            else:
                own.roofline_ns += sums.roofline_ns

    def rows(self) -> tuple[OperatorRow, ...]:
        whole = sum(sums.durations.total for sums in self._sums.values())
        rows = (_row(key, sums, whole) for key, sums in self._sums.items())
        return tuple(sorted(rows, key=lambda row: (-row.total_us, row.name)))


def _key(signature: Signature, cost: Cost | None) -> _Key:
    arguments = signature.arguments
    dims, types = (
        msgspec.json.encode(each).decode() if arguments.dims else ""
        for each in (arguments.dims, arguments.types)
    )
    modelled = (tuple(cost.params.items()), cost.spec) if cost else ((), None)
    return _Key(signature.name, signature.origin, dims, types, *modelled)


def _bounds_ns(cost: Cost, peaks: Peaks) -> tuple[float, float] | None:
    """The least time by the arithmetic, and by the memory. Simple work is bound by memory alone."""
    rate = peaks.tflops.get(cost.spec)
    if rate is None and cost.spec in ("matrix_fp32", "matrix_fp64"):
        rate = peaks.tflops.get(cost.spec.replace("matrix", "vector"))
    if rate is None and cost.spec.startswith("matrix"):
        return None
    return cost.flops / rate / 1e3 if rate else 0, cost.bytes / peaks.memory_gbps


def _row(key: _Key, sums: _Sums, whole: int) -> OperatorRow:
    calls, total = sums.durations.calls, sums.durations.total
    main = max(sums.kernels, key=sums.kernels.__getitem__, default=None)
    row = OperatorRow(
        name=key.name,
        category=_category(key, main),
        origin=key.origin,
        input_dims=key.dims,
        input_types=key.types,
        params=dict(key.params),
        calls=calls,
        launches=sums.launches,
        main_kernel=main,
        total_us=total / 1e3,
        mean_us=total / 1e3 / calls,
        std_us=sums.durations.std_us,
        share=total / whole if whole else 0,
    )
    if key.spec is None:
        return row
    row = structs.replace(
        row, flops=sums.flops / calls, bytes=sums.bytes / calls, compute_spec=key.spec
    )
    if not total:
        return row
    row = structs.replace(
        row, tflops_per_s=sums.flops / total / 1e3, tbytes_per_s=sums.bytes / total / 1e3
    )
    if (roofline := sums.roofline_ns) is None:
        return row
    return structs.replace(
        row,
        bound="compute" if 2 * sums.compute_bound_ns > roofline else "memory",
        roofline_us=roofline / calls / 1e3,
        roofline_share=roofline / total,
        savable_us=None if roofline > total else (total - roofline) / 1e3,
        suspect=roofline > total,
    )


def _category(key: _Key, main_kernel: str | None) -> Category:
    by_kernel = category_of_kernel(main_kernel) if main_kernel else "unknown"
    if key.origin in BY_NAME or key.name == main_kernel or by_kernel == "communication":
        return by_kernel
    own = costs.category_of_operator(key.name)
    return by_kernel if own == "unknown" else own
