"""What runs inside a program whose calls are captured.

That program's Python may lack kernscope. So this package is loaded by its path, under another
name, and imports only the standard library, and torch or Triton once the program has.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from .tally import Recorder


def install(folder: str, names: Sequence[str], most: int) -> None:
    """Keep in `folder` the `most` weightiest calls of each of these names."""
    recorder = Recorder(Path(folder), names, most)

    def own(module: str, function: str) -> Callable[[ModuleType], None]:
        def run(imported: ModuleType) -> None:
            with recorder.forgiving("the hook"):
                getattr(importlib.import_module(f".{module}", __name__), function)(
                    imported, recorder
                )

        return run

    actions = {
        "torch": own("operators", "watch"),
        "torch._dynamo": own("operators", "hide_from_compiler"),
        "triton.runtime.jit": own("kernels", "watch"),
        "triton.runtime.interpreter": own("kernels", "watch"),
        "triton.runtime.autotuner": own("kernels", "watch_tuner"),
    }
    for name in actions.keys() & sys.modules.keys():
        actions.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(actions))


class _AfterImport:
    """A finder that leaves the finding to the others, and acts once a module has run."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> "ModuleSpec | None":
        if name not in self._actions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if action := self._actions.pop(module.__name__, None):
                action(module)

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
