"""The throughput-latency curve of a sweep. Importing this module imports matplotlib."""

from matplotlib.figure import Figure

from kernscope.model.benchmark import BenchmarkResult
from kernscope.present.benchmark import CURVES, curve, load_words, sound_points
from kernscope.present.plotting import encoded, house_style

_LINES = {"median": ("#0072B2", "o-"), "p99": ("#D55E00", "s--")}


def png(result: BenchmarkResult) -> bytes | None:
    """Only the loads in which nothing failed are drawn."""
    points = sound_points(result)
    if len(points) < 2:
        return None
    with house_style():
        figure = Figure(figsize=(10, 4.4), layout="constrained")
        figure.suptitle(f"{result.model}: {load_words(result.load)}")
        for number, (name, title) in enumerate(CURVES.items(), start=1):
            axes = figure.add_subplot(1, len(CURVES), number)
            for statistic, (colour, form) in _LINES.items():
                marks = list(curve(points, name, statistic))
                axes.plot(
                    [m[0] for m in marks],
                    [m[1] for m in marks],
                    form,
                    color=colour,
                    label=statistic,
                )
                for ms, tokens, concurrency in marks if statistic == "median" else ():
                    axes.annotate(
                        str(concurrency),
                        (ms, tokens),
                        (-6, 4),
                        textcoords="offset points",
                        ha="right",
                    )
            axes.update_datalim([(0, 0)])
            axes.margins(0.08)
            axes.set(xlabel=title, ylabel="Output tokens a second", xlim=(0, None), ylim=(0, None))
            axes.grid(alpha=0.3)
            axes.legend(title="Numbers: requests in flight", loc="lower right")
        return encoded(figure, "png")
