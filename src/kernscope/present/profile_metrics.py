"""One kernel's metrics, under their headings, and the flaws that they show."""

from collections.abc import Iterable, Iterator, Mapping

from kernscope.analysis.counters.sheets import sheet_of
from kernscope.model.profile import Finding, Metric, MetricValue, ProfileResult
from kernscope.present.lines import Page
from kernscope.present.profile_page import by_heading, figure, label_of, listed, scale_of
from kernscope.present.text import percent

_UNRECORDED = "not recorded"
_LACKING = "this device has no counters for them; `kernscope info metric NAME` says why"
_MOST_TITLES = 3
_MOST_REASONS = 2
# Most headings' columns line up with each other at these widths.
_LEAST_WIDTHS = (28, 7, 4)
_WIDEST_UNIT = 7


def add_values(
    page: Page, metrics: Mapping[str, Metric], values: Mapping[str, MetricValue]
) -> None:
    """A title is never cut; on a narrow terminal a range goes to a line of its own."""
    for heading, group in by_heading(metrics.values()).items():
        rows = [cells_of(*each) for each in known(group, values)]
        if rows:
            page.line(f"  {heading}", "cyan")
        widths = [
            max([least, *(len(r[at]) for r in rows)]) for at, least in enumerate(_LEAST_WIDTHS)
        ]
        widths[2] = min(widths[2], _WIDEST_UNIT)
        for title, number, unit, note, ends in rows:
            line = f"    {title:{widths[0]}} {number:>{widths[1]}} {unit:{widths[2]}}  "
            style = "yellow" if note.startswith("suspect") else ""
            spread = f"({ends})" if ends else ""
            whole = line + " ".join(filter(None, (spread, note)))
            tight = f"{line.rstrip()} {spread.replace(' to ', '–')} {note}".rstrip()
            if not ends or len(whole) <= page.width:
                page.line(whole, style)
            elif len(tight) <= page.width:
                page.line(tight, style)
            else:
                page.line(line + note, style)
                page.line(f"{spread:>{min(len(line.rstrip()), page.width)}}", "dim")


def known(
    metrics: Iterable[Metric], values: Mapping[str, MetricValue]
) -> Iterator[tuple[Metric, MetricValue, float]]:
    """Those that have a value, and that value. Types of operations that never ran are left out."""
    for metric in metrics:
        value = values.get(metric.name)
        if value and value.avg is not None and (value.avg or metric.category != "flops"):
            yield metric, value, value.avg


def add_absent(page: Page, result: ProfileResult, reasons: Mapping[str, str]) -> None:
    for line in absences(result, reasons):
        page.prose(line, 2, "dim")


def add_findings(page: Page, findings: Iterable[Finding], indent: int) -> None:
    for finding in findings:
        page.prose(f"- {finding.evidence}", indent, "yellow")
        page.prose(f"Try: {finding.change}", indent + 2)


def absences(result: ProfileResult, reasons: Mapping[str, str]) -> Iterator[str]:
    """A line for each reason. Many reasons of one kind are folded into one."""
    sheet = sheet_of(result.gpu.kind, result.gpu.architecture)
    kinds = {
        _UNRECORDED: {reason for reason in reasons.values() if reason.startswith(_UNRECORDED)},
        _LACKING: {reason for name, reason in reasons.items() if reason == sheet.why_not(name)},
    }
    folded = {
        one: kind for kind, some in kinds.items() if len(some) > _MOST_REASONS for one in some
    }
    titles: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        titles.setdefault(folded.get(reason, reason), []).append(result.metrics[name].title)
    for reason, named in titles.items():
        words = listed(list(dict.fromkeys(named)), _MOST_TITLES)
        yield f"No value for {words}: {reason}"


def reasons_of(values: Mapping[str, MetricValue]) -> dict[str, str]:
    return {
        name: value.reason or _UNRECORDED for name, value in values.items() if value.avg is None
    }


def cells_of(metric: Metric, value: MetricValue, average: float) -> tuple[str, ...]:
    divisor, unit = scale_of(metric, average)
    notes = ["suspect"] if value.suspect else []
    if value.pct_of_peak and (unit, value.peak) != ("%", 100):
        notes.append(f"{percent(value.pct_of_peak / 100)} of peak")
    ends = [figure(end / divisor) for end in (value.min, value.max) if end is not None]
    spread = " to ".join(ends) if len(set(ends)) > 1 else ""
    if average == 1 and metric.category == "launch":
        unit = unit.removesuffix("s")
    return label_of(metric), figure(average / divisor), unit, ", ".join(notes), spread
