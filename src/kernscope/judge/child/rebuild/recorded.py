"""A call from a trace: the overload that its arguments fit, and their values.

A trace's text is only ever parsed into numbers or looked up in torch. None of it is passed on.
"""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kernscope.analysis.costs.call import OLD_SCALARS, are_sizes, item
from kernscope.formats.problem_files import literal
from kernscope.judge.child.rebuild.call import Call, default_of, overloads, symbol
from kernscope.model import dtypes
from kernscope.model.sketch import (
    BY_HAND,
    LIVE,
    Code,
    Operand,
    Recorded,
    Unbuildable,
    dense_strides,
)

_MOST_ELEMENTS = 2**40
_NUMBER = re.compile(r"[-+]?(\d{1,400}\.?\d{0,400}(e[-+]?\d{1,3})?|inf|nan)", re.ASCII)
_OWN_SPELLING = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_ENUMS = {
    "Layout": ("strided",),
    "MemoryFormat": ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"),
}
_SCALARS = ("int", "float", "bool", "number", "complex", "ScalarType", *_ENUMS)
# Python's own numbers are recorded as tensors of these types, without their values.
_WRAPPED = {"float64": 0.5, "int64": 2}
_UNKNOWN = object()
# What is assumed where a trace has no value and the schema no default. None changes the work much.
_GUESSES: dict[str, Callable[[Call], Any]] = {
    r".*:(eps|epsilon)": lambda _: 1e-5,
    r".*:(momentum|exponential_average_factor)": lambda _: 0.1,
    r".*norm.*:(train|training)": lambda _: True,
    r".*:(half_to_float|sparse|scale_grad_by_freq|cudnn_enabled?)": lambda _: False,
    r".*:(other|value|weight|max)": lambda _: 2,
    r".*:(min|threshold|nan)": lambda _: 0,
    r"pow:exponent": lambda _: 2,
    r".*softmax.*:dim": lambda _: -1,
    r".*softmax.*:input_dtype": lambda call: symbol(call.operands[0].dtype),
    r".*loss.*:reduction": lambda _: 1,
    r".*:ignore_index": lambda _: -100,
    r".*:padding_idx": lambda _: -1,
    r".*norm_backward:output_mask": lambda call: [True, *[len(call.operands) > 4] * 2],
    r".*layer_norm.*:normalized_shape": lambda call: list(call.values["weight"].shape),
    r"(scatter|gather|index)\w*:dim": lambda call: {1: 0}[len(call.operands[0].shape)],
    r"(scatter|index)_reduce:reduce": lambda call: Code('"amax"'),
    r"scatter:reduce": lambda _: Code('"add"'),
    r"to:device": lambda _: Code("input.device"),
    r"(?!to:|_to_copy:).*:(dtype|layout|memory_format|pin_memory)": lambda _: None,
    r"div:rounding_mode": lambda _: Code('"floor"'),
}


class _Slot(NamedTuple):
    """One argument as it was recorded."""

    type: str
    dims: Any
    strides: Any
    value: str

    @property
    def is_tensor(self) -> bool:
        return bool(dtypes.canonical(self.type) and (self.dims or self.type not in OLD_SCALARS))


def call_of(recorded: Recorded) -> Call:
    given = recorded.arguments
    candidates = overloads(recorded.name)
    slots = [
        _Slot(kind, item(given.dims, n) or (), item(given.strides, n), item(given.values, n) or "")
        for n, kind in enumerate(given.types)
    ]
    # Only a tensor that has no strides is recorded without them beside its shape.
    sparse = given.strides and any(s.is_tensor and s.dims and not s.strides for s in slots)
    if sparse or any(re.search("qu?int", slot.type, re.IGNORECASE) for slot in slots):
        raise Unbuildable("it was given a sparse, quantized or opaque tensor", BY_HAND)
    fits = [(fit, op) for op in candidates if (fit := _fit(op, slots)) is not None]
    if not fits:
        raise Unbuildable(
            f"its recorded arguments fit no overload in torch {torch.__version__}",
            f"extract with the version that ran it, or {LIVE}",
        )
    op = max(fits, key=lambda pair: pair[0])[1]
    call = Call(operator=op._schema.name, op=op, values={}, accelerated=recorded.accelerated)
    for place, formal in enumerate(op._schema.arguments):
        slot = item(slots, place)
        call.values[formal.name] = _value(formal, slot, recorded) if slot else default_of(formal)
    _assume(call, slots, recorded)
    return call


def operand(spelling: str, dims: Any, strides: Any = None) -> Operand:
    damaged = Unbuildable("its recorded shapes are damaged", "record the trace again")
    if not are_sizes(dims):
        raise damaged
    shape = tuple(dims)
    known = are_sizes(strides) and len(strides) == len(shape)
    made = Operand(_dtype(spelling), shape, tuple(strides) if known else dense_strides(shape))
    if max(math.prod(max(size, 1) for size in shape), made.span) > _MOST_ELEMENTS:
        raise damaged
    return made


def _dtype(spelling: str) -> str:
    name = dtypes.canonical(spelling) or ""
    if name.startswith(("fp8", "fp4")):  # our own names do not tell their kinds apart
        name = spelling.rpartition(":")[2].strip().lower()
    return symbol(_OWN_SPELLING.get(name, name)).text.removeprefix("torch.")


def _kind(formal: Any) -> tuple[str, bool]:
    """An argument's type without its Optional, and whether it has one."""
    text = str(formal.real_type).replace("SymInt", "int").replace("SymBool", "bool")
    inner = re.fullmatch(r"Optional\[(.*)\]", text)
    return (inner[1], True) if inner else (text, False)


def _fit(op: Any, slots: list[_Slot]) -> int | None:
    """Higher is better. Versions of torch differ by optional arguments at the end."""
    formals = op._schema.arguments
    scores = [_score(formal, slot) for formal, slot in zip(formals, slots, strict=False)]
    if None in scores or any(slot.type for slot in slots[len(formals) :]):
        return None
    if not all(formal.has_default_value() for formal in formals[len(slots) :]):
        return None
    return sum(filter(None, scores)) - 100 * abs(len(formals) - len(slots))


def _score(formal: Any, slot: _Slot) -> int | None:
    kind, optional = _kind(formal)
    if slot.is_tensor:
        return 2 if kind == "Tensor" else None
    if not slot.type:  # None, an undefined tensor, or something that the profiler leaves out
        return 1 if optional or kind not in (*_SCALARS, "Tensor") else {"Tensor": -9}.get(kind)
    if slot.type == "TensorList":
        return 2 if "Tensor" in kind and kind != "Tensor" else None
    if slot.type in ("ScalarList", "GenericList"):
        fits = kind.startswith("List[") and (slot.type == "GenericList" or "Tensor" not in kind)
    else:
        fits = kind in _SCALARS or (kind == "str" and slot.type in ("String", "str"))
    if not fits or not slot.value or kind == "str" or "Tensor" in kind:
        return 1 if fits else None
    if _parsed(kind, slot.value) is _UNKNOWN:
        return None
    return 1 if "number" in kind else 2


def _parsed(kind: str, text: str) -> Any:
    text = text.strip()
    if inner := re.fullmatch(r"List\[(\w+)\]", kind):
        words = text[1:-1].split(",") if text[1:-1].strip() else []
        items = [_parsed(inner[1], word) for word in words]
        whole = text[:1] + text[-1:] == "[]" and _UNKNOWN not in items
        return items if whole else _UNKNOWN
    if text in ("True", "False"):
        return text == "True" if kind in ("bool", "number") else _UNKNOWN
    if not _NUMBER.fullmatch(text) or kind not in _SCALARS or kind == "bool":
        return _UNKNOWN
    if not text.lstrip("+-").isdigit() or kind == "float":
        return float(text) if kind in ("float", "number", "complex") else _UNKNOWN
    number = int(text)
    if kind == "ScalarType":
        return _scalar_type(number)
    if kind in _ENUMS:
        return symbol(_ENUMS[kind][number]) if 0 <= number < len(_ENUMS[kind]) else _UNKNOWN
    return number if -(2**63) <= number < 2**63 else _UNKNOWN


def _scalar_type(number: int) -> Any:
    """Such an argument is recorded as its number in c10::ScalarType, which torch's own takes."""
    with contextlib.suppress(RuntimeError):
        if 0 <= number <= 11 or number == 15 or 23 <= number <= 29:
            return Code(str(torch.ops.aten.empty([0], dtype=number, device="meta").dtype))
    return _UNKNOWN


def _value(formal: Any, slot: _Slot, recorded: Recorded) -> Any:
    kind, optional = _kind(formal)
    if slot.is_tensor:
        return operand(slot.type, slot.dims, slot.strides)
    if kind == "List[Tensor]" and slot.type == "TensorList" and slot.dims:
        strides = slot.strides if isinstance(slot.strides, tuple | list) else ()
        return [operand(recorded.list_type, d, item(strides, n)) for n, d in enumerate(slot.dims)]
    if slot.value and slot.type and "Tensor" not in kind and kind != "str":
        return _parsed(kind, slot.value)
    if kind == "List[Tensor]" and formal.name == "max_exp_avg_sqs":  # empty without amsgrad
        return []
    # Traces from before scalars were recorded have no word for a list of them either.
    hidden = kind == "str" or (kind.startswith("List[") and not recorded.arguments.values)
    return None if not slot.type and (kind == "Tensor" or (optional and not hidden)) else _UNKNOWN


def _assume(call: Call, slots: list[_Slot], recorded: Recorded) -> None:
    """Fill in what the trace does not have, and say so."""
    assumed = _unwrap_numbers(call)
    for formal in call.op._schema.arguments:
        if call.values[formal.name] is _UNKNOWN:
            call.values[formal.name] = _guess(call, formal, recorded)
            assumed.append(formal.name)
    if assumed:
        words = ", ".join(f"{call.variable(n)}={literal(call.values[n])}" for n in assumed)
        call.assumptions.append(f"{words}, since the trace has no value")
    for name, value in call.values.items():
        if isinstance(value, list) and value and isinstance(value[0], Operand):
            if name == "state_steps":
                call.values[name] = [operand("float", each.shape) for each in value]
            else:
                said = f"the tensors in lists are {value[0].dtype}, since the trace has no type"
                call.assumptions += [said] * (said not in call.assumptions)
    if any(slot.dims and not slot.strides for slot in slots):
        call.assumptions.append("the tensors are contiguous, since the trace has no strides")


def _unwrap_numbers(call: Call) -> list[str]:
    """`x * 0.5` is recorded as a product with a float64 tensor that has no shape."""
    short = call.op._schema.name.removeprefix("aten::")
    if not torch._C._should_allow_numbers_as_tensors(short) or "copy" in short or short == "to":
        return []
    for name, other in (("other", "self"), ("self", "other")):
        own, beside = call.values.get(name), call.values.get(other)
        if not (isinstance(own, Operand) and isinstance(beside, Operand)) or own.shape:
            continue
        written = name == "self" and short.endswith("_")
        if own.dtype in _WRAPPED and not written and (beside.shape or beside.dtype != own.dtype):
            call.values[name] = _WRAPPED[own.dtype]
            return [name]
    return []


def _guess(call: Call, formal: Any, recorded: Recorded) -> Any:
    kind, optional = _kind(formal)
    if formal.has_default_value() and not (optional or kind.startswith("List[")):
        return default_of(formal)
    if call.op.namespace == "aten" and "Tensor" not in kind:
        for pattern, guess in _GUESSES.items():
            with contextlib.suppress(LookupError, AttributeError):
                if re.fullmatch(pattern, f"{call.name}:{formal.name}"):
                    return guess(call)
    if kind == "str" and optional:
        return None
    name = call.variable(formal.name)
    if "Tensor" in kind:
        raise Unbuildable(f"the trace does not have the tensors in its list `{name}`", LIVE)
    old = not recorded.arguments.values and (kind in _SCALARS or kind.startswith("List["))
    remedy = f"record with torch 2.1 or later, or {LIVE}" if old else LIVE
    raise Unbuildable(f"the trace does not have the value of its `{name}`", remedy)
