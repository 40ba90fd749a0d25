"""Passing arguments to a function: by name where it takes such keywords, else by position."""

import inspect
from collections.abc import Callable, Collection, Sequence
from time import perf_counter_ns as clock
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernscope.judge.child import outputs
from kernscope.model.errors import UsageError, nearest

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Arguments(NamedTuple):
    """`named` go by name or by position, whichever the function takes."""

    args: Sequence[Any]
    kwargs: dict[str, Any]
    named: dict[str, Tensor]

    def flatten(self) -> outputs.Flat:
        by_name = {**self.named, **self.kwargs}
        flat = [item for name, nest in by_name.items() for item in outputs.flatten(nest, name)]
        return outputs.flatten(self.args, "inputs") + flat

    def as_made(self) -> Any:
        """In the form in which get_inputs may return them."""
        by_name = {**self.named, **self.kwargs}
        return (list(self.args), by_name) if self.args and by_name else by_name or list(self.args)

    def needs_grad(self) -> bool:
        values = (*self.args, *self.kwargs.values(), *self.named.values())
        return any(isinstance(value, Tensor) and value.requires_grad for value in values)


class Caller:
    """Calls one function. `started_ns` is the moment at which the last call began."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.started_ns = 0
        self._plans: list[list[str]] = []

    def of(self, wrapper: Callable[..., Any]) -> "Caller":
        """A caller that passes arguments to `wrapper` as this one has learnt to."""
        made = Caller(wrapper)
        made._plans = self._plans
        return made

    def __call__(self, arguments: Arguments) -> Any:
        if not self._plans:
            self._plans = plans(self.function, list(arguments.named), arguments.kwargs)
        if len(self._plans) > 1:
            by_name, by_position = self._plans
            try:
                result = self._call(arguments, by_name)
            except (TypeError, RuntimeError) as error:
                if not _refuses_arguments(error):
                    raise
                self._plans = [by_position]
            else:
                self._plans = [by_name]
                return result
        return self._call(arguments, self._plans[0])

    def _call(self, arguments: Arguments, positional: list[str]) -> Any:
        named = dict(arguments.named)
        args = [*arguments.args, *(named.pop(name) for name in positional)]
        kwargs = {**named, **arguments.kwargs}
        function = self.function
        self.started_ns = clock()
        return function(*args, **kwargs)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Raises TypeError or ValueError if it has none."""
    callee = function.forward if isinstance(function, torch.nn.Module) else function
    return inspect.signature(callee)


def plans(
    function: Callable[..., Any], names: list[str], taken: Collection[str]
) -> list[list[str]]:
    """The names to pass by position: one list, or two to try where the signature does not tell."""
    if not names:
        return [[]]
    try:
        parameters = list(signature_of(function).parameters.values())
    except (TypeError, ValueError):
        return [[], names]
    known = {p.name for p in parameters if p.kind in _KEYWORD}
    if known.issuperset(names):
        return [[]]
    strangers = [
        name
        for name in names
        if name not in {p.name for p in parameters if p.kind in (*_KEYWORD, *_POSITIONAL)}
    ]
    positional = []
    for parameter in (p for p in parameters if p.kind in _POSITIONAL):
        if parameter.name in names:
            positional.append(parameter.name)
        elif strangers and parameter.name not in taken:
            positional.append(strangers.pop(0))
        else:
            break
    positional += strangers
    unfilled = known - {*names, *taken, *(p.name for p in parameters[: len(positional)])}
    for name in (name for name in names if name not in known):
        if meant := nearest(name, unfilled, cutoff=0.75):
            raise UsageError(f"--input {name}: no such parameter; did you mean '{meant}'?")
    if strangers and not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise UsageError(
            f"--input {strangers[0]}: no such parameter, and no position is free; "
            f"the function takes {', '.join(p.name for p in parameters)}"
        )
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return [[], positional] if open_ended else [positional]


def _refuses_arguments(error: Exception) -> bool:
    # torch.ops reports a call that fits no schema as a RuntimeError.
    return isinstance(error, TypeError) or "Declaration:" in str(error)
