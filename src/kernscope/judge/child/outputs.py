"""A nest of outputs as a flat list of leaves, and their passage through the exchange."""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from kernscope.judge.child.exchange import aligned
from kernscope.judge.messages import Leaf

Flat = list[tuple[Leaf, Tensor | None]]


def flatten(nest: Any, path: str = "output") -> Flat:
    """Tuples and lists count as alike, and numbers and arrays become tensors."""
    return list(_walk(nest, path))


def _walk(item: Any, path: str) -> Iterator[tuple[Leaf, Tensor | None]]:
    if isinstance(item, Mapping) and item:
        for key in sorted(item, key=repr):
            yield from _walk(item[key], f"{path}[{key!r}]")
    elif isinstance(item, list | tuple) and item:
        for index, part in enumerate(item):
            yield from _walk(part, f"{path}[{index}]")
    elif dataclasses.is_dataclass(item) and not isinstance(item, type):
        for field in dataclasses.fields(item):
            yield from _walk(getattr(item, field.name), f"{path}.{field.name}")
    elif isinstance(item, Tensor) and item.is_nested:
        yield from _walk(item.unbind(), path)
    elif (tensor := _as_tensor(item)) is not None:
        shape, device = tuple(tensor.shape), tensor.device.type
        dtype = str(tensor.dtype).removeprefix("torch.")
        yield Leaf(path=path, kind="tensor", dtype=dtype, shape=shape, device=device), tensor
    elif isinstance(item, Mapping | list | tuple):
        yield Leaf(path=path, kind="value", text="empty"), None
    elif item is None or isinstance(item, str | bytes | int | torch.dtype | torch.device):
        yield Leaf(path=path, kind="value", text=repr(item)), None
    else:
        yield Leaf(path=path, kind="opaque", text=type(item).__name__), None


def _as_tensor(item: Any) -> Tensor | None:
    if isinstance(item, Tensor):
        tensor = item.detach()
        if tensor.is_quantized:
            return tensor.dequantize()
        return tensor if tensor.layout == torch.strided else tensor.to_dense()
    if isinstance(item, np.ndarray | np.generic | numbers.Number):
        array = np.array(item, order="C")
        return torch.from_numpy(array) if array.dtype.kind in "biufc" else None
    return None


def room_for(flat: Flat) -> int:
    return sum(aligned(tensor.nbytes) for _, tensor in flat if tensor is not None)


def write(flat: Flat, room: Tensor) -> tuple[Leaf, ...]:
    leaves, offset = [], 0
    for leaf, tensor in flat:
        if tensor is not None and offset + tensor.nbytes <= len(room):
            leaf = structs.replace(leaf, offset=offset)
            view(leaf, room, tensor.dtype).copy_(tensor)
            offset += aligned(tensor.nbytes)
        leaves.append(leaf)
    return tuple(leaves)


def view(leaf: Leaf, room: Tensor, dtype: torch.dtype) -> Tensor:
    assert leaf.offset is not None
    size = math.prod(leaf.shape) * dtype.itemsize
    return room[leaf.offset : leaf.offset + size].view(dtype).view(leaf.shape)
