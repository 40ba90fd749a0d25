"""`kernscope.op`."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from kernscope.analysis import ranking
from kernscope.api import options, reproduce
from kernscope.api.arguments import PathLike
from kernscope.formats import documents, op_arguments
from kernscope.formats.op_report import api_path, op_report
from kernscope.judge import prepare
from kernscope.judge.case import Case
from kernscope.judge.functions import FunctionJudge
from kernscope.judge.panel import Panel
from kernscope.judge.run import Run, Site
from kernscope.model.errors import UsageError
from kernscope.model.inputs import NamedInputs, TensorSpec
from kernscope.model.kernels import KernelSpec, Target
from kernscope.model.results import Interrupted, KernelResult, OpCase, OpResult, RunInfo
from kernscope.model.settings import OP_SEED, Cache, Settings
from kernscope.present.standalone import standalone_script
from kernscope.process import files, workspace

_log = logging.getLogger(__name__)

_UNCHECKED = "it was timed and not checked; repeat --api to compare it with another function"


def op(
    api: str | Sequence[str],
    inputs: Sequence[Mapping[str, Any]] = (),
    *,
    optional_params: Mapping[str, Any] | None = None,
    device: str | None = None,
    seed: int | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    allow_tf32: bool | None = None,
    domain: str | tuple[float, float] | None = None,
    sanitize: bool | None = None,
    cache: Cache | None = None,
    warmup: int | None = None,
    iterations: int | None = None,
    budget: float | None = None,
    kernel_filter: str | None = None,
    timeout: float | None = None,
    script_dir: PathLike | None = None,
    output_dir: PathLike | None = None,
    config: PathLike | None = None,
    environment: str | None = None,
) -> OpResult:
    """Time a function, given as "from MODULE import FUNCTION"; compare several with the first.

    An input is {"name", "shape", "dtype"} or {"name", "file_path"}, and a list of shapes gives
    a sweep. `script_dir` receives a standalone script for each function and step. The other
    arguments are the flags of `kernscope op`; None leaves one to the config or its default.
    """
    functions = tuple(map(op_arguments.parse_api, [api] if isinstance(api, str) else api))
    if not functions:
        raise UsageError('op needs a function, as in --api "from torch import add"')
    steps = op_arguments.sweep(inputs)
    params = op_arguments.checked_params(optional_params or {})
    if twice := next((tensor.name for tensor in steps[0] if tensor.name in params), None):
        raise UsageError(f"'{twice}' is in both --input and --other-optional-params; remove one")
    specs = [
        KernelSpec(
            id=f"{module}.{name}",
            place="--api",
            target=Target(place="--api", module=module, name=name),
        )
        for module, name in functions
    ]
    loaded = options.load_config(config, specs=specs)
    if (environment or loaded.environment.name) != "local":
        raise UsageError("op runs on this machine only; pass `-e local`, or use compare")
    loaded.settings |= {"seed": OP_SEED} | {
        k: v for k, v in loaded.op.items() if k in Settings.__struct_fields__
    }
    settings = options.settings(
        loaded,
        device=device,
        seed=seed,
        atol=atol,
        rtol=rtol,
        allow_tf32=allow_tf32,
        domain=domain,
        sanitize=sanitize,
        cache=cache,
        warmup=warmup,
        iterations=iterations,
        budget=budget,
        kernel_filter=kernel_filter,
        timeout=timeout,
    )
    if settings.sanitize and len(functions) == 1:
        raise UsageError("--sanitize is part of checking; repeat --api to give a second function")
    kernels = prepare.prepare(loaded)

    label = f"op_{files.safe_name(functions[0][1])}"
    with workspace.opened(options.output_dir(output_dir, loaded), label) as folder:
        run = Run(Site(workspace=folder), settings, loaded.warnings)
        cases = [run.cases(kernels) for _ in steps]
        drawn = list(steps)
        with run.working(), Panel(run) as panel:
            if script_dir:
                stamp = folder.folder.name.removeprefix(f"{label}_")
                _write_scripts(Path(script_dir), stamp, settings, functions, steps, params)
            for number, step in enumerate(steps):
                if len(functions) == 1:
                    cases[number][0].reason = _UNCHECKED
                judge = FunctionJudge(run, panel, cases[number], NamedInputs(step, params))
                judge.judge(strict=True, keep_going=number > 0)
                pairs = zip(step, judge.named_inputs or step, strict=True)
                drawn[number] = tuple(structs.replace(m, file=asked.file) for asked, m in pairs)

    info = run.info()
    result = OpResult(
        functions=functions,
        params=params,
        cases=tuple(
            _case(*pair, functions, params, info) for pair in zip(cases, drawn, strict=True)
        ),
        run=info,
    )
    folder.publish("op_report.json", documents.encode(op_report(result)))
    if run.interrupted:
        raise Interrupted(result)
    return result


def _case(
    cases: Sequence[Case],
    inputs: tuple[TensorSpec, ...],
    functions: Sequence[tuple[str, str]],
    params: Mapping[str, Any],
    info: RunInfo,
) -> OpCase:
    flags = reproduce.options(other_optional_params=json.dumps(params) if params else None)
    for tensor in inputs:
        shape = json.dumps(tensor.shape, separators=(",", ":"))
        words = (
            [reproduce.short_path(tensor.file), tensor.name]
            if tensor.file
            else [shape, tensor.name, str(tensor.dtype)]
        )
        flags += ["--input", *words]
    results: list[KernelResult] = []
    for index, case in enumerate(cases):
        apis = [word for i in sorted({0, index}) for word in ("--api", api_path(functions[i]))]
        results.append(
            reproduce.with_command(case.result(), ["op", *apis, *flags], info.settings, info.device)
        )
    comparison = ranking.rank(results, baseline=0)
    if len(cases) == 1:
        comparison = structs.replace(comparison, conclusion="")
    return OpCase(**structs.asdict(comparison), inputs=inputs)


def _write_scripts(
    folder: Path,
    stamp: str,
    settings: Settings,
    functions: Sequence[tuple[str, str]],
    steps: Sequence[tuple[TensorSpec, ...]],
    params: dict[str, Any],
) -> None:
    jobs = [(function, step) for step in steps for function in functions]
    for number, (function, step) in enumerate(jobs):
        path = folder / f"benchmark_{function[1]}_{stamp}_{number}.py"
        files.write_whole(
            path, standalone_script(function, NamedInputs(step, params), settings).encode()
        )
        _log.debug("wrote %s", path)
