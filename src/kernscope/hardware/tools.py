"""Finding compilers, profilers and packages, and what each one is good for."""

import importlib.metadata
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from kernscope.model.device import Device, DeviceKind, Tool
from kernscope.process import build_cache, children, extras

_DRIVERS: tuple[tuple[DeviceKind, str, str, str], ...] = (
    ("cuda", "NVIDIA driver", "/dev/nvidiactl", "--device cuda"),
    ("rocm", "AMD driver", "/dev/kfd", "--device rocm"),
    ("npu", "Ascend driver", "/dev/davinci_manager", "--device npu"),
)
_PROGRAMS: tuple[tuple[str, Literal["compiler", "profiler"], str], ...] = (
    ("g++", "compiler", "C++ kernels and inline extensions"),
    ("nvcc", "compiler", "CUDA programs and inline CUDA"),
    ("hipcc", "compiler", "HIP programs and inline HIP"),
    ("rocprofv3", "profiler", "profile, and kernel times of programs, on AMD GPUs"),
    ("msprof", "profiler", "profile, and kernel times of functions, on Ascend NPUs"),
    ("ncu", "profiler", "Nsight Compute as a prof_command, and .ncu-rep files"),
    ("compute-sanitizer", "profiler", "--sanitize"),
    ("accordo", "profiler", "correctness.backend: accordo"),
)
_EXTRAS = {
    "torch": "op, extract, and compare on Python files",
    "serving": "benchmark",
    "parquet": "--format parquet",
    "ncu": "report on .ncu-rep files without ncu",
    "ray": "--environment ray",
    "mcp": "kernscope mcp",
}
_PACKAGES = (
    ("triton", "Triton kernels"),
    ("torch_npu", "functions on Ascend NPUs"),
    ("ninja", "inline C++, CUDA and HIP (a ninja on PATH will also do)"),
)


def find_program(name: str) -> str | None:
    """Look on PATH, then where the vendors install."""
    homes = [os.environ.get(home) for home in ("CUDA_HOME", "ROCM_PATH", "ASCEND_HOME_PATH")]
    folders = [f"{home}/bin" for home in (*homes, "/usr/local/cuda", "/opt/rocm") if home]
    return shutil.which(name, path=os.pathsep.join([children.environment({})["PATH"], *folders]))


def ncu_python_folders() -> list[Path]:
    """Where installations of Nsight Compute keep their report reader, the newest first."""
    homes = (os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/usr/local", "/opt/nvidia")
    patterns = ("*[Nn]sight-[Cc]ompute*", "nsight-compute/*")
    modules = (
        module
        for home in filter(None, homes)
        for pattern in patterns
        for module in Path(home).glob(f"{pattern}/extras/python/ncu_report.py")
    )
    folders = {module.parent for module in modules}
    return sorted(folders, key=lambda folder: re.findall(r"20\d\d\.\d", str(folder)))[::-1]


def loaded_libraries(prefix: str) -> list[str]:
    """The paths of this process's shared libraries whose names start so."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = {line.split(maxsplit=5)[-1] for line in lines}
    return sorted(path for path in paths if Path(path).name.startswith(prefix))


def find_cupti() -> Path | None:
    """The CUPTI for programs: $KERNSCOPE_CUPTI_LIBRARY, the CUDA toolkit's, or else torch's."""
    if chosen := os.environ.get("KERNSCOPE_CUPTI_LIBRARY"):
        return Path(chosen)
    for folder in _cupti_folders():
        if found := sorted(folder.glob("libcupti.so.*")):
            return found[0]
    return None


def _cupti_folders() -> Iterator[Path]:
    nvcc = find_program("nvcc")
    beside_nvcc = nvcc and Path(nvcc).resolve().parents[1]
    for home in filter(None, (os.environ.get("CUDA_HOME"), beside_nvcc, "/usr/local/cuda")):
        yield from (Path(home, part) for part in ("extras/CUPTI/lib64", "lib64", "lib"))
    for entry in sys.path:
        yield from sorted(Path(entry).glob("nvidia/cu*/lib"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    yield from Path("/usr/lib").glob("*-linux-gnu")


def survey(devices: Sequence[Device]) -> Iterator[Tool]:
    for kind, name, node, unlocks in _DRIVERS:
        own = [device for device in devices if device.kind == kind]
        path, version = (node, own[0].driver) if own else (None, None)
        yield Tool(name=name, role="driver", unlocks=unlocks, path=path, version=version)
    compiler = build_cache.c_compiler()
    yield _program(
        "C compiler",
        "compiler",
        "the CUPTI collector, which times programs and functions, and guard bands",
        compiler[0] if compiler else None,
    )
    for name, role, unlocks in _PROGRAMS:
        yield _program(name, role, unlocks, find_program(name))
    cupti = find_cupti()
    yield Tool(
        name="CUPTI",
        role="profiler",
        unlocks="kernel times of programs on NVIDIA GPUs",
        path=str(cupti) if cupti else None,
        version=cupti.name.partition(".so.")[2] or None if cupti else None,
    )
    for extra, modules in extras.EXTRAS.items():
        for name in modules:
            yield _package(name, f"{_EXTRAS[extra]}: {extras.remedy(extra)}")
    for name, unlocks in _PACKAGES:
        yield _package(name, unlocks)


def _package(name: str, unlocks: str) -> Tool:
    try:
        package = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return Tool(name=name, role="package", unlocks=unlocks)
    path = str(package.locate_file(name))
    return Tool(name=name, role="package", unlocks=unlocks, path=path, version=package.version)


def _program(
    name: str, role: Literal["compiler", "profiler"], unlocks: str, path: str | None
) -> Tool:
    version = None
    if path:
        try:
            done = children.run([path, "--version"], timeout=10)
        except OSError:
            return Tool(name=name, role=role, unlocks=unlocks)
        match = re.search(r"\d+\.\d+(\.\d+)*", done.output) if done.status == 0 else None
        version = match[0] if match else None
    return Tool(name=name, role=role, unlocks=unlocks, path=path, version=version)
