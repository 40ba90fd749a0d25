"""`compare`, `analyze` and `create_kernel_config`."""

import hashlib
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from msgspec import structs

import kernscope
from kernscope.api import naming, pages
from kernscope.formats import magpie_report, suite_folder
from kernscope.mcp import answers
from kernscope.mcp.arguments import Command
from kernscope.mcp.arguments.judging import Analyze, Compare, CreateKernelConfig, Judging
from kernscope.mcp.tools import views
from kernscope.mcp.tools.saving import Home, absolute
from kernscope.model.errors import UsageError
from kernscope.model.results import NOT_ASKED_FOR, KernelResult
from kernscope.present import evidence, text
from kernscope.process import files

Json = dict[str, Any]

_SHARED = """device seed allow_tf32 sanitize cache warmup iterations budget kernel_filter timeout
    environment docker_image workers ray_address config output_dir"""
_TOLERANCE = "atol rtol domain"
_NOT_FOR_SUITES = """kernel_paths kernel_config testcase_commands compile_commands kernel_type
    inputs fail_above counters"""
_ACCORDO = (
    *("kernel_name", "reference_binary", "optimized_binary"),
    *("atol", "rtol", "equal_nan", "timeout_seconds"),
)
_LONGEST_CONFIG = 8000

_log = logging.getLogger(__name__)


def compare(asked: Compare) -> answers.Comparison:
    if asked.suite or asked.candidates:
        return _suite(asked)
    if asked.resume is not None:
        raise UsageError("resume is for a suite; leave it out")
    paths, entries = asked.kernel_paths or [], []
    if any(asked.testcase_commands or ()) or any(asked.compile_commands or ()):
        testcases, compiles = (_each(asked, f"{n}_commands") for n in ("testcase", "compile"))
        specs = naming.specs(paths, numbered=True, kind=None, testcase=None)
        entries = [
            _entry(spec.id, path, asked.kernel_type, testcase, compile_)
            for spec, path, testcase, compile_ in zip(
                specs, paths, testcases, compiles, strict=True
            )
        ]
    result = kernscope.compare(
        [] if entries else paths,
        **asked.keywords(f"inputs fail_above {_TOLERANCE}", baseline="baseline_index"),
        **_keywords(asked, entries),
    )
    ran = dict(evidence.what_ran(result))
    projection = result.projection  # whose sentences are in the summary
    return answers.Comparison(
        **views.opening(result),
        cut=_without_metrics(result.kernels),
        full_result=str(Path(result.run.workspace, "compare_report.json")),
        winner=result.winner,
        baseline=result.baseline,
        ranked_by=result.ranked_by,
        kernel_results=[
            _judged(index, result.kernels[index], ran, index == result.baseline)
            for index in evidence.in_order(result)
        ],
        shapes=[f"{case.shape}: {case.conclusion}" for case in result.shapes],
        projection=projection and structs.replace(projection, summary=()),
        checks=evidence.checked(result.kernels),
        device=text.device(result.run.device, result.run.place),
        workspace=result.run.workspace,
    )


def _each(asked: Compare, name: str) -> Sequence[Command | None]:
    commands: list[Command] | None = getattr(asked, name)
    count = len(asked.kernel_paths or ())
    if commands and len(commands) != count:
        raise UsageError(f"{name} has {len(commands)} for {count} kernel_paths; give one for each")
    return commands or [None] * count


def _suite(asked: Compare) -> answers.Comparison:
    if not (asked.suite and asked.candidates):
        raise UsageError("suite and candidates go together; give both")
    for name in [
        *asked.keywords(_NOT_FOR_SUITES),
        *["baseline_index"] * bool(asked.baseline_index),
    ]:
        raise UsageError(f"a suite takes its kernels from folders, and no {name}; leave it out")
    result = kernscope.compare_suite(
        asked.suite,
        asked.candidates,
        **asked.keywords(f"resume {_TOLERANCE}"),
        **_keywords(asked, []),
    )
    return answers.Comparison(
        **views.opening(pages.document_of(result, folder=Path(result.workspace))),
        full_result=str(Path(result.workspace, suite_folder.REPORT)),
        winner=None,
        fast_p=result.fast_p,
        problems=sorted(result.problems, key=lambda problem: problem.verdict == "correct"),
        device=text.device(result.device, result.place) if result.device else None,
        workspace=result.workspace,
    )


def analyze(asked: Analyze) -> answers.Analysis:
    path, entries = asked.kernel_path, []
    commands = asked.keywords("compile_command", testcase="testcase_command")
    if not (path or asked.kernel_config):
        raise UsageError("analyze needs a kernel; give kernel_path and testcase_command")
    if asked.working_dir and not path:
        raise UsageError("working_dir goes with kernel_path; a kernel_config has its own")
    if path and asked.working_dir:
        path, commands = _source(path, asked.working_dir), {}
        (spec,) = naming.specs([path], numbered=False, kind=None, testcase=None)
        given = asked.testcase_command, asked.compile_command, asked.working_dir
        entries = [_entry(spec.id, path, asked.kernel_type, *given)]
    kernels = [path] if path and not entries else []
    result = kernscope.analyze(kernels, **commands, **_keywords(asked, entries))
    rows = [_judged(index, kernel, {}, False) for index, kernel in enumerate(result.kernels)]
    rows.sort(key=lambda row: row.verdict == "correct")
    first = magpie_report.analyze_report(result)["results"][rows[0].index]
    states = (f"{stage}_state" for stage in ("compiling", "correctness", "performance"))
    return answers.Analysis(
        **views.opening(result),
        **{name: first[name] for name in (*states, "score", "errors")},
        cut=_without_metrics(result.kernels),
        full_result=str(Path(result.run.workspace, "analyze_report.json")),
        kernel_id=rows[0].kernel_id,
        kernel_results=rows,
        device=text.device(result.run.device, result.run.place),
        workspace=result.run.workspace,
    )


def create_kernel_config(asked: CreateKernelConfig) -> answers.KernelConfig:
    path = _source(asked.kernel_path, asked.working_dir)
    given = asked.testcase_command, asked.compile_command, asked.working_dir
    content = _yaml({"kernel": _entry(asked.kernel_id, path, asked.kernel_type, *given)})
    if len(content.encode()) > _LONGEST_CONFIG:
        raise UsageError(f"the config is over {_LONGEST_CONFIG} bytes; put its commands in scripts")
    target = absolute(asked.output_path) if asked.output_path else None
    if target and os.path.lexists(target):
        raise UsageError(f"output_path: {target} exists; name a new file")
    if target:
        files.write_whole(target, content.encode())
    return answers.KernelConfig(
        summary=["Pass the file as kernel_config." if target else "Nothing was written."],
        warnings=[] if os.path.isfile(path) else [f"there is no file {path}"],  # noqa: PTH113
        config_content=content,
        usage=f"kernscope analyze -k {shlex.quote(str(target or 'FILE'))}",
        saved_to=str(target) if target else None,
    )


def _source(path: str, working_dir: str | None) -> str:
    """As in a kernel config, it may start from the working folder."""
    inside = absolute(working_dir or ".") / path
    return str(inside if os.path.isfile(inside) else absolute(path))  # noqa: PTH113


def _entry(
    name: str,
    path: str,
    kind: str | None,
    testcase: Command | None,
    compile_: Command | None,
    working_dir: str | None = None,
) -> Json:
    if naming.target_of(path):
        raise UsageError(f"{path} is a function, which has no commands; leave them out")
    entry = {
        "id": name,
        "type": kind,
        "source_files": [str(absolute(path))],
        "working_dir": str(absolute(working_dir) if working_dir else absolute(path).parent),
        "compile_command": compile_,
        "testcase_command": testcase,
    }
    return {key: value for key, value in entry.items() if value}


def _keywords(asked: Judging, entries: list[Json]) -> Json:
    """What only a config can say goes into one, which stays for the commands that repeat a run."""
    keywords = asked.keywords(
        f"kernel_config kernel_type counters {_SHARED}", perf="check_performance"
    )
    accordo = asked.keywords("", **{key: f"accordo_{key}" for key in _ACCORDO})
    correctness = asked.keywords("", backend="correctness_backend")
    sections = {
        "kernels": entries,
        "performance": asked.keywords("", backend="performance_backend"),
        "correctness": correctness | ({"accordo": accordo} if accordo else {}),
    }
    if not (document := {name: section for name, section in sections.items() if section}):
        return keywords
    role = "kernel_config" if entries else "config"
    # A kernel config's own backends would win over those of a `config`.
    for name in (name for name in (role, "kernel_config") if name in keywords):
        what = "paths and commands" if entries else "the backends"
        raise UsageError(f"{name} cannot be combined with {what}; put them in that file")
    if accordo and asked.correctness_backend != "accordo":
        _log.warning("the accordo_ arguments have no effect unless correctness_backend is accordo")
    content = _yaml(document).encode()
    file = Home(asked.output_dir).path / f"{role}_{hashlib.sha256(content).hexdigest()[:12]}.yaml"
    files.write_whole(file, content)
    if entries:
        keywords.pop("kernel_type", None)
    return keywords | {role: str(file)}


def _yaml(document: Json) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=10_000)


def _without_metrics(kernels: Sequence[KernelResult]) -> list[str]:
    return ["kernel_results.counters.metrics: left out"] * any(k.profile for k in kernels)


def _judged(
    index: int, kernel: KernelResult, ran: dict[str, str], is_baseline: bool
) -> answers.JudgedKernel:
    timing, wrong = kernel.timing, kernel.mismatch
    uncounted = kernel.verdict == "correct" and kernel.profiling.reason != NOT_ASKED_FOR
    return answers.JudgedKernel(
        index=index,
        kernel_id=kernel.id,
        verdict=kernel.verdict,
        reason=kernel.reason,
        time_us=kernel.time_us,
        clock=timing.clock if timing else None,
        method=timing.method if timing else None,
        end_to_end_us=timing.end_to_end_us if timing and timing.clock == "device" else None,
        not_timed_because=None if timing else kernel.performance.reason,
        outcome=None if is_baseline else kernel.outcome,
        speedup=None if is_baseline else kernel.speedup,
        end_to_end_speedup=None
        if is_baseline or kernel.end_to_end_speedup == kernel.speedup
        else kernel.end_to_end_speedup,
        ran=ran.get(kernel.id),
        mismatch=wrong and structs.replace(wrong, map=None),
        reproduce=kernel.reproduce,
        log=None if kernel.verdict == "correct" and timing else kernel.log,
        counters=views.counted_kernels(kernel.profile, detailed=0),
        not_profiled_because=kernel.profiling.reason if uncounted else None,
    )
