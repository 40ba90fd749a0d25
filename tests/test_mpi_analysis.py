"""Waiting, stragglers and clocks, on simulated ranks whose truth is known."""

import io
from collections import Counter, defaultdict

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernscope.analysis.tracing.clocks import Host, Orderings, align, doubts
from kernscope.analysis.tracing.mpi import analyze
from kernscope.formats.traces.builder import Builder
from kernscope.model.call_tree import CallRow
from kernscope.model.mpi import MpiLog, MpiReport, Parts, Role
from kernscope.model.recording import Process
from kernscope.model.timeline import Kind, Lane
from kernscope.present import text
from kernscope.present.mpi import conclusion, parts_of
from kernscope.present.sections import show

US, MS, SECOND = 10**3, 10**6, 10**9
EPOCH, LATENCY = 1_800_000_000 * SECOND, 2 * US
BOTH = Role.GIVES | Role.NEEDS


class Job:
    """Ranks that keep the true time. `skews` are their hosts' offsets and drifts."""

    def __init__(self, size, skews=None):
        self.now = [SECOND] * size
        self.skews, self.worked = skews, np.zeros(size, int)
        self.calls, self.messages, self.collectives = (defaultdict(list) for _ in range(3))
        self.sent, self.counts = defaultdict(list), Counter()
        for rank in range(size):
            self.call(rank, "MPI_Init", SECOND + 200 * MS)

    def call(self, rank, name, end):
        start, self.now[rank] = self.now[rank], end
        self.calls[rank].append((name, start, end))
        return start, start, end, self.worked[rank]

    def work(self, *times):
        self.worked += np.array(times, int)
        self.now = [now + int(time) for now, time in zip(self.now, times, strict=True)]

    def send(self, rank, to, until=0):
        key = 2 + 100 * rank + to
        times = self.call(rank, "MPI_Send", max(until, self.now[rank] + US))
        self.messages[rank].append([key, len(self.sent[key]), Role.GIVES, *times])
        self.sent[key].append(times[0])

    def receive(self, rank, source):
        key = 2 + 100 * source + rank
        number = self.counts[key]
        self.counts[key] += 1
        end = max(self.now[rank], self.sent[key][number]) + LATENCY
        self.messages[rank].append([key, number, Role.NEEDS, *self.call(rank, "MPI_Recv", end)])

    def halos(self):
        ranks = range(len(self.now))
        pairs = [(a, b) for a in ranks for b in ranks if abs(a - b) == 1]
        for step in (self.send, self.receive):
            for pair in pairs:
                step(*pair)

    def together(self, name="MPI_Allreduce", cost=LATENCY, role=BOTH, ends=None):
        ends = ends or [max(self.now) + cost] * len(self.now)
        key = 2 + len(self.collectives[0])
        for rank, end in enumerate(ends):
            self.collectives[rank].append([key, len(ends), role, *self.call(rank, name, end)])

    def local(self, rank, time):
        offset, drift = self.skews[rank] if self.skews else (0, 0)
        return time + offset + round(drift * time)

    def finish(self, ranks=None, **fields):
        self.together("MPI_Finalize", 50 * MS, 0)
        pairs = [self.recorded(rank, fields) for rank in ranks or range(len(self.now))]
        return analyze(*zip(*pairs, strict=True))

    def parts(self, rank, rows):
        rows = [
            [*row[:3], 7, *(self.local(rank, time) for time in row[3:6]), row[6]] for row in rows
        ]
        columns = np.array(rows, np.int64).reshape(-1, 8).T
        return Parts(**dict(zip(Parts.__struct_fields__, columns, strict=True)))

    def recorded(self, rank, fields):
        builder, times = Builder(), defaultdict(list)
        for name, start, end in self.calls[rank]:
            builder.add(Kind.FRAME, name, Lane(7, 7), *(self.local(rank, t) for t in (start, end)))
            times[name].append((end - start) / US)
        timeline = builder.finish(source="", format="")
        figures = dict.fromkeys(("thread", "self_us", "min_us", "std_us"), 0)
        tree = [
            CallRow(
                name=n, kind="mpi", depth=1, calls=len(t), total_us=sum(t), max_us=max(t), **figures
            )
            for n, t in times.items()
        ]
        process = Process(
            host=f"node{rank if self.skews else 0}",
            pid=7,
            name="app",
            rank=rank,
            world_size=len(self.now),
            wall_ns=EPOCH,
            start=self.local(rank, SECOND - MS),
            end=self.local(rank, self.now[rank] + MS),
            threads={7: "app"},
            timeline=timeline,
            tree=tree,
            path=np.zeros(0, int),
        )
        messages, collectives = (
            self.parts(rank, p[rank]) for p in (self.messages, self.collectives)
        )
        return process, MpiLog(
            timeline=timeline, messages=messages, collectives=collectives, **fields
        )


def stencil(factors, seed=0, steps=40, reduce=True, skews=None):
    job, random = Job(len(factors), skews), np.random.default_rng(seed)
    for _ in range(steps):
        job.work(*(np.array(factors) * MS * random.uniform(0.8, 1.2, len(factors))))
        job.halos()
        if reduce:
            job.together()
    return job


def test_each_kind_of_waiting_is_measured_and_blamed():
    job = Job(3)
    job.work(0, 5 * MS, 0)
    job.send(1, 0)
    job.receive(0, 1)
    job.together(ends=[SECOND + 300 * MS] * 3, role=0)
    job.work(0, 0, 7 * MS)
    job.send(0, 2, until=job.now[2] + LATENCY)
    job.receive(2, 0)
    report = job.finish().report
    first, second, third = report.ranks
    assert (first.late_sender_us, first.late_receiver_us, first.waited_for) == (5000, 7000, 2)
    assert (second.late_sender_us, second.late_receiver_us) == (0, 0)
    assert third.collective_wait_us == 5002
    assert [row.outside_us for row in report.ranks] == [0, 5000, 7000]
    assert sum(r.caused_us for r in report.ranks) == sum(r.wait_us for r in report.ranks)
    assert report.imbalance == pytest.approx(0.75)


def test_a_send_that_did_not_block_did_not_wait():
    job = Job(2)
    job.work(0, 5 * MS)
    job.send(0, 1)
    job.receive(1, 0)
    assert job.finish().report.ranks[0].late_receiver_us == 0


def test_a_send_that_an_earlier_receive_freed_waited_for_it():
    job = Job(2)
    job.send(0, 1)
    job.work(0, 5 * MS)
    job.send(0, 1, until=job.now[1] + LATENCY)
    job.receive(1, 0)
    job.work(0, 5 * MS)
    job.receive(1, 0)
    assert job.finish().report.ranks[0].late_receiver_us == 4999


@pytest.mark.parametrize("name", ["MPI_Win_fence", "MPI_Neighbor_alltoall", "MPI_File_write_all"])
def test_time_in_calls_whose_waiting_is_not_measured_gets_a_warning(name):
    job = Job(2)
    job.work(MS, 2 * MS)
    job.call(0, name, job.now[1])
    (warning,) = job.finish().report.warnings
    assert f"25 % of their time in calls such as {name}" in warning


@pytest.mark.parametrize(("lost", "warnings"), [(1, 0), (20, 1)])
def test_windows_that_overlap_little_get_a_warning(lost, warnings):
    job = Job(2)
    for _ in range(40):
        job.together()
    del job.collectives[1][:lost]
    job.collectives[1][:0] = [[1000 + n, *job.collectives[1][0][1:]] for n in range(lost)]
    found = job.finish(windowed=True).report.warnings
    assert ["a longer --duration" in warning for warning in found] == [True] * warnings


def test_a_rank_that_left_a_collective_did_not_wait_for_later_ones():
    job = Job(3)
    job.work(3 * MS, 0, 9 * MS)
    job.together("MPI_Bcast", role=0, ends=[job.now[0] + US, job.now[0] + US, job.now[2] + US])
    job.work(6 * MS, 6 * MS, 0)
    ranks = job.finish().report.ranks
    assert [(r.wait_us, r.waited_for) for r in ranks] == [(0, None), (3000, 0), (0, None)]


def test_waiting_in_finalize_is_told_from_its_own_cost():
    job = Job(2)
    job.work(SECOND, 3 * SECOND)
    report = job.finish().report
    assert [(r.init_us, r.finalize_us) for r in report.ranks] == [(200_000, 50_000)] * 2
    assert [(r.mpi_us, r.wait_us) for r in report.ranks] == [(2e6, 2e6), (0, 0)]
    assert report.stragglers == [1]


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize(
    ("factors", "slow"),
    [([1, 1.3], [1]), ([1, 1, 1, 2, 1, 1], [3]), ([2, 1, 1, 1, 1, 1], [0]), ([1, 1, 1, 0.1], [])],
)
def test_the_slow_rank_is_named_and_not_those_that_pass_its_delay_on(factors, slow, reduce):
    assert stencil(factors, reduce=reduce).finish().report.stragglers == slow


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 30), st.integers(0, 300))
def test_a_balanced_run_has_no_straggler_even_if_a_rank_stalls_once(seed, size, steps, stall_ms):
    job = stencil([1] * size, seed, steps)
    job.work(stall_ms * MS, *[0] * (size - 1))
    job.together()
    report = job.finish().report
    assert (report.stragglers, report.warnings) == ([], [])


@pytest.mark.parametrize(("factor", "slow"), [(1, []), (2, [1])])
def test_a_crowded_machine_neither_makes_a_straggler_nor_hides_one(factor, slow):
    job = Job(2)
    for step in range(100):
        job.work(MS, factor * MS + 4 * MS * (step % 5 == 0))
        job.together(ends=[max(job.now) + 3 * MS * (factor > 1), max(job.now)])
    report = job.finish(queued=0.5).report
    assert report.stragglers == slow
    assert "had no core for up to 50 %" in report.warnings[0]


def test_missing_ranks_give_a_warning_and_no_straggler():
    report = stencil([1, 2, 4]).finish(ranks=[0, 1]).report
    assert (report.stragglers, report.matched_collectives) == ([], 0)
    assert ["only 2 of 3 ranks" in warning for warning in report.warnings] == [True]


def test_ranks_of_two_launches_are_not_matched():
    analysis = stencil([1, 2]).finish(ranks=[0, 1, 1])
    assert (analysis.report.matched_messages, analysis.arrows) == (0, [])
    assert "several of rank 1" in analysis.report.warnings[0]


def test_a_lost_record_costs_only_its_own_message():
    job = stencil([1, 2], steps=5)
    del job.messages[0][2]
    analysis = job.finish()
    arrows = next(arrows for arrows in analysis.arrows if arrows.source == 0)
    assert (arrows.source_rows.tolist(), arrows.target_rows.tolist()) == (
        [1, 7, 10, 13],
        [2, 8, 11, 14],
    )
    assert analysis.report.warnings[0].startswith("1 of the sends")


def test_a_receive_that_was_numbered_late_gets_the_earlier_message():
    job = Job(2)
    for step, pair in ((job.send, (0, 1)), (job.receive, (1, 0))):
        step(*pair)
        step(*pair)
    job.messages[1][0][1], job.messages[1][1][1] = 1, 0
    (arrows,) = job.finish().arrows
    assert arrows.source_rows.tolist() == arrows.target_rows.tolist() == [1, 2]


skew = st.tuples(st.integers(-SECOND // 2, 100 * SECOND), st.floats(-2e-4, 2e-4))


@settings(max_examples=25)
@given(st.lists(skew, min_size=1, max_size=4), st.booleans(), st.booleans())
def test_planted_offsets_and_drifts_are_found_within_the_stated_error(skews, halos, reduce):
    size = len(skews) + 1
    job, random = Job(size, [(0, 0), *skews]), np.random.default_rng(0)
    for step in range(40):
        job.work(*random.uniform(0, MS, size) + 20 * MS * (np.arange(size) == step % size))
        if halos:
            job.halos()
        if reduce or not halos:
            job.together()
    truth = np.array([SECOND, job.now[0]])
    analysis = job.finish()
    assert analysis.warnings == []
    for rank in range(size):
        clock = analysis.clocks[f"node{rank}"]
        found = clock.common(np.array([job.local(rank, int(time)) for time in truth]))
        assert np.abs(found - EPOCH - truth).max() <= clock.error_ns <= 20 * US * size


def test_waiting_is_the_same_on_hosts_whose_clocks_are_wrong():
    skews = [(0, 0), (3 * SECOND, 1e-4), (-40 * MS, -5e-5)]
    true, skewed = (stencil([1, 1, 2], skews=s).finish().report for s in (None, skews))
    assert skewed.stragglers == [2]
    assert "clocks only to within" in skewed.warnings[0]
    assert [r.wait_us for r in skewed.ranks] == pytest.approx(
        [r.wait_us for r in true.ranks], abs=500
    )


def test_without_mpi_each_host_keeps_its_wall_clock():
    job = Job(2, [(0, 0), (5, 0)])
    analysis = analyze([job.recorded(rank, {})[0] for rank in (0, 1)], [None, None])
    clock = analysis.clocks["node1"]
    assert (analysis.report, clock.error_ns) == (None, None)
    assert clock.common(np.array([9])).tolist() == [EPOCH + 9]
    assert "only the wall clock places node1" in analysis.warnings[0]


def aligned(*orderings):
    columns = np.array([(*ordering, US) for ordering in orderings]).T
    return align(dict.fromkeys("ab", Host(0, 0, SECOND)), Orderings(*columns))


def test_messages_in_one_direction_move_a_clock_no_more_than_they_must():
    clocks = aligned((0, 5 * MS, 1, 2 * MS))
    assert (clocks["b"].offset_ns, clocks["b"].error_ns) == (3 * MS, None)
    assert "one side only" in doubts(clocks)[0]
    assert aligned((0, 5 * MS, 1, 9 * MS))["b"].offset_ns == 0


def test_a_clock_that_fits_no_line_has_no_error_bound():
    trips = [(time, time + lead) for time, lead in ((MS, 0), (500 * MS, 90 * US), (999 * MS, 0))]
    clocks = aligned(*(o for a, b in trips for o in ((0, a - US, 1, b), (1, b, 0, a + US))))
    assert clocks["b"].error_ns is None
    assert clocks["b"].misfit_ns == pytest.approx(44 * US, abs=10)
    assert "steady rate" in doubts(clocks)[0]


def test_the_report_is_shown_and_survives_json():
    job = stencil([1, 3], skews=[(0, 0), (2 * SECOND, 0)])
    report = job.finish(sent={1: (40, 2_500_000)}).report
    assert msgspec.json.decode(msgspec.json.encode(report), type=MpiReport) == report
    assert conclusion(report).startswith("Rank 1 holds the others up")
    assert conclusion(stencil([1, 1]).finish().report).startswith("The 2 ranks spent")
    output = io.StringIO()
    show(text.console(output), parts_of(report, 10))
    for words in ("1 (straggler)", "MPI_Allreduce", "2.50 MB", "-2.00 s"):
        assert words in output.getvalue()
