"""Every kind of page, in a real browser."""

import json
import re
import shutil
import tarfile
from math import log
from pathlib import Path

import browsing
import pytest
import serving
import torch
from browsing import column, every_tab, section, visit
from msgspec import structs
from support import DOUBLING, FIXTURES, ROOT, candidate, shared, write
from workloads import saved

import kernscope
from kernscope.cli.main import main
from kernscope.formats.counters import stored

KNOWN = FIXTURES / "counters/h100_known.npz"
COMPARED = FIXTURES / "h100_compare"
EAGER, REPLAY = (FIXTURES / f"h100_graph_{name}.json.gz" for name in ("eager", "replay"))
# Scrolling hides a tip.
TALL = {"width": 1280, "height": 2000}
MARKUP = '</script><img src=x onerror=alert(1)><b id="planted">&amp;<!--'


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as started:
        yield started


def page_of(path, **options):
    kernscope.report(path, html="page.html", **options)
    return "page.html"


def trace_of(events, name="trace.json"):
    """Events are a category, a name, a start, a length, and any arguments."""
    rows = [
        {"ph": "X", "cat": kind, "name": what, "ts": at, "dur": us, "pid": 0, "tid": 7}
        | ({"pid": 9, "tid": 9} if kind != "kernel" else {})
        | {"args": more[0] if more else {}}
        for kind, what, at, us, *more in events
    ]
    return write(name, json.dumps({"traceEvents": rows}))


def assert_whole(page, titles, opening):
    assert opening in page.locator("h1").inner_text()
    assert set(titles) <= set(page.locator("h2").all_inner_texts())
    assert not re.search(r"\bundefined\b|\bNaN\b|\[object|Infinity", every_tab(page))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(
    ("path", "titles", "opening"),
    [
        (COMPARED, ["Ranking", "What went wrong", "Samples"], "Winner: kernel_1_fused, 3.79×"),
        (KNOWN, ["Roofline", "Kernels", "Each kernel"], "spilling takes 44 % of the time"),
        (EAGER, ["Time", "Timeline", "Kernels", "Operators"], "The device was busy for"),
    ],
    ids=["comparison", "counters", "trace"],
)
def test_a_page_opens_with_its_conclusion_in_light_and_dark(browser, path, titles, opening, scheme):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.findall(r"\d+", colour)[0]) < 128

    with visit(browser, page_of(path), color_scheme=scheme) as page:
        assert_whole(page, titles, opening)
        assert is_dark() == (scheme == "dark")
        page.get_by_label("Light or dark").click()
        assert is_dark() != (scheme == "dark")


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("traces/mi300x_resnet_train_rccl.json.gz", ["Flame graph", "Communication"]),
        ("traces/nccl_train_2ranks", ["Timeline", "Communication"]),
        ("traces/rocm_vllm_mixed_piecewise_graph.json.gz", ["Stages"]),
        ("amd/rocprof-compute/mi325x_gemm", ["Roofline", "All kernels together"]),
        ("amd/rocprofv3/rocpd/146104_results.db", ["Timeline"]),
        ("amd/rocprof-sys/wall_clock-threads.txt", ["Flame graph", "Functions"]),
        ("ascend/level1_ascend_pt", ["Timeline", "Each kernel"]),
        ("ascend/cann83_excerpt/op_statistic.csv", ["Kernels"]),
        ("nvidia/h100_torch_ops_raw.csv", ["Each kernel"]),
    ],
)
def test_other_tools_recordings_have_pages(browser, name, titles):
    with visit(browser, page_of(shared(name))) as page:
        assert_whole(page, titles, " ")


def test_a_traced_program_shows_its_ranks_functions_and_gpu(browser):
    with tarfile.open(FIXTURES / "h100_solver_trace.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path("run", member.name).parent.mkdir(parents=True, exist_ok=True)
            Path("run", member.name).write_bytes(archive.extractfile(member).read())
    with visit(browser, page_of("run", split_by=["relax"])) as page:
        titles = ["Timeline", "Flame graph", "Functions", "MPI", "Kernels", "Stages", "Sensors"]
        assert_whole(page, titles, "in MPI")
        assert section(page, "Time").locator(".label").all_inner_texts()[:5] == [
            *("rank 0", "rank 1", "rank 0, device 0", "rank 1, device 0", "relax")
        ]


def test_a_table_sorts_by_value_and_searches_whole_names(browser):
    long = f"void gemm<{'int, ' * 400}hidden_tag>(float*)"
    times = {
        "micro": 900,
        "milli": 1500,
        "second": 2e6,
        long: 30,
        **{f"k{n}": 1 for n in range(30)},
    }
    trace = trace_of(("kernel", name, 3e6 * at, us) for at, (name, us) in enumerate(times.items()))
    with visit(browser, page_of(trace)) as page:
        table = section(page, "Kernels")
        assert column(table, 1)[:3] == ["second", "milli", "micro"]
        table.get_by_role("button", name="Name").click()
        assert column(table, 1)[1:5] == ["k0", "k1", "k2", "k3"]
        for _ in range(2):
            table.get_by_role("button", name="Total").click()
        table.get_by_role("button", name="Show more").click()
        assert column(table, 4)[-4:] == ["30.00 µs", "900.0 µs", "1.50 ms", "2.00 s"]
        table.get_by_label("Search").fill("HIDDEN_tag")
        (short,) = column(table, 1)
        assert len(long) > 2000 and len(short) <= 72
        table.locator("summary").click()
        assert table.locator("pre").inner_text() == long
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_kernel_is_picked_on_the_roofline(browser):
    result = kernscope.report(KNOWN, html="page.html")
    product = next(each for each in result.diagnoses if each.name.startswith("product"))
    with visit(browser, "page.html", viewport=TALL) as page:
        details = section(page, "Each kernel")
        assert product.verdict not in details.inner_text()
        dot = page.get_by_role("button", name=re.compile(r"^product\s.*GFLOP"))
        dot.hover()
        assert "GFLOP/s at" in page.locator(".tip").inner_text()
        dot.click()
        assert product.verdict in details.inner_text()
        assert details.locator(".words").first.inner_text() == f"{product.pct_of_roof:.0f} %"
        assert "Device memory" in details.locator(".flow").inner_text()
        across = dot.get_attribute("cx")
        page.get_by_role("tab", name="L1").click()
        assert page.locator("circle.picked").get_attribute("aria-label").startswith("product")
        assert dot.get_attribute("cx") != across
        section(page, "Kernels").get_by_text("conflicts", exact=True).click()
        assert "cycles go to conflicts" in details.inner_text()


def test_a_dot_lies_under_its_roof_by_as_much_as_its_figures_say(browser):
    """The axes are logarithmic, so two gaps in pixels are in the ratio of their logarithms."""
    result = kernscope.report(KNOWN, html="page.html")
    a, b, c = (p for p in result.roofline if p.index in (0, 1, 5))
    with visit(browser, "page.html") as page:
        dots = [page.locator(f"circle[data-pick='{point.index}']") for point in (a, b, c)]
        xs, ys = ([float(dot.get_attribute(at)) for dot in dots] for at in ("cx", "cy"))
    assert (ys[0] - ys[1]) / (ys[0] - ys[2]) == pytest.approx(
        log(a.gflops / b.gflops) / log(a.gflops / c.gflops)
    )
    assert ys[2] < ys[0] < ys[1] and xs[0] < xs[1]


def test_the_timeline_zooms_and_names_what_is_under_the_pointer(browser):
    trace = trace_of(
        [
            ("kernel", "first", 0, 400),
            ("kernel", "second", 600, 400),
            ("user_annotation", "step(8)", 0, 900),
        ]
    )
    with visit(browser, page_of(trace), viewport=TALL) as page:
        canvas = page.locator(".deep canvas")

        def under(share, y=15):
            width = canvas.bounding_box()["width"] - 190
            canvas.hover(position={"x": 190 + share * width, "y": y})
            return page.locator(".tip").inner_text() if page.locator(".tip").is_visible() else ""

        assert [under(at).partition("\n")[0] for at in (0.2, 0.5, 0.8)] == ["first", "", "second"]
        assert "400 µs from 600 µs" in under(0.8)
        assert under(0.5, y=45).startswith("step(8)")
        canvas.dblclick(position={"x": canvas.bounding_box()["width"] - 5, "y": 15})
        page.get_by_text("Showing 250 µs of 1 ms").wait_for()
        assert under(0.1).startswith("second")
        page.get_by_role("button", name="All", exact=True).click()
        page.get_by_text("Showing 1 ms of 1 ms").wait_for()


def test_a_flame_graph_zooms_and_searches(browser):
    events = [("python_function", "app.py(1): main", 0, 4000)]
    for link, (name, at, us) in enumerate([("slow", 0, 300), ("quick", 2000, 100)], 1):
        events += [
            ("python_function", f"app.py({link}): {name}", at + 10, 1000),
            ("cuda_runtime", "cudaLaunchKernel", at + 20, 5, {"correlation": link}),
            ("kernel", "k", at + 30, us, {"correlation": link}),
        ]
    with visit(browser, page_of(trace_of(events))) as page:
        flame = section(page, "Flame graph")

        def share(name):
            whole, own = (
                flame.get_by_text(words).bounding_box()["width"] for words in ("All:", name)
            )
            return pytest.approx(own / whole, abs=0.01)

        assert (share("slow"), share("quick")) == (0.75, 0.25)
        flame.get_by_label("Search frames").fill("quick")
        assert "25 % of the time matches" in flame.inner_text()
        flame.get_by_text("quick").click()
        assert share("quick") == 1 and not flame.get_by_text("slow").count()
        flame.get_by_role("tab", name="Host time").click()
        assert (share("slow"), share("quick")) == (0.25, 0.25)


def test_a_wrong_kernels_errors_are_mapped(browser):
    wrong = candidate("edge.py", "y = x * 2\ny[:50, 60:] = 7\nreturn y")
    problem = write("problem.py", DOUBLING)
    kernscope.compare(problem, wrong, candidate("raises.py", "raise OSError(1)"), budget=0.05)
    with visit(browser, page_of("results")) as page:
        assert_whole(page, ["What went wrong"], "only kernel shown to be correct")
        marked = page.locator(".cells i").evaluate_all("all => all.map(i => !!i.style.background)")
        assert marked == [row < 16 and across >= 60 for row in range(32) for across in range(64)]
        assert page.locator(".cells .worst").count() == 1
        assert "kernel_2_raises failed" in page.locator("header").inner_text()


def test_speed_ups_and_samples_are_those_of_the_result(browser):
    result = kernscope.report(COMPARED, html="page.html")
    with visit(browser, "page.html") as page:
        ranking = section(page, "Ranking")
        assert "3.79× (3.67–3.91)" in ranking.locator(".words").all_inner_texts()
        unity, whisker, dot = (
            ranking.locator(mark).last.bounding_box() for mark in (".unity", ".whisker", ".dot")
        )
        assert unity["x"] < whisker["x"] < dot["x"] + 5 < whisker["x"] + whisker["width"]
        words = section(page, "Samples").locator(".words").all_inner_texts()
        assert words[1] == f"7.61 µs · {result.kernels[1].timing.count} samples"


def test_a_gap_analysis_has_a_page(browser, capsys):
    assert main(["benchmark", "--trace-dir", str(EAGER), "-o", "gaps", "--json"]) == 0
    with visit(browser, page_of(write("gaps.json", capsys.readouterr().out))) as page:
        assert_whole(page, ["Kernels"], "The costliest of")


def test_suites_programs_and_operators_have_pages(browser):
    write("problems/double.py", DOUBLING)
    candidate("mine/double.py", "return x * 3")
    kernscope.compare_suite("problems", "mine", budget=0.05, output_dir="suite")
    shutil.move("suite", "moved")
    with visit(browser, page_of("moved")) as page:
        assert_whole(page, ["Problems", "Each problem"], "1 incorrect")
        assert page.locator(".cells").count() == 1
    source = ROOT / "examples/simple_cpp_test/vector_add.cpp"
    assert main(["analyze", str(source), "--compile-cmd", "true", "-t", "true", "-o", "a"]) == 0
    with visit(browser, page_of("a")) as page:
        assert_whole(page, ["Verdicts", "Samples"], "is correct, and takes")
    torch.save(torch.ones(8, 8), "saved.pth")
    words = ["--api", "from torch import relu", "--input", "saved.pth", "input"]
    assert main(["op", *words, "--budget", "0.05", "-o", "o"]) == 0
    with visit(browser, page_of("o")) as page:
        assert_whole(page, ["Times", "Details"], "relu takes")
        assert "saved.pth" in section(page, "Times").inner_text()


def test_a_serving_run_has_its_curve_distributions_and_trace(browser):
    profiled = {"torch_profiler": {"enabled": True}}
    config = serving.config({"itl": 0.001}, {"CONC": "1,2,4"}, profiler=profiled)
    result = kernscope.benchmark(benchmark_config=config)
    with visit(browser, page_of(result.workspace_dir)) as page:
        latency = section(page, "Latency")
        assert [words[-5:] for words in latency.locator(".words").all_inner_texts()[:3]] == [
            "n = 8"
        ] * 3
        latency.get_by_role("tab", name="ITL").click()
        assert latency.locator(".words").first.inner_text().endswith("n = 56")
        assert section(page, "Throughput against latency").locator("circle").count() == 2 * 2 * 3
        assert_whole(page, ["Timeline", "Kernels"], "output tokens a second")
    shutil.copy(Path(result.workspace_dir, "benchmark_report.json"), "alone.json")
    with visit(browser, page_of("alone.json")) as page:
        assert "need the workspace's requests.jsonl" in section(page, "Latency").inner_text()
    kernscope.diff(result.workspace_dir, "alone.json", html="diff.html")
    with visit(browser, "diff.html") as page:
        assert_whole(page, ["Throughput against latency", "Figures"], "At CONC 1, output went")


def test_a_failed_benchmark_opens_with_the_cause(browser):
    result = kernscope.benchmark(benchmark_config=serving.config({"startup": "die"}))
    with visit(browser, page_of(result.workspace_dir)) as page:
        assert_whole(page, ["Errors"], "the model does not fit")


def test_a_diff_shows_both_sides(browser):
    sides = [
        trace_of([("kernel", "gemm", 2000 * n, us) for n in range(20)], f"{us}.json")
        for us in (500, 1000)
    ]
    assert main(["diff", *sides, "--fail-above", "5%", "--html", "page.html"]) == 1
    with visit(browser, "page.html") as page:
        assert_whole(page, ["Time", "Largest changes", "Gate"], "from 10.00 ms to 20.00 ms")
        a, b = (
            bar.bounding_box() for bar in section(page, "Largest changes").locator(".bar i").all()
        )
        assert b["width"] == pytest.approx(2 * a["width"], abs=1)
    for pair, title in (((COMPARED, COMPARED), "Kernels"), ((KNOWN, KNOWN), "Metrics")):
        assert main(["report", "-p", str(pair[0]), "-p", str(pair[1]), "--html", "page.html"]) == 0
        with visit(browser, "page.html") as page:
            assert_whole(page, [title], "")


def _marked_trace():
    return trace_of(
        [
            ("python_function", MARKUP, 0, 900),
            ("user_annotation", MARKUP, 1, 800),
            ("cpu_op", MARKUP, 2, 700, {"Input Dims": [[2]], "Input type": [MARKUP]}),
            ("cuda_runtime", "cudaLaunchKernel", 10, 5, {"correlation": 1}),
            ("kernel", MARKUP, 20, 100, {"correlation": 1}),
        ],
        "<i>.json",
    )


def _marked_profile():
    known = stored.read(KNOWN)
    stored.write(
        structs.replace(known, names=tuple(f"{MARKUP}{n}" for n in known.names)), Path("w")
    )
    return "w"


def _marked_comparison():
    text = (COMPARED / "compare_report.json").read_text()
    for name in ("fused", "tiled", "softmax_rows", "NVIDIA"):
        text = text.replace(name, json.dumps(MARKUP)[1:-1])
    return write("c.json", text)


@pytest.mark.parametrize("made", [_marked_trace, _marked_profile, _marked_comparison])
@pytest.mark.parametrize("is_diff", [False, True])
def test_a_kernel_named_with_html_stays_text(browser, made, is_diff):
    path = made()
    assert main([*(["diff", path] if is_diff else ["report"]), path, "--html", "page.html"]) == 0
    assert "<img" not in Path("page.html").read_text()
    with visit(browser, "page.html") as page:
        for summary in page.locator("td summary").all()[:2]:
            summary.click()
            summary.hover()
        assert "<img src=x onerror=alert(1)>" in every_tab(page)
        assert page.locator("img, #planted, body script:not(#document)").count() == 1  # its own


def test_without_scripts_a_page_still_gives_its_summary(browser):
    page = browser.new_page(java_script_enabled=False)
    page.goto(Path(page_of(saved("w"))).absolute().as_uri())
    assert "gemm takes 80 % of the time" in page.locator("body").inner_text()
    page.close()
