"""The settings in force: the defaults, then rocprof-sys's files, then its variables."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from kernscope.formats.tracing import placeholders, settings_file, settings_idle
from kernscope.formats.tracing.settings_file import INCLUDE, Entry
from kernscope.formats.tracing.settings_table import (
    BY_NAME,
    DEFAULTS,
    PREFIX,
    SETTINGS,
    Setting,
    name_in,
    settings_of,
    values_of,
)
from kernscope.formats.tracing.settings_values import OUR_DOMAINS, Switch, spelt
from kernscope.model.errors import UsageError
from kernscope.model.trace_settings import TraceSettings

_ENVIRONMENT = "the environment"
_USUAL_FILES = (".rocprof-sys.cfg", ".rocprof-sys.json")
_SUPPRESS = "SUPPRESS_CONFIG"
_MOST_IDLE = 4
_FLAGS = {name: f"--{name}" for name in ("delay", "duration", "counters")} | {
    "sample_hz": "--sample",
    "output_path": "--output-dir",
}


class InForce(Struct, frozen=True, kw_only=True):
    """`values` are by the settings' names, and so are the entries that `chose` them."""

    values: dict[str, Any]
    chose: dict[str, Entry]
    warnings: list[str]


def load(
    config: Path | None, environ: Mapping[str, str] = os.environ
) -> tuple[TraceSettings, list[str]]:
    """The settings and the warnings. `config` replaces the files that `environ` names."""
    found = in_force(config, environ, most_idle=_MOST_IDLE)
    return settings_of(found.values), found.warnings


def checked(settings: TraceSettings) -> TraceSettings:
    """For settings that were changed after `load`."""
    values = values_of(settings)
    for row in SETTINGS:
        value = values[row.name]
        try:
            _check(row, value)
            if row.field in ("duration", "sensor_hz") and getattr(settings, row.field) == 0:
                raise ValueError("give a number above 0, or leave it out")
        except ValueError as remedy:
            name = _FLAGS.get(row.field or "", row.key)
            raise UsageError(f"{name} is {spelt(value)!r}; {remedy}") from None
    return settings


def in_force(
    config: Path | None,
    environ: Mapping[str, str],
    *,
    most_idle: int | None = None,
    to_be_made: Path | None = None,
) -> InForce:
    """`to_be_made` is a file that may be named already, though it is not there yet."""
    values, warnings, idle = dict(DEFAULTS), [], []
    chose: dict[str, Entry] = {}
    skipped = {os.path.realpath(to_be_made)} if to_be_made and not to_be_made.exists() else set()
    files = _of_files(_files(environ) if config is None else [config], environ, skipped)
    for entry in (*files, *_of_environment(environ)):
        row = BY_NAME.get(name_in(entry.key))
        if row is None:
            if meant := settings_idle.meant(entry.key):
                warnings.append(f"{entry.place}: {entry.key} is ignored; did you mean {meant}?")
            else:
                idle.append(entry.key)
            continue
        value, before = _parsed(row, entry), chose.get(row.name)
        renamed = before and before.source == entry.source and before.key != entry.key
        if before and renamed and value != values[row.name]:
            warnings.append(
                f"{entry.place}: {entry.key} overrides {before.key}, which is the same setting; "
                "keep one of them"
            )
        values[row.name], chose[row.name] = value, entry
    idle += [f"the domain {name}" for name in values["ROCM_DOMAINS"] if name not in OUR_DOMAINS]
    if idle:
        warnings.append(settings_idle.warning(idle, most_idle))
    return InForce(values=values, chose=chose, warnings=warnings)


def _files(environ: Mapping[str, str]) -> list[Path]:
    suppress = Entry(PREFIX + _SUPPRESS, environ.get(PREFIX + _SUPPRESS) or "off", _ENVIRONMENT)
    if _parsed(Setting(_SUPPRESS, Switch(), None, "", ""), suppress):
        return []
    usual = [Path(home, name) for name in _USUAL_FILES if (home := environ.get("HOME"))]
    named = _paths(environ.get(PREFIX + INCLUDE, ""), environ) or usual
    return [path for path in named if path not in usual or os.access(path, os.F_OK)]


def _paths(text: str, environ: Mapping[str, str]) -> list[Path]:
    text = re.sub(r"%env\{(\w+)\}%", lambda match: environ.get(match[1], ""), text)
    names = filter(None, map(str.strip, re.split("[:;]", text)))
    return [Path(environ.get("HOME", "~") + n[1:] if n.startswith("~/") else n) for n in names]


def _of_files(paths: list[Path], environ: Mapping[str, str], skipped: set[str]) -> Iterator[Entry]:
    """A file may name others, which are read at that line."""
    for path in paths:
        if (real := os.path.realpath(path)) in skipped:
            continue
        for entry in settings_file.read(path, environ):
            if name_in(entry.key) == INCLUDE:
                yield from _of_files(_paths(entry.text, environ), environ, skipped | {real})
            else:
                yield entry


def _of_environment(environ: Mapping[str, str]) -> Iterator[Entry]:
    """An empty variable is not set. Old names come first, so that new ones override them."""
    keys = {row.key for row in SETTINGS}
    for key in sorted(environ, key=lambda key: (key in keys, key)):
        text = environ[key].strip().rstrip("; ")
        is_ours = key in keys or key.startswith(PREFIX)
        if text and is_ours and name_in(key) not in (INCLUDE, _SUPPRESS):
            yield Entry(key, text, _ENVIRONMENT)


def _parsed(row: Setting, entry: Entry) -> Any:
    try:
        value = row.type.parse(entry.text)
        _check(row, value)
    except ValueError as remedy:
        raise UsageError(f"{entry.place}: {entry.key} is {entry.text[:200]!r}; {remedy}") from None
    return value


def _check(row: Setting, value: Any) -> None:
    row.type.check(value)
    if row.field in ("output_path", "output_prefix"):
        placeholders.check(value)
