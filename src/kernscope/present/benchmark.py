"""A serving benchmark, and a dry run of one, as a terminal shows them."""

import shlex
from collections.abc import Iterator, Sequence

from rich.console import Console

from kernscope.model.benchmark import (
    BenchmarkPlan,
    BenchmarkResult,
    GpuMonitor,
    Intervals,
    Latency,
    LoadPoint,
    Throughput,
)
from kernscope.model.benchmark_config import Load
from kernscope.model.words import counted
from kernscope.present.cells import count, duration, number, percent
from kernscope.present.sections import Table, show, told_apart
from kernscope.present.text import plain
from kernscope.process.secrecy import HIDDEN

_KERNELS = 10
LATENCIES = {
    "ttft": "TTFT, to the first token",
    "tpot": "TPOT, for each later token",
    "itl": "ITL, between chunks",
    "e2el": "E2EL, to the last token",
}
# The latencies that throughput is drawn against.
CURVES = {
    "tpot": "Time for each later token, TPOT (ms)",
    "ttft": "Time to the first token, TTFT (ms)",
}
_PHASES = {
    "load": "The server",
    "profile": "The server to profile",
    "eager": "The eager server, if it is needed",
}


def load_words(load: Load) -> str:
    def tokens(length: int) -> str:
        return " to ".join(dict.fromkeys([f"{load.shortest(length):,}", f"{length:,}"]))

    rate = f", at {load.request_rate:g} a second" if load.request_rate else ""
    return f"{tokens(load.input_len)} tokens in and {tokens(load.output_len)} out{rate}"


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}" if value >= 100 else f"{value:.3g}"


def show_benchmark(console: Console, result: BenchmarkResult, with_warnings: bool = False) -> None:
    console.print(plain(title_of(result), "bold"))
    console.print(plain(f"Requests of {load_words(result.load)}"))
    if len(result.points) > 1:
        show(console, [sweep_table(result)])
    best = headline(result)
    if best and best.throughput and best.latency:
        first, *others = sentences(best, best.throughput, result.load)
        console.print()
        console.print(plain(first, "bold"))
        show(console, [*others, "", latency_table(best.latency), on_intervals(best)])
    _trace(console, result)
    console.print()
    for error in result.errors:
        first, *log = error.split("\n")
        console.print(plain(f"Failed: {first}", "red"))
        for line in log:
            console.print(plain(line))
    for warning in result.warnings if with_warnings else ():
        console.print(plain(f"Warning: {warning}"))
    if pid := result.server_left_running:
        console.print(f"The server stays up at {result.url}; `kill {pid}` stops it.")
    if result.place:
        console.print(plain(f"It ran {result.place}."))
    console.print(plain(f"Workspace: {result.workspace_dir}"))


def show_plan(console: Console, plan: BenchmarkPlan) -> None:
    """What it prints can be pasted into a shell."""
    for place, step in enumerate(plan.steps, start=1):
        console.print(plain(f"# {place}. {step}"))
    for launch in plan.launches:
        console.print()
        console.print(plain(f"# {_PHASES[launch.phase]}", "bold"))
        secret = [name for name, value in launch.env.items() if HIDDEN in value]
        if secret:
            console.print(plain(f"# It also gets {', '.join(secret)}, not shown here."))
        settings = [f"{n}={shlex.quote(v)}" for n, v in launch.env.items() if n not in secret]
        for line in settings:
            console.print(plain(f"{line} \\"))
        console.print(plain(shlex.join(launch.command)))


def headline(result: BenchmarkResult) -> LoadPoint | None:
    return next((p for p in result.points if p.concurrency == result.concurrency), None)


def curve(
    points: Sequence[LoadPoint], latency: str, statistic: str
) -> Iterator[tuple[float, float, int]]:
    """Each load's latency in milliseconds, its output throughput, and its concurrency."""
    for point in points:
        ms = getattr(getattr(point.latency, latency, None), f"{statistic}_ms", None)
        if point.throughput and ms is not None:
            yield ms, point.throughput.output_throughput, point.concurrency


def sound_points(result: BenchmarkResult) -> list[LoadPoint]:
    return sorted((p for p in result.points if p.is_sound), key=lambda point: point.concurrency)


def title_of(result: BenchmarkResult) -> str:
    name = "The server" if result.framework == "custom" else result.framework
    version = f" {result.versions['server']}" if "server" in result.versions else ""
    label = f", labelled {result.precision}" if result.precision else ""
    gpus = len(result.devices)
    where = (
        f"on {f'{gpus} × ' * (gpus > 1)}{result.devices[0].name}" if gpus else f"at {result.url}"
    )
    return f"{name}{version} {where}{f', serving {result.model}' * bool(result.model)}{label}"


def _spread(value: float | None, intervals: Intervals, name: str) -> str:
    """The farther end of the interval."""
    if not value or name not in intervals:
        return ""
    return f" ±{percent(max(abs(end / value - 1) for end in intervals[name]))}".replace(" %", "%")


def milliseconds(value: float | None) -> str:
    return duration(None if value is None else value * 1e3)


def sentences(point: LoadPoint, rates: Throughput, load: Load) -> Iterator[str]:
    def of(name: str) -> str:
        return rate(getattr(rates, name)) + _spread(getattr(rates, name), rates.intervals, name)

    cut_off = "" if point.finished else ", before the load was cut off"
    flying = f"{'up to ' * bool(load.request_rate)}{point.most_in_flight} in flight"
    said = f"{of('output_throughput')} output tokens a second, with {flying}"
    yield said + cut_off
    yield (
        f"{rates.completed_requests:,} of {point.num_prompts:,} requests in "
        f"{duration(rates.duration_seconds * 1e6)}: {of('request_throughput')} requests and "
        f"{of('total_token_throughput')} tokens in all, a second"
    )
    if rates.request_goodput is not None:
        limits = ", ".join(f"{name.upper()} {ms:g} ms" for name, ms in load.goodput.items())
        share = percent(rates.request_goodput / rates.request_throughput)
        yield f"Goodput: {of('request_goodput')} requests a second; {share} met {limits}"
    if point.gpu_monitor:
        yield f"A GPU under load: {', '.join(_sensors(point.gpu_monitor))}"


def latency_table(latency: Latency) -> Table:
    rows = (
        [
            title,
            *(
                milliseconds(getattr(figures, name))
                + _spread(getattr(figures, name), figures.intervals, name)
                for name in ("mean_ms", "median_ms", "p99_ms", "std_ms")
            ),
        ]
        for key, title in LATENCIES.items()
        for figures in [getattr(latency, key)]
    )
    return Table("", ["Latency"], ["Mean", "Median", "p99", "Std"], rows, spare=["Std"])


def on_intervals(point: LoadPoint) -> str:
    if point.throughput and point.throughput.intervals:
        return "± gives a 95 % interval, where there were enough samples for one."
    return f"Intervals need {3 * point.most_in_flight} requests or more."


def _sensors(monitor: GpuMonitor) -> Iterator[str]:
    for reading, unit in (
        (monitor.power_watts, "W"),
        (monitor.temperature_c, "°C"),
        (monitor.gpu_clock_mhz, "MHz"),
    ):
        if reading:
            ends = f" ({reading.min:,.0f} to {reading.max:,.0f})" * (reading.max - reading.min >= 1)
            yield f"{reading.avg:,.0f} {unit}{ends}"
    yield f"in {counted(monitor.sample_count, 'sample')}"


def sweep_table(result: BenchmarkResult) -> Table:
    def row(point: LoadPoint) -> list[str]:
        rates, latency = point.throughput, point.latency
        label = f"{point.concurrency}{'' if point.finished else ' (cut off)'}"
        failed = str(point.failed_requests or "")
        if not (rates and latency):
            return [label, *["-"] * 6, failed]
        spread = _spread(rates.output_throughput, rates.intervals, "output_throughput")
        return [
            label,
            number(rate(rates.output_throughput) + spread, rates.output_throughput),
            "-" if rates.request_goodput is None else rate(rates.request_goodput),
            milliseconds(latency.ttft.median_ms),
            milliseconds(latency.ttft.p99_ms),
            milliseconds(latency.tpot.median_ms),
            milliseconds(latency.e2el.median_ms),
            failed,
        ]

    figures = ["Output tokens/s", "Good requests/s", "TTFT", "TTFT p99", "TPOT", "E2EL", "Failed"]
    title = "Throughput against latency (medians)"
    return Table(title, ["CONC"], figures, map(row, result.points), spare=["TTFT p99"])


def _trace(console: Console, result: BenchmarkResult) -> None:
    if not result.kernel_summary:
        return
    console.print()
    console.print(plain("Profiled afterwards, on the first rank", "bold"))
    show(console, result.trace_summary)
    stages = result.tracelens_analysis.stage_results.values() if result.tracelens_analysis else ()
    rows = (
        [
            stage.stage,
            count(stage.steps),
            milliseconds(stage.time_ms),
            milliseconds(stage.time_ms / stage.steps),
        ]
        for stage in stages
    )
    if stages:
        show(console, ["", Table("", ["Stage"], ["Steps", "Time", "A step"], rows)])
    show(console, ["", kernel_table(result)])
    console.print(plain(f"For more: kernscope report {shlex.quote(result.workspace_dir)}"))


def kernel_table(result: BenchmarkResult) -> Table:
    top = result.kernel_summary[:_KERNELS]
    rows = (
        [name, count(kernel.calls), milliseconds(kernel.time_ms), percent(kernel.percent / 100)]
        for name, kernel in zip(told_apart(kernel.name for kernel in top), top, strict=True)
    )
    noun = "Operator" if result.trace_clock == "host" else "Kernel"
    return Table("", [noun], ["Calls", "Time", "Share"], rows)
