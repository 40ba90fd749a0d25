"""Each rank's time in and outside MPI, the totals, and what they leave in doubt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernscope.analysis.traces import columns
from kernscope.analysis.tracing.clocks import Clock
from kernscope.analysis.tracing.mpi_matching import Collectives, Messages, rows_by_place
from kernscope.analysis.tracing.mpi_stragglers import Spans, stragglers
from kernscope.analysis.tracing.mpi_waits import Reason, Waits
from kernscope.model.call_tree import CallRow
from kernscope.model.mpi import (
    FINALIZE,
    INIT,
    UNKNOWN_KEY,
    MpiCall,
    MpiLog,
    MpiRank,
    MpiReport,
    MpiTraffic,
    Role,
)
from kernscope.model.recording import MPI, Process
from kernscope.model.words import first_few

_LISTED = 6
_CROWDED = 0.1
# The shares of the parts, and of the ranks' time, that may be left out of waiting without a word.
_FEW_PARTS, _LITTLE_TIME = 0.1, 0.05
# These can wait for other ranks, but have no parts to match.
_UNMATCHED = re.compile(
    r"MPI_(Win_|Neighbor_|Comm_create_group|Intercomm_create"
    r"|File_(open|close|sync|set_view|\w+_(all|ordered)))"
)
# A clock's error is worth a warning above this, and above this share of the mean wait.
_FINE_CLOCK_NS, _OF_A_WAIT = 100_000, 0.25


class Rank(NamedTuple):
    """`place` is among all the processes."""

    number: int
    place: int
    process: Process
    log: MpiLog

    def calls(self) -> list[CallRow]:
        return [row for row in self.process.tree if row.kind == "mpi"]

    def time_by_thread(self) -> dict[int, float]:
        """Microseconds in MPI by the thread's id, without starting and ending it."""
        ids = list(self.process.threads)
        times: dict[int, float] = defaultdict(float)
        for row in self.calls():
            if row.name not in (*INIT, FINALIZE):
                times[ids[row.thread]] += row.total_us
        return times

    def main_thread(self) -> int:
        times = self.time_by_thread()
        return max(times, key=times.__getitem__, default=self.process.pid)

    def time_in(self, *names: str) -> int:
        return round(1e3 * sum(row.total_us for row in self.calls() if row.name in names))

    def last_calls(self) -> list[str]:
        """Those that were under way when it ended, which follow the log's own on its timeline."""
        timeline, logged = self.process.timeline, len(self.log.timeline.events)
        is_mpi = columns.named(timeline.categories, timeline.events.category[logged:], MPI.__eq__)
        return [timeline.name_of(logged + row) for row in np.flatnonzero(is_mpi).tolist()]

    def span(self) -> tuple[int, int]:
        """From the end of MPI_Init to the start of MPI_Finalize."""
        names, events, process = self.log.timeline.names, self.log.timeline.events, self.process
        init = events.end[columns.named(names, events.name, INIT.__contains__)]
        finalize = events.start[columns.named(names, events.name, FINALIZE.__eq__)]
        start = int(init[0]) if len(init) else process.start + self.time_in(*INIT)
        end = int(finalize[0]) if len(finalize) else process.end - self.time_in(FINALIZE)
        return start, max(start, end)


def summarize(
    ranks: Sequence[Rank],
    messages: Messages,
    collectives: Collectives,
    waits: Waits,
    clocks: Mapping[str, Clock],
) -> MpiReport:
    world_size = max(rank.process.world_size or rank.number + 1 for rank in ranks)
    starts, ends = np.array([rank.span() for rank in ranks]).T
    rows = list(_rows(ranks, waits, starts.tolist(), ends.tolist()))
    outside = np.array([round(1e3 * row.outside_us) for row in rows])
    obstacles = list(_obstacles(ranks, world_size))
    spans = Spans(starts, ends - starts, outside, np.array([rank.log.queued for rank in ranks]))
    late = [] if obstacles else stragglers(spans, waits, collectives)
    comparable = len(ranks) > 1 and outside.any()
    calls = _calls(ranks)
    return MpiReport(
        world_size=world_size,
        ranks=rows,
        imbalance=float(outside.max() / outside.mean() - 1) if comparable else None,
        stragglers=[ranks[place].number for place in late],
        calls=calls,
        traffic=[
            MpiTraffic(source=rank.number, target=target, messages=count, bytes=size)
            for rank in ranks
            for target, (count, size) in sorted(rank.log.sent.items())
        ],
        matched_messages=int(messages.delivered.sum()),
        matched_collectives=int(collectives.whole.sum()),
        clocks=[clock.summary(host) for host, clock in clocks.items()],
        warnings=[
            *(f"{obstacle}, and no rank is named as a straggler" for obstacle in obstacles),
            *_gaps(ranks, messages, collectives, explained=bool(obstacles)),
            *_unknown_waits(calls, rows),
            *_coarse_clocks(clocks, waits),
            *_crowding(ranks),
        ],
    )


def _rows(
    ranks: Sequence[Rank], waits: Waits, starts: list[int], ends: list[int]
) -> Iterator[MpiRank]:
    caused = np.bincount(waits.cause, waits.length, len(ranks))
    for place, rows in enumerate(rows_by_place(waits.owner, len(ranks))):
        rank, own, length = ranks[place], waits.take(rows), ends[place] - starts[place]
        reasons = np.bincount(own.reason, own.length, len(Reason)) / 1e3
        causes = np.bincount(own.cause, own.length)
        in_calls = 1e3 * max(rank.time_by_thread().values(), default=0)
        inside = min(in_calls + rank.log.spin_ns, length)
        finalize = rank.time_in(FINALIZE)
        at_finalize = min(int(own.length[own.end > ends[place]].sum()), finalize)
        yield MpiRank(
            rank=rank.number,
            host=rank.process.host,
            outside_us=(length - inside) / 1e3,
            mpi_us=(inside + at_finalize) / 1e3,
            late_sender_us=float(reasons[Reason.LATE_SENDER]),
            late_receiver_us=float(reasons[Reason.LATE_RECEIVER]),
            collective_wait_us=float(reasons[Reason.COLLECTIVE]),
            waited_for=ranks[int(causes.argmax())].number if len(causes) else None,
            caused_us=float(caused[place]) / 1e3,
            init_us=rank.time_in(*INIT) / 1e3,
            finalize_us=(finalize - at_finalize) / 1e3,
        )


def _calls(ranks: Sequence[Rank]) -> list[MpiCall]:
    by_name: dict[str, list[CallRow]] = defaultdict(list)
    sizes: Counter[str] = Counter()
    for rank in ranks:
        sizes.update(rank.log.bytes_by_call)
        for row in rank.calls():
            by_name[row.name].append(row)
    calls = (
        MpiCall(
            name=name,
            calls=sum(row.calls for row in rows),
            total_us=sum(row.total_us for row in rows),
            max_us=max(row.max_us for row in rows),
            bytes=sizes[name] or None,
        )
        for name, rows in by_name.items()
    )
    return sorted(calls, key=lambda call: -call.total_us)


def _obstacles(ranks: Sequence[Rank], world_size: int) -> Iterator[str]:
    """What keeps the ranks from being compared."""
    seen = Counter(rank.number for rank in ranks)
    if twice := [number for number, count in seen.items() if count > 1]:
        yield (
            f"there are several of {_named(twice)}, from different launches; trace each launch "
            "alone. No messages were matched"
        )
    if len(seen) < world_size:
        yield (
            f"MPI was recorded on only {len(seen):,} of {world_size:,} ranks: waiting for the "
            "others is not counted"
        )
    if threaded := [rank.number for rank in ranks if len(rank.time_by_thread()) > 1]:
        yield (
            f"several threads of {_named(threaded)} called MPI: a rank's times are those of its "
            "thread that was longest in MPI"
        )


def _gaps(
    ranks: Sequence[Rank], messages: Messages, collectives: Collectives, explained: bool
) -> Iterator[str]:
    if unfinished := [rank.number for rank in ranks if not rank.log.finalized]:
        yield f"{_named(unfinished)} ended without finishing MPI"
    stuck: dict[str, list[int]] = defaultdict(list)
    for rank in ranks:
        for name in rank.last_calls():
            stuck[name].append(rank.number)
    for name, numbers in stuck.items():
        yield f"{_named(numbers)} never returned from {name}, which is not counted as waiting"
    if full := [rank for rank in ranks if rank.log.dropped]:
        yield (
            f"{sum(rank.log.dropped for rank in full):,} MPI records of "
            f"{_named([rank.number for rank in full])} found no room, so waiting times are too "
            "low; shorten the trace with --duration"
        )
    parts = messages.pool.parts
    if explained or unfinished or full:
        lone = sum(int((p.key == UNKNOWN_KEY).sum()) for p in (parts, collectives.pool.parts))
    else:
        lone = int((~parts.having(Role.PEEKS)).sum() - 2 * messages.delivered.sum())
        lone += len(collectives.pool.parts) - int(collectives.whole[collectives.group].sum())
    windowed = any(rank.log.windowed for rank in ranks)
    if lone > windowed * _FEW_PARTS * (len(parts) + len(collectives.pool.parts)):
        yield (
            f"{lone:,} of the sends, receives and collectives could not be matched with another "
            "rank's, so waiting in them is not counted"
            + "; a longer --duration leaves fewer at the window's edges"
            * windowed
        )


def _unknown_waits(calls: Sequence[MpiCall], rows: Sequence[MpiRank]) -> Iterator[str]:
    found = [call for call in calls if _UNMATCHED.match(call.name)]
    share = sum(c.total_us for c in found) / (sum(r.outside_us + r.mpi_us for r in rows) or 1)
    if len(rows) > 1 and share > _LITTLE_TIME:
        yield (
            f"the ranks spent {100 * share:.0f} % of their time in calls such as {found[0].name}, "
            "where waiting is not measured; compare their times outside MPI to find a slow rank"
        )


def _coarse_clocks(clocks: Mapping[str, Clock], waits: Waits) -> Iterator[str]:
    error = max(clock.error_ns or 0 for clock in clocks.values())
    if error > _FINE_CLOCK_NS and error * len(waits.length) > _OF_A_WAIT * waits.length.sum():
        yield (
            f"messages fix the hosts' clocks only to within {error / 1e3:,.0f} µs, and each wait "
            "for another host may be wrong by as much; times in and outside MPI are not affected"
        )


def _crowding(ranks: Sequence[Rank]) -> Iterator[str]:
    if crowded := [rank.number for rank in ranks if rank.log.queued > _CROWDED]:
        yield (
            f"{_named(crowded)} had no core for up to {100 * max(r.log.queued for r in ranks):.0f} "
            "% of the run, which inflates these times; give each rank a core of its own"
        )


def _named(numbers: Sequence[int]) -> str:
    return f"rank{'s' * (len(numbers) > 1)} {first_few(list(map(str, numbers)), _LISTED)}"
