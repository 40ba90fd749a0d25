"""rocprof-sys's call trees: the `|`-ruled table of wall_clock-N.txt, and its JSON twin."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from kernscope.formats.traces import blocks
from kernscope.model.call_tree import CallKind, CallRow, callers
from kernscope.model.errors import UsageError

TITLE = "REAL-CLOCK TIMER (I.E. WALL-CLOCK TIMER)"
GPU_TITLE = "ROCM TRACER (ACTIVITY API)"
SAMPLE_TITLE = "CPU CLOCK TIME (VIA SAMPLING)"

_HEADINGS = "LABEL|COUNT|DEPTH|METRIC|UNITS|SUM|MEAN|MIN|MAX|VAR|STDDEV|% SELF"
_FIGURES = {"COUNT", "DEPTH", "SUM", "MEAN", "MIN", "MAX", "STDDEV", "% SELF"}
_LEAST_WIDTHS = (8, 6, 6, 8, 6, 8, 8, 8, 8, 8, 8, 6)
_WORDS = (0, 3, 4)
# A longer label pushes its own row out of line, and does not pad all the others.
_WIDEST_LABEL = 240
_METRICS: dict[CallKind, str] = {"gpu_work": "roctracer", "sample": "sampling_cpu_clock"}
_MICROSECONDS = {
    "psec": 1e-6,
    "nsec": 1e-3,
    "usec": 1.0,
    "msec": 1e3,
    "csec": 1e4,
    "dsec": 1e5,
    "sec": 1e6,
    "min": 6e7,
    "hr": 3.6e9,
}
_HEADER = re.compile(r"^[ \t]*\|[ \t]*LABEL[ \t]*\|.*\|", re.MULTILINE)
_JSON = re.compile(r'\s*\{\s*"[\w-]+"\s*:\s*\{\s*"(?:\w*wall_clock|roctracer)"\s*:\s*\{')
_LABEL = re.compile(r"\|?\s*(?:(\d{1,9})(?::\d+)?\|\s*)?(\d{0,9})(?::\d+)?>>> ?(?:( *)\|_)?(.*)")
_FILE = re.compile(r"(.*?)wall[-_]?clock(?:-[\w-]+)?\.(?:txt|json)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NUMBERED = re.compile(r"(.*-)(\d+)(\.\w+)")
_KINDS: dict[CallKind, re.Pattern[str]] = {
    "gpu_work": re.compile(r".*\.kd|MEMORY_COPY_\w+"),
    "gpu_call": re.compile(r"(?:__)?(?:hip|cuda|cu)[A-Z]\w+|hsa_\w+|aclrt\w+"),
    "mpi": re.compile(r"P?MPI_\w+"),
    "program": re.compile(r"start_thread"),
}


def text(rows: Sequence[CallRow], title: str = TITLE) -> str:
    digits = len(str(max((row.thread for row in rows), default=0)))
    lines = [_HEADINGS.split("|"), *(_cells(row, digits) for row in rows)]
    widths = [
        max(least, *(len(cell) for cell in cells if len(cell) <= _WIDEST_LABEL))
        for least, cells in zip(_LEAST_WIDTHS, zip(*lines, strict=True), strict=True)
    ]
    layout = " | ".join(f"{{:{'<' if n in _WORDS else '>'}{w}}}" for n, w in enumerate(widths))
    headings = " | ".join(f"{name:^{width}}" for name, width in zip(lines[0], widths, strict=True))
    rule = f"|-{'-' * len(headings)}-|"
    return "\n".join(
        [
            *(rule, f"| {title:^{len(headings)}} |", rule, f"| {headings} |"),
            f"|-{'-|-'.join('-' * width for width in widths)}-|",
            *(f"| {layout.format(*cells)} |" for cells in lines[1:]),
            rule + "\n",
        ]
    )


def _cells(row: CallRow, digits: int) -> list[str]:
    rank = "" if row.rank is None else f"|{row.rank}"
    branch = "  " * (row.depth - 1) + "|_" * bool(row.depth)
    name = " ".join(row.name.splitlines())
    times = (row.total_us, row.total_us / (row.calls or 1), row.min_us, row.max_us)
    std = row.std_us / 1e6
    return [
        f"{rank}|{row.thread:0{digits}}>>> {branch}{name}",
        *(str(row.calls), str(row.depth), _METRICS.get(row.kind, "wall_clock"), "sec"),
        *(f"{seconds:.6f}" for seconds in (*(us / 1e6 for us in times), std * std, std)),
        f"{100 * row.self_us / row.total_us if row.total_us else 100:.1f}",
    ]


def claims(path: Path) -> bool:
    """Whether it is such a file, by its content."""
    if not path.is_file():
        return False
    head = _decoded(blocks.head(path))
    return bool(_JSON.match(head) or (">>>" in head and _HEADER.search(head)))


def find(folder: Path) -> list[Path]:
    """One file for each process of one run: the folder's, or else its newest subfolder's.

    JSON is preferred, since its times are not rounded. Samples count where nothing else was timed.
    """
    runs = [each for each in folder.glob("*") if each.is_dir()]
    for run in (folder, *sorted(runs, key=lambda each: (each.stat().st_mtime, each), reverse=True)):
        timed: dict[str, Path] = {}
        sampled: dict[str, Path] = {}
        for path in sorted(run.glob("*wall*clock*")):
            if (match := _FILE.fullmatch(path.name)) and claims(path):
                (sampled if match[1].endswith("sampling_") else timed).setdefault(path.stem, path)
        if found := timed or sampled:
            return sorted(found.values(), key=lambda path: (len(path.stem), path))
    return []


def read(path: Path) -> list[CallRow]:
    """A figure that the file lacks is 0, but for self time, which the tree gives."""
    warnings: list[str] = []
    content = _decoded(b"".join(blocks.read(path, warnings)))
    rows = _of_json(path, content) if _JSON.match(content) else _of_table(path, content, warnings)
    if not rows:
        raise UsageError(f"{path} lists no calls; name a wall_clock file with rows in it")
    for warning in warnings:
        logging.getLogger(__name__).warning("%s: %s", path, warning)
    rank = _rank_in_name(path)
    return [
        structs.replace(row, self_us=own, rank=rank if row.rank is None else row.rank)
        for row, own in zip(rows, _self_times(rows), strict=True)
    ]


def _decoded(content: bytes) -> str:
    """A table may have been copied from a terminal or a web page."""
    return _COLOUR.sub("", content.decode(errors="replace")).replace("\xa0", " ")


def _rank_in_name(path: Path) -> int | None:
    """The number in a name is a rank or a process id, and only ranks start at 0."""
    match = _NUMBERED.fullmatch(path.name)
    return int(match[2]) if match and path.with_name(f"{match[1]}0{match[3]}").exists() else None


def _self_times(rows: list[CallRow]) -> list[float]:
    """Where it is not known (NaN), the total less that of the calls inside on the same thread."""
    inner = [0.0] * len(rows)
    for row, above in zip(rows, callers(rows), strict=True):
        if above >= 0 and row.kind != "gpu_work" and rows[above].thread == row.thread:
            inner[above] += row.total_us
    return [
        max(row.total_us - inside if math.isnan(row.self_us) else row.self_us, 0.0)
        for row, inside in zip(rows, inner, strict=True)
    ]


def _of_table(path: Path, content: str, warnings: list[str]) -> list[CallRow]:
    if not (header := _HEADER.search(content)):
        raise UsageError(f"{path} is not a wall_clock file: it has no heading LABEL")
    columns = [name.strip() for name in header[0].split("|")[2:-1]]
    if "UNITS" not in columns or not ("SUM" in columns or {"MEAN", "COUNT"} <= set(columns)):
        raise UsageError(
            f"{path} lacks the column {'SUM' if 'UNITS' in columns else 'UNITS'}; "
            "name the .json file beside it, or record again with that column"
        )
    rows = []
    lines = content.rstrip("\0 \t\r\n").split("\n")
    for number, line in enumerate(lines, 1):
        if ">>>" not in line:
            continue
        try:
            rows.append(_of_line(line, columns))
        except ValueError as error:
            if number < len(lines):
                raise UsageError(f"{path}, line {number}, is not a row of times: {error}") from None
    if ">>>" in lines[-1] or not any(line.strip().endswith("-|") for line in lines[-3:]):
        warnings.append("the table has no end, so the file may be cut short")
    return rows


def _of_line(line: str, columns: list[str]) -> CallRow:
    """Labels hold `|`, so cells count from the right. A mere parent's figures are dashes."""
    label, *parts = map(str.strip, line.strip()[1:].rsplit("|", len(columns) + 1))
    if len(parts) <= len(columns) or parts.pop() or ">>>" not in label:
        raise ValueError("it has too few columns")
    cells = dict(zip(columns, parts, strict=True))
    figures = {
        name: float(cell)
        for name, cell in cells.items()
        if name in _FIGURES and cell != "-" and (name == "SUM" or not cell.endswith("nan"))
    }
    scale = 0.0 if cells["UNITS"] == "-" else _scale(cells["UNITS"])
    total = figures.get("SUM", figures.get("MEAN", 0) * figures.get("COUNT", 0))
    mean = figures.get("MEAN")
    return _row(
        label,
        cells.get("METRIC", ""),
        depth=figures.get("DEPTH"),
        calls=figures.get("COUNT", total / mean if mean else 0),
        times=[scale * total, *(scale * figures.get(n, 0) for n in ("MIN", "MAX", "STDDEV"))],
        self_share=figures.get("% SELF", math.nan) / 100,
    )


def _scale(unit: str) -> float:
    if unit not in _MICROSECONDS:
        raise ValueError(f"'{unit}' is not one of {', '.join(_MICROSECONDS)}")
    return _MICROSECONDS[unit]


def _row(
    label: str,
    metric: str,
    *,
    depth: float | None,
    calls: float,
    times: list[float],
    self_share: float = math.nan,
) -> CallRow:
    if not (match := _LABEL.fullmatch(label)):
        raise ValueError("its label does not start as in '|0>>> '")
    rank, thread, indent, name = match.groups()
    if depth is None:
        depth = 0 if indent is None else len(indent) // 2 + 1
    if not all(0 <= figure < 2**63 for figure in (depth, calls, *times)):
        raise ValueError("a figure is negative or out of range")
    total, least, most, std = times
    return CallRow(
        name=name,
        kind=_kind(name, metric),
        rank=int(rank) if rank else None,
        thread=int(thread or 0),
        depth=int(depth),
        calls=round(calls),
        total_us=total,
        self_us=total * min(self_share, 1),
        min_us=least,
        max_us=most,
        std_us=std,
    )


def _kind(name: str, metric: str) -> CallKind:
    if metric.startswith("sampling"):
        return "sample"
    named = (kind for kind, pattern in _KINDS.items() if pattern.fullmatch(name))
    return next(named, "gpu_work" if metric == "roctracer" else "function")


class _Entry(Struct):
    laps: int
    repr_data: float


class _Stats(Struct):
    min: float = 0
    max: float = 0
    stddev: float = 0


class _Node(Struct):
    prefix: str
    entry: _Entry
    depth: int | None = None
    stats: _Stats = msgspec.field(default_factory=_Stats)


class _Rank(Struct):
    rank: int = 0
    graph: list[_Node] = []


class _Component(Struct):
    unit_repr: str
    ranks: list[_Rank]


def _of_json(path: Path, content: str) -> list[CallRow]:
    try:
        document = msgspec.json.decode(content, type=dict[str, dict[str, msgspec.Raw]])
        metric, raw = next(iter(next(iter(document.values())).items()))
        return list(_of_component(metric, msgspec.json.decode(raw, type=_Component)))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}; name the .txt file beside it") from None


def _of_component(metric: str, component: _Component) -> Iterator[CallRow]:
    scale = _scale(component.unit_repr)
    for each in component.ranks:
        for node in each.graph:
            stats = node.stats
            times = [scale * t for t in (node.entry.repr_data, stats.min, stats.max, stats.stddev)]
            row = _row(node.prefix, metric, depth=node.depth, calls=node.entry.laps, times=times)
            # A file of one rank calls it 0, whichever it is.
            yield structs.replace(row, rank=each.rank) if len(component.ranks) > 1 else row
