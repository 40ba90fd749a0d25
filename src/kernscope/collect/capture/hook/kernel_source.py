"""A Triton kernel's source, with the helpers and constants that it uses, as one file."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import itertools
import keyword
import math
import numbers
import re
import sys
import textwrap
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from .tally import BY_HAND, Unsupported

_DECORATORS = {
    "JITFunction": "triton.jit",
    "InterpretedFunction": "triton.jit",
    "ConstexprFunction": "triton.constexpr_function",
}
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline", "debug")
# The names that the rest of a problem file uses.
_RESERVED = (
    *("Model", "ModelNew", "get_inputs", "get_init_inputs", "load", "memory"),
    *("Path", "float", "range", "self", "torch"),
)
_ALLOCATOR = (
    "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device='cuda'))"
)


def is_jitted(value: object) -> bool:
    return any(kind.__name__ in _DECORATORS for kind in type(value).__mro__)


def text_of(function: Any) -> str:
    """Without its decorators."""
    text = getattr(function, "src", None) or textwrap.dedent(inspect.getsource(function.fn))
    start = re.search(r"^def\s", text, re.MULTILINE)
    assert start
    return text[start.start() :].rstrip()


def scope_of(function: Any) -> dict[str, Any]:
    cells = zip(function.fn.__code__.co_freevars, function.fn.__closure__ or ())  # noqa: B905
    return {**function.fn.__globals__, **{name: cell.cell_contents for name, cell in cells}}


class Source:
    """`tensors` has, by the name that each is given, its parameter and the tensor itself."""

    def __init__(self) -> None:
        self.imports = ["import triton", "import triton.language as tl"]
        self.definitions: list[str] = []
        self.notes: list[str] = []
        self.tensors: dict[str, tuple[str, Any]] = {}
        self._language: Any = sys.modules["triton.language"]
        self._bound = dict.fromkeys(_RESERVED, object())
        self._bound.update(triton=sys.modules["triton"], tl=self._language)

    def bind(self, value: Any, wanted: str, avoid: Collection[str] = ()) -> str:
        """The name under which the file has this value. Several modules may use the same one."""
        for name in _variants(wanted):
            if name in avoid or name in self.tensors:
                continue
            if name not in self._bound:
                self._bound[name] = value
                self._define(name, value)
            if self._bound[name] is value:
                return name
        raise AssertionError

    def argument(self, parameter: str, value: Any) -> str:
        """An expression for a launch's argument."""
        kind = type(value).__name__
        if isinstance(value, sys.modules["torch"].Tensor):
            taken = (*self._bound, *self.tensors)
            name = next(name for name in _variants(parameter) if name not in taken)
            self.tensors[name] = parameter, value
            return name
        if kind == "TensorWrapper":
            parts = (self.argument(parameter, each) for each in (value.base, value.dtype))
            return f"triton.reinterpret({', '.join(parts)})"
        if kind == "TensorDescriptor":
            names = (field.name for field in dataclasses.fields(value))
            parts = (f"{name}={self.argument(parameter, getattr(value, name))}" for name in names)
            return f"{self.bind(type(value), kind)}({', '.join(parts)})"
        if isinstance(value, (list, tuple)):
            items = ", ".join(self.argument(parameter, item) for item in value)
            if hasattr(value, "_fields"):
                return f"{self.bind(type(value), kind)}({items})"
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, self._language.constexpr):
            return f"tl.constexpr({self.argument(parameter, value.value)})"
        return self._literal(value) or self.bind(value, _own_name(value) or parameter.lower())

    def _literal(self, value: Any) -> str | None:
        if value is None or type(value) in (bool, str):
            return repr(value)
        if isinstance(value, numbers.Integral):
            return repr(int(value))
        if isinstance(value, numbers.Real):
            number = float(value)
            return repr(number) if math.isfinite(number) else f"float('{number}')"
        if isinstance(value, sys.modules["torch"].dtype):
            return str(value)
        if type(value) is self._language.dtype:
            known = vars(self._language).items()
            return next(f"tl.{n}" for n, v in known if type(v) is type(value) and v == value)
        return None

    def _define(self, name: str, value: Any) -> None:
        plain = getattr(value, "fn", value) if is_jitted(value) else value
        home, own = getattr(plain, "__module__", None) or "", _own_name(value)
        importable = bool(own) and getattr(sys.modules.get(home), own, None) is value
        if isinstance(value, ModuleType):
            self.imports.append(f"import {value.__name__}" + f" as {name}" * (name != own))
        elif importable and _is_installed_with_triton(home):
            self.imports.append(f"from {home} import {own}" + f" as {name}" * (name != own))
        elif is_jitted(value):
            self.definitions.append(self._function(name, value))
        elif isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            self.imports.append("import collections")
            self.definitions.append(f"{name} = collections.namedtuple({own!r}, {value._fields!r})")
        elif isinstance(value, (list, tuple, self._language.constexpr)) or self._literal(value):
            self.definitions.append(f"{name} = {self.argument(name, value)}")
        elif importable and home != "__main__":
            self.imports.append(f"from {home} import {own}" + f" as {name}" * (name != own))
            self.notes.append(f"{own} could not be copied, so the files import it from {home}")
        else:
            reason = f"it uses {name}, a {type(value).__name__} that cannot be copied or imported"
            raise Unsupported(reason, BY_HAND)

    def _function(self, name: str, function: Any) -> str:
        text, scope = text_of(function), {"tl": self._language, **scope_of(function)}
        tree = ast.parse(text).body[0]
        assert isinstance(tree, ast.FunctionDef)
        local = {each.arg for each in ast.walk(tree) if isinstance(each, ast.arg)}
        local |= {n.id for n in _names_in(tree) if isinstance(n.ctx, ast.Store)}
        # A default was worked out where the function was made, perhaps from names that are gone.
        defaults = zip(tree.args.defaults, function.fn.__defaults__ or ())  # noqa: B905
        edits = {node: self.argument("default", value) for node, value in defaults}
        for node, wanted, value in _references(tree, scope, local, edits):
            edits[node] = self.bind(value, wanted, local)
        lines = text.encode().splitlines(keepends=True)
        starts, edited = [0, *itertools.accumulate(map(len, lines))], b"".join(lines)
        for node in sorted(edits, key=lambda node: (node.lineno, node.col_offset), reverse=True):
            assert node.end_lineno and node.end_col_offset
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[node.end_lineno - 1] + node.end_col_offset
            edited = edited[:start] + edits[node].encode() + edited[end:]
        if "make_tensor_descriptor" in text and _ALLOCATOR not in self.definitions:
            self.definitions.append(_ALLOCATOR)
        renamed = re.sub(r"def\s+\w+", f"def {name}", edited.decode(), count=1)
        return f"@{self._decorator(function)}\n{renamed}"

    def _decorator(self, function: Any) -> str:
        kinds = (kind.__name__ for kind in type(function).__mro__)
        decorator = next(_DECORATORS[kind] for kind in kinds if kind in _DECORATORS)
        if getattr(function, "is_gluon", bool)():
            decorator = self.bind(sys.modules["triton.experimental.gluon"], "gluon") + ".jit"
        given = getattr(function, "kwargs", vars(function))
        options = [f"{name}={given[name]!r}" for name in _JIT_OPTIONS if given.get(name)]
        return f"{decorator}({', '.join(options)})" if options else decorator


def resolved(node: ast.AST, scope: dict[str, Any]) -> Any:
    """What a name, or a chain of modules' attributes, stands for. Raises KeyError otherwise."""
    if isinstance(node, ast.Name):
        return scope[node.id]
    if isinstance(node, ast.Attribute):
        module = resolved(node.value, scope)
        if isinstance(module, ModuleType) and not _is_installed_with_triton(module.__name__):
            return vars(module)[node.attr]
    raise KeyError


def _references(
    node: ast.AST, scope: dict[str, Any], local: set[str], skipped: Collection[ast.expr]
) -> Iterator[tuple[ast.expr, str, Any]]:
    """Each use of something outside the function. `helpers.silu` is one use, of `silu`."""
    if node in skipped:
        return
    if isinstance(node, (ast.Name, ast.Attribute)) and not local & {n.id for n in _names_in(node)}:
        try:
            value = resolved(node, scope)
        except KeyError:
            pass
        else:
            yield node, node.id if isinstance(node, ast.Name) else node.attr, value
            return
    for child in ast.iter_child_nodes(node):
        yield from _references(child, scope, local, skipped)


def _names_in(tree: ast.AST) -> Iterator[ast.Name]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Name))


def _is_installed_with_triton(module: str) -> bool:
    return module.partition(".")[0] in ("triton", "math", "builtins")


def _own_name(value: Any) -> str:
    name = getattr(value.fn if is_jitted(value) else value, "__name__", "")
    return name if isinstance(name, str) else ""


def _variants(name: str) -> Iterator[str]:
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "value"
    # Within a class, Python would mangle a name that starts with two underscores.
    name = re.sub("^__+", "_", name)
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
