"""What our kernels reach on a device, as the child process that runs them reports it."""

import contextlib
from pathlib import Path

import msgspec

from kernscope.hardware.devices import VISIBILITY
from kernscope.hardware.tools import find_program
from kernscope.model.device import Device
from kernscope.model.errors import MachineError
from kernscope.process import build_cache, children

_TIMEOUT = 60
_CDNA = {"gfx90a": 2, "gfx942": 3, "gfx950": 4}


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """One kernel's rate in GB/s or GFLOP/s, or why it has none. `roof` is a key of `Roofs`."""

    roof: str
    kernel: str
    rate: float | None = None
    error: str | None = None


def take(device: Device) -> tuple[list[Reading], bool]:
    """The readings, and whether the child got to its end."""
    env = children.environment({})
    if device.kind == "cuda":
        argv = children.python("collect.roofs.nvidia")
        if device.uuid and not env.get(VISIBILITY["cuda"], "").startswith("MIG-"):
            env[VISIBILITY["cuda"]] = device.uuid
    elif device.kind == "rocm":
        argv = [str(hip_program((device.architecture or "").split(":")[0]))]
        env[VISIBILITY["rocm"]] = str(device.index)
    else:
        raise MachineError(f"roofs are measured only on NVIDIA and AMD GPUs, not on {device}")
    try:
        done = children.run(argv, timeout=_TIMEOUT, env=env)
    except OSError as error:
        raise MachineError(f"cannot start {argv[0]}: {error.strerror}") from None
    readings = []
    for line in done.output.splitlines():
        with contextlib.suppress(msgspec.DecodeError):
            readings.append(msgspec.json.decode(line, type=Reading))
    if not readings:
        cause = children.telling_line(done.output) or f"they ended with status {done.status}"
        if done.status is None:
            cause = f"they did not end in {_TIMEOUT} s"
        raise MachineError(f"the roof kernels did not run: {cause}")
    return readings, done.status == 0


def hip_program(architecture: str) -> Path:
    """The program that times our kernels on AMD GPUs, which is built on first use."""
    if architecture not in _CDNA:
        raise MachineError(f"roofs are measured on {', '.join(_CDNA)}, not on '{architecture}'")
    hipcc = find_program("hipcc")
    if not hipcc:
        raise MachineError("no hipcc to build the roof kernels; install it, or set $ROCM_PATH")
    source = Path(__file__).with_name("roofs.hip")
    target = f"--offload-arch={architecture}", f"-DCDNA={_CDNA[architecture]}"
    command = [hipcc, "-O3", "-std=c++17", "-fno-slp-vectorize", *target, str(source)]
    release = repr((command, Path(hipcc).resolve(), Path(hipcc).stat().st_mtime)).encode()
    program = build_cache.cache_folder("roofs-hip", release + source.read_bytes()) / "roofs"
    env = children.environment({"HIP_PLATFORM": "amd"})
    remedy = f"use the hipcc of a ROCm that supports {architecture}"
    return build_cache.built(program, source, command, remedy=remedy, env=env)
