"""Taking turns at a device: any number of jobs check at once, and one that is timed has it alone.

The locks are files, so they hold between processes and containers, and end with their holders.
"""

import contextlib
import fcntl
import logging
import os
import tempfile
from pathlib import Path

_log = logging.getLogger(__name__)


class Turn(contextlib.ExitStack):
    """One job's hold on the processor and on its accelerator, if that has a name."""

    def __init__(self, locks: str, accelerator: str | None) -> None:
        """`locks` is a folder. If it is "", all of this user's jobs on the machine take turns."""
        super().__init__()
        folder = Path(locks or Path(tempfile.gettempdir(), f"kernscope-turns-{os.getuid()}"))
        folder.mkdir(mode=0o700, exist_ok=True)
        self._host = _Room(folder / "cpu", self)
        self._accelerator = _Room(folder / accelerator, self) if accelerator else None

    def __enter__(self) -> "Turn":
        for room in filter(None, (self._host, self._accelerator)):
            room.share()
        return self

    def take(self, *, host: bool) -> None:
        """Wait to be alone on the accelerator, or on the whole `host`, until the job ends."""
        if self._host.is_ours:
            return
        if host:
            if self._accelerator:  # whoever waits for it is on the host meanwhile
                self._accelerator.leave()
            self._host.take()
        elif self._accelerator and not self._accelerator.is_ours:
            self._accelerator.take()


class _Room:
    """Nobody new comes in while a job waits to be alone, or long builds would keep it waiting."""

    def __init__(self, path: Path, closing: contextlib.ExitStack) -> None:
        self.is_ours = False
        self._room, self._queue = (
            os.open(path.with_suffix(suffix), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            for suffix in (".room", ".queue")
        )
        closing.callback(os.close, self._room)
        closing.callback(os.close, self._queue)

    def share(self) -> None:
        fcntl.flock(self._queue, fcntl.LOCK_EX)
        fcntl.flock(self._room, fcntl.LOCK_SH)
        fcntl.flock(self._queue, fcntl.LOCK_UN)

    def take(self) -> None:
        _log.info("waiting to have the device alone")
        fcntl.flock(self._queue, fcntl.LOCK_SH)
        fcntl.flock(self._room, fcntl.LOCK_UN)
        fcntl.flock(self._room, fcntl.LOCK_EX)
        self.is_ours = True

    def leave(self) -> None:
        fcntl.flock(self._room, fcntl.LOCK_UN)
        fcntl.flock(self._queue, fcntl.LOCK_UN)
