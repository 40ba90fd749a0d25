"""Files that are written whole or not at all, and a folder for each run."""

import contextlib
import itertools
import logging
import os
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from kernscope.model.errors import UsageError, suggest


def write_whole(path: Path, content: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe cannot be replaced
            path.write_bytes(content)
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_of(path)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; choose another path") from None


def replace_set(
    folder: Path, contents: Mapping[str, bytes], is_ours: Callable[[str], object]
) -> list[str]:
    """Write files by their paths in `folder`, and remove the others of an earlier such set."""
    for name, content in contents.items():
        write_whole(folder / name, content)
    for pattern in ("*", "*/*"):
        for path in folder.glob(pattern):
            name = path.relative_to(folder).as_posix()
            if name not in contents and is_ours(name) and path.is_file():
                path.unlink()
    return [str(folder / name) for name in contents]


def check_writable(path: Path, flag: str) -> None:
    """Fail now, and not after a long run, if `path` cannot be written."""
    nearest = next(part for part in (path, *path.absolute().parents) if part.exists())
    right_kind = not path.is_dir() if nearest == path else nearest.is_dir()
    if not right_kind or not os.access(nearest, os.W_OK):
        raise UsageError(f"{flag}: cannot write a file at {path}; choose another path")


def missing_file(path: Path) -> str:
    """What to do about a file that is not there."""
    if path.is_dir():
        return "it is a folder; name a file in it"
    otherwise = f"check the path (looked in {path.absolute().parent})"
    try:
        return suggest(path.name, [p.name for p in path.parent.iterdir()], otherwise=otherwise)
    except OSError:
        return otherwise


def whole(path: Path) -> Path:
    """Absolute and without `..`, which needs the folders on its way. It keeps links if it can."""
    short = Path(os.path.normpath(path.absolute()))
    return short if short.resolve() == path.resolve() else path.resolve()


def numeric_order(path: Path) -> list[str]:
    """A key that puts rank2 before rank10."""
    return [word.zfill(24) if word.isdigit() else word for word in re.split(r"(\d+)", str(path))]


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:100]


def new_folder(parent: Path, name: str) -> Path:
    """Make a folder that no other run has, adding a number to `name` if need be."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        parent = whole(parent)  # a container or another machine may be given it
        for number in itertools.count(1):
            folder = parent / (name if number == 1 else f"{name}_{number}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise UsageError(
            f"cannot make a folder in {parent}: {error.strerror}; choose another with -o"
        ) from None
    return folder


def point_latest_at(folder: Path) -> None:
    """Make `latest`, beside `folder`, a link to it, or warn that it cannot be."""
    link = folder.with_name("latest")
    try:
        if link.exists() and not link.is_symlink():
            raise FileExistsError(f"{link} is not a link")
        draft = _draft_of(link)
        draft.symlink_to(folder.name)
        draft.replace(link)
    except OSError as error:
        logging.getLogger(__name__).warning("the link 'latest' was not updated: %s", error)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}.part")
