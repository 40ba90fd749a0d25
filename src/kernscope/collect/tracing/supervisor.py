"""Running one program, or one rank of it, with everything that records it."""

import contextlib
import os
import platform
import resource
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import structs

from kernscope.collect import cupti
from kernscope.collect.tracing import functions, mpi, preload, sampling, vendors, watching
from kernscope.collect.tracing.clock import now, wall_ns
from kernscope.collect.tracing.lives import Lives
from kernscope.formats.tracing import placeholders, run_folder
from kernscope.formats.tracing.run_folder import Manifest
from kernscope.hardware import tools
from kernscope.model.errors import KernscopeError, MachineError
from kernscope.model.trace_settings import TraceSettings
from kernscope.process import children, launchers, programs, secrecy

_CUDA_HOOK, _NVTX_HOOK = "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"


def _gpu_library() -> Path:
    sources = ("gpu_tracer.c", "gpu_flushing.c", cupti.NATIVE / "cupti_client.c")
    return preload.library(*sources, flags=("-Wl,-z,now",))


def _ranges_library() -> Path:
    return preload.library("ranges.c", flags=("-Wl,-z,now",))


_CORE, _FUNCTIONS, _MPI, _STACKS = "events", "functions", "MPI calls", "call stacks"
_GPU, _RANGES = "events of NVIDIA's GPUs", "NVTX ranges"
_LIBRARIES: dict[str, Callable[[], Path]] = {
    _MPI: mpi.library,
    _STACKS: sampling.library,
    _CORE: preload.recorder,
    _GPU: _gpu_library,
    _FUNCTIONS: functions.library,
    _RANGES: _ranges_library,
}


def build() -> list[Path]:
    """All the libraries that this machine can have."""
    x86 = platform.machine() == "x86_64"
    return [library() for name, library in _LIBRARIES.items() if x86 or name != _STACKS]


def record(
    command: Sequence[str],
    records: Path,
    settings: TraceSettings,
    place: launchers.Place | None,
    plan: bytes | None,
    warnings: Sequence[str],
) -> Manifest:
    """`plan` has the functions to instrument. `warnings` are added to the manifest's."""
    rank, size = place or (None, None)
    folder = run_folder.of_rank(records, rank)
    folder.mkdir(exist_ok=True)
    said, shown = list(warnings), secrecy.shown_words(command)
    variables = functions.variables(plan, folder) if plan else {}
    libraries = _built(settings, said)
    wrapped = vendors.wrap(command, folder / run_folder.VENDOR, settings)
    said += wrapped.warnings
    since, until = settings.window(time.time_ns())
    # The window counts from the program's start, for which the watchers may take that long.
    wider = (since, until + watching.STARTING_SECONDS * 10**9)
    with watching.watch(records, settings, wider) as watched:
        start_ns = time.time_ns()
        prefix = placeholders.expand(
            settings.output_prefix, shown, rank, size or 1, settings, start_ns
        )
        ours = _variables(libraries, folder, settings, start_ns, said)
        env = children.environment(ours | variables)
        start, used = now(), resource.getrusage(resource.RUSAGE_CHILDREN)
        with programs.in_foreground(wrapped.command, env) as program:
            manifest = Manifest(
                command=shown,
                settings=settings,
                host=socket.gethostname(),
                rank=rank,
                world_size=size,
                wall_ns=wall_ns(),
                start_ns=start_ns,
                pid=program.pid,
                start=start,
                end=start,
                prefix=prefix,
                warnings=tuple(said),
            )
            lives = Lives(records, manifest)
            with lives.watched():
                status = program.wait()
                manifest = structs.replace(lives.so_far(), status=status)
        preempted = sampling.often_preempted(used)
    manifest = structs.replace(manifest, preempted=preempted, warnings=(*said, *watched))
    with contextlib.suppress(KernscopeError):  # a full disk shows when the other files are written
        run_folder.write(records, manifest)
    return manifest


def _built(settings: TraceSettings, warnings: list[str]) -> dict[str, Path]:
    """Side by side, since the first run compiles them."""
    wanted = {
        _MPI: settings.mpi,
        _STACKS: settings.sample_hz is not None,
        _GPU: bool(_gpu_kinds(settings)) and _is_free(_CUDA_HOOK, _GPU, warnings),
        _RANGES: settings.gpu and settings.ranges and _is_free(_NVTX_HOOK, _RANGES, warnings),
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        builds = {name: pool.submit(b) for name, b in _LIBRARIES.items() if wanted.get(name, True)}
    built = {}
    for name in sorted(builds, key=lambda name: name != _CORE):
        try:
            built[name] = builds[name].result()
        except MachineError as error:
            warnings.append(f"no {name} are recorded: {error}")
            if name == _CORE:
                break
    return built


def _is_free(hook: str, what: str, warnings: list[str]) -> bool:
    if os.environ.get(hook):
        warnings.append(f"no {what} are recorded, since another tool has set {hook}; unset it")
    return not os.environ.get(hook)


def _gpu_kinds(settings: TraceSettings) -> str:
    kinds = {"calls": settings.gpu_calls, "kernels": settings.kernels, "copies": settings.copies}
    return " ".join(kind for kind, wanted in kinds.items() if wanted and settings.gpu)


def _variables(
    libraries: Mapping[str, Path],
    folder: Path,
    settings: TraceSettings,
    start_ns: int,
    warnings: list[str],
) -> dict[str, str]:
    if not libraries:
        return {}
    preloaded = [path for name, path in libraries.items() if name not in (_CORE, _RANGES)]
    try:
        found = preload.variables(preloaded, folder, settings, start_ns)
    except MachineError as error:
        warnings.append(f"no events are recorded: {error}")
        return {}
    if _GPU in libraries:
        found |= {_CUDA_HOOK: str(libraries[_GPU]), "KERNSCOPE_TRACE_GPU": _gpu_kinds(settings)}
        if library := tools.find_cupti():
            found["KERNSCOPE_CUPTI_LIBRARY"] = str(library)
    if _RANGES in libraries:
        found[_NVTX_HOOK] = str(libraries[_RANGES])
    return found | sampling.variables(settings)
