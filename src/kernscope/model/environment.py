"""Where jobs are to run, and where one did."""

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct, structs

from kernscope.model.errors import UsageError, suggest

EnvironmentName = Literal["local", "container", "ray"]
EngineName = Literal["docker", "podman"]

# Where traces can be read.
READING: tuple[EnvironmentName, ...] = ("local", "ray")


class RayConfig(Struct, frozen=True, kw_only=True):
    """What lies under `shared_storage` is taken to be on every node, and does not travel."""

    address: str = "auto"
    shared_storage: str | None = None
    accelerator_type: str | None = None
    cpus: int | None = None
    multi_node: bool = False
    nodes: int | None = None
    pip_packages: tuple[str, ...] = ()
    variables: dict[str, str] = {}


class Environment(Struct, frozen=True, kw_only=True):
    """Without `workers` there is one, or on Ray one for each device. `gpus` are those to use."""

    name: EnvironmentName = "local"
    workers: int | None = None
    gpus: tuple[int, ...] = ()
    image: str | None = None
    engine: EngineName | None = None
    host_network: bool = False
    engine_arguments: tuple[str, ...] = ()
    ray: RayConfig = RayConfig()

    def as_asked(
        self,
        name: str | None,
        *,
        workers: int | None = None,
        image: str | None = None,
        ray_address: str | None = None,
        among: Sequence[EnvironmentName] = get_args(EnvironmentName),
    ) -> "Environment":
        """With flags laid over it. An image or an address implies its environment."""
        implied: dict[str, EnvironmentName] = {"--docker-image": "container"} if image else {}
        implied |= {"--ray-address": "ray"} if ray_address else {}
        wanted = name.lower() if name else next(iter(implied.values()), self.name)
        chosen = next((each for each in among if each == wanted), None)
        if chosen is None:
            raise UsageError(
                f"--environment: '{wanted}' is not one for this; {suggest(wanted, among)}"
            )
        for flag in (flag for flag, its in implied.items() if its != chosen):
            raise UsageError(
                f"{flag} is for -e {implied[flag]}, not {chosen}; leave out one of them"
            )
        if workers is not None and workers < 1:
            raise UsageError(f"--workers is {workers}; give 1 or more")
        if chosen == "container" and not (image or self.image):
            raise UsageError("a container needs an image; pass --docker-image, as in ubuntu:24.04")
        return structs.replace(
            self,
            name=chosen,
            workers=workers or self.workers,
            image=image or self.image,
            ray=structs.replace(self.ray, address=ray_address or self.ray.address),
        )

    @property
    def is_parallel(self) -> bool:
        return self.workers > 1 if self.workers else self.name == "ray"

    @property
    def place(self) -> "Place | None":
        if self.name == "local":
            return None
        return Place(environment=self.name, image=self.image if self.name == "container" else None)


class Place(Struct, frozen=True, kw_only=True):
    """Where a job ran, if not on the caller's own system: in an `image`, or on a Ray `node`."""

    environment: Literal["container", "ray"]
    image: str | None = None
    node: str | None = None

    def __str__(self) -> str:
        if self.environment == "container":
            return f"in a container of {self.image}"
        return f"on the Ray node {self.node}" if self.node else "on a Ray cluster"
