"""Starting an agent in an image that has never heard of kernscope."""

import json
import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from kernscope.hardware import devices
from kernscope.model.device import Device
from kernscope.model.environment import Environment
from kernscope.model.errors import MachineError
from kernscope.model.settings import NOTICE
from kernscope.process import children, containers
from kernscope.process.containers import Container
from kernscope.remote import kit, lent_python, probe
from kernscope.remote.kit import System
from kernscope.remote.luggage import Luggage, outermost

_log = logging.getLogger(__name__)

_OLDEST_PYTHON = (3, 10)
_PULL_SECONDS, _ASK_SECONDS = 3600, 300
# What Docker and Podman exit with if the image has no such program.
_NOT_FOUND = 127
# The image's user may have no home that can be written.
_CACHE = {"KERNSCOPE_CACHE": f"/tmp/kernscope-cache-{os.getuid()}"}


class Launch(NamedTuple):
    """`cleanup` is run if the agent does not end by itself."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cleanup: Sequence[Sequence[str]] = ()


class Image:
    def __init__(self, environment: Environment, luggage: Luggage, gpu: Device | None) -> None:
        assert environment.image
        self._environment, self._name = environment, environment.image
        self._engine = containers.find_engine(environment.engine, "-e local")
        if not self._engine.has(self._name):
            _log.log(NOTICE, "pulling %s", self._name)
            self._engine.pull(self._name, _PULL_SECONDS)
        # A link is of no use without what it points to.
        self._writable = outermost(_with_targets(luggage.working))
        beside = outermost([*self._writable, *_with_targets(luggage.others)])
        self._readable = [path for path in beside if path not in self._writable]
        _log.info("looking at %s", self._name)
        system = self._python_of("python3", gpu) or self._python_of("python", gpu)
        if system:
            self._kit = kit.made_for(system, system.lacks(kit.CORE))
            self._python = system.executable
        else:
            self._kit = kit.made_for(System.own(), kit.CORE)
            launcher = lent_python.launcher(self._kit)
            self._python = str(launcher)
            self._readable.append(launcher.parents[1])
            if not self._python_of(self._python, gpu):
                raise MachineError(
                    f"{self._name} has no Python 3.10 or later, and this machine's does not run "
                    "in it; use an image that has one"
                )
        self._readable.append(self._kit)

    def launch(self, gpu: Device | None) -> Launch:
        argv = [self._python, *children.booting("remote.agent", is_kit=True), str(self._kit)]
        box = self._container(argv, gpu, "--interactive")
        return Launch(self._engine.command(box), {}, self._engine.removal(box.name))

    def _container(self, argv: Sequence[str], gpu: Device | None, *extra: str) -> Container:
        gpus = [gpu.uuid or str(gpu.index)] if gpu else []
        if devices.is_partitioned():
            gpus = os.environ[devices.VISIBILITY["cuda"]].split(",")[:1]
        return Container(
            name=f"kernscope-judge-{secrets.token_hex(4)}",
            image=self._name,
            argv=argv,
            # AMD's GPUs all come through the same nodes.
            env=_CACHE | (devices.narrowing([gpu]) if gpu and gpu.kind == "rocm" else {}),
            writable=self._writable,
            readable=self._readable,
            host_network=self._environment.host_network,
            kind=gpu.kind if gpu else "cpu",
            gpus=gpus,
            as_caller=True,
            extra=[*extra, *self._environment.engine_arguments],
        )

    def _python_of(self, program: str, gpu: Device | None) -> System | None:
        """The container is started as a job's will be, so that a fault in that shows now."""
        asked = json.dumps(kit.modules_of(kit.CORE))
        box = self._container([program, "-c", Path(probe.__file__).read_text(), asked], gpu)
        done = None
        try:
            done = children.run(self._engine.command(box), timeout=_ASK_SECONDS)
        finally:
            if done is None or done.status is None:
                children.run(self._engine.removal(box.name)[-1], timeout=_ASK_SECONDS)
        for line in done.output.splitlines():
            if line.startswith('{"executable"'):
                system = msgspec.json.decode(line, type=System)
                return system if system.version >= _OLDEST_PYTHON else None
        said = children.telling_line(done.output.partition("\nRun 'docker")[0])
        if done.status in (1, _NOT_FOUND) or "executable file not found" in said:
            _log.debug("%s: %s", program, said)
            return None
        remedy = "check that, and scheduler.container.extra_args"
        if gpu:
            remedy = "to pass a GPU it needs the vendor's container toolkit; or use --device cpu"
        raise MachineError(
            f"{self._engine.program} could not start {self._name}: it "
            f"{children.describe_exit(done.status, _ASK_SECONDS)} ({said}); {remedy}"
        )


def _with_targets(paths: frozenset[Path]) -> set[Path]:
    return {*paths, *(path.resolve() for path in paths)}
