"""`kernscope.extract`."""

import difflib
import logging
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from kernscope.analysis.costs.call import TF32_KERNEL
from kernscope.analysis.traces.targets import Target, Targets, obstacle
from kernscope.api import report_trace
from kernscope.api.arguments import PathLike, several
from kernscope.api.options import CommandLike
from kernscope.collect.capture import running
from kernscope.formats import extracted_folder, problem_files
from kernscope.formats.traces.discovery import discover
from kernscope.formats.traces.reading import Reading
from kernscope.judge import rebuilding
from kernscope.model.errors import UsageError
from kernscope.model.extraction import (
    EXTRACT_DIR,
    EXTRACT_TOP,
    ExtractedProblem,
    ExtractResult,
    SkippedOperator,
    Traced,
)
from kernscope.model.sketch import Launched, Recorded, Sketch, Unbuildable
from kernscope.present import extraction
from kernscope.process import children, files, programs, secrecy

_log = logging.getLogger(__name__)

_MOST_NEAR = 5


def extract(
    trace: PathLike | None = None,
    *,
    program: CommandLike | None = None,
    op: str | Sequence[str] | None = None,
    top: int | None = None,
    imports: str | Sequence[str] | None = None,
    shapes_from: PathLike | None = None,
    output_dir: PathLike | None = None,
) -> ExtractResult:
    """Write problems for `compare`, from a trace's operators or from a running program's.

    From a `trace`, they are the `top` operators with the most time to gain, or the `top` sets of
    arguments of each name in `op`. From a `program`, which is run once, they are the real
    arguments of the operators or Triton kernels in `op`. `imports` are the modules that register
    custom operators.

    What cannot be rebuilt is in the result's `skipped`. Bad input raises UsageError.
    """
    names = list(dict.fromkeys(map(_spelled, several(op))))
    if (trace is None) == (program is None):
        raise UsageError(
            "name one trace, or one program as in `kernscope extract --op NAME -- python app.py`"
        )
    if top is not None and top < 1:
        raise UsageError(f"--top is {top}; give 1 or more")
    parent = Path(output_dir or EXTRACT_DIR).expanduser()
    files.check_writable(parent / "problem" / extracted_folder.RECORD, "-o")
    order = _Order(names, top or (1 if names else EXTRACT_TOP), several(imports), parent)
    with children.termination_interrupts():
        if trace is not None:
            return _from_trace(trace, shapes_from, order)
        if shapes_from:
            raise UsageError("--shapes-from is for a trace's graphs; leave it out for a program")
        assert program is not None
        return _from_program(program, order)


class _Order(NamedTuple):
    names: list[str]
    most: int
    imports: Sequence[str]
    parent: Path

    def group_of(self, operator: str) -> str | None:
        """The name by which it was asked for. That may lack the namespace."""
        own = (operator, operator.rpartition("::")[2])
        return next((name for name in self.names if name in own), None) if self.names else ""


def _spelled(name: str) -> str:
    """`torch.ops.aten.mm.default` and its like, as a trace has them."""
    match = re.fullmatch(r"(?:torch\.ops\.)?(\w+)(?:::|\.)(\w+)(?:\.\w+)?", name.strip())
    if not name.strip():
        raise UsageError("--op needs a name, such as aten::mm")
    return f"{match[1]}::{match[2]}" if match else name.strip()


def _from_trace(path: PathLike, shapes_from: PathLike | None, order: _Order) -> ExtractResult:
    source = os.fspath(path)
    if source.endswith(".py"):
        raise UsageError(
            f"{source} is no trace; write `kernscope extract --op NAME -- python {source}`"
        )
    _log.info("reading %s", source)
    found = discover(Path(path).expanduser())
    sources, reading = found.require_ranks(), Reading(found)
    targets = Targets(report_trace._lender(found, shapes_from, reading))
    for timeline in reading.each(sources, report_trace._SHAPES_ALONE):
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
    writer = _Writer(order, source, traced)
    for index, target in enumerate(ranked):
        if not writer.has_room(groups[index]):
            continue
        outcome, total = outcomes[index], target.total_ns / 1e3
        if isinstance(outcome, Unbuildable):
            writer.skip(target.name, target.calls, total, outcome)
            continue
        _annotate(outcome, target, ranked)
        if order.names and (more := groups.count(groups[index]) - order.most) > 0:
            outcome.notes.append(f"it ran with {more:,} more sets of arguments; --top takes more")
        share = total / traced.total_us if traced.total_us else None
        savable = None if target.savable_ns is None else target.savable_ns / 1e3
        writer.write(groups[index], outcome, target.calls, (total, share, savable))
    return writer.result(None, [*reading.errors, *reading.warnings, *targets.warnings()])


def _ranked(targets: Targets, source: str, order: _Order) -> list[Target]:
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
        remedy = _near(name, targets.names) or "`kernscope report` lists its operators"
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


def _from_program(program: CommandLike, order: _Order) -> ExtractResult:
    if not order.names:
        raise UsageError("name the operator or Triton kernel to capture, with --op NAME")
    argv = programs.words("extract --op NAME", program, None, {})
    custom = [name for name in order.names if "::" in name and not name.startswith("aten::")]
    if custom or order.imports:
        rebuilding.check(order.imports, custom)
    elif any("::" in name for name in order.names):
        rebuilding.require_torch()
    # Beside the problems, where there is to be room for the tensors anyway.
    existing = next(
        each for each in (order.parent, *order.parent.absolute().parents) if each.is_dir()
    )
    with tempfile.TemporaryDirectory(
        prefix=".kernscope-", dir=existing, ignore_cleanup_errors=True
    ) as scratch:
        capture = running.run(argv, order.names, order.most, Path(scratch))
        writer = _Writer(order, secrecy.Secrets(os.environ).hide(shlex.join(argv)), None)
        groups = [order.group_of(saved.call.name) or "" for saved in capture.saved]
        jobs: dict[int, rebuilding.Job] = {
            index: (groups[index], saved.call)
            for index, saved in enumerate(capture.saved)
            if not isinstance(saved.call, Launched)
        }
        outcomes = rebuilding.rebuild(jobs, order.most, order.imports)
        for index, saved in enumerate(capture.saved):
            if not writer.has_room(groups[index]):
                continue
            call = saved.call
            made = problem_files.of_launch(call) if isinstance(call, Launched) else outcomes[index]
            if isinstance(made, Unbuildable):
                writer.skip(call.name, saved.calls, None, made)
                continue
            made.notes.append(
                f"the values are from call {saved.number:,} of {saved.calls:,} with these shapes "
                f"and scalars; calls with any: {capture.calls[call.name]:,}"
            )
            writer.write(groups[index], made, saved.calls, saved=saved)
    return writer.result(capture.status, _explained(capture, order, writer))


def _explained(capture: running.Capture, order: _Order, writer: "_Writer") -> list[str]:
    """Gives the reason for each name that has no problem, and returns the warnings."""
    warnings = []
    if capture.status:
        warnings.append(f"the program {children.describe_exit(capture.status, 0)}")
    for name, reason, remedy in dict.fromkeys(capture.problems):
        group = order.group_of(name)
        if group and group in writer.missing():
            writer.skip(name, capture.calls[name], None, Unbuildable(reason, remedy))
        elif capture.calls[name] or not group:
            warnings.append(f"{name}: of some calls, {reason}")
    explained = {order.group_of(each.operator) for each in writer.skipped.values()}
    for name in (name for name in writer.missing() if name not in explained):
        writer.skip(name, 0, None, _never_ran(name, capture.known, order))
    return warnings


def _never_ran(name: str, known: list[str] | None, order: _Order) -> Unbuildable:
    if known is None:
        reason = "no Python that took the hook was started"
        return Unbuildable(
            reason, "run Python 3.9 or later without -I, -E or -S, and keep PYTHONPATH"
        )
    if not known:
        return Unbuildable(
            "the program imported no torch and launched no Triton kernel", "check the command"
        )
    hidden = "torch.compile may have replaced it, which TORCHDYNAMO_DISABLE=1 prevents"
    others = _near(name, [each for each in known if order.group_of(each) != name])
    if name in map(order.group_of, known):
        return Unbuildable("it never ran", "; ".join(filter(None, [hidden, others])))
    return Unbuildable("nothing of that name ran", others or f"check the name; {hidden}")


def _near(name: str, known: Iterable[str]) -> str:
    """Those that are spelt much like it, and then the shortest that contain it."""
    short = {each: each.rpartition("::")[2].lower() for each in sorted(known, key=len)}
    word = name.rpartition("::")[2].lower()
    alike = difflib.get_close_matches(word, set(short.values()), _MOST_NEAR, cutoff=0.75)
    found = [each for own in alike for each in short if short[each] == own]
    found = list(dict.fromkeys(found + [each for each in short if word in short[each]]))[
        :_MOST_NEAR
    ]
    return f"near names are {', '.join(each[:80] for each in found)}" if found else ""


class _Writer:
    def __init__(self, order: _Order, source: str, traced: Traced | None) -> None:
        self._order, self._source, self._traced = order, source, traced
        self._problems: list[tuple[str, ExtractedProblem]] = []
        self.skipped: dict[tuple[str, str], SkippedOperator] = {}

    def has_room(self, group: str) -> bool:
        return sum(own == group for own, _ in self._problems) < self._order.most

    def missing(self) -> tuple[str, ...]:
        return tuple(name for name in self._order.names if name not in dict(self._problems))

    def write(
        self,
        group: str,
        sketch: Sketch,
        calls: int,
        times: tuple[float | None, ...] = (None, None, None),
        saved: running.SavedCall | None = None,
    ) -> None:
        taken = [Path(problem.folder) for _, problem in self._problems]
        folder = extracted_folder.place_for(self._order.parent, sketch, taken)
        problem = ExtractedProblem(
            folder=str(folder),
            operator=sketch.operator,
            tensors=problem_files.outline(sketch.operands),
            calls=calls,
            total_us=times[0],
            share=times[1],
            savable_us=times[2],
            stand_in=sketch.stand_in,
            assumptions=tuple(sketch.assumptions),
            notes=tuple(sketch.notes),
            kept=extracted_folder.edited(folder, sketch),
        )
        texts = extracted_folder.texts(sketch)
        on_device = self._traced is not None and self._traced.clock == "device"
        record = extracted_folder.Record(
            source=self._source,
            problem=problem,
            trace=self._traced,
            accelerated=saved.call.accelerated if saved else on_device,
            fingerprints={name: extracted_folder.fingerprint(text) for name, text in texts.items()},
        )
        storages = saved.folder if saved else None
        extracted_folder.write(folder, sketch, record, extraction.note(record), storages)
        self._problems.append((group, problem))

    def skip(self, operator: str, calls: int, total: float | None, why: Unbuildable) -> None:
        row = SkippedOperator(
            operator=operator, calls=calls, total_us=total, reason=why.reason, remedy=why.remedy
        )
        if before := self.skipped.get((operator, why.reason)):
            summed = None if total is None else total + (before.total_us or 0)
            row = structs.replace(row, calls=calls + before.calls, total_us=summed)
        self.skipped[operator, why.reason] = row

    def result(self, status: int | None, warnings: Iterable[str]) -> ExtractResult:
        return ExtractResult(
            source=self._source,
            problems=tuple(problem for _, problem in self._problems),
            skipped=tuple(self.skipped.values()),
            missing=self.missing(),
            exit_status=status,
            warnings=tuple(dict.fromkeys(warnings)),
        )
