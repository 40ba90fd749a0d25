"""The diagnoses in any result, as bottlenecks and suggestions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

import kernscope
from kernscope.api import pages
from kernscope.formats.whole_results import Result
from kernscope.mcp.answers import Advice, Bottleneck, Suggestion
from kernscope.mcp.tools import views
from kernscope.mcp.tools.saving import absolute
from kernscope.model.errors import UsageError
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.results import AnalyzeResult, CompareResult
from kernscope.model.trace_report import TraceReport
from kernscope.model.words import counted
from kernscope.present import text
from kernscope.present.trace_summary import operator_label

_LEAST_GAIN = 0.01
_NO_COUNTERS = (
    "No hardware counters say what bounds a kernel here. On an accelerator, profile_metrics "
    "collects them, and so does compare with `counters`."
)


def on(given: str | dict[str, Any]) -> Advice:
    path = absolute(_path_in(given))
    result = kernscope.report(path)
    result = result.device or result if isinstance(result, ProgramReport) else result
    bottlenecks: list[Bottleneck] = []
    suggestions: list[Suggestion] = []
    warnings = list(pages.document_of(result).warnings)
    for owner, profile in _profiles(result):
        warnings += profile.warnings
        for each in profile.diagnoses:
            name = owner + views.name_of(each.name)
            bottlenecks.append(
                Bottleneck(
                    kernel=name,
                    share=each.share,
                    bound=each.bound,
                    pct_of_roof=each.pct_of_roof,
                    description=each.verdict,
                )
            )
            suggestions += (
                Suggestion(kernel=name, category=f.flaw, suggestion=f.change, evidence=f.evidence)
                for f in each.findings
            )
    flaws, kernels = counted(len(suggestions), "flaw"), counted(len(bottlenecks), "kernel")
    found = f"The counters of {kernels} show {flaws}."
    summary = [found if bottlenecks else _NO_COUNTERS, *_obstacles(result)]
    if isinstance(result, TraceReport):
        summary += result.summary
        suggestions += _far_from_roofline(result)
    return Advice(
        summary=summary,
        warnings=warnings,
        full_result=str(path) if path.exists() else None,
        bottlenecks=bottlenecks,
        suggestions=suggestions,
    )


def _path_in(given: str | dict[str, Any]) -> str:
    if isinstance(given, str):
        if not given.lstrip().startswith("{"):
            return given
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            given = msgspec.json.decode(given)
    path = given.get("full_result") if isinstance(given, dict) else None
    if not isinstance(path, str) or "\0" in path:
        raise UsageError(
            "analysis_result has no full_result; pass a tool's whole answer, or a result's path"
        )
    return path


def _profiles(result: Result) -> Iterator[tuple[str, ProfileResult]]:
    if isinstance(result, ProfileResult):
        yield "", result
    elif isinstance(result, TraceReport) and result.counters:
        yield "", result.counters
    elif isinstance(result, CompareResult | AnalyzeResult):
        yield from ((f"{k.id}: ", k.profile) for k in result.kernels if k.profile)


def _obstacles(result: Result) -> Iterator[str]:
    for kernel in result.kernels if isinstance(result, CompareResult | AnalyzeResult) else ():
        if kernel.verdict != "correct":
            yield f"Make {kernel.id} correct first: {kernel.reason}"
        elif not kernel.profile and kernel.profiling.reason:
            yield f"{kernel.id} has no counters: {kernel.profiling.reason}"


def _far_from_roofline(trace: TraceReport) -> Iterator[Suggestion]:
    least = _LEAST_GAIN * trace.total_us
    rows = [row for row in trace.operators if (row.savable_us or 0) > least and not row.suspect]
    for row in sorted(rows, key=lambda row: -(row.savable_us or 0)):
        yield Suggestion(
            kernel=operator_label(row),
            category="below_roofline",
            suggestion=f"Extract {row.name}, and compare a candidate with it.",
            evidence=f"Modelled, not measured: it reaches {text.percent(row.roofline_share)} of "
            f"its {row.bound} roofline, so at most {text.duration(row.savable_us)} of its "
            f"{text.duration(row.total_us)} could go.",
        )
