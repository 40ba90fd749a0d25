"""Running the reference with each of its operators watched, or in a higher precision."""

import contextlib
import math
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_PRODUCTS = re.compile(r"_?(s?add|badd|b|scaled_|int_|grouped_)?b?m[mv](_activation)?|v?dot|linear")
_ALONG_A_DIMENSION = re.compile(r"softmax|cumsum|cumprod|logcumsumexp")
_TO_FEWER_ELEMENTS = re.compile(
    r"sum|mean|var|std|norm|prod$|loss|entropy|kl_div|avg_pool|trace|dist$|embedding_bag"
)
_OVER_ROWS = re.compile(r"attention|fft|linalg|rnn|lstm|gru|cdist|transformer|cholesky|solve")
_INTO_BINS = re.compile(r"index_add|scatter_add|scatter_reduce|index_put|bincount|segment_reduce")


class _Mode(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds


@contextlib.contextmanager
def _eagerly(mode: _Mode) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(mode)
        yield


class Reductions(_Mode):
    """`longest` is the most terms that any operator added up for one element.

    It is None if the work was not done by torch's own operators, and so could not be seen.
    """

    def __init__(self) -> None:
        super().__init__()
        self._longest, self._computed, self._foreign = 1, False, False

    @property
    def longest(self) -> int | None:
        return self._longest if self._computed and not self._foreign else None

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return _eagerly(self)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.removesuffix("_")
        self._foreign |= func.namespace not in ("aten", "prims")
        self._computed |= not (func.is_view or "empty" in name)
        taken, made = _tensors(args), _tensors(result)
        if taken and made:
            self._longest = max(self._longest, _terms(name, args, taken, made))
        return result


def _terms(name: str, args: Sequence[Any], taken: list[Tensor], made: list[Tensor]) -> int:
    if _PRODUCTS.fullmatch(name):
        left = taken[1] if "add" in name and len(taken) > 2 else taken[0]
        return left.shape[-1]
    if "conv" in name and len(taken) > 1 and taken[1].dim() > 2:
        return max(taken[1].shape[:2]) * math.prod(taken[1].shape[2:])
    if _ALONG_A_DIMENSION.search(name) and isinstance(args[1], int) and taken[0].dim():
        return taken[0].shape[args[1]]
    if name.startswith("nll_loss") and len(taken) > 1:
        return taken[1].numel()
    if _TO_FEWER_ELEMENTS.search(name):
        # A norm also returns its statistics, and their size shows the reduction's length.
        return taken[0].numel() // min(tensor.numel() for tensor in made)
    if _OVER_ROWS.search(name):
        return max((size for tensor in taken for size in tensor.shape[-2:]), default=1)
    if _INTO_BINS.search(name):
        return max(1, *taken[-1].shape[:1], taken[-1].numel() // made[0].numel())
    return 1


def _tensors(nest: Any) -> list[Tensor]:
    leaves = (leaf for leaf in tree_leaves(nest) if isinstance(leaf, Tensor))
    return [leaf for leaf in leaves if not leaf.is_nested and leaf.numel()]


def guess_terms(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> int:
    """From shapes alone: a matrix's longest side, or how many inputs there are to one output."""
    sides = (size for tensor in inputs if tensor.dim() > 1 for size in tensor.shape)
    largest = max((tensor.numel() for tensor in inputs), default=1)
    return max(1, *sides, *(largest // tensor.numel() for tensor in results))


def widened(dtype: torch.dtype) -> contextlib.AbstractContextManager[None]:
    """Every operator computes in `dtype`, whether its operands are weights, globals or new.

    A cast to 16 bits or fewer still rounds, since it may be part of what is to be computed.
    """
    return _eagerly(_Widening(dtype))


def widen(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.is_complex():
        return tensor.to(torch.promote_types(tensor.dtype, dtype))
    narrow = tensor.is_floating_point() and 1 < tensor.itemsize < dtype.itemsize
    return tensor.to(dtype) if narrow else tensor


class _Widening(_Mode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        if kwargs.get("dtype") == torch.float32:
            kwargs = {**kwargs, "dtype": self._dtype}
        if func._schema.is_mutable:
            written = args[0] if isinstance(args[0], Tensor) and "out" not in kwargs else None
            # The result has to land in the tensor that was given, whatever its precision.
            if written is None:
                return func(*args, **kwargs)
            if widen(written, self._dtype) is not written:
                return written.copy_(func(*self._widen(args), **self._widen(kwargs)))
        result = func(*self._widen(args), **self._widen(kwargs))
        # Factories that take the default dtype, and the casts that have now had their effect.
        return result if func._schema.is_mutable else self._widen(result)

    def _widen(self, nest: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: widen(tensor, self._dtype), nest)
