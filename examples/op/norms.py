"""Two ways to compute RMSNorm, for `kernscope op` to compare."""

import torch


def stepwise(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def by_norm(x, weight, eps=1e-6):
    mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / x.shape[-1]
    return (x * torch.rsqrt(mean_square + eps)).mul_(weight)
