"""kernscope's device times beside the torch profiler's and triton.testing.do_bench, in one run.

    python benchmarks/timer_accuracy.py        (needs an NVIDIA GPU and Triton)

kernscope is run as a user runs it, through `kernscope.op`. The profiler's figure is the median,
over 300 calls, of the summed durations of a call's kernels and fills. It shares no code with
kernscope, and takes the usual route: calls queued back to back, behind do_bench's 256 MB flush.
Exits 1 if a time is off by more than both 3 % and 0.3 µs.
"""

import statistics
import sys
import tempfile

import torch
import triton.testing
from torch.profiler import ProfilerActivity, profile

import kernscope

CALLS = 300
CASES = [
    ("add, 100 floats", "add", [100], "float32"),
    ("add, 2^20 floats", "add", [2**20], "float32"),
    ("add, 2^26 floats", "add", [2**26], "float32"),
    ("bf16 product, 4096³", "matmul", [4096, 4096], "bfloat16"),
]


def by_kernscope(cache):
    """One sweep for each function, so that the processes start once."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for function, dtype in dict.fromkeys((case[1], case[3]) for case in CASES):
            shapes = [case[2] for case in CASES if case[1] == function]
            inputs = [
                {"name": name, "shape": shapes, "dtype": dtype} for name in ("input", "other")
            ]
            result = kernscope.op(
                f"from torch import {function}",
                inputs,
                device="cuda",
                cache=cache,
                output_dir=folder,
            )
            times += [case.kernels[0].time_us for case in result.cases]
    return times, result.run


def by_profiler(call, cold):
    flush = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
    for _ in range(10):
        call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(CALLS):
            if cold:
                flush.zero_()
            call()
        torch.cuda.synchronize()
    on_device = (event for event in profiler.events() if event.device_type.name == "CUDA")
    events = sorted(on_device, key=lambda event: event.time_range.start)
    own = [event.device_time for event in events if "FillFunctor" not in event.name]
    each, left = divmod(len(own), CALLS)
    assert each and not left, f"the profiler has {len(own)} records for {CALLS} calls"
    return statistics.median(sum(own[i : i + each]) for i in range(0, len(own), each))


def main():
    ours = {}
    for cache in ("cold", "warm"):
        ours[cache], run = by_kernscope(cache)
    print(f"{run.device}, driver {run.device.driver}, {run.versions}\n")
    print("| Work | L2 | kernscope, µs | torch profiler, µs | Ratio | do_bench, µs | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    missed = 0
    for cache, times in ours.items():
        for (label, function, shape, dtype), time in zip(CASES, times, strict=True):
            a, b = (torch.randn(shape, device="cuda").to(getattr(torch, dtype)) for _ in range(2))

            def call(function=getattr(torch, function), a=a, b=b):  # noqa: B008
                return function(a, b)

            truth = by_profiler(call, cache == "cold")
            peer = "- | -"
            if cache == "cold":
                bench = triton.testing.do_bench(call, return_mode="median") * 1e3
                peer = f"{bench:.2f} | {bench / truth:.2f}"
            missed += abs(time - truth) > max(0.03 * truth, 0.3)
            print(f"| {label} | {cache} | {time:.2f} | {truth:.2f} | {time / truth:.3f} | {peer} |")
    print(f"\n{missed} of {2 * len(CASES)} times are off by more than both 3 % and 0.3 µs")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
