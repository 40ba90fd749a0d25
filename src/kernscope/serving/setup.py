"""What a config's server will be on this machine: its GPUs, port, engine, image and version."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct, structs

from kernscope.formats.benchmark_envs import EXTRA
from kernscope.model.benchmark_config import PORT, BenchmarkConfig
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.words import counted
from kernscope.process import build_cache, children, containers
from kernscope.process.containers import Engine
from kernscope.serving import frameworks, placement, versions
from kernscope.serving.arguments import Arguments
from kernscope.serving.claims import LOOPBACK, Claims
from kernscope.serving.frameworks import FRAMEWORKS, Framework
from kernscope.serving.placement import Placement

WOULD_STOP = "a real run would stop here"

_PIPELINE = ("--pipeline-parallel-size", "-pp", "--pp-size", "--pp")
_DATA = ("--data-parallel-size", "-dp", "--dp-size", "--dp")
_DATA_HERE = ("--data-parallel-size-local", "-dpl")
_MOVED = {"--hf-token": "HF_TOKEN", "--api-key": "VLLM_API_KEY"}


class Setup(Struct, kw_only=True):
    """`framework` is None for a server that is given by its command. `model` is as it is passed."""

    config: BenchmarkConfig
    framework: Framework | None
    model: str
    port: int
    placement: Placement
    engine: Engine
    image: str | None
    version: str | None

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def in_container(self) -> bool:
        return self.config.run_mode == "docker"


def arguments_of(config: BenchmarkConfig) -> Arguments:
    name = EXTRA.get(config.framework, "")
    place = config.envs[name].place if name in config.envs else name
    return Arguments(config.variables.get(name, ""), place)


def without_secret_flags(config: BenchmarkConfig) -> BenchmarkConfig:
    """vLLM reads these from variables too, where other users cannot see them."""
    extra = EXTRA["vllm"]
    if config.framework != "vllm" or not (written := config.envs.get(extra)):
        return config

    def moved(text: str) -> dict[str, str]:
        arguments = Arguments(text, written.place)
        if len(arguments.values("--api-key")) > 1:
            raise UsageError(f"{written.place}: --api-key has several keys; give one, or none")
        own = {name: value for flag, name in _MOVED.items() if (value := arguments.take(flag))}
        return own | {extra: " ".join(arguments.words())}

    envs = {name: structs.replace(written, text=text) for name, text in moved(written.text).items()}
    variables = config.variables | moved(config.variables[extra])
    return structs.replace(config, envs=config.envs | envs, variables=variables)


def hub_home(config: BenchmarkConfig) -> Path:
    named = config.hf_cache or config.variables.get("HF_HOME") or os.environ.get("HF_HOME")
    return Path(named or build_cache.user_cache() / "huggingface").expanduser().absolute()


def as_asked(config: BenchmarkConfig, warnings: list[str]) -> Setup:
    """Nothing is claimed or run yet, so this also describes a server that is already up."""
    _check(config, warnings)
    model = os.path.expanduser(config.model)  # noqa: PTH111 - Path would respell a hub's name
    if config.run_mode == "docker" and os.access(model, os.F_OK):
        model = str(Path(model).absolute())
    return Setup(
        config=config,
        framework=None if config.server_command else FRAMEWORKS[config.framework],
        model=model,
        port=_named_port(config) or PORT,
        placement=placement.survey(config, gpu_count(config)),
        engine=Engine(config.engine or "docker", is_podman=config.engine == "podman"),
        image=config.image,
        version=config.framework_version,
    )


@contextlib.contextmanager
def refusals(warnings: list[str], *, dry: bool) -> Iterator[None]:
    """What would stop a real run is only a warning in a dry one."""
    try:
        yield
    except (MachineError, UsageError) as error:
        if not dry:
            raise
        warnings.append(f"{WOULD_STOP}: {error}")


def prepare(setup: Setup, claims: Claims, warnings: list[str], *, dry: bool) -> None:
    """A dry run pulls no image."""

    def attempt(step: Callable[[], None]) -> bool:
        with refusals(warnings, dry=dry):
            step()
            return True
        return False

    config, askable = setup.config, not setup.in_container
    attempt(lambda: _find_model(setup))
    has_gpus = attempt(lambda: _need_gpus(setup))
    if not has_gpus:
        amd = config.framework == "atom" or "rocm" in (config.image or "")
        setup.placement = Placement("rocm", "gfx942") if amd else Placement("cuda", "sm_90")
        warnings.append(
            f"the commands are for {setup.placement.architecture}; gpu_arch names another"
        )
    if setup.in_container:
        attempt(lambda: _find_image(setup))
        if attempt(lambda: _find_engine(setup)) and setup.image:
            askable = setup.engine.has(setup.image)
            if not (askable or dry):
                setup.engine.pull(setup.image, config.timeout)
                askable = True
    else:
        attempt(lambda: _find_program(setup))
    if config.profile and config.framework != "atom":
        _find_version(setup, askable, warnings)
    attempt(lambda: _claim_port(setup, claims))
    if has_gpus:
        attempt(lambda: _claim_gpus(setup, claims))


def _check(config: BenchmarkConfig, warnings: list[str]) -> None:
    arguments, load = arguments_of(config), config.load
    room = arguments.number("--max-model-len", "--context-length")
    if config.framework in ("vllm", "atom"):
        room = room or config.max_model_len
    if room and load.input_len + load.output_len > room:
        raise UsageError(
            f"ISL {load.input_len} and OSL {load.output_len} do not fit a context of {room} "
            "tokens; raise MAX_MODEL_LEN, or the server's flag for it"
        )
    if quoted := next((word for word in arguments.words() if word[0] in "'\""), None):
        warnings.append(
            f"{arguments.place}: {quoted} reaches the server with its quote, since these arguments "
            "are split at spaces and no shell reads them"
        )
    exposed = config.run_mode != "docker" or config.host_network
    if exposed and arguments.value("--host") not in (None, LOOPBACK, "localhost"):
        warnings.append(f"{arguments.place}: with that --host, other machines can reach the server")


def _named_port(config: BenchmarkConfig) -> int | None:
    """The port that the server is bound to have, if any."""
    flag = frameworks.port_flag(config.framework)
    named = arguments_of(config).number(flag)
    if command := config.server_command:
        text = command.words if isinstance(command.words, str) else " ".join(command.words)
        named = named or Arguments(text, command.place).number(flag)
        if not re.search(r"\{port\}|\$\{?PORT", text):
            return named or config.port or PORT
    return named or config.port or (PORT if config.reuse else None)


def gpu_count(config: BenchmarkConfig) -> int:
    """On this machine. SGLang's data-parallel attention shares the tensor-parallel GPUs."""
    arguments = arguments_of(config)
    count = (arguments.number(*frameworks.TP.split()) or config.tp) * (
        arguments.number(*_PIPELINE) or 1
    )
    if here := arguments.number(*_DATA_HERE):
        return config.gpu_count or count * here
    if not arguments.has("--enable-dp-attention"):
        count *= arguments.number(*_DATA) or 1
    return config.gpu_count or max(count // (arguments.number("--nnodes") or 1), 1)


def _find_model(setup: Setup) -> None:
    is_path = setup.model.startswith(("/", "./", "../"))
    if is_path and setup.framework and not (setup.in_container or os.access(setup.model, os.F_OK)):
        raise UsageError(f"the model {setup.model} is not on this machine; check the path")


def _need_gpus(setup: Setup) -> None:
    config, count = setup.config, gpu_count(setup.config)
    on_cpu_unasked = setup.placement.kind == "cpu" and not config.gpu_arch
    if not (on_cpu_unasked and setup.framework and placement.is_chosen(config)):
        return
    if count > 1 or config.framework == "atom" or (setup.in_container and not setup.image):
        raise MachineError(
            f"the server needs {counted(count, 'GPU')}, and none is visible here; run "
            "`kernscope doctor`, or for a CPU pass --gpu-arch cpu and --run-mode local"
        )


def _find_image(setup: Setup) -> None:
    images, where = setup.framework.images if setup.framework else {}, setup.placement
    setup.image = setup.image or images.get(where.architecture) or images.get(where.kind)
    if not setup.image:
        raise MachineError(
            f"no image of {setup.config.framework} is known for {where.architecture}; name one "
            "with --docker-image, or pass --run-mode local"
        )


def _find_engine(setup: Setup) -> None:
    setup.engine = containers.find_engine(setup.config.engine, "--run-mode local")


def _find_program(setup: Setup) -> None:
    path = children.environment(setup.config.variables)["PATH"]
    if setup.framework and not shutil.which(setup.framework.program, path=path):
        raise MachineError(
            f"{setup.framework.program} is not on PATH; activate its environment, set envs.PATH, "
            "or pass --run-mode docker"
        )


def _find_version(setup: Setup, askable: bool, warnings: list[str]) -> None:
    config = setup.config
    if setup.version or not setup.framework:
        return
    if not setup.in_container:
        env = children.environment(config.variables)
        setup.version = versions.installed(config.framework, setup.framework.program, env)
    elif setup.image:
        asked = askable and versions.in_image(
            config.framework, setup.engine, setup.image, config.engine_arguments
        )
        setup.version = asked if asked and versions.parse(asked) else versions.of_tag(setup.image)
    if not versions.parse(setup.version):
        warnings.append(
            f"the version of {config.framework} is not known, so the profiler's flags are those of "
            "the newest; framework_version names another"
        )


def _claim_port(setup: Setup, claims: Claims) -> None:
    setup.port = claims.port(_named_port(setup.config))


def _claim_gpus(setup: Setup, claims: Claims) -> None:
    config = setup.config
    setup.placement = placement.choose(config, setup.placement, gpu_count(config), claims)
