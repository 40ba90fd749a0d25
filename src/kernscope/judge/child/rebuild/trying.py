"""Running a problem once before it is written: without data, and with data if that is cheap."""

import warnings
from typing import Any

import torch

from kernscope.formats import problem_files
from kernscope.judge.child import outputs
from kernscope.judge.child.faults import explain
from kernscope.model.sketch import LIVE, Sketch, Unbuildable

_MOST_BYTES, _MOST_BYTES_UNMODELLED, _MOST_FLOPS = 128 << 20, 16 << 20, 5e9
_LARGE = 2e9


def try_out(sketch: Sketch, flops: float | None, accelerated: bool) -> None:
    """Adds to the sketch's notes. Raises if the operator refuses the arguments."""
    size = sum(each.span * getattr(torch, each.dtype).itemsize for each in sketch.operands)
    if size >= _LARGE:
        sketch.notes.append(
            f"its inputs take {size / 1e9:.1f} GB, and compare holds several copies"
        )
    module: dict[str, Any] = {}
    exec(compile(problem_files.problem(sketch), "<problem>", "exec"), module)
    shaped = _run(module, "meta")
    size += 0 if isinstance(shaped, Exception) else sum(each.nbytes for each in shaped)
    cheap = size <= _MOST_BYTES_UNMODELLED or (
        size <= _MOST_BYTES and 0 < (flops or 0) <= _MOST_FLOPS
    )
    computed = _run(module, "cpu") if cheap else None
    if isinstance(computed, list):
        return
    if isinstance(shaped, list) and (computed is None or accelerated):
        if computed:
            sketch.notes.append(f"it needs an accelerator; on a CPU it raises {_first(computed)}")
        return
    errors = [error for error in (computed, shaped) if isinstance(error, Exception)]
    if refusals := [error for error in errors if not _is_missing_kernel(error)]:
        raise Unbuildable(f"it does not run as rebuilt ({_first(refusals[0])})", LIVE)
    sketch.notes.append("it was not tried, as it cannot run without data or an accelerator")


def _run(module: dict[str, Any], device: str) -> list[torch.Tensor] | Exception:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            with torch.device(device):
                inputs = module["get_inputs"]()
            flat = outputs.flatten(module["Model"]()(*inputs))
    except Exception as error:
        return error
    return [tensor for _, tensor in flat if tensor is not None]


def _is_missing_kernel(error: Exception) -> bool:
    words = ("meta tensor", "meta kernel", "fake impl", "data-dependent", "meta'", "device meta")
    return isinstance(error, NotImplementedError) or any(w in str(error).lower() for w in words)


def _first(error: Exception) -> str:
    return explain(error).partition(". ")[0][:160]
