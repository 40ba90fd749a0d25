"""The result of `doctor` on a terminal."""

from rich.console import Console

from kernscope.model.device import VENDORS, DoctorResult
from kernscope.present.text import plain

_TOOLCHAINS = {"cuda": ("nvcc", "CUPTI"), "rocm": ("hipcc", "rocprofv3"), "npu": ("g++", "msprof")}


def show_doctor(out: Console, result: DoctorResult) -> None:
    first = result.devices[0]
    present = {tool.name for tool in result.tools if tool.path}
    out.print("GPU Information:", style="bold")
    if first.kind == "cpu":
        out.print("  (No GPU detected)")
    else:
        out.print(f"  Vendor: {VENDORS[first.kind]}")
        out.print(f"  Architecture: {first.architecture or 'unknown'}")
        for role, name in zip(("Compiler", "Profiler"), _TOOLCHAINS[first.kind], strict=True):
            out.print(f"  {role}: {name}{'' if name in present else ' (missing)'}")

    out.print("\nDevices:", style="bold")
    for device in result.devices:
        memory = f"{device.memory_bytes / 2**30:.0f} GiB" if device.memory_bytes else None
        out.print(plain(f"  {', '.join(filter(None, (str(device), device.architecture, memory)))}"))

    for role in dict.fromkeys(tool.role for tool in result.tools):
        out.print(f"\n{role.capitalize()}s:", style="bold")
        for tool in (tool for tool in result.tools if tool.role == role):
            state = (
                plain(f"{tool.version or 'found':<14}", "green")
                if tool.path
                else plain(f"{'missing':<14}", "yellow")
            )
            out.print(
                plain(f"  {tool.name:<15}")
                + state
                + plain(tool.path or f"would unlock {tool.unlocks}")
            )
    for path in result.built:
        out.print(plain(f"\nBuilt {path}"))
