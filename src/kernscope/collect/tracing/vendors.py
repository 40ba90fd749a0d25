"""Running a traced program under its vendor's profiler, where the devices' work comes from that."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from kernscope.analysis.tracing import counters
from kernscope.formats.tracing import vendor_request
from kernscope.formats.tracing.vendor_request import LOG, Request
from kernscope.hardware import devices
from kernscope.model.device import VENDORS
from kernscope.model.errors import KernscopeError
from kernscope.model.trace_settings import TraceSettings

_MODULES = {"rocm": "amd", "npu": "ascend"}
_ESCORT = Path(__file__).with_name("escort.py")


class Wrapped(Struct, frozen=True, kw_only=True):
    """What to run in the program's place."""

    command: list[str]
    warnings: list[str] = []


class Prefix(Struct, frozen=True, kw_only=True):
    """A vendor's module gives this. `words` go before the command, and `counters` become tracks.

    A tool is `faithful` if it keeps the program's arguments, LD_PRELOAD, output and exit status.
    """

    words: list[str]
    faithful: bool
    counters: list[str]
    warnings: list[str]


def wrap(command: Sequence[str], folder: Path, settings: TraceSettings) -> Wrapped:
    """`folder` is this rank's own, and is made only if a tool is to write there."""
    tracing = settings.gpu_calls or settings.kernels or settings.copies or settings.ranges
    if not ((settings.gpu and tracing) or settings.counters):
        return Wrapped(command=list(command))
    found = list(devices.visible([*devices.amd_gpus(), *devices.ascend_npus()]))
    if not found:
        return Wrapped(command=list(command))
    kind, folder = found[0].kind, folder.absolute()
    asked = {
        device.index: counters.asked_of(settings.counters, place)
        for place, device in enumerate(found)
        if device.kind == kind
    }
    names = list(dict.fromkeys(name for own in asked.values() for name in own))
    switches = {
        name: settings.gpu and getattr(settings, name)
        for name in ("gpu_calls", "kernels", "copies", "ranges")
    }
    try:
        module = importlib.import_module(f"{__package__}.{_MODULES[kind]}")
        prefix: Prefix = module.prefix(folder, names, switches)
        if not (prefix.counters or any(switches.values())):
            return Wrapped(command=list(command), warnings=prefix.warnings)
        kept = {at: [name for name in own if name in prefix.counters] for at, own in asked.items()}
        vendor_request.write(folder, Request(tool=module.TOOL, counters=kept, **switches))
    except (KernscopeError, OSError) as error:
        warning = f"the work of the {VENDORS[kind]} devices is not traced: {error}"
        return Wrapped(command=list(command), warnings=[warning])
    escort = [sys.executable, "-I", "-S", str(_ESCORT), str(folder / LOG), str(len(prefix.words))]
    words = [*escort * (not prefix.faithful), *prefix.words, *command]
    return Wrapped(command=words, warnings=prefix.warnings)
