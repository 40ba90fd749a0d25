"""`kernscope.diff`."""

import math
import os
from numbers import Real
from pathlib import Path

from msgspec import structs

from kernscope.analysis import diff_doubts, diff_runs, diff_traces
from kernscope.analysis.counters import diff as diff_counters
from kernscope.analysis.serving import diff as diff_serving
from kernscope.api.arguments import Sink
from kernscope.formats import stored_results
from kernscope.formats.stored_results import StoredRun
from kernscope.model.benchmark import BenchmarkResult
from kernscope.model.diff import DiffResult
from kernscope.model.errors import UsageError
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.trace_report import TraceReport
from kernscope.present.diff import summary_of

_Report = TraceReport | ProfileResult
_Side = str | os.PathLike[str] | _Report | ProgramReport | BenchmarkResult


def diff(
    before: _Side,
    after: _Side,
    *,
    fail_above: float | None = None,
    allow_different: bool = False,
    shapes_from: str | os.PathLike[str] | None = None,
    html: Sink = None,
    markdown: Sink = None,
) -> DiffResult:
    """Say what got slower, faster, appeared or vanished between two results or recordings.

    A result is the JSON or the folder of a `compare`, `analyze`, `op` or `benchmark`. A trace or a
    workload is what `report` or `profile` reads, returns or prints as JSON, and `shapes_from` is
    as there. `fail_above` is a fraction: 0.05 for 5 %. Bad input raises UsageError. So do results
    of different devices, methods or loads, and a gate on workloads of different devices, unless
    `allow_different`. `html` and `markdown` are as for `report`.
    """
    fail_above = None if fail_above is None else fraction(fail_above)
    if not isinstance(shapes_from, str | os.PathLike | None):
        raise UsageError(f"shapes_from is of type {type(shapes_from).__name__}; give a path")
    if wants_page := (html, markdown) != (None, None):
        from kernscope.api import pages

        pages.check(html, markdown, before, after, shapes_from)
    a, b = _stored(before, "before"), _stored(after, "after")
    if isinstance(a, BenchmarkResult) and isinstance(b, BenchmarkResult):
        _refuse(diff_serving.differences(a, b), allow_different)
        result = diff_serving.diff_benchmarks(a, b, fail_above)
    elif isinstance(a, BenchmarkResult) or isinstance(b, BenchmarkResult):
        one, other = (before, after) if isinstance(a, BenchmarkResult) else (after, before)
        raise UsageError(
            f"{_name(one)} is a result of benchmark, and {_name(other)} is not; give two of them, "
            "or for its trace, its folder torch_trace"
        )
    elif isinstance(a, StoredRun) and isinstance(b, StoredRun):
        _refuse(diff_runs.differences(a, b), allow_different)
        result = diff_runs.diff_runs(a, b, fail_above)
    elif isinstance(a, StoredRun) or isinstance(b, StoredRun):
        one, other = (before, after) if isinstance(a, StoredRun) else (after, before)
        raise UsageError(
            f"{_name(one)} is a result of compare, analyze or op, and {_name(other)} is not; "
            "give two results or two traces"
        )
    else:
        strict = fail_above is not None and not allow_different
        first, second = (_comparable(_report(side, shapes_from), strict) for side in (a, b))
        result = _of_reports(first, second, fail_above, allow_different)
    unused = shapes_from and not (isinstance(a, Path) or isinstance(b, Path))
    idle = ("--shapes-from has no effect, since no trace was read",) if unused else ()
    result = structs.replace(result, summary=summary_of(result), warnings=result.warnings + idle)
    if wants_page:
        pages.publish(pages.document_of(result), html, markdown)
    return result


def fraction(given: object) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise UsageError(f"fail_above is {given!r}; give a fraction such as 0.05")
    return float(given)


def _of_reports(
    before: _Report, after: _Report, fail_above: float | None, allow_different: bool
) -> DiffResult:
    a, b = (side.counters if isinstance(side, TraceReport) else side for side in (before, after))
    if isinstance(before, TraceReport) and isinstance(after, TraceReport):
        _refuse(diff_doubts.differences(before, after), allow_different)
        result = diff_traces.diff_traces(before, after, fail_above)
        return diff_counters.with_metrics(result, a, b) if a and b else result
    if a is None or b is None:
        one, other = (before, after) if a else (after, before)
        raise UsageError(
            f"{_name(one)} is a workload of hardware counters, and {_name(other)} is a trace "
            "without any; give two workloads or two traces"
        )
    _refuse(diff_counters.differences(a, b), allow_different or fail_above is None)
    return diff_counters.diff_workloads(a, b, fail_above)


def _stored(given: object, name: str) -> stored_results.Stored | Path:
    if isinstance(given, _Report | ProgramReport | BenchmarkResult):
        return given
    if not isinstance(given, str | os.PathLike):
        raise UsageError(
            f"{name} is of type {type(given).__name__}; give the path of a result or of a trace, "
            "or what `report` returned"
        )
    path = Path(given).expanduser()
    if not os.access(path, os.F_OK):
        from kernscope.formats.counters import opening

        if opening.locate(path):  # a workload's folder, spelt otherwise
            return path
    return stored_results.read(path) or path


def _name(given: _Side) -> str | os.PathLike[str]:
    if isinstance(given, BenchmarkResult):
        return given.workspace_dir
    return given.path or "the profile" if isinstance(given, _Report | ProgramReport) else given


def _report(
    found: _Report | ProgramReport | Path, shapes_from: str | os.PathLike[str] | None
) -> _Report | ProgramReport:
    if not isinstance(found, Path):
        return found
    from kernscope.api.report import report  # results and saved reports need no trace reader

    read = report(found, shapes_from=shapes_from)
    assert isinstance(read, _Report | ProgramReport)  # `_stored` took the others
    return read


def _comparable(report: _Report | ProgramReport, strict: bool) -> _Report:
    if not isinstance(report, ProgramReport):
        return report
    if report.device is None:
        raise UsageError(
            f"{report.path} has no GPU work, which is what is compared; see each with `report`"
        )
    lost = [f"lost {count:,} GPU events"] if (count := report.dropped.get("gpu_work")) else []
    lost += ["did not end with status 0"] * (report.exit_status != 0)
    if lost and strict:
        raise UsageError(
            f"{report.path} {lost[0]}, so its work is not whole and cannot be gated; "
            "trace it again, or pass --allow-different"
        )
    return structs.replace(report.device, warnings=report.warnings)


def _refuse(differences: list[str], allowed: bool) -> None:
    if differences and not allowed:
        raise UsageError(
            f"A and B were not measured alike: {'; '.join(differences)}. "
            "Repeat one of them, or pass --allow-different"
        )
