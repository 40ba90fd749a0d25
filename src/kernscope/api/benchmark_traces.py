"""From a benchmark's traces to its kernel summary, its stages' tables and its gap analysis."""

from pathlib import Path
from typing import Any

from kernscope.api.gap_analysis import gap_analysis
from kernscope.api.report import report
from kernscope.formats import stage_csv, table_files
from kernscope.formats.traces.discovery import CAPTURES, TRACES, discover
from kernscope.model.benchmark import KernelShare, StageAnalysis, StageFiles
from kernscope.model.benchmark_config import STAGE_NAMES, BenchmarkConfig
from kernscope.model.gap_analysis import GapAnalysis
from kernscope.model.settings import GAP_CATEGORIES
from kernscope.model.trace_report import TraceReport
from kernscope.process import files
from kernscope.serving.session import Session

# `report` takes what is under capture_traces for the shapes of graphs, and for no rank.
EAGER_FOLDER = f"{CAPTURES}/eager"
_BOTTLENECKS = 10
_HIDDEN_SHARE = 0.05


def can_go_eager(session: Session) -> bool:
    setup = session.setup
    on_gpu = setup and setup.framework and setup.placement.architecture != "cpu"
    return bool(on_gpu and session.config.eager_phase)


def first_rank(traces: Path, config: BenchmarkConfig) -> TraceReport:
    """The ranks of a server run the same kernels, and Magpie's tables are the first one's."""
    ranks = [source.rank for source in discover(traces).require_ranks() if source.rank is not None]
    return _report(traces, config, min(ranks, default=0))


def hides_shapes(found: TraceReport) -> bool:
    return sum(row.share for row in found.operators if row.origin == "graph") > _HIDDEN_SHARE


def summary(found: TraceReport) -> dict[str, Any]:
    """The fields of a BenchmarkResult that a trace fills."""
    totals: dict[str, tuple[float, int]] = {}
    for row in found.operators if found.clock == "host" else found.kernels:
        us, calls = totals.get(row.name, (0, 0))
        totals[row.name] = us + row.total_us, calls + row.calls
    whole = sum(us for us, _ in totals.values()) or 1
    kernels = tuple(
        KernelShare(name=name, time_ms=us / 1e3, percent=100 * us / whole, calls=calls)
        for name, (us, calls) in sorted(totals.items(), key=lambda item: -item[1][0])
    )
    return {
        "kernel_summary": kernels,
        "top_bottlenecks": tuple(kernel.name for kernel in kernels[:_BOTTLENECKS]),
        "trace_clock": found.clock,
        "trace_summary": found.summary,
    }


def tables(
    found: TraceReport, workspace: Path, config: BenchmarkConfig, concurrency: int | None
) -> StageAnalysis | None:
    if not config.tables:
        return None
    traces, folder, load = workspace / TRACES, workspace / "tracelens", config.load
    sizes = {"ISL": load.input_len, "OSL": load.output_len, "CONC": concurrency}
    workload, source = stage_csv.workload(sizes, traces), found.ranks[0].source
    by_name = {stage.name: stage for stage in found.stages if stage.operators}
    staged = config.analysis_mode == "inference" and config.rank_tables
    stages, written, warnings = {}, [], []
    for name in config.stages if staged else ():
        if stage := by_name.get(STAGE_NAMES[name]):
            own = _write(folder, stage_csv.files_of(stage, workload, roofline=bool(found.peaks)))
            written += own
            stages[name] = StageFiles(
                stage=name,
                trace_path=source,
                output_dir=str(folder / stage.name),
                files=tuple(own),
                simple_summary_file=own[0],
                steps=stage.steps,
                time_ms=stage.total_us / 1e3,
            )
        elif by_name:
            warnings.append(f"the trace has no {name} step, so that stage has no tables")
    if staged and not by_name:
        warnings.append("the server marks no steps in its trace, so the tables are of all of it")
    if config.rank_tables and not (staged and by_name):
        written += _write(workspace / "tracelens_rank0_csvs", stage_csv.whole_files(found))
    if config.collective_tables and found.collectives and len(discover(traces).ranks) > 1:
        every = _report(traces, config, None).tables()
        own_tables = {
            f"{n}.csv": table_files.of_records(every[n], "csv") for n in ("collectives", "ranks")
        }
        written += _write(workspace / "tracelens_collective_csvs", own_tables)
    lent = any(row.origin in ("capture", "eager") for row in found.operators)
    return StageAnalysis(
        analysis_mode=config.analysis_mode,
        analysis_stages=config.stages,
        trace_dir=str(traces),
        output_dir=str(folder if stages else workspace),
        capture_folder=str(traces / CAPTURES) if lent else None,
        gpu_arch_platform=found.peaks[0].name if found.peaks else None,
        rank0_trace=source,
        stage_results=stages,
        output_files=tuple(written),
        warnings=tuple(warnings),
    )


def gaps(found: TraceReport, workspace: Path, config: BenchmarkConfig) -> GapAnalysis | None:
    if not config.gaps:
        return None
    on_host = found.clock == "host" and config.gap_categories == GAP_CATEGORIES
    return gap_analysis(
        workspace / TRACES,
        top_k=config.gap_top_k,
        start_pct=config.gap_start_pct,
        end_pct=config.gap_end_pct,
        min_duration_us=config.gap_min_duration_us,
        categories=["cpu_op"] if on_host else config.gap_categories,
        ignore_categories=config.gap_ignored,
        find_kernel_sources=config.find_kernel_sources,
        kernel_source_repos=config.kernel_source_repos,
        output_dir=workspace,
    )


def _report(traces: Path, config: BenchmarkConfig, rank: int | None) -> TraceReport:
    found = report(traces, rank=rank, peaks=config.peaks)
    assert isinstance(found, TraceReport)
    return found


def _write(folder: Path, contents: dict[str, bytes]) -> list[str]:
    return files.replace_set(folder, contents, lambda name: False)
