"""Errors that reach the user. Each message says what, where, and the remedy."""

import difflib
from collections.abc import Iterable


class KernscopeError(Exception):
    """The root of every error that kernscope raises on purpose."""

    exit_status = 1


class UsageError(KernscopeError):
    """Bad usage or bad input."""

    exit_status = 2


class MachineError(KernscopeError):
    """The machine lacks a device, a driver, a compiler or a package."""

    exit_status = 3


class TimingError(KernscopeError):
    """A time could not be measured, or its records cannot be trusted."""


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    by_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=cutoff)
    return by_case[matches[0]] if matches else None


def suggest(
    word: str, known: Iterable[str], *, otherwise: str | None = None, cutoff: float = 0.7
) -> str:
    """A remedy for an unknown word: the nearest known one, or else all of them."""
    names = list(known)
    match = nearest(word, names, cutoff)
    if match:
        return f"did you mean '{match}'?"
    return otherwise or f"use one of {', '.join(names)}"
