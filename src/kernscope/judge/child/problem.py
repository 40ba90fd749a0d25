"""A problem, as the referee holds it: making inputs of each family, and running the reference."""

import contextlib
import copy
import functools
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernscope.judge.child import closeness, drawing, families, loading, observing, outputs, weights
from kernscope.judge.child.calling import Arguments, Caller
from kernscope.judge.child.declarations import Declarations
from kernscope.judge.child.exchange import Packed, unpack
from kernscope.judge.child.runtime import Runtime, seed_torch, using_tf32
from kernscope.judge.messages import ROUNDED, UNEVEN
from kernscope.model.domain import ANY
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, NamedInputs
from kernscope.model.kernels import Target
from kernscope.model.settings import WEIGHTS_SEED, Settings

# Inputs and outputs in the wider type, intermediates, and the bounds that are made from them.
_PRECISE_FOOTPRINT = 12


class Draw(NamedTuple):
    """`declared` says that the values lie within a domain that the problem states."""

    packed: Packed
    seed: int
    family: str = "own"
    signed: bool = False
    declared: bool = True
    description: str = ""


class Nudge(NamedTuple):
    """A random relative change. The same `seed` with the negated `size` gives its opposite."""

    seed: int
    size: float
    parameters_too: bool

    def of(self, values: Tensor) -> Tensor:
        return values * torch.randn_like(values, dtype=values.dtype.to_real()).mul_(self.size).add_(
            1
        )

    def change_held(self, model: torch.nn.Module, dtype: torch.dtype) -> None:
        """A kernel is given the parameters, but may work out a table in its own way."""
        kinds = (Tensor, torch.nn.Parameter) if self.parameters_too else (Tensor,)
        for held in weights.held_by(model):
            if type(held) in kinds and families.is_continuous(held):
                held.data = self.of(observing.widen(held, dtype))


class Problem:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        inputs: Inputs,
        target: Target | None,
        shape: int | None,
    ) -> None:
        self.runtime = runtime
        self.settings = settings
        self._inputs = inputs
        self._target = target
        self.declared = Declarations(inputs, target, settings)
        self.warnings = list(self.declared.warnings) if target else []
        self.sizes = {} if shape is None else dict(self.declared.shapes[shape])
        for sizes in self.declared.shapes if target and shape is None else ():
            drawing.resize(inputs, sizes)  # so that a bad one is refused before any work
        self._keywords = drawing.resize(inputs, self.sizes)
        self.init = self.pack(drawing.init_arguments(inputs))
        self.reference = Caller(self.construct(WEIGHTS_SEED)) if target else None
        if self.reference and (note := weights.blind_spot(self.reference.function)):
            self.warnings.append(note)
        if runtime.pin_tf32():
            self.warnings.append(
                f"the baseline's file switches TF32 {'off' if settings.allow_tf32 else 'on'}, "
                "which was undone; --allow-tf32 decides that for every kernel alike"
            )
        self.constant_storages: set[int] = set()
        self.rewritten_storages: set[int] = set()
        self.is_random = False
        self.outputs = 1
        self._terms: int | None = None
        self._bound = False

    def construct(self, seed: int) -> Any:
        assert self._target
        function, _ = loading.callable_of(self._target)
        if self._target.name:
            return function
        init = self.unpack(self.init, self.init.copies())
        return loading.construct(function, init, self.runtime.device, seed)

    def pack(self, nest: object) -> Packed:
        try:
            return Packed(nest, self.runtime.device)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise UsageError(
                f"the inputs cannot be sent to another process ({error}); "
                "use tensors, and values that pickle"
            ) from error

    def unpack(self, packed: Packed, storages: list[Tensor] | None = None) -> Any:
        return unpack(packed.blob, storages or packed.storages, self.runtime.device)

    def own(self, seed: int) -> Draw:
        # One function's inputs are the same on every device. Comparing takes too many for that.
        lone = isinstance(self._inputs, NamedInputs) and not self.reference
        device = torch.device("cpu") if lone else self.runtime.device
        arguments = drawing.draw(self._inputs, seed, device, self._keywords)
        if self.reference and not self._bound:
            names = [*arguments.named, *arguments.kwargs]
            self.declared.bind(self.reference.function, len(arguments.args), names)
            self._bound = True
        return Draw(self.pack(arguments), seed)

    def draw(self, seed: int, family: str, signed: bool, filled: int | None = None) -> Draw | None:
        """None if no input can be given values of this family."""
        if family == "own":
            return self.own(seed)
        if family in ROUNDED:
            made = self.draw(seed, "own" if family == ROUNDED[0] else "large", signed)
            return made and self._round_off(made._replace(family=family, declared=False), filled)
        packed = self.own(seed).packed
        ranges, declared = [], True
        flat = self.unpack(packed).flatten() if family == UNEVEN else []
        symmetric = {leaf.path for leaf, t in flat if t is not None and _is_symmetric(t)}
        for number, path in self.continuous(packed).items():
            domain = self.declared.domain_of(path)
            values = packed.values(number)
            if domain == "own" or number in self.constant_storages or path in symmetric:
                continue
            if families.reshape(values, family, signed, domain or ANY, seed + number, self.outputs):
                ranges.append("{} from {:.3g} to {:.3g}".format(path, *families.extent(values)))
                declared &= domain is not None
        if not ranges:
            return None
        return Draw(packed, seed, family, signed, declared, ", ".join(ranges[:3]))

    def _round_off(self, draw: Draw, filled: int | None) -> Draw | None:
        """None if there is no float32 input with that number."""
        packed = draw.packed
        paths = {
            number: path
            for number, path in self.continuous(packed).items()
            if families.has_low_bits(packed.values(number)) and number not in self.constant_storages
        }
        if len(paths) <= (filled or 0):
            return None
        for place, (number, path) in enumerate(paths.items()):
            domain = self.declared.domain_of(path)
            domain = domain if isinstance(domain, tuple) else ANY
            families.round_off(packed.values(number), place == filled, domain)
        return draw._replace(description=list(paths.values())[filled or 0])

    def outside_domain(self, packed: Packed) -> Iterator[str]:
        """A warning for each input that breaks the problem's own declaration."""
        for number, path in self.continuous(packed).items():
            domain, (low, high) = (
                self.declared.domain_of(path),
                families.extent(packed.values(number)),
            )
            if isinstance(domain, tuple) and not domain[0] <= low <= high <= domain[1]:
                yield (
                    f"{path} is drawn from {low:.3g} to {high:.3g}, outside its declared domain "
                    f"of {domain[0]:g} to {domain[1]:g}"
                )

    def paths(self, packed: Packed) -> dict[int, list[str]]:
        """The arguments that view each storage."""
        numbers = {storage.data_ptr(): number for number, storage in enumerate(packed.storages)}
        found: dict[int, list[str]] = {}
        for leaf, tensor in self.unpack(packed).flatten():
            if tensor is not None and (address := tensor.untyped_storage().data_ptr()) in numbers:
                found.setdefault(numbers[address], []).append(leaf.path)
        return found

    def continuous(self, packed: Packed) -> dict[int, str]:
        """The storages that hold measurements, and not indices or masks."""
        return {
            number: paths[0]
            for number, paths in self.paths(packed).items()
            if families.is_continuous(packed.values(number))
        }

    def solve(self, packed: Packed) -> tuple[Any, list[Tensor]]:
        """What the reference returns, and the storages as it leaves them."""
        assert self.reference
        storages = packed.copies()
        return self._run(self.reference, self.unpack(packed, storages)), storages

    def count_terms(self, packed: Packed, results: list[Tensor]) -> int:
        """The length of the longest reduction. The first call also finds out if it is random."""
        if self._terms is None:
            watcher, before = observing.Reductions(), self.runtime.random_state()
            with self.tolerating(), watcher.watching():
                self.solve(packed)
            self.is_random = self.runtime.random_state() != before
            assert self.reference
            given = [tensor for _, tensor in self.unpack(packed).flatten() if tensor is not None]
            given += weights.held_by(self.reference.function)
            self._terms = watcher.longest or observing.guess_terms(given, results)
        return self._terms

    def solve_precisely(
        self, packed: Packed, dtype: torch.dtype, room: int, nudge: Nudge | None
    ) -> dict[str, Tensor]:
        """The outputs and arguments by path, or none."""
        size = sum(map(len, packed.storages)) + room
        if self.is_random or not self.runtime.has_room(_PRECISE_FOOTPRINT * size):
            return {}
        with self.tolerating(), using_tf32(False):
            seed_torch(nudge.seed if nudge else 0)
            storages, dtypes, nudged = [], {}, self.continuous(packed) if nudge else {}
            for number, storage in enumerate(packed.storages):
                wide = observing.widen(packed.values(number), dtype)
                if closeness.is_inexact(wide):
                    wide = nudge.of(wide) if nudge and number in nudged else wide.clone()
                    storages.append(wide.view(torch.uint8))
                    dtypes[number] = wide.dtype
                else:
                    storages.append(storage.clone())
            arguments = unpack(packed.blob, storages, self.runtime.device, dtypes)
            caller = self._widened(dtype, nudge)
            with observing.widened(dtype):
                returned = self._run(caller, arguments)
            flat = outputs.flatten(returned) + arguments.flatten()
            return {leaf.path: tensor for leaf, tensor in flat if tensor is not None}
        return {}

    @contextlib.contextmanager
    def tolerating(self) -> Iterator[None]:
        """The reference may refuse other values or dtypes. A device's fault is still raised."""
        try:
            yield
        except Exception:
            self.runtime.synchronize()

    def _widened(self, dtype: torch.dtype, nudge: Nudge | None) -> Caller:
        assert self.reference
        function = self.reference.function
        if isinstance(function, torch.nn.Module):
            with contextlib.suppress(Exception):  # then its weights are widened as they are used
                function = copy.deepcopy(function)._apply(
                    functools.partial(observing.widen, dtype=dtype)
                )
                if nudge:
                    nudge.change_held(function, dtype)
        return Caller(function)

    def _run(self, caller: Caller, arguments: Arguments) -> Any:
        with torch.set_grad_enabled(arguments.needs_grad()):
            returned = caller(arguments)
        self.runtime.synchronize()
        return returned


def _is_symmetric(tensor: Tensor) -> bool:
    if tensor.dim() < 2 or tensor.shape[-1] != tensor.shape[-2] or tensor.shape[-1] < 2:
        return False
    if not closeness.is_inexact(tensor) or tensor.itemsize == 1:
        return False
    return torch.allclose(tensor[..., 0, :].abs(), tensor[..., :, 0].abs(), rtol=1e-2)
