"""How far apart do processes that run the very same kernel read?

    python benchmarks/self_comparison.py [--runs 5] [--copies 4] [--device cpu]

Each run compares a kernel with copies of itself, each in its own process. The spread of the
estimates is what the margins in analysis/ranking.py have to cover, and every outcome but "tie"
is a false one.
"""

import argparse
import statistics
import tempfile

import torch

import kernscope


def small_inputs():
    return [torch.randn(64, 64), torch.randn(64, 64)]


def large_inputs():
    return [torch.randn(1024, 1024), torch.randn(1024, 1024)]


def matrix_and_vector():
    return [torch.randn(1024, 2048), torch.randn(2048)]


def chain(a, b):
    return (a * b).exp().sum(0) + a.softmax(1)


class Model(torch.nn.Linear):
    """Its time goes into reading weights, which on a GPU stay where they are."""

    def __init__(self):
        super().__init__(2048, 1024)


def get_inputs():
    return [torch.randn(1, 2048)]


PROBLEMS = [
    ("add, 64²", torch.add, small_inputs),
    ("five operators, 1024²", chain, large_inputs),
    ("product, 1024²", torch.matmul, large_inputs),
    ("linear layer, 2048 to 1024", __file__, None),
    ("matrix by vector, 1024×2048", torch.mv, matrix_and_vector),
]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--copies", type=int, default=4)
    parser.add_argument("--device")
    options = parser.parse_args()
    print("| Kernel | Time, µs | Pairs | Median error | Worst error | Not a tie | Winners |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for label, function, inputs in PROBLEMS:
        with tempfile.TemporaryDirectory() as folder:
            kernels = [function] * (options.copies + 1)
            results = [
                kernscope.compare(kernels, inputs=inputs, device=options.device, output_dir=folder)
                for _ in range(options.runs)
            ]
        copies = [kernel for result in results for kernel in result.kernels[1:]]
        errors = [max(k.speedup.estimate, 1 / k.speedup.estimate) - 1 for k in copies]
        false = sum(kernel.outcome != "tie" for kernel in copies)
        winners = sum(result.winner is not None for result in results)
        print(
            f"| {label} | {copies[0].time_us:.1f} | {len(copies)} "
            f"| {statistics.median(errors):.2%} | {max(errors):.2%} "
            f"| {false} | {winners} of {options.runs} |",
            flush=True,
        )
    print(f"\n{results[0].run.device}, {results[0].run.versions}")


if __name__ == "__main__":
    main()
