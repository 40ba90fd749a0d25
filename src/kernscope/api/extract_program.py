"""`kernscope.extract`, for a running program."""

import os
import tempfile
from pathlib import Path

from kernscope.api.extract_order import Order, Writer, near_names
from kernscope.api.options import CommandLike
from kernscope.collect.capture import running
from kernscope.formats import problem_files
from kernscope.judge import rebuilding
from kernscope.model.errors import UsageError
from kernscope.model.extraction import ExtractResult
from kernscope.model.sketch import Launched, Unbuildable
from kernscope.process import children, programs, secrecy


def from_program(program: CommandLike, order: Order) -> ExtractResult:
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
    if os.pathsep in str(existing.absolute()):
        raise UsageError(
            f"PYTHONPATH cannot hold a hook in {existing.absolute()}; "
            f"give -o a folder with no '{os.pathsep}' in its path"
        )
    with tempfile.TemporaryDirectory(
        prefix=".kernscope-", dir=existing, ignore_cleanup_errors=True
    ) as scratch:
        capture = running.run(argv, order.names, order.most, Path(scratch))
        writer = Writer(order, secrecy.shown_line(argv), None)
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


def _explained(capture: running.Capture, order: Order, writer: Writer) -> list[str]:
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


def _never_ran(name: str, known: list[str] | None, order: Order) -> Unbuildable:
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
    others = near_names(name, [each for each in known if order.group_of(each) != name])
    if name in map(order.group_of, known):
        return Unbuildable("it never ran", "; ".join(filter(None, [hidden, others])))
    return Unbuildable("nothing of that name ran", others or f"check the name; {hidden}")
