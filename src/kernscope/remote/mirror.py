"""The caller's files on a machine that shares no disk with it.

They lie under one folder by their whole paths, so that relative paths between them still hold.
Absolute ones are changed in what arrives, and changed back in what leaves.
"""

import os
import re
from pathlib import Path

import msgspec
from msgspec import structs

from kernscope.remote import messages, parcels
from kernscope.remote.messages import Reply, Request

_TEXT_SUFFIXES = (".log", ".json", ".jsonl", ".yaml", ".txt", ".csv")


class Mirror:
    def __init__(self, home: str) -> None:
        self._root = str(Path(home, parcels.FILES))

    def arriving(self, request: Request) -> Request:
        if not (mirrored := [*request.sent, *request.returned]):
            return request
        paths = "|".join(map(re.escape, sorted(mirrored, key=len, reverse=True)))
        # A whole path, which may follow a flag such as -I with no space.
        pattern = re.compile(rf"(?:(?<![\w./~-])|(?<=-[IL])|(?<=-isystem))(?:{paths})(?![\w.-])")

        def moved(text: str) -> str:
            return pattern.sub(lambda match: self._root + match[0], text)

        arrived = msgspec.convert(messages.respelt(messages.plain(request), moved), Request)
        if any(Path(path).is_relative_to(request.cwd) for path in request.sent):
            arrived = structs.replace(arrived, cwd=self._root + request.cwd)
        for folder in (arrived.cwd, arrived.workspace.path if arrived.workspace else ""):
            if folder.startswith(self._root):
                Path(folder).mkdir(parents=True, exist_ok=True)
        return arrived

    def leaving(self, reply: Reply) -> Reply:
        back = messages.respelt(messages.plain(reply), lambda text: text.replace(self._root, ""))
        return msgspec.convert(back, type(reply))

    def restore_files(self, folder: str) -> None:
        """Logs and reports are read on the caller's machine, and should name its paths."""
        root = os.fsencode(self._root)
        for path in Path(self._root + folder).rglob("*"):
            if (
                path.suffix in _TEXT_SUFFIXES
                and path.is_file()
                and root in (old := path.read_bytes())
            ):
                path.write_bytes(old.replace(root, b""))
