"""What goes into pages: saved results, overviews, flame graphs, and Markdown."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec import structs
from support import DOUBLING, FIXTURES, candidate, shared, write
from tracing import Trace

import kernscope
from kernscope.analysis.pictures import Pictures
from kernscope.analysis.traces import overview
from kernscope.api import pages
from kernscope.api.report_trace import of_timelines
from kernscope.cli.main import main
from kernscope.formats import suite_folder
from kernscope.formats.traces.builder import Builder
from kernscope.formats.traces.discovery import discover
from kernscope.formats.traces.needs import EVERYTHING
from kernscope.formats.traces.reading import Reading
from kernscope.model.timeline import Events, Kind, Lane
from kernscope.present.cells import named
from kernscope.present.pages import html, markdown
from kernscope.present.pages.blocks import Document
from kernscope.present.pages.distributions import Times, histograms
from kernscope.present.sections import Table

COMPARED, TRACE = FIXTURES / "h100_compare", FIXTURES / "h100_graph_eager.json.gz"
KNOWN = FIXTURES / "counters/h100_known.npz"


def printed(capsys, *words):
    capsys.readouterr()
    main(list(map(str, words)))
    return capsys.readouterr().out


def test_a_saved_comparison_is_read_back_as_it_was_returned(capsys):
    problem = DOUBLING.replace("100, 64", "ROWS, 64") + '    ROWS, extra_shapes = 9, [{"ROWS": 3}]'
    kernels = candidate("same.py", "return x + x"), candidate("wrong.py", "return x")
    result = kernscope.compare(write("problem.py", problem), *kernels, budget=0.05, fail_above=9)
    again = kernscope.report("results")
    assert structs.replace(again, shapes=()) == structs.replace(result, shapes=())
    for old, new in zip(result.shapes, again.shapes, strict=True):
        assert (old.shape, old.ranking, old.winner) == (new.shape, new.ranking, new.winner)
    saved = Path("results/latest/compare_report.json").read_text()
    assert printed(capsys, "report", "results", "--json") == saved


@pytest.mark.parametrize(
    "words",
    [
        ["report", TRACE],
        ["report", KNOWN],
        ["report", COMPARED],
        ["diff", TRACE, TRACE],
        ["benchmark", "--trace-dir", TRACE, "-o", "gaps"],
    ],
    ids=lambda words: f"{words[0]} {Path(words[1]).name}",
)
def test_any_commands_json_is_shown_again(words, capsys):
    Path("saved.json").write_text(printed(capsys, *words, "--json"))
    assert printed(capsys, "report", "saved.json") == printed(capsys, *words)
    again = printed(capsys, "report", "saved.json", "--json")
    assert json.loads(again) == json.loads(Path("saved.json").read_text())
    assert printed(capsys, "report", "saved.json", "--markdown").startswith("### ")


def _paths(node, path=()):
    yield path
    items = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node[:4] if type(node) is list else ())
    )
    for key, inner in items:
        yield from _paths(inner, (*path, key))


SAVED = (COMPARED / "compare_report.json").read_text()


@given(
    st.sampled_from(list(_paths(json.loads(SAVED)))[1:]),
    st.sampled_from([None, -1, 0, 99, 1e300, "x", [], {}, [[]]]),
)
def test_a_damaged_result_is_shown_or_refused_in_a_line(path, value):
    document = node = json.loads(SAVED)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    write("compare_report.json", json.dumps(document))
    assert main(["report", "compare_report.json", "--html", "page.html"]) in (0, 2)


def test_flags_for_recordings_are_refused_for_a_saved_result():
    with pytest.raises(kernscope.UsageError, match=r"--rank is not for .* a saved result"):
        kernscope.report(COMPARED, rank=0)


def test_several_runs_without_a_latest_must_be_named():
    for name in "ab":
        shutil.copytree(COMPARED, f"results/{name}")
    with pytest.raises(kernscope.UsageError, match="holds 2 results; name one"):
        kernscope.report("results")


@pytest.mark.parametrize("target", ["trace.json.gz", "other.json", ".", "other.json/a.html"])
def test_a_page_is_never_written_over_something_else(target, capsys):
    shutil.copy(TRACE, "trace.json.gz")
    write("other.json", "{}")
    assert main(["report", "trace.json.gz", "--html", target]) == 2
    assert Path("trace.json.gz").read_bytes() == TRACE.read_bytes()
    assert Path("other.json").read_text() == "{}"


@given(
    st.lists(st.tuples(st.integers(0, 500), st.integers(0, 500)), min_size=1, max_size=200),
    st.integers(3, 250),
)
def test_bundles_fit_the_room_and_lose_no_event_or_time(steps, room):
    gap, length = np.array(steps).T
    end = np.cumsum(gap + length)
    count = len(end)
    whole = overview.Slices(end - length, end, np.arange(count), np.ones(count, int), length)
    (fitted,) = overview.fitted([whole], room)
    assert len(fitted.start) <= room and (count > room or len(fitted.start) == count)
    first = 0
    for start, stop, label, events, busy in zip(*fitted, strict=True):
        own = slice(first, first + events)
        assert (start, stop, busy) == (whole.start[first], end[own].max(), length[own].sum())
        assert first <= label < own.stop and length[label] == length[own].max()
        first = own.stop
    assert first == count


def test_the_page_of_a_million_irregular_events_is_small():
    """A tiled trace repeats itself, and so packs far better than this."""
    random, count, builder = np.random.default_rng(0), 1_000_000, Builder()
    for number in range(3000):
        name = "".join(random.choice(list("abcdefgh<>"), 2000))
        builder.add(Kind.KERNEL, name, Lane(0, number % 3), 0, 1)
    timeline = builder.finish(source="t", format="kineto")
    length = random.integers(1, 10**6, count)
    end = np.cumsum(length + random.integers(0, 10**6, count))
    columns = dict.fromkeys(Events.__struct_fields__, np.zeros(count, np.int32))
    columns |= {"start": end - length, "end": end, "lane": random.integers(0, 3, count)}
    columns["name"] = random.integers(0, 3000, count)
    timeline = structs.replace(timeline, events=Events(**columns))
    pictures = Pictures()
    pictures.add_trace(timeline, 1)
    report = of_timelines(Path("t"), [timeline], None, None)
    assert len(html.page_of(pages.document_of(report, pictures)).encode()) < 10e6
    (_, strips), *_ = pictures.overview.panes
    assert sum(strip.slices.busy.sum() for strip in strips) == length.sum()


def test_the_flame_of_device_time_adds_up_to_the_reports():
    path = shared("traces/mi300x_resnet_train_rccl.json.gz")
    found, pictures = discover(path), Pictures()
    (timeline,) = Reading(found).each(found.ranks, EVERYTHING)
    pictures.add_trace(timeline, 1)
    report, rows = kernscope.report(path), pictures.launched.rows(10**6)
    work = sum(row.total_us for row in (*report.kernels, *report.copies, *report.fills))
    assert sum(us for depth, _, us in rows if not depth) == pytest.approx(work)
    norms = sum(row.total_us for row in report.operators if row.name == "aten::native_batch_norm")
    assert sum(us for _, name, us in rows if name == "aten::native_batch_norm") == pytest.approx(
        norms
    )


@given(st.lists(st.lists(st.floats(0, 1e12), min_size=1, max_size=30), min_size=1, max_size=3))
def test_a_histogram_counts_every_sample(samples):
    drawn = histograms([Times("", np.array(each), {}, "", "blue") for each in samples])
    assert [sum(row.counts) for row in drawn.rows] == list(map(len, samples))


def summary_of(path, **options):
    kernscope.report(path, markdown=(buffer := io.StringIO()), **options)
    return buffer.getvalue()


def test_a_summary_keeps_the_terminals_caveats():
    saved = json.loads(SAVED)
    saved["results"]["ranked_by"] = "end_to_end"
    saved["results"]["kernel_results"][1]["notes"] = ["it returns a view"]
    write("compare_report.json", json.dumps(saved))
    text = summary_of("compare_report.json")
    assert "ranking are by end-to-end time" in text and "it returns a view" in text
    tiles = pages.document_of(kernscope.report("compare_report.json")).tiles
    assert [tile.figure for tile in tiles[1:3]] == ["149.0 µs", "48.53 µs"]


def test_a_suite_is_shown_with_its_problems_warnings(capsys):
    saved = json.loads(SAVED)
    saved["run"]["warnings"] = ["the test is weak"]
    write("suite/problems/p/run/compare_report.json", json.dumps(saved))
    problem = kernscope.SuiteProblem(name="p", verdict="correct", reason="", workspace="x/run")
    scores = {"fast_p": {"1": 1.0}, "fast_p_by_estimate": {"1": 1.0}}
    suite = kernscope.SuiteResult(
        problems=(problem,),
        **scores,
        geometric_mean=None,
        device=None,
        workspace="",
        interrupted=False,
    )
    assert "p: the test is weak" in pages.document_of(suite, folder=Path("suite")).warnings
    assert "shown for 0 of the 1 problems" in pages.document_of(suite, folder=Path()).warnings[0]
    write("suite/suite_report.json", json.dumps(suite_folder.report(suite)))
    shutil.copytree("suite", "results/only")
    for path in ("suite", "suite/suite_report.json", "results"):
        assert main(["report", path]) == 0
        assert "p: the test is weak" in capsys.readouterr().err


def test_part_of_a_profile_is_not_shown_as_the_whole():
    time, *_ = pages.document_of(kernscope.report(KNOWN, top=1)).tiles
    assert (time.figure, time.remark) == ("21.39 ms", "of the 1 launch shown")
    assert "Of nearest limit" in summary_of(KNOWN)
    assert "Of nearest limit" not in summary_of(KNOWN, per_dispatch=True)


def test_a_stage_is_broken_down_for_each_rank():
    for rank, busy in enumerate((10, 30)):
        trace = Trace(rank)
        trace.range("step", 0, 100)
        for at in (0, 50):
            trace.launch("aten::mm", (), "gemm", at + 1, at + 10, busy)
        trace.save(f"ranks/rank{rank}.json")
    report = kernscope.report("ranks", split_by=["step"])
    (stage,) = report.stages
    times = {rank: (own.compute_us, own.idle_us) for rank, own in stage.by_rank.items()}
    assert times == {0: (20, 40), 1: (60, 20)} and stage.breakdown.idle_us == 60
    assert "Each rank in the stage" in html.page_of(pages.document_of(report))


def test_a_trace_beside_runs_is_not_passed_over():
    shutil.copytree(COMPARED, "work/run")
    Path("work/latest").symlink_to("run")
    assert isinstance(kernscope.report("work"), kernscope.CompareResult)
    shutil.copy(TRACE, "work")
    assert isinstance(kernscope.report("work"), kernscope.TraceReport)


def test_markdown_opens_with_the_conclusion_and_has_the_ranking(capsys):
    text = printed(capsys, "report", COMPARED, "--markdown")
    kernscope.report(COMPARED, markdown=(buffer := io.StringIO()))
    kernscope.report(COMPARED, markdown="summary.md")
    assert text == buffer.getvalue() == Path("summary.md").read_text()
    assert text.split("\n\n")[1].startswith("**Winner: kernel_1_fused, 3.79× as fast")
    assert (
        "| `kernel_1_fused` | correct | faster | 7.61 µs | 48.53 µs | 3.79× (3.67–3.91) |" in text
    )
    assert "kernel_3_tiled is incorrect" in text


PIECES = [
    "<b>",
    "|",
    "`",
    "*",
    "_",
    "[x](y)",
    "![",
    "\n",
    "# ",
    "@team",
    "\\",
    "&lt;",
    "a",
    " ",
    "~~",
]


@given(
    st.lists(st.sampled_from([*PIECES, "12. ", "- ", "---", "https://a.b"]), max_size=8).map(
        "".join
    )
)
def test_no_name_is_markup_in_markdown(name):
    def structure(words):
        table = Table("", ["A", "B"], [], [[named(f"k{words}", "whole"), f"{words}k"]])
        document = Document(
            kind="Trace",
            title=words,
            conclusion=[f"{words}k", f"{words}k"],
            warnings=[f"{words}k"],
            digest=[table],
        )
        text = markdown.text_of(document)
        tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
        inner = [part for token in tokens for part in token.children or ()]
        assert not any("@t" in part.content for part in inner if part.type == "text")
        return [token.type for token in (*tokens, *inner) if token.type != "text"]

    assert structure(name) == structure("plain")
