"""The folder of one run."""

import contextlib
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from kernscope.model.errors import KernscopeError
from kernscope.process import files

_log = logging.getLogger(__name__)


class Workspace(Struct, frozen=True):
    path: str
    timestamp: str

    @classmethod
    def new(cls, parent: Path, label: str) -> "Workspace":
        timestamp = time.strftime("%Y%m%d_%H%M%S")
        return cls(str(files.new_folder(parent, f"{label}_{timestamp}")), timestamp)

    @property
    def folder(self) -> Path:
        return Path(self.path)

    def publish(self, report: str, content: bytes) -> None:
        """Write the report, and make this run the latest."""
        files.write_whole(self.folder / report, content)
        files.point_latest_at(self.folder)

    def discard(self) -> None:
        for log in sorted(self.folder.glob("logs/*")):
            if text := log.read_text(errors="replace").strip():
                _log.debug("%s:\n%s", log.name, text)
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def opened(parent: Path, label: str) -> Iterator[Workspace]:
    """A run that is refused or interrupted within this block leaves no folder."""
    made = [each for each in (parent, *parent.parents) if not each.exists()]
    workspace = Workspace.new(parent, label)
    try:
        yield workspace
    except (KernscopeError, KeyboardInterrupt):
        workspace.discard()
        with contextlib.suppress(OSError):
            for each in made:
                each.rmdir()
        raise
