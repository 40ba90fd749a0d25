"""Where the inputs of a function come from."""

from typing import Any

from msgspec import Struct, field

from kernscope.model.kernels import Target


class TensorSpec(Struct, frozen=True, kw_only=True):
    """A named argument: random values of `shape` and `dtype`, or the tensor saved in `file`."""

    name: str
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    file: str | None = None


class MadeInputs(Struct, frozen=True, tag=True):
    """What the user's function returns. `get_init_inputs` feeds a model's constructor."""

    get_inputs: Target
    get_init_inputs: Target | None = None


class SavedInputs(Struct, frozen=True, tag=True):
    """A file that `torch.save` wrote, holding what `get_inputs` would return."""

    file: str
    get_init_inputs: Target | None = None


class NamedInputs(Struct, frozen=True, tag=True):
    """Tensors to be passed by name where the function allows, and further keyword arguments."""

    tensors: tuple[TensorSpec, ...]
    params: dict[str, Any] = field(default_factory=dict)


Inputs = MadeInputs | SavedInputs | NamedInputs
