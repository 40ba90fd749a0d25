"""A Timeline, put together an event or a block of columns at a time."""

import array
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from kernscope.model.timeline import NONE, Arguments, Events, Ints, Kind, Lane, Timeline

K = TypeVar("K", bound=Hashable)

# Each column's type, in the letters that `array` and numpy share.
COLUMNS = {
    "kind": "b",
    "category": "i",
    "name": "i",
    "lane": "i",
    "start": "q",
    "end": "q",
    "link": "q",
    "external": "q",
    "arguments": "i",
}
# Other profilers' events get torch's categories, so that --categories means the same for all.
CATEGORIES = {
    Kind.KERNEL: "kernel",
    Kind.COPY: "gpu_memcpy",
    Kind.FILL: "gpu_memset",
    Kind.COLLECTIVE: "gpu_collective",
    Kind.CALL: "cuda_runtime",
    Kind.OPERATOR: "cpu_op",
    Kind.ANNOTATION: "user_annotation",
    Kind.FRAME: "python_function",
    Kind.OTHER: "other",
}
NO_ARGUMENTS = Arguments()
_LIMIT = 2**63


class Numbering(dict[K, int]):
    """Gives each key the next number when it is first looked up."""

    def __missing__(self, key: K) -> int:
        self[key] = number = len(self)
        return number

    def of(self, keys: Iterable[K]) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


class Columns:
    """Columns that grow in place, so that finishing them needs no second copy."""

    def __init__(self) -> None:
        self.arrays = {name: array.array(code) for name, code in COLUMNS.items()}

    def extend(self, block: Mapping[str, Ints]) -> None:
        for name, values in block.items():
            self.arrays[name].frombytes(values.astype(COLUMNS[name], copy=False).tobytes())

    def filled(self) -> dict[str, Ints]:
        return {name: np.frombuffer(a, COLUMNS[name]) for name, a in self.arrays.items() if a}

    def events(self) -> Events:
        """A column that was never filled says "none" in every row, and takes no memory."""
        count = len(self.arrays["kind"])
        blanks = {
            name: np.broadcast_to(np.array(NONE if code == "q" else 0, code), count)
            for name, code in COLUMNS.items()
        }
        return Events(**blanks | self.filled())


class Builder:
    def __init__(self) -> None:
        self._columns = Columns()
        self._names: Numbering[str] = Numbering()
        self._lanes: Numbering[Lane] = Numbering()
        self._arguments: Numbering[Arguments] = Numbering({NO_ARGUMENTS: 0})

    def add(
        self,
        kind: Kind,
        name: str,
        lane: Lane,
        start_ns: int,
        end_ns: int,
        *,
        link: int = NONE,
        arguments: Arguments = NO_ARGUMENTS,
    ) -> None:
        """Raises ValueError, and adds nothing, if the numbers cannot be an event's."""
        if not (-_LIMIT < start_ns <= end_ns < _LIMIT and -_LIMIT < link < _LIMIT):
            raise ValueError("the event ends before it starts, or a number is out of range")
        columns = self._columns.arrays
        columns["kind"].append(kind)
        columns["category"].append(kind)
        columns["name"].append(self._names[name])
        columns["lane"].append(self._lanes[lane])
        columns["start"].append(start_ns)
        columns["end"].append(end_ns)
        columns["link"].append(link)
        columns["arguments"].append(self._arguments[arguments])

    def finish(self, **fields: Any) -> Timeline:
        """`fields` are the Timeline's others, from `source` and `format` on."""
        return Timeline(
            events=self._columns.events(),
            categories=[CATEGORIES[kind] for kind in Kind],
            names=list(self._names),
            lanes=list(self._lanes),
            arguments=list(self._arguments),
            **fields,
        )
