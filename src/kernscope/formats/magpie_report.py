"""Magpie's analyze_report.json, compare_report.json and config.yaml, with our fields beside."""

import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from kernscope.model.kernels import Kernel, WrittenCommand
from kernscope.model.profile import MetricValue
from kernscope.model.results import AnalyzeResult, CompareResult, KernelResult, RunInfo, Stage
from kernscope.model.version import SCHEMA_VERSION
from kernscope.process.secrecy import HIDDEN, is_secret

Json = dict[str, Any]


def analyze_report(result: AnalyzeResult) -> Json:
    return {
        **_head("analyze", result.run),
        "results": list(map(_kernel_result, result.kernels)),
        "run": result.run,
    }


def compare_report(result: CompareResult) -> Json:
    correctness = [kernel.verdict == "correct" for kernel in result.kernels]
    scores = _scores(result)
    perf_scores = result.weighted_scores or scores
    return {
        **_head("compare", result.run),
        "results": {
            "kernel_results": list(map(_kernel_result, result.kernels)),
            "comparison_metrics": {
                "correctness": correctness,
                "all_correct": all(correctness),
                "perf_scores": [perf_scores.get(index) for index in range(len(result.kernels))],
            },
            "winner": result.winner,
            "rankings": [[index, scores[index]] for index in result.ranking],
            "summary": _summary(result, correctness),
            "baseline": result.baseline,
            "ranked_by": result.ranked_by,
            "conclusion": result.conclusion,
            "fail_above": result.fail_above,
            "regressions": [{"index": i, "reason": why} for i, why in result.regressions.items()],
            "shapes": [
                {
                    "shape": case.shape,
                    "winner": case.winner,
                    "conclusion": case.conclusion,
                    "kernel_results": list(map(verdict_fields, case.kernels)),
                }
                for case in result.shapes
            ],
            "projection": result.projection,
        },
        "run": result.run,
    }


def verdict_fields(kernel: KernelResult) -> Json:
    """Our own fields of a kernel result, which are the same in every report."""
    return {
        "id": kernel.id,
        "verdict": kernel.verdict,
        "reason": kernel.reason,
        "time_us": kernel.time_us,
        "not_timed_because": None if kernel.timing else kernel.performance.reason,
        "speedup": kernel.speedup,
        "outcome": kernel.outcome,
        "end_to_end_speedup": kernel.end_to_end_speedup,
        "mismatch": kernel.mismatch,
        "failing_seed": kernel.failing_seed,
        "failing_inputs": kernel.failing_inputs,
        "reproduce": kernel.reproduce,
        "checks": kernel.checks,
        "ran": kernel.ran,
        "notes": kernel.notes,
        "log": kernel.log,
        "timing": kernel.timing,
    }


def config_yaml(kernels: Sequence[Kernel]) -> bytes:
    """The kernels as they were written. No variable is expanded, and secrets are left out."""
    entries = [
        {
            "kernel_id": spec.id,
            "kernel_type": kernel.type.upper(),
            "source_file_path": [source.text for source in spec.source_files],
            "working_dir": kernel.cwd,
            "env": {
                name: HIDDEN if is_secret(name) else value.text for name, value in spec.env.items()
            },
            "compiling_command": _words(spec.compile),
            "testcase_command": _words(spec.testcase),
            "prof_command": _words(spec.prof),
            "get_inputs_func": spec.get_inputs_func,
            "get_init_inputs_func": spec.get_init_inputs_func,
            "input_shapes": None,
            "dtype": None,
            "extra": {"function": f"{spec.target.source}:{spec.target.name}"}
            if spec.target
            else {},
        }
        for kernel in kernels
        for spec in [kernel.spec]
    ]
    return yaml.safe_dump(
        {"schema_version": SCHEMA_VERSION, "kernels": entries}, sort_keys=False
    ).encode()


def _words(commands: Sequence[WrittenCommand]) -> list[Any] | None:
    lists = [shlex.split(c.words) if isinstance(c.words, str) else list(c.words) for c in commands]
    return lists[0] if len(lists) == 1 else lists or None


def _head(mode: str, run: RunInfo) -> Json:
    return {"schema_version": SCHEMA_VERSION, "mode": mode, "timestamp": run.timestamp}


def _kernel_result(kernel: KernelResult) -> Json:
    errors = [] if kernel.verdict == "correct" else [kernel.reason]
    if kernel.performance.state == "FAILED":
        errors.append(kernel.performance.reason or "")
    return {
        "compiling_state": kernel.compiling.state,
        "correctness_state": kernel.correctness.state,
        "performance_state": kernel.performance.state,
        "errors": errors,
        "score": score_of(kernel),
        "compiling_result": _stage(kernel.compiling),
        "correctness_result": _stage(kernel.correctness),
        "performance_result": _performance(kernel),
        "extra": {"kernel_id": kernel.id, "kernel_type": kernel.type.upper()},
        **verdict_fields(kernel),
        "profile": kernel.profile,
        "not_profiled_because": kernel.profiling.reason,
    }


def score_of(kernel: KernelResult) -> float:
    """Magpie's score, in which speed plays no part."""
    if kernel.verdict != "correct":
        return 0.0
    return 0.5 if kernel.performance.state == "FAILED" else 1.0


def _stage(stage: Stage) -> Json | None:
    if stage.state == "SKIPPED":
        return None
    return {
        "success": stage.state == "SUCCESS",
        "errors": stage.reason if stage.state == "FAILED" else None,
    }


def _performance(kernel: KernelResult) -> Json | None:
    stage = _stage(kernel.performance)
    if stage is None:
        return None
    timing = kernel.timing
    summary: dict[str, Json] = {}
    if timing:
        name = "duration_ns_total" if timing.clock == "device" else "wall_time_ns"
        summary[name] = {"value": timing.time_us * 1e3, "unit": "ns"}
    elif stage["success"]:
        summary["custom_profiling_complete"] = {"value": 1.0, "unit": ""}
    summary |= {name: _summary_entry(value) for name, value in kernel.summary.items()}
    if kernel.profiling.state == "FAILED":
        stage["errors"] = f"no counters: {kernel.profiling.reason}"
    return {
        **stage,
        "command": kernel.command,
        "workload_dir": kernel.profile.path if kernel.profile else None,
        "summary": summary,
        "kernels": _kernel_rows(kernel),
    }


def _summary_entry(value: MetricValue) -> Json:
    peak = {"peak": value.peak, "pct_of_peak": value.pct_of_peak} if value.peak else {}
    doubt = {"suspect": True} if value.suspect else {}
    return {"value": value.avg, "unit": value.unit, **peak, **doubt}


def _kernel_rows(kernel: KernelResult) -> list[Json]:
    """Magpie's counts and totals are those of one run. A prof_command has only its profile's."""
    if timing := kernel.timing:
        runs = timing.count
        return [
            _kernel_row(row.name, row.count / runs, row.avg_us, row.min_us, row.max_us)
            for row in timing.kernels
        ]
    return [
        _kernel_row(row.name, row.dispatch_count, times.avg, times.min, times.max)
        for row in (kernel.profile.kernels if kernel.profile else ())
        if (times := row.duration_us)
    ]


def _kernel_row(name: str, count: float, avg: float, least: float, most: float) -> Json:
    times = {"avg": avg, "min": least, "max": most, "total": avg * count}
    return {
        "kernel_name": name,
        "dispatch_count": max(round(count), 1),
        "duration_ns": {key: us * 1e3 for key, us in times.items()},
    }


def _scores(result: CompareResult) -> dict[int, float]:
    """Each ranked kernel's speed as a share of the fastest one's."""
    speeds = {}
    for index in result.ranking:
        kernel = result.kernels[index]
        assert kernel.timing
        time = kernel.timing.time_us if result.ranked_by == "time" else kernel.timing.end_to_end_us
        speeds[index] = kernel.speedup.estimate if kernel.speedup else 1 / time
    return {index: speed / max(speeds.values()) for index, speed in speeds.items()}


def _summary(result: CompareResult, correctness: list[bool]) -> str:
    winner = result.winner
    return "\n".join(
        [
            f"Compared {len(correctness)} kernel implementations",
            f"Correctness: {sum(correctness)}/{len(correctness)} passed",
            "",
            "Results:",
            *(
                f"  {'✓' if correctness[i] else '✗'} Kernel {i}: {k.id}"
                for i, k in enumerate(result.kernels)
            ),
            "",
            result.conclusion
            if winner is None
            else f"Winner: Kernel {winner} ({result.kernels[winner].id})",
        ]
    )
