"""Files as plain data. This runs where kernscope is not installed, and imports none of it."""

import os
from collections.abc import Iterable
from pathlib import Path

# A file's path, its mode, when it was changed (for make), and its content. A folder has none.
Parcel = list[tuple[str, int, int, bytes | None]]

KIT, FILES = "kit", "files"


def pack(paths: Iterable[Path], root: Path = Path("/")) -> Parcel:
    return [
        (
            str(path.relative_to(root)),
            facts.st_mode & 0o777,
            facts.st_mtime_ns,
            None if path.is_dir() else path.read_bytes(),
        )
        for path in paths
        for facts in [path.stat()]
    ]


def unpack(parcel: Parcel, root: Path) -> None:
    for name, mode, changed, content in parcel:
        path = root / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{name} leads out of {root}")
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(content)
            path.chmod(mode & 0o777 | 0o600)
            os.utime(path, ns=(changed, changed))
