"""The folder of a suite, in which each problem's result is kept as it comes."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from kernscope.analysis import suite
from kernscope.api.compare import publish
from kernscope.formats import documents, suite_folder
from kernscope.formats.suite_folder import Done, Progress
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.results import CompareResult
from kernscope.model.suite import SuiteProblem, SuiteResult
from kernscope.model.words import counted
from kernscope.process import build_cache, files, workspace
from kernscope.process.workspace import Workspace
from kernscope.remote.crew import LostError

_log = logging.getLogger(__name__)


class SuiteRun(contextlib.ExitStack):
    def __init__(self, parent: Path, key: str, digests: Mapping[str, str], *, resume: bool) -> None:
        """`key` stands for the folders and the settings, and `digests` for each problem's files."""
        super().__init__()
        self._digests = digests
        self._open: dict[str, Workspace] = {}
        self._while_empty = self.enter_context(contextlib.ExitStack())
        found = self._unfinished(parent, key) if resume else None
        self._workspace, self._progress = found or self._new(parent, key)
        self.folder = self._workspace.folder
        self.callback(self._discard_open)
        self.problems = {
            name: structs.replace(done.problem, resumed=True)
            for name, done in self._progress.done.items()
            if done.digest == digests.get(name)
        }
        if self.problems:
            done = counted(len(self.problems), "problem")
            _log.warning("resuming %s, with %s done", self.folder.name, done)

    @property
    def device(self) -> Device | None:
        return self._progress.device

    def open_workspace(self, name: str) -> Workspace:
        if name in self._open:  # it is being tried again
            self._open[name].discard()
        self._open[name] = Workspace.new(self.folder / "problems" / name, "compare")
        return self._open[name]

    def keep(
        self, name: str, outcome: CompareResult | KernscopeError, candidates: Sequence[str]
    ) -> None:
        """Bad input is that problem's verdict. What the machine lacks ends the suite."""
        if isinstance(outcome, LostError):  # which a later run may yet finish
            self.problems[name] = SuiteProblem(name=name, verdict="pending", reason=str(outcome))
            return
        if isinstance(outcome, UsageError):
            self.problems[name] = SuiteProblem(name=name, verdict="error", reason=str(outcome))
        elif isinstance(outcome, KernscopeError):
            raise outcome
        else:
            publish(outcome, self._open.pop(name))
            if outcome.run.interrupted:
                return
            self._check_device(outcome)
            self.problems[name] = _summary(name, outcome, candidates)
        self._progress.done[name] = Done(self._digests[name], self.problems[name])
        self._while_empty.close()
        self._save_progress()

    def publish(self, result: SuiteResult) -> None:
        self._progress.finished = all(problem.verdict != "pending" for problem in result.problems)
        self._workspace.publish(suite_folder.REPORT, documents.encode(suite_folder.report(result)))
        self._save_progress()

    def _unfinished(self, parent: Path, key: str) -> tuple[Workspace, Progress] | None:
        """The newest run of this suite, if it can go on and no process is working on it."""
        for folder in sorted(files.whole(parent).glob("suite_*"), reverse=True):
            progress = suite_folder.read_progress(folder)
            if progress and progress.key == key:
                lock = build_cache.locked(folder, wait=False)
                if progress.finished or not self.enter_context(lock):
                    return None
                return Workspace(str(folder), folder.name.removeprefix("suite_")), progress
        return None

    def _new(self, parent: Path, key: str) -> tuple[Workspace, Progress]:
        made = self._while_empty.enter_context(workspace.opened(parent, "suite"))
        self.enter_context(build_cache.locked(made.folder))
        return made, Progress(key=key)

    def _discard_open(self) -> None:
        for unfinished in self._open.values():
            unfinished.discard()

    def _check_device(self, result: CompareResult) -> None:
        before, now = self.device, result.run.device
        if not before or (before.kind, before.name) == (now.kind, now.name):
            self._progress.device = now
        elif before.kind == now.kind == "cpu" and result.run.place and result.run.place.node:
            _log.warning("%s was timed on %s, and others on %s", result.run.workspace, now, before)
        else:
            raise UsageError(
                f"{self.folder.name} was begun on {before}, and this is {now}; "
                "pass --no-resume to start anew"
            )

    def _save_progress(self) -> None:
        files.write_whole(self.folder / suite_folder.PROGRESS, documents.encode(self._progress))


def _summary(name: str, result: CompareResult, names: Sequence[str]) -> SuiteProblem:
    baseline, *kernels = result.kernels
    best = suite.best_candidate(result)
    assert best
    return SuiteProblem(
        name=name,
        verdict=best.verdict,
        reason=f"the baseline: {baseline.reason}" if baseline.verdict != "correct" else best.reason,
        candidate=names[kernels.index(best)],
        speedup=best.speedup,
        outcome=best.outcome,
        verdicts={file: kernel.verdict for file, kernel in zip(names, kernels, strict=True)},
        workspace=result.run.workspace,
    )
