"""What is made on first use and kept: native code, and the folders that are lent elsewhere."""

import contextlib
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from kernscope.model.errors import MachineError
from kernscope.process import children


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")


def cache_root() -> Path:
    root = os.environ.get("KERNSCOPE_CACHE") or user_cache() / "kernscope"
    return Path(root).expanduser().absolute()


def cache_folder(name: str, key: bytes) -> Path:
    """The folder that belongs to `key` alone. It may not exist yet."""
    return cache_root() / f"{name}-{hashlib.sha256(key).hexdigest()[:16]}"


def filled(name: str, key: object, fill: Callable[[Path], None]) -> Path:
    """The folder of `key`, which is whole or absent, and which a container's user can read."""
    folder = cache_folder(name, msgspec.json.encode(key))
    if folder.exists():
        return folder
    _make(folder.parent)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as draft:
        whole = Path(draft, name)
        whole.mkdir()
        fill(whole)
        try:
            whole.rename(folder)
        except OSError:
            if not folder.exists():  # or another run was first
                raise
    return folder


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MachineError(
            f"cannot make {folder}: {error.strerror}; set KERNSCOPE_CACHE to a writable folder"
        ) from None


@contextlib.contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a file or folder until the block or the process ends, where its file system can.

    Yields False if another process holds the lock, and it was not waited for.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            ours = True
        except OSError as error:
            ours = not isinstance(error, BlockingIOError)
        yield ours
    finally:
        os.close(descriptor)


def c_compiler() -> list[str] | None:
    """$CC if it is set, and otherwise the first C compiler on PATH."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    return None


def shared_library(source: Path, *others: Path, flags: Sequence[str] = ()) -> Path:
    """The library built from C files and the headers beside them."""
    headers = {header for path in (source, *others) for header in path.parent.glob("*.h")}
    parts = [path.read_bytes() for path in (source, *others, *sorted(headers))]
    system = f"{platform.machine()} {platform.libc_ver()} {flags}".encode()
    folder = cache_folder(source.stem, b"".join([system, *parts]))
    library = folder / f"lib{source.stem}.so"
    if library.exists():
        return library
    compiler = c_compiler()
    if not compiler:
        raise MachineError(f"no C compiler to build {source.name}; install gcc, or set $CC")
    command = [
        *compiler,
        "-O2",
        "-shared",
        "-fPIC",
        "-pthread",
        *map(str, (source, *others)),
        *flags,
        "-ldl",
    ]
    return built(library, source, command, remedy="set $CC to a working C compiler")


def built(
    target: Path,
    source: Path,
    command: Sequence[str],
    *,
    remedy: str,
    env: Mapping[str, str] | None = None,
) -> Path:
    """`target`, in a cache folder. If it is not there, `command` makes it, with `-o` added."""
    if target.exists():
        return target
    folder = target.parent
    _make(folder)
    with locked(folder):
        if not target.exists():
            draft = folder / f"draft-{os.getpid()}{target.suffix}"
            done = children.run([*command, "-o", str(draft)], timeout=120, env=env)
            if done.status != 0:
                raise MachineError(
                    f"{command[0]} could not build {source.name} "
                    f"({children.telling_line(done.output)}); {remedy}"
                )
            draft.replace(target)
    return target
