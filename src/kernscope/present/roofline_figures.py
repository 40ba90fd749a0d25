"""The figures of a roofline. Importing this module imports matplotlib."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from msgspec import structs

from kernscope.analysis.counters.catalog import spec_title
from kernscope.analysis.kernel_names import short_name
from kernscope.model.profile import MemoryLevel, ProfileResult, Roof, RooflinePoint, Roofs

_COLOURS: dict[MemoryLevel, str] = {"hbm": "#D55E00", "l2": "#0072B2", "l1": "#009E73"}
_MARKERS = "osD^vP*X<>"
_INK, _FAINT = "#333333", "#999999"
# In inches: the page's width, the plot's box, the room above it and under it, and a row of text.
_WIDTH, _LEFT, _PLOT_WIDTH, _PLOT_HEIGHT, _ABOVE, _UNDER, _ROW = 11.5, 1.1, 7.2, 5.2, 0.6, 1.1, 0.2
_CROWDED = 0.14
_NAME_WIDTH, _LEGEND_WIDTH, _LEGEND_LINES = 70, 125, 8


def plot(result: ProfileResult, *, low_precision: bool, own_markers: bool) -> Figure:
    """The roofs of the types of one precision, and the kernels that work mostly in those."""
    roofs = result.roofs or Roofs()
    ceilings = {
        spec: roof
        for spec, roof in roofs.gflops.items()
        if _is_low(spec) == low_precision and _drawable(roof.value)
    }
    slopes = {
        level: roofs.gbps[level]
        for level in _COLOURS
        if level in roofs.gbps and _drawable(roofs.gbps[level].value)
    }
    marked = _marked(result)
    own = [(p, m if own_markers else "o") for p, m in marked if _is_low(p.spec) == low_precision]
    points = [point for point, _ in own]
    notes = [] if ceilings else ["No compute roof is known for these types."]
    if elsewhere := [str(p.index) for p, _ in marked if _is_low(p.spec) != low_precision]:
        notes.append(f"Kernels on the other plot, by their main type: {', '.join(elsewhere)}.")
    if not marked:
        notes.append("No kernel is shown: none has both counted operations and counted bytes.")

    under = _UNDER + _ROW * (len(own) + len(notes) + 1)
    height = _ABOVE + _PLOT_HEIGHT + under
    figure = Figure(figsize=(_WIDTH, height))
    box = _LEFT / _WIDTH, under / height, _PLOT_WIDTH / _WIDTH, _PLOT_HEIGHT / height
    axes = figure.add_axes(box, xscale="log", yscale="log")
    types = "low precisions" if low_precision else "FP32 and FP64"
    title = f"Roofline of {_printable(result.gpu.name)[:60]}: {types}"
    axes.set_title(title, loc="left", fontsize=13, pad=10)
    axes.set_xlabel("Arithmetic intensity (operations a byte)")
    axes.set_ylabel(f"Throughput (GFLOP/s{'; GOP/s for integers' * low_precision})")
    _frame(axes, ceilings, slopes, points)
    _draw_slopes(axes, ceilings, slopes)
    _draw_ceilings(axes, ceilings, slopes)
    _number_points(axes, points)
    y = under - _UNDER
    for point, marker in own:
        _draw_point(axes, point, marker)
        name = _printable(short_name(point.name, _NAME_WIDTH))
        _row(figure, y, f"{point.index:<3}{name:<{_NAME_WIDTH}}  {_work(point)}", marker)
        y -= _ROW
    for note in notes:
        _row(figure, y, note)
        y -= _ROW
    return figure


def legend(result: ProfileResult) -> Figure:
    """Each kernel's marker, number and whole name."""
    rows: list[tuple[str, str | None]] = []
    for point, marker in _marked(result):
        name = _printable(point.name[: 2 * _LEGEND_WIDTH * _LEGEND_LINES])
        lines = textwrap.wrap(name, _LEGEND_WIDTH, max_lines=_LEGEND_LINES, placeholder=" …")
        first, *others = lines or [""]
        rows += [(f"{point.index:<3}{first}", marker), *((f"   {line}", None) for line in others)]
    rows = rows or [("No kernel is on the roofline.", None)]
    height = _ABOVE + _ROW * (len(rows) + 2)
    figure = Figure(figsize=(_WIDTH, height))
    figure.text(_LEFT / _WIDTH, 1 - 0.4 / height, "Kernels of the roofline", fontsize=13)
    for number, (text, symbol) in enumerate(rows, 1):
        _row(figure, height - _ABOVE - _ROW * number, text, symbol)
    return figure


def _marked(result: ProfileResult) -> list[tuple[RooflinePoint, str]]:
    """The costliest kernels that have a place on logarithmic axes, each with its marker."""
    points = []
    for point in sorted(result.roofline, key=lambda point: point.index):
        places = {k: x for k, x in point.intensity.items() if k in _COLOURS and _drawable(x)}
        if places and _drawable(point.gflops):
            points.append(structs.replace(point, intensity=places))
    return list(zip(points, _MARKERS, strict=False))


def _frame(
    axes: Axes,
    ceilings: Mapping[str, Roof],
    slopes: Mapping[MemoryLevel, Roof],
    points: Sequence[RooflinePoint],
) -> None:
    """Limits that hold every point and every ridge."""
    xs = [x for point in points for x in point.intensity.values()]
    xs += [top.value / slope.value for top in ceilings.values() for slope in slopes.values()]
    left, right = min([0.1, *(x / 3 for x in xs)]), max([100, *(x * 4 for x in xs)])
    ys = [point.gflops for point in points] + [roof.value for roof in ceilings.values()]
    ends = [left] if ceilings else [left, right]
    ys += [roof.value * x for roof in slopes.values() for x in ends]
    axes.set_xlim(left, right)
    axes.set_ylim(min(ys, default=10) / 2, max(ys, default=1e4) * 2.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(numticks=12))
        axis.set_major_formatter(FuncFormatter(lambda value, _: _number(value)))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#E6E6E6", linewidth=0.6)
    axes.set_axisbelow(True)


def _draw_slopes(
    axes: Axes, ceilings: Mapping[str, Roof], slopes: Mapping[MemoryLevel, Roof]
) -> None:
    left, right = axes.get_xlim()
    top = max((roof.value for roof in ceilings.values()), default=math.inf)
    keys = []
    for level, colour in _COLOURS.items():
        label = "no roof is known"
        if roof := slopes.get(level):
            label = f"{_number(roof.value)} GB/s ({roof.basis})"
            xs = [left, min(right, top / roof.value)]
            axes.plot(xs, [x * roof.value for x in xs], color=colour, linewidth=1.8)
        label = f"{level.upper()}: {label}"
        keys.append(Line2D([], [], color=colour, marker="o", lw=1.8 * bool(roof), label=label))
    axes.legend(
        handles=keys, loc="upper left", bbox_to_anchor=(-0.01, -0.1), ncols=3, frameon=False
    )


def _draw_ceilings(
    axes: Axes, ceilings: Mapping[str, Roof], slopes: Mapping[MemoryLevel, Roof]
) -> None:
    """The labels stand beside the plot, each pushed down until it clears the one above."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    fastest = max((roof.value for roof in slopes.values()), default=math.inf)
    place = math.inf
    for spec, roof in sorted(ceilings.items(), key=lambda item: -item[1].value):
        dashes = "-" if spec.startswith("matrix") else "--"
        start = max(left, roof.value / fastest)
        axes.plot([start, right], [roof.value] * 2, dashes, color=_INK, linewidth=1.1)
        level = math.log(roof.value / bottom) / math.log(top / bottom)
        place = min(level, place - _ROW / _PLOT_HEIGHT)
        axes.annotate(
            f"{spec_title(spec)}: {_rate(roof.value, spec)} ({roof.basis})",
            (1, level),
            (1.03, place),
            xycoords="axes fraction",
            va="center",
            arrowprops={"arrowstyle": "-", "color": _FAINT, "relpos": (0, 0.5), "shrinkB": 0},
        )


def _draw_point(axes: Axes, point: RooflinePoint, marker: str) -> None:
    xs = point.intensity.values()
    axes.plot([min(xs), max(xs)], [point.gflops] * 2, color=_FAINT, linewidth=0.7)
    # Each is smaller than the last, so that all show where the intensities are equal.
    for (level, colour), size in zip(_COLOURS.items(), itertools.count(11, -2.5)):
        if x := point.intensity.get(level):
            axes.plot(x, point.gflops, marker, color=colour, ms=size, mec="white", mew=0.5)


def _number_points(axes: Axes, points: Sequence[RooflinePoint]) -> None:
    """Kernels that lie too close for a number each share one label."""
    labels: dict[tuple[float, float], list[str]] = {}
    for point in points:
        here = max(point.intensity.values()), point.gflops
        apart = {at: math.dist(*axes.transData.transform([at, here])) for at in labels}
        near = (at for at, pixels in apart.items() if pixels < _CROWDED * axes.figure.dpi)
        labels.setdefault(next(near, here), []).append(str(point.index))
    for at, numbers in labels.items():
        axes.annotate(", ".join(numbers), at, (9, -4), textcoords="offset points", weight="bold")


def _row(figure: Figure, inches: float, text: str, marker: str | None = None) -> None:
    y = inches / figure.get_figheight()
    figure.text((_LEFT + 0.25) / _WIDTH, y, text, va="center", family="monospace", fontsize=8.5)
    if marker:
        figure.add_artist(Line2D([(_LEFT + 0.08) / _WIDTH], [y], marker=marker, color=_INK))


def _work(point: RooflinePoint) -> str:
    return f"{_rate(point.gflops, point.spec):>15}, mostly {spec_title(point.spec)}"


def _is_low(spec: str) -> bool:
    return not spec.endswith(("32", "64"))


def _drawable(value: float) -> bool:
    return 1e-30 < value < 1e30


def _rate(gflops: float, spec: str) -> str:
    unit = "OP/s" if "int" in spec else "FLOP/s"
    return f"{_number(gflops / 1e3)} T{unit}" if gflops >= 1e3 else f"{_number(gflops)} G{unit}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
