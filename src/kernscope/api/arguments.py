"""The forms that the public functions' arguments take."""

import os
from collections.abc import Collection, Sequence
from typing import IO, TypeVar

from kernscope.model.errors import UsageError

PathLike = str | os.PathLike[str]
# Where text is to be written, if anywhere.
Sink = PathLike | IO[str] | None
T = TypeVar("T", bound=int | str)


def several(given: T | Sequence[T] | None) -> tuple[T, ...]:
    if isinstance(given, Sequence) and not isinstance(given, str):
        return tuple(given)
    return () if given is None else (given,)


def check_rank(rank: int | None, ranks: Collection[int | None]) -> None:
    if rank is not None and rank not in ranks:
        known = sorted({each for each in ranks if each is not None})
        remedy = f"use one of {str(known)[1:-1]}" if known else "leave it out"
        raise UsageError(f"--rank: there is no rank {rank}; {remedy}")
