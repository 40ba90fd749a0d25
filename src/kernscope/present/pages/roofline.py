"""A profile's roofline, with a plot for each level of memory."""

from collections.abc import Iterator, Mapping

from kernscope.model.profile import MemoryLevel, ProfileResult, RooflinePoint, Roofs
from kernscope.present.pages.blocks import Block, Curve, Plot, Point, tabs
from kernscope.present.profile import LEVELS, roof_name
from kernscope.present.profile_page import figure
from kernscope.present.text import percent

_COLOURS = ("blue", "orange", "teal", "violet", "pink", "green")
_LEVELS: tuple[MemoryLevel, ...] = ("hbm", "l2", "l1")


def blocks_of(result: ProfileResult, names: Mapping[int, str]) -> list[Block]:
    plots = tabs(
        ((LEVELS[level], _plot(result, names, level)) for level in _LEVELS), "Bytes counted at"
    )
    if not plots:
        return []
    off = len({kernel.index for kernel in result.kernels}) - len(result.roofline)
    return [
        *plots,
        "A dot is a kernel, sized by its time and coloured as the roof of most of its arithmetic. "
        "Pick one to see its diagnosis and counters."
        + f" {off:,} more have no counted arithmetic, or take too little time."
        * (off > 0),
    ]


def _plot(result: ProfileResult, names: Mapping[int, str], level: MemoryLevel) -> Iterator[Block]:
    points = [p for p in result.roofline if p.gflops > 0 and p.intensity.get(level, 0) > 0]
    if not points:
        return
    roofs = result.roofs or Roofs()
    specs = list(dict.fromkeys(point.spec for point in result.roofline))
    colours = {spec: _COLOURS[place % len(_COLOURS)] for place, spec in enumerate(specs)}
    ceilings = {s: roof for s in specs if (roof := roofs.gflops.get(s)) and roof.value > 0}
    slope = roof if (roof := roofs.gbps.get(level)) and roof.value > 0 else None
    xs = [point.intensity[level] for point in points]
    xs += [roof.value / slope.value for roof in ceilings.values() if slope]
    left, right = min(xs) / 5, max(xs) * 3
    curves = []
    if slope:
        ridge = max((roof.value / slope.value for roof in ceilings.values()), default=right)
        name = f"{LEVELS[level]}: {figure(slope.value)} GB/s ({slope.basis})"
        curves.append(
            Curve(name, "ink", [Point(x, x * slope.value) for x in (left, ridge)], "roof")
        )
    for spec, roof in ceilings.items():
        name = f"{roof_name(spec)}, {roof.basis}\n{figure(roof.value)} GFLOP/s"
        ends = (roof.value / slope.value if slope else left, right)
        curves.append(Curve(name, colours[spec], [Point(x, roof.value) for x in ends], "roof"))
    places = {kernel.index: place for place, kernel in reversed(list(enumerate(result.kernels)))}
    shares = {each.index: each.share for each in result.diagnoses}

    def dot(point: RooflinePoint) -> Point:
        x, share = point.intensity[level], shares.get(point.index)
        tip = f"{names[point.index]}\n{figure(point.gflops)} GFLOP/s at {figure(x)} FLOP/byte"
        tip += f"\n{percent(share)} of the time" * (share is not None)
        return Point(x, point.gflops, str(point.index), tip, places.get(point.index), share or 0)

    for spec in specs:
        if own := [dot(point) for point in points if point.spec == spec]:
            curves.append(Curve(f"mostly {roof_name(spec)}", colours[spec], own, "dots"))
    x = f"Arithmetic intensity (FLOP per byte of {LEVELS[level]} traffic)"
    yield Plot(x, "Throughput (GFLOP/s)", curves, logarithmic=True)
    if not slope:
        yield f"The {LEVELS[level]}'s bandwidth is not known, so it has no slope."
