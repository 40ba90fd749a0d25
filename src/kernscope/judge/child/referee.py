"""The referee: it alone makes the inputs, runs the reference, and knows the expected answer."""

import pickle
from collections.abc import Mapping
from statistics import median
from typing import Any

import torch
from torch import Tensor

from kernscope.judge import messages
from kernscope.judge.child import checker, drawing, loading, outputs, second_opinion, weights
from kernscope.judge.child.calling import Arguments, Caller
from kernscope.judge.child.exchange import Exchange, Packed, same_bytes, unpack
from kernscope.judge.child.faults import explain
from kernscope.judge.child.runtime import Runtime
from kernscope.judge.messages import Message
from kernscope.model.errors import UsageError
from kernscope.model.inputs import TensorSpec
from kernscope.model.settings import WEIGHTS_SEED

# One draw of an output this small can cancel to near zero, and says little about its scale.
_SMALL_OUTPUT = 64
_SCALE_SEEDS = range(5)
_MOST_BYTES_IN_FLOAT64 = 256 << 20


class Referee:
    def __init__(self, runtime: Runtime, start: messages.Start) -> None:
        self._runtime = runtime
        self._settings = start.settings
        self._exchange = Exchange(start.exchange_fd, runtime)

    def handle(self, request: Message) -> Message:
        match request:
            case messages.Open():
                return self._open(request)
            case messages.Draw():
                return self._draw(request.seed)
            case messages.Hand():
                return self._hand(request)
            case messages.Check():
                return self._check(request.answer, request.is_baseline)
        raise TypeError(f"the referee cannot {type(request).__name__}")

    def _open(self, request: messages.Open) -> messages.Done:
        self._inputs = request.inputs
        self._reference: Caller | None = None
        self._expected: checker.Expected | None = None
        self._usual_scales: Mapping[str, float] | None = None
        self._target = request.reference
        self._init = self._pack(drawing.init_arguments(request.inputs))
        if self._target is None:
            return messages.Done()
        self._reference = Caller(self._construct(WEIGHTS_SEED))
        return messages.Done(weights.blind_spot(self._reference.function))

    def _construct(self, seed: int) -> Any:
        assert self._target
        function, _ = loading.callable_of(self._target)
        if self._target.name:
            return function
        device = self._runtime.device
        init = unpack(self._init.blob, [storage.clone() for storage in self._init.storages], device)
        return loading.construct(function, init, device, seed)

    def _draw(self, seed: int) -> messages.Drawn:
        self._expected = None
        self._exact: dict[str, Tensor] | None = None
        arguments = drawing.draw(self._inputs, seed, self._runtime.device)
        named = tuple(
            TensorSpec(name=name, shape=tuple(t.shape), dtype=str(t.dtype).removeprefix("torch."))
            for name, t in arguments.named.items()
        )
        self._packed = self._pack(arguments)
        del arguments
        if self._reference:
            self._expected = self._solve(self._packed)
            if any(tensor.numel() < _SMALL_OUTPUT for _, tensor in self._expected.results):
                # Solving again may reuse a buffer that the reference returned.
                if self._usual_scales is None:
                    self._usual_scales = self._sample_scales()
                    self._expected = self._solve(self._packed)
                self._expected.widen_scales(self._usual_scales)
        sums = (int(storage.view(torch.int64).sum()) for storage in self._packed.storages)
        self._runtime.release_memory()
        return messages.Drawn(named, hash((self._packed.blob, *sums)))

    def _solve(self, packed: Packed) -> checker.Expected:
        assert self._reference
        storages = [storage.clone() for storage in packed.storages]
        arguments: Arguments = unpack(packed.blob, storages, self._runtime.device)
        with torch.set_grad_enabled(arguments.needs_grad()):
            returned = self._reference(arguments)
        self._runtime.synchronize()
        changed = not same_bytes(storages, packed.storages)
        left = unpack(packed.blob, storages if changed else packed.storages, self._runtime.device)
        return checker.Expected(outputs.flatten(returned), left.flatten(), changed)

    def _sample_scales(self) -> dict[str, float]:
        draws = (drawing.draw(self._inputs, seed, self._runtime.device) for seed in _SCALE_SEEDS)
        scales = [self._solve(self._pack(arguments)).scales for arguments in draws]
        return {path: median(each.get(path, 0.0) for each in scales) for path in scales[0]}

    def _hand(self, request: messages.Hand) -> messages.Parcel:
        if request.cargo == "init":
            return self._exchange.put(self._init, 0, on_device=False)
        if request.cargo == "weights":
            drawn = weights.random_weights(self._construct(WEIGHTS_SEED), self._construct(0))
            return self._exchange.put(self._pack(drawn), 0, on_device=False)
        room = outputs.room_for(self._expected.returned) if self._expected else 0
        self._parcel = self._exchange.put(self._packed, room, request.on_device)
        return self._parcel

    def _check(self, answer: messages.Answer, is_baseline: bool) -> messages.Finding:
        assert self._expected
        slots, room = self._exchange.open(self._parcel)
        left = None
        if answer.inputs_changed or self._expected.inputs_changed:
            left = unpack(self._parcel.blob, slots, self._runtime.device).flatten()
        # Two runs of the baseline must agree as they are, or its error is no yardstick.
        exact = dict if is_baseline else self._exact_outputs
        try:
            return checker.check(self._expected, answer.leaves, room, left, self._settings, exact)
        except Exception as error:  # our own failure is never the kernel's `incorrect`
            return messages.Finding(
                "inconclusive", f"its outputs could not be compared: {explain(error)}"
            )

    def _exact_outputs(self) -> dict[str, Tensor]:
        assert self._reference
        if self._settings.has_own_tolerance or self._parcel.size > _MOST_BYTES_IN_FLOAT64:
            return {}
        if self._exact is None:
            arguments = unpack(self._packed.blob, self._packed.storages, self._runtime.device)
            self._exact = second_opinion.exact_outputs(self._reference.function, arguments)
        return self._exact

    def _pack(self, nest: object) -> Packed:
        try:
            return Packed(nest, self._runtime.device)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise UsageError(
                f"the inputs cannot be sent to another process ({error}); "
                "use tensors, and values that pickle"
            ) from error
