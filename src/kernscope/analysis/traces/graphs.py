"""The operators and shapes of a replayed graph's kernels, from captures or from an eager trace.

A shape is given only where the evidence leaves one answer. Otherwise a kernel gets its operator's
name alone, or nothing. docs/report.md has the rules.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from kernscope.analysis.costs import category_of_operator
from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.traces.donors import Lent, Run
from kernscope.model.timeline import Arguments, Ints
from kernscope.model.work import PRODUCTS

Grid = tuple[int, ...]
Answer = tuple[Literal["capture", "eager"], list[Lent | None]]

# A graph's copy and fill nodes can run as kernels that no launch call made.
RUNTIME_KERNEL = re.compile(r"mem(?:cpy|set)\d|__amd_rocclr_")
_SIMPLE = {"elementwise", "norm", "softmax", "reduction"}
_SAME_GRIDS, _SAME_NAMES, _ENOUGH_KNOWN, _NEARLY_ALL = 0.98, 0.9, 0.25, 0.9
_PADDING = 8


class Lender:
    """`unchecked` is set once shapes were lent with nothing to show that the sizes are the same.

    That is only done where the user has `chosen` the eager runs.
    """

    def __init__(
        self, captures: Iterable[Run], eager: Iterable[Run], *, chosen: bool = True
    ) -> None:
        self._chosen = chosen
        self.captures = list(dict.fromkeys(captures))
        self.eager = list(dict.fromkeys(eager))
        self.unchecked = False
        self._indexes: dict[int | None, _Index] = {}

    def lend(self, kernels: Sequence[str], grids: Sequence[Grid], tokens: int | None) -> Answer:
        captured = _whole_calls(self._from_captures(kernels, tokens))
        if _shaped(captured) == len(kernels) or not self.eager:
            return "capture", captured
        eager = _whole_calls(self._from_eager(kernels, grids, tokens))
        if any(captured) and _shaped(captured) >= _shaped(eager):
            return "capture", captured
        return "eager", eager

    def warnings(self) -> list[str]:
        return [
            "the graphs' shapes are taken on trust: neither token counts nor grid sizes show "
            "that they were recorded at the same batch size"
        ] * self.unchecked

    def _on_trust(self, lent: list[Lent | None], tokens: int | None) -> list[Lent | None]:
        """Unless the step's tokens rule the shapes out: most calls have a size that counts them."""
        shaped = [each.arguments.dims for each in lent if each and each.arguments.dims]
        if tokens is not None and 2 * sum(_has_size(dims, tokens) for dims in shaped) < len(shaped):
            return [each and _bare(each) for each in lent]
        self.unchecked |= bool(shaped)
        return lent

    def _from_captures(self, kernels: Sequence[str], tokens: int | None) -> list[Lent | None]:
        """A step runs in the smallest graph that holds its tokens."""
        fitting = [run for run in self.captures if _fits(run, kernels)]
        sizes = {run.tokens for run in self.captures if run.tokens is not None}
        trusted = True
        if tokens is not None and sizes:
            size = min((each for each in sizes if each >= tokens), default=0)
            sized = [run for run in fitting if run.tokens == size]
            trusted = bool(sized) and _holds(size, tokens)
            fitting = sized if trusted else fitting
        lent = [_agreed([run.lent[i] for run in fitting], trusted) for i in range(len(kernels))]
        return lent if tokens is not None and sizes else self._on_trust(lent, tokens)

    def _from_eager(
        self, kernels: Sequence[str], grids: Sequence[Grid], tokens: int | None
    ) -> list[Lent | None]:
        alike = tokens is not None and any(run.tokens == tokens for run in self.eager)
        key = tokens if alike else None
        if key not in self._indexes:
            self._indexes[key] = _Index([r for r in self.eager if not alike or r.tokens == tokens])
        index = self._indexes[key]
        places = [index.places.get(_key(*each)) for each in zip(kernels, grids, strict=True)]
        known = sum(name in index.by_name for name in kernels)
        agreeing = sum(each is not None for each in places)
        shown = {each for each in zip(kernels, grids, strict=True) if each[0] in index.by_name}
        checked = any(grid for _, grid in shown) and shown <= index.launched
        differs = tokens is not None and any(run.tokens for run in self.eager)
        trusted = alike or (
            agreeing >= _SAME_GRIDS * known
            and known >= len(kernels) * (_NEARLY_ALL if differs else _ENOUGH_KNOWN)
            and (checked or (self._chosen and not differs))
        )
        lent = [
            _agreed([index.lent[place] for place in best.tolist()], True)
            if trusted and len(best)
            else _agreed(list(index.by_name.get(name, ())), False)
            for name, best in zip(kernels, _in_longest_match(places, len(index.lent)), strict=True)
        ]
        return lent if alike or checked else self._on_trust(lent, tokens)


class _Index:
    def __init__(self, runs: list[Run]) -> None:
        self.lent: list[Lent | None] = []
        self.by_name: dict[str, set[Lent | None]] = {}
        self.launched = {each for run in runs for each in zip(run.kernels, run.grids, strict=True)}
        places: dict[tuple[str, Grid], list[int]] = {}
        for run in runs:
            self.lent.append(None)  # so that no match runs on from one run into the next
            for name, grid, lent in zip(run.kernels, run.grids, run.lent, strict=True):
                places.setdefault(_key(name, grid), []).append(len(self.lent))
                self.by_name.setdefault(name, set()).add(lent)
                self.lent.append(lent)
        self.places = {key: np.array(found) for key, found in places.items()}


def _holds(size: int, tokens: int) -> bool:
    """Whether a batch of so many tokens could have been padded to that size."""
    return tokens <= size < max(2 * tokens, tokens + _PADDING)


def _has_size(dims: tuple[Any, ...], tokens: int) -> bool:
    tensors = (each for each in dims if each and isinstance(each[0], int))
    return any(
        _holds(size, tokens) for each in tensors for size in (*each[:2], math.prod(each[:2]))
    )


def _key(name: str, grid: Grid) -> tuple[str, Grid]:
    """Inductor tunes its kernels' grids anew in each process."""
    return name, () if name.startswith("triton_") else grid


def _in_longest_match(places: Sequence[Ints | None], size: int) -> list[Ints]:
    """Of each kernel's places in the eager runs, those where the most neighbours match too."""
    own = [np.zeros(0, int) if each is None else each for each in places]
    reach = [np.zeros(len(each), int) for each in own]
    for direction in (1, -1):
        lengths, last = np.zeros(size + 2, int), own[0][:0]
        for i in range(len(own))[::direction]:
            found = lengths[own[i] - direction] + 1
            lengths[last] = 0
            lengths[own[i]], last = found, own[i]
            reach[i] += found
    return [each[far == far.max(initial=0)] for each, far in zip(own, reach, strict=True)]


def _fits(run: Run, kernels: Sequence[str]) -> bool:
    """As many launches, with the same names where it has any, and none of the wrong kind."""
    if len(run.kernels) != len(kernels):
        return False
    pairs = [(own, name) for own, name in zip(run.kernels, kernels, strict=True) if own]
    if sum(own == name for own, name in pairs) < _SAME_NAMES * len(pairs):
        return False
    for lent, name in zip(run.lent, kernels, strict=True):
        if lent and lent.kernels == 1:
            kinds = {category_of_operator(lent.operator), category_of_kernel(name)}
            if kinds.intersection(PRODUCTS) and kinds & _SIMPLE:
                return False
    return True


def _agreed(options: Sequence[Lent | None], trusted: bool) -> Lent | None:
    known = [each for each in dict.fromkeys(options) if each]
    if None in options or len({each.operator for each in known}) != 1:
        return None
    shapes = {
        (each.arguments.dims, each.arguments.types, each.place, each.kernels) for each in known
    }
    return known[0] if trusted and len(shapes) == 1 else _bare(known[0])


def _whole_calls(lent: list[Lent | None]) -> list[Lent | None]:
    """A call of which only some kernels were found would look faster than it is."""
    kept = [each and _bare(each) for each in lent]
    begun: dict[tuple[str, Arguments], list[int]] = {}
    for position, each in enumerate(lent):
        if each:
            key = each.operator, each.arguments
            found = begun[key] = [*begun.get(key, []), position] if each.place else [position]
            if len(found) == each.kernels == each.place + 1:
                for own in begun.pop(key):
                    kept[own] = lent[own]
    return kept


def _bare(lent: Lent) -> Lent:
    return Lent(lent.operator, Arguments(), 0, 1)


def _shaped(lent: list[Lent | None]) -> int:
    return sum(bool(each and each.arguments.dims) for each in lent)
