"""The folder of a traced launch. All else in it is made from the folder `records` inside.

That has the devices' tracks, and a folder for each rank with its manifest and its processes' files.
"""

from pathlib import Path

import msgspec
from msgspec import Struct

from kernscope.formats import documents
from kernscope.model.errors import UsageError
from kernscope.model.trace_settings import TraceSettings
from kernscope.process import files

RECORDS, VENDOR = "records", "vendor"
_VERSION = 1
_MANIFEST, _FINISHED = "run.json", "finished"
_MANIFESTS = f"rank-*/{_MANIFEST}"


class Manifest(Struct, frozen=True, kw_only=True):
    """One `kernscope trace`: a rank's, or the whole program's. Times are its host's CLOCK_BOOTTIME.

    Until `status` is set, `end` is when the program was last seen running. A status below 0 is the
    signal that killed it. The window counts from `start_ns`, which is since 1970.
    `last_seen` is when the process of each file of records ended, or was last known to be running.
    `prefix` is the settings', with its placeholders filled. A `preempted` program often had to
    give up its core.
    """

    format_version: int = _VERSION
    command: tuple[str, ...]
    settings: TraceSettings
    host: str
    rank: int | None
    world_size: int | None
    wall_ns: int
    start_ns: int
    pid: int
    start: int
    end: int
    prefix: str
    last_seen: dict[str, int] = {}
    status: int | None = None
    preempted: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int | None:
        """As a shell gives it."""
        return 128 - self.status if self.status and self.status < 0 else self.status

    def window(self) -> tuple[int, int]:
        since, until = (time - self.wall_ns for time in self.settings.window(self.start_ns))
        return max(since, 0), until


class _Versioned(Struct):
    format_version: int


def of_rank(records: Path, rank: int | None) -> Path:
    return records / f"rank-{rank or 0}"


def write(records: Path, manifest: Manifest) -> None:
    files.write_whole(of_rank(records, manifest.rank) / _MANIFEST, documents.encode(manifest))


def read(records: Path) -> tuple[list[Manifest], list[str]]:
    """By rank, and what was wrong with those that are left out."""
    manifests, errors = [], []
    for path in records.glob(_MANIFESTS):
        try:
            data = path.read_bytes()
            if (version := msgspec.json.decode(data, type=_Versioned).format_version) > _VERSION:
                raise UsageError(f"{path} has format version {version}; use a newer kernscope")
            manifests.append(msgspec.json.decode(data, type=Manifest))
        except (OSError, ValueError, msgspec.DecodeError) as error:
            errors.append(f"cannot read {path} ({error}): skipped")
    return sorted(manifests, key=lambda manifest: manifest.rank or 0), errors


def finish(records: Path) -> None:
    (records / _FINISHED).touch()


def is_finished(records: Path) -> bool:
    """Whether `trace` got as far as writing every file."""
    return (records / _FINISHED).exists()


def is_in(folder: Path) -> bool:
    """Whether it is the folder of a launch."""
    return any(folder.glob(f"{RECORDS}*/{_MANIFESTS}"))


def find(path: Path) -> Path | None:
    """The records that a path stands for: itself, or the latest in it or in its runs."""
    patterns = (f"{RECORDS}*/{_MANIFESTS}", f"*/{RECORDS}*/{_MANIFESTS}")
    found = [*path.glob(_MANIFESTS)] or [file for each in patterns for file in path.glob(each)]
    first = {file.parents[1].resolve(): file for file in found}
    return max(first, key=lambda records: _start_ns(first[records]), default=None)


def _start_ns(manifest: Path) -> int:
    try:
        return msgspec.json.decode(manifest.read_bytes(), type=Manifest).start_ns
    except (OSError, ValueError, msgspec.DecodeError):
        return 2**63  # to be refused, and not passed over for an older run
