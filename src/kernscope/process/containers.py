"""Command lines for Docker and Podman that give a container no more than it needs."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kernscope.model.device import DeviceKind
from kernscope.model.errors import MachineError, UsageError
from kernscope.process import children

_log = logging.getLogger(__name__)

_ENGINES = ("docker", "podman")
_ASK_SECONDS = 60
# The ranks of a model talk through shared memory, and engines give 64 MB by default.
_SHARED_MEMORY = "16g"
_AMD_NODES = ("/dev/kfd", "/dev/dri")
_ASCEND_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
_ASCEND_DRIVER = ("/usr/local/Ascend/driver", "/usr/local/dcmi", "/etc/ascend_install.info")


class Container(Struct, frozen=True, kw_only=True):
    """Folders are mounted at their own paths. Variables in `inherit` are passed by name alone.

    It has no network unless it is given a `port` or the host's. With no `gpus` it has them all.
    Where the container's root is the caller, only `as_caller` overrides the image's own user.
    """

    name: str
    image: str
    argv: Sequence[str]
    env: Mapping[str, str] = {}
    inherit: Sequence[str] = ()
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    port: int | None = None
    host_network: bool = False
    kind: DeviceKind = "cpu"
    gpus: Sequence[str] = ()
    as_caller: bool = False
    extra: Sequence[str] = ()


class Engine(Struct, frozen=True):
    """In a `rootless` one, the container's root is the caller."""

    program: str
    is_podman: bool = False
    rootless: bool = False

    def command(self, box: Container) -> list[str]:
        words = [self.program, "run", "--rm", "--name", box.name, "--shm-size", _SHARED_MEMORY]
        words += ["--cap-drop", "ALL", "--security-opt", "no-new-privileges"]
        if Path("/sys/fs/selinux/enforce").exists():  # or the mounts would have to be relabelled
            words += ["--security-opt", "label=disable"]
        env = dict(box.env)
        if os.getuid() and not self.rootless:
            # The image has no such user, and torch asks for a name and a home.
            words += ["--user", f"{os.getuid()}:{os.getgid()}"]
            env = {"USER": "kernscope", "HOME": "/tmp", **env}
        elif box.as_caller:
            words += ["--user", "0:0"]
        if box.port and not box.host_network:
            words += ["--publish", f"127.0.0.1:{box.port}:{box.port}"]
        else:
            words += ["--network", "host" if box.host_network else "none"]
        words += self._devices(box)
        for folders, mode in ((box.writable, ""), (box.readable, ":ro")):
            for folder in map(str, folders):
                if ":" in folder:
                    raise UsageError(f"{folder} cannot be mounted, as it holds ':'; use another")
                words += ["--volume", f"{folder}:{folder}{mode}"]
        for variable in (*(f"{name}={value}" for name, value in env.items()), *box.inherit):
            words += ["--env", variable]
        return [*words, *box.extra, "--entrypoint", box.argv[0], box.image, *box.argv[1:]]

    def _devices(self, box: Container) -> Iterator[str]:
        if box.kind == "cuda" and self.is_podman:
            for gpu in box.gpus or ["all"]:
                yield from ("--device", f"nvidia.com/gpu={gpu}")
        elif box.kind == "cuda":
            # Docker reads this as CSV, so the quotes belong to the argument.
            yield from ("--gpus", f'"device={",".join(box.gpus)}"' if box.gpus else "all")
        elif box.kind == "rocm":
            for node in _AMD_NODES:
                yield from ("--device", node)
            nodes = [*Path("/dev").glob("kfd"), *Path("/dev/dri").glob("renderD*")]
            groups = sorted({str(node.stat().st_gid) for node in nodes} - {"0"})
            for group in ["keep-groups"] if self.rootless and self.is_podman else groups:
                yield from ("--group-add", group)
        elif box.kind == "npu":
            own = sorted(Path("/dev").glob("davinci[0-9]*"), key=lambda path: int(path.name[7:]))
            for node in (*(map(str, [own[int(n)] for n in box.gpus] or own)), *_ASCEND_NODES):
                yield from ("--device", node)
            for part in filter(os.path.exists, _ASCEND_DRIVER):
                yield from ("--volume", f"{part}:{part}:ro")

    def removal(self, name: str) -> list[list[str]]:
        return [[self.program, "kill", name], [self.program, "rm", "--force", name]]

    def has(self, image: str) -> bool:
        asked = [self.program, "image", "inspect", image]
        return children.run(asked, timeout=_ASK_SECONDS).status == 0

    def pull(self, image: str, timeout: float) -> None:
        _log.info("pulling %s", image)
        done = children.run([self.program, "pull", image], timeout=timeout)
        if done.status != 0:
            remedy = (
                "check its name" + ", which for Podman begins with its registry" * self.is_podman
            )
            why = children.describe_exit(done.status, timeout)
            raise MachineError(
                f"`{self.program} pull {image}` {why} ({children.telling_line(done.output)}); "
                f"{remedy}"
            )


def find_engine(wanted: str | None, otherwise: str) -> Engine:
    """The first that answers. A `docker` may be Podman under that name."""
    faults = []
    for program in [wanted] if wanted else _ENGINES:
        if not shutil.which(program):
            faults.append(f"{program} is not installed")
            continue
        done = children.run([program, "info"], timeout=_ASK_SECONDS)
        if done.status != 0:
            faults.append(f"{program} does not answer ({children.telling_line(done.output)})")
            continue
        lines = {line.strip() for line in done.output.splitlines()}
        is_podman = any(line.startswith("buildahVersion") for line in lines)
        return Engine(program, is_podman, bool(lines & {"rootless", "rootless: true"}))
    raise MachineError(f"{', and '.join(faults)}; mend that, or pass {otherwise}")
