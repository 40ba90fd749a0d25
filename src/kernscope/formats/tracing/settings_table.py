"""Every setting of a trace. The keys are rocprof-sys's, and the defaults are TraceSettings's."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from kernscope.formats.tracing.settings_values import (
    DOMAINS,
    Counters,
    Domains,
    Number,
    Switch,
    Text,
    TimeFormat,
    Type,
)
from kernscope.model.trace_settings import TraceSettings

PREFIX = "ROCPROFSYS_"
OWN_PREFIX = "KERNSCOPE_"
COUNTERS_CATEGORY = "hardware_counters"
_SAMPLE_HZ = 300
_LONGEST_S = 10**9
_KB = 1024


class Setting(Struct, frozen=True):
    """`field` is None where `settings_of` has a rule. `formerly` is an older name that works."""

    name: str
    type: Type
    field: str | None
    categories: str
    description: str
    formerly: str | None = None
    prefix: str = PREFIX

    @property
    def key(self) -> str:
        return self.prefix + self.name


SETTINGS = (
    Setting(
        "TRACE", Switch(), "timeline", "backend perfetto",
        "Write the timeline, for ui.perfetto.dev.", "USE_PERFETTO",
    ),
    Setting(
        "PROFILE", Switch(), "profile", "backend timemory",
        "Write the call trees, as wall_clock files.", "USE_TIMEMORY",
    ),
    Setting(
        "FLAT_PROFILE", Switch(), "flat_profile", "timemory",
        "Give each name one row in those files, whatever called it.",
    ),
    Setting(
        "TRACE_DELAY", Number("seconds", 0, _LONGEST_S), "delay", "trace",
        "Record nothing until this long after the start.",
    ),
    Setting(
        "TRACE_DURATION", Number("seconds", 1e-6, _LONGEST_S, or_zero=True), "duration", "trace",
        "Record for this long; 0 is to the end.",
    ),
    Setting(
        "USE_SAMPLING", Switch(), None, "backend sampling",
        "Sample the call stacks.",
    ),
    Setting(
        "SAMPLING_FREQ", Number("Hz", 0.01, 10_000), "sample_hz", "sampling",
        "How often a thread's call stack is sampled.",
    ),
    Setting(
        "SAMPLING_DELAY", Number("seconds", 0, _LONGEST_S), "sampling_delay", "sampling",
        "Take no samples until this long after the start.",
    ),
    Setting(
        "USE_MPIP", Switch(), "mpi", "backend mpi",
        "Record MPI calls, with their bytes and peers.",
    ),
    Setting(
        "USE_ROCM", Switch(), "gpu", "backend rocm",
        "Record the GPU's work, whoever its vendor is.", "USE_ROCTRACER",
    ),
    Setting(
        "ROCM_DOMAINS", Domains(), None, "rocm",
        "Which of that work: hip_runtime_api is the runtime's calls, CUDA's too; marker_api is "
        "NVTX and ROCTX ranges; kernel_dispatch is kernels; memory_copy is copies.",
    ),
    Setting(
        "ROCM_EVENTS", Counters(), "counters", f"rocm {COUNTERS_CATEGORY}",
        "Hardware counters to record, such as GPUBusy, or GPUBusy:device=0 for one GPU.",
    ),
    Setting(
        "COUNTER_FREQ", Number("Hz", 1, 100_000), "counter_hz", COUNTERS_CATEGORY,
        "How often those counters are read, where they are read by the clock.", prefix=OWN_PREFIX,
    ),
    Setting(
        "USE_PROCESS_SAMPLING", Switch(), "sensors", "backend process_sampling",
        "Record tracks of the GPUs' use, power and memory.", "USE_THREAD_SAMPLING",
    ),
    Setting(
        "USE_AMD_SMI", Switch(), "sensors", "backend process_sampling amd_smi",
        "The same tracks, on any vendor; they need both settings on.", "USE_ROCM_SMI",
    ),
    Setting(
        "PROCESS_SAMPLING_FREQ", Number("Hz", 0.01, 1000, or_zero=True), "sensor_hz",
        "process_sampling", "How often those tracks get a point; 0 is the default.",
    ),
    Setting(
        "PERFETTO_BUFFER_SIZE_KB", Number("KB", _KB, _KB**3, whole=True), None, "perfetto data",
        "The most that one process records. Events beyond it are dropped, and counted.",
    ),
    Setting(
        "SLICES_PER_PATH", Number("calls", 0, 10**9, whole=True), "slices_per_path",
        "perfetto data", "How many short calls of one call path go on the timeline. The call "
        "trees count them all.", prefix=OWN_PREFIX,
    ),
    Setting(
        "OUTPUT_PATH", Text("path"), "output_path", "io",
        "The folder for the output. It may hold placeholders such as %tag%, the program's name.",
    ),
    Setting(
        "OUTPUT_PREFIX", Text("text", may_be_empty=True), "output_prefix", "io",
        "What each file's name begins with. It may hold placeholders.",
    ),
    Setting(
        "TIME_OUTPUT", Switch(), "time_output", "io",
        "Give each run a folder inside that one, named for the time.",
    ),
    Setting(
        "TIME_FORMAT", TimeFormat("strftime format"), "time_format", "io",
        "How that time is written.",
    ),
    Setting(
        "USE_PID", Switch(), "use_pid", "io",
        "End each file's name with the rank, or without MPI the process's id.",
    ),
)  # fmt: skip
BY_NAME = {name: row for row in SETTINGS for name in (row.formerly, row.name) if name}


def name_in(key: str) -> str:
    """A file's keys may be in either case, and have Omnitrace's prefix or none."""
    return re.sub(f"^({PREFIX}|{OWN_PREFIX}|OMNITRACE_)", "", key.upper())


def values_of(settings: TraceSettings) -> dict[str, Any]:
    """By the settings' names."""
    domains = (names[0] for field, names in DOMAINS.items() if getattr(settings, field))
    return {row.name: getattr(settings, row.field) for row in SETTINGS if row.field} | {
        "TRACE_DURATION": settings.duration or 0,
        "USE_SAMPLING": settings.sample_hz is not None,
        "SAMPLING_FREQ": _SAMPLE_HZ if settings.sample_hz is None else settings.sample_hz,
        "ROCM_DOMAINS": tuple(domains),
        "PERFETTO_BUFFER_SIZE_KB": settings.buffer_bytes // _KB,
    }


DEFAULTS = values_of(TraceSettings())


def settings_of(values: Mapping[str, Any]) -> TraceSettings:
    fields = {row.field: values[row.name] for row in SETTINGS if row.field}
    for field, names in DOMAINS.items():
        fields[field] = any(name in values["ROCM_DOMAINS"] for name in names)
    fields |= {
        "duration": values["TRACE_DURATION"] or None,
        "sample_hz": values["SAMPLING_FREQ"] if values["USE_SAMPLING"] else None,
        "sensors": values["USE_PROCESS_SAMPLING"] and values["USE_AMD_SMI"],
        "sensor_hz": values["PROCESS_SAMPLING_FREQ"] or DEFAULTS["PROCESS_SAMPLING_FREQ"],
        "buffer_bytes": values["PERFETTO_BUFFER_SIZE_KB"] * _KB,
    }
    return TraceSettings(**fields)
