"""What `compare_suite` returns."""

from typing import Literal

from msgspec import Struct

from kernscope.model.device import Device
from kernscope.model.environment import Place
from kernscope.model.results import Outcome, Speedup, Verdict


class SuiteProblem(Struct, frozen=True, kw_only=True):
    """One problem, by its best candidate. `workspace` holds the whole comparison."""

    name: str
    verdict: Verdict | Literal["missing", "pending"]
    reason: str
    candidate: str | None = None
    speedup: Speedup | None = None
    outcome: Outcome | None = None
    verdicts: dict[str, Verdict] = {}
    workspace: str | None = None
    resumed: bool = False


class SuiteResult(Struct, frozen=True, kw_only=True):
    """`fast_p` is keyed by p. A problem with no candidate, or no result yet, counts as failed."""

    problems: tuple[SuiteProblem, ...]
    fast_p: dict[str, float]
    fast_p_by_estimate: dict[str, float]
    geometric_mean: float | None
    device: Device | None
    workspace: str
    interrupted: bool
    place: Place | None = None

    @property
    def passed(self) -> bool:
        return all(problem.verdict == "correct" for problem in self.problems)
