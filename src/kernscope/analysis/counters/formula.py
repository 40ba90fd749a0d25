"""The language of formulas: arithmetic over counters, launch columns, facts and named terms.

Besides + - * / % it has min, max, floor, ceil and round, and these:

first(a, b, ...)   the first that was recorded; only `a` is collected
given(a, b)        `a` where a recording has it; only `b` is collected
optional(a)        0 if it was not recorded, which the report then says
barring(term)      0, but no value where the term is over 0; it is not collected
mean(a)            the mean over the dispatches that are reported together

A formula whose last operation is a division is a ratio: over many dispatches, each side is summed.
So where first() or given() is the last operation, one choice serves all dispatches: the sides of
two ratios need not have one scale.
"""

import ast
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kernscope.model.timeline import Floats, Ints
from kernscope.model.workload import Workload

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
}
_CHOICES = {"first": slice(1), "given": slice(1, 2)}
_COLLECTED = _CHOICES | {"barring": slice(0)}
_FOLDS = {"min": np.minimum, "max": np.maximum}
# While a formula is evaluated, a single number stands for all rows.
_UNRECORDED = np.full(1, np.nan)
_ROUNDINGS: dict[str, Callable[..., Any]] = {"floor": np.floor, "ceil": np.ceil, "round": np.round}


@functools.cache
def _parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def _name(node: ast.expr) -> str:
    """NVIDIA's counters have dots in their names."""
    if isinstance(node, ast.Attribute):
        return f"{_name(node.value)}.{node.attr}"
    assert isinstance(node, ast.Name), ast.dump(node)
    return node.id


def _walk(node: ast.expr, terms: Mapping[str, str], fallbacks: bool) -> Iterator[str]:
    if isinstance(node, ast.BinOp):
        yield from _walk(node.left, terms, fallbacks)
        yield from _walk(node.right, terms, fallbacks)
    elif isinstance(node, ast.Call):
        collected = slice(None) if fallbacks else _COLLECTED.get(_name(node.func), slice(None))
        for argument in node.args[collected]:
            yield from _walk(argument, terms, fallbacks)
    elif not isinstance(node, ast.Constant):
        yield (name := _name(node))
        if name in terms:
            yield from _walk(_parse(terms[name]), terms, fallbacks)


def names_in(formula: str, terms: Mapping[str, str], *, fallbacks: bool = False) -> list[str]:
    """Every name that a formula rests on, terms included, in order of appearance."""
    return list(dict.fromkeys(_walk(_parse(formula), terms, fallbacks)))


class Evaluator:
    """Formulas' values for each row of a workload. `group` numbers the rows reported together."""

    def __init__(self, workload: Workload, terms: Mapping[str, str], group: Ints) -> None:
        self._workload, self._terms, self._group = workload, terms, group
        self._known: dict[str, tuple[Floats, dict[str, None]]] = {}
        # What optional() counted as zero.
        self.left_out: dict[str, None] = {}

    def sides(self, formula: str) -> tuple[Floats, Floats | None]:
        """A ratio's numerator and denominator, or the values of any other formula and None."""
        if formula in self._workload.columns:
            return self._workload.columns[formula], None
        with np.errstate(all="ignore"):
            above, below = self._sides(_parse(formula))
        return self._for_each_row(above), None if below is None else self._for_each_row(below)

    def values(self, formula: str) -> Floats:
        with np.errstate(all="ignore"):
            return self._for_each_row(self._evaluate(_parse(formula)))

    def _for_each_row(self, values: Floats) -> Floats:
        return np.broadcast_to(values, len(self._workload))

    def missing(self, formula: str) -> list[str]:
        """The counters, columns and facts whose absence leaves a formula without any value."""
        with np.errstate(all="ignore"):
            return list(dict.fromkeys(self._missing(_parse(formula))))

    def _missing(self, node: ast.expr) -> Iterator[str]:
        if not np.isnan(self._evaluate(node)).all():
            return
        if isinstance(node, ast.BinOp):
            yield from self._missing(node.left)
            yield from self._missing(node.right)
        elif isinstance(node, ast.Call) and _name(node.func) == "barring":
            yield _name(node.args[0]).replace("_", " ").lower()
        elif isinstance(node, ast.Call):
            options = [list(self._missing(argument)) for argument in node.args]
            if _name(node.func) not in _CHOICES:
                yield from (name for option in options for name in option)
            elif all(options):
                yield from options[_CHOICES[_name(node.func)]][0]
        elif (name := _name(node)) in self._terms:
            yield from self._missing(_parse(self._terms[name]))
        else:
            yield name

    def _sides(self, node: ast.expr) -> tuple[Floats, Floats | None]:
        if isinstance(node, ast.Name) and node.id in self._terms:
            return self._sides(_parse(self._terms[node.id]))
        if isinstance(node, ast.Call) and _name(node.func) in _CHOICES:
            for option in node.args:
                above, below = self._sides(option)
                if not np.isnan(above if below is None else above + below).all():
                    return above, below
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return self._evaluate(node.left), self._evaluate(node.right)
        return self._evaluate(node), None

    def _evaluate(self, node: ast.expr) -> Floats:
        if isinstance(node, ast.Constant):
            return np.full(1, node.value, np.float64)
        if isinstance(node, ast.BinOp):
            left, right = self._evaluate(node.left), self._evaluate(node.right)
            if left is _UNRECORDED or right is _UNRECORDED:
                return _UNRECORDED
            result: Floats = _OPERATORS[type(node.op)](left, right)
            return np.where(np.isinf(result), np.nan, result)
        if isinstance(node, ast.Call):
            return self._call(_name(node.func), node.args)
        name = _name(node)
        if name not in self._known:
            before, self.left_out = self.left_out, {}
            self._known[name] = self._look_up(name), self.left_out
            self.left_out = before
        values, left_out = self._known[name]
        self.left_out |= left_out
        return values

    def _look_up(self, name: str) -> Floats:
        if name in self._terms:
            return self._evaluate(_parse(self._terms[name]))
        if name == "T":
            own = self._workload.column("T")
            return np.where(np.isnan(own), self._workload.column("duration"), own)
        if name in self._workload.columns:
            return self._workload.columns[name]
        facts = self._workload.gpu.facts
        return np.full(1, facts[name], np.float64) if name in facts else _UNRECORDED

    def _call(self, function: str, nodes: list[ast.expr]) -> Floats:
        arguments = [self._evaluate(node) for node in nodes]
        values, recorded = arguments[0], [each for each in arguments if each is not _UNRECORDED]
        if function in _CHOICES and recorded:
            return functools.reduce(lambda a, b: np.where(np.isnan(a), b, a), recorded)
        if function == "optional":
            self.left_out |= dict.fromkeys(self._missing(nodes[0]))
            return np.nan_to_num(values)
        if function == "barring":
            return np.where(values > 0, np.nan, 0)
        if len(recorded) < len(arguments):
            return _UNRECORDED
        if function in _FOLDS:
            return functools.reduce(_FOLDS[function], arguments)
        if function == "mean":
            values = self._for_each_row(values)
            known = ~np.isnan(values)
            sums = np.bincount(self._group, np.where(known, values, 0))
            return np.asarray((sums / np.bincount(self._group, known))[self._group], np.float64)
        return np.asarray(_ROUNDINGS[function](values), np.float64)
