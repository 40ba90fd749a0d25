"""The memory through which tensors pass between the referee and one worker at a time."""

import io
import mmap
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from kernscope.hardware import cuda_driver
from kernscope.judge.child.faults import ExchangeError
from kernscope.judge.child.runtime import Runtime
from kernscope.judge.messages import POISONS, Parcel
from kernscope.model.errors import MachineError

_ALIGNMENT = 256
_BAND = 1024


def aligned(size: int) -> int:
    return max(-(-size // _ALIGNMENT), 1) * _ALIGNMENT


class Packed:
    """Any nest, with its tensors' storages taken out and moved to a device.

    Whole storages travel, so strides, offsets and aliasing are as they were. After the `sizes`
    bytes of each comes a band of poison, in which a write or a read past the end shows.
    """

    def __init__(self, nest: object, device: torch.device) -> None:
        self.storages: list[Tensor] = []
        self.sizes: list[int] = []
        self._dtypes: list[torch.dtype] = []
        self._poison = POISONS[0]
        self._device = device
        self._numbers: dict[tuple[object, ...], int] = {}
        self._held: list[Tensor] = []  # a freed storage's address could come round again
        file = io.BytesIO()
        _Pickler(file, self._take_out).dump(nest)
        self.blob = file.getvalue()
        self._held.clear()

    def values(self, number: int) -> Tensor:
        """A storage as a vector of its tensors' dtype, or of bytes if they have several."""
        dtype = self._dtypes[number]
        return self.storages[number].view(dtype)[: self.sizes[number] // dtype.itemsize]

    def copies(self) -> list[Tensor]:
        """Of the storages, for code that may write to them."""
        return [storage.clone() for storage in self.storages]

    def fill_bands(self, poison: int) -> None:
        if poison != self._poison:
            self._poison = poison
            for storage, size in zip(self.storages, self.sizes, strict=True):
                storage[size:] = poison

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
            copy = torch.empty(aligned(len(raw) + _BAND), dtype=torch.uint8, device=self._device)
            copy[: len(raw)], copy[len(raw) :] = raw, self._poison
            self.storages.append(copy)
            self.sizes.append(len(raw))
            self._dtypes.append(tensor.dtype)
        if self._dtypes[self._numbers[key]] != tensor.dtype:
            self._dtypes[self._numbers[key]] = torch.uint8
        layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        parameter = isinstance(obj, torch.nn.Parameter)
        return self._numbers[key], tensor.dtype, layout, obj.requires_grad, parameter


def unpack(
    blob: bytes,
    storages: Sequence[Tensor],
    device: torch.device,
    dtypes: Mapping[int, torch.dtype] | None = None,
) -> Any:
    """The nest that was packed, of new tensors that view `storages`, some in other `dtypes`."""

    def put_back(pid: Any) -> Any:
        if pid[0] == "whole":
            return pickle.loads(pid[1]).to(device)
        number, dtype, (shape, strides, offset), requires_grad, parameter = pid
        values = storages[number].view(dtypes.get(number, dtype) if dtypes else dtype)
        # A slot of the exchange is itself a view, and as_strided counts from the start of all.
        tensor = values.as_strided(shape, strides, values.storage_offset() + offset).detach()
        if parameter:
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)

    return _Unpickler(io.BytesIO(blob), put_back).load()


class _Pickler(pickle.Pickler):
    """Python 3.13.0 lets only a subclass set the hooks."""

    def __init__(self, file: io.BytesIO, take_out: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self._take_out = take_out

    def persistent_id(self, obj: Any) -> Any:
        return self._take_out(obj)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, put_back: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self._put_back = put_back

    def persistent_load(self, pid: Any) -> Any:
        return self._put_back(pid)


def same_bytes(this: Tensor, that: Tensor) -> bool:
    return torch.equal(this.view(torch.int64), that.to(this.device).view(torch.int64))


def copy_masked(target: Tensor, source: Tensor, key: int) -> None:
    """Copy a storage, masking or unmasking it. This keeps a kernel from starting on inputs early.

    It costs what a copy does, and is no cipher.
    """
    target, source = target.view(torch.int64), source.view(torch.int64)
    if target.device == source.device:
        torch.bitwise_xor(source, key, out=target)
    else:
        target.copy_(torch.bitwise_xor(source.cpu(), key))


class Exchange:
    """Shared host memory or, on NVIDIA, device memory that holds nothing else."""

    def __init__(self, descriptor: int, runtime: Runtime) -> None:
        self._descriptor = descriptor
        self._runtime = runtime
        self._host = torch.empty(0, dtype=torch.uint8)
        self._on_device: dict[bytes, Tensor] = {}

    def put(self, packed: Packed, room: int = 0, on_device: bool = False, key: int = 0) -> Parcel:
        """Lay out `packed`, and wipe the `room` after it, where the last worker's answer lies."""
        sizes = tuple(len(storage) for storage in packed.storages)
        size = aligned(sum(sizes) + room)
        handle = self._export(size) if on_device and self._runtime.kind == "cuda" else None
        if handle is None and os.fstat(self._descriptor).st_size < size:
            os.ftruncate(self._descriptor, size)
        parcel = Parcel(packed.blob, sizes, size, handle)
        slots, rest = self.open(parcel)
        for slot, storage in zip(slots, packed.storages, strict=True):
            copy_masked(slot, storage, key)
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
