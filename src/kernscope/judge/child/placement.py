"""Where in memory a worker's tensors lie.

Left alone they lie in one place in every round, and that biases all of a process's times: by up
to 3 % on an H100, and by tens of per cent on a CPU whose L3 can just hold them.
"""

import ctypes
import mmap
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# torch's GPU allocator serves each of these ranges of sizes from segments of another kind.
_GPU_SPACER_BYTES = ((10 << 20, 138 << 20), (1 << 20, 10 << 20), (1, 1 << 20))
_CPU_SPACER_BYTES = (1, 4 << 20)
_MOST_MOVED_BYTES = 256 << 20
_RANDOM = random.Random()  # not the seeded one, which is the same in every worker


class Shift(NamedTuple):
    """New tensors lie elsewhere while the `spacers` are held. If `whole`, the weights do too."""

    spacers: Sequence[object] = ()
    whole: bool = False


def keep_freed_memory() -> None:
    """Have malloc always reuse blocks of up to 32 MiB, the most that it ever reuses by itself.

    Otherwise it hands them back to the system or not, by accidents of the heap's layout, and the
    page faults make one process several times slower than the next on the same code.
    """
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def shift(device: torch.device, weights: Sequence[Tensor]) -> Shift:
    """Move what can be moved. The next call pays for new memory, and so must not be timed."""
    if device.type == "cuda":  # a captured graph holds the weights' addresses, so they stay
        torch.cuda.empty_cache()
        sizes = (_RANDOM.randrange(*bounds) for bounds in _GPU_SPACER_BYTES)
        spacers = [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]
        return Shift(spacers, whole=not weights)
    if device.type == "cpu" and hasattr(_LIBC, "malloc_trim"):
        return _shift_pages(weights)
    return Shift()


def _shift_pages(weights: Sequence[Tensor]) -> Shift:
    before = _resident_bytes()
    _LIBC.malloc_trim(0)
    freed = min(max(before - _resident_bytes(), 0), _MOST_MOVED_BYTES)
    spacers = [_take_pages(freed + _RANDOM.randrange(*_CPU_SPACER_BYTES))]
    whole = all(map(_is_torchs_own, weights))
    storages = [weight.untyped_storage() for weight in weights] if whole else []
    if sum(map(len, storages)) > _MOST_MOVED_BYTES:
        return Shift(spacers)
    for storage in storages:
        _renew_pages(storage)
    return Shift(spacers, whole)


def _is_torchs_own(tensor: Tensor) -> bool:
    """Memory that came from elsewhere, such as a mapped file, may be read-only."""
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return plain and tensor.is_cpu and tensor.untyped_storage().resizable()


def _renew_pages(storage: UntypedStorage) -> None:
    """Put other physical pages behind the same addresses, so that no pointer goes stale."""
    skipped = -storage.data_ptr() % mmap.PAGESIZE
    start = storage.data_ptr() + skipped
    size = (storage.nbytes() - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if size <= 0:
        return
    values = ctypes.string_at(start, size)
    _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
    with _take_pages(size):
        ctypes.memmove(start, values, size)


def _take_pages(size: int) -> mmap.mmap:
    """The system hands out first the pages that it got back last. This keeps them from reuse."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
