"""`kernscope.extract`, for a trace."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

from kernscope.analysis.costs.call import TF32_KERNEL
from kernscope.analysis.traces.targets import Target, Targets, obstacle
from kernscope.api import report_trace
from kernscope.api.arguments import PathLike
from kernscope.api.extract_order import Order, Writer, near_names
from kernscope.formats.traces.discovery import discover
from kernscope.formats.traces.reading import Reading
from kernscope.judge import rebuilding
from kernscope.model.errors import UsageError
from kernscope.model.extraction import ExtractResult
from kernscope.model.sketch import LIVE, Recorded, Sketch, Unbuildable

_log = logging.getLogger(__name__)


def from_trace(path: PathLike, shapes_from: PathLike | None, order: Order) -> ExtractResult:
    source = os.fspath(path)
    if source.endswith(".py"):
        raise UsageError(
            f"{source} is no trace; write `kernscope extract --op NAME -- python {source}`"
        )
    _log.info("reading %s", source)
    found = discover(Path(path).expanduser())
    sources, reading = found.require_ranks(), Reading(found)
    targets = Targets(report_trace.lender_of(found, shapes_from, reading))
    for timeline in reading.each(sources, report_trace.SHAPES_ALONE):
        targets.add(timeline)
        del timeline
    traced, ranked = targets.traced(), _ranked(targets, source, order)
    groups = [order.group_of(target.name) or "" for target in ranked]
    outcomes: dict[int, Sketch | Unbuildable] = {}
    jobs: dict[int, rebuilding.Job] = {}
    for index, target in enumerate(ranked):
        if refusal := obstacle(target):
            outcomes[index] = refusal
        else:
            call = Recorded(
                name=target.name,
                arguments=target.arguments,
                accelerated=traced.clock == "device",
                list_type=targets.list_type(target),
            )
            jobs[index] = groups[index], call
    outcomes |= rebuilding.rebuild(jobs, order.most, order.imports)
    writer = Writer(order, source, traced)
    for index, target in enumerate(ranked):
        if not writer.has_room(groups[index]):
            continue
        outcome, total = outcomes[index], target.total_ns / 1e3
        if isinstance(outcome, Unbuildable):
            writer.skip(target.name, target.calls, total, outcome)
            continue
        _annotate(outcome, target, ranked)
        if traced.ranks > 1:
            outcome.notes.append(f"its calls and time are sums over {traced.ranks:,} ranks")
        if order.names and (more := groups.count(groups[index]) - order.most) > 0:
            outcome.notes.append(f"it ran with {more:,} more sets of arguments; --top takes more")
        share = total / traced.total_us if traced.total_us else None
        savable = None if target.savable_ns is None else target.savable_ns / 1e3
        writer.write(groups[index], outcome, target.calls, (total, share, savable))
    return writer.result(None, [*reading.errors, *reading.warnings, *targets.warnings()])


def _ranked(targets: Targets, source: str, order: Order) -> list[Target]:
    everything = targets.all()
    if not everything:
        raise UsageError(
            f"{source} has no calls of operators or kernels; record it with torch.profiler, "
            "and record_shapes=True"
        )
    if not order.names:
        return sorted((t for t in everything if t.own_ns), key=lambda t: (-t.gain_ns, -t.own_ns))
    chosen = [target for target in everything if order.group_of(target.name)]
    for name in set(order.names) - {order.group_of(target.name) for target in chosen}:
        if name in map(order.group_of, targets.names):
            raise UsageError(f"--op: {name} did no work of its own in {source}; name another")
        if name in targets.kernels:
            raise UsageError(f"--op: {name} is a kernel; if it is Triton's, {LIVE}")
        if (bare := name.partition(" ")[0]) in targets.names:
            raise UsageError(f"--op takes a name without types or shapes; give --op {bare}")
        remedy = near_names(name, targets.names) or "`kernscope report` lists its operators"
        raise UsageError(f"--op: {source} has no {name}; {remedy}")
    return sorted(chosen, key=lambda target: -target.total_ns)


def _annotate(sketch: Sketch, target: Target, ranked: Iterable[Target]) -> None:
    """What the trace shows beyond the call itself."""
    if target.origin in ("capture", "eager"):
        sketch.assumptions.append("it ran in a graph, so its arguments are those of another run")
    if re.search(TF32_KERNEL, target.kernel) and sketch.operands[0].dtype == "float32":
        sketch.notes.append("it ran in TF32; give compare --allow-tf32 to do likewise")
    shaped = target.name, target.arguments.dims, target.arguments.types
    others = sum(t.calls for t in ranked if (t.name, t.arguments.dims, t.arguments.types) == shaped)
    if others > target.calls:
        sketch.notes.append(
            f"{others - target.calls:,} more of its calls have these shapes but differ otherwise, "
            "as in strides or scalars, and are not counted"
        )
