"""The ranks of a launch agree on one new folder, with nothing between them but its file system."""

import contextlib
import hashlib
import itertools
import logging
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from kernscope.formats.tracing.run_folder import RECORDS
from kernscope.model.errors import UsageError
from kernscope.model.settings import NOTICE
from kernscope.process import files, launchers

_log = logging.getLogger(__name__)

# Ranks whose launcher gives the launch no name belong together if they start this close.
_NAMELESS_SECONDS = 120


def records_folder(parent: Path, stamp: str | None, place: launchers.Place | None) -> Path:
    """Under `parent`/`stamp`, or with no stamp under `parent` itself, beside any earlier ones."""
    try:
        launch, stamp = _join(parent, stamp, place) if place else (secrets.token_hex(8), stamp)
        records = next(f for f in _names(parent, stamp) if _agree(f, launch) == launch)
    except OSError as error:
        raise UsageError(
            f"cannot make a folder in {parent}: {error.strerror}; choose another with --output-dir"
        ) from None
    if _is_first(records, "opening"):
        if stamp and records.parent.parent == parent:
            files.point_latest_at(records.parent)
        if place:  # a launcher may kill every rank at once, and then none can say it
            _log.log(NOTICE, "Recording to %s, which `kernscope report` opens.", records.parent)
    return records


def is_last(records: Path, place: launchers.Place) -> bool:
    """Says that this rank is done. Exactly one is the last, once all are."""
    _is_first(records, f"done-{place.rank}")
    return len(list(records.glob(".done-*"))) >= place.size and _is_first(records, "merge")


def _is_first(records: Path, task: str) -> bool:
    """Whether no other rank has asked for this task."""
    try:
        (records / f".{task}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _join(parent: Path, stamp: str | None, place: launchers.Place) -> tuple[str, str | None]:
    """The launch's name and stamp. A script may trace several programs in turn in one launch."""
    name = launchers.launch_name()
    digest = hashlib.sha256(f"{name} {place.size}".encode(errors="replace")).hexdigest()[:16]
    for turn in itertools.count():
        folder = parent / ".launches" / f"{digest}-{turn}"
        offer = f"{secrets.token_hex(8)} {time.time():.0f} {stamp or ''}"
        launch, since, agreed = _agree(folder, offer).split(" ", 2)
        recent = name or time.time() - int(since) < _NAMELESS_SECONDS
        if recent and _is_first(folder, str(place.rank)):
            break
    return launch, agreed or None


def _names(parent: Path, stamp: str | None) -> Iterator[Path]:
    for number in itertools.count(1):
        suffix = f"_{number}" * (number > 1)
        yield parent / f"{stamp}{suffix}" / RECORDS if stamp else parent / f"{RECORDS}{suffix}"


def _agree(folder: Path, offer: str) -> str:
    """The offer of whoever made `folder`, or nothing if it is not one of ours."""
    if not folder.exists():
        draft = folder.with_name(f".{secrets.token_hex(6)}.part")
        draft.mkdir(parents=True)
        (draft / ".launch").write_text(offer)
        try:
            draft.rename(folder)  # which fails, on any file system, if another rank was first
        except OSError:
            shutil.rmtree(draft)
            if not folder.exists():
                raise
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return (folder / ".launch").read_text()
    return ""
