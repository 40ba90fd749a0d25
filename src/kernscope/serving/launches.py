"""The exact command and environment of a server."""

import os
import re
import secrets
from pathlib import Path

from msgspec import Struct

from kernscope.formats import benchmark_envs
from kernscope.model.benchmark import ServerLaunch
from kernscope.model.errors import UsageError
from kernscope.process import children, secrecy, variables
from kernscope.process.containers import Container
from kernscope.serving import frameworks, placement, versions
from kernscope.serving.arguments import Arguments
from kernscope.serving.claims import LOOPBACK
from kernscope.serving.setup import Setup, arguments_of, hub_home

_PLACEHOLDER = re.compile(r"\{(model|host|port|tp|trace_dir)\}")
_QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Without these, the ranks listen for one another on every interface.
_ONE_MACHINE = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_BACKENDS = (("--distributed-executor-backend",), ("--data-parallel-backend", "-dpb"))
_OWN_ADDRESS = {"vllm": "VLLM_HOST_IP", "sglang": "SGLANG_HOST_IP"}
PASSED_IN = ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_ENDPOINT", "VLLM_API_KEY")


class Launch(Struct, frozen=True):
    """`env` is all that the process gets, and `cleanup` removes its container."""

    shown: ServerLaunch
    env: dict[str, str]
    cleanup: list[list[str]]


def launch(setup: Setup, phase: str, trace_dir: Path, *, profiled: bool) -> Launch:
    config, hiding = setup.config, secrecy.Secrets(os.environ, setup.config.variables)
    # A container's own network is reached only through the port that is published on loopback.
    host = "0.0.0.0" if setup.in_container and not config.host_network else LOOPBACK
    argv, env = _server(setup, host, trace_dir, profiled, eager=phase == "eager")
    if placement.is_chosen(config) or setup.in_container:
        env |= setup.placement.variables(in_container=setup.in_container)
    if config.hf_cache or setup.in_container:
        env["HF_HOME"] = str(hub_home(config))
    if setup.in_container:
        box = _container(setup, argv, env, [trace_dir] * profiled, hiding)
        argv, cleanup = setup.engine.command(box), setup.engine.removal(box.name)
        env = {name: env.get(name) or os.environ.get(name, "") for name in box.inherit}
    else:
        cleanup = []
    if secret := hiding.first_in(" ".join(argv)):
        raise UsageError(
            f"{secret} would stand on the server's command line, where every user can read it; "
            "pass a secret in a variable alone, and unset a variable that only looks like one"
        )
    shown = ServerLaunch(phase=phase, command=tuple(argv), env=hiding.shown(env))
    return Launch(shown, children.environment(env), cleanup)


def identity(setup: Setup) -> dict[str, str]:
    """What must be the same for a server to be reused."""
    config = setup.config
    argv, _ = _server(setup, LOOPBACK, Path("torch_trace"), profiled=False, eager=False)
    left_out = (*benchmark_envs.LOAD, *benchmark_envs.EXTRA.values(), "TP", "PORT")
    own = {name: value for name, value in config.variables.items() if name not in left_out}
    return {
        "the command": " ".join(argv),
        "run_mode": config.run_mode,
        "precision": config.precision or "",
        **({"docker_image": config.image} if config.image and setup.in_container else {}),
        **secrecy.Secrets(os.environ, config.variables).shown(own),
    }


def _server(
    setup: Setup, host: str, trace_dir: Path, profiled: bool, *, eager: bool
) -> tuple[list[str], dict[str, str]]:
    config, arguments = setup.config, arguments_of(setup.config)
    head: list[str] = []
    usual = dict(_QUIET)
    if setup.framework:
        wish = frameworks.Wish(
            config=config,
            model=setup.model,
            host=host,
            port=setup.port,
            kind=setup.placement.kind,
            version=versions.parse(setup.version) or frameworks.NEWEST,
            trace_dir=trace_dir if profiled else None,
            eager=eager,
        )
        head, own = setup.framework.command(wish, arguments)
        usual |= own
        if not spans_nodes(arguments):
            address = _OWN_ADDRESS.get(config.framework)
            usual |= _ONE_MACHINE | ({address: LOOPBACK} if address else {})
    # The traces' folder is ours to choose. For the rest, what the user has set stands.
    folders = {name: value for name, value in usual.items() if name.endswith("_PROFILER_DIR")}
    env = usual if setup.in_container else {n: os.environ.get(n, v) for n, v in usual.items()}
    env |= {"MODEL": setup.model} | ({"PRECISION": config.precision} if config.precision else {})
    env |= config.variables | folders
    env.pop(benchmark_envs.EXTRA.get(config.framework, ""), None)
    if config.server_command:
        env |= {"TP": str(config.tp), "PORT": str(setup.port)}
        fills = {"model": setup.model, "host": host, "trace_dir": str(trace_dir)}
        fills |= {"port": env["PORT"], "tp": env["TP"]}
        words = variables.command(config.server_command, env).argv
        head = [_PLACEHOLDER.sub(lambda match: fills[match[1]], word) for word in words]
    return [*head, *arguments.words()], env


def spans_nodes(arguments: Arguments) -> bool:
    return (
        (arguments.number("--nnodes") or 1) > 1
        or arguments.has("--data-parallel-address", "-dpa", "--use-ray")
        or any(arguments.value(*flags) == "ray" for flags in _BACKENDS)
    )


def _container(
    setup: Setup, argv: list[str], env: dict[str, str], traces: list[Path], hiding: secrecy.Secrets
) -> Container:
    config, where, home = setup.config, setup.placement, hub_home(setup.config)
    unseen = [name for name, value in hiding.shown(env).items() if value != env[name]]
    inherited = [name for name in PASSED_IN if name in os.environ and name not in env]
    # NVIDIA's runtime shows only the GPUs that it is given, and numbers them from 0.
    narrowed = "CUDA_VISIBLE_DEVICES" if where.kind == "cuda" else ""
    listed = env.get(narrowed) or os.environ.get(narrowed, "")
    gpus = [gpu.uuid or str(gpu.index) for gpu in where.gpus]
    model = Path(setup.model)
    # A snapshot in a hub's cache is made of links to files two folders up.
    model = model.parents[1] if model.parent.name == "snapshots" else model
    mounted = model.is_absolute() and model.exists() and not model.is_relative_to(home)
    return Container(
        name=f"kernscope-{config.framework}-{secrets.token_hex(4)}",
        image=setup.image or "IMAGE",
        argv=argv,
        env={name: value for name, value in env.items() if name not in (*unseen, narrowed)},
        inherit=[*unseen, *inherited],
        writable=[home, *traces],
        readable=[model] * mounted,
        port=setup.port,
        host_network=config.host_network,
        kind=where.kind,
        gpus=gpus if placement.is_chosen(config) else listed.replace(",", " ").split(),
        extra=config.engine_arguments,
    )
