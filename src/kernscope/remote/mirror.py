"""The caller's files on a machine that shares no disk with it.

They lie under one folder by their whole paths, so that relative paths between them still hold.
Absolute ones are changed in what arrives, and changed back in what leaves.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from kernscope.remote import messages, parcels
from kernscope.remote.messages import Reply, Request

_TEXT_SUFFIXES = (".log", ".json", ".jsonl", ".yaml", ".txt", ".csv")
_MOST_TEXT_BYTES = 256 << 20


class Mirror:
    def __init__(self, home: str) -> None:
        self._root = str(Path(home, parcels.FILES))

    def arriving(self, request: Request) -> Request:
        if not (mirrored := [*request.sent, *filter(None, [request.returned])]):
            return request
        staying = f"(?!{_any_of(request.staying)})" if request.staying else ""
        # A whole path, which may follow a flag such as -I with no space.
        start = r"(?:(?<![\w./~-])|(?<=-[IL])|(?<=-isystem))"
        pattern = re.compile(start + staying + _any_of(mirrored))

        def moved(text: str) -> str:
            return pattern.sub(lambda match: self._root + match[0], text)

        arrived = msgspec.convert(messages.respelt(messages.plain(request), moved), Request)
        if any(Path(path).is_relative_to(request.cwd) for path in request.sent):
            arrived = structs.replace(arrived, cwd=self._root + request.cwd)
        for folder in (arrived.cwd, arrived.workspace.path if arrived.workspace else ""):
            if folder.startswith(self._root):
                Path(folder).mkdir(parents=True, exist_ok=True)
        for path in request.staying:  # for the relative paths that lead there
            with contextlib.suppress(OSError):
                Path(self._root + path).symlink_to(path)
        return arrived

    def leaving(self, reply: Reply) -> Reply:
        back = messages.respelt(messages.plain(reply), lambda text: text.replace(self._root, ""))
        return msgspec.convert(back, type(reply))

    def restore_files(self, folder: Path) -> None:
        """Logs and reports are read on the caller's machine, and should name its paths."""
        root = os.fsencode(self._root)
        for path in (path for path in folder.rglob("*") if path.suffix in _TEXT_SUFFIXES):
            is_small = path.is_file() and path.stat().st_size < _MOST_TEXT_BYTES
            if is_small and root in (old := path.read_bytes()):
                path.write_bytes(old.replace(root, b""))


def _any_of(paths: Sequence[str]) -> str:
    return rf"(?:{'|'.join(map(re.escape, paths))})(?![\w.-])"
