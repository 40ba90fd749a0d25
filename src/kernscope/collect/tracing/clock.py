"""The clock of all that is recorded, as in native/recorder.c."""

import time


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def wall_ns() -> int:
    """What to add to its times for those since 1970."""
    return time.time_ns() - now()
