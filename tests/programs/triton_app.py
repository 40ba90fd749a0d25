"""Triton kernels of each kind, on the device that is named. It prints a sum of its results."""

import sys

import torch
import triton
import triton.language as tl
import triton_helpers
from triton_helpers import put as store_row

GAIN = tl.constexpr(3.0)


@triton.jit
def gate(x, out, row_stride, n, BLOCK: tl.constexpr, KIND: tl.constexpr = tl.float32):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < n  # a row is narrower than a block
    values = tl.load(x + row * row_stride + columns, mask=inside).to(KIND)
    store_row(out + row * n + columns, triton_helpers.gated(values) + GAIN, inside)


def time_thrice(launch, quantiles):
    for _ in range(3):
        launch()
    return [1.0] * len(quantiles)


@triton.autotune(
    [triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 512}, num_warps=8)],
    key=["n"],
    restore_value=["total"],
    do_bench=time_thrice,
)
@triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
@triton.jit(do_not_specialize=["n"])
def accumulate(total, x, n, scale, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < n
    added = tl.load(total + places, mask=inside) + scale * tl.load(x + places, mask=inside)
    tl.store(total + places, added, mask=inside)


def main(device):
    torch.manual_seed(0)
    wide = torch.randn(8, 300).to(device)
    x, out = wide[:, 100:200], torch.zeros(8, 100, device=device)
    gate[(1,)](x[:1], out[:1], 300, 100, BLOCK=128)
    for _ in range(5):
        gate[(8,)](x, out, x.stride(0), 100, BLOCK=128, num_warps=2)
    total, step = torch.randn(1000).to(device), torch.randn(1000).to(device)
    for _ in range(4):
        accumulate[lambda given: (triton.cdiv(1000, given["BLOCK"]),)](total, step, 1000, 0.5)
    print(f"sum {float(out.sum() + total.sum()):.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
