"""`kernscope.compare`."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from kernscope.analysis import ranking
from kernscope.api import compare_folder, dispatch, kernel_counters, naming, options, reproduce
from kernscope.api.arguments import PathLike
from kernscope.api.diff import fraction
from kernscope.api.naming import KernelLike
from kernscope.api.options import CommandLike
from kernscope.api.orders import Order
from kernscope.formats import documents, magpie_report
from kernscope.formats.junit import junit_xml
from kernscope.judge import jobs, prepare
from kernscope.judge.case import Case
from kernscope.judge.run import Run, Site
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, MadeInputs, SavedInputs
from kernscope.model.kernels import Kernel
from kernscope.model.results import CompareResult, Comparison, Interrupted, ShapeCase
from kernscope.model.settings import Cache
from kernscope.process import files, workspace
from kernscope.process.workspace import Workspace


def compare(
    *kernels: KernelLike | Sequence[KernelLike],
    kernel_config: PathLike | None = None,
    inputs: object = None,
    baseline: int = 0,
    testcase: CommandLike | None = None,
    kernel_type: str | None = None,
    device: str | None = None,
    seed: int | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    allow_tf32: bool | None = None,
    domain: str | tuple[float, float] | None = None,
    sanitize: bool | None = None,
    perf: bool = True,
    counters: bool | None = None,
    cache: Cache | None = None,
    warmup: int | None = None,
    iterations: int | None = None,
    budget: float | None = None,
    kernel_filter: str | None = None,
    timeout: float | None = None,
    fail_above: float | None = None,
    junit: PathLike | None = None,
    output_dir: PathLike | None = None,
    config: PathLike | None = None,
    environment: str | None = None,
    workers: int | None = None,
    docker_image: str | None = None,
    ray_address: str | None = None,
) -> CompareResult:
    """Check kernels against a baseline, time the correct ones, and rank them.

    A kernel is a KernelBench file, a function that another process can import, or its name as
    "module:function" or "file.py:function". A folder that `extract` wrote stands for its problem
    and its candidates. `inputs` is such a function, which returns the arguments, or the arguments
    themselves. `fail_above` is a fraction: 0.05 for 5 %. The other arguments are the flags of
    `kernscope compare`; None leaves one to the config or its default.

    Programs on an accelerator are also profiled, unless `counters` is False. Functions are if it
    is True, or if the config says which counters it wants.

    `environment` is "local", "container" or "ray". All the kernels run on one device, wherever that
    is. `workers` programs are compiled and tested at once.

    A kernel's failure is its verdict. Bad input raises UsageError, and a missing device,
    compiler or package raises MachineError.
    """
    given = naming.flatten(kernels)
    given = given if kernel_config else compare_folder.expanded(given)
    specs = (
        []
        if kernel_config
        else naming.specs(given, numbered=True, kind=kernel_type, testcase=testcase)
    )
    loaded = options.load_config(config, kernel_config, specs)
    loaded.environment = loaded.environment.as_asked(
        environment, workers=workers, image=docker_image, ray_address=ray_address
    )
    options.warn_if_unused(loaded, kernel_config, given, testcase, kernel_type)
    settings = options.settings(
        loaded,
        device=device,
        seed=seed,
        atol=atol,
        rtol=rtol,
        allow_tf32=allow_tf32,
        domain=domain,
        sanitize=sanitize,
        perf=perf,
        cache=cache,
        warmup=warmup,
        iterations=iterations,
        budget=budget,
        kernel_filter=kernel_filter,
        timeout=timeout,
    )
    fail_above = None if fail_above is None else fraction(fail_above)
    _check(len(loaded.kernels), baseline, fail_above, settings.perf)
    if junit:
        files.check_writable(Path(junit), "--junit")
    flags = reproduce.options(
        config=config,
        environment=environment,
        docker_image=docker_image,
        ray_address=ray_address,
        testcase=None if kernel_config else testcase,
        type=None if kernel_config else kernel_type,
    )
    asked = bool(counters or loaded.backend or loaded.profilers or any(loaded.weights.values()))
    plans = None if counters is False else kernel_counters.plans(loaded, timeout, functions=asked)
    with workspace.opened(options.output_dir(output_dir, loaded), "compare") as folder:
        order = Order(
            config=loaded,
            settings=settings,
            flags=tuple(flags),
            kernel_config=os.fspath(kernel_config) if kernel_config else None,
            plans=plans,
            inputs=None if inputs is None else naming.inputs_from(inputs, folder.folder),
            baseline=baseline,
            fail_above=fail_above,
        )
        result = dispatch.one(run_comparison, order, folder)
    publish(result, folder)
    if junit:
        files.write_whole(Path(junit), junit_xml("compare", result.kernels, result.regressions))
    if result.run.interrupted:
        raise Interrupted(result)
    return result


def publish(result: CompareResult, folder: Workspace) -> None:
    folder.publish("compare_report.json", documents.encode(magpie_report.compare_report(result)))


def run_comparison(order: Order, site: Site) -> CompareResult:
    loaded, settings, baseline, inputs = order.config, order.settings, order.baseline, order.inputs
    planned = jobs.plan_compare(prepare.prepare(loaded), baseline, has_inputs=inputs is not None)
    extracted = compare_folder.Extracted.among(planned, baseline)
    run = Run(site, settings, loaded.warnings)
    if inputs is not None and not planned[0].target:
        run.warn("--inputs has no effect on programs, which are judged by their testcases")
    for warning in extracted.warnings(inputs, settings) if extracted else ():
        run.warn(warning)
    cases = run.cases(planned)
    needed = {0, baseline}
    source: Inputs | None = None
    shapes: dict[str, list[Case]] = {}
    job = None
    with run.working():
        files.write_whole(run.folder / "config.yaml", magpie_report.config_yaml(planned))
        if planned[0].target and inputs is not None:
            source = jobs.with_init(inputs, planned)
        elif planned[0].target:
            source, owner = jobs.inputs_of([planned[baseline], *planned])
            needed.add(planned.index(owner))
        job = jobs.Job(run, loaded, cases)
        shapes = job.shapes
        job.compare(baseline, source)
    judged = kernel_counters.profiled(run, loaded, job, cases, order.plans)
    weighted = kernel_counters.weighted_scores(run, loaded, judged, order.plans)

    info, flags = run.info(), list(order.flags)
    if source and inputs is not None:
        flags = ["--inputs", _name_of(source), *flags]
    results = []
    for index, kernel in enumerate(judged):
        words = _selection(planned, sorted({*needed, index}), baseline, order.kernel_config)
        results.append(
            reproduce.with_command(kernel, ["compare", *words, *flags], settings, info.device)
        )
    comparison = ranking.rank(results, baseline, loaded.basis)
    extra = []
    for label, there in shapes.items():
        ranked = ranking.rank([case.result() for case in there], baseline, loaded.basis)
        extra.append(ShapeCase(**structs.asdict(ranked), shape=label))
    comparison = ranking.with_caveats(comparison, extra)
    if loaded.first_correct_wins:
        comparison = _first_correct(comparison)
    gate = order.fail_above
    return CompareResult(
        **structs.asdict(comparison),
        run=info,
        fail_above=gate,
        regressions={} if gate is None else ranking.regressions(comparison, gate, extra),
        shapes=tuple(extra),
        weighted_scores=weighted,
        projection=extracted.projection(comparison, info, inputs) if extracted else None,
    )


def _check(count: int, baseline: int, fail_above: float | None, perf: bool) -> None:
    if count < 2:
        raise UsageError(
            f"compare needs at least 2 kernels and got {count}; give a baseline and a candidate, "
            "or use `kernscope analyze` for one"
        )
    if not 0 <= baseline < count:
        raise UsageError(f"--baseline {baseline}: the kernels are numbered 0 to {count - 1}")
    if fail_above is not None and not perf:
        raise UsageError("--fail-above needs times; leave out --no-perf and performance.enabled")


def _selection(
    kernels: Sequence[Kernel], kept: list[int], baseline: int, kernel_config: PathLike | None
) -> list[str]:
    """The arguments that choose these kernels, and the same baseline among them."""
    if kernel_config:
        return reproduce.options(kernel_config=kernel_config, baseline=baseline or None)
    kept = kept if len(kept) > 1 else [0, 1]
    names = [kernels[index].spec.place for index in kept]
    return names + reproduce.options(baseline=kept.index(baseline) or None)


def _name_of(inputs: Inputs) -> str:
    if isinstance(inputs, SavedInputs):
        return reproduce.short_path(inputs.file)
    assert isinstance(inputs, MadeInputs)
    return inputs.get_inputs.place


def _first_correct(comparison: Comparison) -> Comparison:
    for index, kernel in enumerate(comparison.kernels):
        if kernel.verdict == "correct":
            conclusion = f"Winner: {kernel.id}, the first correct kernel (by winner_strategy)."
            return structs.replace(comparison, winner=index, conclusion=conclusion)
    return comparison
