"""A process's call paths and their slices (collect/tracing/native/call_paths.c)."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernscope.formats.tracing.records import Records, Stream, Table
from kernscope.model.call_tree import CallRow
from kernscope.model.timeline import Ints, Mask, looked_up

_PATH = np.dtype(
    [
        *((name, "<u4") for name in ("number", "name", "parent", "kind")),
        *((name, "<u8") for name in ("calls", "total", "least", "most", "low", "high", "open")),
        ("pointers", "V24"),
    ]
)
_SLICE = np.dtype([("path", "<i8"), ("start", "<i8"), ("end", "<i8")])
_FUNCTION = 1


class Slices(NamedTuple):
    """`path` and `name` are their numbers in the records."""

    path: Ints
    name: Ints
    thread: Ints
    start: Ints
    end: Ints
    is_function: Mask


class Calls:
    def __init__(self, records: Records) -> None:
        self._records = records
        paths, self.threads = records.table(Stream.PATHS, _PATH)
        self._paths: Table = paths.copy()
        streams = (Stream.LONG_CALLS, Stream.CALLS)
        self._slices = np.concatenate([records.table(stream, _SLICE)[0] for stream in streams])

    def last_time(self) -> int:
        return int(max(self._slices["end"].max(initial=0), self._paths["open"].max(initial=0)))

    def close(self, start: int, end: int) -> bool:
        """End at `end` the calls that were under way when the process ended. Were there any?"""
        paths = self._paths
        rows = np.flatnonzero((paths["open"] > 0) & (paths["open"] <= end) & (start < end))
        last = np.zeros(len(rows), _SLICE)
        last["path"], last["end"] = paths["number"][rows], end
        last["start"] = np.maximum(paths["open"][rows].astype(np.int64), start)
        for row, time in zip(rows.tolist(), (end - last["start"]).tolist(), strict=True):
            path = paths[row]
            squares = (int(path["high"]) << 64 | int(path["low"])) + time * time
            path["high"], path["low"] = divmod(squares % 2**128, 2**64)
            path["calls"], path["total"] = int(path["calls"]) + 1, int(path["total"]) + time
            path["least"], path["most"] = min(path["least"], time), max(path["most"], time)
        self._slices = np.concatenate([last, self._slices])
        return bool(len(rows))

    def slices(self) -> Slices:
        """Of functions, and of the MPI calls that never returned."""
        paths, slices = self._paths, self._slices
        rows = looked_up(slices["path"], paths["number"].astype(np.int64), np.arange(len(paths)))
        sound = (rows >= 0) & (slices["start"] <= slices["end"]) & (slices["start"] >= 0)
        rows, slices = rows[sound], slices[sound]
        return Slices(
            slices["path"],
            paths["name"][rows].astype(np.int64),
            self.threads[rows],
            slices["start"],
            slices["end"],
            paths["kind"][rows] == _FUNCTION,
        )

    def function_calls(self) -> int:
        return int(self._paths["calls"][self._paths["kind"] == _FUNCTION].sum())

    def trees(self, places: dict[int, int]) -> dict[int, list[tuple[int, CallRow]]]:
        """By thread: each path's number and row, depth first from depth 1."""
        children: dict[tuple[int, int], list[tuple[int, ...]]] = defaultdict(list)
        for thread, path in zip(self.threads.tolist(), self._paths.tolist(), strict=True):
            number, _, parent, _, calls = path[:5]
            if calls and parent < number:
                children[thread, parent].append(path)

        def walk(thread: int) -> Iterator[tuple[int, CallRow]]:
            stack = [(path, 1) for path in reversed(children.pop((thread, 0), []))]
            while stack:
                path, depth = stack.pop()
                inside = children.pop((thread, path[0]), [])
                stack += [(child, depth + 1) for child in reversed(inside)]
                yield path[0], self._row(path, places[thread], depth, sum(c[5] for c in inside))

        return {thread: list(walk(thread)) for thread in places}

    def _row(self, path: tuple[int, ...], thread: int, depth: int, inside: int) -> CallRow:
        _, name, _, kind, calls, total, least, most, low, high = path[:10]
        spread = max((high << 64 | low) * calls - total * total, 0)
        return CallRow(
            name=self._records.names[name],
            kind="function" if kind == _FUNCTION else "mpi",
            rank=self._records.rank,
            thread=thread,
            depth=depth,
            calls=calls,
            total_us=total / 1e3,
            self_us=max(total - inside, 0) / 1e3,
            min_us=least / 1e3,
            max_us=most / 1e3,
            std_us=math.sqrt(spread / (calls * (calls - 1))) / 1e3 if calls > 1 else 0.0,
        )
