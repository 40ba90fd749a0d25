"""A few training steps in NVTX ranges, a graph and a second stream, which end as argv[1] says."""

import os
import signal
import sys

import torch
from torch.cuda import nvtx

STEPS = 5
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU()).cuda()


def step():
    with nvtx.range("forward"):
        loss = model(torch.randn(256, 512).cuda()).sum()
    with nvtx.range("backward"):
        loss.backward()
    return loss.item()


for _ in range(STEPS):
    step()
x, graph = torch.zeros(1024, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.sin_().cos_()
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(STEPS):
        graph.replay()
torch.cuda.synchronize()

match sys.argv[1:]:
    case []:  # Triton launches through the driver, and not the runtime
        import triton
        import triton.language as tl

        @triton.jit
        def store_one(pointer):
            tl.store(pointer, 1.0)

        store_one[(1,)](x)
        torch.cuda.synchronize()
    case ["profile"]:
        with torch.profiler.profile() as profile:
            x.tan_()
            torch.cuda.synchronize()
        (kernel,) = (each for each in profile.events() if "tan_kernel" in each.name)
        print("its own profiler saw", kernel.time_range.start, kernel.time_range.end)
    case ["_exit"]:
        os._exit(3)
    case ["SIGKILL"]:
        import time

        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    case [name]:
        os.kill(os.getpid(), signal.Signals[name])
