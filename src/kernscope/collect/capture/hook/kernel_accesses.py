"""Which of a Triton kernel's parameters it stores and loads through, going by its source."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from .kernel_source import is_jitted, resolved, scope_of, text_of

_STORES = ("store", "scatter", "atomic_")
_READS = ("load", "gather", "atomic_")
_NO_POINTERS = ("dtype", "type", "shape", "block_shape")


def accessed_parameters(
    function: Any, callers: tuple[object, ...] = ()
) -> tuple[set[str], set[str]]:
    """Those that it writes, and those that it reads. Branches are not followed, so may be more."""
    tree, scope = ast.parse(text_of(function)), scope_of(function)
    points = {name: {name} for name in _parameters(function)}
    steps = [step for node in ast.walk(tree) for step in _assignments(node)]
    for _ in steps:  # each round carries a pointer at least one assignment further
        before = sum(map(len, points.values()))
        for name, value in steps:
            points.setdefault(name, set()).update(_roots(value, points))
        if sum(map(len, points.values())) == before:
            break
    written: set[str] = set()
    read: set[str] = set()
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        helper, name = None, _called(call)
        with contextlib.suppress(KeyError):
            helper = resolved(call.func, scope)
        if is_jitted(helper) and all(helper is not each for each in (function, *callers)):
            given = dict(zip(_parameters(helper), call.args))  # noqa: B905
            given.update((each.arg, each.value) for each in call.keywords if each.arg)
            inner = accessed_parameters(helper, (function, *callers))
            for found, theirs in zip((written, read), inner):  # noqa: B905
                found.update(*(_roots(given[each], points) for each in theirs & given.keys()))
            continue
        # A descriptor has methods for these, and a pointer is the first argument.
        arguments = [*call.args, *(each.value for each in call.keywords)]
        target = _roots(call.func, points) or _roots(ast.Tuple(arguments[:1]), points)
        written |= target if name.startswith(_STORES) else set()
        read |= target if name.startswith(_READS) else set()
        if name.startswith("inline_asm") or name in points:  # these could do anything
            read |= _roots(ast.Tuple(arguments), points)
    return written, read


def _parameters(function: Any) -> tuple[str, ...]:
    code = function.fn.__code__
    return tuple(code.co_varnames[: code.co_argcount])


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _assignments(node: ast.AST) -> list[tuple[str, ast.AST]]:
    if isinstance(node, (ast.For, ast.comprehension)):
        node = ast.Assign([node.target], node.iter, lineno=0)
    if not isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) or node.value is None:
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    if isinstance(targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
        pairs = list(zip(targets[0].elts, node.value.elts))  # noqa: B905
    else:
        pairs = [(target, node.value) for target in targets]
    return [
        (n.id, value) for each, value in pairs for n in ast.walk(each) if isinstance(n, ast.Name)
    ]


def _roots(node: ast.AST, points: dict[str, set[str]]) -> set[str]:
    """The parameters that an expression may point into."""
    if isinstance(node, ast.Name):
        return set(points.get(node.id, ()))
    if isinstance(node, ast.Call) and _called(node).startswith(_READS):
        return set()
    if isinstance(node, ast.Attribute) and node.attr in _NO_POINTERS:
        return set()
    return set().union(*(_roots(child, points) for child in ast.iter_child_nodes(node)))
