"""Starting and ending the process that logs one NVIDIA GPU's counters."""

import contextlib
import socket
import time

import msgspec

from kernscope.hardware.devices import VISIBILITY
from kernscope.model.device import Device
from kernscope.model.tracks import device_label
from kernscope.process import children

# The child gives itself this long to finish, however its parent went.
ENDING_SECONDS = 10


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """`window` is on CLOCK_BOOTTIME, and `limit` bounds the file's bytes."""

    device: Device
    names: list[str]
    hertz: float
    records: str
    window: tuple[int, int]
    limit: int


class CounterWatcher:
    """The child shares the file that is `claim`, so that nobody takes over before it has gone."""

    def __init__(self, job: Job, claim: int) -> None:
        self._label = device_label(job.device.kind, job.device.index)
        self._line, theirs = socket.socketpair()
        self._heard = b""
        self._output = children.output_file(None)
        text = msgspec.json.encode(job).decode()
        own = {VISIBILITY["cuda"]: job.device.uuid or str(job.device.index), "OMP_NUM_THREADS": "1"}
        with theirs:
            self._child = children.Child(
                children.python("collect.tracing.pm_sampling_child", theirs.fileno(), text),
                output=self._output,
                env=children.environment(own),
                pass_fds=(theirs.fileno(), claim),
            )

    def wait_until_ready(self, deadline: float) -> None:
        while b"\n\n" not in b"\n" + self._heard and self._listen(deadline):
            pass

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def end(self, deadline: float) -> list[str]:
        """After `stop`. Gives the warnings."""
        with self._line, self._output:
            while self._listen(deadline):
                pass
            children.await_exit(self._child.has_exited, deadline - time.monotonic())
            warnings = list(filter(None, self._heard.decode(errors="replace").splitlines()))
            if status := self._child.end():
                said = children.telling_line(children.tail(self._output))
                how = children.describe_exit(status, ENDING_SECONDS) + f" ({said})" * bool(said)
                warnings.append(
                    f"{self._label}: counters are missing: the process that samples them {how}; "
                    "`kernscope doctor` shows which CUPTI and driver it uses"
                )
        return warnings

    def _listen(self, deadline: float) -> bool:
        self._line.settimeout(max(deadline - time.monotonic(), 0.001))
        try:
            data = self._line.recv(1 << 16)
        except OSError:
            return False
        self._heard += data
        return bool(data)
