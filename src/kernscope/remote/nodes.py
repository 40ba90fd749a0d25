"""A Ray cluster's nodes, and what to reserve on them for a task."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernscope.model.device import VENDORS, parse_device
from kernscope.model.environment import RayConfig
from kernscope.model.errors import MachineError, UsageError, suggest
from kernscope.model.words import counted

Resources = Mapping[str, float]

_MODEL = "accelerator_type:"
# Ray's own amount for a resource that only says where a task may run.
_A_LITTLE = 0.001


class Node(NamedTuple):
    id: str
    resources: Resources

    def room_for(self, wanted: Resources) -> int:
        """How many such tasks it can run at once."""
        return min(int(self.resources.get(name, 0) / amount) for name, amount in wanted.items())


class Wish(NamedTuple):
    """A task's needs. With no `device`, any one core will do. With no `gpus`, it is beside some."""

    device: str | None = None
    gpus: int = 1


def accelerator_of(nodes: Sequence[Node], device: str) -> str | None:
    """Ray's name for the resource that `--device` asks for. None means the CPU."""
    kind, index = parse_device(device)
    if index:
        raise UsageError(f"--device {device}: on Ray, the cluster chooses; use --device {kind}")
    if kind == "cpu":
        return None
    names = ("GPU", "NPU") if kind is None else ("NPU",) if kind == "npu" else ("GPU",)
    found = next((name for name in names if any(n.resources.get(name) for n in nodes)), None)
    if kind and not found:
        raise MachineError(
            f"--device {device}: no node of the Ray cluster has an {VENDORS[kind]} device; "
            "see `ray status`, or use --device cpu"
        )
    return found


def of_one_model(nodes: Sequence[Node], accelerator: str, asked: str | None) -> dict[str, float]:
    """What keeps tasks on one model of accelerator: the one asked for, or else the commonest."""
    counts: collections.Counter[str] = collections.Counter()
    for node in nodes:
        for name in (name for name in node.resources if name.startswith(_MODEL)):
            counts[name.removeprefix(_MODEL)] += int(node.resources.get(accelerator, 0))
    counts = +counts
    if asked and asked not in counts:
        remedy = suggest(asked, sorted(counts)) if counts else "its nodes name none; leave it out"
        raise MachineError(f"ray_config.accelerator_type: the cluster has no {asked}; {remedy}")
    model = asked or (max(sorted(counts), key=counts.__getitem__) if len(counts) > 1 else None)
    return {_MODEL + model: _A_LITTLE} if model else {}


def reservation(nodes: Sequence[Node], wish: Wish, config: RayConfig) -> dict[str, float]:
    """Whole accelerators with their share of a node's cores, or on a CPU all of a node's cores."""
    wanted: dict[str, float] = {"CPU": 1}
    accelerator = accelerator_of(nodes, wish.device) if wish.device else None
    if accelerator and not wish.gpus:
        largest = max((node.resources for node in nodes), key=lambda own: own.get(accelerator, 0))
        marks = (
            name for prefix in (_MODEL, "node:") for name in largest if name.startswith(prefix)
        )
        return wanted | {next(marks): _A_LITTLE}
    if accelerator:
        wanted |= {accelerator: wish.gpus}
        wanted |= of_one_model(nodes, accelerator, config.accelerator_type)
    fitting = [node.resources for node in nodes if node.room_for(wanted)]
    if not fitting:
        what = counted(wish.gpus, accelerator) if accelerator else "a core for tasks"
        raise MachineError(f"no node of the Ray cluster has {what}; see `ray status`")
    if wish.device:
        shares = (wish.gpus / own[accelerator] if accelerator else 1 for own in fitting)
        cores = min(own["CPU"] * share for own, share in zip(fitting, shares, strict=True))
        most = max(own["CPU"] for own in fitting)
        wanted["CPU"] = min(config.cpus, most) if config.cpus else max(int(cores), 1)
    return wanted
