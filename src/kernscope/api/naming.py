"""Turning the files, names and functions that a caller gives into kernels and inputs."""

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kernscope.api.arguments import PathLike
from kernscope.api.options import CommandLike
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, MadeInputs, SavedInputs
from kernscope.model.kernels import KernelSpec, Target, Written, WrittenCommand, parse_kernel_type
from kernscope.process import files

KernelLike = PathLike | Callable[..., Any]

_FUNCTION = re.compile(r"(.+):([^\W\d][\w.]*)")


def flatten(kernels: Sequence[KernelLike | Sequence[KernelLike]]) -> list[KernelLike]:
    """`f(a, b)` and `f([a, b])` mean the same."""
    return [
        kernel
        for item in kernels
        for kernel in (item if isinstance(item, Sequence) and not isinstance(item, str) else [item])
    ]


def specs(
    kernels: Sequence[KernelLike],
    *,
    numbered: bool,
    kind: str | None,
    testcase: CommandLike | None,
    compile_command: CommandLike | None = None,
) -> list[KernelSpec]:
    """`numbered` gives Magpie's ids for compare, `kernel_<index>_<stem>`."""
    made = []
    for index, kernel in enumerate(kernels):
        target = target_of(kernel)
        file = (
            Path(target.file) if target and target.file else None if target else _existing(kernel)
        )
        stem = target.name if target else file and file.stem
        made.append(
            KernelSpec(
                id=f"kernel_{index}_{stem}" if numbered else str(stem),
                place=target.place if target else str(kernel),
                type=parse_kernel_type(kind, "--type") if kind else None,
                source_files=(_literal(file),) if file else (),
                # A model with no commands runs where the user is, as its script would.
                working_dir=_literal(file.parent)
                if file and (testcase or compile_command)
                else None,
                compile=_command(compile_command, "--compile-cmd"),
                testcase=_command(testcase, "--testcase"),
                target=target,
                target_inputs=target
                and Target(
                    place=target.place, file=target.file, module=target.module, name="get_inputs"
                ),
            )
        )
    return made


def target_of(kernel: object) -> Target | None:
    """The function that `kernel` is, or names as MODULE:NAME or FILE.py:NAME."""
    if callable(kernel):
        return _locate(kernel)
    if not isinstance(kernel, str | os.PathLike):
        raise UsageError(
            f"a kernel is a file, MODULE:FUNCTION or a function, not a {type(kernel).__name__}"
        )
    match = _FUNCTION.fullmatch(os.fspath(kernel))
    if not match or os.path.exists(match[0]):  # noqa: PTH110 - Path.exists raises on a long name
        return None
    if match[1].endswith(".py"):
        return Target(place=match[0], file=str(_existing(match[1])), name=match[2])
    return Target(place=match[0], module=match[1], name=match[2])


def inputs_from(given: object, folder: Path) -> Inputs:
    """Values are saved in `folder`, for the referee to load and for a failure to be repeated."""
    if isinstance(given, str | os.PathLike) or callable(given):
        target = target_of(given)
        return MadeInputs(target) if target else SavedInputs(str(_existing(given)))
    path = folder / "inputs.pth"
    try:
        # Whoever has tensors to pass has imported torch already; no other caller pays for it.
        torch = importlib.import_module("torch")
        torch.save(given, path)
        torch.load(path, map_location="meta", weights_only=True)
    except Exception as error:
        raise UsageError(
            "inputs: only tensors and plain Python values can be passed as they are; "
            "pass a function that makes them"
        ) from error
    return SavedInputs(str(path))


def _existing(kernel: object) -> Path:
    path = Path(str(kernel)).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long name
        raise UsageError(f"there is no file {path}; {files.missing_file(path)}")
    if path.suffix in (".yaml", ".yml"):
        raise UsageError(f"{path} is a config, not a kernel; pass it with -k")
    return path.absolute()


def _literal(path: Path) -> Written:
    return Written(str(path), str(path), literal=True)


def _command(command: CommandLike | None, place: str) -> tuple[WrittenCommand, ...]:
    if not command:
        return ()
    return (
        WrittenCommand(command if isinstance(command, str) else tuple(map(str, command)), place),
    )


def _locate(function: Callable[..., Any]) -> Target:
    """Where another process can import this very object from."""
    if hasattr(function, "state_dict") and not isinstance(function, type):
        raise UsageError(
            f"a {type(function).__name__} instance would be built anew in another process, without "
            "its present weights; pass KernelBench files, or a function that calls it"
        )
    for module_name, name in _addresses(function):
        module = sys.modules.get(module_name)
        try:
            found: object = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            continue
        if found is not function and not (hasattr(function, "__self__") and found == function):
            continue
        spec, file = getattr(module, "__spec__", None), getattr(module, "__file__", None)
        if module_name == "__main__" and spec and spec.parent:
            module_name = spec.name
        if module_name != "__main__":
            return Target(place=f"{module_name}:{name}", module=module_name, name=name)
        if file and file.endswith(".py"):
            return Target(place=f"{file}:{name}", file=str(Path(file).absolute()), name=name)
    raise UsageError(
        f"{getattr(function, '__qualname__', type(function).__name__)} cannot be imported by the "
        "process that will run it; give it a name at the top level of a module or script"
    )


def _addresses(function: Callable[..., Any]) -> Iterator[tuple[str, str]]:
    home = getattr(function, "__module__", None) or ""
    for attribute in ("__qualname__", "__name__"):
        yield home, str(getattr(function, attribute, ""))
    # A compiled function or a partial has the name that it was assigned to.
    for module_name in (home, "__main__", *list(sys.modules)):
        namespace = getattr(sys.modules.get(module_name), "__dict__", {})
        yield from (
            (module_name, name) for name, value in list(namespace.items()) if value is function
        )
