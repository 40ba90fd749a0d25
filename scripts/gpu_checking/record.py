"""What the check has shown so far: one JSON file, which is also all that resuming needs."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from kernscope.model.errors import UsageError
from kernscope.process.files import write_whole

Outcome = Literal["passed", "failed", "skipped", "not run", "left"]

_CHECKED = ("src", "tests", "examples", "scripts", "compat", "pyproject.toml", "docs/tutorial.md")
_BUILT = ("__pycache__", ".*", "*.egg-info", "build", "results", "benchmark_api")
_ELF = b"\x7fELF"


class Step(Struct, kw_only=True):
    """A test, by pytest's id, or an example. `earlier` has the reasons of retried failures."""

    feature: str
    outcome: Outcome = "left"
    reason: str = ""
    seconds: float | None = None
    earlier: list[str] = []


class Record(Struct, kw_only=True):
    """`machines` has more than one entry if a driver or a version changed between calls."""

    schema_version: int = 1
    tree: str
    card: str
    machines: list[dict[str, str]] = []
    verdict: Literal["passed", "failed", "unfinished"] = "unfinished"
    features: dict[str, dict[Outcome, int]] = {}
    steps: dict[str, Step] = {}

    def save(self, path: Path) -> None:
        self.features = {}
        for step in self.steps.values():
            counts = self.features.setdefault(step.feature, {})
            counts[step.outcome] = counts.get(step.outcome, 0) + 1
        seen = {step.outcome for step in self.steps.values()}
        if seen & {"failed", "skipped"}:
            self.verdict = "failed"
        else:
            self.verdict = "unfinished" if "left" in seen or not seen else "passed"
        write_whole(path, msgspec.json.format(msgspec.json.encode(self)))


def load(path: Path) -> Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}; name another folder") from None


def settle(path: Path, name: str, outcome: Outcome, reason: str, seconds: float | None) -> None:
    record = load(path)
    step = record.steps[name]
    step.outcome, step.reason, step.seconds = outcome, reason, seconds
    record.save(path)


def sources(top: Path) -> list[Path]:
    """The files at or below `top`, less what running or building leaves there."""
    if top.is_file():
        with top.open("rb") as file:
            return [top] * (file.read(len(_ELF)) != _ELF)
    below = sorted(top.iterdir()) if top.is_dir() else []
    return [file for each in below if not any(map(each.match, _BUILT)) for file in sources(each)]


def tree_hash(root: Path) -> str:
    """Of all that the check runs. The manual is left out, so that it can be made to agree."""
    digest = hashlib.sha256()
    for path in (file for name in _CHECKED for file in sources(root / name)):
        digest.update(bytes(path.relative_to(root)) + b"\0")
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
