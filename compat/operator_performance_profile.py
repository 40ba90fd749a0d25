#!/usr/bin/env python3
"""Ascend's operator profiling script. This is kernscope: it forwards to `kernscope op`.

The file needs only kernscope, so it can be copied anywhere. As the original does, it times 100
calls with no warm-up, unless it is told otherwise.
"""

import argparse
import json
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_NAME = "operator_performance_profile.py"
_ITERATIONS = 100

try:
    from kernscope import KernscopeError, __version__
except ImportError as error:
    _missing = (
        f"this name forwards to kernscope, which {sys.executable} cannot import ({error}); "
        "run `pip install .` in kernscope's checkout"
    )
    if __name__ != "__main__":
        raise ImportError(_missing) from None
    print(f"{_NAME}: error: {_missing}", file=sys.stderr)
    sys.exit(3)

__all__ = ["OperatorPerformanceComparator"]


class OperatorPerformanceComparator:
    """Times importable functions."""

    def compare_single_api(
        self,
        api_path: str,
        inputs: Sequence[Mapping[str, Any]],
        iterations: int = _ITERATIONS,
        optional_params: Mapping[str, Any] | None = None,
        seed: int = 42,
        **options: Any,
    ) -> dict[str, Any]:
        """Time "from MODULE import FUNCTION", and give what `--output-format json` prints.

        An input is {"name", "shape", "dtype", "mode": "random"} or {"name", "file_path", "mode":
        "file"}. `options` are those of `kernscope.op`, such as `warmup` and `device`. It raises
        KernscopeError if the function cannot be timed.
        """
        from kernscope import op

        if "warmup" not in (*options, *_keys_of(options.get("config"))):
            options["warmup"] = 0
        result = op(
            api_path,
            inputs,
            iterations=iterations,
            optional_params=optional_params,
            seed=seed,
            **options,
        )
        for kernel in (kernel for case in result.cases for kernel in case.kernels):
            if not kernel.timing:
                why = kernel.reason if kernel.verdict == "error" else kernel.performance.reason
                raise KernscopeError(f"{kernel.id} was not timed: {why or kernel.reason}")
        report: dict[str, Any] = json.loads(
            Path(result.run.workspace, "op_report.json").read_bytes()
        )
        return report


def _keys_of(config: str | Path | None) -> set[str]:
    """What a file of defaults sets. If it cannot be read, kernscope will say why."""
    if config is None:
        return set()
    import yaml

    try:
        document = yaml.safe_load(Path(config).expanduser().read_bytes())
        return {*document, *(document.get("op") or ())}
    except (OSError, yaml.YAMLError, TypeError, AttributeError):
        return set()


def _main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(_NAME, add_help=False, allow_abbrev=False)
    what = f"{_NAME} here is kernscope {__version__}"
    parser.add_argument("--version", action="version", version=what)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-c", "--config")
    parser.add_argument("--budget")
    given = parser.parse_known_args(words)[0]
    if given.help:
        print(f"{what}: it is `kernscope op --warmup 0 --iterations {_ITERATIONS}`.\n")
    chosen = _keys_of(given.config)
    # Of a flag that is given twice the last counts, so the user's own come after these.
    defaults = ["--warmup=0"] * ("warmup" not in chosen)
    if given.budget is None and not chosen & {"iterations", "budget"}:
        defaults.append(f"--iterations={_ITERATIONS}")
    sys.argv = ["kernscope", "op", *defaults, *words]
    runpy.run_module("kernscope", run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
