"""A kernel as the workflow expects it: the code, and the inputs that it is judged on."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x * (x.square().mean(dim=1, keepdim=True) + 1e-6).rsqrt()


def get_inputs():
    return [torch.randn(256, 1024)]
