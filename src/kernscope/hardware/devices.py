"""Finding the devices of this machine without torch."""

import contextlib
import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pynvml
from msgspec import structs

from kernscope.model.device import VENDORS, Device, DeviceKind, parse_device
from kernscope.model.errors import MachineError

VISIBILITY: dict[DeviceKind, str] = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "npu": "ASCEND_RT_VISIBLE_DEVICES",
}
ROCR_VISIBILITY = "ROCR_VISIBLE_DEVICES"


def accelerators() -> list[Device]:
    return [*nvidia_gpus(), *amd_gpus(), *ascend_npus()]


def choose_device(request: str) -> Device:
    """The device that a program will see as its first one."""
    kind, index = parse_device(request)
    if kind == "cpu":
        return cpu()
    found = [device for device in visible(accelerators()) if kind in (None, device.kind)]
    if kind is None:
        return found[0] if found else cpu()
    if (index or 0) >= len(found):
        raise MachineError(no_such_device(request, kind, len(found)))
    return found[index or 0]


def no_such_device(request: str, kind: DeviceKind, count: int) -> str:
    seen = f"only {count}" if count else "no"
    return (
        f"--device {request}: {seen} {VENDORS[kind]} device is visible here; "
        "run `kernscope doctor`, or use --device cpu"
    )


def selecting(request: str, device: Device) -> Mapping[str, str]:
    """The environment that makes a program run on the device that was asked for."""
    kind, index = parse_device(request)
    if kind == "cpu":
        return dict.fromkeys(VISIBILITY.values(), "-1")
    if index is None or device.kind == "cpu":
        return {}
    return {VISIBILITY[device.kind]: device.uuid or str(device.index)}


def narrowing(gpus: Sequence[Device]) -> dict[str, str]:
    """The environment in which only these GPUs of one vendor are seen, numbered from 0."""
    listed = ",".join(str(gpu.index) for gpu in gpus)
    if gpus[0].kind == "cuda":
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", VISIBILITY["cuda"]: listed}
    if gpus[0].kind == "npu":
        return {VISIBILITY["npu"]: listed}
    renumbered = ",".join(map(str, range(len(gpus))))
    return {ROCR_VISIBILITY: listed, VISIBILITY["rocm"]: renumbered, VISIBILITY["cuda"]: renumbered}


def is_partitioned() -> bool:
    """Whether this process was given MIG instances, which are no whole GPUs."""
    return os.environ.get(VISIBILITY["cuda"], "").startswith("MIG-")


def visible(devices: list[Device], env: Mapping[str, str] = os.environ) -> Iterator[Device]:
    """HIP numbers the GPUs that ROCR_VISIBLE_DEVICES leaves."""
    for kind, variable in VISIBILITY.items():
        own = [device for device in devices if device.kind == kind]
        for name in [ROCR_VISIBILITY] * (kind == "rocm") + [variable]:
            listed = env.get(name)
            if listed is not None and not listed.startswith("MIG-" if kind == "cuda" else "GPU-"):
                own = [
                    device
                    for word in filter(None, map(str.strip, listed.split(",")))
                    for place, device in enumerate(own)
                    if word == str(place) or (device.uuid or "").startswith(word)
                ]
        yield from own


def cpu() -> Device:
    match = re.search(r"^model name\s*:\s*(.+)$", read_file(Path("/proc/cpuinfo")), re.MULTILINE)
    return Device(
        kind="cpu",
        name=match[1] if match else platform.machine(),
        architecture=platform.machine(),
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        threads=len(os.sched_getaffinity(0)),
    )


def free_host_bytes() -> int:
    """What can be had without swapping, within a container's limit if there is one."""
    match = re.search(r"^MemAvailable:\s*(\d+) kB", read_file(Path("/proc/meminfo")), re.MULTILINE)
    free = int(match[1]) << 10 if match else 0
    limit, used = (
        read_file(Path("/sys/fs/cgroup", name)) for name in ("memory.max", "memory.stat")
    )
    anonymous = re.search(r"^anon (\d+)", used, re.MULTILINE)
    return min(free, int(limit) - int(anonymous[1])) if limit.isdigit() and anonymous else free


def cpu_l2_bytes() -> int | None:
    """The size of one core's L2 cache."""
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = re.fullmatch(r"(\d+)([KM])", read_file(cache / "size"))
        if size and read_file(cache / "level") == "2":
            return int(size[1]) << (10 if size[2] == "K" else 20)
    return None


def nvidia_gpus() -> list[Device]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        indices = range(nvml(pynvml.nvmlDeviceGetCount) or 0)
        handles = {i: nvml(pynvml.nvmlDeviceGetHandleByIndex, i) for i in indices}
        return [_nvidia_gpu(i, handle) for i, handle in handles.items() if handle]
    finally:
        pynvml.nvmlShutdown()


def with_live_state(device: Device) -> Device:
    """`device` with its driver's version and its clocks at this moment, where they can be read."""
    for gpu in nvidia_gpus() if device.kind == "cuda" else []:
        if gpu.uuid == device.uuid:
            return structs.replace(gpu, index=device.index)
    return device


def _nvidia_gpu(index: int, handle: object) -> Device:
    capability = nvml(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    memory = nvml(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Device(
        kind="cuda",
        index=index,
        name=nvml(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
        architecture=capability and f"sm_{capability[0]}{capability[1]}",
        driver=nvml(pynvml.nvmlSystemGetDriverVersion),
        memory_bytes=memory.total if memory else None,
        core_clock_mhz=nvml(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=nvml(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        uuid=nvml(pynvml.nvmlDeviceGetUUID, handle),
    )


def nvml(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def amd_nodes(root: Path) -> list[tuple[Path, Path, int]]:
    """Each GPU of the amdgpu driver: its folder in the topology, its card's, its gfx version."""
    if not (root / "dev/kfd").exists():  # a container sees the host's /sys, but not its GPUs
        return []
    nodes = (root / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    found = []
    for node in sorted(nodes, key=lambda path: int(path.name)):
        facts = dict(re.findall(r"^(\w+) (\d+)$", read_file(node / "properties"), re.MULTILINE))
        if target := int(facts.get("gfx_target_version", 0)):
            card = root / f"sys/class/drm/renderD{facts.get('drm_render_minor')}/device"
            found.append((node, card, target))
    return found


def amd_gpus(root: Path = Path("/")) -> list[Device]:
    found = []
    for index, (_, card, target) in enumerate(amd_nodes(root)):
        architecture = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
        memory = read_file(card / "mem_info_vram_total")
        found.append(
            Device(
                kind="rocm",
                index=index,
                name=read_file(card / "product_name") or f"AMD {architecture}",
                architecture=architecture,
                driver=read_file(root / "sys/module/amdgpu/version") or None,
                memory_bytes=int(memory) if memory.isdigit() else None,
            )
        )
    return found


def ascend_npus(root: Path = Path("/")) -> list[Device]:
    info = read_file(root / "usr/local/Ascend/driver/version.info")
    version = re.search(r"^Version=(.+)$", info, re.MULTILINE)
    nodes = [p for p in (root / "dev").glob("davinci*") if re.fullmatch(r"davinci\d+", p.name)]
    return [
        Device(kind="npu", index=index, name="Ascend NPU", driver=version[1] if version else None)
        for index in range(len(nodes))
    ]


def read_file(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
