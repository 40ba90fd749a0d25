"""Counting calls by their arguments, and choosing which to save. All of it outlives a crash.

names                  a line for each operator or kernel that a process knew of
<process>/name         the operator or kernel that this folder is about
<process>/counts       pairs of 64-bit numbers: a digest of arguments, and their calls
<process>/<digest>-N/  call N with those arguments: call.json, and a file for each storage
problems               a JSON line for each thing that could not be done
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
import os
import shutil
import struct
import tempfile
import threading
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

PAIR = struct.Struct("<QQ")
CALL = "call.json"
BY_HAND = "write its problem file by hand"

# Calls with yet other arguments are counted together, under the digest 0.
_MOST_KINDS = 1 << 16
# A few more are kept than are wanted, and each gives way only to one that is clearly weightier.
_SPARE, _CLEARLY = 2, 1.5
# The first calls are often a warm-up on dummy values, so later ones replace them, ever more rarely.
_REFRESH = 8


class Unsupported(Exception):
    """Why a call cannot be saved, and the remedy."""


class Recorder:
    def __init__(self, folder: Path, names: Sequence[str], most: int) -> None:
        self.folder, self.names, self._most = folder, names, most
        self._said: set[tuple[str, str]] = set()
        self._start()
        os.register_at_fork(after_in_child=self._start)
        self.note_names([])

    def _start(self) -> None:
        self._tallies: dict[str, Tally] = {}
        self._lock = threading.Lock()
        self._thread = threading.local()

    def wants(self, name: str) -> bool:
        return name in self.names or name.rpartition("::")[2] in self.names

    def note_names(self, names: Sequence[str]) -> None:
        self._append("names", "".join(f"{name}\n" for name in names))

    def complain(self, name: str, reason: str, remedy: str) -> None:
        if (name, reason) not in self._said:
            self._said.add((name, reason))
            self._append("problems", json.dumps([name, reason, remedy]) + "\n")

    @contextlib.contextmanager
    def forgiving(self, name: str) -> Iterator[None]:
        """Nothing that goes wrong in here reaches the program."""
        try:
            yield
        except Unsupported as error:
            self.complain(name, *error.args)
        except OSError as error:
            remedy = "make room there, or choose another folder with -o"
            self.complain(name, f"it could not be saved ({error})", remedy)
        except Exception as error:
            reason = f"it could not be captured ({type(error).__name__}: {str(error)[:200]})"
            self.complain(name, reason, BY_HAND)

    @property
    def busy(self) -> bool:
        """Whether this thread is in `tally`, so that the operators it calls are our own."""
        return getattr(self._thread, "busy", False)

    @contextlib.contextmanager
    def tally(self, name: str) -> Iterator[Tally]:
        with self._lock:
            self._thread.busy = True
            try:
                if name not in self._tallies:
                    self._tallies[name] = Tally(self.folder, name, self._most + _SPARE)
                yield self._tallies[name]
            finally:
                self._thread.busy = False

    def _append(self, file: str, text: str) -> None:
        with contextlib.suppress(OSError), (self.folder / file).open("ab", buffering=0) as opened:
            opened.write(text.encode(errors="replace"))


class Kind:
    """The calls with one set of arguments. Its weight is their number times their bytes."""

    def __init__(self, place: int, digest: int, size: int) -> None:
        self.place, self.digest, self.size = place, digest, max(size, 1)
        self.calls = 0
        self.due = 1
        self.saved: Path | None = None

    @property
    def weight(self) -> int:
        return self.calls * self.size


class Tally:
    def __init__(self, parent: Path, name: str, room: int) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=parent))
        self._room = room
        self._kinds: dict[Hashable, Kind] = {}
        self._others = Kind(0, 0, 0)
        self._kept: list[Kind] = []
        with (self._folder / "counts").open("wb+") as file:
            file.write(bytes(PAIR.size * _MOST_KINDS))  # a hole could fault on a full disk
            file.flush()
            self._counts = mmap.mmap(file.fileno(), 0)
        (self._folder / "name").write_text(name, encoding="utf-8")

    def count(self, arguments: Hashable, size: int) -> Kind | None:
        """The call's kind, if this call is to be saved."""
        kind = self._kinds.get(arguments, self._others)
        if kind is self._others and len(self._kinds) + 1 < _MOST_KINDS:
            digest = hashlib.blake2b(ascii(arguments).encode(), digest_size=8).digest()
            kind = Kind(len(self._kinds) + 1, int.from_bytes(digest, "little"), size)
            self._kinds[arguments] = kind
        kind.calls += 1
        PAIR.pack_into(self._counts, kind.place * PAIR.size, kind.digest, kind.calls)
        if kind is self._others or kind.calls < kind.due:
            return None
        if kind.saved or len(self._kept) < self._room:
            return kind
        return kind if kind.weight > _CLEARLY * min(k.weight for k in self._kept) else None

    @contextlib.contextmanager
    def saving(self, kind: Kind) -> Iterator[Path]:
        """A folder to fill. What it replaces is removed only once it is whole."""
        kind.due = 2 if kind.calls == 1 else kind.calls * _REFRESH
        folder = self._folder / f"{kind.digest}-{kind.calls}"
        folder.mkdir()
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if kind.saved or len(self._kept) == self._room:
            dropped = kind if kind.saved else min(self._kept, key=lambda each: each.weight)
            assert dropped.saved
            shutil.rmtree(dropped.saved, ignore_errors=True)
            self._kept.remove(dropped)
            if dropped is not kind:
                dropped.saved, dropped.due = None, 1
        kind.saved = folder
        self._kept.append(kind)


def describe(folder: Path, size: int, call: dict[str, object]) -> None:
    """Write a saved call's description, which marks its folder as whole."""
    draft = folder / "draft"
    draft.write_text(json.dumps({"size": size, "call": call}))
    draft.replace(folder / CALL)
