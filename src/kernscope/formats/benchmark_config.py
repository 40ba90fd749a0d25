"""Magpie's benchmark YAML. Flags are laid over it, and read like the keys that they stand for."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec
import yaml
from msgspec import structs

from kernscope.formats import benchmark_envs, ray_config, yaml_tree
from kernscope.formats.benchmark_envs import above_zero, count, numbers
from kernscope.formats.yaml_tree import Node
from kernscope.model.benchmark_config import (
    STAGE_NAMES,
    BenchmarkConfig,
    Endpoint,
    Framework,
    RunMode,
)
from kernscope.model.environment import EngineName, RayConfig
from kernscope.model.errors import UsageError
from kernscope.model.kernels import WrittenCommand
from kernscope.process import secrecy, variables

_TORCH, _TABLES = "profiler.torch_profiler", "profiler.tracelens"
_ALIASES = {"mixed": "prefilldecode", "classic": "pytorch"}
# Magpie's, for a config with no `envs`. One that has some and no ratio gets exact lengths.
RANGE_RATIO = 0.5


def _text(node: Node) -> str | None:
    written = node.written()
    return variables.expand(written, keep_bare=True).strip() or None


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(filter(None, map(_text, node.items())))


def _choice(*words: str) -> Callable[[Node], str]:
    known = [*words, *(alias for alias, word in _ALIASES.items() if word in words)]
    return lambda node: _ALIASES.get(word := node.one_of(*known), word)


def _stages(node: Node) -> tuple[str, ...]:
    words = [word for item in node.items() for word in item.text().replace(",", " ").split()]
    read = _choice("all", *STAGE_NAMES)
    chosen = {read(yaml_tree.given(word, node.place, node.key)) for word in words}
    return tuple(stage for stage in STAGE_NAMES if chosen & {stage, "all"} or not chosen)


# Each key, the field that it sets, and how it is read.
_KEYS: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "framework": ("framework", _choice(*get_args(Framework))),
    "framework_version": ("framework_version", _text),
    "model": ("model", _text),
    "precision": ("precision", _text),
    "run_mode": ("run_mode", _choice(*get_args(RunMode))),
    "timeout_seconds": ("timeout", above_zero),
    "server_command": ("server_command", Node.command),
    "trust_remote_code": ("trust_remote_code", Node.flag),
    "docker_image": ("image", _text),
    "gpu_arch": ("gpu_arch", _text),
    "runner_type": ("runner_type", _text),
    "hf_cache_path": ("hf_cache", _text),
    "client.endpoint": ("endpoint", _choice(*get_args(Endpoint))),
    "client.tokenizer": ("tokenizer", _text),
    "client.ignore_eos": ("ignore_eos", Node.flag),
    "client.stall_seconds": ("stall_seconds", above_zero),
    "container.engine": ("engine", _choice(*get_args(EngineName))),
    "container.host_network": ("host_network", Node.flag),
    "container.extra_args": ("engine_arguments", lambda n: tuple(" ".join(_texts(n)).split())),
    "gpu_selection.auto": ("select_gpus", Node.flag),
    "gpu_selection.min_free_memory_gb": ("min_free_gb", Node.number),
    "gpu_selection.count": ("gpu_count", count),
    "gpu_selection.candidates": ("gpu_candidates", lambda node: numbers(node, Node.integer)),
    "server_lifecycle.enabled": ("reuse", Node.flag),
    "server_lifecycle.cleanup": ("cleanup", Node.flag),
    "server_lifecycle.force_reuse": ("force_reuse", Node.flag),
    "server_lifecycle.pid_dir": ("pid_dir", _text),
    "server_lifecycle.server_ready_timeout_s": ("ready_timeout", above_zero),
    "profiler.gpu_monitor.enabled": ("monitor", Node.flag),
    "profiler.gpu_monitor.interval_sec": ("monitor_interval", above_zero),
    "profiler.gpu_monitor.device_id": ("monitor_device", Node.integer),
    f"{_TORCH}.enabled": ("profile", Node.flag),
    f"{_TORCH}.num_steps": ("profile_steps", count),
    f"{_TORCH}.stop_timeout_seconds": ("stop_timeout", above_zero),
    f"{_TORCH}.eager_phase": ("eager_phase", Node.flag),
    f"{_TORCH}.trace_dir": ("remote_trace_dir", _text),
    f"{_TABLES}.enabled": ("tables", Node.flag),
    f"{_TABLES}.analysis_mode": ("analysis_mode", _choice("inference", "pytorch")),
    f"{_TABLES}.analysis_stages": ("stages", _stages),
    f"{_TABLES}.perf_report_enabled": ("rank_tables", Node.flag),
    f"{_TABLES}.multi_rank_report_enabled": ("collective_tables", Node.flag),
    f"{_TABLES}.gpu_arch_config": ("peaks", _text),
    "gap_analysis.enabled": ("gaps", Node.flag),
    "gap_analysis.trace_start_pct": ("gap_start_pct", Node.number),
    "gap_analysis.trace_end_pct": ("gap_end_pct", Node.number),
    "gap_analysis.top_k": ("gap_top_k", count),
    "gap_analysis.min_duration_us": ("gap_min_duration_us", Node.number),
    "gap_analysis.categories": ("gap_categories", _texts),
    "gap_analysis.ignore_categories": ("gap_ignored", _texts),
    "gap_analysis.find_kernel_sources": ("find_kernel_sources", Node.flag),
    "gap_analysis.kernel_source_repos": ("kernel_source_repos", _texts),
}
_OTHER_NAMES = {f"{_TABLES}.num_steps": f"{_TORCH}.num_steps"}
# Keys that change nothing here, each with any value that says what happens anyway.
_IDLE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("benchmark_script", "inferencex_path", "image_config"), ()),
    **dict.fromkeys(("agentx", "run_kind", "run_cmd", "sweep_matrix"), ()),
    "profiler.system_profiler.enabled": ("false",),
    "profiler.system_profiler.profile_args": (),
    f"{_TABLES}.export_format": ("csv",),
    f"{_TABLES}.export_csv": ("true",),
    f"{_TABLES}.export_excel": ("false",),
    f"{_TABLES}.auto_patch_runtime": ("false",),
    f"{_TABLES}.restore_patches": (),
    f"{_TABLES}.cli_timeout_seconds": (),
    f"{_TABLES}.tracelens_repo_path": (),
    f"{_TABLES}.extension_wheel_path": (),
    "gap_analysis.auto_clone_repos": ("false",),
    "gap_analysis.repos_base_dir": (),
}
_LEAVES = (*_KEYS, *_OTHER_NAMES, *_IDLE, "envs", "ray_config")


def read(
    path: Path | None, flags: Mapping[str, tuple[str, object]], warnings: list[str]
) -> BenchmarkConfig:
    """`flags` has, for a key such as `envs.CONC`, a flag's name and its value."""
    nodes = _file(path, warnings) if path else {}
    envs = nodes["envs"].variables(keep_null=False) if "envs" in nodes else {}
    envs = {name.upper(): node for name, node in envs.items()}
    envs = envs or {"RANDOM_RANGE_RATIO": yaml_tree.given(RANGE_RATIO, "the default", "")}
    for key, (flag, value) in flags.items():
        holder = envs if key.startswith("envs.") else nodes
        holder[key.removeprefix("envs.")] = yaml_tree.given(value, flag, "its value")
    nodes = {_OTHER_NAMES.get(key, key): node for key, node in nodes.items()}
    values = {field: parse(nodes[key]) for key, (field, parse) in _KEYS.items() if key in nodes}
    values = {field: value for field, value in values.items() if value is not None}
    values |= benchmark_envs.read(envs, warnings)
    if "server_command" in values or "url" in values:
        values.setdefault("framework", "custom")
        values.setdefault("run_mode", "docker" if "image" in values else "local")
    idle: list[str] = []
    if "ray_config" in nodes:
        values["ray"] = ray_config.read(
            nodes["ray_config"], RayConfig(), warnings, idle, serving=True
        )
    if address := nodes.get("ray_config.cluster_address"):
        values["ray"] = structs.replace(values.get("ray", RayConfig()), address=address.text())
    config = BenchmarkConfig(**values)
    if config.run_mode != "ray" or config.url:
        idle = ["ray_config"] * ("ray" in values)
    config = structs.replace(config, profile=_profiles(config, values, bool(path), warnings))
    _check(config, path)
    idle += [key for key, node in nodes.items() if key in _IDLE and _asks_more(node, _IDLE[key])]
    idle += _without_effect(config, values) + benchmark_envs.without_effect(config)
    named = [flags[key][0] if key in flags else key for key in idle]
    if named:
        warnings.append(f"these have no effect here: {', '.join(named)}")
    return config


def _file(path: Path, warnings: list[str]) -> dict[str, Node]:
    """A workspace's config.yaml has no `benchmark:` around its keys."""
    root = yaml_tree.load(path)
    top = root.entries() if root else {}
    if root and not top.keys() & {"framework", "model", "envs"}:
        root = root.section(["benchmark"], warnings).get("benchmark")
    elif "benchmark" in top:
        stray = next(node for name, node in top.items() if name != "benchmark")
        raise UsageError(f"{stray.place}: {stray.key} is outside `benchmark:`; indent it")
    if root is None:
        raise UsageError(f"{path} describes no benchmark; put its keys under `benchmark:`")
    return _flat(root, "", warnings)


def _flat(node: Node, prefix: str, warnings: list[str]) -> dict[str, Node]:
    below = [key.removeprefix(prefix) for key in _LEAVES if key.startswith(prefix)]
    found: dict[str, Node] = {}
    for name, child in node.section({key.split(".")[0] for key in below}, warnings).items():
        found |= (
            {prefix + name: child} if name in below else _flat(child, f"{prefix}{name}.", warnings)
        )
    if prefix == "gap_analysis.":  # there a null list switches its filter off
        for name in {"categories", "ignore_categories"} & node.entries(keep_null=True).keys():
            found.setdefault(prefix + name, yaml_tree.given([], node.place, name))
    return found


def _profiles(
    config: BenchmarkConfig, given: Mapping[str, Any], from_file: bool, warnings: list[str]
) -> bool:
    """A file profiles by default, where kernscope starts the server and knows how."""
    asked = given.get("profile")
    if given.get("tables") and config.analysis_mode == "inference" and not config.url:
        asked = True if asked is None else asked
    stays = config.reuse and not config.cleanup and not config.url
    if stays and asked:
        raise UsageError(
            "a server that was profiled stays slower, so it is not kept for reuse; set "
            "server_lifecycle.cleanup to true, or profiler.torch_profiler.enabled to false"
        )
    usual = from_file and not (config.url or config.server_command)
    if asked is None and usual and stays:
        warnings.append("nothing is profiled, since the server is kept for reuse")
    return bool(usual and not stays if asked is None else asked)


def _check(config: BenchmarkConfig, path: Path | None) -> None:
    if not (config.model or config.url or config.server_command):
        raise UsageError(
            f"no model is named; {f'add `model:` to {path}' if path else 'pass --model'}"
        )
    if config.framework == "custom" and not (config.server_command or config.url):
        raise UsageError(
            "a custom server needs its command or its URL; pass --server-command or --url"
        )
    if config.run_mode == "ray" and config.reuse and not config.url:
        raise UsageError(
            "a server on Ray ends with its task, and cannot be reused; set "
            "server_lifecycle.enabled to false, or give several values of CONC"
        )
    if not 0 <= config.gap_start_pct < config.gap_end_pct <= 100:
        raise UsageError(
            f"{path}: gap_analysis has the window {config.gap_start_pct:g} to "
            f"{config.gap_end_pct:g}; give 0 <= trace_start_pct < trace_end_pct <= 100"
        )
    if config.profile and config.url and not config.remote_trace_dir:
        raise UsageError(
            "to profile a running server, kernscope must see the folder that it writes traces to; "
            f"name it with {_TORCH}.trace_dir or --server-trace-dir"
        )


def _asks_more(node: Node, anyway: tuple[str, ...]) -> bool:
    if node.is_list or node.is_mapping:
        return bool(node.items())
    return node.text().lower() not in ("", *anyway)


def _without_effect(config: BenchmarkConfig, given: Mapping[str, Any]) -> list[str]:
    """The keys that ask for something in a part which this run does not have."""
    absent = {
        (_TORCH, _TABLES, "gap_analysis"): not config.profile,
        ("docker_image", "container"): config.url or config.run_mode != "docker",
        ("server_command", "server_lifecycle", "gpu_selection", "gpu_arch"): config.url,
        ("server_lifecycle",): not config.reuse,
        (f"{_TORCH}.trace_dir",): not config.url,
    }
    prefixes = tuple(prefix for group, lacking in absent.items() if lacking for prefix in group)
    return [key for key, (f, _) in _KEYS.items() if key.startswith(prefixes) and given.get(f)]


def encode(config: BenchmarkConfig, secrets: secrecy.Secrets) -> bytes:
    """The keys that differ from the defaults, and the whole load. `read` takes it back."""
    usual = BenchmarkConfig()
    always = ("framework", "model", "run_mode", "timeout", "profile")
    document: dict[str, Any] = {}
    for key, (field, _) in _KEYS.items():
        value = getattr(config, field)
        if field in always or value != getattr(usual, field):
            *sections, name = key.split(".")
            holder = document
            for section in sections:
                holder = holder.setdefault(section, {})
            holder[name] = value.words if isinstance(value, WrittenCommand) else value
    if config.run_mode == "ray":
        document["ray_config"] = ray_config.as_written(config.ray)
    document["envs"] = benchmark_envs.as_written(config)
    plain = msgspec.to_builtins(document, enc_hook=os.fspath)
    text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=10_000)
    return secrets.hide(text).encode(errors="replace")
