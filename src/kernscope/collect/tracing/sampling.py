"""The library that samples call stacks, and the variables that steer it."""

import platform
import resource
from pathlib import Path

from kernscope.collect.tracing import preload
from kernscope.model.errors import MachineError
from kernscope.model.trace_settings import TraceSettings

# A second of CPU time. An idle machine takes a core away about a third as often.
_MOST_PREEMPTIONS = 20


def library() -> Path:
    if platform.machine() != "x86_64":
        raise MachineError(
            f"call stacks can be sampled only on x86-64, not {platform.machine()}; use `perf "
            "record -g`, or py-spy for Python"
        )
    return preload.library(
        "sampler.c",
        "sampler_memory.c",
        "sampler_modules.c",
        "sampler_signal.c",
        "unwind.c",
        "unwind_rules.c",
        "python_frames.c",
        # Bound at once, or the signal handler would call the loader.
        flags=("-fvisibility=hidden", "-Wl,-z,now"),
    )


def variables(settings: TraceSettings) -> dict[str, str]:
    if (hz := settings.sample_hz) is None:
        return {}
    return {
        "KERNSCOPE_SAMPLE_PERIOD": str(round(1e9 / hz)),
        "KERNSCOPE_SAMPLE_DELAY": str(round(1e9 * settings.sampling_delay)),
    }


def often_preempted(before: resource.struct_rusage) -> bool:
    """Of the children that have ended since `before`. A brief run's few switches say little."""
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return after.ru_nivcsw - before.ru_nivcsw > _MOST_PREEMPTIONS * max(seconds, 0.5)
