"""The packages that only some jobs need, and what to say when one is missing."""

import importlib.util
import shlex
import sys

from kernscope.model.errors import MachineError

# For each extra in the package's metadata, its modules and what to ask pip for.
EXTRAS = {
    "torch": {"torch": "torch>=2.6"},
    "parquet": {"pyarrow": "pyarrow>=12"},
    "ncu": {"ncu_report": "ncu-report>=2025.3"},
    "serving": {"httptools": "httptools>=0.6", "tokenizers": "tokenizers>=0.15"},
    "ray": {"ray": "ray>=2.30"},
    "mcp": {"mcp": "mcp>=2.0"},
}


def require(extra: str, job: str) -> None:
    missing = {
        module: wanted
        for module, wanted in EXTRAS[extra].items()
        if importlib.util.find_spec(module) is None
    }
    if missing:
        raise MachineError(
            f"{job} needs {' and '.join(missing)}, which {sys.executable} lacks; "
            f"install kernscope with its extra [{extra}], "
            f"or run: pip install {shlex.join(missing.values())}"
        )
