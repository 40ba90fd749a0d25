"""What triton_app.py's kernels use from another module."""

import triton
import triton.language as tl

GAIN = tl.constexpr(2.0)


@triton.jit
def gated(x):
    return x * tl.sigmoid(x) * GAIN


@triton.jit
def put(pointers, values, inside):
    tl.store(pointers, values, mask=inside)
