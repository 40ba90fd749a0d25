"""Softmax as exp(x - logsumexp(x)): right, but it takes each exponential twice."""

import torch


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return (x - x.logsumexp(dim=1, keepdim=True)).exp()
