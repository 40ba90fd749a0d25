"""Operators in each of torch's modes, on the device that is named. It prints what it computed."""

import sys

import torch
import torch.nn.functional as F


def main(device):
    torch.manual_seed(0)
    x, weight = torch.randn(16, 32).to(device), torch.randn(24, 32).to(device).requires_grad_()
    rows = torch.tensor([3, 1, 4, 1, 5], device=device)
    for _ in range(3):
        F.layer_norm(F.linear(x, weight) * 0.3, (24,))[rows].square().mean().backward()
    with torch.no_grad():
        F.linear(x, weight)
    with torch.inference_mode():
        F.linear(x, weight)
        F.linear(x[:1], weight)
    pair = torch.arange(40.0, device=device).view(4, 10) / 7
    pair[:, 1:4].add_(pair[:, 6:9], alpha=2)
    halves = (x.bfloat16() * 0.3).sum(), (rows * 2.5).dtype, (rows % 3).tolist()
    print(weight.grad.abs().sum().item(), pair.sum().item(), *halves, torch.rand(1).item())


if __name__ == "__main__":
    main(sys.argv[1])
