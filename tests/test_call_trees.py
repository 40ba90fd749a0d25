"""Ranges and GPU calls in the tree of functions, and what trees come to."""

import io
import statistics
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernscope.analysis.tracing import trees
from kernscope.formats.traces.builder import Builder
from kernscope.model.call_tree import CallRow, callers
from kernscope.model.recording import Process
from kernscope.model.timeline import NONE, Kind, Lane
from kernscope.present import call_tree, sections, text

# An event's kind goes by its first letter, and any other is a function.
KINDS = {"R": Kind.ANNOTATION, "c": Kind.CALL, "K": Kind.KERNEL}


def row(name, depth, times, own=None, **more):
    fields = {"kind": "function", "thread": 0} | more
    return CallRow(
        name=name,
        depth=depth,
        calls=len(times),
        total_us=sum(times),
        self_us=sum(times) if own is None else own,
        min_us=min(times),
        max_us=max(times),
        std_us=statistics.stdev(times) if times[1:] else 0,
        **fields,
    )


def process(events, dropped=(), life=100):
    """Events are a name, a start and an end in µs, and perhaps a link; a function's name is its
    path. Those at the `dropped` places are in the tree and not on the timeline."""
    times = defaultdict(list, {(): [life]})
    for name, start, end, *_ in events:
        if name[0] not in KINDS:
            times[tuple(name.split("/"))].append(end - start)
    paths = sorted(times)
    tree = [
        row(
            path[-1] if path else "app",
            len(path),
            times[path],
            sum(times[path]) - sum(sum(times[p]) for p in paths if p and p[:-1] == path),
            kind="function" if path else "program",
        )
        for path in paths
    ]
    builder, rows = Builder(), []
    for place, (name, start, end, *link) in reversed(list(enumerate(events))):
        if place not in dropped:
            kind = KINDS.get(name[0], Kind.FRAME)
            lane = Lane(0, 7) if kind == Kind.KERNEL else Lane(5, 5)
            builder.add(kind, name, lane, start * 1000, end * 1000, link=link[0] if link else NONE)
            rows.append(paths.index(tuple(name.split("/"))) if kind == Kind.FRAME else NONE)
    return Process(
        host="h",
        pid=5,
        name="app",
        rank=None,
        world_size=None,
        wall_ns=0,
        start=0,
        end=life * 1000,
        threads={5: "app"},
        timeline=builder.finish(source="test", format="test"),
        tree=tree,
        path=np.array(rows, np.int64),
    )


def outline(rows):
    return [(" " * r.depth + r.name, r.calls, round(r.total_us), round(r.self_us)) for r in rows]


PHASES = [
    *(("main", 0, 90), ("R1", 10, 40), ("main/f", 10, 30), ("cLaunch", 12, 15, 1)),
    *(("R2", 50, 80), ("main/f", 55, 60), ("main/f", 60, 67), ("cLaunch", 70, 71, 2)),
    *(("K", 20, 60, 1), ("K", 72, 99, 2), ("Kearly", 0, 5, 8)),
]


def test_a_function_is_split_among_the_ranges_that_it_was_called_in():
    rows = trees.grafted(process(PHASES))
    assert outline(rows) == [
        ("app", 1, 100, 10),
        (" main", 1, 90, 30),
        ("  R1", 1, 30, 10),
        ("   f", 1, 20, 17),
        ("    cLaunch", 1, 3, 3),
        ("  R2", 1, 30, 17),
        ("   f", 2, 12, 12),
        ("   cLaunch", 1, 1, 1),
    ]
    assert (rows[6].min_us, rows[6].max_us, rows[6].std_us) == (5, 7, pytest.approx(2**0.5))
    assert [each.kind for each in rows[2:5]] == ["range", "function", "gpu_call"]


def test_work_is_under_its_launch_and_takes_none_of_its_time():
    assert outline(trees.gpu_tree(process(PHASES))) == [
        ("Kearly", 1, 5, 5),
        ("R1", 1, 30, 27),
        (" cLaunch", 1, 3, 3),
        ("  K", 1, 40, 40),
        ("R2", 1, 30, 29),
        (" cLaunch", 1, 1, 1),
        ("  K", 1, 27, 27),
    ]
    assert trees.gpu_tree(process([("main", 0, 9)])) == trees.gpu_tree(process([])) == []


def test_calls_that_the_timeline_lacks_are_still_counted_once():
    events = [("main", 0, 100), ("R", 0, 100), ("main/f", 0, 40), ("main/f", 50, 90)]
    assert outline(trees.grafted(process(events, dropped=[3]))) == [
        ("app", 1, 100, 0),
        (" main", 1, 100, 0),
        ("  f", 2, 80, 80),
        ("  R", 1, 100, 20),
    ]
    events = [("f", 0, 50), ("f", 50, 100), ("c", 10, 40), ("c", 60, 90)]
    assert outline(trees.grafted(process(events, dropped=[1]))) == [
        ("app", 1, 100, 0),
        (" f", 2, 100, 40),
        ("  c", 1, 30, 30),
        (" c", 1, 30, 30),
    ]


def test_a_range_that_ends_in_another_function_holds_nothing():
    events = [("push", 0, 10), ("R", 5, 50), ("push/g", 6, 8), ("f", 20, 30), ("pop", 45, 55)]
    assert outline(trees.grafted(process(events))) == [
        ("app", 1, 100, 70),
        (" push", 1, 10, 8),
        ("  R", 1, 45, 0),
        ("  g", 1, 2, 2),
        (" f", 1, 10, 10),
        (" pop", 1, 10, 10),
    ]


CALLS = st.recursive(
    st.just([]),
    lambda inner: st.lists(
        st.tuples(st.sampled_from(["f", "g", "R1", "R2", "c"]), inner), max_size=3
    ),
    max_leaves=12,
)


def played(calls):
    """The events of nested calls, the time that they take, and each full path's self time."""
    events, own, now = [], Counter(), 0

    def play(calls, path):
        nonlocal now
        for name, inside in calls:
            start, full = now, (*path, name)
            now += 1
            play(inside, full)
            now += 1
            own[full] += 2
            functions = "/".join(each for each in full if each[0] not in KINDS)
            events.append((name if name[0] in KINDS else functions, start, now))

    play(calls, ())
    return events, now, own


@given(CALLS)
def test_a_whole_timeline_gives_the_tree_that_was_played(calls):
    events, life, own = played(calls)
    rows, paths = trees.grafted(process(events, life=life)), [()]
    for each, above in list(zip(rows, callers(rows), strict=True))[1:]:
        paths.append((*paths[above], each.name))
    assert sorted((p, r.self_us) for p, r in zip(paths, rows, strict=True))[1:] == sorted(
        own.items()
    )


@given(CALLS, st.sets(st.integers(0, 12)))
def test_counts_stay_exact_and_self_times_add_up_whatever_is_dropped(calls, dropped):
    events, life, _ = played(calls)
    given = process(events, dropped, life)
    rows = trees.grafted(given)
    assert sum(each.self_us for each in rows) == pytest.approx(life)
    assert min(each.self_us for each in rows) >= 0

    def functions(rows):
        return {(r.name, r.calls, r.total_us) for r in trees.flat(rows) if r.kind == "function"}

    assert functions(rows) == functions(given.tree)


def test_a_flat_profile_counts_recursion_once_and_pools_the_spread():
    rows = [
        row("f", 0, [10], 2),
        row("g", 1, [8], 1),
        row("f", 2, [3, 4]),
        row("f", 0, [5], thread=1),
    ]
    found = trees.flat(rows)
    assert outline(found) == [("f", 3, 10, 9), ("g", 1, 8, 1), ("f", 1, 5, 5)]
    assert found[0].std_us == pytest.approx(statistics.stdev([10, 3, 4]))
    assert (found[0].min_us, found[0].max_us) == (3, 10)


RANKS = [
    *(row("app", 0, [100], 5, kind="program", rank=0), row("solve", 1, [95], rank=0)),
    row("k", 2, [30], kind="gpu_work", rank=0),
    row("idle", 0, [100], kind="program", rank=0, thread=1),
    *(row("app", 0, [100], 5, kind="program", rank=1), row("solve", 1, [35], rank=1)),
    row("MPI_Wait", 1, [20, 40], kind="mpi", rank=1),
]


def test_a_summary_has_shares_and_the_ranks_at_both_ends():
    assert [
        (f.name, f.self_share, f.least_us, f.least_rank, f.most_us, f.most_rank)
        for f in trees.summary(RANKS)
    ] == [
        *(("solve", 0.65, 35, 1, 95, 0), ("MPI_Wait", 0.3, 0, 0, 60, 1)),
        *(("app", 0.05, 5, 0, 5, 0), ("k", 1, 0, 1, 30, 0)),
    ]
    assert trees.summary(RANKS[:2])[0].most_rank is None
    assert trees.summary([]) == trees.pruned([], 5) == []


def test_a_pruned_tree_sums_the_ranks_and_keeps_the_way_to_long_work():
    assert outline(trees.pruned(RANKS, 2)) == [("app", 2, 200, 10), (" solve", 2, 130, 130)]
    rows = [row("a", 0, [5]), row("launch", 0, [1]), row("k", 1, [9], kind="gpu_work")]
    assert outline(trees.pruned(rows, 1)) == [("launch", 1, 1, 1), (" k", 1, 9, 9)]


def printed(parts_of, *given):
    file = io.StringIO()
    sections.show(text.console(file), parts_of(*given))
    return file.getvalue()


def test_the_tables_show_ranks_and_depth():
    lines = printed(call_tree.function_parts, trees.summary(RANKS), 2).splitlines()
    assert " ".join(lines[4].split()) == "solve 2 130.0 µs 130.0 µs 65 % 35.00 µs (1) 95.00 µs (0)"
    assert lines[5].startswith("MPI_Wait") and lines[6:8] == ["", "GPU work"]
    assert "\n  solve" in printed(call_tree.tree_parts, trees.pruned(RANKS, 5))
    assert not printed(call_tree.tree_parts, trees.flat(RANKS))


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("Grid<double>::sweep(int) const", "Grid<double>::sweep"),
        ("operator<<(std::ostream&, Foo const&)", "operator<<"),
        ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator()"),
        ("(anonymous namespace)::go(void (*)(int)) [clone .isra.0]", "go"),
        (f"unsigned long ns::sort<{'std::pair<int, int>, ' * 9}int>(int)", "ns::sort<…>"),
        ("<module> (train.py:3)", "<module> (train.py:3)"),
    ],
)
def test_long_names_are_tamed(name, short):
    rows = [row(name, 0, [9], 5), row("f(int)", 1, [3]), row("f(long)", 1, [1])]
    lines = printed(call_tree.tree_parts, rows).splitlines()[4:]
    assert [line.strip().split("  ")[0] for line in lines] == [short, "f", "f (2)"]
