"""The forms that the public functions' arguments take."""

import os
from collections.abc import Sequence
from typing import TypeVar

PathLike = str | os.PathLike[str]
T = TypeVar("T", bound=int | str)


def several(given: T | Sequence[T] | None) -> tuple[T, ...]:
    if isinstance(given, Sequence) and not isinstance(given, str):
        return tuple(given)
    return () if given is None else (given,)
