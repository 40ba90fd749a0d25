"""Softmax in inline CUDA, a row to each warp. It needs an NVIDIA GPU, nvcc and ninja."""

import torch
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>

__global__ void softmax_warp(const float* x, float* out, int columns) {
  x += (size_t)blockIdx.x * columns;
  out += (size_t)blockIdx.x * columns;
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < columns; i += 32) top = fmaxf(top, x[i]);
  for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  for (int i = threadIdx.x; i < columns; i += 32) sum += expf(x[i] - top);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  for (int i = threadIdx.x; i < columns; i += 32) out[i] = expf(x[i] - top) / sum;
}

void softmax(at::Tensor x, at::Tensor out) {
  softmax_warp<<<x.size(0), 32, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.size(1));
}
"""

extension = load_inline(
    "softmax",
    cpp_sources="void softmax(at::Tensor x, at::Tensor out);",
    cuda_sources=CUDA,
    functions=["softmax"],
)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        out = torch.empty_like(x)
        extension.softmax(x, out)
        return out
