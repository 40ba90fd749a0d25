"""One call's arguments by name, and the rule that turns them into a cost."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from kernscope.model import dtypes
from kernscope.model.timeline import Arguments
from kernscope.model.work import Category, Cost, Step

Shape = tuple[int, ...]

_MOST_ELEMENTS = 2**48
# Traces of 2021 give a plain number the name that is elsewhere a tensor's type.
OLD_SCALARS = ("Int", "Double", "Bool")
# A type argument is recorded as its number in c10::ScalarType.
_SCALAR_TYPES = {"3": "int32", "4": "int64", "5": "fp16", "6": "fp32", "7": "fp64", "15": "bf16"}
_SCALAR_TYPES |= dict.fromkeys(("23", "24", "25", "26"), "fp8")
TF32_KERNEL = r"(?i)[tx]f32|s168[48](gemm|fprop|dgrad|wgrad)|^Cijk_\w+?_S_MX_"
_VECTOR_KERNEL = r"simt|ffma|[sd]gemm|scudnn|gemv|gemmk1|gemmSN|grad\w*_engine|conv_depthwise"


class Unknown(ValueError):
    """The recorded arguments do not determine the cost."""


def require(condition: object) -> None:
    if not condition:
        raise Unknown


class Tensor(NamedTuple):
    """`stored` counts the distinct elements, which in an expanded tensor are fewer than `size`."""

    shape: Shape
    dtype: str
    stored: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> float:
        return width_of(self.dtype)

    @property
    def read(self) -> float:
        return self.stored * self.width

    @property
    def written(self) -> float:
        return self.size * self.width


def width_of(dtype: str) -> float:
    width = dtypes.size_of(dtype)
    if width is None:
        raise Unknown
    return width


def are_sizes(items: Any) -> bool:
    return isinstance(items, tuple | list) and all(type(n) is int and n >= 0 for n in items)


def tensor_of(dims: Any, spelling: Any, strides: Any = None) -> Tensor | None:
    """None for an argument that is no tensor. Raises Unknown for one whose shape is damaged."""
    dtype = dtypes.canonical(spelling) if isinstance(spelling, str) else None
    if dtype is None or (not dims and spelling in OLD_SCALARS):
        require(not dims or spelling in ("TensorList", "GenericList"))
        return None
    require(are_sizes(dims))
    require(math.prod(dims) <= _MOST_ELEMENTS)
    if not isinstance(strides, tuple | list) or len(strides) != len(dims):
        strides = [1] * len(dims)
    stored = math.prod(n if s else min(n, 1) for n, s in zip(dims, strides, strict=True))
    return Tensor(tuple(dims), dtype, stored)


def item(items: Sequence[Any], place: int | None) -> Any:
    return items[place] if place is not None and place < len(items) else None


class Call(Struct, frozen=True):
    """An argument is asked for by its place, or by its name in `names`."""

    arguments: Arguments
    names: Sequence[str]
    step: Step | None
    kernels: Sequence[str]

    def place(self, key: str | int) -> int | None:
        if isinstance(key, int):
            return key
        return self.names.index(key) if key in self.names else None

    def slot(self, key: str | int) -> Tensor | None:
        """The tensor that was passed, even an empty one."""
        given, at = self.arguments, self.place(key)
        if at is None or at >= len(given.types):
            return None
        return tensor_of(item(given.dims, at), given.types[at], item(given.strides, at))

    def optional(self, key: str | int) -> Tensor | None:
        found = self.slot(key)
        return found if found and found.size else None

    def tensor(self, key: str | int) -> Tensor:
        found = self.optional(key)
        if found is None:
            raise Unknown
        return found

    def tensors(self, start: int = 0) -> list[Tensor]:
        places = range(start, len(self.arguments.types))
        return [found for place in places if (found := self.optional(place))]

    def outputs(self) -> list[Tensor]:
        """Those with elements. Only Ascend records them."""
        pairs = zip(self.arguments.output_dims, self.arguments.output_types, strict=True)
        return [found for pair in pairs if (found := tensor_of(*pair)) and found.size]

    def read(self, *keys: str) -> float:
        return sum(found.read for key in keys if (found := self.optional(key)))

    def text(self, key: str | int) -> str:
        return str(item(self.arguments.values, self.place(key)) or "")

    def numbers(self, key: str | int) -> list[int]:
        """A list of integers or of flags, or a single one. Raises ValueError if not recorded."""
        words = self.text(key).replace("True", "1").replace("False", "0").strip("[]")
        return [int(word) for word in words.split(",")]

    def number(self, key: str | int, default: int | None = None) -> int:
        if default is not None and not self.text(key):
            return default
        (number,) = self.numbers(key)
        return number

    def dtype(self, key: str) -> str | None:
        return _SCALAR_TYPES.get(self.text(key))

    def launched(self, pattern: str) -> bool:
        return any(re.search(pattern, kernel) for kernel in self.kernels)

    def product_spec(self, dtype: str) -> str:
        """The peak that applies to a matrix product. Only kernels' names tell how fp32 was done."""
        if dtype == "fp32" and self.launched(TF32_KERNEL):
            return "matrix_tf32"
        if dtype in ("fp32", "fp64") and self.launched(_VECTOR_KERNEL):
            return f"vector_{dtype}"
        require(not dtype.startswith("complex"))
        return f"matrix_{dtype}"


Model = Callable[[Call], Cost]


class Rule(NamedTuple):
    """`signature` names the arguments in order, with `_` for those that the model does not use."""

    category: Category
    model: Model
    signature: str = ""
    by_step: bool = False


def rules(
    category: Category, model: Model, signatures: dict[str, str], *, by_step: bool = False
) -> dict[str, Rule]:
    """`signatures` is keyed by operators' names, parted by spaces."""
    return {
        name: Rule(category, model, signature, by_step)
        for names, signature in signatures.items()
        for name in names.split()
    }


def cost(flops: float, traffic: float, spec: str, **params: object) -> Cost:
    words = {
        key: "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        for key, value in params.items()
    }
    return Cost(flops=float(flops), bytes=float(traffic), spec=spec, params=words)


def vector_cost(flops: float, traffic: float, like: Tensor) -> Cost:
    """Narrower types are widened to 32 bits for arithmetic, so the fp32 peak is theirs too."""
    spec = "vector_fp64" if like.dtype == "fp64" else "vector_fp32"
    return cost(flops, traffic, spec, elements=like.size, dtype=like.dtype)


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        require(len(sizes) <= 1)
        result.append(max(sizes, default=1))
    return tuple(result)
