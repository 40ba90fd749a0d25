"""What a page draws that no result holds. It is gathered while the recordings are read."""

from collections.abc import Sequence
from pathlib import Path

from kernscope.analysis.traces import flames
from kernscope.analysis.traces.flames import Flame
from kernscope.analysis.traces.overview import Overview
from kernscope.analysis.tracing import stacks
from kernscope.model.recording import Pane
from kernscope.model.samples import Samples
from kernscope.model.timeline import NONE, Timeline


class Pictures:
    def __init__(self) -> None:
        self.overview = Overview()
        self.python, self.launched, self.sampled = Flame(), Flame(), Flame()

    def add_trace(self, timeline: Timeline, among: int) -> None:
        title = Path(timeline.source).name if timeline.rank is None else f"rank {timeline.rank}"
        self.overview.add(Pane(title=title, timeline=timeline, shift_ns=timeline.base_ns), among)
        flames.add_python(timeline, self.python, self.launched)

    def add_program(self, panes: Sequence[Pane], sampled: Sequence[Samples]) -> None:
        for pane in panes:
            self.overview.add(pane, len(panes))
        for samples in sampled:
            rows = stacks.tree(samples, samples.rank, ())
            program = self.sampled.add(NONE, samples.program, int(samples.cpu_ns.sum()) / 1e3)
            self.sampled.add_rows([row for row in rows if row.depth], program)
