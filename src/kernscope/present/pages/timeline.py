"""An overview of timelines, packed for a page."""

import base64
from collections.abc import Iterator

import numpy as np
from isal import igzip

from kernscope.analysis.kernel_names import short_name
from kernscope.analysis.traces.overview import MOST_PANES, MOST_THREADS, Overview, Strip
from kernscope.formats import documents
from kernscope.model.words import counted
from kernscope.present.pages.blocks import Block, Lanes
from kernscope.present.sections import cut

_LONGEST_RANGE = 160
# Each kind of work has one colour throughout, and kinds that are alike share it.
COLOURS = {
    **dict.fromkeys(("gemm", "moe_gemm"), "blue"),
    **dict.fromkeys(("attention", "convolution"), "violet"),
    **dict.fromkeys(("norm", "softmax", "reduction"), "teal"),
    "elementwise": "green",
    **dict.fromkeys(("indexing", "router", "kv_cache"), "pink"),
    "copy": "yellow",
    "communication": "orange",
    "unknown": "grey",
    "host": "slate",
}


def blocks_of(overview: Overview) -> Iterator[Block]:
    if not overview.panes:
        return
    spans = [
        (min(int(s.slices.start[0]) for s in own), max(int(s.slices.end.max()) for s in own))
        for _, own in overview.panes
    ]
    starts = [start for start, _ in spans]
    # A recording that lies far from the others would leave each of them a few pixels.
    apart = max(end for _, end in spans) - min(starts) > 4 * sum(b - a for a, b in spans)
    origins = starts if apart else [min(starts)] * len(starts)
    panes = [
        {"title": title, "strips": [_strip(strip, origin) for strip in strips]}
        for (title, strips), origin in zip(overview.panes, origins, strict=True)
    ]
    labels = [
        [cut(name, _LONGEST_RANGE) if sort == "host" else short_name(name), sort, COLOURS[sort]]
        for name, sort in overview.labels
    ]
    data = documents.compact({"panes": panes, "labels": labels})
    legend: dict[str, list[str]] = {}
    for sort in filter({sort for _, sort in overview.labels}.__contains__, COLOURS):
        legend.setdefault(COLOURS[sort], []).append(sort)
    yield Lanes(
        base64.b64encode(igzip.compress(data, 3, mtime=0)).decode(),
        {", ".join(sorts): colour for colour, sorts in legend.items()},
    )
    notes = ["Where events are thinner than a pixel, a bar's height is the share that was busy."]
    if any((strip.slices.events > 1).any() for _, own in overview.panes for strip in own):
        notes.append("To keep the page small, runs of short events are drawn as one.")
    if apart:
        notes.append("The recordings lie far apart in time, so each is drawn from its own start.")
    if more := overview.left_out["recording"]:
        notes.append(f"The first {MOST_PANES} recordings are drawn, and not {more:,} more.")
    if more := overview.left_out["thread"]:
        notes.append(
            f"A process shows its {MOST_THREADS} busiest threads, which leaves out "
            f"{counted(more, 'thread')}."
        )
    yield " ".join([*notes, "For every event, use --perfetto."])


def _strip(strip: Strip, origin: int) -> dict[str, object]:
    """Times are nanoseconds, and each start counts from the one before."""
    slices = strip.slices
    made = {
        "title": strip.title,
        "device": strip.on_device,
        "gap": np.diff(slices.start, prepend=origin).tolist(),
        "length": (slices.end - slices.start).tolist(),
        "label": slices.label.tolist(),
    }
    if (slices.events > 1).any():
        busy = np.where(slices.events > 1, slices.busy, 0)
        made |= {"events": slices.events.tolist(), "busy": busy.tolist()}
    return made
