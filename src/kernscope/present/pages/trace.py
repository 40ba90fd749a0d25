"""The page of a trace, and of a traced program."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernscope.analysis.pictures import Pictures
from kernscope.analysis.traces.flames import Flame
from kernscope.analysis.traces.idle import summed
from kernscope.formats.traces.needs import SHORTEST_ASCEND_FRAME_US, SHORTEST_FRAME_US
from kernscope.model.gap_analysis import GapAnalysis
from kernscope.model.program import ProgramReport
from kernscope.model.trace_report import Breakdown, TraceReport, TraceStage, rank_count
from kernscope.model.words import counted
from kernscope.present import call_tree, gap_analysis, mpi, program, stacks, tracks
from kernscope.present import trace_tables as tables
from kernscope.present.cells import named
from kernscope.present.pages import counters, timeline
from kernscope.present.pages.blocks import (
    ROWS,
    Bar,
    Bars,
    Block,
    Document,
    FlameGraph,
    Piece,
    Section,
    Tab,
    Tabs,
    Tile,
    facts,
    sections,
    tabs,
)
from kernscope.present.sections import Table, cut
from kernscope.present.text import duration, percent
from kernscope.present.trace_summary import by_kind, has_operators

_IN_SIGHT = 64
_FLAME_PATHS, _STAGES, _STAGE_ROWS, _DIGEST_ROWS = 5000, 24, 100, 5
_BREAKDOWN = {
    "compute": ("compute_us", "blue"),
    "exposed communication": ("exposed_communication_us", "orange"),
    "exposed copies": ("exposed_copy_us", "yellow"),
    "idle": ("idle_us", "faint"),
}


def of_trace(report: TraceReport, pictures: Pictures) -> Document:
    about = {
        "Path": report.path,
        "Format": ", ".join(dict.fromkeys(row.format for row in report.ranks)),
        "Devices": ", ".join(dict.fromkeys(row.name for row in report.devices if row.name)),
        "Steps": report.steps or None,
        "Peak rates": ", ".join(peaks.name for peaks in report.peaks),
    }
    return Document(
        kind="Trace",
        title=Path(report.path).absolute().name,
        conclusion=report.summary,
        tiles=list(_tiles(report)),
        warnings=report.warnings,
        sections=[*sections_of(report, pictures), Section("About", [facts(about)])],
        digest=list(_digest(report)),
    )


def sections_of(report: TraceReport, pictures: Pictures) -> list[Section]:
    found = sections(
        {
            "Time": _time(report),
            "Timeline": timeline.blocks_of(pictures.overview),
            **_work(report, has_operators(report)),
            "Flame graph": _python_flames(pictures),
        }
    )
    return found + (counters.sections_of(report.counters) if report.counters else [])


def of_program(report: ProgramReport, pictures: Pictures) -> Document:
    device, sampled, said = report.device, report.stacks, report.summary
    has_calls = program.has_calls(report)
    calls = list(call_tree.function_parts(report.functions, ROWS)) if has_calls else []
    hottest = list(stacks.parts_of(sampled)) if sampled else []
    ranks = list(mpi.parts_of(report.mpi, ROWS, ROWS)) if report.mpi else []
    tiles = [Tile("Ran for", duration(report.duration_us))] * bool(report.duration_us)
    if report.mpi:
        tiles.append(Tile("Ranks", f"{len(report.mpi.ranks):,}", f"of {report.mpi.world_size:,}"))
    if sampled:
        tiles.append(Tile("CPU time", duration(sampled.cpu_us), counted(sampled.samples, "sample")))
    about = {
        "Command": shlex.join(report.command),
        "Exit status": report.exit_status,
        "Path": report.path,
        "Processes": len(report.processes) or None,
    }
    return Document(
        kind="Program",
        title=cut(shlex.join(report.command), 120) or Path(report.path).absolute().name,
        # After a clean run, what was found says more than how long it took.
        conclusion=said[1:] + said[:1] if report.exit_status == 0 else said,
        passed=False if report.exit_status else None,
        tiles=[*tiles, *(_tiles(device) if device else ())],
        warnings=report.warnings,
        sections=sections(
            {
                "Time": [_in_mpi(report), *(_time(device) if device else ())],
                "Timeline": timeline.blocks_of(pictures.overview),
                "Flame graph": _program_flames(report, pictures),
                "Functions": [*calls, *hottest],
                "MPI": ranks,
                **(_work(device, program.has_shapes(report)) if device else {}),
                "Sensors": tracks.parts_of(report.tracks),
                "About": [facts(about)],
            }
        ),
        digest=[*ranks[:1], *(calls or hottest)[:1], *(_digest(device) if device else ())],
    )


def of_gap_analysis(result: GapAnalysis) -> Document:
    table = gap_analysis.table_of(result)
    return Document(
        kind="Gap analysis",
        title=Path(result.output_dir).name,
        conclusion=[gap_analysis.heading(result)],
        warnings=result.warnings,
        sections=sections({"Kernels": [table]}),
        digest=[table],
    )


def _tiles(report: TraceReport) -> Iterator[Tile]:
    if report.devices:
        whole, count = summed(report.devices), len(report.devices)
        mean = f"mean of {count:,} devices" * (count > 1)
        yield Tile("Device span", duration(whole.span_us / count), mean or "first work to last")
        yield Tile("Busy", percent(whole.busy_us / (whole.span_us or 1)), mean or "of the span")
    else:
        yield Tile("On the CPU" if report.clock == "host" else "Kernels", duration(report.total_us))
    ranks = rank_count(report)
    if report.kernels:
        launches = f"{sum(row.calls for row in report.kernels):,}"
        over = f", on {ranks:,} ranks" * (ranks > 1)
        yield Tile("Launches", launches, f"of {counted(len(report.kernels), 'kernel')}{over}")
    if report.savable_us is not None:
        remark = f"in the {percent(report.modelled_share)} that is modelled"
        yield Tile(
            "Peak rates would save" + " a rank" * (ranks > 1),
            duration(report.savable_us / ranks),
            remark,
        )


def _digest(report: TraceReport) -> Iterator[Table]:
    yield tables.devices(report)
    yield tables.stages(report)
    yield tables.kernels("Kernels", report.kernels, _DIGEST_ROWS)
    if has_operators(report):
        yield tables.operators(report, "Operators by shape", report.operators, _DIGEST_ROWS)


def _time(report: TraceReport) -> Iterator[Block]:
    devices = [(tables.device_label(report, row.rank, row.device), row) for row in report.devices]
    stages = [(named(cut(s.name, 60), s.name), s.breakdown) for s in report.stages if s.breakdown]
    kinds = [
        Bar(name, [Piece(us, timeline.COLOURS[name])], f"{duration(us)} · {percent(share)}")
        for name, us in by_kind(report)
        if (share := us / (report.total_us or 1))
    ]
    summed_over = ", summed over the ranks" * (rank_count(report) > 1)
    yield _breakdowns("Each device", devices)
    yield _breakdowns(f"Each stage{summed_over}", stages)
    on_ranks = (
        (cut(s.name, 60), [_breakdowns("", [(f"rank {r}", own) for r, own in s.by_rank.items()])])
        for s in report.stages[:_STAGES]
        if len(s.by_rank) > 1
    )
    if each := [Tab(label, blocks) for label, blocks in on_ranks]:
        yield Tabs(each, "Each rank in the stage")
    yield Bars(f"Kinds of work{summed_over}", kinds)
    yield from tabs(
        [
            ("Devices", [tables.devices(report)]),
            ("Longest gaps", [_bare(tables.gaps(report, ROWS))]),
        ]
    )


def _breakdowns(title: str, rows: Sequence[tuple[str, Breakdown]]) -> Bars:
    if len(rows) > _IN_SIGHT:
        rows = sorted(rows, key=lambda item: -item[1].compute_us)
        title = f"{title or 'Each rank'}, the most compute first"
    bars = [
        _shares(
            label, {name: (getattr(row, f), colour) for name, (f, colour) in _BREAKDOWN.items()}
        )
        for label, row in rows[:ROWS]
    ]
    return Bars(title, bars, {name: colour for name, (_, colour) in _BREAKDOWN.items()})


def _shares(label: str, times: dict[str, tuple[float, str]]) -> Bar:
    whole = sum(us for us, _ in times.values())
    pieces = [
        Piece(us, colour, f"{name}: {duration(us)}, {percent(us / whole)}")
        for name, (us, colour) in times.items()
        if us > 0
    ]
    return Bar(label, pieces, duration(whole))


def _in_mpi(report: ProgramReport) -> Bars:
    legend = {"outside MPI": "slate", "in MPI, not waiting": "yellow", "waiting": "orange"}
    bars = []
    for row in report.mpi.ranks[:ROWS] if report.mpi else ():
        times = (row.outside_us, row.mpi_us - row.wait_us, row.wait_us)
        pieces = dict(zip(legend, zip(times, legend.values(), strict=True), strict=True))
        bars.append(_shares(f"rank {row.rank}", pieces))
    return Bars("Each rank", bars, legend)


def _work(report: TraceReport, with_operators: bool) -> dict[str, list[Block]]:
    ranks = rank_count(report)
    sums = f"Calls and totals are sums over the {ranks} ranks." * (ranks > 1)
    moves = {"Kernels": report.kernels, "Copies": report.copies, "Fills": report.fills}
    kernels = tabs(
        (name, [_bare(tables.kernels(name, rows, ROWS))]) for name, rows in moves.items()
    )
    operators: list[Block] = []
    if with_operators:
        table = tables.operators(report, "Operators by shape", report.operators, ROWS)
        operators = [_bare(table), f"{tables.savings(report)} {sums}"]

    def of_stage(stage: TraceStage) -> Iterator[Block]:
        yield tables.kernels("Kernels", stage.kernels, _STAGE_ROWS)
        if with_operators:
            yield tables.operators(report, "Operators", stage.operators, _STAGE_ROWS)

    several = report.stages[:_STAGES] if len(report.stages) > 1 else ()
    in_stages = tabs(((cut(stage.name, 60), of_stage(stage)) for stage in several), "In the stage")
    return {
        "Kernels": kernels and [*kernels, sums],
        "Operators": operators,
        "Stages": [_bare(tables.stages(report)), *in_stages],
        "Communication": list(tables.collectives(report, ROWS)),
    }


def _bare(table: Table) -> Table:
    """Without a title that would only repeat its heading. That of a full one says it is cut."""
    if all(len(cells) < ROWS for cells in table.columns.values()):
        table.title = ""
    return table


def _flame(flame: Flame, remark: str) -> list[Block]:
    rows = flame.rows(_FLAME_PATHS)
    if len(rows) == _FLAME_PATHS:
        remark += f" The {_FLAME_PATHS:,} longest paths are drawn."
    return [FlameGraph([(d, cut(name, 200), us) for d, name, us in rows]), remark] if rows else []


def _python_flames(pictures: Pictures) -> list[Block]:
    limit = f"{SHORTEST_FRAME_US} µs ({SHORTEST_ASCEND_FRAME_US} µs on Ascend)"
    short = f" Python calls of under {limit} count for their callers."
    launched = "Width is the device time of the work that each stack launched."
    host = "Width is wall time on the host, summed over threads, with the profiler's own cost."
    return tabs(
        [
            ("Device time", _flame(pictures.launched, launched + short)),
            ("Host time", _flame(pictures.python, host + short)),
        ]
    )


def _program_flames(report: ProgramReport, pictures: Pictures) -> list[Block]:
    timed = Flame()
    timed.add_rows(report.tree)
    sampled = any(row.kind == "sample" for row in report.tree)
    cpu = "Width is sampled CPU time, summed over threads and ranks."
    if report.stacks and report.stacks.shared_core:
        cpu += f" {stacks.SHARED_CORE}"
    wall = cpu if sampled else "Width is wall time, summed over threads and ranks."
    return tabs(
        [
            ("Timed calls", _flame(timed, wall) * program.has_calls(report)),
            ("Sampled stacks", _flame(pictures.sampled, cpu)),
        ]
    )
