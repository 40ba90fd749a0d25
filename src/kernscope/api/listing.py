"""`kernscope.listing`, which is `kernscope list`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from kernscope.analysis.counters.catalog import METRICS
from kernscope.api.listing_settings import list_settings
from kernscope.api.listing_sheets import Sheets, profiles, vendor_of
from kernscope.hardware import devices
from kernscope.hardware.peak_table import cards
from kernscope.model.errors import UsageError, suggest
from kernscope.model.listing import Architecture, Listing
from kernscope.model.profile import Metric

_LISTS = ("metrics", "profiles", "devices", "counters", "settings")


def listing(
    what: Literal["metrics", "profiles", "devices", "counters", "settings"],
    *,
    category: str | None = None,
    arch: str | None = None,
    everything: bool = False,
    config: str | Path | None = None,
    generate: str | Path | None = None,
    force: bool = False,
) -> Listing:
    """List what `profile` can measure, and on what, or the settings of `trace`. It needs no device.

    `category` narrows metrics and counters. `arch` is an architecture, a vendor or a device's name;
    with it, the metrics include that vendor's own.

    The rest are for settings, whose `category` may be several, with commas. `everything` adds the
    counters that `trace` knows on any vendor, and `config` replaces the usual files. `generate` is
    a file to write them to, which replaces another only with `force`.
    """
    if what not in _LISTS:
        raise UsageError(f"there is no list of '{what}'; {suggest(what, _LISTS)}")
    if force and generate is None:
        raise UsageError("--force lets -G replace a file; add -G FILE, or leave it out")
    if what == "settings":
        if arch is not None:
            raise UsageError("--arch: the settings are the same on every device; leave it out")
        return list_settings(
            (category or "").replace(",", " ").split(),
            everything=everything,
            config=None if config is None else Path(config).expanduser(),
            generate=None if generate is None else Path(generate).expanduser(),
            force=force,
        )
    if everything or generate is not None or config is not None:
        raise UsageError(f"--all, --config and -G are for settings, and not {what}")
    if category is not None and what in ("profiles", "devices"):
        raise UsageError(f"--category is for metrics and counters, and not {what}; leave it out")
    if what == "profiles":
        if arch is not None:
            raise UsageError("--arch: the profiles are the same on every device; leave it out")
        return Listing(profiles=tuple(profiles()))
    sheets = Sheets(arch)
    if what == "devices":
        return Listing(devices=tuple(_devices(sheets)))
    metrics = list(sheets.metrics.values()) if category is None else _of_category(sheets, category)
    if what == "counters":
        return Listing(counters=tuple(sheets.counters(metric.name for metric in metrics)))
    if arch is None and category is None:
        metrics = list(METRICS.values())
    return Listing(metrics=tuple(map(sheets.metric, metrics)))


def _of_category(sheets: Sheets, category: str) -> list[Metric]:
    found = [m for m in sheets.metrics.values() if m.category.lower() == category.lower()]
    if not found:
        known = dict.fromkeys(metric.category for metric in sheets.metrics.values())
        raise UsageError(f"--category: unknown category '{category}'; {suggest(category, known)}")
    return found


def _devices(sheets: Sheets) -> Iterator[Architecture]:
    here = devices.accelerators()
    for name, sheet in sheets.by_name.items():
        yield Architecture(
            name=name,
            vendor=vendor_of(name),
            models=tuple(card.peaks.name for card in cards() if card.architecture == name),
            metrics=sum(metric in sheet.formulas for metric in METRICS),
            present=tuple(
                str(device)
                for device in here
                if name == ("ascend" if device.kind == "npu" else device.architecture)
            ),
        )
