"""Counts and lists as a sentence has them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith(('ch', 's')) else 's') * (count != 1)}"


def first_few(words: Sequence[str], most: int) -> str:
    return ", ".join(words[:most]) + f" and {len(words) - most:,} more" * (len(words) > most)
