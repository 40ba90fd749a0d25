"""A huge JSON array of events, decoded a chunk at a time, and around any damage.

A chunk is cut where two events seem to meet. If it then decodes, the cut was right. If not, its
events are taken one by one, with a parser that knows strings and depth for those in doubt.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec

from kernscope.formats.traces import blocks, json_repair
from kernscope.model.errors import UsageError
from kernscope.model.words import counted

T = TypeVar("T")
Damage = Counter[Literal["repaired", "dropped", "timeless", "cut_short", "trailing"]]

EVENT_LIMIT = 16 << 20
TORCH_KEY = "traceEvents"
_SEAM = re.compile(rb'\}\s*,\s*(?=\{\s*"([^"\\]{1,40})"\s*:)')
_ARRAY_END = re.compile(rb'\}(?=\s*\]\s*(?:,\s*"|\}\s*$|$))')
# After a bracket that ends the array comes no event, unless a second trace begins.
_MORE = re.compile(rb'("ph"\s*:\s*"\w"\s*,\s*"\w+"\s*:)|"traceEvents"')
_LOOKAHEAD_BYTES = 1 << 14
_FILLER = re.compile(rb"[\s,\0]*")
_LONGEST_TOKEN = 10
_PROBE_BYTES = 1 << 16
_CAREFUL = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)


class EventArray(Generic[T]):
    """Reads one array. `before` and `after` are the text round it, up to EVENT_LIMIT of each.

    `shortcut` is shown each chunk and where its last event ends, and may deal with it itself.
    """

    def __init__(
        self, path: Path, event_type: type[T], shortcut: Callable[[bytes, int], bool] | None = None
    ) -> None:
        self.before = self.after = b""
        self.damage: Damage = Counter()
        self._path = path
        self._shortcut = shortcut
        self._many = msgspec.json.Decoder(list[event_type], strict=False)  # type: ignore[valid-type]
        self._one = msgspec.json.Decoder(event_type, strict=False)
        self._closed = False

    def enter(self, text: Iterator[bytes], key: str) -> Iterator[bytes]:
        """Skip to the first event of a bare array, or of the one under `key`."""
        opening = re.compile(rb'"%s"\s*:\s*\[' % key.encode())
        seen, kept = b"", bytearray()
        for block in text:
            seen += block
            bare = not kept.strip() and re.match(rb"\s*\[", seen)
            matches = opening.finditer(seen)
            if key == TORCH_KEY:  # a user's metadata can have the key too
                matches = (m for m in matches if not _is_nested(bytes(kept) + seen[: m.start()]))
            if match := bare or next(matches, None):
                self.before = bytes(kept) + seen[: match.end()]
                return itertools.chain([seen[match.end() :]], text)
            if len(kept) < EVENT_LIMIT:
                kept += seen[:-256]
            seen = seen[-256:]
        raise UsageError(f"{self._path} is no trace: it has no list of {key}")

    def chunks(
        self, text: Iterator[bytes], *, last: bool = True
    ) -> Iterator[tuple[list[T], bytes]]:
        """Events, with the valid JSON that they came from. `last` says that the file ends here."""
        data, enough = b"", 0
        try:
            for block in text:
                data += block.rstrip(b"\0") + b"\0" if block.endswith(b"\0") else block
                if len(data) < enough:
                    continue
                data = yield from self._take(data)
                if self._closed:
                    break
                if len(data) > EVENT_LIMIT:
                    raise UsageError(
                        f"{self._path}: an event is larger than the limit of "
                        f"{EVENT_LIMIT >> 20} MiB, or the file is no trace from there on"
                    )
                enough = min(2 * len(data), EVENT_LIMIT + 1)
            else:
                data = yield from self._one_by_one(data, final=True)
        except RecursionError:
            raise UsageError(
                f"{self._path}: an event is nested deeper than the limit; 200 levels are read"
            ) from None
        if self._closed:
            rest = bytearray(data)
            for block in text:
                rest += block if len(rest) < EVENT_LIMIT else b""
            self.after = bytes(rest)
        elif last:
            self.damage["cut_short"] += 1
        elif data:
            self.damage["dropped"] += 1

    def _take(self, data: bytes) -> Generator[tuple[list[T], bytes], None, bytes]:
        """Yield the whole events at the start of `data`, and return the rest."""
        if seam := _last_seam(data):
            if self._shortcut and seam[1] == b"ph" and self._shortcut(data, seam.start() + 1):
                return data[seam.end() :]
            chunk = as_array(data, seam.start() + 1)
            try:
                events = self._many.decode(chunk)
            except (msgspec.DecodeError, UnicodeDecodeError):
                pass
            else:
                yield events, chunk
                return data[seam.end() :]
        return (yield from self._one_by_one(data, final=False))

    def _one_by_one(
        self, data: bytes, *, final: bool
    ) -> Generator[tuple[list[T], bytes], None, bytes]:
        text = data.decode("latin-1")  # so that its offsets are those of the bytes
        pieces: list[bytes] = []
        position = 0
        while (position := _FILLER.match(data, position).end()) < len(data):  # type: ignore[union-attr]
            if text[position] == "]":
                if not final and len(data) - position < _LOOKAHEAD_BYTES:
                    break
                more = _MORE.search(data, position, position + _LOOKAHEAD_BYTES)
                if not (more and more[1]):
                    self._closed = True
                    break
            seam = _SEAM.search(data, position)
            if seam and (piece := self._readable(data[position : seam.start() + 1], sure=False)):
                pieces.append(piece)
                position = seam.end()
                continue
            end = _end_of_event(text, data, position, seam, final)
            if end is None:
                break
            if piece := self._readable(data[position:end], sure=True):
                pieces.append(piece)
            else:
                self.damage["dropped"] += 1
            position = end
        if pieces:
            chunk = b"[%s]" % b",".join(pieces)
            yield self._many.decode(chunk), chunk
        return data[position:]

    def _readable(self, piece: bytes, *, sure: bool) -> bytes | None:
        """The event, mended if need be. Unless it is `sure` to be just one, nothing is cut off."""
        guesses = itertools.islice(json_repair.mended(piece), None if sure else 1)
        for guess in itertools.chain([piece], guesses):
            try:
                self._one.decode(guess)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            self.damage["repaired"] += guess is not piece
            return guess
        return None


def as_array(data: bytes, end: int) -> bytes:
    return b"".join((b"[", memoryview(data)[:end], b"]"))


def batches(
    path: Path,
    event_type: type[T],
    warnings: list[str],
    progress: blocks.Progress | None,
) -> Iterator[list[T]]:
    """Every event of a file, a few thousand at a time."""
    array = EventArray(path, event_type)
    for events, _ in array.chunks(array.enter(blocks.read(path, warnings, progress), TORCH_KEY)):
        yield events
    warnings += describe(array.damage)


def describe(damage: Damage) -> list[str]:
    sentences = {
        "repaired": "{} had broken JSON, such as a stray quote or byte in a name: repaired",
        "dropped": "{} could not be read: skipped",
        "timeless": "{} had a missing, negative or impossible time: skipped",
        "cut_short": "the file is cut short; the events before the cut were read",
        "trailing": "the text outside the list of events is damaged; what could be read was used",
    }
    return [
        sentences[fault].format(counted(count, "event")) for fault, count in damage.items() if count
    ]


def seams(path: Path, offsets: Iterable[int]) -> list[int]:
    """For each offset in a plain file, the start of an event soon after it, if one is certain."""
    found = []
    with path.open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            data = file.read(_PROBE_BYTES)
            first, last = _SEAM.search(data), _last_seam(data)
            if first and last and last.start() - first.end() > _PROBE_BYTES // 2:
                events = _objects(b"[%s]" % data[first.end() : last.start() + 1])
                if events and all("ph" in event for event in events):
                    found.append(offset + first.end())
    return found


def _is_nested(before: bytes) -> bool:
    outside = re.sub(rb'"(?:[^"\\]|\\.)*"', b"", before)
    return b'"' not in outside and outside.count(b"{") > outside.count(b"}") + 1


def _objects(chunk: bytes) -> list[dict[str, Any]] | None:
    try:
        return msgspec.json.decode(chunk, type=list[dict[str, msgspec.Raw]])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _last_seam(data: bytes) -> re.Match[bytes] | None:
    window = 128
    while window < len(data):
        window *= 8
        if found := list(_SEAM.finditer(data, max(0, len(data) - window))):
            return found[-1]
    return None


def _end_of_event(
    text: str, data: bytes, start: int, seam: re.Match[bytes] | None, final: bool
) -> int | None:
    """Where the event at `start` ends, or None if the data ends first."""
    try:
        return _CAREFUL.raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        ran_out = error.pos > len(text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
    if ran_out and not final:
        return None
    closing = _ARRAY_END.search(data, start, seam.start() + 1 if seam else len(data))
    if closing and not ran_out and (seam or final):
        return closing.end()
    return seam.start() + 1 if seam else None
