"""A program that calls a function once between two marker launches, for a profiler to run."""

import ctypes
import os
import pickle
import sys
import traceback
from pathlib import Path

import torch

from kernscope.judge import messages
from kernscope.judge.child import insight, loading
from kernscope.judge.child.calling import Caller
from kernscope.judge.child.problem import Problem
from kernscope.judge.child.runtime import Runtime


def injected(request: messages.Count) -> None:
    """In a fork that has touched no device. Only the collector's own _exit() saves its records."""
    os.environ.update(request.env)
    try:
        main(request.file)
    except BaseException:  # the kernel may raise anything
        traceback.print_exc()
        os._exit(1)
    ctypes.CDLL(request.env["CUDA_INJECTION64_PATH"])._exit(0)


def main(file: str) -> None:
    order: messages.Counted = pickle.loads(Path(file).read_bytes())
    del sys.argv[1:]
    sys.dont_write_bytecode = True
    settings = order.settings
    runtime = Runtime(settings)
    sys.path[:0] = [entry for entry in order.import_path if entry not in sys.path]
    if order.tuning:
        insight.repeat_tuning(order.tuning)
    problem = Problem(runtime, settings, order.inputs, None, None)
    packed = problem.own(settings.seed).packed
    function, _ = loading.callable_of(order.target)
    if not order.target.name:
        function = loading.construct(function, problem.unpack(problem.init), runtime.device)
    if order.is_baseline:
        runtime.pin_tf32()
    caller, flush = Caller(function), runtime.cache_flush()
    marker = torch.zeros(1, dtype=torch.int16, device=runtime.device)

    def mark() -> None:
        runtime.synchronize()
        torch.bitwise_xor(marker, marker)
        runtime.synchronize()

    for counted in [False] * messages.COUNTED_WARM_UPS + [True]:
        arguments = problem.unpack(packed, packed.copies())
        if counted:
            if settings.cache == "cold":
                runtime.unpin_cache()
                # Read back, or the flush's dirty lines would be counted as the kernel's writes.
                flush().max()
            mark()
        with torch.set_grad_enabled(arguments.needs_grad()):
            caller(arguments)
        runtime.synchronize()
    mark()
