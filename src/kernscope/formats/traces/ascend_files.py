"""Which of Ascend's files belong to one process, and what the files beside them say of it."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from kernscope.formats.traces.source import Source, rank_in_path
from kernscope.model.timeline import Chip

# The tables by the names that the profiler gives them, best first. Those in a row tell the same.
_TABLES = (("kernel_details", "op_summary"), ("trace_view", "msprof"), ("op_statistic",))
_ROW_OF = {"kernel_details": 0, "op_summary": 0, "trace_view": 1, "op_statistic": 2}
_NAME = re.compile(rf"(.*?)({'|'.join(name for row in _TABLES for name in row)})(.*)")
_PART = re.compile(r"((?:_slice|_\d{1,9})*)(?:_\d{14,})?")
_SLICE_OR_TIME = re.compile(r"_slice_\d+|_\d{14,}")
_OUTPUT = "ASCEND_PROFILER_OUTPUT"
_SETTINGS = re.compile(r"profiler_info_(\d+)\.json")


def sources(files: dict[Path, str]) -> list[Source]:
    groups: dict[tuple[Path, str | None], dict[Path, str]] = defaultdict(dict)
    for path, role in sorted(files.items()):
        if role in _ROW_OF:
            folder = _recording(path)
            groups[(folder, None) if folder else (path.parent, _label(path))][path] = role
    found = []
    for (_, label), group in groups.items():
        chosen = {path: group[path] for row in range(len(_TABLES)) for path in _best(group, row)}
        found.append(source(chosen))
        if label is not None:  # outside the profiler's folders, a second export is another run
            main = group[found[-1].path]
            names = {_stem(path) for path in chosen}
            others = (p for p, role in group.items() if role == main and _stem(p) not in names)
            found += [source({path: main}) for path in others if "_slice_" not in path.name]
    return found


def source(files: dict[Path, str]) -> Source:
    return Source(reader="ascend", files=files, rank=_rank(next(iter(files))))


def world_size(path: Path) -> int | None:
    folder = _recording(path) or path.parent
    size = _field(folder / "profiler_metadata.json", "distributed_args", "world_size")
    return size if isinstance(size, int) else None


def chip(path: Path, device: int | str) -> Chip | None:
    """The device as msprof's info.json describes it. A process's only one may have any number."""
    files = _device_files(path)
    for file in files:
        if len(files) == 1 or file.suffix == f".{device}":
            try:
                units = int(_field(file, "DeviceInfo", 0, "ai_core_num"))
                clock = float(_field(file, "DeviceInfo", 0, "aic_frequency"))
            except (TypeError, ValueError):
                return None
            return Chip(architecture="ascend", units=units or None, clock_mhz=clock or None)
    return None


def process_id(path: Path) -> int | None:
    said = (str(_field(file, "pid")) for file in _device_files(path))
    return next((int(text) for text in said if text.isdecimal()), None)


def _device_files(path: Path) -> list[Path]:
    folder = _recording(path) or path.parent
    files = [f for depth in ("", "*/", "PROF_*/*/") for f in folder.glob(f"{depth}info.json.*")]
    return [file for file in files if file.suffix[1:].isdigit()]


def _recording(path: Path) -> Path | None:
    """The folder that the profiler made for the file's process, if the file is still in it."""
    near = path.absolute().parents[:3]
    if near[0].name == _OUTPUT:
        return near[1]
    for folder in near:
        if folder.name.startswith("PROF_"):
            if folder.parent.name.endswith("_ascend_pt") or (folder.parent / _OUTPUT).is_dir():
                return folder.parent
            return near[1] if near[0].name in ("summary", "timeline") else folder
    return near[0] if near[0].name == "mindstudio_profiler_output" else None


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _label(path: Path) -> str:
    """What a user added to the table's name."""
    match = _NAME.fullmatch(_stem(path))
    return _SLICE_OR_TIME.sub("", match[1] + match[3]) if match else _stem(path)


def _best(group: dict[Path, str], row: int) -> list[Path]:
    """The slices of one table, each from its newest export."""
    paths = [path for path, role in group.items() if _ROW_OF[role] == row]
    for table in _TABLES[row]:
        parts = {
            match[1]: path
            for path in paths
            if _stem(path).startswith(table) and (match := _PART.fullmatch(_stem(path), len(table)))
        }
        if parts:
            slices = [path for part, path in parts.items() if "slice" in part]
            return slices or list(parts.values())
    return [path for path in paths if "_slice_" in path.name] or paths[:1]


def _rank(path: Path) -> int | None:
    """The file's own name comes first, then the profiler's settings, then the folders."""
    folder = _recording(path) or path.absolute().parent
    if (named := rank_in_path(Path("/", path.name))) is not None:
        return named
    settings = list(folder.glob("profiler_info*.json"))
    if len(settings) == 1:
        if (recorded := str(_field(settings[0], "rank_id"))).isdecimal():
            return int(recorded)
        if match := _SETTINGS.fullmatch(settings[0].name):
            return int(match[1])
    return rank_in_path(folder / path.name)


def _field(path: Path, *keys: str | int) -> Any:
    try:
        value = msgspec.json.decode(path.read_bytes())
        for key in keys:
            value = value[key]
    except (OSError, msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return value
