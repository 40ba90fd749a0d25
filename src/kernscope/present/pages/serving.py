"""The page of a serving benchmark."""

from collections.abc import Iterator, Mapping, Sequence

from kernscope.analysis.pictures import Pictures
from kernscope.analysis.serving import figures
from kernscope.model.benchmark import BenchmarkResult, LoadPoint
from kernscope.model.requests import Request
from kernscope.model.trace_report import TraceReport
from kernscope.present import benchmark
from kernscope.present.benchmark import CURVES, LATENCIES, milliseconds, rate
from kernscope.present.pages import trace
from kernscope.present.pages.blocks import (
    Block,
    Curve,
    Document,
    Note,
    Plot,
    Point,
    Section,
    Tile,
    beside,
    facts,
    sections,
    tabs,
)
from kernscope.present.pages.distributions import Times, histograms
from kernscope.present.text import duration

THROUGHPUT = "Output throughput (tokens/s)"


def of_benchmark(
    result: BenchmarkResult,
    requests: Mapping[int, Sequence[Request]],
    report: TraceReport | None,
    pictures: Pictures,
) -> Document:
    """`requests` are by concurrency, and `report` is of the profiled run, if that was read."""
    summary = report.summary if report else result.trace_summary
    where = "" if report else ", on the first rank"
    best = benchmark.headline(result)
    failures = [f"Failed: {_brief(error)}" for error in result.errors if error]
    said = (
        benchmark.sentences(best, best.throughput, result.load) if best and best.throughput else ()
    )
    sweep = [benchmark.sweep_table(result)] * (len(result.points) > 1)
    latency = [benchmark.latency_table(best.latency)] if best and best.latency else []
    about = {
        "Requests": benchmark.load_words(result.load),
        "Server": result.url,
        "Start-up": duration(result.startup_seconds * 1e6) if result.startup_seconds else None,
        "Versions": ", ".join(f"{name} {version}" for name, version in result.versions.items()),
        "Run": result.timestamp,
    }
    profiled: list[Block] = [Note(f"Profiled afterwards{where}", summary)]
    if not report:
        profiled.append(benchmark.kernel_table(result))
    own = sections(
        {
            "Throughput against latency": [*_curves(result), *sweep],
            "Latency": _latencies(result, requests),
            "Errors": [Note(*_split(error), "bad") for error in result.errors],
            "Profile": profiled if summary else (),
        }
    )
    return Document(
        kind="Serving benchmark",
        title=benchmark.title_of(result),
        conclusion=[*failures, *(f"{line}." for line in said)] or ["No load was measured."],
        passed=result.success,
        tiles=list(_tiles(best)) if best else [],
        warnings=list(dict.fromkeys([*result.warnings, *(report.warnings if report else ())])),
        sections=[
            *own,
            *(trace.sections_of(report, pictures) if report else ()),
            Section("About", [facts(about)]),
        ],
        digest=[*latency, *sweep],
    )


def _brief(error: str) -> str:
    """Where a log follows, its last line is likeliest to give the cause."""
    first, log = _split(error.strip())
    return " ".join([first, *(line.strip() for line in log[-1:])])


def _split(error: str) -> tuple[str, list[str]]:
    first, *log = error.split("\n")
    return first, log


def _tiles(best: LoadPoint) -> Iterator[Tile]:
    if best.throughput and best.latency:
        flying = f"at CONC {best.concurrency}"
        yield Tile("Output", f"{rate(best.throughput.output_throughput)} tokens/s", flying)
        for name in ("ttft", "tpot", "e2el"):
            if (found := getattr(best.latency, name)).samples:
                yield Tile(
                    f"Median {name.upper()}",
                    milliseconds(found.median_ms),
                    f"p99 {milliseconds(found.p99_ms)}",
                )


def _curves(result: BenchmarkResult) -> list[Block]:
    points = benchmark.sound_points(result)
    if len(points) < 2:
        alone = "One load is one point; a list such as --concurrency 1,8,64 draws the curve."
        return [alone] * (len(result.points) == 1)

    def marks(name: str, statistic: str) -> Iterator[Point]:
        for ms, tokens, concurrency in benchmark.curve(points, name, statistic):
            tip = f"CONC {concurrency}\n{rate(tokens)} tokens/s\n{statistic} {milliseconds(ms)}"
            yield Point(ms, tokens, str(concurrency) * (statistic == "median"), tip)

    def plot(name: str, title: str) -> Plot:
        curves = [
            Curve("median", "blue", list(marks(name, "median")), "line"),
            Curve("p99", "orange", list(marks(name, "p99")), "dashed"),
        ]
        return Plot(title, THROUGHPUT, [curve for curve in curves if curve.points])

    some = " Loads in which a request failed are left out." * (len(points) < len(result.points))
    plots = beside(*([plot(name, title)] for name, title in CURVES.items()))
    return [*plots, f"Numbers are the concurrency, CONC.{some}"]


def _latencies(
    result: BenchmarkResult, requests: Mapping[int, Sequence[Request]]
) -> Iterator[Block]:
    measured = [point for point in result.points if point.latency]
    seconds = {key: figures.samples_of(own) for key, own in requests.items()}

    def rows(name: str) -> Iterator[Times]:
        for point in measured:
            found = getattr(point.latency, name)
            if found.samples and point.concurrency in seconds:
                marks = {"median": found.median_ms * 1e3, "p99": found.p99_ms * 1e3}
                us = seconds[point.concurrency][name] * 1e6
                times = " · ".join(f"{mark} {duration(at)}" for mark, at in marks.items())
                words = f"{times} · n = {len(us):,}"
                yield Times(f"CONC {point.concurrency}", us, marks, words, "blue")

    yield from (
        drawn := tabs((title, [histograms(list(rows(name)))]) for name, title in LATENCIES.items())
    )
    if measured:
        absent = "Distributions need the workspace's requests.jsonl beside the report."
        yield "Lines mark the median and, dashed, the 99th percentile." if drawn else absent
    tables: Iterator[tuple[str, list[Block]]] = (
        (f"CONC {p.concurrency}", [benchmark.latency_table(p.latency), benchmark.on_intervals(p)])
        for p in sorted(measured, key=lambda point: point.concurrency != result.concurrency)
        if p.latency
    )
    yield from tabs(tables)
