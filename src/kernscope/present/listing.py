"""What `list` and `info` show."""

import re
import shlex
from collections.abc import Collection, Sequence

from rich.console import Console

from kernscope.analysis.counters.catalog import METRICS
from kernscope.formats.tracing.settings_file import INCLUDE
from kernscope.formats.tracing.settings_table import PREFIX
from kernscope.formats.tracing.settings_values import spelt
from kernscope.model.listing import CounterInfo, Formula, Listing, MetricInfo, SettingInfo
from kernscope.present.lines import Page
from kernscope.present.profile_page import by_heading, listed

_MOST_USERS = 3
_FUNCTIONS = {
    "first": "first(a, b): a, or b in a recording that lacks a",
    "given": "given(a, b): a in a recording that has it, and otherwise b",
    "optional": "optional(a): a, or 0 in a recording that lacks it",
    "barring": "barring(a): 0, but the metric has no value where a is over 0",
    "mean": "mean(a): the mean over the dispatches that are reported together",
}


def show_listing(console: Console, listing: Listing, full: bool) -> None:
    """Only a `full` list of metrics has their formulas."""
    page = Page(console.width)
    for profile in listing.profiles:
        page.title(f"{profile.name}: {profile.description}")
        for name in profile.metrics:
            page.line(f"  {name}")
    for device in listing.devices:
        page.title(f"{device.name} ({device.vendor}): {device.metrics} of {len(METRICS)} metrics")
        page.prose(", ".join(device.models), 2)
        for present in device.present:
            page.line(f"  On this machine: {present}", "green")
    if listing.devices and not any(device.present for device in listing.devices):
        page.line()
        page.line("This machine has none of them.")
    _counters(page, listing.counters, explained=bool(listing.metrics))
    if full:
        _formulas(page, listing)
    elif listing.metrics:
        _table(page, listing.metrics)
    page.show(console)


def show_settings(console: Console, listing: Listing, brief: bool, described: bool) -> None:
    """A `brief` list has no values. A file that was written is named in place of the list."""
    page = Page(console.width)
    if listing.written:
        page.line(f"Wrote {listing.written}. To use it:")
        page.line(f"  export {PREFIX}{INCLUDE}={shlex.quote(listing.written)}")
    else:
        width = max(len(setting.key) for setting in listing.settings)
        for setting in listing.settings:
            _setting(page, setting, width, brief, described)
        if listing.trace_counters:
            page.title(f"Counters for {PREFIX}ROCM_EVENTS")
        for counter in listing.trace_counters:
            where = f" ({counter.unit}): {', '.join(counter.vendors)}"
            page.line(counter.name if brief else counter.name + where)
            if described:
                page.prose(counter.description, 4, "dim")
    page.show(console)


def _setting(page: Page, setting: SettingInfo, width: int, brief: bool, described: bool) -> None:
    source = f"  # from {setting.source}" if setting.source else ""
    line = f"{setting.key:{width}} = {spelt(setting.value)}{source}"
    page.line(setting.key if brief else line, "green" if setting.source else "")
    if described:
        page.prose(setting.description, 4, "dim")
    if described and not brief:
        facts = [setting.type, f"default: {spelt(setting.default) or 'empty'}"]
        facts += [f"categories: {', '.join(setting.categories)}"]
        facts += [f"formerly {setting.formerly}"] if setting.formerly else []
        page.prose(f"({'; '.join(facts)})", 4, "dim")


def _table(page: Page, metrics: Sequence[MetricInfo]) -> None:
    for heading, group in by_heading(metrics).items():
        page.title(f"{heading} (-c {group[0].category})")
        for metric in group:
            vendors = dict.fromkeys(f.vendor for f in metric.formulas if f.formula)
            page.line(f"  {metric.name:35} {metric.unit:21} {' '.join(vendors) or '-'}")
    page.line()
    page.prose("For the formulas, add -c CATEGORY or --arch ARCH, or use `info metric NAME`.")


def _counters(page: Page, counters: Sequence[CounterInfo], explained: bool) -> None:
    heading = None
    for counter in sorted(
        counters, key=lambda c: (c.vendor, -len(c.architectures), c.architectures)
    ):
        where = f"{counter.vendor} ({', '.join(counter.architectures)})"
        if explained or counter.description:
            page.title(f"{counter.name}: a counter of {where}")
            page.prose(counter.description or "", 2)
            page.prose(f"Used by {', '.join(counter.metrics) or 'no metric; -m collects it'}", 2)
            continue
        if where != heading:
            page.title(heading := where)
        page.prose(f"{counter.name}: {listed(counter.metrics, _MOST_USERS)}", 2)


def _formulas(page: Page, listing: Listing) -> None:
    """A term is spelt out again only where it differs from the vendor's last one above."""
    counters = {counter.name for counter in listing.counters}
    terms: dict[tuple[str, str], str] = {}
    glossary: dict[str, str] = {}
    for metric in listing.metrics:
        named = ": ".join(dict.fromkeys([metric.name, metric.title]))
        page.title(f"{named} ({metric.unit})" if metric.unit else named)
        page.prose(metric.description, 2)
        if len(listing.metrics) == 1:
            profiles = f"; profiles: {', '.join(metric.profiles)}" * bool(metric.profiles)
            page.prose(f"Category: {metric.category}{profiles}", 2)
        for formula in metric.formulas:
            if not counters or counters & set(formula.counters):
                words = _formula(page, formula, terms, counters)
                facts = {name: f"{name}: {meaning}" for name, meaning in formula.facts.items()}
                glossary = {k: v for k, v in (facts | _FUNCTIONS).items() if k in words} | glossary
    if glossary:
        page.title("In these formulas")
    for name in sorted(glossary, key=lambda name: (name in _FUNCTIONS, name.lower())):
        page.prose(glossary[name], 2)


def _formula(
    page: Page, formula: Formula, said: dict[tuple[str, str], str], counters: Collection[str]
) -> set[str]:
    """Given `counters`, only the terms that hold one are shown. Returns the words it printed."""
    known_as = f", id {formula.id}" if formula.id else ""
    page.prose(f"{formula.vendor} ({', '.join(formula.architectures)}){known_as}", 2, "cyan")
    lines = [formula.formula or f"Not available: {formula.reason}"]
    lines += [f"Peak: {formula.peak}"] if formula.peak else []
    for line in lines:
        page.prose(line, 4)
    wanted = {
        name: meaning
        for name, meaning in formula.terms.items()
        if not counters or any(counter in meaning for counter in counters)
    }
    fresh = {
        n: meaning for n, meaning in wanted.items() if said.get((formula.vendor, n)) != meaning
    }
    for name, meaning in fresh.items():
        page.prose(f"{name} = {meaning}", 6, "dim")
        said[formula.vendor, name] = meaning
    if len(fresh) < len(wanted):
        page.line(f"      {'other terms' if fresh else 'terms'} as above", "dim")
    return (
        set(re.findall(r"\w+", " ".join([*lines, *fresh.values()]))) if formula.formula else set()
    )
