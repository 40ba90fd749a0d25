"""Vector addition in Triton, at two block sizes. Run as a script, it checks itself."""

import torch
import triton
import triton.language as tl


@triton.jit
def _vector_add_kernel(a, b, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(out + offsets, tl.load(a + offsets, inside) + tl.load(b + offsets, inside), inside)


def _add(a, b, block):
    out = torch.empty_like(a)
    _vector_add_kernel[(triton.cdiv(a.numel(), block),)](a, b, out, a.numel(), BLOCK=block)
    return out


def add_block128(a, b):
    return _add(a, b, 128)


def add_block1024(a, b):
    return _add(a, b, 1024)


def get_inputs():
    return [torch.randn(2**24 + 3, device="cuda") for _ in range(2)]


if __name__ == "__main__":
    a, b = get_inputs()
    for add in (add_block128, add_block1024):
        torch.testing.assert_close(add(a, b), a + b)
    print("PASSED")
