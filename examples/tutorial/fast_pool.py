"""A 2 × 2 maximum that works out no indices: first of pairs of rows, then of pairs of columns."""

import torch


class ModelNew(torch.nn.Module):
    def forward(self, input):
        rows = torch.maximum(input[:, :, 0::2], input[:, :, 1::2])
        return torch.maximum(rows[..., 0::2], rows[..., 1::2])
