"""What every command does: pass its flags to a public function, and show what comes back."""

import contextlib
import inspect
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from rich.console import Console

from kernscope.cli.progress import reporting
from kernscope.formats.documents import encode
from kernscope.model.errors import UsageError
from kernscope.model.results import Interrupted
from kernscope.present import text

_log = logging.getLogger(__name__)

_IDLE_FLAGS = ("workers", "docker_image", "ray_address", "latency_method", "latency_rep_ms")
_HERE = (None, "local")

T = TypeVar("T")


def keywords_of(function: Callable[..., Any], arguments: Namespace) -> dict[str, Any]:
    """A flag's destination is the name of the function's keyword argument."""
    parameters = inspect.signature(function).parameters.values()
    return {
        p.name: getattr(arguments, p.name)
        for p in parameters
        if p.kind is p.KEYWORD_ONLY and p.name in arguments
    }


def call(function: Callable[..., Any], arguments: Namespace, *positional: object) -> Any:
    keywords = keywords_of(function, arguments)
    if "environment" not in keywords and getattr(arguments, "environment", None) not in _HERE:
        raise UsageError(f"{arguments.command} runs on this machine only; leave out --environment")
    with reporting(arguments.verbose, getattr(arguments, "log_level", None)):
        for name in (name for name in _IDLE_FLAGS if getattr(arguments, name, None) is not None):
            if name not in keywords:
                _log.warning("--%s has no effect here", name.replace("_", "-"))
        try:
            return function(*positional, **keywords)
        except Interrupted as interruption:
            return interruption.result


def show(
    as_json: bool, result: T, document: Callable[[T], object], shown: Callable[[Console, T], None]
) -> None:
    if as_json:
        sys.stdout.flush()
        sys.stdout.buffer.write(encode(document(result)))
        sys.stdout.flush()
    else:
        shown(text.console(), result)


def warn(warnings: Iterable[str], level: int | None = None) -> None:
    """After the tables, where they are not scrolled out of sight."""
    sys.stdout.flush()
    with reporting(verbose=False, level=level or logging.WARNING):
        for warning in warnings:
            _log.warning("%s", warning.encode(errors="replace").decode())


@contextlib.contextmanager
def output_on_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
