"""What a GPU is doing at this moment, from NVML, the amdgpu driver's files or npu-smi."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pynvml
from msgspec import Struct

from kernscope.hardware import tools
from kernscope.hardware.devices import amd_nodes, nvml, read_file
from kernscope.model.device import Device
from kernscope.model.errors import MachineError
from kernscope.process import children

_MHZ = _WATT = 1e6
_POWER_INSTANT = 186  # a field of NVML. Its plain reading is a mean over a second on newer GPUs
_NPU_SMI_SECONDS = 10
# A chip has two lines in npu-smi's table. The last cells hold the figures, after a bus id in one.
_NPU_ROWS = re.compile(r"\|([^|\n]*)\|\s*\n\|[^|\n]*\|\s*\w+:\w+:\w+\.\w+\s*\|([^|\n]*)\|")


class State(Struct, frozen=True, kw_only=True):
    """What could not be read is None. `processes` counts only those that this process may see."""

    processes: int = 0
    busy_pct: float | None = None
    free_bytes: float | None = None
    used_bytes: float | None = None
    temperature_c: float | None = None
    gpu_clock_mhz: float | None = None
    mem_clock_mhz: float | None = None
    power_watts: float | None = None


@contextlib.contextmanager
def watching(
    gpus: Sequence[Device], root: Path = Path("/"), *, often: bool = False
) -> Iterator[Callable[[], list[State]]]:
    """Gives a function that reads each of the GPUs.

    To be read `often`, an NVIDIA GPU gives its power at that instant, and no processes.
    """
    with contextlib.ExitStack() as stack:
        readers: list[Callable[[], State]] = []
        for gpu in gpus:
            if gpu.kind == "cuda":
                pynvml.nvmlInit()
                stack.callback(pynvml.nvmlShutdown)
                handle = nvml(pynvml.nvmlDeviceGetHandleByIndex, gpu.index)
                readers.append(functools.partial(_nvidia, handle, often))
            elif gpu.kind == "rocm":
                node, card, _ = amd_nodes(root)[gpu.index]
                readers.append(functools.partial(_amd, root, node, card))
            else:
                readers.append(State)
        yield lambda: [read() for read in readers]


def npus() -> list[State]:
    """Every chip's, in order. This starts a program, and is far slower than reading a GPU."""
    if not (program := tools.find_program("npu-smi")):
        raise MachineError("npu-smi was not found; put the Ascend driver's tools on PATH")
    done = children.run([program, "info"], timeout=_NPU_SMI_SECONDS)
    if not (found := [_npu(*cells) for cells in _NPU_ROWS.findall(done.output)]):
        said = children.telling_line(done.output) or "it printed nothing"
        raise MachineError(f"`npu-smi info` lists no chip ({said}); check that it runs for you")
    return found


def _npu(upper: str, lower: str) -> State:
    """Power and temperature; then the cores' use, and `used / total` MB of DDR and perhaps HBM."""

    def number(cell: str, place: int) -> float | None:
        word = "".join(cell.split()[place : place + 1])
        return float(word) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", word) else None

    used = [int(part) for part, total in re.findall(r"(\d+)\s*/\s*(\d+)", lower) if int(total)]
    return State(
        busy_pct=number(lower, 0),
        used_bytes=used[-1] << 20 if used else None,
        temperature_c=number(upper, 1),
        power_watts=number(upper, 0),
    )


def _nvidia(handle: object, often: bool) -> State:
    # Only the second form leaves what the driver reserves out of what is used, as nvidia-smi does.
    memory = nvml(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2) if often else None
    memory = memory or nvml(pynvml.nvmlDeviceGetMemoryInfo, handle)
    use = nvml(pynvml.nvmlDeviceGetUtilizationRates, handle)
    fields = nvml(pynvml.nvmlDeviceGetFieldValues, handle, [_POWER_INSTANT]) if often else None
    if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS:
        milliwatts = fields[0].value.uiVal
    else:
        milliwatts = nvml(pynvml.nvmlDeviceGetPowerUsage, handle)
    running = None if often else nvml(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return State(
        processes=len(running or ()),
        busy_pct=use.gpu if use else None,
        free_bytes=memory.free if memory else None,
        used_bytes=memory.used if memory else None,
        temperature_c=nvml(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        gpu_clock_mhz=nvml(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        mem_clock_mhz=nvml(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        power_watts=None if milliwatts is None else milliwatts / 1e3,
    )


def _amd(root: Path, node: Path, card: Path) -> State:
    """MI300 has no edge temperature (temp1) and no average power, so the next file stands in."""

    def number(*patterns: str, unit: float = 1) -> float | None:
        texts = (read_file(path) for pattern in patterns for path in sorted(card.glob(pattern)))
        return next((int(text) / unit for text in texts if text.isdigit()), None)

    total, used = number("mem_info_vram_total"), number("mem_info_vram_used")
    holders = (root / "sys/class/kfd/kfd/proc").glob(f"*/vram_{read_file(node / 'gpu_id')}")
    return State(
        processes=sum(read_file(path) not in ("", "0") for path in holders),
        busy_pct=number("gpu_busy_percent"),
        free_bytes=None if total is None or used is None else total - used,
        used_bytes=used,
        temperature_c=number("hwmon/*/temp1_input", "hwmon/*/temp2_input", unit=1e3),
        gpu_clock_mhz=number("hwmon/*/freq1_input", unit=_MHZ),
        mem_clock_mhz=number("hwmon/*/freq2_input", unit=_MHZ),
        power_watts=number("hwmon/*/power1_average", "hwmon/*/power1_input", unit=_WATT),
    )
