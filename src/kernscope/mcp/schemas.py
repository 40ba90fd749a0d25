"""JSON Schemas of the tools' records, and holding a call to them."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from kernscope.model.errors import UsageError, suggest

S = TypeVar("S", bound=Struct)
Json = dict[str, Any]

_NULL = {"type": "null"}


def description_of(record: type[Struct]) -> str:
    return " ".join((record.__doc__ or "").split())


def of_arguments(record: type[Struct]) -> Json:
    """Flat, and with no unions that only say `optional`, since many clients take nothing else."""
    schema = _rooted(record)
    properties = {name: _plain(own) for name, own in schema["properties"].items()}
    return {key: schema[key] for key in ("type", "required", "additionalProperties")} | {
        "properties": properties
    }


def of_answer(record: type[Struct]) -> Json:
    return _rooted(record)


def checked(given: Mapping[str, Any], record: type[S]) -> S:
    """Null is an argument that was not given, and so is Magpie's empty string."""
    known = record.__struct_fields__
    for name in (name for name in given if name not in known):
        remedy = suggest(name, known) if known else "this tool takes none"
        raise UsageError(f"unknown argument '{name}'; {remedy}")
    values = {name: value for name, value in given.items() if value not in (None, "")}
    for name in (name for name, value in values.items() if _has_nul(value)):
        raise UsageError(f"{name} holds a NUL character; remove it")
    try:
        return msgspec.convert(values, record)
    except msgspec.ValidationError as error:
        raise UsageError(_explained(str(error), record)) from None


def _has_nul(value: object) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_nul, value))
    return isinstance(value, str) and "\0" in value


def _explained(error: str, record: type[Struct]) -> str:
    what, at, where = error.replace(" | null", "").rpartition(" - at `$.")
    if not at:
        return f"{error.replace('Object missing required field', 'missing argument')}; give it"
    where = where.rstrip("`")
    own = of_arguments(record)["properties"][where.partition("[")[0]]
    remedy = f"use one of {', '.join(own['enum'])}" if "enum" in own else "see the tool's schema"
    return f"{where}: {what[0].lower()}{what[1:].replace('enum ', '')}; {remedy}"


def _rooted(record: type[Struct]) -> Json:
    """MCP wants an object at the root, and not a reference to one."""
    parts = msgspec.json.schema(record)["$defs"]
    root: Json = parts.pop(record.__name__)
    return root | ({"$defs": parts} if parts else {})


def _plain(schema: Json) -> Json:
    if schema.get("default", True) is None:
        del schema["default"]
    if "anyOf" in schema:
        ways = [way for way in schema.pop("anyOf") if way != _NULL]
        schema |= ways[0] if len(ways) == 1 else {"anyOf": ways}
    return schema | ({"type": "string"} if "enum" in schema else {})
