"""A benchmark as one task of a Ray cluster: server and client run on a node that has the GPUs."""

import logging
import math
import os
from pathlib import Path

from msgspec import Struct, structs

from kernscope.api import benchmark_plan, benchmark_run
from kernscope.formats.benchmark_envs import EXTRA
from kernscope.judge.run import Site
from kernscope.model.benchmark import BenchmarkPlan, BenchmarkResult
from kernscope.model.benchmark_config import BenchmarkConfig
from kernscope.model.environment import Environment
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.settings import NOTICE
from kernscope.model.words import counted
from kernscope.process import variables, workspace
from kernscope.remote import joining, nodes
from kernscope.remote.crew import Task, first
from kernscope.remote.luggage import MOST_BYTES, Luggage, belongs_to_system
from kernscope.remote.nodes import Node, Wish
from kernscope.serving import launches, placement, setup
from kernscope.serving.session import Session

_log = logging.getLogger(__name__)


class Order(Struct, frozen=True):
    config: BenchmarkConfig
    warnings: list[str]


def plan(config: BenchmarkConfig, parent: Path, warnings: list[str]) -> BenchmarkPlan:
    """No cluster is asked, so what this machine lacks is of no account."""
    count = setup.gpu_count(config)
    where = f"a node with {counted(count, 'free GPU')}, if the cluster has GPUs"
    if config.ray.multi_node:
        config = _across(config, config.ray.nodes or 2)
        where = "a node with GPUs, from which the server reserves its own"
    with Session(config, warnings) as session:
        session.check(dry=True)
        kept = [warning for warning in warnings if not warning.startswith(setup.WOULD_STOP)]
        made = benchmark_plan.plan(session, parent, kept)
    first = f"Join the Ray cluster at '{config.ray.address}', and go to {where}."
    return structs.replace(made, steps=(first, *made.steps, "Bring the workspace back."))


def benchmark(config: BenchmarkConfig, parent: Path, warnings: list[str]) -> BenchmarkResult:
    config = _with_whole_paths(config)
    files = sorted(Luggage.of(others=_files(config)).others)
    env: dict[str, str | None] = {n: os.environ[n] for n in launches.PASSED_IN if n in os.environ}
    with joining.cluster(Environment(name="ray", ray=config.ray)) as cluster:
        config, wish = _fitted(config, cluster.nodes())
        if not wish.gpus:
            env |= dict.fromkeys(placement.VISIBILITY)
        cluster.need(wish, ["isal", "httptools", "tokenizers"], unless_seen=files)
        luggage = _luggage(config, [file for file in files if file not in cluster.seen])
        with workspace.opened(parent, f"benchmark_{config.framework}") as folder:
            _log.log(NOTICE, "running on Ray; the results come to %s", folder.path)
            task = Task(
                job=run_benchmark,
                order=Order(config, warnings),
                label="the benchmark",
                luggage=luggage,
                env=env,
                workspace=lambda: folder,
            )
            outcomes = cluster.run([task])
            return first(outcomes)


def run_benchmark(order: Order, site: Site) -> BenchmarkResult:
    with Session(order.config, order.warnings) as session:
        session.check(dry=False)
        if site.turn:
            site.turn.take(host=not session.gpus and not order.config.ray.multi_node)
        return benchmark_run.Run(session, site.workspace, order.warnings, site.place).perform()


def _fitted(config: BenchmarkConfig, known: list[Node]) -> tuple[BenchmarkConfig, Wish]:
    """A server that spans nodes reserves its own GPUs, so its task must hold none."""
    accelerator = nodes.accelerator_of(known, "auto")
    if not accelerator or (config.gpu_arch or "").lower() == "cpu":
        return config, Wish("cpu")
    count = setup.gpu_count(config)
    sizes = [int(node.resources.get(accelerator, 0)) for node in known]
    if count > sum(sizes):
        raise MachineError(f"the server needs {count} GPUs, and the Ray cluster has {sum(sizes)}")
    spans = config.ray.multi_node or launches.spans_nodes(setup.arguments_of(config))
    if count <= max(sizes) and not spans:
        return config, Wish("auto", count)
    return _across(config, config.ray.nodes or math.ceil(count / max(sizes))), Wish("auto", 0)


def _across(config: BenchmarkConfig, node_count: int) -> BenchmarkConfig:
    config = structs.replace(
        config, select_gpus=False, ray=structs.replace(config.ray, multi_node=True)
    )
    if config.server_command:
        return config
    arguments = setup.arguments_of(config)
    if config.framework == "vllm":
        arguments.default("--distributed-executor-backend", "ray")
    elif config.framework == "sglang":
        arguments.default("--use-ray")
        arguments.default("--nnodes", node_count)
    else:
        raise UsageError(f"{config.framework} cannot span Ray's nodes; lower TP to fit one")
    name, text = EXTRA[config.framework], " ".join(arguments.words())
    return structs.replace(config, variables=config.variables | {name: text})


def _with_whole_paths(config: BenchmarkConfig) -> BenchmarkConfig:
    """Weights never travel, so a node must have a model's folder where this machine does."""

    def whole(text: str) -> str:
        path = Path(text).expanduser()
        return str(path.absolute()) if text and os.access(path, os.F_OK) else text

    shared = config.ray.shared_storage
    cache = config.hf_cache and str(Path(config.hf_cache).expanduser().absolute())
    return structs.replace(
        config,
        model=whole(config.model),
        tokenizer=config.tokenizer and whole(config.tokenizer),
        peaks=config.peaks and whole(config.peaks),
        hf_cache=cache or (shared and str(Path(shared, "hf_cache"))),
        kernel_source_repos=tuple(map(whole, config.kernel_source_repos)),
    )


def _luggage(config: BenchmarkConfig, files: list[Path]) -> Luggage:
    """A script may import its neighbours, among which the weights may lie."""
    folders = [file.parent for file in files if file.suffix in (".py", ".sh")]
    weights = [Path(text) for text in (config.model, config.hf_cache) if text]
    weights += (file for file in files if file.stat().st_size > MOST_BYTES)
    staying = frozenset(filter(Path.is_absolute, weights))
    return structs.replace(Luggage.of(others=[*files, *folders]), staying=staying)


def _files(config: BenchmarkConfig) -> list[Path]:
    """A server's script, a tokenizer's file and a file of peaks."""
    words = [config.tokenizer, config.peaks]
    if config.server_command:
        known = {**config.variables, "PORT": "", "TP": "", "MODEL": "", "PRECISION": ""}
        words += variables.command(config.server_command, known).argv
    paths = [Path(word).absolute() for word in words if word and os.path.isfile(word)]  # noqa: PTH113
    return [path for path in paths if not belongs_to_system(path) and str(path) != config.model]
