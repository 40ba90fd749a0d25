"""`kernscope list settings`: the settings of `trace` that are in force, and a file of them."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernscope.analysis.tracing.counters import DERIVED
from kernscope.formats.tracing import settings_file
from kernscope.formats.tracing.settings import InForce, in_force
from kernscope.formats.tracing.settings_table import (
    COUNTERS_CATEGORY,
    DEFAULTS,
    PREFIX,
    SETTINGS,
    Setting,
)
from kernscope.model.device import VENDORS
from kernscope.model.errors import UsageError, suggest
from kernscope.model.listing import Listing, SettingInfo, TraceCounter
from kernscope.process.files import write_whole

_CATEGORIES = tuple(sorted({name for row in SETTINGS for name in row.categories.split()}))
# rocprof-sys-avail's other names for them.
_ALSO = {
    **dict.fromkeys(("rocprof-sys", "rocprofsys", "omnitrace"), _CATEGORIES),
    **dict.fromkeys(("counters", "hw_counters"), (COUNTERS_CATEGORY,)),
}


def list_settings(
    categories: Sequence[str],
    *,
    everything: bool,
    config: Path | None,
    generate: Path | None,
    force: bool,
) -> Listing:
    wanted = {name for given in categories for name in _meaning(given)} or set(_CATEGORIES)
    rows = [row for row in SETTINGS if wanted & set(row.categories.split())]
    found = in_force(config, os.environ, to_be_made=generate)
    if generate:
        # What the user has set is written too, so that the file gives the same settings.
        kept = [row for row in SETTINGS if row in rows or row.name in found.chose]
        _write(generate, settings_file.written(kept, found.values), force)
    with_counters = everything or any(_meaning(c) == (COUNTERS_CATEGORY,) for c in categories)
    return Listing(
        settings=tuple(_described(row, found) for row in rows),
        trace_counters=_counters() if with_counters else (),
        written=str(generate) if generate else None,
        warnings=tuple(found.warnings),
    )


def _meaning(category: str) -> tuple[str, ...]:
    name = category.lower().removeprefix("settings::")
    if name not in (*_CATEGORIES, *_ALSO):
        raise UsageError(
            f"--categories: unknown category '{category}'; {suggest(name, _CATEGORIES)}"
        )
    return _ALSO.get(name, (name,))


def _write(path: Path, text: str, force: bool) -> None:
    if path.suffix in (".json", ".xml"):
        raise UsageError(f"-G writes `KEY = value` lines; name it {path.with_suffix('.cfg')}")
    if path.is_file() and not force:
        raise UsageError(f"-G: {path} is there already; add --force to replace it")
    write_whole(path, text.encode())


def _described(row: Setting, found: InForce) -> SettingInfo:
    entry = found.chose.get(row.name)
    return SettingInfo(
        key=row.key,
        value=found.values[row.name],
        default=DEFAULTS[row.name],
        source=entry.place if entry else None,
        type=row.type.name,
        categories=tuple(row.categories.split()),
        description=row.description,
        formerly=row.formerly and PREFIX + row.formerly,
    )


def _counters() -> tuple[TraceCounter, ...]:
    return tuple(
        TraceCounter(
            name=name,
            unit=counter.unit,
            description=counter.description,
            vendors=tuple(VENDORS[kind] for kind in counter.formulas),
        )
        for name, counter in DERIVED.items()
    )
