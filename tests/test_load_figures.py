"""The arithmetic of a load: its figures, their intervals, its doubts, and the diff of two."""

import heapq
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from pytest import approx
from support import write

import kernscope
from kernscope.analysis.serving.doubts import doubts
from kernscope.analysis.serving.figures import headline, point_of
from kernscope.formats import benchmark_files
from kernscope.model.requests import Recording, Request


def request(start, chunks, tokens=None, **more):
    tokens = tokens or len(chunks)
    sizes = {"asked_input": 10, "input_tokens": 10, "asked_output": tokens, "output_tokens": tokens}
    times = {"start": start, "chunks": [start + c for c in chunks], "end": start + chunks[-1]}
    return Request(**sizes | times | more)


def recording(requests, concurrency=1, **more):
    return Recording(
        **{"concurrency": concurrency, "planned": len(requests)} | more, requests=requests
    )


def simulated(seed, slowdown=1.0, concurrency=8, waves=10):
    """A server whose pace drifts, so that requests in flight together are slow together."""
    random, slots, requests = np.random.default_rng(seed), [0.0] * concurrency, []
    pace = np.exp(0.1 * random.standard_normal(1000))
    for _ in range(concurrency * waves):
        start = heapq.heappop(slots)
        gaps = np.r_[0.1, np.full(19, 0.02)] * np.exp(0.05 * random.standard_normal(20))
        requests.append(request(start, np.cumsum(gaps) * slowdown * pace[round(start / 0.48)]))
        heapq.heappush(slots, requests[-1].end)
    return point_of(recording(requests, concurrency), {})


def test_figures_follow_the_definitions():
    requests = [
        request(0.0, [0.1, 0.2, 0.5], tokens=5),
        request(0.5, [0.3], end=0.9),
        request(0.9, [0.2, 0.4], error="it broke", end=2.0),
    ]
    point = point_of(recording(requests), {"ttft": 200, "tpot": 100})
    rates, latency = point.throughput, point.latency
    assert (rates.completed_requests, rates.total_output_tokens, rates.duration_seconds) == (
        2,
        6,
        2,
    )
    assert (rates.request_throughput, rates.output_throughput) == (1, 3)
    assert (rates.total_token_throughput, rates.request_goodput) == (13, 0.5)
    assert structs.astuple(latency.ttft)[:5] == approx((200, 200, 298, 100, 2))
    assert (latency.tpot.mean_ms, latency.tpot.samples) == approx((100, 1))
    assert (latency.itl.mean_ms, latency.itl.samples) == approx((200, 2))
    assert latency.e2el.mean_ms == approx(400)
    assert (point.failures, point.is_sound) == ({"it broke": 1}, False)


def test_the_half_line_that_a_killed_run_leaves_is_passed_over():
    whole = b"".join(benchmark_files.request_lines(recording([request(0, [0.1, 0.3])] * 2)))
    found = benchmark_files.read_requests(Path(write("requests.jsonl", whole[:-9].decode())))
    assert [list(each.chunks) for each in found[1]] == [[0.1, 0.3]]


def test_what_was_not_measured_is_none():
    point = point_of(recording([request(0, [0.1])]), {})
    assert point.latency.itl == point.latency.tpot == kernscope.LatencyFigures()
    assert (point.throughput.request_goodput, point.throughput.intervals) == (None, {})
    failed = point_of(recording([request(0, [0.1], error="no")]), {})
    assert failed.throughput is failed.latency is headline([failed]) is None


@given(
    st.lists(st.lists(st.floats(1e-4, 1), min_size=1, max_size=6), min_size=1, max_size=40),
    st.integers(1, 5),
)
def test_every_interval_holds_its_figure(gaps, concurrency):
    requests = [request(n // concurrency * 10, np.cumsum(own)) for n, own in enumerate(gaps)]
    point = point_of(recording(requests, concurrency), {"e2el": 900})
    assert bool(point.throughput.intervals) == (len(gaps) >= 3 * concurrency)
    for record in (point.throughput, *structs.astuple(point.latency)):
        for name, (low, high) in record.intervals.items():
            assert 0 <= low <= getattr(record, name) * (1 + 1e-9) <= high * (1 + 2e-9)


def test_a_cap_that_a_request_rate_never_reaches_withholds_no_interval():
    paced = [request(n, [0.1, 1.5 + n / 100]) for n in range(12)]
    point = point_of(recording(paced, concurrency=32), {})
    assert (point.concurrency, point.most_in_flight) == (32, 2) and point.latency.e2el.intervals


def test_intervals_cover_the_truth_though_requests_are_correlated():
    points = [simulated(seed) for seed in range(100)]
    for part, name in (
        (lambda point: point.throughput, "output_throughput"),
        (lambda point: point.latency.ttft, "mean_ms"),
        (lambda point: point.latency.itl, "median_ms"),
    ):
        records = list(map(part, points))
        truth = np.mean([getattr(record, name) for record in records])
        low, high = np.array([record.intervals[name] for record in records]).T
        assert np.mean((low <= truth) & (truth <= high)) >= 0.88
        assert np.median(high / low) < 1.3
    assert "p99_ms" not in points[0].latency.ttft.intervals


def test_the_headline_is_the_fastest_load_in_which_nothing_failed():
    slow, fast = simulated(1, concurrency=2), simulated(1, concurrency=8)
    assert headline([fast, slow]) is fast
    assert headline([structs.replace(fast, failed_requests=1), slow]) is slow


@pytest.mark.parametrize(
    ("own", "whole", "said"),
    [
        ({}, {}, None),
        ({}, {"cpu_share": 0.99}, "the client was a bottleneck"),
        ({}, {"lag": 0.004}, "the client was a bottleneck"),
        ({}, {"lag": 0.004, "stamped": True}, None),
        ({}, {"lag": 0.04, "stamped": True}, "read chunks 40.0 ms late"),
        ({"held": 0.05}, {}, "left slots empty 20% of the time"),
        ({"cached_tokens": 8}, {}, "supplied 8 of 10 prompt tokens"),
        ({"cached_tokens": 8}, {"shared_tokens": 8}, None),
        ({}, {"cache_hits": 9}, "supplied 9 of 10"),
        ({"input_tokens": 12}, {}, "counted 12.0 tokens in a prompt"),
        ({"asked_output": 4}, {}, "replies had 2.0 tokens"),
        ({"asked_output": 6, "output_tokens": 6}, {}, "a chunk held 3.00 tokens"),
        ({"asked_output": 1, "output_tokens": 1}, {}, "a token came in 2.00 chunks"),
        ({"queued": 0.5}, {}, "waited 500 ms"),
        ({}, {"concurrency": 4}, "CONC was never reached"),
    ],
)
def test_doubts(own, whole, said):
    made = recording([request(0, [0.1, 0.2], **own)], **whole)
    found = list(doubts(made, point_of(made, {})))
    assert [said in doubt for doubt in found] == [True] if said else not found


def test_a_stream_that_comes_all_at_once_is_doubted():
    made = recording([request(0, [0.5] * 8)])
    (doubt,) = doubts(made, point_of(made, {}))
    assert "a proxy that buffers" in doubt


def result(*points, **load):
    return kernscope.BenchmarkResult(
        success=True,
        framework="vllm",
        model="m",
        workspace_dir="w",
        profiling_enabled=False,
        timestamp="t",
        precision=None,
        url="u",
        load=kernscope.Load(concurrency=tuple(p.concurrency for p in points), **load),
        concurrency=points[0].concurrency,
        points=points,
    )


def test_diff_finds_a_slower_server_and_passes_repeats():
    runs = [result(simulated(seed)) for seed in range(8)]
    assert all(kernscope.diff(a, b, fail_above=0.05).passed for a in runs for b in runs)
    slower = result(simulated(9, slowdown=1.5))
    found = kernscope.diff(runs[0], slower, fail_above=0.05)
    first = found.serving[0]
    assert (first.name, first.outcome, found.passed) == ("output_throughput", "slower", False)
    assert f"{1 - first.after / first.before:.1%} lower, so the same work" in found.failures[0]
    assert first.low < 1.5 < first.high and first.ratio == approx(first.before / first.after)
    assert kernscope.diff(slower, runs[0], fail_above=0.05).serving[0].outcome == "faster"


def test_diff_refuses_unlike_loads_and_fails_on_what_is_missing():
    base, other = simulated(1), simulated(1, concurrency=2)
    with pytest.raises(kernscope.UsageError, match="ISL is 1024 and 64"):
        kernscope.diff(result(base), result(base, input_len=64))
    with pytest.raises(kernscope.UsageError, match="CONC is 8 and 2"):
        kernscope.diff(result(base), result(other))
    assert kernscope.diff(result(base), result(other), allow_different=True).serving
    fewer = kernscope.diff(result(base, other), result(base), fail_above=0.05)
    assert fewer.not_compared == fewer.failures == ("A alone has CONC 2",)
    assert kernscope.diff(result(base), result(base, other), fail_above=0.05).passed
    sides = [result(base), result(structs.replace(base, failed_requests=3))]
    for name, pair in (("B", sides), ("A", sides[::-1])):
        broken = kernscope.diff(*pair, fail_above=0.05)
        assert f"in {name}, requests failed" in broken.failures[0]
        assert {row.outcome for row in broken.serving} == {"unsure"}


def test_shorter_replies_do_not_pass_for_speed():
    whole, short = (
        result(point_of(recording([request(0, [0.1] * tokens, asked_output=20)]), {}))
        for tokens in (20, 5)
    )
    with pytest.raises(kernscope.UsageError, match=r"a reply had 20\.0 and 5\.0 tokens"):
        kernscope.diff(whole, short)


@pytest.mark.parametrize(
    ("name", "said"),
    [("benchmark_report.json", "is damaged"), ("inferencex_result.json", "give its folder")],
)
@pytest.mark.parametrize("content", ["", "{}", '{"schema_version": 1}'])
def test_diff_says_what_is_wrong_with_a_workspaces_file(name, said, content):
    with pytest.raises(kernscope.UsageError, match=said):
        kernscope.diff(write(name, content), name)


def test_the_gate_is_not_passed_for_lack_of_an_interval():
    few = (result(simulated(1, slowdown, waves=2)) for slowdown in (1, 1.5))
    assert "too few requests" in kernscope.diff(*few, fail_above=0.05).failures[0]
