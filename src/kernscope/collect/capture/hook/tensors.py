"""Saving a call's tensors as the raw bytes of their storages, so that strides and aliases stay."""

from __future__ import annotations

import contextlib
import ctypes
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .tally import Unsupported

_C: Any = torch._C
_CHUNK, _ALIGNMENT = 64 << 20, 256
# Triton's types that hold a tensor as their `base`.
HOLDERS = ("TensorDescriptor", "TensorWrapper")


def found_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from found_in(item)
    elif type(value).__name__ in HOLDERS:
        yield from found_in(value.base)


def is_real(tensor: Tensor) -> bool:
    """False for what a compiler traces with."""
    return not tensor.is_meta and type(tensor).__name__ not in ("FakeTensor", "FunctionalTensor")


def outline(tensor: Tensor) -> tuple[object, ...]:
    _check(tensor)
    return str(tensor.dtype), tuple(tensor.shape), tensor.stride(), tensor.device.type


def size_of(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def check_readable(tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_cuda for tensor in tensors) and torch.cuda.is_current_stream_capturing():
        raise Unsupported(
            "it ran in a graph's capture, when no tensor can be read, and replays go unseen",
            "run the program without graphs, as with vLLM's --enforce-eager",
        )


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Neither the program's modes nor torch.compile may see what we do."""
    evaluate_with = _C._dynamo.eval_frame.set_eval_frame
    before = evaluate_with(None)
    try:
        with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
            yield
    finally:
        evaluate_with(before)


class Storages:
    """Of an operator's storages only the part in use is kept. A kernel may reach all of one."""

    def __init__(self, tensors: Sequence[Tensor], whole: bool) -> None:
        self._accelerated = any(not tensor.is_cpu for tensor in tensors)
        sharing: dict[object, list[Tensor]] = {}
        for tensor in (tensor for tensor in tensors if tensor.numel()):
            sharing.setdefault(_key(tensor), []).append(tensor)
        self._numbers = {key: number for number, key in enumerate(sharing)}
        self._starts: list[int] = []
        self._bytes: list[Tensor] = []
        self._sums: list[int] = []
        for views in sharing.values():
            raw = torch.empty(0, dtype=torch.uint8, device=views[0].device)
            raw.set_(views[0].untyped_storage())
            start, end = min(map(_start, views)) // _ALIGNMENT * _ALIGNMENT, max(map(_end, views))
            self._starts.append(0 if whole else start)
            self._bytes.append(raw if whole else raw[start:end])
        self._views = list(sharing.values())
        self._widths = [max(view.element_size() for view in views) for views in sharing.values()]

    def number_of(self, tensor: Tensor) -> int | None:
        return self._numbers.get(_key(tensor)) if tensor.numel() else None

    def operand(self, tensor: Tensor, stale: str | None = None) -> dict[str, Any]:
        """An output that overlaps another argument is never called stale."""
        number = self.number_of(tensor)
        views = self._views[number] if stale and number is not None else []
        alone = sum(_start(v) < _end(tensor) and _start(tensor) < _end(v) for v in views) == 1
        skipped = 0 if number is None else self._starts[number] // tensor.element_size()
        return {
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": tuple(tensor.shape),
            "strides": tensor.stride(),
            "memory": number,
            "offset": tensor.storage_offset() - skipped,
            "on_host": self._accelerated and tensor.is_cpu,
            "stale": stale if alone else None,
        }

    def save(self, folder: Path) -> None:
        size = sum(map(len, self._bytes))
        if 2 * size > shutil.disk_usage(folder).free:
            raise Unsupported(
                f"its {size / 1e9:.1f} GB of tensors would take over half of the free disk",
                "choose another folder with -o",
            )
        for number, (raw, width) in enumerate(zip(self._bytes, self._widths)):  # noqa: B905
            total = 0
            with (folder / f"{number}.bin").open("wb") as file:
                for chunk in _chunks(raw):
                    file.write(chunk)
                    total = zlib.crc32(chunk, total)
                file.write(bytes(-len(raw) % width))
            self._sums.append(total)

    def has_changed(self, tensor: Tensor) -> bool:
        """Whether anything in its storage has, since that was saved."""
        number, total = self.number_of(tensor), 0
        if number is None:  # it is empty, or was given another storage
            return bool(tensor.numel())
        for chunk in _chunks(self._bytes[number]):
            total = zlib.crc32(chunk, total)
        return total != self._sums[number]


def _chunks(raw: Tensor) -> Iterator[bytes]:
    """A copy from a device waits for the work before it on the stream, as the call itself would."""
    for start in range(0, len(raw), _CHUNK):
        chunk = raw[start : start + _CHUNK].cpu()
        yield ctypes.string_at(chunk.data_ptr(), len(chunk))


def _key(tensor: Tensor) -> object:
    return tensor.device, tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()


def _start(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.element_size()


def _end(tensor: Tensor) -> int:
    last = sum((size - 1) * tensor.stride(axis) for axis, size in enumerate(tensor.shape))
    return int(tensor.storage_offset() + last + 1) * tensor.element_size()


def _check(tensor: Tensor) -> None:
    wrapped = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    lazy = tensor.is_conj() or tensor.is_neg()
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or wrapped or lazy:
        raise Unsupported(
            "it was given a sparse, nested, quantized, conjugated or wrapped tensor",
            "capture an operator inside it, or write its problem file by hand",
        )
