"""95 % intervals for requests that are not independent. docs/load.md gives the reasons.

Requests in flight together share the server's steps, so the unit is a block of consecutive ones.
"""

import math
from collections.abc import Sequence

import numpy as np

from kernscope.model.timeline import Floats

Interval = tuple[float, float]

_FEWEST_BLOCKS = 3
# Student's t at 97.5 %, for 2 to 9 degrees of freedom. Fewer and longer blocks span slow drifts.
_T = (4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


def blocks(count: int, concurrency: int) -> list[slice]:
    """Up to ten, none shorter than the requests in flight."""
    number = min(max(count // concurrency, 1), len(_T) + _FEWEST_BLOCKS - 1)
    return [slice(count * i // number, count * (i + 1) // number) for i in range(number)]


def reach(sums: Sequence[float], sizes: Sequence[float]) -> float | None:
    """Half the width of the interval of sum(sums) / sum(sizes), with one of each for a block."""
    kept = np.asarray(sizes) > 0
    top, bottom, number = np.asarray(sums)[kept], np.asarray(sizes)[kept], int(kept.sum())
    if number < _FEWEST_BLOCKS:
        return None
    residuals = top - bottom * top.sum() / bottom.sum()
    error = math.sqrt(float(residuals @ residuals) * number / (number - 1)) / float(bottom.sum())
    return _T[number - _FEWEST_BLOCKS] * error


def of_mean(parts: Sequence[Floats], mean: float) -> Interval | None:
    half = reach([float(part.sum()) for part in parts], [len(part) for part in parts])
    return None if half is None else (max(mean - half, 0), mean + half)


def of_quantile(parts: Sequence[Floats], whole: Floats, share: float, at: float) -> Interval | None:
    """Woodruff's: an interval for the share of samples below the estimate, read off as values.

    There is none if it would reach past the samples, as that of a p99 does with under 381.
    """
    half = reach([float((part <= at).sum()) for part in parts], [len(part) for part in parts])
    if half is None:
        return None
    half = max(half, 1.96 * math.sqrt(share * (1 - share) / len(whole)))
    if not half <= share <= 1 - half:
        return None
    low, high = np.quantile(whole, [share - half, share + half]).tolist()
    return low, high
