"""A call from a live run, as the hook encoded it."""

from typing import Any

import msgspec

from kernscope.judge.child.rebuild.call import Call, default_of, overloads, symbol
from kernscope.model.sketch import Captured, Code, Operand, Unbuildable, operands_in


def call_of(captured: Captured) -> Call:
    found = [op for op in overloads(captured.name) if op._overloadname == captured.overload]
    formals = {each.name: each for op in found for each in op._schema.arguments}
    if not found or not captured.arguments.keys() <= formals.keys():
        raise Unbuildable(
            "the program's operator has another schema than the one here",
            "run kernscope with the program's own Python",
        )
    given = {name: _decoded(value) for name, value in captured.arguments.items()}
    values = {name: given.get(name, default_of(each)) for name, each in formals.items()}
    call = Call(
        operator=found[0]._schema.name,
        op=found[0],
        values=values,
        captured=True,
        accelerated=captured.accelerated,
    )
    for name in (name for name, each in formals.items() if "Device" in str(each.type)):
        if values[name] is not None:
            values[name] = _device(call, captured.arguments[name]["device"])
    return call


def _decoded(value: Any) -> Any:
    match value:
        case {"tensor": fields}:
            operand = msgspec.convert(fields, Operand)
            symbol(operand.dtype)
            return operand
        case {"float": text}:
            return float(text)
        case {"complex": text}:
            return complex(text)
        case {"symbol": name}:
            return symbol(name)
        case list():
            return list(map(_decoded, value))
        case str():
            return Code(repr(value))
    return value


def _device(call: Call, kind: str) -> Code:
    """The problem runs on whichever device it is given."""
    if kind == "cpu" and call.accelerated:
        return Code('"cpu"')
    name, value = next((n, v) for n, v in call.values.items() if any(operands_in(v)))
    return Code(call.variable(name) + "[0]" * isinstance(value, list) + ".device")
