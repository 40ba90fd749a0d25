"""A script that calls one function on `op`'s inputs, and needs nothing but torch."""

import json
from pathlib import Path

import msgspec

from kernscope.model.inputs import NamedInputs
from kernscope.model.settings import Settings

_DEFAULT_CALLS = 100

# The module and function were checked to be identifiers. All else goes in as a string literal.
_TEMPLATE = '''\
"""Calls {module}.{function} on the inputs of a `kernscope op` run, with a warm cache."""

import importlib.util
import json
import sys
import time

import torch

sys.path.insert(0, {folder!r})
from {module} import {function} as function  # noqa: E402

SEED, WARMUP, CALLS, DEVICE = {seed}, {warmup}, {calls}, {device!r}
INPUTS = json.loads({inputs!r})
PARAMS = json.loads({params!r})

if importlib.util.find_spec("torch_npu"):
    import torch_npu  # noqa: F401
if DEVICE == "auto":
    has_npu = hasattr(torch, "npu") and torch.npu.is_available()
    DEVICE = "cuda" if torch.cuda.is_available() else "npu" if has_npu else "cpu"
device = torch.device(DEVICE)


def tensor(spec):
    if spec.get("file"):
        saved = torch.load(spec["file"], map_location="cpu", weights_only=True)
        if isinstance(saved, dict):
            saved = next(iter(saved.values())) if len(saved) == 1 else saved[spec["name"]]
        return saved.detach().to(device)
    dtype = getattr(torch, spec["dtype"])
    if dtype.is_floating_point or dtype.is_complex:
        values = torch.randn(spec["shape"], dtype=dtype if dtype.itemsize >= 4 else None)
    else:
        values = torch.randint(*((0, 2) if dtype == torch.bool else (1, 10)), spec["shape"])
    return values.to(dtype).to(device)


def build(item):
    if isinstance(item, str) and item.startswith("torch."):
        named = getattr(torch, item.removeprefix("torch."), None)
        return named if isinstance(named, torch.dtype) else item
    if isinstance(item, dict):
        return tensor(item) if item.get("is_tensor") else {{k: build(v) for k, v in item.items()}}
    return [build(part) for part in item] if isinstance(item, list) else item


def wait():
    if device.type != "cpu":
        getattr(torch, device.type).synchronize(device)


torch.manual_seed(SEED)
named = {{spec["name"]: tensor(spec) for spec in INPUTS}}
params = build(PARAMS)
args, kwargs = (), {{**named, **params}}
with torch.no_grad():
    try:
        function(**kwargs)
    except (TypeError, RuntimeError):
        args, kwargs = tuple(named.values()), params
    for _ in range(WARMUP):
        function(*args, **kwargs)
    wait()
    start = time.perf_counter()
    for _ in range(CALLS):
        function(*args, **kwargs)
    wait()
each = (time.perf_counter() - start) / CALLS * 1e6
print(f"{function}: {{each:.2f}} us of wall time a call, over {{CALLS}} calls on {{device}}")
'''


def standalone_script(function: tuple[str, str], inputs: NamedInputs, settings: Settings) -> str:
    device = settings.device.lower()
    for ours, torchs in (("rocm", "cuda"), ("hip", "cuda"), ("ascend", "npu")):
        device = device.replace(ours, torchs)
    return _TEMPLATE.format(
        module=function[0],
        function=function[1],
        folder=str(Path.cwd()),
        seed=settings.seed,
        warmup=10 if settings.warmup is None else settings.warmup,
        calls=settings.iterations or _DEFAULT_CALLS,
        device=device,
        inputs=json.dumps(msgspec.to_builtins(inputs.tensors)),
        params=json.dumps(inputs.params),
    )
