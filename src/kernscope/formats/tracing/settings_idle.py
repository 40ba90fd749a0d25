"""The keys that do nothing here: telling rocprof-sys's own from misspelt ones."""

import re

from kernscope.formats.tracing.settings_table import BY_NAME, PREFIX, name_in
from kernscope.model.errors import nearest

# Its families of keys, among which are all that look like one of ours.
_THEIRS = re.compile(
    r"(AMD_SMI|CAUSAL|COLLAPSE|CPU|DL|INPUT|KOKKOSP|MAX|MEMORY|PAPI|PERFETTO_SHMEM|ROCTRACER"
    r"|SUPPRESS|TIMING|TRACE_THREAD|SAMPLING_(CPUTIME|REALTIME|OVERFLOW))(_\w+)?"
    r"|(COUT|DIFF|FILE|JSON|TEXT|TREE)_OUTPUT|OUTPUT_(FILE|USE_CURRENT_TIME)|TIMELINE_PROFILE"
    r"|(PROCESS_)?SAMPLING_(AINICS|CPUS|DURATION|GPUS|TIDS)|TRACE_(CACHED|LEGACY|PERIODS|REGION)"
    r"|USE_(AINIC|CAUSAL|KOKKOSP|OMPT|RCCLP|ROCPD|ROCPROFILER|ROCTX|SHMEM|UCX)"
)


def meant(key: str) -> str | None:
    """The key that this one is a misspelling of. Any other may be of a newer rocprof-sys."""
    name = name_in(key)
    if _THEIRS.fullmatch(name):
        return None
    unprefixed = name.partition("_")[2]
    is_prefix_misspelt = name == key.upper() and unprefixed in BY_NAME
    match = unprefixed if is_prefix_misspelt else nearest(name, BY_NAME, cutoff=0.8)
    return match and BY_NAME[match].key


def warning(keys: list[str], most: int | None) -> str:
    names = [key.removeprefix(PREFIX) for key in dict.fromkeys(keys)]
    more = len(names) - len(names[:most])
    rest = f" and {more} more, which `kernscope list settings` names" if more else ""
    return f"these settings have no effect in kernscope: {', '.join(names[:most])}{rest}"
