"""Expanding variables and splitting commands, when a kernel or a server is about to run."""

import os
import re
import shlex
from collections.abc import Mapping

from kernscope.model.errors import UsageError, nearest
from kernscope.model.kernels import Command, Written, WrittenCommand

_VARIABLE = re.compile(
    r"\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\})"
)
_SHELL_OPERATOR = re.compile(r"&&|\|\|?|;|(?<!\S)(?:\d?>>?|<|&)")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "LIBRARY_PATH")


def expand(
    written: Written, fallback: Mapping[str, str] | None = None, *, keep_bare: bool = False
) -> str:
    """`keep_bare` leaves an unset $NAME as it is, for a shell or a linker to read."""
    known = {**(fallback or {}), **os.environ}

    def value(match: re.Match[str]) -> str:
        name = match["bare"] or match["name"]
        if match["default"] is not None:
            return known.get(name) or match["default"]
        if name in known:
            return known[name]
        if match["bare"] and keep_bare:
            return match[0]
        similar = nearest(name, known, cutoff=0.85)
        hint = f" (did you mean {similar}?)" if similar else ""
        raise UsageError(
            f"{written.place}: {match[0]} is not set{hint}; run `export {name}=...` first"
        )

    return written.text if written.literal else _VARIABLE.sub(value, written.text)


def named_in(text: str) -> set[str]:
    """The variables that `text` uses, other than search paths, which belong to a system."""
    return {match["bare"] or match["name"] for match in _VARIABLE.finditer(text)} - {*_SEARCH_PATHS}


def overlay(env: Mapping[str, Written]) -> dict[str, str]:
    """A kernel's variables. Search paths go in front of the inherited ones."""
    values = {}
    for name, written in env.items():
        value = expand(written, {name: ""})
        if name in _SEARCH_PATHS:
            parts = [*value.split(os.pathsep), *os.environ.get(name, "").split(os.pathsep)]
            value = os.pathsep.join(dict.fromkeys(filter(None, parts)))
        values[name] = value
    return values


def command(written: WrittenCommand, env: Mapping[str, str]) -> Command:
    words, place = written.words, written.place
    if isinstance(words, tuple):
        argv = [expand(Written(word, place), env, keep_bare=True) for word in words]
        shown = " ".join(shlex.quote(word) if re.search(r"\s", word) else word for word in words)
    else:
        shown = words.strip().replace("\\\n", " ")
        # Passed on as mere arguments, `./a && ./b` would pass without running ./b.
        unquoted = _QUOTED.sub("x", shown)
        if operator := _SHELL_OPERATOR.search(unquoted) or re.search("\n", unquoted):
            raise UsageError(
                f"{place}: commands do not go through a shell, so {operator[0]!r} has no effect; "
                "give a list of argument lists, or use: sh -c '...'"
            )
        try:
            argv = shlex.split(expand(Written(shown, place), env, keep_bare=True))
        except ValueError as error:
            raise UsageError(
                f"{place}: {str(error).lower()} in `{shown}`; balance the quotes"
            ) from None
    if not argv or not argv[0] or any("\0" in word for word in argv):
        raise UsageError(f"{place}: `{shown}` names no program to run")
    return Command(tuple(argv), shown)
