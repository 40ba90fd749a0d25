"""A suite on disk: which candidates belong to which problem, and the record of its progress."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from kernscope.model.device import Device
from kernscope.model.suite import SuiteProblem, SuiteResult
from kernscope.model.version import SCHEMA_VERSION
from kernscope.process import files

PROGRESS, REPORT = "suite_progress.json", "suite_report.json"

_SOURCES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip")
_KERNELBENCH_SAMPLE = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel")


class Done(Struct, frozen=True):
    """`digest` is of the files that were judged."""

    digest: str
    problem: SuiteProblem


class Progress(Struct, kw_only=True):
    """`key` stands for the folders and the settings, which a resumed run must share."""

    schema_version: int = SCHEMA_VERSION
    key: str
    finished: bool = False
    device: Device | None = None
    done: dict[str, Done] = {}


def read_progress(folder: Path) -> Progress | None:
    """None if there is none that this version can continue."""
    try:
        progress = msgspec.json.decode((folder / PROGRESS).read_bytes(), type=Progress)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    return progress if progress.schema_version == SCHEMA_VERSION else None


def report(result: SuiteResult) -> dict[str, object]:
    return {"schema_version": SCHEMA_VERSION, "mode": "suite", **msgspec.to_builtins(result)}


def python_files(folder: Path) -> list[Path]:
    """Those below a folder, with numbers in their names in numeric order."""
    return sorted(_files(folder, [".py"]), key=files.numeric_order)


def helpers(folders: Iterable[Path], judged: Collection[Path]) -> list[Path]:
    """The other sources below these folders, any of which a kernel may import or compile."""
    found = {folder / path for folder in folders for path in _files(folder, _SOURCES)}
    return sorted(found.difference(judged))


def _files(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    found = (
        p.relative_to(folder) for p in folder.rglob("*") if p.suffix in suffixes and p.is_file()
    )
    return (path for path in found if not any(part.startswith(".") for part in path.parts))


def owners(candidate: Path, problems: Iterable[Path]) -> list[Path]:
    """The problems that a candidate is named after, by the closest of the rules that fit."""
    sample = _KERNELBENCH_SAMPLE.fullmatch(candidate.stem)

    def closeness(problem: Path) -> tuple[int, int]:
        bare, stem = problem.with_suffix(""), problem.stem
        if problem == candidate or bare in candidate.parents:
            return 4, len(bare.parts)
        if stem in (candidate.stem, candidate.parent.name):
            return 3, 0
        if candidate.stem.startswith((f"{stem}_", f"{stem}-", f"{stem}.")):
            return 2, 2 * len(stem) + (problem.parent == candidate.parent)
        if sample and stem.partition("_")[0] == sample[2]:
            level = re.fullmatch(r"level_?(\d+)", problem.parent.name)
            return int(not level or level[1] == sample[1]), 0
        return 0, 0

    scores = {problem: closeness(problem) for problem in problems}
    best = max(scores.values(), default=(0, 0))
    return [problem for problem, score in scores.items() if score == best and best[0]]


def digest(paths: Iterable[Path]) -> str:
    made = hashlib.sha256()
    for path in paths:
        made.update(hashlib.sha256(bytes(path) + b"\0" + path.read_bytes()).digest())
    return made.hexdigest()
