"""`benchmark`, and the tools that read its workspaces."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import structs

import kernscope
from kernscope.formats import stored_results, table_files
from kernscope.formats.benchmark_config import RANGE_RATIO
from kernscope.formats.traces.discovery import TRACES
from kernscope.mcp import answers
from kernscope.mcp.arguments import serving
from kernscope.mcp.tools import views
from kernscope.mcp.tools.saving import Home, absolute, save
from kernscope.model.benchmark import (
    CLIENT_RESULT,
    REPORT,
    BenchmarkPlan,
    BenchmarkResult,
    LoadPoint,
)
from kernscope.model.diff import DiffResult
from kernscope.model.errors import UsageError
from kernscope.model.settings import OUTPUT_DIR
from kernscope.model.version import SCHEMA_VERSION
from kernscope.model.words import counted
from kernscope.process import files
from kernscope.serving.frameworks import FRAMEWORKS

_KEYWORDS = """model benchmark_config server_command server_args url dry_run precision run_mode tp
    concurrency input_len output_len num_prompts request_rate seed tokenizer torch_profiler
    system_profiler docker_image gpu_arch inferencex_path benchmark_script output_dir environment"""
# The arguments that `kernscope.benchmark` takes only from a file, and their keys there.
_IN_A_FILE = {
    "extra_envs": "envs",
    "hf_cache_path": "hf_cache_path",
    "runner_type": "runner_type",
    "tracelens": "profiler.tracelens.enabled",
    "tracelens_export_format": "profiler.tracelens.export_format",
    "gap_analysis_enabled": "gap_analysis.enabled",
    "gap_analysis_top_k": "gap_analysis.top_k",
    "gap_analysis_start_pct": "gap_analysis.trace_start_pct",
    "gap_analysis_end_pct": "gap_analysis.trace_end_pct",
    "gap_analysis_min_duration_us": "gap_analysis.min_duration_us",
    "gap_analysis_categories": "gap_analysis.categories",
    "gap_analysis_ignore_categories": "gap_analysis.ignore_categories",
    "ray_shared_storage_path": "ray_config.shared_storage_path",
    "ray_num_gpus": "ray_config.entrypoint_num_gpus",
    "ray_multi_node": "ray_config.multi_node",
    "ray_total_num_gpus": "ray_config.total_num_gpus",
    "ray_num_nodes": "ray_config.num_nodes",
}


def benchmark(asked: serving.Benchmark) -> answers.Benchmark:
    keywords = asked.keywords(_KEYWORDS, timeout="timeout_seconds")
    keywords |= asked.keywords("", ray_address="ray_cluster_address") | asked.keywords(
        "ray_address"
    )
    if not (asked.benchmark_config or asked.server_command or asked.url):
        for name in (name for name in ("framework", "model") if not getattr(asked, name)):
            raise UsageError(f"benchmark needs {name}; or give benchmark_config or url")
    with tempfile.TemporaryDirectory() as scratch:  # not kept, since `envs` may hold secrets
        if asked.benchmark_config:
            for name in asked.keywords(" ".join(_IN_A_FILE)):
                raise UsageError(
                    f"{name} cannot override benchmark_config; set {_IN_A_FILE[name]} there"
                )
        else:
            keywords["benchmark_config"] = file = Path(scratch, "arguments.yaml")
            file.write_text(yaml.safe_dump({"benchmark": _config(asked)}))
        result = kernscope.benchmark(asked.framework, **keywords)
    if isinstance(result, BenchmarkPlan):
        return answers.Benchmark(
            summary=["A dry run: nothing was started.", *result.steps],
            warnings=list(result.warnings),
            success=None,
            framework=result.framework,
            model=result.model,
            throughput=None,
            latency=None,
            commands=[shlex.join(launch.command) for launch in result.launches],
        )
    return _answer(result, Path(result.workspace_dir))


def _config(asked: serving.Benchmark) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, value in asked.keywords(" ".join(_IN_A_FILE)).items():
        *sections, key = _IN_A_FILE[name].split(".")
        holder = document
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[key] = value
    if document.get("envs"):  # or to name any variable would make all lengths exact
        document["envs"] = {"RANDOM_RANGE_RATIO": RANGE_RATIO} | document["envs"]
    return document


def _answer(result: BenchmarkResult, folder: Path) -> answers.Benchmark:
    gaps, tables = result.gap_analysis, result.tracelens_analysis
    return answers.Benchmark(
        **views.opening(result),
        full_result=str(folder / REPORT),
        success=result.success,
        framework=result.framework,
        model=result.model,
        errors=list(result.errors),
        workspace_dir=str(folder),
        place=str(result.place) if result.place else None,
        execution_time=result.execution_time,
        concurrency=result.concurrency,
        throughput=result.throughput,
        latency=result.latency,
        points=list(map(_point, result.points)) if len(result.points) > 1 else [],
        trace_clock=result.trace_clock,
        kernel_summary=[
            structs.replace(k, name=views.name_of(k.name)) for k in result.kernel_summary
        ],
        gap_analysis_csv=next(_moved([gaps.csv_path or ""] if gaps else [], result, folder), None),
        tracelens_files=list(_moved(list(tables.output_files) if tables else [], result, folder)),
    )


def _moved(paths: list[str], result: BenchmarkResult, folder: Path) -> Iterator[str]:
    """Those that exist, in a workspace that may have been copied elsewhere."""
    for path in map(Path, paths):
        if path.is_relative_to(result.workspace_dir):
            path = folder / path.relative_to(result.workspace_dir)
        if path.is_file():
            yield str(path)


def _point(point: LoadPoint) -> answers.Point:
    return answers.Point(
        concurrency=point.concurrency,
        output_throughput=point.throughput.output_throughput if point.throughput else None,
        median_ttft_ms=point.latency.ttft.median_ms if point.latency else None,
        median_tpot_ms=point.latency.tpot.median_ms if point.latency else None,
        failed_requests=point.failed_requests,
    )


def _read(folder: Path) -> BenchmarkResult:
    result = kernscope.report(folder / REPORT) if os.path.isfile(folder / REPORT) else None  # noqa: PTH113
    if not isinstance(result, BenchmarkResult):
        raise UsageError(f"{folder} has no {REPORT}; list_benchmark_results gives the workspaces")
    return result


def _has_trace(folder: Path) -> bool:
    return any(path.is_file() for path in folder.glob(f"{TRACES}/**/*.json*"))


def get_benchmark_result(asked: serving.GetBenchmarkResult) -> answers.Benchmark:
    folder = absolute(asked.workspace_dir)
    answer, raw = _answer(_read(folder), folder), folder / CLIENT_RESULT
    wants_raw = asked.include_raw_result and raw.is_file()
    fields = stored_results.decode(raw, raw.read_bytes(), dict[str, Any]) if wants_raw else {}
    return structs.replace(
        answer,
        kernel_summary=answer.kernel_summary if asked.include_kernel_summary else [],
        tracelens_files=answer.tracelens_files if asked.include_tracelens_files else [],
        raw_inferencex_result=fields,
    )


def list_benchmark_results(asked: serving.ListBenchmarkResults) -> answers.Runs:
    parent = absolute(asked.output_dir or OUTPUT_DIR)
    if asked.output_dir and not os.path.isdir(parent):  # noqa: PTH112
        raise UsageError(f"output_dir: {parent} is not a folder; check the path")
    folders = [path for path in parent.glob("benchmark_*") if path.is_dir()]
    folders.sort(key=lambda path: path.name.split("_", 2)[2:], reverse=True)
    return answers.Runs(
        summary=[f"{parent} has {counted(len(folders), 'benchmark')}."],
        cut=[f"runs: the newest {asked.limit:,} of {len(folders):,}"]
        * (len(folders) > asked.limit),
        output_dir=str(parent),
        total_found=len(folders),
        runs=list(map(_run, folders[: asked.limit])),
    )


def _run(folder: Path) -> answers.Run:
    run = answers.Run(workspace=str(folder), success=None, has_torch_trace=_has_trace(folder))
    try:
        result = _read(folder)
    except (UsageError, OSError) as error:
        why = str(error) if (folder / REPORT).exists() else "it has no report, and may be running"
        return structs.replace(run, errors=[why])
    best = (_point(p) for p in result.points if p.concurrency == result.concurrency)
    return structs.replace(
        run,
        success=result.success,
        framework=result.framework,
        model=result.model,
        timestamp=result.timestamp,
        best=next(best, None),
        warnings=list(result.warnings),
        errors=list(result.errors),
    )


def list_benchmark_images(asked: serving.ListBenchmarkImages) -> answers.Images:
    return answers.Images(
        summary=["An architecture's image comes before its vendor's. docker_image names another."],
        images={n: f.images for n, f in FRAMEWORKS.items() if asked.framework in (None, n)},
    )


def compare_benchmark_reports(asked: serving.CompareBenchmarkReports) -> answers.Diffs:
    home, folders = Home(asked.output_dir), list(map(absolute, asked.workspace_dirs))
    labels = asked.labels or [folder.name for folder in folders]
    if len(labels) != len(folders):
        raise UsageError(f"labels has {len(labels)} for {len(folders)} folders; give one for each")
    first, *others = (structs.replace(_read(f), workspace_dir=str(f)) for f in folders)
    summary: list[str] = []
    warnings = ["export_format: CSV is written, and not Excel"] * (asked.export_format == "excel")
    rows, whole, passed = [], [], True
    for label, other in zip(labels[1:], others, strict=True):
        loads = kernscope.diff(first, other, **asked.keywords("fail_above allow_different"))
        traces, why_not = _of_traces(first, other, bool(asked.allow_different))
        for result in filter(None, (loads, traces)):
            against = f"{label} (B) against {labels[0]} (A)" + ", trace" * (result is traces)
            summary += (f"{against}: {line}" for line in (*result.summary, *result.failures))
            warnings += (f"{against}: {line}" for line in (*result.warnings, *result.not_compared))
        warnings += (f"{label}: kernels are not compared: {why}" for why in why_not)
        passed = passed and loads.passed
        whole.append({"label": label, "serving": loads, "traces": traces})
        rows.append(
            answers.Labelled(
                label=label,
                serving=list(loads.serving),
                operators=views.changes_of(traces.operators) if traces else [],
                kernels=views.changes_of(traces.kernels) if traces else [],
            )
        )
    folder = home.new_folder("benchmarks")
    document = {"schema_version": SCHEMA_VERSION, "baseline": labels[0], "comparisons": whole}
    return answers.Diffs(
        summary=summary,
        passed=None if asked.fail_above is None else passed,
        warnings=warnings,
        full_result=save(folder / "comparisons.json", document),
        comparisons=rows,
        output_files=list(_tables(folder, rows)),
    )


def _of_traces(
    before: BenchmarkResult, after: BenchmarkResult, allow_different: bool
) -> tuple[DiffResult | None, list[str]]:
    """Or why not."""
    a, b = Path(before.workspace_dir), Path(after.workspace_dir)
    if lacking := [f"{folder} has no trace" for folder in (a, b) if not _has_trace(folder)]:
        return None, lacking[:1]
    try:
        return kernscope.diff(a / TRACES, b / TRACES, allow_different=allow_different), []
    except UsageError as error:
        return None, [str(error)]


def _tables(folder: Path, comparisons: list[answers.Labelled]) -> Iterator[str]:
    for name in ("serving", "operators", "kernels"):
        rows = [
            {"label": each.label} | structs.asdict(change)
            for each in comparisons
            for change in getattr(each, name)
        ]
        for row in rows:
            row.pop("metrics", None)
        if rows:
            files.write_whole(path := folder / f"{name}.csv", table_files.of_records(rows, "csv"))
            yield str(path)
