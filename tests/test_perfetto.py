"""Perfetto files, read back with Perfetto's own schema."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from perfetto_schema import parse
from support import shared, write

from kernscope.api.report_perfetto import convert
from kernscope.formats.traces.builder import Builder
from kernscope.formats.tracing import perfetto, perfetto_order
from kernscope.model.errors import UsageError
from kernscope.model.recording import SAMPLE, Arrows, Pane, Series
from kernscope.model.timeline import Arguments, Kind, Lane, Message

HOST, STREAM = Lane(40, 41), Lane(0, 7)
SPANS = st.lists(st.tuples(st.integers(-3, 12), st.integers(0, 8)), max_size=14)


def timeline(*events):
    """Each is the arguments of `Builder.add`, and perhaps a dict of its keywords."""
    builder = Builder()
    for event in events:
        builder.add(*event[:5], **(event[5] if event[5:] else {}))
    return builder.finish(source="test", format="test")


def frames(*spans):
    return timeline(*((Kind.FRAME, name, HOST, start, end) for name, start, end in spans))


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    def show(*panes, arrows=()):
        path = tmp_path_factory.getbasetemp() / "trace.proto"
        perfetto.write(path, panes, arrows)
        return parse(path)

    return show


def cross(one, other):
    return one[0] < other[0] < one[1] < other[1] or other[0] < one[0] < other[1] < one[1]


@given(SPANS)
def test_any_intervals_come_back_undistorted(shown, spans):
    spans = [(str(n), start, start + length) for n, (start, length) in enumerate(spans)]
    trace = shown(Pane(title="app", timeline=frames(*spans)))
    shift = -min([0, *(start for _, start, _ in spans)])
    assert sorted((s.name, s.start - shift, s.end - shift) for s in trace.slices) == sorted(spans)
    assert {track.name for track in trace.tracks} <= {"thread 41"}
    for each in trace.slices:
        if not any(cross((each.start, each.end), (s.start, s.end)) for s in trace.slices):
            assert each.track == trace.tracks[0]


@given(SPANS)
def test_crossing_intervals_are_those_that_a_comparison_of_pairs_finds(spans):
    spans = sorted(((s, s + length) for s, length in spans), key=lambda s: (s[0], -s[1]))
    start, end = np.array(spans, np.int64).reshape(-1, 2).T
    found = perfetto_order.crossing(*perfetto_order.turns(start, end))
    assert found.tolist() == [any(cross(one, other) for other in spans) for one in spans]


def test_a_chain_of_overlapping_kernels_takes_two_tracks(shown):
    kernels = ((Kind.KERNEL, "k", STREAM, 10 * n, 10 * n + 12) for n in range(50))
    trace = shown(Pane(title="app", timeline=timeline(*kernels)))
    assert list(Counter(each.track for each in trace.slices).values()) == [25, 25]


def test_equal_times_nest_by_kind_and_neighbours_do_not_nest(shown):
    events = timeline(
        (Kind.CALL, "mark", HOST, 5, 5),
        (Kind.CALL, "call", HOST, 0, 5),
        (Kind.OPERATOR, "next", HOST, 5, 9),
        (Kind.OPERATOR, "operator", HOST, 0, 5),
        (Kind.ANNOTATION, "range", HOST, 0, 5),
    )
    trace = shown(Pane(title="app", timeline=events))
    assert {each.name: each.parent and each.parent.name for each in trace.slices} == {
        "range": None,
        "operator": "range",
        "call": "operator",
        "next": None,
        "mark": "next",
    }


def test_a_graph_launch_has_an_arrow_to_each_of_its_kernels(shown):
    events = timeline(
        *((Kind.KERNEL, "node", STREAM, 50 + n, 51 + n, {"link": 9}) for n in range(2000)),
        (Kind.KERNEL, "unlaunched", STREAM, 1, 2, {"link": 3}),
        (Kind.CALL, "cudaGraphLaunch", HOST, 10, 20, {"link": 9}),
        (Kind.CALL, "cudaMalloc", HOST, 21, 22),
    )
    trace = shown(*(Pane(title=title, timeline=events) for title in ("host a", "host b")))
    ends = Counter((a.name, a.track.group, b.name, b.track.group) for a, b in trace.flows)
    assert ends == {("cudaGraphLaunch", host, "node", host): 2000 for host in trace.groups}
    assert len({flow.target for flow in trace.flows}) == 4000


def test_a_message_points_at_its_receiver_even_if_that_began_first(shown):
    sender = Pane(title="rank 0", timeline=frames(("send", 0, 5), ("late send", 50, 55)))
    receives = frames(("receive", 1010, 1020), ("long wait", 1030, 1060))
    receiver = Pane(title="rank 1", timeline=receives, shift_ns=-1000)
    rows = np.arange(2)
    arrows = [Arrows(source=0, target=1, source_rows=rows, target_rows=rows)]
    prompt, late = shown(sender, receiver, arrows=arrows).flows
    assert (prompt.source.name, prompt.target.name, prompt.target.start) == ("send", "receive", 10)
    assert (late.source.name, late.target.name) == ("late send", "arrival")
    assert late.target.parent.name == "long wait"


def test_tracks_are_named_and_ordered_with_samples_and_counters_apart(shown):
    events = timeline(
        (Kind.KERNEL, "k", Lane(0, 10), 0, 1),
        (Kind.KERNEL, "k", STREAM, 0, 1),
        (Kind.OTHER, "sample", HOST, 0, 4),
        (Kind.FRAME, "f", Lane(40, 2), 0, 1),
        (Kind.FRAME, "f", HOST, 1, 2),
    )
    events = structs.replace(events, categories=[*events.categories[:-1], SAMPLE])
    times, values = np.array([5, 6, 7]), np.array([1.5, np.nan, 300])
    power = Series(device="GPU 0", name="power", unit="W", times=times, values=values)
    trace = shown(
        Pane(title="app", timeline=events, threads={41: "main", 2: "worker"}),
        Pane(title="app", series=[power], shift_ns=100),
    )
    assert trace.groups == ["app"]
    assert [track.name for track in trace.tracks] == [
        *("main 41", "main 41 samples", "worker 2", "GPU 0 stream 7", "GPU 0 stream 10"),
        "GPU 0 power (W)",
    ]
    assert trace.counters == {trace.tracks[-1]: [(105, 1.5), (106, 0), (107, 300)]}
    assert trace.tracks[-1].unit == "W"


def test_over_ten_ranks_share_a_group_that_keeps_their_order(shown):
    titles = [f"rank {rank}" for rank in range(11)]
    assert shown(*(Pane(title=title) for title in titles)).groups == ["all processes", *titles]


def test_arguments_become_annotations(shown):
    given = [
        Arguments(grid=(2, 1, 1), block=(256,), dims=((4, 8), ()), types=("", "")),
        Arguments(bytes=0, peer=0, tag=-1, message=Message(operation="é" * 200, group_size=8)),
    ]
    events = ((Kind.KERNEL, "k", STREAM, n, n + 1, {"arguments": a}) for n, a in enumerate(given))
    assert [
        each.arguments for each in shown(Pane(title="", timeline=timeline(*events))).slices
    ] == [
        {"grid": "[2, 1, 1]", "block": "[256]", "dims": "[[4, 8], []]"},
        {"bytes": 0, "peer": 0, "tag": -1, "operation": "é" * 200, "group_size": 8},
    ]


def test_a_long_track_keeps_times_since_1970_to_the_nanosecond(shown):
    spans = [(f"f{n % 300}", n**3, n**3 + 1) for n in range(9000)]
    shift = 1_800_000_000_000_000_001
    trace = shown(Pane(title="app", timeline=frames(*spans), shift_ns=shift))
    assert [(s.name, s.start - shift, s.end - shift) for s in trace.slices] == spans


def test_a_failure_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "trace.proto"
    path.write_bytes(b"earlier")
    sound = frames(("f", 0, 1))
    broken = structs.replace(sound, names=[])
    with pytest.raises(IndexError):
        perfetto.write(path, [Pane(title="a", timeline=sound), Pane(title="b", timeline=broken)])
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def torch_trace(path, rank, base_ns, start_us=10):
    kernel = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": start_us, "dur": 5}
    header = {"distributedInfo": {"rank": rank}, "baseTimeNanoseconds": base_ns}
    return write(path, json.dumps(header | {"traceEvents": [kernel]}))


def test_ranks_are_put_on_one_clock_and_one_can_be_chosen(tmp_path):
    torch_trace(tmp_path / "in/a.json", 1, 10**18 + 2000)
    torch_trace(tmp_path / "in/b.json", 0, 10**18)
    out = tmp_path / "out.proto"
    assert convert(tmp_path / "in", out) == []
    assert [(s.track.group, s.start) for s in parse(out).slices] == [
        ("rank 0", 0),
        ("rank 1", 2000),
    ]
    convert(tmp_path / "in", out, rank=1)
    assert parse(out).groups == ["rank 1"]
    with pytest.raises(UsageError, match="no rank 5; use one of 0, 1"):
        convert(tmp_path / "in", out, rank=5)
    torch_trace(tmp_path / "in/c.json", 0, 10**18, start_us=10**6)
    assert "do not overlap in time" in convert(tmp_path / "in", out)[0]
    assert parse(out).groups == ["rank 0, b.json", "rank 0, c.json", "rank 1"]


def test_totals_have_no_timeline_and_the_input_is_never_replaced(tmp_path):
    stats = "Name,Calls,TotalDurationNs,AverageNs,Percentage,MinNs,MaxNs,StdDev\nk,1,5,5,100,5,5,0"
    with pytest.raises(UsageError, match="only totals, and no timeline"):
        convert(write(tmp_path / "kernel_stats.csv", stats), tmp_path / "out.proto")
    assert not (tmp_path / "out.proto").exists()
    trace = torch_trace(tmp_path / "trace.json", 0, 0)
    with pytest.raises(UsageError, match="the recording itself"):
        convert(trace, trace)


@pytest.mark.parametrize(
    "name", ["nvidia/h100_llama_generate.json.gz", "traces/rocm_vllm_decode_full_graph.json.gz"]
)
def test_a_torch_trace_keeps_each_kernel_and_its_launch(tmp_path, name):
    events = json.loads(gzip.decompress(shared(name).read_bytes()))["traceEvents"]
    calls = {
        each["args"]["correlation"]: each["name"]
        for each in events
        if each.get("cat") in ("cuda_runtime", "cuda_driver")
    }
    expected = Counter(
        (calls[each["args"]["correlation"]], each["name"], round(each["dur"] * 1000))
        for each in events
        if each.get("cat") == "kernel"
    )
    convert(shared(name), tmp_path / "out.proto")
    flows = parse(tmp_path / "out.proto").flows
    found = Counter((a.name, b.name, b.end - b.start) for a, b in flows if b.category == "kernel")
    assert found == expected


@pytest.mark.parametrize(
    ("name", "track"),
    [("ascend/level1_ascend_pt", "NPU 0"), ("amd/rocprofv3/rdna_trace_pmc", "GPU 1 stream 2")],
)
def test_other_vendors_have_arrows_from_threads_to_streams(tmp_path, name, track):
    convert(shared(name), tmp_path / "out.proto")
    flows = parse(tmp_path / "out.proto").flows
    assert flows
    assert all(
        a.track.name.startswith("thread") and b.track.name.startswith(track) for a, b in flows
    )
