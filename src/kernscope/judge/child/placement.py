"""Where in memory a worker's tensors lie.

Left alone they lie in one place in every round, and that biases all of a process's times: by up
to 3 % on an H100, and by tens of per cent on a CPU whose L3 can just hold them.
"""

import ctypes
import mmap
import random
from collections.abc import Sequence
from ctypes import c_int, c_long, c_size_t, c_void_p

import torch
from torch import Tensor, UntypedStorage

_LIBC = ctypes.CDLL(None)
_LIBC.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
_LIBC.mremap.argtypes = c_void_p, c_size_t, c_size_t, c_int, c_void_p
_LIBC.munmap.argtypes = c_void_p, c_size_t
_LIBC.mmap.restype = _LIBC.mremap.restype = c_void_p
_MAP_FAILED = c_void_p(-1).value
_MREMAP_MAYMOVE_FIXED = 3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# torch's GPU allocator serves each of these ranges of sizes from segments of another kind.
_SPACER_BYTES = ((10 << 20, 138 << 20), (1 << 20, 10 << 20), (1, 1 << 20))
# Together these keep the number of mappings far below the system's limit.
_FEWEST_MOVED_BYTES, _MOST_MOVED_BYTES = 64 << 10, 256 << 20
_RANDOM = random.Random()  # not the seeded one, which is the same in every worker


def keep_freed_memory() -> None:
    """Have malloc always reuse blocks of up to 32 MiB, the most that it ever reuses by itself.

    Otherwise it hands them back to the system or not, by accidents of the heap's layout, and the
    page faults make one process several times slower than the next on the same code.
    """
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def spacers(device: torch.device) -> list[Tensor]:
    """GPU memory of random sizes. While it is held, new tensors lie at other addresses.

    The next call pays for the allocator's new segments, and so must not be timed.
    """
    if device.type != "cuda":
        return []
    torch.cuda.empty_cache()
    sizes = (_RANDOM.randrange(*bounds) for bounds in _SPACER_BYTES)
    return [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]


def renew_pages(tensors: Sequence[Tensor]) -> bool:
    """Put other physical pages behind CPU tensors' addresses. False if that cannot be done."""
    if not all(map(_is_torchs_own, tensors)):
        return False
    storages = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors}.values()
    return sum(map(len, storages)) <= _MOST_MOVED_BYTES and all(map(_renew, storages))


def _is_torchs_own(tensor: Tensor) -> bool:
    """Memory from elsewhere, such as a mapped file, must stay tied to its source."""
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not (plain and tensor.is_cpu):
        return False
    storage = tensor.untyped_storage()
    return storage.resizable() and not storage.is_shared()


def _renew(storage: UntypedStorage) -> bool:
    """The swap is atomic and no pointer goes stale, so the kernel's own threads see no change."""
    skipped = -storage.data_ptr() % mmap.PAGESIZE
    start = storage.data_ptr() + skipped
    size = (storage.nbytes() - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if size < _FEWEST_MOVED_BYTES:
        return True
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    fresh = _LIBC.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if fresh == _MAP_FAILED:
        return False
    ctypes.memmove(fresh, start, size)
    if _LIBC.mremap(fresh, size, size, _MREMAP_MAYMOVE_FIXED, start) == _MAP_FAILED:
        _LIBC.munmap(fresh, size)
        return False
    return True
