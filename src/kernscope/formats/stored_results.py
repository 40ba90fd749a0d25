"""Reading back the JSON that our commands write."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from kernscope.formats import suite_folder
from kernscope.formats.traces import blocks
from kernscope.model.benchmark import CLIENT_RESULT, BenchmarkResult
from kernscope.model.benchmark import REPORT as BENCHMARK_REPORT
from kernscope.model.errors import UsageError
from kernscope.model.inputs import TensorSpec
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.results import RunInfo, Timing, Verdict
from kernscope.model.suite import SuiteProblem, SuiteResult
from kernscope.model.trace_report import TraceReport
from kernscope.model.version import SCHEMA_VERSION
from kernscope.process import files

T = TypeVar("T")

REPORTS = (
    "compare_report.json",
    "analyze_report.json",
    "op_report.json",
    suite_folder.REPORT,
    BENCHMARK_REPORT,
)
# A first key of Magpie's, or anywhere one that only we write. A trace is never parsed here.
_OPENING = re.compile(
    rb'\s*\{(?:\s*"(?:mode|timestamp|api_path)"|.*?"(?:schema_version|time_us|total_us)"\s*:)',
    re.DOTALL,
)
_LEAST_US, _MOST_US = 1e-6, 1e15


class StoredKernel(Struct, frozen=True, kw_only=True):
    """A kernel on one set of inputs. A `lone` function of `op` has nothing to be checked by."""

    id: str
    verdict: Verdict
    reason: str
    timing: Timing | None
    not_timed_because: str | None = None
    checks: dict[str, Any] | None = None
    shape: str = ""
    lone: bool = False

    def __post_init__(self) -> None:
        check_times(self.timing)


class StoredRun(Struct, frozen=True):
    """No two `kernels` have the same `id` and `shape`, and an id does not hold a position."""

    path: Path
    run: RunInfo
    kernels: tuple[StoredKernel, ...]


class _Head(Struct):
    schema_version: int | None = None
    mode: str | None = None
    api_path: str | None = None
    workspace_dir: str | None = None


class _Shape(Struct):
    shape: str
    kernel_results: list[StoredKernel]


class _Comparison(Struct):
    kernel_results: list[StoredKernel]
    shapes: list[_Shape] = []


class _Compare(Struct):
    run: RunInfo
    results: _Comparison


class _Analyze(Struct):
    run: RunInfo
    results: list[StoredKernel]


class _OpCase(Struct):
    inputs: list[TensorSpec]
    results: list[StoredKernel]


class _Op(Struct):
    run: RunInfo
    optional_params: dict[str, Any]
    cases: list[_OpCase]


Stored = StoredRun | TraceReport | ProfileResult | BenchmarkResult | ProgramReport


def read(path: Path) -> Stored | None:
    """A report, or the one in a run's folder. None if `path` is something else, such as a trace."""
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a long name
        raise UsageError(f"there is no file or folder {path}; {files.missing_file(path)}")
    file = report_in(path) if path.is_dir() else path
    found = file and opened(file, _READERS, in_folder=file != path)
    return _READERS[found[0]](file, found[1]) if file and found else None


def opened(file: Path, modes: Collection[str], in_folder: bool = False) -> tuple[str, bytes] | None:
    """The command that wrote a report, which must be one of `modes`, and its text."""
    if file.name == CLIENT_RESULT:
        raise UsageError(
            f"{file} has no intervals; give its folder, or the {BENCHMARK_REPORT} there"
        )
    opening = blocks.head(file).partition(b'"traceEvents"')[0]
    if not (file.name in REPORTS or _OPENING.match(opening)):
        return None
    text = b"".join(blocks.read(file, []))
    head = decode(file, text, _Head)
    if head.schema_version is None and file.name == BENCHMARK_REPORT and in_folder:
        return None  # a workspace of Magpie's, whose traces can be compared
    if head.schema_version is None and (
        head.mode in _READERS or head.api_path or head.workspace_dir
    ):
        raise UsageError(
            f"{file} was not written by kernscope, and has no samples to tell a change from noise; "
            "repeat that run with kernscope"
        )
    if head.schema_version is None or head.mode is None:
        if file.name == BENCHMARK_REPORT:
            raise UsageError(f"{file} is damaged, or is no report of kernscope's; write it again")
        return None
    if head.schema_version != SCHEMA_VERSION:
        raise UsageError(
            f"{file} has schema_version {head.schema_version}, and this kernscope reads "
            f"{SCHEMA_VERSION}; use the version that wrote it"
        )
    if head.mode not in modes:
        raise UsageError(f"{file} is from {head.mode!r}; give the JSON of {', '.join(modes)}")
    return head.mode, text


def check_times(timing: Timing | None) -> None:
    for rounds in (timing.samples_us, timing.end_to_end_samples_us) if timing else ():
        if not (rounds and all(block and median(block) > _LEAST_US for block in rounds)):
            raise ValueError("a round has no time")
        if not all(0 <= us < _MOST_US for block in rounds for us in block):
            raise ValueError("a sample is not a time")


def damaged(file: Path, why: object) -> UsageError:
    return UsageError(f"{file} is damaged, or is no report of kernscope's ({why}); write it again")


def problem_report(suite: Path, problem: SuiteProblem) -> Path:
    """Where it lies in the suite's folder, wherever that has been moved."""
    return suite / "problems" / problem.name / Path(problem.workspace or "").name / REPORTS[0]


def report_in(folder: Path) -> Path | None:
    """An archive may have lost the link `latest`, so a lone run below `folder` does as well."""
    for pattern in ("{}", "latest/{}", "*/{}"):
        found = sorted(file for name in REPORTS for file in folder.glob(pattern.format(name)))
        if len(found) > 1:
            raise UsageError(f"{folder} holds {len(found)} results; name one, such as {found[-1]}")
        if found:
            return found[0]
    return None


def decode(file: Path, text: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, UsageError) as error:
        raise damaged(file, error) from None


def _compare(file: Path, text: bytes) -> StoredRun:
    report = decode(file, text, _Compare)
    cases = [_Shape("", report.results.kernel_results), *report.results.shapes]
    kernels = [
        structs.replace(kernel, id=kernel.id.removeprefix(f"kernel_{index}_"), shape=case.shape)
        for case in cases
        for index, kernel in enumerate(case.kernel_results)
    ]
    return StoredRun(file, report.run, tuple(_told_apart(kernels)))


def _analyze(file: Path, text: bytes) -> StoredRun:
    report = decode(file, text, _Analyze)
    return StoredRun(file, report.run, tuple(_told_apart(report.results)))


def _op(file: Path, text: bytes) -> StoredRun:
    report = decode(file, text, _Op)
    params = [
        f"{name}={json.dumps(value, sort_keys=True)}"
        for name, value in sorted(report.optional_params.items())
    ]
    kernels = [
        structs.replace(
            kernel,
            shape=f"({', '.join([*map(_tensor, case.inputs), *params])})",
            lone=len(case.results) == 1,
        )
        for case in report.cases
        for kernel in case.results
    ]
    return StoredRun(file, report.run, tuple(_told_apart(kernels)))


def _tensor(tensor: TensorSpec) -> str:
    """A saved tensor is known by its shape, since its path differs from checkout to checkout."""
    if tensor.shape is None:
        return f"{tensor.name} {Path(tensor.file or '').name}"
    return f"{tensor.name} {tensor.dtype}[{','.join(map(str, tensor.shape))}]"


def _suite(file: Path, text: bytes) -> StoredRun:
    """The samples are in each problem's own report, below the suite's."""
    suite = decode(file, text, SuiteResult)
    kernels, infos = [], []
    for problem in suite.problems:
        if problem.workspace is None:
            kernels.append(
                StoredKernel(id=problem.name, verdict="error", reason=problem.reason, timing=None)
            )
            continue
        own = problem_report(file.parent, problem)
        if not os.path.isfile(own):  # noqa: PTH113 - Path.is_file raises on a long name
            raise UsageError(f"{file} needs {own}, which is missing; give the suite's whole folder")
        stored = _compare(own, b"".join(blocks.read(own, [])))
        kernels += [structs.replace(k, id=f"{problem.name}: {k.id}") for k in stored.kernels]
        infos.append(stored.run)
    if not infos:
        raise UsageError(f"{file} holds no problem that was judged; run the suite again")
    return StoredRun(file, structs.replace(infos[0], interrupted=suite.interrupted), tuple(kernels))


def _told_apart(kernels: Sequence[StoredKernel]) -> Iterator[StoredKernel]:
    """Kernels of one name, as from old/gemm.py and new/gemm.py, have only their order."""
    seen = set()
    for kernel in kernels:
        name, number = kernel.id, 1
        while (name, kernel.shape) in seen:
            number += 1
            name = f"{kernel.id} #{number}"
        seen.add((name, kernel.shape))
        yield structs.replace(kernel, id=name)


_READERS: dict[str, Callable[[Path, bytes], Stored]] = {
    "compare": _compare,
    "analyze": _analyze,
    "op": _op,
    "suite": _suite,
    "report": lambda file, text: decode(file, text, TraceReport),
    "trace": lambda file, text: decode(file, text, ProgramReport),
    "benchmark": lambda file, text: structs.replace(
        decode(file, text, BenchmarkResult), workspace_dir=str(file.parent)
    ),
    "profile": lambda file, text: structs.replace(
        decode(file, text, ProfileResult), path=str(file)
    ),
}
