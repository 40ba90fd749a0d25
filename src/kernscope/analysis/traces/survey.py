"""One report from many timelines. Each is reduced as it comes, and can then be let go."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field, structs

from kernscope.analysis.traces import collectives, idle, steps
from kernscope.analysis.traces.attribution import attribute
from kernscope.analysis.traces.graphs import Lender
from kernscope.analysis.traces.kernels import Totals
from kernscope.analysis.traces.launches import launches_of
from kernscope.analysis.traces.messages import Collective, collectives_of
from kernscope.analysis.traces.operators import Calls, Operators
from kernscope.analysis.traces.ranks import Ranks
from kernscope.hardware.peaks import peaks_of
from kernscope.model.timeline import NONE, Chip, Ints, Kind, Timeline
from kernscope.model.trace_report import (
    Breakdown,
    DeviceRow,
    GapRow,
    OperatorRow,
    RankRow,
    TraceReport,
    TraceStage,
)
from kernscope.model.work import Peaks


class _Recording(Struct, kw_only=True):
    row: RankRow
    world_size: int
    steps: int
    stages: dict[str, int]
    in_stages: dict[str, Breakdown]
    annotations: Counter[str]
    devices: list[tuple[DeviceRow, list[GapRow]]]
    collectives: dict[Collective, Ints]


class _Stage(Struct):
    kernels: Totals = field(default_factory=Totals)
    operators: Operators = field(default_factory=Operators)


class _Tables(Struct):
    """Time on devices and time on the host are never added together."""

    operators: Operators = field(default_factory=Operators)
    stages: dict[str, _Stage] = field(default_factory=dict)


class Survey:
    def __init__(self, lender: Lender, split_by: Sequence[str] | None, peaks: Peaks | None) -> None:
        self._lender, self._split_by, self._given_peaks = lender, split_by, peaks
        self._totals = {kind: Totals() for kind in (Kind.KERNEL, Kind.COPY, Kind.FILL)}
        self._tables = {on_device: _Tables() for on_device in (False, True)}
        self._ranks: Ranks[_Recording] = Ranks()
        self._peaks: dict[Chip | None, Peaks | None] = {}

    def add(self, timeline: Timeline) -> None:
        launches, served = launches_of(timeline), steps.server_steps(timeline)
        tables = self._tables[timeline.on_device]
        own = Totals()
        own.add(timeline, timeline.rows(Kind.KERNEL))
        own.add_summary(timeline.totals)
        self._totals[Kind.KERNEL].absorb(own)
        for kind in (Kind.COPY, Kind.FILL):
            self._totals[kind].add(timeline, timeline.rows(kind), sized=True)

        attribution = attribute(timeline, launches, served, self._lender)
        calls = Calls(timeline, launches, attribution, served, self._peaks_by_lane(timeline))
        tables.operators.add(calls)
        activity = idle.Activity(timeline, launches) if launches.on_device else None
        splits = steps.by_stage(served, launches.launched_at)
        if self._split_by is not None:
            named = steps.by_name(timeline, self._split_by, launches.launched_at)
            splits += [each for each in named if each.name not in {s.name for s in splits}]
        is_kernel = timeline.events.kind[launches.rows] == Kind.KERNEL
        for split in splits:
            stage = tables.stages.setdefault(split.name, _Stage())
            stage.operators.add(calls, split.step != NONE)
            stage.kernels.add(timeline, launches.rows[is_kernel & (split.step != NONE)])

        annotations = steps.annotations_of(timeline)
        row = RankRow(
            rank=0,
            source=timeline.source.encode(errors="replace").decode(),
            format=timeline.format,
            kernel_calls=sum(each.calls for each in own.by_name.values()),
            kernel_us=own.total / 1e3,
        )
        self._ranks.add(
            timeline,
            _Recording(
                row=row,
                world_size=timeline.world_size or 0,
                steps=len(served.steps) or annotations[steps.PROFILER_STEP],
                stages={split.name: split.steps for split in splits},
                in_stages={s.name: activity.of_steps(s.step) for s in splits} if activity else {},
                annotations=annotations,
                devices=list(activity.device_rows()) if activity else [],
                collectives=collectives_of(timeline, launches),
            ),
        )

    def report(self, path: str) -> TraceReport:
        """All but its summary."""
        tables, by_rank = self._tables[self._ranks.on_device], self._ranks.by_number()
        recordings = [(rank, each) for rank, own in by_rank.items() for each in own]
        ranks = list(by_rank.values())
        exchange = collectives.across(
            {r: [e.collectives for e in own] for r, own in by_rank.items()}
        )
        devices = [(rank, *device) for rank, each in recordings for device in each.devices]
        gaps = [structs.replace(gap, rank=rank) for rank, _, own in devices for gap in own]
        operators, kernels = tables.operators.rows(), self._totals[Kind.KERNEL].rows()
        total = sum(row.total_us for row in operators or kernels)
        span = max((row.span_us for _, row, _ in devices), default=total / max(len(ranks), 1))
        stages = (_stage(name, stage, by_rank, total) for name, stage in tables.stages.items())
        stragglers = exchange.stragglers(span * 1e3)
        annotations: Counter[str] = Counter()
        for own in ranks:
            annotations |= sum((each.annotations for each in own), Counter[str]())
        return TraceReport(
            path=path,
            summary=(),
            clock="device" if self._ranks.on_device else "host",
            total_us=total,
            modelled_share=_modelled_share(operators),
            savable_us=_savable(operators),
            steps=max((sum(each.steps for each in own) for own in ranks), default=0),
            peaks=tuple({each.name: each for each in self._peaks.values() if each}.values()),
            kernels=kernels,
            copies=self._totals[Kind.COPY].rows(moves=True),
            fills=self._totals[Kind.FILL].rows(moves=True),
            devices=tuple(structs.replace(row, rank=rank) for rank, row, _ in devices),
            gaps=tuple(sorted(gaps, key=lambda gap: -gap.duration_us)),
            operators=operators,
            stages=tuple(sorted(stages, key=lambda stage: -stage.total_us)),
            collectives=tuple(exchange.rows),
            ranks=tuple(
                _rank_row(rank, each, exchange if each is by_rank[rank][0] else None)
                for rank, each in recordings
            ),
            straggler=stragglers[0] if stragglers else None,
            stragglers=stragglers,
            world_size=max((each.world_size for _, each in recordings), default=0) or None,
            warnings=(*self._ranks.warnings(), *self._lender.warnings(), *exchange.warnings),
            annotations=dict(annotations.most_common()),
        )

    def _peaks_by_lane(self, timeline: Timeline) -> list[Peaks | None]:
        if self._given_peaks:
            self._peaks[None] = self._given_peaks
            return [self._given_peaks] * len(timeline.lanes)
        chips = timeline.chips_by_lane()
        for chip in chips:
            if chip not in self._peaks:
                self._peaks[chip] = peaks_of(chip) if chip else None
        return [self._peaks[chip] for chip in chips]


def _rank_row(rank: int, recording: _Recording, exchange: collectives.Exchange | None) -> RankRow:
    row = structs.replace(recording.row, rank=rank)
    if not exchange or rank not in exchange.wait_ns:
        return row
    wait, delay = exchange.wait_ns[rank], exchange.delay_ns[rank]
    return structs.replace(row, wait_us=wait / 1e3, delay_us=delay / 1e3)


def _stage(
    name: str, stage: _Stage, ranks: dict[int, list[_Recording]], whole: float
) -> TraceStage:
    counts = [sum(each.stages.get(name, 0) for each in own) for own in ranks.values()]
    by_rank = {
        rank: idle.summed(parts)
        for rank, own in ranks.items()
        if (parts := [each.in_stages[name] for each in own if name in each.in_stages])
    }
    operators = stage.operators.rows()
    total = sum(row.total_us for row in operators)
    return TraceStage(
        name=name,
        steps=max(counts),
        ranks=sum(map(bool, counts)),
        total_us=total,
        share=total / whole if whole else 0,
        modelled_share=_modelled_share(operators),
        savable_us=_savable(operators),
        breakdown=idle.summed(by_rank.values()) if by_rank else None,
        by_rank=by_rank,
        kernels=stage.kernels.rows(),
        operators=operators,
    )


def _modelled_share(operators: Sequence[OperatorRow]) -> float:
    return min(sum(row.share for row in operators if row.flops is not None), 1.0)


def _savable(operators: Sequence[OperatorRow]) -> float | None:
    known = [row.savable_us for row in operators if row.savable_us is not None]
    return sum(known) if known else None
