"""The arguments of Ascend's operator_performance_profile.py: an API, inputs, further parameters."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernscope.model.errors import UsageError, suggest
from kernscope.model.inputs import TensorSpec
from kernscope.process import files

_DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64", "uint8"),
    *("bool", "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz", "uint16", "uint32", "uint64"),
)
_ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "fp64": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}
_NAME = r"[^\W\d]\w*"
_SHAPE = re.compile(r"[\[(]([^\[\]()]*)[\])]")


def parse_api(text: str) -> tuple[str, str]:
    """The module and the function in `from MODULE import FUNCTION`."""
    match = re.fullmatch(rf"\s*from\s+({_NAME}(?:\.{_NAME})*)\s+import\s+({_NAME})\s*", text)
    if not match:
        module, _, function = text.strip().rpartition(".")
        dotted = module and re.fullmatch(rf"{_NAME}(\.{_NAME})+", text.strip())
        example = f"from {module} import {function}" if dotted else "from torch import add"
        raise UsageError(
            f"--api: Invalid API path format '{text}'; write it as --api \"{example}\""
        )
    return match[1], match[2]


def parse_dtype(text: object, place: str) -> str:
    name = str(text).strip().lower().removeprefix("torch.")
    if _ALIASES.get(name, name) not in _DTYPES:
        raise UsageError(f"{place}: unknown dtype '{text}'; {suggest(name, _DTYPES)}")
    return _ALIASES.get(name, name)


def parse_input(words: Sequence[str], mode: str | None) -> dict[str, Any]:
    """The words of one --input, as the mapping that `kernscope.op` takes."""
    place = f"--input {' '.join(words)}"
    if not words[0].lstrip().startswith(("[", "(")):
        if len(words) != 2 or mode == "random":
            raise UsageError(
                f"{place}: write `--input [10,10] NAME DTYPE`, "
                "or `--input FILE.pth NAME` with --input-mode file"
            )
        return {"name": words[1], "file_path": words[0]}
    text = " ".join(words[:-2])
    groups = _SHAPE.findall(text)
    if len(words) < 3 or not groups or _SHAPE.sub("", text).strip(" ,;[]"):
        raise UsageError(
            f"{place}: give a shape, a name and a dtype, as in --input [10,10] x float32"
        )
    sizes = [
        [size.strip() for size in group.strip(" ,").split(",")] if group.strip() else []
        for group in groups
    ]
    if not all(size.isdecimal() for shape in sizes for size in shape):
        raise UsageError(f"{place}: a shape is whole numbers between commas, as in [10,10]")
    return {
        "name": words[-2],
        "shape": [list(map(int, shape)) for shape in sizes],
        "dtype": words[-1],
    }


def sweep(inputs: Sequence[Mapping[str, Any]]) -> list[tuple[TensorSpec, ...]]:
    """The inputs of each step. Those with several shapes advance together, and the rest stay."""
    choices = [_choices(entry) for entry in inputs]
    names = [specs[0].name for specs in choices]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(
            f"--input: '{twice}' is given twice; for a sweep write --input [10] [20] {twice} DTYPE"
        )
    steps = max(map(len, choices), default=1)
    if odd := next((specs for specs in choices if len(specs) not in (1, steps)), None):
        raise UsageError(
            f"--input: '{odd[0].name}' has {len(odd)} shapes and another input has {steps}; "
            f"give each input one shape or {steps}"
        )
    return [tuple(specs[step % len(specs)] for specs in choices) for step in range(steps)]


def _choices(entry: Mapping[str, Any]) -> list[TensorSpec]:
    known = ("name", "shape", "dtype", "file_path", "mode")
    if not isinstance(entry, Mapping) or not str(entry.get("name", "")).isidentifier():
        raise UsageError(f"--input: {entry!r} needs a name that Python accepts for an argument")
    name = entry["name"]
    place = f"--input {name}"
    if unknown := next((key for key in entry if key not in known), None):
        raise UsageError(f"{place}: unknown key '{unknown}'; {suggest(unknown, known)}")
    if "file_path" in entry:
        path = Path(entry["file_path"]).expanduser()
        if not path.is_file():
            raise UsageError(f"{place}: Input file not found: {path}; {files.missing_file(path)}")
        return [TensorSpec(name=name, file=str(path.absolute()))]
    dtype, shape = parse_dtype(entry.get("dtype", "float32"), place), entry.get("shape")
    several = isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple)
    return [
        TensorSpec(name=name, shape=_shape(one, place), dtype=dtype)
        for one in (shape if several and shape else [shape])
    ]


def _shape(shape: object, place: str) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or not all(
        type(n) is int and 0 <= n < 2**62 for n in shape
    ):
        raise UsageError(f"{place}: the shape is {shape!r}; give whole numbers, as in [10, 10]")
    return tuple(shape)


def parse_params(text: str) -> dict[str, Any]:
    place = "--other-optional-params"
    try:
        params = json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{place}: not JSON at character {error.pos + 1} ({error.msg}); "
            """write it as '{"alpha": 2, "inplace": false}'"""
        ) from None
    if not isinstance(params, dict):
        raise UsageError(
            f"""{place}: give an object of keyword arguments, as in '{{"alpha": 2}}'"""
        )
    return params


def checked_params(item: Any, place: str = "--other-optional-params") -> Any:
    """The parameters, with each tensor's shape checked and its dtype spelt out."""
    if isinstance(item, Mapping) and item.get("is_tensor"):
        dtype = parse_dtype(item.get("dtype", "float32"), place)
        return {"is_tensor": True, "shape": list(_shape(item.get("shape"), place)), "dtype": dtype}
    if isinstance(item, Mapping):
        return {str(key): checked_params(value, f"{place} {key}") for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [checked_params(part, place) for part in item]
    if not isinstance(item, str | int | float | None) or (
        isinstance(item, int) and abs(item) >= 2**63
    ):
        raise UsageError(f"{place}: {item!r} cannot be passed; use JSON's types and 64-bit numbers")
    return item
