"""Samples that were made up, read and analysed."""

import io
import struct
from collections import Counter

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernscope.analysis.tracing import stacks
from kernscope.formats.traces.builder import Numbering
from kernscope.formats.tracing import folded, samples
from kernscope.formats.tracing.records import MAGIC, Records, Stream
from kernscope.model.samples import Frame, Function, Samples
from kernscope.model.timeline import NONE
from kernscope.present import text
from kernscope.present.sections import show
from kernscope.present.stacks import parts_of

QUICK = settings(max_examples=40)
# A thread, its time off the CPU and then on it, and its stack from the outside in.
TAKEN = st.lists(
    st.tuples(
        st.integers(7, 9),
        st.sampled_from([0, 5000]),
        st.sampled_from([1000, 4000]),
        st.text("abc", min_size=1, max_size=4),
    ),
    min_size=1,
    max_size=20,
)


def made(taken, rank=None):
    frames, clock, rows = Numbering(), Counter(), []
    for thread, off, on, stack in sorted(taken, key=lambda sample: sample[0]):
        frame = NONE
        for name in stack:
            frame = frames[Frame(frame, Function(name, "/bin/app"), 0)]
        clock[thread] += off + on
        rows.append((thread, clock[thread], on, frame))
    columns = dict(zip(("thread", "time", "cpu_ns", "frame"), np.array(rows).T, strict=True))
    about = {"source": "", "program": "app", "pid": 7, "rank": rank, "cost_ns": 10}
    return Samples(start=0, end=max(clock.values()), frames=list(frames), **about, **columns)


@QUICK
@given(TAKEN)
def test_every_view_has_the_same_times(taken):
    found = made(taken)
    for row in stacks.hottest([found], 3).functions:
        assert row.total_us == sum(on for *_, on, stack in taken if row.name in stack) / 1e3
        assert row.self_samples == sum(stack[-1] == row.name for *_, stack in taken)

    expected, listed, path = Counter(), Counter(), []
    for thread, _, on, stack in taken:
        expected[[9, 7, 8].index(thread), stack] += on / 1e3
    for row in stacks.tree(found, None, [9, 7]):
        path[row.depth :] = [row.name]
        listed[row.thread, "".join(path[1:])] += row.self_us
    assert +listed == expected

    chart = stacks.timeline(found)
    events, clock = chart.events, Counter()
    for thread, off, on, stack in taken:
        own = events.lane == chart.lanes.index((7, thread))
        for time, shown in (clock[thread] + off + on // 2, stack), (clock[thread] + off // 2, ""):
            rows = np.flatnonzero(own & (events.start < time) & (time < events.end))
            assert "".join(map(chart.name_of, rows)) == shown or not (shown or off)
        clock[thread] += off + on


def test_unbroken_samples_are_one_slice():
    chart = stacks.timeline(made([(7, 0, 1000, "ab"), (7, 10, 1000, "ab"), (7, 0, 1000, "ac")]))
    slices = zip(map(chart.name_of, range(3)), chart.events.start, chart.events.end, strict=True)
    assert list(slices) == [("a", 0, 3010), ("b", 0, 2010), ("c", 2010, 3010)]


def test_folded_stacks():
    ranks = [made([(7, 0, 4000, ["a", "b;\nc"]), (8, 0, 1000, ["a", "b;\nc"])], r) for r in (0, 1)]
    assert folded.text(ranks) == "app (rank 0);a;b: c 5\napp (rank 1);a;b: c 5\n"


def test_the_report_says_how_sure_it_is_and_of_what():
    report = stacks.hottest([made([(7, 1000, 1000, "mab"), (7, 1000, 1000, "mac")] * 25)], 5)
    assert report.functions[0].self_margin == pytest.approx(0.1336, abs=1e-4)
    assert [row.name for row in report.callers] == ["a"]
    saved = msgspec.json.encode(report)
    for each in (saved, saved.replace(b'"shared_core":false,', b"")):
        assert msgspec.json.decode(each, type=type(report)) == report
    show(text.console(shown := io.StringIO()), parts_of(report))
    for words in ("25 of 25", "of CPU time: 50.00 µs", "on a CPU for 50 %", "So few samples"):
        assert words in shown.getvalue()
    assert stacks.hottest([], 5).samples == 0


@pytest.mark.parametrize(
    ("gaps", "preempted", "shared"),
    [
        ([4000] * 100, True, True),
        ([4000] * 7 + [0] * 93, True, True),
        ([4000] * 100, False, False),  # it slept
        ([50] * 100, True, False),  # it was interrupted, briefly
        ([0, 10**9] + [0] * 98, True, False),  # it waited once
    ],
)
def test_margins_are_withheld_where_threads_took_turns(gaps, preempted, shared):
    found = made([(thread, gap, 4000, "ma") for thread in (7, 8) for gap in gaps])
    report = stacks.hottest([found], 5, preempted)
    assert (report.shared_core, report.functions[0].self_margin is None) == (shared, shared)
    show(text.console(shown := io.StringIO()), parts_of(report))
    assert ("±" in shown.getvalue()) != shared
    assert ("A core was shared" in " ".join(shown.getvalue().split())) == shared


def records(path, chunks):
    header = struct.pack("<16sIiiiq5Q", MAGIC, 1, 7, -1, 0, 0, 1, 0, 0, 2**62, 0)
    parts = [struct.pack("<4I", stream, 7, 4096, len(data)) + data for stream, data in chunks]
    path.write_bytes(b"".join(part.ljust(4096, b"\0") for part in (header, *parts)))
    return Records(path)


def test_kernscope_is_shown_only_where_it_is_running(tmp_path):
    paths = [b"/gone/app", b"/cache/mpi-0123456789abcdef/libmpi.so", b"/gone/libmpi.so", b"[vdso]"]
    names = b"".join(struct.pack("<2I40s", n, 40, path) for n, path in enumerate(paths, 1))
    modules = b"".join(struct.pack("<2I16x", n, n) for n in range(1, 5))
    nodes = b"".join(struct.pack("<2IQ4I", n, min(n - 1, 2), 64, 0, n, 0, 0) for n in range(1, 5))
    taken = b"".join(struct.pack("<3Q2I", n * 9000, 1, n * 1000, n, 0) for n in (2, 3, 4))
    streams = (Stream.NAMES, Stream.MODULES, Stream.FRAMES, Stream.SAMPLES)
    chunks = zip(streams, (names, modules, nodes, taken), strict=True)
    found = samples.read(records(tmp_path / "7.records", chunks))
    assert folded.text([found]) == ";[app];(kernscope) 6\n;[app];[libmpi.so] 3\n"


WORDS = st.lists(st.sampled_from([0, 0, 1, 2, 3, 2**31, 2**32 - 1]), min_size=16, max_size=64)


@QUICK
@given(WORDS, WORDS, WORDS)
def test_damaged_records(tmp_path_factory, modules, nodes, taken):
    streams = {Stream.MODULES: modules, Stream.FRAMES: nodes, Stream.SAMPLES: taken}
    chunks = [(stream, np.array(words, "<u4").tobytes()) for stream, words in streams.items()]
    if found := samples.read(records(tmp_path_factory.mktemp("run") / "7.records", chunks)):
        report = stacks.hottest([found], 100)
        assert sum(row.self_share for row in report.functions) == pytest.approx(1)
        assert stacks.tree(found, None, [7])[0].calls == report.samples
        assert len(stacks.timeline(found).events) and folded.text([found])
