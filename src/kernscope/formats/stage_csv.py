"""A serving stage's tables, under the names and columns that Magpie has TraceLens write."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kernscope.formats.table_files import as_csv, of_records
from kernscope.formats.traces.discovery import TRACES
from kernscope.model.trace_report import Breakdown, OperatorRow, TraceReport, TraceStage, signature
from kernscope.model.work import Category

Columns = dict[str, Callable[[OperatorRow], object]]

_CATEGORIES: dict[Category, str] = {
    "gemm": "GEMM",
    "moe_gemm": "MoE_unfused",
    "attention": "InferenceAttention",
    "convolution": "CONV",
    "norm": "Normalization",
    "reduction": "Reduce",
    "elementwise": "Elementwise",
    "softmax": "Softmax",
    "indexing": "Indexing",
    "router": "MoE_router",
    "kv_cache": "KVCache",
    "copy": "DataMovement",
    "communication": "Communication",
    "unknown": "other",
}
_ROOFLINE = ("roofline_bound", "pct_roofline_mean", "roofline_time_us")
_SHARES = ("Percentage (%)", "Cumulative Percentage (%)")


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def _params(row: OperatorRow) -> str:
    return msgspec.json.encode(row.params, order="sorted").decode() if row.params else ""


def _param(key: str) -> Callable[[OperatorRow], object]:
    return lambda row: row.params.get(key)


def _intensity(row: OperatorRow) -> float | None:
    return _scaled(row.flops, 1 / row.bytes) if row.bytes else None


_SIMPLE: Columns = {
    "source_category": lambda row: _CATEGORIES[row.category],
    "op_name": lambda row: row.name,
    "param_signature": lambda row: signature(row.params),
    "operation_count": lambda row: row.calls,
    "num_kernels": lambda row: f"{row.launches / row.calls:g}" if row.launches else None,
    "kernel_time_ms_sum": lambda row: f"{row.total_us / 1e3:.6g}",
    "time_pct": lambda row: 100 * row.share,
    "kernel_time_us_mean": lambda row: row.mean_us,
    "gflops": lambda row: _scaled(row.flops, 1e-9),
    "data_moved_mb": lambda row: _scaled(row.bytes, 2**-20),
    "arithmetic_intensity_flops_per_byte": _intensity,
    "achieved_tflops_mean": lambda row: row.tflops_per_s,
    "achieved_tbps_mean": lambda row: row.tbytes_per_s,
    "compute_spec": lambda row: row.compute_spec,
    "roofline_bound": lambda row: row.bound and f"{row.bound.upper()}_BOUND",
    "pct_roofline_mean": lambda row: _scaled(row.roofline_share, 100),
    "roofline_time_us": lambda row: row.roofline_us,
    "has_perf_model": lambda row: row.flops is not None,
    "params_json": _params,
    "input_dims": lambda row: row.input_dims,
    "input_type": lambda row: row.input_types,
}
_UNIQUE_ARGS: Columns = {
    "name": lambda row: row.name,
    "op category": _SIMPLE["source_category"],
    "Input Dims": _SIMPLE["input_dims"],
    "Input type": _SIMPLE["input_type"],
    "operation_count": _SIMPLE["operation_count"],
    "total_direct_kernel_time_mean": lambda row: row.mean_us,
    "total_direct_kernel_time_std": lambda row: row.std_us,
    "total_direct_kernel_time_sum": lambda row: row.total_us,
    "Percentage (%)": _SIMPLE["time_pct"],
    "origin": lambda row: row.origin,
    "main_kernel": lambda row: row.main_kernel,
}
_UNIFIED: Columns = _UNIQUE_ARGS | {
    "has_perf_model": _SIMPLE["has_perf_model"],
    "perf_params": _params,
    "GFLOPS": _SIMPLE["gflops"],
    "Data Moved (MB)": _SIMPLE["data_moved_mb"],
    "FLOPS/Byte": _intensity,
    "TB/s_mean": _SIMPLE["achieved_tbps_mean"],
    "TFLOPS/s_mean": _SIMPLE["achieved_tflops_mean"],
    "Compute Spec": _SIMPLE["compute_spec"],
    "Kernel Time (µs)_mean": lambda row: row.mean_us,
    "Kernel Time (µs)_sum": lambda row: row.total_us,
    "Roofline Bound": _SIMPLE["roofline_bound"],
    "Pct Roofline_mean": _SIMPLE["pct_roofline_mean"],
    "Roofline Time (µs)_first": _SIMPLE["roofline_time_us"],
    "savable_us": lambda row: row.savable_us,
    "suspect": lambda row: row.suspect,
}


def workload(given: dict[str, int | None], traces: Path) -> str:
    """As in `_ISL1024_OSL512_CONC32`. What is not given is taken from a benchmark's workspace."""
    known = _variables(traces.parent / "config.yaml") if traces.name == TRACES else {}
    sizes = {word: str(known.get(word) if n is None else n) for word, n in given.items()}
    return "".join(f"_{word}{size}" for word, size in sizes.items() if size.isdigit())


def _variables(config: Path) -> dict[object, object]:
    import yaml

    try:
        return dict(yaml.safe_load(config.read_bytes())["envs"])
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        return {}


def files_of(stage: TraceStage, workload: str, *, roofline: bool) -> dict[str, bytes]:
    """By their paths."""
    rows = stage.operators
    simple = {name: get for name, get in _SIMPLE.items() if roofline or name not in _ROOFLINE}
    tables = _tables(rows, stage.breakdown)
    return {
        f"{stage.name}{workload}_kernel_roofline_simple.csv": _table(simple, rows),
        **{f"{stage.name}/{name}.csv": tables[name] for name in sorted(tables)},
    }


def whole_files(report: TraceReport) -> dict[str, bytes]:
    """The same of a whole trace, with its kernels and collectives in our own columns."""
    tables = _tables(report.operators, report.devices[0] if report.devices else None)
    own = report.tables()
    for name, ours in (("kernel_summary", "kernels"), ("coll_analysis", "collectives")):
        if own[ours]:
            tables[name] = of_records(own[ours], "csv")
    return {f"{name}.csv": tables[name] for name in sorted(tables)}


def _tables(rows: Sequence[OperatorRow], breakdown: Breakdown | None) -> dict[str, bytes]:
    tables = {
        "unified_perf_summary": _table(_UNIFIED, rows),
        "ops_unique_args": _table(_UNIQUE_ARGS, rows),
        "ops_summary": _summary("name", lambda row: row.name, rows),
        "ops_summary_by_category": _summary("op category", _SIMPLE["source_category"], rows),
    }
    if breakdown:
        tables["gpu_timeline"] = _timeline(breakdown)
    for category in {row.category for row in rows}:
        own = [row for row in rows if row.category == category]
        sizes = {f"param: {key}": _param(key) for row in own for key in row.params}
        tables[_CATEGORIES[category]] = _table(
            _UNIFIED | {"FLOPS/Byte_first": _intensity} | sizes, own
        )
    return tables


def _table(columns: Columns, rows: Iterable[OperatorRow]) -> bytes:
    return as_csv(list(columns), ([get(row) for get in columns.values()] for row in rows))


def _summary(
    title: str, key: Callable[[OperatorRow], object], rows: Sequence[OperatorRow]
) -> bytes:
    groups: dict[object, list[OperatorRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    sums: list[tuple[Any, ...]] = [
        (name, *(sum(getattr(row, f) for row in own) for f in ("total_us", "calls", "share")))
        for name, own in groups.items()
    ]
    sums.sort(key=lambda each: -each[1])
    running = itertools.accumulate(share for *_, share in sums)
    return as_csv(
        [title, "total_direct_kernel_time_sum", "Count", "total_direct_kernel_time_ms", *_SHARES],
        (
            [name, time, calls, time / 1e3, 100 * share, 100 * so_far]
            for (name, time, calls, share), so_far in zip(sums, running, strict=True)
        ),
    )


def _timeline(times: Breakdown) -> bytes:
    parts = {
        "computation_time": times.compute_us,
        "exposed_comm_time": times.exposed_communication_us,
        "exposed_memcpy_time": times.exposed_copy_us,
        "busy_time": times.busy_us,
        "idle_time": times.idle_us,
        "total_time": times.span_us,
        "total_comm_time": times.communication_us,
        "total_memcpy_time": times.copy_us,
    }
    whole = times.span_us or 1
    return as_csv(
        ["type", "time ms", "percent"],
        ([name, us / 1e3, 100 * us / whole] for name, us in parts.items()),
    )
