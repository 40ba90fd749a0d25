"""Ascend's operators as torch's. Its recordings have shapes and types, and no scalars."""

import re
from collections.abc import Callable

import torch

from kernscope.judge.child.rebuild import recorded
from kernscope.judge.child.rebuild.call import Call
from kernscope.model.sketch import Operand, Recorded, Unbuildable

_ELSE = "record with record_shapes=True, and name torch's operator with --op"
_PLAIN_LAYOUT = re.compile(r"(FORMAT_)?(ND|NCL|NCHW|NCDHW)|")
_F = "torch.nn.functional"
# The operator whose table of values applies, the tensors' names, and the expression.
_FORMS: dict[str, tuple[str, str, str]] = {
    "Add": ("add", "self other", "input + other"),
    "Sub": ("sub", "self other", "input - other"),
    "Mul": ("mul", "self other", "input * other"),
    "RealDiv": ("div", "self other", "input / other"),
    "Relu": ("relu", "self", "input.relu()"),
    "ReluGrad": ("threshold_backward", "grad self", "torch.where(input > 0, grad, 0)"),
    "Sigmoid": ("sigmoid", "self", "input.sigmoid()"),
    "Tanh": ("tanh", "self", "input.tanh()"),
    "Swish": ("silu", "self", f"{_F}.silu(input)"),
    "TensorMove": ("clone", "self", "input.clone()"),
    "SoftmaxV2": ("softmax", "self", "input.softmax(-1)"),
    "LogSoftmaxV2": ("log_softmax", "self", "input.log_softmax(-1)"),
    "RmsNorm": ("rms_norm", "self weight", f"{_F}.rms_norm(input, weight.shape, weight, 1e-6)"),
    "SwiGlu": ("silu", "self", f"{_F}.silu(input.chunk(2, -1)[0]) * input.chunk(2, -1)[1]"),
}
_ASSUMED = {
    "SoftmaxV2": "it is over the last axis",
    "LogSoftmaxV2": "it is over the last axis",
    "SwiGlu": "the halves lie along the last axis",
    "RmsNorm": "eps=1e-06",
}


def call_of(given: Recorded) -> Call:
    name, arguments = given.name, given.arguments
    if name not in _FORMS and name not in _OTHERS:
        raise Unbuildable("it is an Ascend operator with no known equivalent in torch", _ELSE)
    if not all(map(_PLAIN_LAYOUT.fullmatch, arguments.layouts)):
        raise Unbuildable("its tensors are in one of Ascend's own layouts", _ELSE)
    inputs = list(map(recorded.operand, arguments.types, arguments.dims))
    outputs = list(map(recorded.operand, arguments.output_types, arguments.output_dims))
    assumed = [f"{_ASSUMED[name]}, since the trace has no scalars"] if name in _ASSUMED else []
    try:
        op, names, text = _FORMS.get(name) or _OTHERS[name](inputs, outputs[0], assumed)
        values = dict(zip(names.split(), inputs, strict=True))
    except (ValueError, IndexError):
        raise Unbuildable("its recorded tensors are not the usual ones", _ELSE) from None
    packet = getattr(torch.ops.aten, op)
    return Call(
        operator=name,
        op=getattr(packet, packet.overloads()[0]),
        values=values,
        accelerated=True,
        body=[f"return {text}"],
        stand_in="torch's own operators",
        assumptions=assumed,
    )


def _product(inputs: list[Operand], output: Operand, assumed: list[str]) -> tuple[str, str, str]:
    """Transposes are not recorded, so they are told from the output's shape."""
    if len(inputs) == 3 and not inputs[2].shape:
        del inputs[2]
    (a, b), (m, n) = (each.shape[-2:] for each in inputs[:2]), output.shape[-2:]
    fitting = [
        f"input{'.mT' * left} @ other{'.mT' * right}"
        for left in (0, 1)
        for right in (0, 1)
        if (a[left], b[1 - right]) == (m, n) and a[1 - left] == b[right]
    ]
    if len(fitting) > 1:
        assumed.append(f"it is {fitting[0]}, since the trace does not say what is transposed")
    biased = len(inputs) == 3
    return "matmul", "self other" + " bias" * biased, fitting[0] + " + bias" * biased


def _cast(inputs: list[Operand], output: Operand, assumed: list[str]) -> tuple[str, str, str]:
    return "clone", "self", f"input.to(torch.{output.dtype})"


_OTHERS: dict[str, Callable[[list[Operand], Operand, list[str]], tuple[str, str, str]]] = {
    "Cast": _cast,
    **{f"{batch}MatMul{v}": _product for batch in ("", "Batch") for v in ("", "V2", "V3")},
}
