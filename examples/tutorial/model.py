"""A small image classifier. `python model.py TRACE` records 100 batches of it."""

import sys

import torch
from torch import nn


def pool():
    return nn.MaxPool2d(2)


def main(trace):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(inplace=True),
        pool(),
        nn.Conv2d(16, 16, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(16 * 16 * 16, 10),
    ).eval()
    images = torch.randn(4, 1, 64, 64)
    with torch.no_grad():
        for _ in range(3):
            model(images)
        with torch.profiler.profile(record_shapes=True) as profiler:
            for _ in range(100):
                scores = model(images)
    profiler.export_chrome_trace(trace)
    print(f"sum of scores: {scores.sum():.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
