"""The JSON that our commands write, as the records that they returned.

`stored_results` reads less, and so also takes what `diff` can do without.
"""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kernscope.formats import documents, stored_results
from kernscope.model.benchmark import BenchmarkResult
from kernscope.model.diff import DiffResult
from kernscope.model.gap_analysis import GapAnalysis
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.results import AnalyzeResult, CompareResult, OpResult
from kernscope.model.suite import SuiteResult
from kernscope.model.trace_report import TraceReport

Json = dict[str, Any]
Result = (
    TraceReport
    | ProfileResult
    | ProgramReport
    | CompareResult
    | AnalyzeResult
    | OpResult
    | SuiteResult
    | BenchmarkResult
    | DiffResult
    | GapAnalysis
)

MODES: dict[str, type[Result]] = {
    "report": TraceReport,
    "profile": ProfileResult,
    "trace": ProgramReport,
    "compare": CompareResult,
    "analyze": AnalyzeResult,
    "op": OpResult,
    "suite": SuiteResult,
    "benchmark": BenchmarkResult,
    "diff": DiffResult,
    "gap_analysis": GapAnalysis,
}


def read(file: Path, in_folder: bool = False) -> Result | None:
    """None if it is something else, such as a trace."""
    if not (opened := stored_results.opened(file, MODES, in_folder)):
        return None
    mode, text = opened
    fields = stored_results.decode(file, text, Json)
    try:
        result = msgspec.convert(_LAYOUTS.get(mode, dict)(fields), MODES[mode], str_keys=True)
        _check(result)
    except (msgspec.ValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise stored_results.damaged(file, why) from None
    return result


def document_of(result: Result) -> Json:
    """The JSON that its own command writes."""
    from kernscope.formats import magpie_report, op_report

    match result:
        case CompareResult():
            return magpie_report.compare_report(result)
        case AnalyzeResult():
            return magpie_report.analyze_report(result)
        case OpResult():
            return op_report.op_report(result)
    mode = next(mode for mode, kind in MODES.items() if isinstance(result, kind))
    return documents.of_record(mode, result)


def _check(result: Struct) -> None:
    """What the types do not say."""
    cases = [*getattr(result, "cases", ()), *getattr(result, "shapes", ())]
    if isinstance(result, OpResult) and not cases:
        raise ValueError("it has no case")
    for case in [*cases, result] if isinstance(result, CompareResult) else cases:
        places = (case.baseline, case.winner or 0, *case.ranking, *getattr(case, "regressions", ()))
        if not all(0 <= place < len(case.kernels) for place in places):
            raise ValueError("it names a kernel that it does not have")
    judged = [result] if isinstance(result, CompareResult | AnalyzeResult) else []
    for kernel in (kernel for case in (*cases, *judged) for kernel in case.kernels):
        stored_results.check_times(kernel.timing)
        gains = filter(None, (kernel.speedup, kernel.end_to_end_speedup))
        if any(end is not None and end <= 0 for g in gains for end in (g.estimate, g.low, g.high)):
            raise ValueError("a speed-up is not above 0")


def _kernel(fields: Json) -> Json:
    """`op` and extra shapes write only our own fields, and none of Magpie's."""
    performance = fields.get("performance_result") or {}
    not_profiled = fields.get("not_profiled_because")
    failed = str(performance.get("errors")).startswith("no counters")
    return fields | {
        "type": fields.get("extra", {}).get("kernel_type", "pytorch").lower(),
        "compiling": _stage(fields, "compiling"),
        "correctness": _stage(fields, "correctness"),
        "performance": {
            "state": fields.get("performance_state", "SUCCESS" if fields["timing"] else "SKIPPED"),
            "reason": fields["not_timed_because"],
        },
        "command": performance.get("command"),
        "summary": {
            name: entry | {"avg": entry["value"]}
            for name, entry in performance.get("summary", {}).items()
            if fields.get("profile") and name not in _TIMES
        },
        "profiling": {
            "state": "SUCCESS" if fields.get("profile") else "FAILED" if failed else "SKIPPED",
            "reason": not_profiled,
        },
    }


def _stage(fields: Json, name: str) -> Json:
    return {
        "state": fields.get(f"{name}_state", "SKIPPED"),
        "reason": (fields.get(f"{name}_result") or {}).get("errors"),
    }


def _compare(fields: Json) -> Json:
    own = fields["results"]
    shared = {"baseline": own["baseline"], "ranked_by": own["ranked_by"]}
    scores = dict(own["rankings"])
    given = enumerate(own["comparison_metrics"]["perf_scores"])
    weighted = {str(index): score for index, score in given if score is not None}
    is_weighted = weighted != {str(index): score for index, score in scores.items()}
    return dict(
        own,
        kernels=list(map(_kernel, own["kernel_results"])),
        ranking=list(scores),
        run=fields["run"],
        regressions={str(each["index"]): each["reason"] for each in own["regressions"]},
        shapes=[shared | _shape(shape) for shape in own["shapes"]],
        weighted_scores=weighted if is_weighted else {},
    )


def _shape(fields: Json) -> Json:
    kernels = list(map(_kernel, fields["kernel_results"]))
    ranked = [at for at, k in enumerate(kernels) if k["verdict"] == "correct" and k["speedup"]]
    ranked.sort(key=lambda at: -kernels[at]["speedup"]["estimate"])
    return fields | {"kernels": kernels, "ranking": ranked}


def _op(fields: Json) -> Json:
    cases = fields["cases"]
    return {
        "functions": [(each["module"], each["function"]) for each in cases[0]["results"]],
        "params": fields["optional_params"],
        "cases": [
            case | {"baseline": 0, "kernels": list(map(_kernel, case["results"]))} for case in cases
        ],
        "run": fields["run"],
    }


def _analyze(fields: Json) -> Json:
    return {"kernels": list(map(_kernel, fields["results"])), "run": fields["run"]}


_TIMES = ("duration_ns_total", "wall_time_ns", "custom_profiling_complete")
_LAYOUTS = {"compare": _compare, "analyze": _analyze, "op": _op}
