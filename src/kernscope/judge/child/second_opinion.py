"""A float64 run of the reference, for a kernel that may differ only by being as exact or more."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kernscope.judge.child import outputs
from kernscope.judge.child.calling import Arguments, Caller

_SLACK = 2
# Beyond this many times the tolerance, the float64 run computes something else, or the
# reference keeps too few digits to measure anything by.
_MOST_REFERENCE_ERROR = 10


def exact_outputs(reference: Callable[..., Any], arguments: Arguments) -> dict[str, Tensor]:
    """The outputs by their paths; none if the reference cannot run in float64."""

    def widen(tensor: Tensor) -> Tensor:
        return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)

    try:
        if isinstance(reference, torch.nn.Module):
            reference = copy.deepcopy(reference).double()
        with torch.set_grad_enabled(arguments.needs_grad()):
            returned = Caller(reference)(tree_map_only(Tensor, widen, arguments))
    except Exception:  # whatever a kernel raises on a dtype that it does not support
        return {}
    return {
        leaf.path: tensor
        for leaf, tensor in outputs.flatten(returned)
        if tensor is not None and tensor.dtype == torch.float64
    }


def is_as_exact(got: Tensor, want: Tensor, exact: Tensor, atol: float, rtol: float) -> bool:
    """Whether `got` errs at most twice as much as `want`, at its worst and overall."""
    if exact.shape != want.shape:
        return False
    got, want = got.to(exact), want.to(exact)
    allowed = atol + rtol * want.abs()
    agrees = torch.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)
    finite = want.isfinite() & exact.isfinite()
    if not (agrees | finite).all():
        return False
    own, theirs = (got - exact).abs()[finite], (want - exact).abs()[finite]
    if not (theirs <= _MOST_REFERENCE_ERROR * allowed[finite]).all():
        return False
    return bool(own.max() <= _SLACK * theirs.max() and own.norm() <= _SLACK * theirs.norm())
