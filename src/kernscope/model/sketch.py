"""One call on its way to becoming a problem file."""

import math
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from kernscope.model.timeline import Arguments

# The remedy wherever shapes are not enough.
LIVE = "capture it from a live run: kernscope extract --op NAME -- python app.py"
BY_HAND = "write its problem file by hand"


class Unbuildable(Exception):
    """A call cannot be made into a problem."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


class Operand(Struct, frozen=True):
    """A tensor. `dtype` is its name in torch.

    One that was captured lies `offset` elements into the saved storage with the number `memory`.
    A `stale` output may hold an earlier call's answer: the call does not read it, or wrote it and
    left it unchanged.
    """

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    memory: int | None = None
    offset: int = 0
    on_host: bool = False
    stale: Literal["unread", "unchanged"] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from its first to its last, with any gaps."""
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((size - 1) * stride for size, stride in steps) if self.size else 0

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Code(Struct, frozen=True):
    """An argument that is written as this expression. It is never made from a trace's text."""

    text: str


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def operands_in(value: object) -> Iterator[Operand]:
    if isinstance(value, Operand):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from operands_in(item)


class Sketch(Struct, kw_only=True):
    """The parts of a problem file and of its candidate, as source text.

    `inputs` has the expression for each parameter of `forward`, in the order of their making.
    `definitions` go into both files, and `declarations` into the problem alone.
    """

    operator: str
    operands: list[Operand]
    parameters: list[str]
    inputs: dict[str, str]
    body: list[str]
    imports: list[str] = []
    definitions: list[str] = []
    declarations: list[str] = []
    stand_in: str | None = None
    assumptions: list[str] = []
    notes: list[str] = []


class Recorded(Struct, frozen=True, kw_only=True, tag=True):
    """A call as a trace has it. `list_type` is the likeliest type of the tensors in its lists."""

    name: str
    arguments: Arguments
    accelerated: bool = False
    list_type: str = "float"


class Captured(Struct, frozen=True, kw_only=True, tag=True):
    """An operator's call in a live run. `arguments` are by name, as the hook encodes them."""

    name: str
    overload: str
    arguments: dict[str, Any]
    accelerated: bool = False


class Launched(Struct, frozen=True, kw_only=True, tag=True):
    """A Triton kernel's launch in a live run. `arguments` are expressions over `tensors`."""

    name: str
    kernel: str
    grid: tuple[int, ...]
    arguments: dict[str, str]
    tensors: dict[str, Operand]
    written: list[str]
    imports: list[str]
    definitions: list[str]
    notes: list[str]
    accelerated: bool
