"""The libraries that are loaded into a traced program, and the variables that steer them."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

from kernscope.model.errors import MachineError
from kernscope.model.trace_settings import TraceSettings
from kernscope.process import build_cache, launchers

NATIVE = Path(__file__).with_name("native")
# For code that runs between a function and its caller, which may have values in any register.
NO_VECTOR_REGISTERS = ("-ffreestanding", "-U_FORTIFY_SOURCE", "-Wl,-z,now") + (
    ("-mgeneral-regs-only",) if platform.machine() in ("x86_64", "aarch64") else ()
)


def library(*sources: str | Path, flags: Sequence[str] = ()) -> Path:
    """Built from files in `native/`, and named for the first."""
    return build_cache.shared_library(*(NATIVE / source for source in sources), flags=flags)


def recorder() -> Path:
    """The library that all the others need."""
    return library("recorder.c", "call_paths.c", flags=NO_VECTOR_REGISTERS)


def variables(
    libraries: Sequence[Path],
    records: Path,
    settings: TraceSettings,
    start_ns: int,
) -> dict[str, str]:
    """`records` is the folder for their files. The window counts from `start_ns`, since 1970."""
    paths = [str(path) for path in (*libraries, recorder())]
    if any(mark in path for path in paths for mark in " :"):
        raise MachineError(
            f"the loader cannot preload from {build_cache.cache_root()}; set KERNSCOPE_CACHE to a "
            "path without spaces or colons"
        )
    since, until = settings.window(start_ns)
    return {
        "LD_PRELOAD": " ".join([*paths, os.environ.get("LD_PRELOAD", "")]).strip(),
        # Or a program built with AddressSanitizer refuses to start.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
        "KERNSCOPE_TRACE_FOLDER": str(records),
        "KERNSCOPE_TRACE_SINCE": str(since),
        "KERNSCOPE_TRACE_UNTIL": str(until),
        "KERNSCOPE_TRACE_BYTES": str(settings.buffer_bytes),
        "KERNSCOPE_TRACE_SLICES": str(settings.slices_per_path),
        "KERNSCOPE_TRACE_LAUNCHERS": f" {' '.join(launchers.PROGRAMS)} ",
        "KERNSCOPE_TRACE_RANKS": " ".join(map(" ".join, launchers.RANK_VARIABLES)),
    }
