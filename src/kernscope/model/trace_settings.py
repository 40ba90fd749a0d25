"""What `trace` records, and which files it writes."""

from msgspec import Struct

_FOR_EVER = 2**62


class TraceSettings(Struct, frozen=True, kw_only=True):
    """Times are seconds. `duration` None is to the end, and `sample_hz` None takes no samples.

    `counters` are names, each perhaps with `:device=N`. `slices_per_path` is how many short calls
    of one call path go on the timeline, and `buffer_bytes` bounds each process's records.
    `output_path` and `output_prefix` may hold placeholders such as `%tag%`.
    """

    timeline: bool = True
    profile: bool = True
    flat_profile: bool = False
    delay: float = 0
    duration: float | None = None
    sample_hz: float | None = None
    sampling_delay: float = 0
    mpi: bool = True
    gpu: bool = True
    gpu_calls: bool = True
    kernels: bool = True
    copies: bool = True
    ranges: bool = True
    sensors: bool = True
    sensor_hz: float = 20
    counters: tuple[str, ...] = ()
    counter_hz: float = 1000
    buffer_bytes: int = 256 << 20
    slices_per_path: int = 100_000
    output_path: str = "kernscope-%tag%-output"
    output_prefix: str = ""
    time_output: bool = True
    time_format: str = "%F_%H.%M"
    use_pid: bool = True

    def window(self, start_ns: int) -> tuple[int, int]:
        """In nanoseconds since 1970. With no delay it is open, whatever a host's clock says."""
        since = min(start_ns + round(self.delay * 1e9), _FOR_EVER)
        until = _FOR_EVER if self.duration is None else since + round(self.duration * 1e9)
        return since if self.delay else 0, min(until, _FOR_EVER)
