"""Signs of life, so that calls that a crash, a kill or an exec cuts off still have their length.

The recorder locks its file. Its mapping holds the lock until the process dies or calls exec.
"""

import contextlib
import fcntl
import threading
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from kernscope.collect.tracing.clock import now
from kernscope.formats.tracing import run_folder
from kernscope.formats.tracing.records import SUFFIX
from kernscope.formats.tracing.run_folder import Manifest
from kernscope.model.errors import KernscopeError

# New processes are looked for, and the manifest is written, after these shares of the time so far.
_LOOK_SHARE, _LEAST_LOOK_NS, _MOST_LOOK_NS = 0.05, 2 * 10**7, 5 * 10**9
_WRITE_SHARE, _LEAST_WRITE_NS = 0.02, 5 * 10**8
_MOST_WATCHED = 256


class Lives:
    def __init__(self, records: Path, manifest: Manifest) -> None:
        self._records, self._manifest = records, manifest
        self._known: set[Path] = set()
        self._waiting: list[str] = []
        self._ends: dict[str, int] = {}
        self._over = threading.Event()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join()

    def so_far(self) -> Manifest:
        time = now()
        seen = {name: self._ends.get(name, time) for name in list(self._waiting)}
        return structs.replace(self._manifest, end=time, last_seen=seen)

    def _watch(self) -> None:
        folder, due = run_folder.of_rank(self._records, self._manifest.rank), 0.0
        while True:
            with contextlib.suppress(OSError, KernscopeError):  # a full disk is said at the end
                for path in set(folder.glob(f"*{SUFFIX}")) - self._known:
                    self._wait_for(path)
                if (age := now() - self._manifest.start) >= due:
                    due = age + max(_LEAST_WRITE_NS, _WRITE_SHARE * age)
                    run_folder.write(self._records, self.so_far())
            pause = _LOOK_SHARE * (now() - self._manifest.start)
            if self._over.wait(min(max(pause, _LEAST_LOOK_NS), _MOST_LOOK_NS) / 1e9):
                return

    def _wait_for(self, path: Path) -> None:
        def wait() -> None:
            with contextlib.suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
            self._ends[path.name] = now()

        if len(self._waiting) - len(self._ends) >= _MOST_WATCHED:
            return
        self._known.add(path)
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                self._waiting.append(path.name)
                threading.Thread(target=wait, daemon=True).start()
