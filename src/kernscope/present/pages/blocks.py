"""What a page is made of. All words are plain text, and `assets/` has a function for each block.

A `colour` is the name of one in page.css.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from kernscope.present.cells import Tone
from kernscope.present.sections import Table

# The most rows in a page's table.
ROWS = 2000


class _Block(Struct, tag=True, omit_defaults=True):
    pass


class Note(_Block):
    """Sentences that stand out."""

    title: str
    lines: Sequence[str] = ()
    tone: Tone = "quiet"


class Facts(_Block):
    pairs: Sequence[tuple[str, str]]


class Piece(Struct, array_like=True):
    value: float
    colour: str
    tip: str = ""


class Bar(Struct, array_like=True):
    label: str
    pieces: Sequence[Piece]
    words: str


class Bars(_Block):
    """A bar's pieces follow each other, or with `paired`, lie one under another.

    The longest fills the width, unless that stands for `full`.
    """

    title: str
    bars: Sequence[Bar]
    legend: dict[str, str] = {}
    full: float | None = None
    paired: bool = False


class Interval(Struct, array_like=True):
    label: str
    estimate: float
    low: float | None
    high: float | None
    words: str
    tone: Tone | None


class Intervals(_Block):
    """Ratios, on a logarithmic axis with a line at 1. `sides` name its two halves."""

    title: str
    rows: Sequence[Interval]
    sides: tuple[str, str]


class Histogram(Struct, array_like=True):
    label: str
    counts: Sequence[int]
    marks: dict[str, float]
    words: str
    colour: str


class Histograms(_Block):
    """Times, in bins of equal ratio from `low_us` to `high_us`."""

    rows: Sequence[Histogram]
    low_us: float
    high_us: float


class Point(Struct, omit_defaults=True):
    """`size` runs from 0 to 1."""

    x: float
    y: float
    label: str = ""
    tip: str = ""
    pick: int | None = None
    size: float = 0


class Curve(Struct, omit_defaults=True):
    """A "roof" bears its name, and has no markers; "dots" have no line."""

    name: str
    colour: str
    points: Sequence[Point]
    form: Literal["line", "dashed", "dots", "roof"]


class Plot(_Block):
    x: str
    y: str
    curves: Sequence[Curve]
    logarithmic: bool = False


class Map(_Block):
    """`cells` are an ErrorMap's. `down` and `across` are the edges of its cells."""

    cells: Sequence[str]
    down: Sequence[int]
    across: Sequence[int]
    down_name: str
    across_name: str
    worst: tuple[int, int]


class Stop(Struct, array_like=True):
    """A place that data passes, and the link that leads to it, whose `weight` is from 0 to 1."""

    name: str
    lines: Sequence[str] = ()
    link: Sequence[str] = ()
    weight: float | None = None


class Flow(_Block):
    title: str
    stops: Sequence[Stop]


class FlameGraph(_Block):
    """`rows` are as `Flame.rows` gives them."""

    rows: Sequence[tuple[int, str, float]]


class Lanes(_Block):
    """`packed` is gzipped JSON in base 64, as `timeline.py` makes it."""

    packed: str
    legend: dict[str, str]


class Tab(Struct, omit_defaults=True):
    label: str
    blocks: "Sequence[Block]"
    pick: int | None = None


class Tabs(_Block):
    tabs: Sequence[Tab]
    title: str = ""


class Columns(_Block):
    """Side by side, where there is room."""

    columns: "Sequence[Sequence[Block]]"


# A string is a remark.
Block: TypeAlias = str | Table | _Block


class Section(Struct):
    title: str
    blocks: Sequence[Block]


class Tile(Struct, array_like=True):
    label: str
    figure: str
    remark: str = ""


class Document(Struct, kw_only=True):
    """It opens with its `conclusion`, the first sentence largest. Markdown has the `digest` too.

    `passed` is whether its command exited 0, where that judged anything.
    """

    kind: str
    title: str
    conclusion: Sequence[str]
    passed: bool | None = None
    tiles: Sequence[Tile] = ()
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    digest: Sequence[Table | str] = ()


def sections(named: Mapping[str, Iterable[Block]]) -> list[Section]:
    """Those that have anything to show."""
    found = (Section(title, filled(blocks)) for title, blocks in named.items())
    return [section for section in found if section.blocks]


def filled(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if _has_content(block)]


def tabs(named: Iterable[tuple[str, Iterable[Block]]], title: str = "") -> list[Block]:
    """One alone needs no tab."""
    found = [tab for label, blocks in named if (tab := Tab(label, filled(blocks))).blocks]
    return [Tabs(found, title)] if len(found) > 1 else [b for tab in found for b in tab.blocks]


def beside(*columns: Iterable[Block]) -> list[Block]:
    found = [blocks for blocks in map(filled, columns) if blocks]
    return [Columns(found)] if len(found) > 1 else [b for blocks in found for b in blocks]


def facts(pairs: Mapping[str, object]) -> Facts:
    """Those that are known."""
    return Facts([(name, str(value)) for name, value in pairs.items() if value not in (None, "")])


def _has_content(block: Block) -> bool:
    for name in ("columns", "bars", "rows", "pairs", "curves", "stops"):
        if hasattr(block, name):
            return bool(getattr(block, name))
    return bool(block)
