"""`kernscope.analyze`."""

from collections.abc import Sequence
from pathlib import Path

from kernscope.api import kernel_counters, naming, options, reproduce
from kernscope.api.arguments import PathLike
from kernscope.api.options import CommandLike
from kernscope.formats import documents, magpie_report
from kernscope.formats.junit import junit_xml
from kernscope.judge import jobs, prepare
from kernscope.judge.run import Run
from kernscope.model.errors import UsageError
from kernscope.model.results import AnalyzeResult, Interrupted
from kernscope.model.settings import Cache
from kernscope.process import files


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
) -> AnalyzeResult:
    """Compile each kernel, run its testcase, time it, and on an accelerator profile it.

    The arguments are the flags of `kernscope analyze`; None leaves one to the config or its
    default. A kernel's failure is its verdict. Bad input raises UsageError, and a missing
    device, compiler or package raises MachineError.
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
    loaded = options.load_config(config, kernel_config, specs, environment)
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
    planned = jobs.plan_analyze(prepare.prepare(loaded))

    label = f"analyze_{files.safe_name(planned[0].spec.id)}"
    run = Run(options.output_dir(output_dir, loaded), label, settings, loaded.warnings)
    cases = run.cases(planned)
    job = None
    with run.working():
        files.write_whole(run.folder / "config.yaml", magpie_report.config_yaml(planned))
        job = jobs.Job(run, loaded, cases)
        job.analyze()
    judged = kernel_counters.profiled(run, loaded, job, cases, plans)

    info = run.info()
    results = []
    for case, kernel in zip(cases, judged, strict=True):
        words = reproduce.options(kernel_config=kernel_config) or [
            case.kernel.spec.place,
            *reproduce.options(compile_cmd=compile_command, testcase=testcase, type=kernel_type),
        ]
        words += reproduce.options(config=config, environment=environment)
        results.append(reproduce.with_command(kernel, ["analyze", *words], settings, info.device))
    result = AnalyzeResult(kernels=tuple(results), run=info)
    run.publish("analyze_report.json", documents.encode(magpie_report.analyze_report(result)))
    if junit:
        files.write_whole(Path(junit), junit_xml("analyze", result.kernels, {}))
    if run.interrupted:
        raise Interrupted(result)
    return result
