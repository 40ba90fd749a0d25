"""One call of an operator that torch has, with a value for each argument of its schema."""

import functools
import keyword
import re
from typing import Any

import torch
from msgspec import Struct

from kernscope.formats.problem_files import literal
from kernscope.model.sketch import BY_HAND, LIVE, Code, Operand, Unbuildable, operands_in

NO_DROPOUT = "there is no dropout, since a random result cannot be checked"

_NAME = re.compile(r"([A-Za-z_]\w*)::([A-Za-z_]\w*)", re.ASCII)
# What the rest of a problem file uses, so that no parameter may hide it.
_RESERVED = ("torch", "self", "memory", "load", "float", "tuple", "range", "complex", "getattr")


class Call(Struct, kw_only=True):
    """`values` are Operands, numbers, Code, None and lists of those, by the schema's names.

    `operator` is what was recorded. `op` is what is run, unless there is a `body` that does it.
    """

    operator: str
    op: Any
    values: dict[str, Any]
    captured: bool = False
    accelerated: bool = False
    body: list[str] = []
    stand_in: str | None = None
    assumptions: list[str] = []

    @property
    def name(self) -> str:
        return table_name(self.op._schema.name)

    @property
    def operands(self) -> list[Operand]:
        return list(operands_in(list(self.values.values())))

    def variable(self, argument: str) -> str:
        """The name of an argument in the problem file."""
        if argument == "self" and "input" not in self.values:
            return "input"
        name = re.sub("^__+", "_", argument)
        while name in _RESERVED or keyword.iskeyword(name) or argument != name in self.values:
            name += "_"
        return name

    def text(self, argument: str) -> str:
        value = self.values[argument]
        if not any(operands_in(value)):
            return literal(value)
        on_host = isinstance(value, Operand) and value.on_host and bool(value.shape)
        return self.variable(argument) + ".cpu()" * on_host


def table_name(operator: str) -> str:
    """As tables know it: that of an in-place or a list variant is the plain operator's."""
    space, _, short = operator.partition("::")
    plain = short if short.endswith("__") else short.removesuffix("_")
    return plain.removeprefix("_foreach_") if space == "aten" else f"::{operator}"


def overloads(name: str) -> list[Any]:
    """Nothing is looked up, imported or run for a name that the dispatcher does not have."""
    match = _NAME.fullmatch(name)
    if not match:
        raise Unbuildable(
            "it is not one of torch's operators, but an autograd function or a range",
            f"extract an operator inside it; if it launches a Triton kernel, {LIVE}",
        )
    if name not in registered() and match[1] == "aten":
        raise Unbuildable(
            f"torch {torch.__version__} has no such operator",
            "extract with the torch that ran it, or record again with this one",
        )
    if name not in registered():
        raise Unbuildable(
            "it is a custom operator that is not registered",
            "name the module that registers it, with --import MODULE",
        )
    packet = getattr(getattr(torch.ops, match[1]), match[2])
    found = (getattr(packet, each) for each in packet.overloads())
    return [op for op in found if torch._C._dispatch_has_kernel(op.name())]


@functools.cache
def registered() -> frozenset[str]:
    return frozenset(name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())


def source_of(op: Any) -> str:
    text = "torch.ops"
    for part in (*op._schema.name.split("::"), op._overloadname):
        plain = part.isidentifier() and not keyword.iskeyword(part)
        mangled = part.startswith("__") and not part.endswith("__")
        text = f"{text}.{part}" if plain and not mangled else f"getattr({text}, {part!r})"
    return text


def symbol(name: str) -> Code:
    """One of torch's types, layouts or memory formats."""
    found = vars(torch).get(name)
    if not isinstance(found, torch.dtype | torch.layout | torch.memory_format):
        raise Unbuildable(f"torch {torch.__version__} lacks a type that it uses", BY_HAND)
    return Code(str(found))


def default_of(argument: Any) -> Any:
    value = argument.default_value
    return Code(repr(value)) if isinstance(value, str) else value
