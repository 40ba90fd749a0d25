"""rocprof-sys's configuration files: `KEY = value` lines, JSON or XML."""

import codecs
import json
import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from msgspec import Struct

from kernscope.formats.tracing.settings_table import BY_NAME, DEFAULTS, PREFIX, Setting, name_in
from kernscope.formats.tracing.settings_values import spelt
from kernscope.model.errors import UsageError, suggest
from kernscope.process.files import missing_file

INCLUDE = "CONFIG_FILE"
_FORMAT = 1
_LARGEST = 16 << 20
_LINE = re.compile(r"(?:export\s+)?(?P<key>(?:\$env:|\$)?\w+)(?:\s*(?P<equals>=)\s*|\s+|$)(.*)")
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|(?P<end>[\s;]*(?:(?<![^\s;])#.*)?$)|[\s;]+|.""")
# $env{NAME} and $cfg{NAME} are placeholders, which are expanded later.
_VARIABLE = re.compile(r"\$(?!(?:env|cfg|ENV|CFG)\{)(?:env:(\w+)|\{(\w+)\}|(\w+))")


class Entry(Struct, frozen=True):
    """`source` is a file's name, or the environment."""

    key: str
    text: str
    source: str
    line: int | None = None

    @property
    def place(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


def read(path: Path, environ: Mapping[str, str]) -> list[Entry]:
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST + 1)
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(f"there is no settings file {path}; {missing_file(path)}") from None
    except OSError as error:
        raise UsageError(f"cannot read the settings in {path}: {error.strerror}") from None
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16", "replace") if wide else raw.decode("utf-8-sig", "surrogateescape")
    if len(raw) > _LARGEST or "\0" in text:
        raise UsageError(f"{path} is no settings file; `kernscope list settings -G FILE` makes one")
    if text.lstrip().startswith(("{", "<")):
        return _of_tree(text.lstrip(), str(path))
    return list(_of_lines(text, str(path), environ))


def written(rows: Iterable[Setting], values: Mapping[str, Any]) -> str:
    lines = [
        f"# Settings for `kernscope trace`, format {_FORMAT}. Choose this file with",
        f"# {PREFIX}{INCLUDE}. A variable with a key's name overrides its line.",
    ]
    for row in rows:
        default, text = (spelt(of[row.name]) for of in (DEFAULTS, values))
        about = f"{row.description} ({row.type.name}; default: {default or 'empty'})"
        lines += ["", *textwrap.wrap(about, 90, initial_indent="# ", subsequent_indent="# ")]
        # rocprof-sys stops at a key that it does not know, and the file may serve it too.
        hidden = "# " if row.prefix != PREFIX and text == default else ""
        value = shlex.quote(text) if re.search(r"""[\s#'"$]""", text) else text
        lines.append(f"{hidden}{row.key} = {value}".rstrip())
    return "\n".join([*lines, ""])


def _of_lines(text: str, source: str, environ: Mapping[str, str]) -> Iterator[Entry]:
    variables: dict[str, str] = {}
    environ = dict(environ)
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), start=1):
        if not line or line.startswith("#"):
            continue
        place, match = f"{source}:{number}", _LINE.fullmatch(line)
        if not match or not (match["equals"] or match["key"].upper().startswith((PREFIX, "$"))):
            raise UsageError(f"{place}: {line[:60]!r} is no setting; write KEY = value")
        key, value = match["key"], match[3]
        # Other keys' values are not ours to judge: some are regular expressions.
        if key.startswith("$") or name_in(key) in (*BY_NAME, INCLUDE):
            value = _value(value, place, variables, environ)
        if key.startswith("$env:"):
            key = key.removeprefix("$env:")
            environ.setdefault(key, value)
        elif key.startswith("$"):
            variables.setdefault(key[1:], value)  # rocprof-sys keeps the first
            continue
        variables[key] = value
        yield Entry(key, value, source, number)


def _value(text: str, place: str, variables: dict[str, str], environ: Mapping[str, str]) -> str:
    """Less its quotes, and any `;` or comment at its end. Single quotes keep a `$` as it is."""

    def lookup(match: re.Match[str]) -> str:
        if match[1]:
            return environ.get(match[1], "")
        name, known = match[2] or match[3], {**environ, **variables}
        if name not in known:
            remedy = suggest(name, variables, otherwise=f"put `${name} = ...` above it")
            raise UsageError(f"{place}: ${name} is not defined; {remedy}")
        return known[name]

    value = bare = ""
    for piece in _PIECE.finditer(text):
        if piece[0] in ("'", '"'):
            raise UsageError(f"{place}: a {piece[0]} is not closed; balance the quotes")
        if piece[0].startswith(("'", '"')):
            inside = piece[0][1:-1]
            value += _VARIABLE.sub(lookup, bare)
            value += inside if piece[0][0] == "'" else _VARIABLE.sub(lookup, inside)
            bare = ""
        elif not piece["end"]:
            bare += piece[0]
    return value + _VARIABLE.sub(lookup, bare)


def _of_tree(text: str, source: str) -> list[Entry]:
    found: list[tuple[str, object]] = []

    def note(node: dict[str, Any]) -> dict[str, Any]:
        found.extend((k, v["value"]) for k, v in node.items() if type(v) is dict and "value" in v)
        return node

    try:
        if text.startswith("{"):
            json.loads(text, object_hook=note)
        else:
            nodes = ElementTree.fromstring(text).iterfind(".//*[value]")
            found += [(node.tag, node.findtext("value", "").strip()) for node in nodes]
    except (ValueError, RecursionError, ElementTree.ParseError) as error:
        raise UsageError(f"{source} is damaged ({error}); mend it, or make a new one") from None
    if not found:
        raise UsageError(f"{source} gives no {PREFIX} key a 'value'; write KEY = value lines")
    for key, value in found:
        if not isinstance(value, str | int | float):
            raise UsageError(f"{source}: give {key} a string, a number, true or false")
    return [Entry(key, spelt(value), source) for key, value in found]
