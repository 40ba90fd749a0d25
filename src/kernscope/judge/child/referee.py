"""The referee: it alone makes the inputs, runs the reference, and knows the expected answer."""

import pickle
from collections.abc import Mapping
from statistics import median

import torch
from msgspec import structs
from torch import Tensor

from kernscope.judge import messages
from kernscope.judge.child import (
    checker,
    closeness,
    families,
    impostors,
    low_bits,
    outputs,
    weights,
)
from kernscope.judge.child.exchange import Exchange
from kernscope.judge.child.faults import explain
from kernscope.judge.child.problem import Draw, Problem
from kernscope.judge.child.runtime import Runtime
from kernscope.judge.child.trial import Trial
from kernscope.judge.messages import ROUNDED, Message
from kernscope.model.inputs import TensorSpec
from kernscope.model.settings import SEED_LIMIT, WEIGHTS_SEED

_SCALE_SEEDS = range(5)


class Referee:
    def __init__(self, start: messages.Start, exchange: int) -> None:
        self.runtime = Runtime(start.settings)
        self._settings = start.settings
        self._exchange = Exchange(exchange, self.runtime)

    def handle(self, request: Message) -> Message:
        reply = self._reply(request)
        self.runtime.release_memory()
        return reply

    def _reply(self, request: Message) -> Message:
        match request:
            case messages.Open():
                return self._open(request)
            case messages.Draw():
                return self._draw(request)
            case messages.Survey():
                return self._survey()
            case messages.Bite():
                return self._bite(request.impostors)
            case messages.Weigh():
                return self._weigh()
            case messages.Hand():
                return self._hand(request)
            case messages.Check():
                return self._check(request)
        raise TypeError(f"the referee cannot {type(request).__name__}")

    def _open(self, request: messages.Open) -> messages.Opened:
        self._draws: list[Draw] = []
        self._trials: list[Trial] = []
        self._own_scales: dict[str, float] = {}
        self._own_non_finite = 0
        self._other_answer: dict[str, Tensor] = {}
        self._usual: dict[tuple[str, bool], dict[str, float]] = {}
        self._problem = problem = Problem(
            self.runtime, self._settings, request.inputs, request.reference, request.shape
        )
        shapes = problem.declared.shapes if request.reference else []
        return messages.Opened(
            warnings=tuple(problem.warnings),
            file=problem.declared.file,
            shapes=tuple(", ".join(f"{k}={v}" for k, v in sizes.items()) for sizes in shapes),
            sizes=pickle.dumps(problem.sizes),
        )

    def _draw(self, request: messages.Draw) -> messages.Drawn:
        self._draws, self._trials = [], []
        for seed in request.seeds:
            made = (
                self._trial(seed, request) if self._problem.reference else self._problem.own(seed)
            )
            if isinstance(made, str):
                return messages.Drawn(skipped=made)
            self._draws.append(made.draw if isinstance(made, Trial) else made)
            self._trials += [made] if isinstance(made, Trial) else []
        first = self._draws[0]
        named = tuple(
            TensorSpec(name=name, shape=tuple(t.shape), dtype=str(t.dtype).removeprefix("torch."))
            for name, t in self._problem.unpack(first.packed).named.items()
        )
        return messages.Drawn(named=named, description=first.description, declared=first.declared)

    def _trial(self, seed: int, request: messages.Draw) -> Trial | str:
        """A trial, or why this family gives none."""
        family = request.family
        if family == "own":
            return self._solve(self._problem.own(seed))
        reason = "no input can take such values"
        for signed in families.attempts("large" if family in ROUNDED else family):
            if (draw := self._problem.draw(seed, family, signed, request.filled)) is None:
                continue
            reason = "the baseline refuses such values"
            with self._problem.tolerating():
                trial = self._solve(draw)
                if _non_finite(trial) <= self._own_non_finite:
                    return trial
                reason = "the baseline is not finite there"
        return reason

    def _weigh(self) -> messages.Done:
        filled = self._trials[0]
        plain = self._problem.draw(filled.draw.seed, filled.draw.family, filled.draw.signed)
        assert plain
        matters = low_bits.matter(self._solve(plain), filled)
        return messages.Done(filled.draw.description if matters else None)

    def _solve(self, draw: Draw) -> Trial:
        return Trial(self._problem, draw, self._own_scales, self._usual_scales)

    def _usual_scales(self, like: Draw) -> Mapping[str, float]:
        key, problem = (like.family, like.signed), self._problem
        if key not in self._usual:
            scales = []
            for seed in _SCALE_SEEDS:
                with problem.tolerating():
                    draw = problem.draw(seed, *key)
                    scales += [self._solve(draw).scales] if draw else []
            paths = {path for each in scales for path in each}
            self._usual[key] = {p: median(each.get(p, 0.0) for each in scales) for p in paths}
        return self._usual[key]

    def _survey(self) -> messages.Surveyed:
        """Learn from the present draw, of the problem's own inputs, and from one more."""
        trial, problem = self._trials[0], self._problem
        other = self._solve(problem.own((trial.draw.seed - 1) % SEED_LIMIT))
        self._other_answer = other.results
        self._own_scales |= {path: trial.scale(path) for path in trial.scales}
        self._own_non_finite = max(_non_finite(trial), _non_finite(other))
        problem.outputs = max(sum(tensor.numel() for tensor in trial.results.values()), 1)
        these, those = trial.draw.packed, other.draw.packed
        pairs = enumerate(zip(these.storages, those.storages, strict=False))
        constant = {number for number, pair in pairs if torch.equal(*pair)}
        varies = these.blob != those.blob or len(constant) < len(these.storages)
        # Beside inputs that change, one that does not is a table or a mask.
        problem.constant_storages = constant if varies else set()
        return messages.Surveyed(
            varies=varies,
            doubt=checker.nothing_to_compare(trial),
            warnings=tuple(problem.outside_domain(these)),
            has_comparator=problem.declared.comparator is not None,
            size=sum(map(len, these.storages)) + outputs.room_for(trial.returned),
            least_us=trial.changing_bytes(other.results) / self.runtime.peak_bytes_per_us(),
            returns_a_view=trial.returns_a_view,
            in_place=bool(trial.rewritten) or problem.declared.has_inplace_args,
            tolerance=self._describe_tolerance(trial),
        )

    def _describe_tolerance(self, trial: Trial) -> str:
        if self._problem.declared.comparator or not trial.results:
            return "the problem's compare_outputs" if trial.results else ""
        path = next(iter(trial.scales or trial.results))
        *_, (_, bound) = zip(range(2 if trial.scales else 1), trial.bounds(path), strict=False)
        return f"|error| <= {bound.atol:.2g} + {bound.rtol:.2g} × |{path}| ({bound.basis})"

    def _bite(self, among: tuple[messages.Impostor, ...]) -> messages.Bitten:
        passing = impostors.passing(self._trials[0], self._other_answer, among)
        if not passing:
            self._other_answer = {}
        return messages.Bitten(passing)

    def _hand(self, request: messages.Hand) -> messages.Parcel:
        problem = self._problem
        if request.cargo == "init":
            return self._exchange.put(problem.init)
        if request.cargo == "weights":
            drawn = weights.random_weights(problem.construct(WEIGHTS_SEED), problem.construct(0))
            return self._exchange.put(problem.pack(drawn))
        self._index = request.index
        packed = self._draws[request.index].packed
        packed.fill_bands(request.poison)
        room = outputs.room_for(self._trials[request.index].returned) if self._trials else 0
        self._parcel = self._exchange.put(packed, room, request.on_device, request.key)
        return self._parcel

    def _check(self, request: messages.Check) -> messages.Finding:
        left, room = self._exchange.open(self._parcel)
        trial, digest = self._trials[self._index], None
        if request.digest:
            digest = int(room.view(torch.int64).sum())
        if trial.draw.family in ROUNDED:  # these may break what a kernel rightly takes as given
            return messages.Finding("inconclusive", digest=digest)
        try:
            finding = checker.check(trial, request.answer.leaves, left, room)
        except Exception as error:  # our own failure is never the kernel's `incorrect`
            return messages.Finding(
                "inconclusive", f"its outputs could not be compared: {explain(error)}"
            )
        return structs.replace(finding, digest=digest)


def _non_finite(trial: Trial) -> int:
    return sum(map(closeness.count_non_finite, trial.results.values()))
