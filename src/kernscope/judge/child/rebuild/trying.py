"""Running a problem before it is written: on the CPU if that is cheap, or else without data."""

import warnings
from typing import Any

import torch

from kernscope.formats import problem_files
from kernscope.judge.child import outputs
from kernscope.judge.child.faults import explain
from kernscope.model.sketch import LIVE, Sketch, Unbuildable
from kernscope.model.work import Cost

_MOST_BYTES, _MOST_BYTES_UNMODELLED, _MOST_FLOPS = 128 << 20, 16 << 20, 5e9
_LARGE = 2e9


def try_out(sketch: Sketch, cost: Cost | None, accelerated: bool) -> None:
    """Adds to the sketch's notes. Raises if the operator refuses the arguments."""
    size = sum(each.span * getattr(torch, each.dtype).itemsize for each in sketch.operands)
    if size >= _LARGE:
        sketch.notes.append(
            f"its inputs take {size / 1e9:.1f} GB, and compare holds several copies"
        )
    module: dict[str, Any] = {}
    exec(compile(problem_files.problem(sketch), "<problem>", "exec"), module)
    if accelerated and not sketch.operator.startswith("aten::") and not sketch.stand_in:
        # A custom operator may do anything with tensors that are not on its device.
        sketch.notes.append("it was not tried, as it ran on an accelerator and is not torch's own")
        return
    cheap = cost and max(size, cost.bytes) <= _MOST_BYTES and cost.flops <= _MOST_FLOPS
    computed = _run(module, "cpu") if cheap else None
    shaped = computed if isinstance(computed, list) else _run(module, "meta")
    # With no model of its cost, only this run tells how large its results are.
    size += sum(each.nbytes for each in shaped) if isinstance(shaped, list) else 0
    if computed is None and size <= _MOST_BYTES_UNMODELLED:
        computed = _run(module, "cpu")
    if isinstance(computed, list):
        return
    if isinstance(shaped, list) and (computed is None or accelerated):
        if computed:
            sketch.notes.append(f"it needs an accelerator; on a CPU it raises {_first(computed)}")
        return
    errors = [
        error
        for error in (None if accelerated else computed, shaped)
        if isinstance(error, Exception)
    ]
    if refusals := [error for error in errors if not _is_missing_kernel(error)]:
        raise Unbuildable(f"it does not run as rebuilt ({_first(refusals[0])})", LIVE)
    sketch.notes.append("it was not tried, as it cannot run without data or an accelerator")


def _run(module: dict[str, Any], device: str) -> list[torch.Tensor] | Exception:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            with torch.device(device):
                inputs = module["get_inputs"]()
            shapes = [leaf.shape for leaf, _ in outputs.flatten(inputs)]
            flat = outputs.flatten(module["Model"]()(*inputs))
            if shapes != [leaf.shape for leaf, _ in outputs.flatten(inputs)]:
                raise ValueError("an output was recorded with another shape than its result's")
    except Exception as error:
        return error
    return [tensor for _, tensor in flat if tensor is not None]


def _is_missing_kernel(error: Exception) -> bool:
    words = ("meta tensor", "meta kernel", "fake impl", "data-dependent", "meta'", "device meta")
    return isinstance(error, NotImplementedError) or any(w in str(error).lower() for w in words)


def _first(error: Exception) -> str:
    return explain(error).partition(". ")[0][:160]
