"""Starting an old command, and handing its work to kernscope."""

import functools
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

_OLD_NAMES = "kernscope_old_names"
_NO_KERNSCOPE = 3


def version() -> str:
    """kernscope's. A folder of that name can be imported too, but has none."""
    try:
        from kernscope import __version__
    except ImportError as error:
        raise ImportError(
            f"this name forwards to kernscope, which {sys.executable} cannot import ({error}); "
            "run `pip install .` in kernscope's checkout"
        ) from None
    return __version__


def command(name: str) -> Callable[[Callable[[list[str]], int]], Callable[[], int]]:
    """Make the entry point `name` of a function from the command line's words to an exit status."""

    def decorate(function: Callable[[list[str]], int]) -> Callable[[], int]:
        @functools.wraps(function)
        def main() -> Any:
            if original := _original(name):
                return original()
            try:
                version()
            except ImportError as error:
                print(f"{name}: error: {error}", file=sys.stderr)
                return _NO_KERNSCOPE
            return function(sys.argv[1:])

        return main

    return decorate


def forward(words: Sequence[str]) -> int:
    """Run `kernscope WORDS` in this process, and give its exit status."""
    sys.argv = ["kernscope", *words]
    try:
        runpy.run_module("kernscope", run_name="__main__")
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _original(name: str) -> Any:
    """Another distribution's command of this name, whose launcher pip has replaced with ours."""
    for entry in metadata.entry_points(group="console_scripts", name=name):
        if entry.dist and not entry.module.startswith(f"{__package__}."):
            print(
                f"{name}: this is {entry.dist.name}'s own command, and not kernscope; for "
                f"kernscope, uninstall {entry.dist.name} and install kernscope's compat again",
                file=sys.stderr,
            )
            # An editable install may be searched after sys.path, where ours would hide it.
            sys.path[:] = [folder for folder in sys.path if Path(folder).name != _OLD_NAMES]
            sys.modules.pop(entry.module.partition(".")[0], None)
            return entry.load()
    return None
