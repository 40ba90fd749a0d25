"""`kernscope.extract`."""

import re
from collections.abc import Sequence
from pathlib import Path

from kernscope.api.arguments import PathLike, several
from kernscope.api.extract_order import Order
from kernscope.api.extract_program import from_program
from kernscope.api.extract_trace import from_trace
from kernscope.api.options import CommandLike
from kernscope.formats import extracted_folder
from kernscope.model.errors import UsageError
from kernscope.model.extraction import ExtractResult
from kernscope.model.settings import EXTRACT_DIR, EXTRACT_TOP
from kernscope.process import children, files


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
    names = [name for name in names if "::" not in name or name.partition("::")[2] not in names]
    if (trace is None) == (program is None):
        raise UsageError(
            "name one trace, or one program as in `kernscope extract --op NAME -- python app.py`"
        )
    if top is not None and top < 1:
        raise UsageError(f"--top is {top}; give 1 or more")
    parent = Path(output_dir or EXTRACT_DIR).expanduser()
    files.check_writable(parent / "problem" / extracted_folder.RECORD, "-o")
    order = Order(names, top or (1 if names else EXTRACT_TOP), several(imports), parent)
    with children.termination_interrupts():
        if trace is not None:
            return from_trace(trace, shapes_from, order)
        if shapes_from:
            raise UsageError("--shapes-from is for a trace's graphs; leave it out for a program")
        assert program is not None
        return from_program(program, order)


def _spelled(name: str) -> str:
    """`torch.ops.aten.mm.default` and its like, as a trace has them."""
    match = re.fullmatch(r"(?:torch\.ops\.)?(\w+)(?:::|\.)(\w+)(?:\.\w+)?", name.strip())
    if not name.strip():
        raise UsageError("--op needs a name, such as aten::mm")
    return f"{match[1]}::{match[2]}" if match else name.strip()
