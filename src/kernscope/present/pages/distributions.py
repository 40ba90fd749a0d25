"""Samples of times, counted into bins that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernscope.model.timeline import Floats
from kernscope.present.pages.blocks import Histogram, Histograms

_BINS, _LEAST_US = 120, 1e-3


class Times(NamedTuple):
    label: str
    us: Floats
    marks: dict[str, float]
    words: str
    colour: str


def histograms(rows: Sequence[Times]) -> Histograms:
    """Every sample is counted, so the axis reaches the slowest."""
    rows = [row._replace(us=np.maximum(row.us, _LEAST_US)) for row in rows if len(row.us)]
    low = min((float(row.us.min()) for row in rows), default=1)
    high = max((float(row.us.max()) for row in rows), default=1)
    margin = max((high / low) ** 0.03, 1.002)
    edges = np.geomspace(low / margin, high * margin, _BINS + 1)
    counted = [
        Histogram(row.label, np.histogram(row.us, edges)[0].tolist(), *row[2:]) for row in rows
    ]
    return Histograms(counted, float(edges[0]), float(edges[-1]))
