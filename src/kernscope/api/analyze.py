"""`kernscope.analyze`."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernscope.api import analyze_parts, kernel_counters, naming, options, reproduce
from kernscope.api.arguments import PathLike
from kernscope.api.options import CommandLike
from kernscope.api.orders import Order
from kernscope.formats import documents, magpie_report
from kernscope.formats.junit import junit_xml
from kernscope.judge import jobs, prepare
from kernscope.judge.run import Run, Site
from kernscope.model.errors import UsageError
from kernscope.model.results import AnalyzeResult, Interrupted
from kernscope.model.settings import Cache
from kernscope.process import files, workspace


def analyze(
    *kernels: PathLike | Sequence[PathLike],
    kernel_config: PathLike | None = None,
    testcase: CommandLike | None = None,
    compile_command: CommandLike | None = None,
    kernel_type: str | None = None,
    device: str | None = None,
    seed: int | None = None,
    allow_tf32: bool | None = None,
    sanitize: bool | None = None,
    perf: bool = True,
    counters: bool | None = None,
    cache: Cache | None = None,
    warmup: int | None = None,
    iterations: int | None = None,
    budget: float | None = None,
    kernel_filter: str | None = None,
    timeout: float | None = None,
    junit: PathLike | None = None,
    output_dir: PathLike | None = None,
    config: PathLike | None = None,
    environment: str | None = None,
    workers: int | None = None,
    docker_image: str | None = None,
    ray_address: str | None = None,
) -> AnalyzeResult:
    """Compile each kernel, run its testcase, time it, and on an accelerator profile it.

    The arguments are the flags of `kernscope analyze`; None leaves one to the config or its
    default. A kernel's failure is its verdict. Bad input raises UsageError, and a missing
    device, compiler or package raises MachineError.

    `environment` is "local", "container" or "ray". With `workers`, and on Ray, kernels are judged
    side by side, and only one is timed on a device at once.
    """
    given = naming.flatten(kernels)
    specs = (
        []
        if kernel_config
        else naming.specs(
            given,
            numbered=False,
            kind=kernel_type,
            testcase=testcase,
            compile_command=compile_command,
        )
    )
    loaded = options.load_config(config, kernel_config, specs)
    loaded.environment = loaded.environment.as_asked(
        environment, workers=workers, image=docker_image, ray_address=ray_address
    )
    options.warn_if_unused(loaded, kernel_config, given, testcase, compile_command, kernel_type)
    settings = options.settings(
        loaded,
        device=device,
        seed=seed,
        allow_tf32=allow_tf32,
        sanitize=sanitize,
        perf=perf,
        cache=cache,
        warmup=warmup,
        iterations=iterations,
        budget=budget,
        kernel_filter=kernel_filter,
        timeout=timeout,
    )
    if not loaded.kernels:
        raise UsageError("analyze needs a kernel; give a source file and -t TESTCASE, or -k FILE")
    if junit:
        files.check_writable(Path(junit), "--junit")
    loaded.weights = {}  # they are for compare, and their counters can take many runs
    plans = None if counters is False else kernel_counters.plans(loaded, timeout)
    flags = reproduce.options(config=config, environment=environment)
    flags += reproduce.options(docker_image=docker_image, ray_address=ray_address)
    if not kernel_config:
        own = reproduce.options(compile_cmd=compile_command, testcase=testcase, type=kernel_type)
        flags = own + flags
    order = Order(
        config=loaded,
        settings=settings,
        flags=tuple(flags),
        kernel_config=os.fspath(kernel_config) if kernel_config else None,
        plans=plans,
    )
    label = f"analyze_{files.safe_name(loaded.kernels[0].id)}"
    with workspace.opened(options.output_dir(output_dir, loaded), label) as folder:
        result = analyze_parts.gathered(run_analysis, order, folder)
    folder.publish("analyze_report.json", documents.encode(magpie_report.analyze_report(result)))
    if junit:
        files.write_whole(Path(junit), junit_xml("analyze", result.kernels, {}))
    if result.run.interrupted:
        raise Interrupted(result)
    return result


def run_analysis(order: Order, site: Site) -> AnalyzeResult:
    loaded, settings = order.config, order.settings
    planned = jobs.plan_analyze(prepare.prepare(loaded))
    run = Run(site, settings, loaded.warnings)
    cases = run.cases(planned, order.numbers)
    job = None
    with run.working():
        files.write_whole(run.folder / "config.yaml", magpie_report.config_yaml(planned))
        job = jobs.Job(run, loaded, cases)
        job.analyze()
    judged = kernel_counters.profiled(run, loaded, job, cases, order.plans)

    info = run.info()
    results = []
    for case, kernel in zip(cases, judged, strict=True):
        named = reproduce.options(kernel_config=order.kernel_config) or [case.kernel.spec.place]
        words = ["analyze", *named, *order.flags]
        results.append(reproduce.with_command(kernel, words, settings, info.device))
    return AnalyzeResult(kernels=tuple(results), run=info)
