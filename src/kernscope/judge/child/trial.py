"""One set of inputs, the reference's answer to it, and the evidence for its tolerance."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from kernscope.judge.child import closeness, outputs, tolerance
from kernscope.judge.child.closeness import Bound
from kernscope.judge.child.exchange import same_bytes
from kernscope.judge.child.problem import Draw, Nudge, Problem
from kernscope.judge.messages import EXACTING, UNEVEN

# One draw of an output this small can cancel to near zero, and says little about its scale.
_SMALL_OUTPUT = 64
_NUDGED_PAIRS, _PAIRS_FOR_TIES = 3, 8
# Uneven inputs are smaller on the whole, and a skipped part has to show at that size.
_UNEVEN_SHARE = 1 / 16


class Trial:
    """Everything beyond the answer itself is worked out only when a kernel's output needs it."""

    def __init__(
        self,
        problem: Problem,
        draw: Draw,
        own_scales: Mapping[str, float],
        usual_scales: Callable[[Draw], Mapping[str, float]],
    ) -> None:
        self.problem = problem
        self.draw = draw
        self._own_scales = own_scales
        self._usual_scales = usual_scales
        packed = draw.packed
        returned, left = problem.solve(packed)
        flat = outputs.flatten(returned)
        self.returns_a_view = outputs.any_within(flat, left)
        # The reference may write its next answer into the same buffer.
        self.returned = [(leaf, None if t is None else t.clone()) for leaf, t in flat]
        self.results = {leaf.path: t for leaf, t in self.returned if t is not None and t.numel()}
        self.nest = outputs.rebuild(returned, self.results) if problem.declared.comparator else None
        for number, pair in enumerate(zip(left, packed.storages, strict=True)):
            if not same_bytes(*pair):
                problem.rewritten_storages.add(number)
        self.rewritten = problem.rewritten_storages & set(range(len(left)))
        if self.rewritten:
            paths = problem.paths(packed)
            wanted = {path for number in self.rewritten for path in paths.get(number, ())}
            for leaf, tensor in problem.unpack(packed, left).flatten():
                if leaf.path in wanted and tensor is not None and tensor.numel():
                    self.results[leaf.path] = tensor
        self.scales = {
            path: closeness.scale_of(tensor)
            for path, tensor in self.results.items()
            if closeness.is_inexact(tensor)
        }
        self._ladders: dict[str, Iterator[Bound]] = {}

    @property
    def is_own(self) -> bool:
        return self.draw.family == "own"

    @functools.cached_property
    def terms(self) -> int:
        return self.problem.count_terms(self.draw.packed, list(self.results.values()))

    def bounds(self, path: str) -> Iterator[Bound]:
        """Ever wider bounds on one output. It is right if it is within any."""
        # Through a proxy, or a cycle would keep gigabytes alive until the next collection.
        ladder = self._ladders.get(path) or Trial._ladder(weakref.proxy(self), path)
        self._ladders[path], copy = itertools.tee(ladder)
        return copy

    def _ladder(self, path: str) -> Iterator[Bound]:
        want, settings = self.results[path], self.problem.settings
        scale, own_scale = self.scales.get(path, 0.0), self._own_scales.get(path, 0.0)
        loose = self.draw.family not in EXACTING
        # Beside floats, the user's tolerance is not meant for indices or counts.
        if settings.has_own_tolerance and (path in self.scales or not self.scales):
            bound = tolerance.users(want, self.scale(path), settings)
            if self.is_own:
                yield bound
                return
            # It was chosen for outputs of the problem's own size.
            grown = bound.atol * scale / own_scale if own_scale else 0.0
            yield bound._replace(atol=max(bound.atol, grown, bound.rtol * max(scale, own_scale)))
        # Near zero, 2 × sigmoid(2x) - 1 and its like are honest, and exact only in absolute terms.
        if loose:
            scale = max(scale, own_scale * (_UNEVEN_SHARE if self.draw.family == UNEVEN else 1))
        yield from tolerance.ladder(
            path, want, scale, tolerance.Terms(settings, self.terms, loose), self
        )

    def scale(self, path: str) -> float:
        """An output's typical size: in this draw, or in others if it has few elements."""
        return max(self.scales.get(path, 0.0), self.usual_scale(path))

    def usual_scale(self, path: str) -> float:
        small = self.results[path].numel() < _SMALL_OUTPUT
        return self._usual_scales(self.draw).get(path, 0.0) if small else 0.0

    def precise(self, path: str) -> Tensor | None:
        found, want = self._precise.get(path), self.results[path]
        if found is None or found.shape != want.shape:
            return None
        return found if found.itemsize > want.itemsize or path not in self.scales else None

    def sensitivity(self, path: str) -> Tensor | None:
        """How far each element moves when the inputs change by a rounding error."""
        return (self._sensitivities if path in self.scales else self._near_ties).get(path)

    def changing_bytes(self, other: Mapping[str, Tensor]) -> int:
        """About how much of the answer differs from another draw's, and so has to be written."""
        device = self.problem.runtime.device
        shares = (
            want.nbytes
            * float((closeness.sample(want) != closeness.sample(other[path])).double().mean())
            for path, want in self.results.items()
            if path in other and other[path].shape == want.shape and want.device == device
        )
        return 0 if self.returns_a_view else int(sum(shares))

    def is_ill_conditioned(self, path: str) -> bool:
        """Whether rounding alone decides much of this output."""
        precise, want = self.precise(path), self.results[path]
        if precise is None:
            return False
        return not tolerance.is_stable(want, precise, self.sensitivity(path), self.scale(path))

    @functools.cached_property
    def _narrowest(self) -> list[torch.dtype]:
        """The dtypes of the results that have a wider one, or else of the inputs."""
        packed = self.draw.packed
        for tensors in (self.results.values(), map(packed.values, range(len(packed.storages)))):
            if dtypes := [t.dtype for t in tensors if closeness.is_inexact(t)]:
                return sorted(filter(tolerance.can_widen, dtypes), key=tolerance.nudge)
        return []

    @functools.cached_property
    def _precise(self) -> dict[str, Tensor]:
        return self._solve_precisely(None)

    def _solve_precisely(self, nudge: Nudge | None) -> dict[str, Tensor]:
        if not self._narrowest or not self.terms:  # counting terms also finds a random reference
            return {}
        dtype = torch.float32 if self._narrowest[0].to_real().itemsize == 2 else torch.float64
        room = outputs.room_for(self.returned)
        found = self.problem.solve_precisely(self.draw.packed, dtype, room, nudge)
        return {path: found[path].clone() for path in self.results.keys() & found.keys()}

    @functools.cached_property
    def _sensitivities(self) -> dict[str, Tensor]:
        return self._movements(self.scales.keys(), tolerance.nudge, _NUDGED_PAIRS, False)

    @functools.cached_property
    def _near_ties(self) -> dict[str, Tensor]:
        """Where one input dominates, only a change of the weights reorders the scores."""
        paths = self.results.keys() - self.scales.keys()
        return self._movements(paths, tolerance.tie_nudge, _PAIRS_FOR_TIES, True)

    def _movements(
        self,
        paths: Iterable[str],
        size_for: Callable[[torch.dtype], float],
        pairs: int,
        weights: bool,
    ) -> dict[str, Tensor]:
        """Nudges come in opposite pairs, so that one of the two crosses a nearby threshold."""
        centres = {path: found for path in paths if (found := self.precise(path)) is not None}
        moved = {
            path: _distance(centre, centre if path in self.scales else self.results[path])
            for path, centre in centres.items()
        }
        for seed, sign in itertools.product(range(pairs if centres else 0), (1, -1)):
            nudge = Nudge(seed, sign * size_for(self._narrowest[0]), weights)
            for path, found in self._solve_precisely(nudge).items():
                if path in centres and found.shape == centres[path].shape:
                    moved[path] = torch.maximum(moved[path], _distance(found, centres[path]))
        return moved


def _distance(this: Tensor, that: Tensor) -> Tensor:
    if not closeness.is_inexact(this):
        return (this != that).float()
    return (this - that).abs().nan_to_num_(0, 0)
