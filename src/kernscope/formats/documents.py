"""Our JSON, as it is written."""

import json

import msgspec

from kernscope.model.version import SCHEMA_VERSION


def encode(document: object) -> bytes:
    return msgspec.json.format(compact(document), indent=2) + b"\n"


def compact(document: object) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:  # a file's name need not be UTF-8
        return json.dumps(msgspec.to_builtins(document), ensure_ascii=False).encode(
            errors="replace"
        )


def of_record(mode: str, record: msgspec.Struct) -> dict[str, object]:
    return {"schema_version": SCHEMA_VERSION, "mode": mode, **msgspec.structs.asdict(record)}
