"""Time by call path, summed over threads and ranks, for a flame graph."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kernscope.analysis.traces import columns
from kernscope.analysis.traces.idle import brief_name
from kernscope.analysis.traces.launches import launches_of
from kernscope.analysis.traces.nesting import Nesting
from kernscope.model.call_tree import CallRow, callers
from kernscope.model.timeline import NONE, Ints, Kind, Timeline, distinct

# These stand between every two of torch's modules.
_PLUMBING = re.compile(r"torch/nn/modules/module\.py\(\d+\): _(?:wrapped_)?call_impl$")
# Layers of one class are numbered, and are summed here.
_INSTANCE = re.compile(r"(?<=^nn\.Module: )(.*)_\d+$")


class Flame:
    """A path's time includes that of the paths that go on from it."""

    def __init__(self) -> None:
        self._paths: dict[tuple[int, str], int] = {}
        self._us: defaultdict[int, float] = defaultdict(float)

    def add(self, caller: int, name: str, us: float) -> int:
        """Returns the path, as the `caller` of others. The outermost have NONE."""
        path = self._paths.setdefault((caller, name), len(self._paths))
        self._us[path] += us
        return path

    def add_rows(self, rows: Sequence[CallRow], under: int = NONE) -> None:
        """GPU work takes none of its caller's time, and a helper thread's life is not work."""
        paths: list[int] = []
        for row, caller in zip(rows, callers(rows), strict=True):
            above = under if caller == NONE else paths[caller]
            idle = row.kind == "gpu_work" or (row.kind == "program" and row.thread)
            paths.append(above if idle else self.add(above, row.name, row.total_us))

    def rows(self, most: int) -> list[tuple[int, str, float]]:
        """The depth, name and time of the `most` longest paths, depth first and longest first."""
        keys, called = list(self._paths), defaultdict(list)
        for path in sorted(self._us, key=lambda path: (-self._us[path], path))[:most]:
            if self._us[path] > 0:
                called[keys[path][0]].append(path)
        found, waiting = [], [(path, 0) for path in reversed(called[NONE])]
        while waiting:
            path, depth = waiting.pop()
            found.append((depth, keys[path][1], self._us[path]))
            waiting += ((inner, depth + 1) for inner in reversed(called[path]))
        return found


def add_python(timeline: Timeline, host: Flame, device: Flame) -> None:
    """A torch trace's Python frames and operators, by their time and by the work they launched."""
    events, frames = timeline.events, timeline.rows(Kind.FRAME)
    frames = frames[~columns.named(timeline.names, events.name[frames], _PLUMBING.search)]
    if not len(frames):
        return
    rows = np.r_[frames, timeline.rows(Kind.OPERATOR)]
    nesting = Nesting(events, rows)
    levels = [rows[positions] for _, positions in columns.groups(nesting.depths(rows))]
    _add(timeline, nesting, levels, events.end - events.start, host)
    launches = launches_of(timeline)
    if not launches.on_device:
        return
    launcher = launches.operator.copy()
    known = launches.call != NONE
    launcher[known] = nesting.around(launches.call[known])
    launched = np.zeros(len(events) + 1, np.int64)
    np.add.at(launched, launcher, launches.time)
    device.add(NONE, "(launched from no recorded stack)", int(launched[NONE]) / 1e3)
    for level in reversed(levels):
        np.add.at(launched, nesting.parent[level], launched[level])
    _add(timeline, nesting, [level[launched[level] > 0] for level in levels], launched, device)


def _name(name: str) -> str:
    return _INSTANCE.sub(r"\1", brief_name(name))


def _add(timeline: Timeline, nesting: Nesting, levels: list[Ints], ns: Ints, flame: Flame) -> None:
    path = np.full(len(timeline.events) + 1, NONE)
    for level in filter(len, levels):
        above = path[nesting.parent[level]]
        first, index = distinct(above, timeline.events.name[level])
        totals = np.bincount(index, ns[level]) / 1e3
        found = zip(above[first].tolist(), level[first].tolist(), totals.tolist(), strict=True)
        made = [flame.add(caller, _name(timeline.name_of(row)), us) for caller, row, us in found]
        path[level] = np.array(made)[index]
