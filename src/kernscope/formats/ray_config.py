"""Magpie's `ray_config`, which kernel files and benchmark files share."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from kernscope.formats.yaml_tree import Node
from kernscope.model.environment import RayConfig
from kernscope.process import secrecy, variables


def _text(node: Node) -> str | None:
    return variables.expand(node.written()).strip() or None


def _variables(node: Node) -> dict[str, str]:
    entries = node.variables(keep_null=False)
    return {name: variables.expand(value.written()) for name, value in entries.items()}


# Each key, the field that it sets, and how it is read.
_KEYS: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "cluster_address": ("address", lambda node: _text(node) or "auto"),
    "shared_storage_path": ("shared_storage", _text),
    "accelerator_type": ("accelerator_type", _text),
    "entrypoint_num_cpus": ("cpus", lambda node: node.integer(positive=True)),
    "pip_packages": ("pip_packages", lambda node: tuple(filter(None, map(_text, node.items())))),
    "env_vars": ("variables", _variables),
    "multi_node": ("multi_node", Node.flag),
    "num_nodes": ("nodes", lambda node: node.integer(positive=True)),
}
_FOR_SERVERS = ("multi_node", "num_nodes")
# The cluster itself says how many GPUs it has, and kernscope travels with each job.
_IDLE = (
    *("entrypoint_num_gpus", "total_num_gpus", "gpus_per_node", "metadata"),
    *("install_magpie", "magpie_install_path"),
)


def read(
    node: Node, known: RayConfig, warnings: list[str], idle: list[str], *, serving: bool
) -> RayConfig:
    """Laid over `known`. The keys that have no effect are added to `idle`."""
    entries = node.section((*_KEYS, *_IDLE), warnings)
    unused = _IDLE if serving else (*_IDLE, *_FOR_SERVERS)
    idle += [f"ray_config.{key}" for key in entries if key in unused]
    changes = {
        field: parse(entries[key]) for key, (field, parse) in _KEYS.items() if key in entries
    }
    return structs.replace(known, **changes)


def as_written(config: RayConfig) -> dict[str, Any]:
    """The keys that differ from the defaults, without secrets."""
    usual = RayConfig()
    shown = structs.replace(config, variables=secrecy.Secrets().shown(config.variables))
    values = {
        key: (getattr(shown, field), getattr(usual, field)) for key, (field, _) in _KEYS.items()
    }
    return {key: value for key, (value, default) in values.items() if value != default}
