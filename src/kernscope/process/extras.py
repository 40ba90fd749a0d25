"""The packages that only some jobs need, and what to say when one is missing."""

import importlib.util
import shlex
import sys
from pathlib import Path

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
# Docker and Podman each leave one of these in a container.
_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))


def missing(extra: str) -> list[str]:
    """The extra's modules that this Python lacks."""
    return [module for module in EXTRAS[extra] if not _is_installed(module)]


def _is_installed(module: str) -> bool:
    # Any folder of that name on the import path, such as ./ray, is found too, and has no origin.
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None


def remedy(extra: str) -> str:
    """It names the packages, since `pip install kernscope[...]` would look for us in a registry."""
    wanted = shlex.join(EXTRAS[extra].values())
    return f"install kernscope with its extra [{extra}], or run: pip install {wanted}"


def lack(extra: str, job: str, otherwise: str = "") -> MachineError:
    """`otherwise` is a way to do without the extra."""
    modules = " and ".join(missing(extra))
    mend = remedy(extra)
    if any(mark.exists() for mark in _CONTAINER_MARKS):
        mend = f"use an image that has it, or in this container {mend}"
    mend += f"; or {otherwise}" if otherwise else ""
    return MachineError(f"{job} needs {modules}, which {sys.executable} lacks; {mend}")


def require(extra: str, job: str, otherwise: str = "") -> None:
    if missing(extra):
        raise lack(extra, job, otherwise)
