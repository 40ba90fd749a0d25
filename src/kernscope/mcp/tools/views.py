"""The parts of results that several answers have."""

from collections.abc import Sequence
from typing import Any

from kernscope.analysis.kernel_names import short_name
from kernscope.api import pages
from kernscope.formats.whole_results import Result
from kernscope.mcp.answers import Changed, CountedKernel, Reading
from kernscope.model.diff import Change
from kernscope.model.profile import ProfileResult
from kernscope.present.diff import changed
from kernscope.present.pages.blocks import Document

_NAME_WIDTH = 160


def opening(result: Result | Document) -> dict[str, Any]:
    """The fields that every answer has, in the words of the result's page."""
    page = result if isinstance(result, Document) else pages.document_of(result)
    return {"summary": [*page.conclusion], "passed": page.passed, "warnings": [*page.warnings]}


def name_of(kernel: str) -> str:
    return short_name(kernel, _NAME_WIDTH)


def counted_kernels(profile: ProfileResult | None, detailed: int | None) -> list[CountedKernel]:
    """The first `detailed` have their measured metrics. With None, all have every metric."""
    if profile is None:
        return []
    diagnoses = {diagnosis.index: diagnosis for diagnosis in profile.diagnoses}
    rows = []
    for place, kernel in enumerate(profile.kernels):
        found = diagnoses.get(kernel.index)
        metrics = kernel.metrics
        if detailed is not None:
            metrics = {n: v for n, v in metrics.items() if place < detailed and v.avg is not None}
        rows.append(
            CountedKernel(
                index=kernel.index,
                name=name_of(kernel.name),
                dispatch_count=kernel.dispatch_count,
                duration_us_avg=kernel.duration_us.avg if kernel.duration_us else None,
                share=kernel.share,
                bound=found.bound if found else None,
                diagnosis=found.verdict if found else None,
                findings=[*found.findings] if found else [],
                metrics={
                    name: Reading(
                        avg=value.avg,
                        unit=value.unit,
                        pct_of_peak=value.pct_of_peak,
                        suspect=value.suspect,
                        reason=value.reason,
                    )
                    for name, value in metrics.items()
                },
            )
        )
    return rows


def first_metrics_only(place: str) -> str:
    return (
        f"{place}.metrics: only the first kernel's, and only those that were measured; "
        "`kernel` or `metrics` chooses others from a program or a recording"
    )


def change_of(change: Change, *, with_metrics: bool = False) -> Changed:
    differ = change.before_calls != change.after_calls
    return Changed(
        name=change.label,
        outcome=change.outcome,
        before_us=change.before_us,
        after_us=change.after_us,
        ratio=change.ratio,
        low=change.low,
        high=change.high,
        before_calls=change.before_calls if differ else None,
        after_calls=change.after_calls if differ else None,
        note=change.note,
        metrics={
            name: metric
            for name, metric in change.metrics.items()
            if with_metrics and metric.before != metric.after
        },
    )


def changes_of(changes: Sequence[Change]) -> list[Changed]:
    return list(map(change_of, changed(changes)))
