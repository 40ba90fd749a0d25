"""Testing the test: answers that were not computed from the inputs have to fail."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from kernscope.judge.child import checker, closeness
from kernscope.judge.child.trial import Trial
from kernscope.judge.messages import Impostor


def passing(
    trial: Trial, other: Mapping[str, Tensor], impostors: Sequence[Impostor]
) -> tuple[Impostor, ...]:
    """Those that this trial takes for right. `other` is the answer to another seed's inputs."""
    alike = all(
        path in other and other[path].shape == want.shape for path, want in trial.results.items()
    )
    found = []
    for impostor in impostors:
        if impostor == "zeros" or alike:
            answer = {
                path: _fake(impostor, t, other.get(path, t)) for path, t in trial.results.items()
            }
            found += [impostor] * checker.would_pass(trial, answer)
    return tuple(found)


def _fake(impostor: Impostor, want: Tensor, other: Tensor) -> Tensor:
    if impostor == "another seed's answer":
        return other
    values = closeness.sample(other)
    value = values.mean() if closeness.is_inexact(other) else values.median()
    value = value * 0 if impostor == "zeros" else value
    return value.nan_to_num().to(want.dtype).to(want.device).expand(want.shape)
