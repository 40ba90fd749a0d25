"""The memory through which tensors pass between the referee and one worker at a time."""

import io
import mmap
import os
import pickle
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from kernscope.hardware import cuda_driver
from kernscope.judge.child.faults import ExchangeError
from kernscope.judge.child.runtime import Runtime
from kernscope.judge.messages import Parcel
from kernscope.model.errors import MachineError

_ALIGNMENT = 256


def aligned(size: int) -> int:
    return max(-(-size // _ALIGNMENT), 1) * _ALIGNMENT


class Packed:
    """Any nest, with its tensors' storages taken out and moved to a device.

    Whole storages travel, so strides, offsets and aliasing are as they were.
    """

    def __init__(self, nest: object, device: torch.device) -> None:
        self.storages: list[Tensor] = []
        self._device = device
        self._numbers: dict[tuple[object, ...], int] = {}
        self._held: list[Tensor] = []  # a freed storage's address could come round again
        file = io.BytesIO()
        pickler = pickle.Pickler(file)
        pickler.persistent_id = self._take_out  # type: ignore[method-assign]
        pickler.dump(nest)
        self.blob = file.getvalue()
        self._held.clear()

    def _take_out(self, obj: Any) -> object:
        if not isinstance(obj, Tensor) or obj.is_quantized or obj.is_nested:
            return None
        if obj.layout != torch.strided:
            return "whole", pickle.dumps(obj.cpu())
        tensor = obj.detach().resolve_conj().resolve_neg()
        self._held.append(tensor)
        storage = tensor.untyped_storage()
        key = tensor.device, storage.data_ptr(), storage.nbytes()
        if key not in self._numbers:
            self._numbers[key] = len(self.storages)
            raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            copy = torch.zeros(aligned(len(raw)), dtype=torch.uint8, device=self._device)
            copy[: len(raw)] = raw
            self.storages.append(copy)
        layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        parameter = isinstance(obj, torch.nn.Parameter)
        return self._numbers[key], tensor.dtype, layout, obj.requires_grad, parameter


def unpack(blob: bytes, storages: Sequence[Tensor], device: torch.device) -> Any:
    """The nest that was packed, made of new tensors that view `storages`."""

    def put_back(pid: Any) -> Any:
        if pid[0] == "whole":
            return pickle.loads(pid[1]).to(device)
        number, dtype, layout, requires_grad, parameter = pid
        tensor = storages[number].view(dtype).as_strided(*layout).detach()
        if parameter:
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)

    unpickler = pickle.Unpickler(io.BytesIO(blob))
    unpickler.persistent_load = put_back  # type: ignore[method-assign]
    return unpickler.load()


def same_bytes(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    pairs = zip(these, those, strict=True)
    return all(torch.equal(a.view(torch.int64), b.view(torch.int64)) for a, b in pairs)


class Exchange:
    """Shared host memory or, on NVIDIA, device memory that holds nothing else."""

    def __init__(self, descriptor: int, runtime: Runtime) -> None:
        self._descriptor = descriptor
        self._runtime = runtime
        self._host = torch.empty(0, dtype=torch.uint8)
        self._on_device: dict[bytes, Tensor] = {}

    def put(self, packed: Packed, room: int, on_device: bool) -> Parcel:
        """Lay out `packed`, and wipe the `room` after it, where the last worker's answer lies."""
        sizes = tuple(len(storage) for storage in packed.storages)
        size = aligned(sum(sizes) + room)
        handle = self._export(size) if on_device and self._runtime.kind == "cuda" else None
        if handle is None and os.fstat(self._descriptor).st_size < size:
            os.ftruncate(self._descriptor, size)
        parcel = Parcel(packed.blob, sizes, size, handle)
        slots, rest = self.open(parcel)
        for slot, storage in zip(slots, packed.storages, strict=True):
            slot.copy_(storage)
        rest.zero_()
        self._runtime.synchronize()
        return parcel

    def open(self, parcel: Parcel) -> tuple[list[Tensor], Tensor]:
        """The parcel's storages, and the room after them."""
        if parcel.handle is None:
            if len(self._host) < parcel.size:
                memory = mmap.mmap(self._descriptor, parcel.size)
                self._host = torch.frombuffer(memory, dtype=torch.uint8)
            whole = self._host
        else:
            if parcel.handle not in self._on_device:
                try:
                    address = cuda_driver.import_memory(parcel.handle)
                except MachineError as error:
                    raise ExchangeError(error) from None
                self._on_device[parcel.handle] = self._wrap(address, _capacity(parcel.size))
            whole = self._on_device[parcel.handle]
        room = parcel.size - sum(parcel.storages)
        *slots, rest = torch.split(whole[: parcel.size], [*parcel.storages, room])
        return slots, rest

    def _export(self, size: int) -> bytes | None:
        # An allocation cannot be freed while a worker has it open, so each size class is kept.
        for handle, memory in self._on_device.items():
            if len(memory) == _capacity(size):
                return handle
        try:
            address = cuda_driver.allocate(_capacity(size))
            handle = cuda_driver.export_memory(address)
        except MachineError:
            return None
        self._on_device[handle] = self._wrap(address, _capacity(size))
        return handle

    def _wrap(self, address: int, size: int) -> Tensor:
        facts = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        memory = SimpleNamespace(__cuda_array_interface__=facts)
        return torch.as_tensor(memory, device=self._runtime.device)


def _capacity(size: int) -> int:
    """`size` rounded up to one of four classes for each power of two."""
    step = max(1 << size.bit_length() >> 3, 2 << 20)
    return -(-size // step) * step
