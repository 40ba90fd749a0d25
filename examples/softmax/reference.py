"""Softmax over rows, written out step by step. This is the problem and the baseline."""

import torch

ROWS, COLUMNS = 512, 2050


class Model(torch.nn.Module):
    def forward(self, x):
        exponentials = (x - x.amax(dim=1, keepdim=True)).exp()
        return exponentials / exponentials.sum(dim=1, keepdim=True)


def get_inputs():
    return [torch.randn(ROWS, COLUMNS)]


def get_init_inputs():
    return []
