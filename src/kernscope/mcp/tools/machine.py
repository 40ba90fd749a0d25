"""`hardware_spec`, `list_available_metrics` and `discover_kernels`."""

import contextlib

from msgspec import structs

import kernscope
from kernscope.hardware import peaks, sensors
from kernscope.mcp import answers
from kernscope.mcp.arguments.machine import DiscoverKernels, HardwareSpec, ListAvailableMetrics
from kernscope.mcp.tools import discovery
from kernscope.model.device import Device
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.timeline import Chip


def hardware_spec(asked: HardwareSpec) -> answers.Hardware:
    found = kernscope.doctor()
    *gpus, cpu = found.devices
    if asked.device_id >= max(len(gpus), 1):
        remedy = f"give 0 to {len(gpus) - 1}" if gpus else "leave it out, as there is none at all"
        raise UsageError(f"device_id: there is no accelerator {asked.device_id}; {remedy}")
    wanted = gpus if asked.include_all else gpus[asked.device_id :][:1]
    described = list(map(_described, wanted))
    return answers.Hardware(
        summary=[f"{gpu}." for gpu in gpus] or ["No accelerator: kernels are judged on the CPU."],
        gpu_count=len(gpus),
        gpu=described[asked.device_id if asked.include_all else 0] if gpus else None,
        gpus=described if asked.include_all else [],
        cpu=str(cpu),
        tools={tool.name: tool.version for tool in found.tools if tool.path},
        missing={tool.name: tool.unlocks for tool in found.tools if not tool.path},
    )


def _described(gpu: Device) -> answers.Gpu:
    state = {}
    if gpu.kind == "npu":
        with contextlib.suppress(MachineError, IndexError):
            state = structs.asdict(sensors.npus()[gpu.index]) | {"processes": None}
    else:
        with sensors.watching([gpu]) as read:
            state = structs.asdict(read()[0])
    chip = Chip(name=gpu.name, architecture=gpu.architecture or "", memory_bytes=gpu.memory_bytes)
    return answers.Gpu(device=gpu, peaks=peaks.peaks_of(chip), state=state)


def list_available_metrics(asked: ListAvailableMetrics) -> answers.Metrics:
    metrics = kernscope.listing("metrics", **asked.keywords("category arch")).metrics
    by_category: dict[str, list[str]] = {}
    for metric in metrics:
        by_category.setdefault(metric.category, []).append(metric.name)
    meanings = {m.name: f"{m.description or m.title} ({m.unit})" for m in metrics}
    return answers.Metrics(
        summary=[f"Metrics: {len(metrics):,}. Pass their names, or a profile, to profile_metrics."],
        metrics=[metric.name for metric in metrics],
        by_category=by_category,
        profiles={each.name: each.description for each in kernscope.listing("profiles").profiles},
        meanings=meanings if asked.category else {},
        note="Not every device can give every metric. `category` adds what each one means.",
    )


def discover_kernels(asked: DiscoverKernels) -> answers.Discovery:
    return discovery.search(asked)
