"""The names of sampled addresses. They are kept beside the records, and outlast the binaries."""

import contextlib
import functools
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from kernscope.formats.demangling import demangle
from kernscope.formats.elf import Elf, Symbols
from kernscope.model.errors import UsageError
from kernscope.model.timeline import NONE
from kernscope.process.files import write_whole

SUFFIX = ".symbols"
_VERSION = 1
# A symbol's version, or the compiler's mark on a copy or a part of a function.
_VARIANT = re.compile(r"@.*|(\.(cold|part|isra|constprop|lto_priv|localalias|llvm)(\.\d+)?)+$")

# By a module's number and then an address. The name is empty where the file has no symbol.
Names = dict[int, dict[int, str]]


class Module(NamedTuple):
    """A file as it was when it was first sampled. Its `size` is 0 if it was not on disk."""

    path: str
    size: int
    modified_ns: int


class _Stored(msgspec.Struct):
    format_version: int
    names: Names


def resolve(
    records: Path, modules: Mapping[int, Module], wanted: Mapping[int, Collection[int]]
) -> tuple[Names, list[str]]:
    """Also the paths of the modules that have changed or gone, whose names are missing."""
    path = records.with_suffix(SUFFIX)
    names, lost, added = _stored(path), [], False
    for number, addresses in wanted.items():
        module, known = modules.get(number), names.setdefault(number, {})
        missing = [address for address in addresses if address not in known]
        if not (missing and module and module.size):
            continue
        if (symbols := _symbols(module) if _is_unchanged(module) else None) is None:
            lost.append(module.path)
            continue
        rows = symbols.find(np.array(missing, np.int64)).tolist()
        found = {row: demangle(_VARIANT.sub("", symbols.name(row))) for row in {*rows} - {NONE}}
        known |= {address: found.get(row, "") for address, row in zip(missing, rows, strict=True)}
        added = True
    if added:
        with contextlib.suppress(UsageError):  # another's run may be read, but not written to
            write_whole(path, msgspec.json.encode(_Stored(_VERSION, names)))
    return names, list(dict.fromkeys(lost))


def _stored(path: Path) -> Names:
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
    except (OSError, ValueError, msgspec.DecodeError):
        return {}
    if stored.format_version != _VERSION:
        raise UsageError(
            f"{path} has format version {stored.format_version}; use a newer kernscope"
        )
    return stored.names


def _is_unchanged(module: Module) -> bool:
    try:
        status = Path(module.path).stat()
    except OSError:
        return False
    return (status.st_size, status.st_mtime_ns) == (module.size, module.modified_ns)


@functools.lru_cache(maxsize=64)
def _symbols(module: Module) -> Symbols | None:
    """The processes of one run mostly have the same libraries."""
    try:
        return Elf(Path(module.path)).functions()
    except UsageError:
        return None
