"""`kernscope.compare_suite`."""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from kernscope.analysis import suite
from kernscope.api import dispatch, naming, options, reproduce
from kernscope.api.arguments import PathLike
from kernscope.api.compare import run_comparison
from kernscope.api.dispatch import Errand
from kernscope.api.orders import Order
from kernscope.api.suite_run import SuiteRun
from kernscope.formats import suite_folder
from kernscope.formats.junit import suite_junit_xml
from kernscope.judge import sources
from kernscope.model.errors import UsageError
from kernscope.model.results import Interrupted
from kernscope.model.settings import Cache
from kernscope.model.suite import SuiteProblem, SuiteResult
from kernscope.model.version import VERSION
from kernscope.process import files

_log = logging.getLogger(__name__)


def compare_suite(
    problems: PathLike,
    candidates: PathLike,
    *,
    resume: bool = True,
    device: str | None = None,
    seed: int | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    allow_tf32: bool | None = None,
    domain: str | tuple[float, float] | None = None,
    sanitize: bool | None = None,
    perf: bool = True,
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
) -> SuiteResult:
    """Compare each KernelBench file in one folder with its candidates in another.

    An unfinished run on the same folders, with the same settings, is continued unless `resume` is
    False. The other arguments are those of `compare`. A problem that cannot be loaded is an
    `error` in the result, and the rest are still judged. With `workers`, and on Ray, problems are
    judged side by side, and only one is timed on a device at once.
    """
    given: dict[str, Any] = {
        "device": device,
        "seed": seed,
        "atol": atol,
        "rtol": rtol,
        "allow_tf32": allow_tf32,
        "domain": domain,
        "sanitize": sanitize,
        "perf": perf,
        "cache": cache,
        "warmup": warmup,
        "iterations": iterations,
        "budget": budget,
        "kernel_filter": kernel_filter,
        "timeout": timeout,
    }
    roots = _folder(problems, "--suite"), _folder(candidates, "--candidates")
    pairs = _pairs(*roots)
    loaded = options.load_config(config)
    loaded.environment = loaded.environment.as_asked(
        environment, workers=workers, image=docker_image, ray_address=ray_address
    )
    settings = options.settings(loaded, **given)
    if junit:
        files.check_writable(Path(junit), "--junit")
    chosen_seed = seed if seed is not None else loaded.settings.get("seed")
    place = loaded.environment.place
    identity = [VERSION, *map(str, roots), chosen_seed, structs.replace(settings, seed=0), place]
    key = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()

    helpers = suite_folder.digest(
        suite_folder.helpers(roots, {path for paths in pairs.values() for path in paths})
    )

    digests = {name: helpers + suite_folder.digest(paths) for name, paths in pairs.items()}
    flags = reproduce.options(
        config=config, environment=environment, docker_image=docker_image, ray_address=ray_address
    )

    def order(name: str) -> Order:
        shown = [reproduce.short_path(str(path)) for path in pairs[name]]
        specs = naming.specs(shown, numbered=True, kind=None, testcase=None)
        own = structs.replace(loaded, kernels=specs, warnings=list(loaded.warnings))
        return Order(config=own, settings=options.settings(own, **given), flags=tuple(flags))

    parent, interrupted = options.output_dir(output_dir, loaded), False
    with SuiteRun(parent, key, digests, resume=resume) as run:
        due = {
            name: Errand(order(name), functools.partial(run.open_workspace, name))
            for name, paths in pairs.items()
            if name not in run.problems and len(paths) > 1
        }
        try:
            with contextlib.closing(dispatch.each(run_comparison, due, run.folder)) as outcomes:
                for name, result in outcomes:
                    run.keep(name, result, [str(p.relative_to(roots[1])) for p in pairs[name][1:]])
        except KeyboardInterrupt:
            interrupted = True
        judged = [run.problems.get(name) or _unjudged(name, paths) for name, paths in pairs.items()]
        outcome = SuiteResult(
            problems=tuple(judged),
            fast_p=suite.fast_p(judged, timed=settings.perf),
            fast_p_by_estimate=suite.fast_p(judged, by_estimate=True, timed=settings.perf),
            geometric_mean=suite.mean_speedup(judged),
            device=run.device,
            workspace=str(run.folder),
            interrupted=interrupted,
            place=place,
        )
        run.publish(outcome)
    if junit:
        files.write_whole(Path(junit), suite_junit_xml(outcome.problems))
    if interrupted:
        raise Interrupted(outcome)
    return outcome


def _folder(given: PathLike, flag: str) -> Path:
    path = Path(given).expanduser()
    if not path.is_dir():
        remedy = "name a folder" if path.exists() else files.missing_file(path)
        raise UsageError(f"{flag}: there is no folder {path}; {remedy}")
    return path.resolve()


def _pairs(problems: Path, candidates: Path) -> dict[str, list[Path]]:
    """By each problem's name, its file and then its candidates'."""
    if problems.is_relative_to(candidates):
        raise UsageError("--candidates holds the problems too; give it a folder of its own")
    found = [
        path
        for path in suite_folder.python_files(problems)
        if not (problems / path).is_relative_to(candidates)
        and sources.may_define(problems / path, "Model")
    ]
    if not found:
        raise UsageError(f"--suite: no file in {problems} defines a class Model")
    pairs = {path: [problems / path] for path in found}
    modelless = {}
    for path in suite_folder.python_files(candidates):
        match suite_folder.owners(path, found):
            case [owner]:
                # A helper module beside the candidates is none itself, unless it has the name.
                if path.stem == owner.stem or sources.may_define(
                    candidates / path, "Model", "ModelNew"
                ):
                    pairs[owner].append(candidates / path)
                else:
                    modelless[owner] = candidates / path
            case [first, second, *_]:
                raise UsageError(
                    f"--candidates: {path} fits both {first} and {second}; "
                    "put it in the same subfolder as its problem"
                )
            case _ if sources.defines(candidates / path, "ModelNew"):
                _log.warning("%s is named after no problem, and is left out", candidates / path)
    for owner, path in modelless.items():  # with no other, it is an answer that came out empty
        pairs[owner] += [path] * (len(pairs[owner]) < 2)
    if all(len(paths) < 2 for paths in pairs.values()):
        name = found[0].with_suffix("")
        raise UsageError(
            f"--candidates: no file in {candidates} is named after a problem; "
            f"for {found[0]}, use {name}.py, {name}_*.py or {name}/*.py"
        )
    return {str(path.with_suffix("")): paths for path, paths in pairs.items()}


def _unjudged(name: str, paths: Sequence[Path]) -> SuiteProblem:
    if len(paths) < 2:
        return SuiteProblem(name=name, verdict="missing", reason="it has no candidate")
    return SuiteProblem(name=name, verdict="pending", reason="the run was interrupted first")
