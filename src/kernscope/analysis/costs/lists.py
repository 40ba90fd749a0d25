"""Operators on lists of tensors. Their type is not recorded, so the kernel's name must give it."""

import re
from functools import partial

from kernscope.analysis.costs.call import Call, Rule, Tensor, item, require, tensor_of, vector_cost
from kernscope.model import dtypes
from kernscope.model.work import Cost

_ELEMENT = r"(?:CatArrayBatchedCopy\w*|Functor\w*)<(?:[^<>,]*OpaqueType<(\d{1,3})|([\w: ]+)[,>])"


def element_type(kernel: str) -> str | None:
    """A kernel that only moves elements names their width, for which an integer type stands."""
    match = re.search(_ELEMENT, kernel)
    return dtypes.canonical(f"int{8 * int(match[1])}" if match[1] else match[2]) if match else None


def _element_type(call: Call) -> str:
    (dtype,) = {element_type(name) for name in call.kernels if re.search(_ELEMENT, name)}
    require(dtype)
    return str(dtype)


def _joined(call: Call, place: int) -> Tensor:
    """A list as one flat tensor. PyTorch records no shapes for a long list."""
    dtype, shapes = _element_type(call), item(call.arguments.dims, place)
    require(shapes and isinstance(shapes, tuple | list))
    strides = item(call.arguments.strides, place)
    strides = strides if isinstance(strides, tuple | list) else ()
    parts = [tensor_of(shape, dtype, item(strides, n)) for n, shape in enumerate(shapes)]
    size = sum(part.size for part in parts if part)
    return Tensor((size,), dtype, sum(part.stored for part in parts if part))


def _cat(call: Call) -> Cost:
    whole = _joined(call, 0)
    moved = vector_cost(0, whole.read + whole.written, whole)
    return Cost(flops=0.0, bytes=moved.bytes, spec=moved.spec, params={"elements": str(whole.size)})


def _each(call: Call, *, reads: int | None, writes: int) -> Cost:
    """If `reads` is None, every list is read."""
    first = _joined(call, 0)
    if reads is None:
        reads = sum(dims == call.arguments.dims[0] for dims in call.arguments.dims)
    return vector_cost(first.size if reads else 0, (reads + writes) * first.written, first)


_EACH = "add sub mul div neg abs sqrt reciprocal exp pow lerp addcmul addcdiv maximum minimum"
# An Adam step reads a weight, its gradient and two moments, and writes all but the gradient.
_PASSES = {"_fused_adam_": (4, 3), "_fused_adamw_": (4, 3), "_foreach_zero_": (0, 1)}
RULES = {
    "aten::cat": Rule("copy", _cat),
    "aten::_cat": Rule("copy", _cat),
    "aten::_foreach_norm": Rule("reduction", partial(_each, reads=1, writes=0)),
    **{
        f"aten::_foreach_{name}{suffix}": Rule("elementwise", partial(_each, reads=None, writes=1))
        for name in _EACH.split()
        for suffix in ("", "_")
    },
    **{
        f"aten::{name}": Rule("elementwise", partial(_each, reads=reads, writes=writes))
        for name, (reads, writes) in _PASSES.items()
    },
}
