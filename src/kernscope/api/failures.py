"""Failures that may come from where a kernel ran, and not from the kernel."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from kernscope.judge.programs import PASSED_ALONE
from kernscope.model.errors import KernscopeError
from kernscope.model.results import AnalyzeResult, CompareResult, KernelResult
from kernscope.remote.luggage import TOO_LARGE, Selection

_log = logging.getLogger(__name__)

R = TypeVar("R", AnalyzeResult, CompareResult)

# How a kernel fails when other jobs take the memory or the time that it needs.
_CROWDED_OUT = re.compile(
    r"out of memory|OutOfMemory|MemoryError|lack of memory|allocate memory|ALLOC_FAILED"
    r"|no room|timed out",
    re.IGNORECASE,
)
# A folder in a path, or a name with a dot. The word "results" alone is neither.
_FILE_NAME = re.compile(r"([\w.+-]+)/|([\w+-]*\.[\w.+-]*\w)")
_TESTCASE = "the testcase failed"


def from_crowding(outcome: R | KernscopeError) -> dict[str, str]:
    """By kernel, the failures that another job may have caused. A testcase's can be any."""
    if isinstance(outcome, KernscopeError):
        return {"": str(outcome)} if _CROWDED_OUT.search(str(outcome)) else {}
    return {
        kernel.id: failure
        for kernel in (() if outcome.run.interrupted else outcome.kernels)
        if (failure := _failure(kernel))
        and (_CROWDED_OUT.search(failure) or failure.startswith(_TESTCASE))
    }


def with_history(result: R, doubts: Mapping[str, str]) -> R:
    """A failure that goes away may be a race, which the caller should hear of."""
    passed = [k.id for k in result.kernels if k.id in doubts and not _failure(k)]
    warnings: list[str] = [PASSED_ALONE.format(name, doubts[name]) for name in passed]
    for warning in warnings:
        _log.warning("%s", warning)
    return _warned(result, warnings)


def with_missing_files(result: R, folders: Mapping[Path, Selection]) -> R:
    """A failure is no verdict if it names a file that was not sent, or if many were not."""
    large = [folder for folder, selection in folders.items() if selection.is_large]
    left = [path for selection in folders.values() for path in selection.left]

    def excused(kernel: KernelResult) -> KernelResult:
        if kernel.verdict not in ("incorrect", "error") or kernel.mismatch:
            return kernel
        names = {folder or file for folder, file in _FILE_NAME.findall(kernel.reason)}
        named = (str(path) for path in left if path.name in names)
        parts = (f"part of {path}" for path in large if kernel.reason.startswith(_TESTCASE))
        if not (missing := next(named, None) or next(parts, None)):
            return kernel
        reason = f"{missing} was not sent to the node, which may be the cause: {kernel.reason}"
        return structs.replace(kernel, verdict="inconclusive", reason=reason)

    warnings = list(map(TOO_LARGE.format, large))
    return _warned(structs.replace(result, kernels=tuple(map(excused, result.kernels))), warnings)


def _warned(result: R, warnings: Sequence[str]) -> R:
    run = structs.replace(result.run, warnings=(*result.run.warnings, *warnings))
    return structs.replace(result, run=run)


def _failure(kernel: KernelResult) -> str | None:
    stages = (kernel.compiling, kernel.correctness, kernel.performance, kernel.profiling)
    failed = next((stage.reason for stage in stages if stage.state == "FAILED"), None)
    return failed or (kernel.reason if kernel.verdict == "error" else None)
