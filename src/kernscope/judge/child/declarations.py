"""What a problem declares beside get_inputs: its domain, shapes, in-place arguments, comparator."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernscope.formats.problem_files import DECLARATIONS
from kernscope.judge.child import loading
from kernscope.judge.child.calling import signature_of
from kernscope.model.domain import Domain, parse_domain
from kernscope.model.errors import UsageError, nearest, suggest
from kernscope.model.inputs import Inputs, MadeInputs
from kernscope.model.kernels import Target
from kernscope.model.settings import Settings


class Declarations:
    """Those of the module that makes the inputs, and then those of a baseline's own file."""

    def __init__(self, inputs: Inputs, reference: Target | None, settings: Settings) -> None:
        targets = [inputs.get_inputs] if isinstance(inputs, MadeInputs) else []
        targets += [reference] if reference and reference.file else []
        spaces = [vars(loading.module_of(target)) for target in targets]
        found = {
            name: space[name] for space in spaces[::-1] for name in DECLARATIONS if name in space
        }
        self.file = Path(targets[0].source).name if targets else None
        self.warnings = [
            f"{self.file} defines {name}, which has no effect; did you mean {meant}?"
            for name in (spaces[0] if spaces else ())
            if name not in DECLARATIONS and (meant := nearest(name, DECLARATIONS, cutoff=0.87))
        ]
        self._domain = found.get("input_domain") if settings.domain is None else settings.domain
        self._inplace = self._listed(found, "inplace_args", (int, str), "positions or names")
        self.has_inplace_args = bool(self._inplace)
        self.shapes: list[Mapping[str, Any]] = self._listed(
            found, "extra_shapes", (Mapping,), 'dicts, such as [{"rows": 7}]'
        )
        self.comparator: Callable[..., Any] | None = found.get("compare_outputs")
        if self.comparator is not None and not callable(self.comparator):
            raise UsageError(f"{self.file}: compare_outputs must be a function")
        self._domains: dict[str, Domain] = {}
        self._overwritable: list[str] = []

    def bind(self, function: Callable[..., Any], positional: int, keywords: Sequence[str]) -> None:
        """Learn which argument each position or name stands for."""
        paths: dict[object, str] = {index: f"inputs[{index}]" for index in range(positional)}
        with contextlib.suppress(TypeError, ValueError):
            paths |= zip(signature_of(function).parameters, list(paths.values()), strict=False)
        for index, name in enumerate(keywords, positional):
            paths[index] = paths[name] = name

        def path_of(key: object, declaration: str) -> str:
            if key not in paths:
                remedy = suggest(str(key), map(str, paths))
                raise UsageError(f"{self.file}: {declaration} names no argument {key!r}; {remedy}")
            return paths[key]

        place = f"{self.file}: input_domain"
        if isinstance(self._domain, Mapping):
            self._domains = {
                path_of(key, "input_domain"): parse_domain(value, place)
                for key, value in self._domain.items()
            }
        elif self._domain is not None:
            self._domains = dict.fromkeys(paths.values(), parse_domain(self._domain, place))
        self._overwritable = [path_of(key, "inplace_args") for key in self._inplace]

    def domain_of(self, path: str) -> Domain | None:
        return next((d for root, d in self._domains.items() if _is_under(path, root)), None)

    def may_overwrite(self, path: str) -> bool:
        return any(_is_under(path, root) for root in self._overwritable)

    def _listed(
        self, found: Mapping[str, Any], name: str, kinds: tuple[type, ...], what: str
    ) -> list[Any]:
        items = found.get(name, ())
        if not isinstance(items, list | tuple | set) or not all(
            isinstance(i, kinds) for i in items
        ):
            raise UsageError(f"{self.file}: {name} must be a list of {what}")
        return list(items)


def _is_under(path: str, root: str) -> bool:
    return path == root or path.startswith((f"{root}[", f"{root}."))
