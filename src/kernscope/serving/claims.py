"""Choosing a port and idle GPUs, so that no other run of kernscope chooses the same."""

import contextlib
import resource
import socket
import time
from collections.abc import Sequence

from kernscope.hardware import sensors
from kernscope.hardware.sensors import State
from kernscope.model.benchmark_config import PORT, BenchmarkConfig
from kernscope.model.device import Device
from kernscope.model.errors import MachineError
from kernscope.model.words import counted

LOOPBACK = "127.0.0.1"
# In a container other programs' processes are hidden, and their work and memory give them away.
_BUSY_PCT, _USED_SHARE = 20, 0.1
# A GPU's use is an average, and outlasts a program that has just ended.
_TRIES, _PAUSE_SECONDS = 3, 0.5
_OTHER_FILES = 256


class Claims(contextlib.ExitStack):
    """A server takes minutes to occupy what it was given. A claim holds it meanwhile."""

    def port(self, wanted: int | None) -> int:
        if is_free(wanted or PORT) and self._claim(f"port-{wanted or PORT}"):
            return wanted or PORT
        if wanted:
            raise MachineError(
                f"port {wanted} is in use; choose another with --port, or to load the server that "
                f"is there, pass --url http://{LOOPBACK}:{wanted}"
            )
        with socket.create_server((LOOPBACK, 0)) as probe:
            port: int = probe.getsockname()[1]
        return port

    def idle_gpus(
        self, gpus: Sequence[Device], count: int, config: BenchmarkConfig
    ) -> list[Device]:
        if config.gpu_candidates:
            gpus = [gpu for gpu in gpus if gpu.index in config.gpu_candidates]
        chosen: list[Device] = []
        with sensors.watching(gpus) as read:
            for attempt in range(_TRIES):
                time.sleep(_PAUSE_SECONDS * bool(attempt))
                busy = {}
                for gpu, state in zip(gpus, read(), strict=True):
                    if gpu in chosen or len(chosen) == count:
                        continue
                    if why := _why_busy(gpu, state, config.min_free_gb):
                        busy[gpu.index] = why
                    elif self._claim(f"gpu-{gpu.uuid or gpu.index}"):
                        chosen.append(gpu)
                    else:
                        busy[gpu.index] = "is taken by another benchmark"
                if len(chosen) == count or len(gpus) < count:
                    break
        if len(chosen) < count:
            whys = "".join(f"; GPU {index} {why}" for index, why in busy.items())
            raise MachineError(
                f"the server needs {counted(count, 'idle GPU')}, and {len(chosen)} of "
                f"{len(gpus)} can be had{whys}; wait, lower TP, or set gpu_selection.auto to false"
            )
        return sorted(chosen, key=lambda gpu: gpu.index)

    def _claim(self, name: str) -> bool:
        """A socket of the abstract namespace is a lock that every user sees and no crash leaves."""
        lock = self.enter_context(socket.socket(socket.AF_UNIX))
        try:
            lock.bind(f"\0kernscope-{name}")
        except OSError:
            return False
        return True


def allow_sockets(count: int) -> None:
    """Raise this process's limit on open files, which the server inherits, for `count` streams."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * count + _OTHER_FILES  # a finished stream may hold its socket a moment longer
    if 0 <= hard < needed:
        raise MachineError(
            f"{count:,} requests in flight need {needed:,} open files, and {hard:,} are allowed; "
            "raise that with `ulimit -Hn`, or lower CONC"
        )
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def _why_busy(gpu: Device, state: State, least_free_gb: float) -> str | None:
    free = state.free_bytes
    if state.processes:
        return f"runs {counted(state.processes, 'process')}"
    if free is not None and free < least_free_gb * 2**30:
        return f"has only {free / 2**30:.1f} GiB free"
    if free is not None and gpu.memory_bytes and free < (1 - _USED_SHARE) * gpu.memory_bytes:
        return f"has {(gpu.memory_bytes - free) / 2**30:.1f} GiB in use"
    if (state.busy_pct or 0) > _BUSY_PCT:
        return f"is {state.busy_pct:.0f} % busy"
    return None
