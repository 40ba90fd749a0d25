"""Which recordings a file or a folder holds, by their content."""

import os
import re
from pathlib import Path
from types import ModuleType

from msgspec import Struct

from kernscope.formats.traces import ascend, blocks, kineto_files, rocprof
from kernscope.formats.traces.source import Source
from kernscope.model.errors import UsageError
from kernscope.process import files

READERS: dict[str, ModuleType] = {"ascend": ascend, "rocprof": rocprof, "kineto": kineto_files}

# The folder of a benchmark's workspace that has its traces, and the one there that is of no rank.
TRACES, CAPTURES = "torch_trace", "capture_traces"

_CAPTURE = re.compile(rf"^(?:{CAPTURES}|graph_capture\w*|capture_graph|cuda_graph_capture)")
_NOT_RANKS = {
    "a front end's trace": re.compile(r"async_llm"),
    "a merged trace": re.compile(r"^merged[-_.](?!.*(?:rank|tp)[-_]?\d)", re.IGNORECASE),
}
# Folders of what we, or Magpie, derived from the traces.
_DERIVED = {"trace_split", "gap_analysis", "tracelens"}
_TRACE_SUFFIXES = (".json.gz", ".trace.json", ".pt.trace", "_results.db")
_MOST_FILES = 100_000
_FORMATS = (
    "torch profiler traces, rocprofv3's CSV, JSON or rocpd, and Ascend's trace_view.json, "
    "kernel_details, op_summary or op_statistic, and counters from profile, rocprof-compute or ncu"
)


class Found(Struct, frozen=True):
    """`captures` were recorded while graphs were captured, and only serve to give shapes.

    `errors` names the files that look like traces, and are not read.
    """

    folder: Path
    ranks: list[Source]
    captures: list[Source]
    errors: list[str]
    warnings: list[str] = []

    def require_ranks(self) -> list[Source]:
        if not self.ranks:
            raise UsageError(
                f"{self.folder} holds only traces of graph capture; name one, or the ranks' folder"
            )
        return self.ranks


def discover(path: Path) -> Found:
    if path.is_dir():
        inner = path / TRACES
        return _in_folder(inner if inner.is_dir() and any(inner.iterdir()) else path)
    if not path.is_file():
        remedy = "save it to a file first" if path.exists() else files.missing_file(path)
        raise UsageError(f"{path} is not a file or a folder; {remedy}")
    reader, role = _recognise(path) or _refuse(path)
    beside = path.parent / CAPTURES
    captures = _in_folder(beside, captures_only=True).captures if beside.is_dir() else []
    return Found(path.parent, [READERS[reader].alone(path, role)], captures, [])


def _in_folder(folder: Path, *, captures_only: bool = False) -> Found:
    ranks: dict[str, dict[Path, str]] = {name: {} for name in READERS}
    captures: dict[Path, str] = {}
    aside: dict[Path, str] = {}
    errors: list[str] = []
    for path in _walk(folder, errors):
        parts = path.relative_to(folder).parts
        try:
            reader, role = _recognise(path) or ("", "")
        except UsageError as error:
            errors.append(f"{error}: skipped")
            continue
        what = next((what for what, name in _NOT_RANKS.items() if name.search(path.name)), None)
        if reader == "kineto" and (captures_only or any(map(_CAPTURE.search, parts))):
            captures[path] = role
        elif reader == "kineto" and what:
            aside[path] = what
        elif reader:
            ranks[reader][path] = role
        elif path.name.endswith(_TRACE_SUFFIXES) or re.match(r"rank.*\.json$", path.name):
            errors.append(f"{'/'.join(parts)} is empty or no trace: skipped")
    twins = _drop_twins(ranks["kineto"])
    sources = [s for name, found in ranks.items() if found for s in READERS[name].sources(found)]
    if not (sources or captures or captures_only):
        skipped = [f"{path.name} is {what}; name it to read it" for path, what in aside.items()]
        why = "; ".join([*skipped, *errors][:3]) or f"kernscope reads {_FORMATS}"
        raise UsageError(f"{folder} holds no trace of a rank; {why}")
    alone = [kineto_files.alone(path, "trace") for path in captures]
    return Found(folder, sources, alone, errors, twins)


def _walk(folder: Path, errors: list[str]) -> list[Path]:
    found: dict[Path, Path] = {}
    visited = set(folder.resolve().parents)
    for parent, folders, names in os.walk(
        folder, onerror=lambda e: errors.append(f"{e.filename}: {e.strerror}"), followlinks=True
    ):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(f for f in folders if f not in _DERIVED and not f.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.is_file():
                found.setdefault(path.resolve(), path)  # a link to a file that is here is that file
            elif path.is_symlink():
                errors.append(f"{path.name} is a link to no file: skipped")
        if len(found) > _MOST_FILES:
            raise UsageError(
                f"{folder} has over {_MOST_FILES:,} files; name the traces' own folder"
            )
    return sorted(found.values(), key=files.numeric_order)


def _drop_twins(traces: dict[Path, str]) -> list[str]:
    """A trace that was unpacked beside its gzip is one trace."""
    said = []
    for packed in [p for p in traces if p.suffix == ".gz" and p.with_suffix("") in traces]:
        plain = packed.with_suffix("")
        kept, dropped = (plain, packed) if kineto_files.is_whole(plain) else (packed, plain)
        del traces[dropped]
        said.append(f"{dropped.name} is taken for a copy of {kept.name}, and left out")
    return said


def _recognise(path: Path) -> tuple[str, str] | None:
    head = blocks.head(path)
    for name, reader in READERS.items():
        if role := reader.recognise(head):
            return name, role
    return None


def _refuse(path: Path) -> tuple[str, str]:
    head = blocks.head(path).lstrip()
    if re.match(rb'\{\s*"schema_version"', head):
        raise UsageError(f"{path} is one of kernscope's own results, and no trace; give the trace")
    if head.startswith(b"{") and len(head) >= blocks.BLOCK_BYTES:
        return "kineto", "trace"  # its events may follow a long header
    what = "is no trace" if head else "is empty, or its gzip data is corrupt"
    raise UsageError(f"{path} {what}; kernscope reads {_FORMATS}")
