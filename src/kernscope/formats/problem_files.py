"""The text of an extracted problem and of its candidate: KernelBench files that need only torch."""

import math
import textwrap
from collections.abc import Mapping, Sequence

from kernscope.model.sketch import Code, Launched, Operand, Sketch, dense_strides, operands_in

# The folder, beside the problem, of a captured call's storages.
STORAGES = "arguments"
# These say how to check a problem, and do not change its work.
DECLARATIONS = ("input_domain", "extra_shapes", "inplace_args", "compare_outputs")

_WIDTH, _INDENT = 100, " " * 4
_MOST_LISTED = 4
_FLOATS = ("float64", "float32", "float16", "bfloat16", "complex64", "complex128")
_LOAD = f'''\
def load(number):
    """The bytes of one storage, as they were before the call."""
    path = Path(__file__).parent / "{STORAGES}" / f"{{number}}.bin"
    return torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8, device="cpu")'''


def problem(sketch: Sketch) -> str:
    saved = {each.memory for each in sketch.operands if each.memory is not None}
    lines = [f"memory = [load(number) for number in range({max(saved) + 1})]"] if saved else []
    lines += [f"{name} = {text}" for name, text in sketch.inputs.items()]
    lines.append(listed("return [", sketch.parameters, "]", depth=1))
    return _file(
        f"{sketch.operator}, as it was called. This is the baseline; NOTE.md says more.",
        ["from pathlib import Path", ""] * bool(saved) + _imports(sketch),
        *sketch.definitions,
        _model("Model", sketch),
        *[_LOAD] * bool(saved),
        _block("def get_inputs():", lines),
        _block("def get_init_inputs():", ["return []"]),
        *sketch.declarations,
    )


def candidate(sketch: Sketch) -> str:
    return _file(
        f"A copy of {sketch.operator} to make faster. problem.py makes its arguments.",
        _imports(sketch),
        *sketch.definitions,
        _model("ModelNew", sketch),
    )


def of_launch(launch: Launched) -> Sketch:
    """A Triton kernel has no result but the tensors that it writes."""
    arguments, leading = dict(launch.arguments), []
    # A launch keeps the names `grid` and `warmup` for itself, so those can only go by position.
    for name, text in launch.arguments.items():
        if text not in launch.tensors and not {"grid", "warmup"} & arguments.keys():
            break
        leading.append(arguments.pop(name))
    body = [f"{name} = {name}.cpu()" for name, each in launch.tensors.items() if each.on_host]
    body.append(call(f"{launch.kernel}[{launch.grid}]", leading, arguments))
    body += [f"return {', '.join(launch.written)}"] if launch.written else []
    return Sketch(
        operator=launch.kernel,
        operands=list(launch.tensors.values()),
        parameters=list(launch.tensors),
        inputs={name: saved_tensor(each) for name, each in launch.tensors.items()},
        body=body,
        imports=launch.imports,
        definitions=launch.definitions,
        notes=launch.notes + spoilt(launch.tensors),
    )


def saved_tensor(operand: Operand) -> str:
    if operand.memory is None:
        return f"torch.empty({operand.shape}, dtype=torch.{operand.dtype})"
    layout = f"{operand.shape}, {operand.strides}, {operand.offset}"
    view = f"memory[{operand.memory}].view(torch.{operand.dtype}).as_strided({layout})"
    return view + _spoiling(operand)


def spoilt(tensors: Mapping[str, object]) -> list[str]:
    """A note, if any of these outputs does not start as it was saved."""
    names = [name for name, each in tensors.items() if any(map(_spoiling, operands_in(each)))]
    why = "may have held an earlier answer, and is spoilt first so that a skipped element shows"
    return [f"{name} {why}" for name in names]


def _spoiling(operand: Operand) -> str:
    """One that may be read keeps its integers, which can be locks or counters, and its signs."""
    axes = zip(operand.shape, operand.strides, strict=True)
    if not operand.stale or not operand.size or any(n > 1 and not stride for n, stride in axes):
        return ""
    if operand.stale == "unchanged":
        return ".mul_(0.5)" * (operand.dtype in _FLOATS)
    if operand.dtype in _FLOATS or operand.dtype.startswith("float8"):
        return '.fill_(float("nan"))'
    return ".bitwise_not_()" * (
        operand.dtype.startswith("int") or operand.dtype in ("uint8", "bool")
    )


def call(
    function: str, positional: Sequence[str], keywords: Mapping[str, str], depth: int = 2
) -> str:
    items = [*positional, *(f"{name}={text}" for name, text in keywords.items())]
    return listed(f"{function}(", items, ")", depth)


def listed(opening: str, items: Sequence[str], closing: str, depth: int) -> str:
    """On one line if that fits at this depth, with some room before it, and else one to a line."""
    line = opening + ", ".join(items) + closing
    if len(_INDENT * depth + line) <= _WIDTH - len("return ") and "\n" not in line:
        return line
    inside = textwrap.indent("".join(f"{item},\n" for item in items), _INDENT)
    return f"{opening}\n{inside}{closing}"


def literal(value: object) -> str:
    """Of a number, a flag, None, a piece of Code, or a list of those."""
    if isinstance(value, Code):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if value is None or isinstance(value, int | float):
        return repr(value)
    raise TypeError(f"a {type(value).__name__} is no literal")


def outline(operands: Sequence[Operand]) -> str:
    """The first tensors' types and shapes."""
    words = [f"{each}{' strided' * (not _is_contiguous(each))}" for each in operands[:_MOST_LISTED]]
    more = len(operands) - len(words)
    return ", ".join(words) + f" and {more} more" * (more > 0)


def _is_contiguous(operand: Operand) -> bool:
    axes = zip(operand.shape, operand.strides, dense_strides(operand.shape), strict=True)
    return not operand.size or all(size == 1 or own == dense for size, own, dense in axes)


def _imports(sketch: Sketch) -> list[str]:
    return list(dict.fromkeys(["import torch", *sketch.imports]))


def _model(name: str, sketch: Sketch) -> str:
    head = listed("def forward(", ["self", *sketch.parameters], "):", depth=1)
    return _block(f"class {name}(torch.nn.Module):", [_block(head, sketch.body)])


def _block(head: str, lines: Sequence[str]) -> str:
    return "\n".join([head, textwrap.indent("\n".join(lines), _INDENT)])


def _file(title: str, imports: Sequence[str], *blocks: str) -> str:
    return f'"""{title}"""\n\n' + "\n\n\n".join(["\n".join(imports), *blocks]) + "\n"
