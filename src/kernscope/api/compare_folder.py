"""`compare` on a folder that `extract` wrote: its kernels, and the gain for the whole run."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernscope.analysis import projection
from kernscope.api.naming import KernelLike
from kernscope.formats import extracted_folder
from kernscope.formats.extracted_folder import CANDIDATE, PROBLEM, RECORD, Record
from kernscope.judge import sources
from kernscope.model.errors import UsageError
from kernscope.model.extraction import Projection
from kernscope.model.kernels import Kernel
from kernscope.model.results import Comparison, RunInfo
from kernscope.model.settings import Settings
from kernscope.present.projection import projection_of

_MOST_NAMED = 4


def expanded(kernels: Sequence[KernelLike]) -> list[KernelLike]:
    """A folder that comes first stands for its problem, and for every model beside that."""
    paths = [Path(k).expanduser() if isinstance(k, str | os.PathLike) else None for k in kernels]
    folders = [path for path in paths if path and os.path.isdir(path)]  # noqa: PTH112
    problems = [found for path in folders for found in _problems_in(path)]
    if not problems:
        return list(kernels)
    if len(problems) > 1:
        names = ", ".join(str(each) for each in problems[:_MOST_NAMED])
        more = ", ..." * (len(problems) > _MOST_NAMED)
        raise UsageError(
            f"there are {len(problems)} problems here ({names}{more}), and compare takes one; "
            f"run `kernscope compare {shlex.quote(str(problems[0]))}`, and likewise for the others"
        )
    if not paths[0] or not _problems_in(paths[0]):
        raise UsageError(f"{problems[0]} has the baseline; name that folder first")
    folder, record = problems[0], extracted_folder.read(problems[0])
    assert record
    if not (folder / PROBLEM).is_file():
        raise UsageError(
            f"{folder} has lost its {PROBLEM}; run extract again, which keeps the rest"
        )
    named = {path.resolve() for path in paths[1:] if path and os.path.isfile(path)}  # noqa: PTH113
    found = [
        path
        for path in sorted(folder.glob("*.py"))
        if path.name != PROBLEM
        and path.resolve() not in named
        and (path.name == CANDIDATE or sources.may_define(path, "ModelNew", "Model"))
    ]
    others = [*found, *kernels[1:]]
    if not others:
        raise UsageError(f"{folder} has no candidate; copy {PROBLEM} to {CANDIDATE}, and edit that")
    untouched = folder / CANDIDATE
    if len(others) > 1 and extracted_folder.is_unedited(untouched, record, CANDIDATE):
        others = [each for each in others if each != untouched]
    return [folder / PROBLEM, *others]


def _problems_in(path: Path) -> list[Path]:
    if (path / RECORD).is_file():
        return [path]
    return sorted(each.parent for each in path.glob(f"*/{RECORD}"))


class Extracted(NamedTuple):
    """The kernels as they were before the run. `copies` are those that nobody has edited."""

    record: Record
    baseline: int
    is_intact: bool
    copies: dict[int, str]

    @classmethod
    def among(cls, kernels: Sequence[Kernel], baseline: int) -> "Extracted | None":
        paths = [Path(k.target.file) if k.target and k.target.file else None for k in kernels]
        first = paths[0]
        record = first and first.name == PROBLEM and extracted_folder.read(first.parent)
        if not (first and record):
            return None
        copies = {
            index: path.name
            for index, path in enumerate(paths)
            if index and path
            for name in (CANDIDATE, PROBLEM)
            if extracted_folder.is_unedited(path, record, name)
        }
        return cls(record, baseline, extracted_folder.is_unedited(first, record, PROBLEM), copies)

    def warnings(self, inputs: object, settings: Settings) -> list[str]:
        said = [f"{name} is still a copy of the baseline; edit it" for name in self.copies.values()]
        if why := self._obstacle(inputs, settings):
            said.append(f"no gain is projected, since {why}")
        return said

    def projection(self, comparison: Comparison, run: RunInfo, inputs: object) -> Projection | None:
        if self._obstacle(inputs, run.settings) or run.interrupted:
            return None
        figures = projection.project(comparison, self.copies, self.record, run.device)
        return figures and projection_of(figures, self.record, comparison, run)

    def _obstacle(self, inputs: object, settings: Settings) -> str | None:
        reasons = {
            f"{PROBLEM} was edited, and may no longer do the recorded work": not self.is_intact,
            "--inputs replaces the recorded arguments": inputs is not None,
            f"the baseline is not {PROBLEM}": self.baseline != 0,
            "--kernel-filter times only part of the work": settings.kernel_filter,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)
