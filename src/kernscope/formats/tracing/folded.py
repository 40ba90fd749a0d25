"""Folded stacks, as flamegraph.pl and speedscope read them.

A line is a stack from the outside in, with `;` between its frames, and then a space and its
microseconds of CPU time. The first frame is the process.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kernscope.model.samples import Samples
from kernscope.model.timeline import NONE

_SEPARATORS = str.maketrans({";": ":", "\n": " ", "\r": " "})


def text(all: Sequence[Samples]) -> str:
    totals: Counter[str] = Counter()
    for samples in all:
        process = samples.program + ("" if samples.rank is None else f" (rank {samples.rank})")
        labels = [function.label(line) for _, function, line in samples.frames]
        weights = np.bincount(samples.frame, samples.cpu_ns)
        for innermost in np.flatnonzero(weights).tolist():
            stack, frame = [], innermost
            while frame != NONE:
                stack.append(labels[frame])
                frame = samples.frames[frame].caller
            stack.append(process)
            line = ";".join(label.translate(_SEPARATORS) for label in reversed(stack))
            totals[line] += int(weights[innermost])
    return "".join(f"{stack} {max(round(ns / 1e3), 1)}\n" for stack, ns in sorted(totals.items()))
