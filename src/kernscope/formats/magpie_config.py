"""Magpie's kernel YAML and framework config. Variables are left for the run to expand."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from msgspec import structs

from kernscope.formats import magpie_performance, ray_config, yaml_tree
from kernscope.formats.yaml_tree import Node
from kernscope.model.config import Backend, Config
from kernscope.model.environment import EngineName, EnvironmentName
from kernscope.model.errors import UsageError
from kernscope.model.kernels import (
    AccordoSpec,
    KernelSpec,
    Target,
    Written,
    WrittenCommand,
    parse_kernel_type,
)
from kernscope.process import variables

_WEIGHTS: dict[str, Backend] = {
    "perf_weights_rocprof": "rocprof_compute",
    "perf_weights_ncu": "ncu",
    "perf_weights_metrix": "metrix",
}
_ENTRY_KEYS = (
    *("id", "type", "source_files", "working_dir", "env", "bench_target"),
    *("compile_command", "testcase_command", "prof_command"),
    *("get_inputs_func", "get_init_inputs_func"),
)
_OP_KEYS: dict[str, Callable[[Node], Any]] = {
    "seed": Node.integer,
    "iterations": lambda node: node.integer(positive=True),
    "warmup": Node.integer,
    "device": Node.text,
    "cache": lambda node: node.one_of("cold", "warm"),
    "timeout": lambda node: node.number(positive=True),
    "budget": lambda node: node.number(positive=True),
    "atol": Node.number,
    "rtol": Node.number,
    "allow_tf32": Node.flag,
    "domain": Node.text,
    "sanitize": Node.flag,
    "output_format": lambda node: node.one_of("text", "json"),
    "output_file": Node.text,
    "input_mode": lambda node: node.one_of("random", "file"),
}
_SCHEDULER_KEYS: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "environment": ("name", lambda node: node.one_of(*get_args(EnvironmentName))),
    "max_workers": ("workers", lambda node: node.integer(positive=True)),
    "docker_image": ("image", lambda node: variables.expand(node.written()).strip() or None),
    "gpu_devices": ("gpus", lambda node: tuple(dict.fromkeys(map(Node.integer, node.items())))),
}
_CONTAINER_KEYS: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "engine": ("engine", lambda node: node.one_of(*get_args(EngineName))),
    "host_network": ("host_network", Node.flag),
    "extra_args": (
        "engine_arguments",
        lambda node: tuple(w for n in node.items() for w in variables.expand(n.written()).split()),
    ),
}


def read_config(framework: Path | None, kernel_file: Path | None = None) -> Config:
    """Both files may hold any section, and the kernel file's values win."""
    config = Config()
    for path in filter(None, (framework, kernel_file)):
        root = yaml_tree.load(path)
        if root is not None:
            _Reader(config).read(root, with_kernels=path is kernel_file)
    if kernel_file and not config.kernels:
        raise UsageError(
            f"{kernel_file} names no kernel; add a `kernel:` entry or a `kernels:` list"
        )
    return config


class _Reader:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._idle: list[str] = []

    def read(self, root: Node, *, with_kernels: bool) -> None:
        readers: dict[str, Callable[[Node], None]] = {
            "ray_config": self._ray,
            "scheduler": self._scheduler,
            "output": self._output,
            "compiling": self._compiling,
            "correctness": self._correctness,
            "performance": self._performance,
            "latency": self._latency,
            "compare": self._compare,
            "op": lambda node: self._op(self._section(node, *_OP_KEYS)),
        }
        known = ("kernel", "kernels", *readers, *_OP_KEYS)
        top = self._section(root, *known, idle=("gpu", "logging", "benchmark"))
        self._op(top)
        for name in (name for name in readers if name in top):
            readers[name](top[name])
        entries = [
            item for name in ("kernel", "kernels") if name in top for item in top[name].items()
        ]
        if entries and not with_kernels:
            raise UsageError(
                f"{entries[0].place}: --config holds settings; pass a file of kernels with -k"
            )
        self._config.kernels += map(self._kernel, entries)
        if self._idle:
            file = root.place.rpartition(":")[0]
            self._config.warnings.append(
                f"{file}: these keys have no effect here: {', '.join(self._idle)}"
            )

    def _section(self, node: Node, *used: str, idle: tuple[str, ...] = ()) -> dict[str, Node]:
        found = node.section((*used, *idle), self._config.warnings)
        prefix = "" if node.key == "the file" else f"{node.key}."
        self._idle += [prefix + name for name in found if name in idle]
        return found

    def _kernel(self, node: Node) -> KernelSpec:
        entry = self._section(node, *_ENTRY_KEYS)
        kind, folder, env = entry.get("type"), entry.get("working_dir"), entry.get("env")
        names = {key: entry[key].text() for key in _ENTRY_KEYS[-2:] if key in entry}
        sources = entry["source_files"].items() if "source_files" in entry else []
        target, inputs = (
            self._bench_target(entry["bench_target"]) if "bench_target" in entry else (None, None)
        )
        return KernelSpec(
            id=entry["id"].text() if "id" in entry else "kernel",
            place=node.place,
            type=parse_kernel_type(kind.text(), kind.place) if kind else None,
            source_files=tuple(source.written() for source in sources),
            working_dir=folder.written() if folder else None,
            env=_variables(env) if env else {},
            compile=_commands(entry.get("compile_command")),
            testcase=_commands(entry.get("testcase_command")),
            prof=_commands(entry.get("prof_command")),
            target=target,
            target_inputs=inputs,
            get_inputs_func=names.get("get_inputs_func", "get_inputs"),
            get_init_inputs_func=names.get("get_init_inputs_func", "get_init_inputs"),
        )

    def _bench_target(self, node: Node) -> tuple[Target, Target]:
        entry = self._section(node, "module", "callable", "get_inputs")
        for key in ("module", "callable"):
            if key not in entry:
                raise UsageError(f"{node.place}: bench_target needs `{key}:`")
        module, function, inputs = (
            entry["module"].text(),
            entry["callable"],
            entry.get("get_inputs"),
        )
        return (
            Target(place=function.place, module=module, name=function.text()),
            Target(
                place=(inputs or node).place,
                module=module,
                name=inputs.text() if inputs else "get_inputs",
            ),
        )

    def _op(self, entries: dict[str, Node]) -> None:
        self._config.op |= {
            key: read(entries[key]) for key, read in _OP_KEYS.items() if key in entries
        }

    def _ray(self, node: Node) -> None:
        known = self._config.environment
        ray = ray_config.read(node, known.ray, self._config.warnings, self._idle, serving=False)
        self._config.environment = structs.replace(known, name="ray", ray=ray)

    def _scheduler(self, node: Node) -> None:
        entries = self._section(node, *_SCHEDULER_KEYS, "container")
        if container := entries.get("container"):
            entries |= self._section(container, *_CONTAINER_KEYS)
        keys = _SCHEDULER_KEYS | _CONTAINER_KEYS
        changes = {
            field: read(entries[key]) for key, (field, read) in keys.items() if key in entries
        }
        self._config.environment = structs.replace(self._config.environment, **changes)

    def _output(self, node: Node) -> None:
        if directory := self._section(node, "directory", idle=("format",)).get("directory"):
            self._config.output_dir = directory.text()

    def _compiling(self, node: Node) -> None:
        if enable := self._section(node, "enable_default_compile").get("enable_default_compile"):
            self._config.default_compile = enable.flag()

    def _correctness(self, node: Node) -> None:
        config = self._config
        entries = self._section(node, "backend", "accordo")
        changes: dict[str, Any] = {}
        if backend := entries.get("backend"):
            config.use_accordo = backend.one_of("testcase", "accordo") == "accordo"
            changes["place"] = backend.place
        readers: dict[str, Callable[[Node], Any]] = {
            "kernel_name": Node.written,
            "reference_binary": Node.written,
            "optimized_binary": Node.written,
            "working_directory": Node.written,
            "kernel_args": lambda node: tuple(map(_kernel_argument, node.items())),
            "atol": Node.number,
            "rtol": Node.number,
            "equal_nan": Node.flag,
            "timeout_seconds": Node.number,
        }
        if accordo := entries.get("accordo"):
            changes |= {
                key: readers[key](value) for key, value in self._section(accordo, *readers).items()
            }
        config.accordo = structs.replace(config.accordo or AccordoSpec(place=node.place), **changes)

    def _performance(self, node: Node) -> None:
        config, backends = self._config, magpie_performance.KEYS
        used = ("enabled", "backend", "timeout_seconds", "kernel_filter")
        entries = self._section(node, *used, *backends)
        if enabled := entries.get("enabled"):
            config.perf = enabled.flag()
        if backend := entries.get("backend"):
            config.backend = backend.one_of(*backends)
        if timeout := entries.get("timeout_seconds"):
            config.profile_timeout = timeout.number(positive=True)
        for name in (name for name in backends if name in entries):
            timing_too = ["kernel_filter"] * (name == "metrix")
            section = self._section(entries[name], *backends[name], *timing_too)
            self._filter(section)
            config.profilers.setdefault(name, {}).update(
                {key: _values(value) for key, value in section.items()}
            )
        self._filter(entries)

    def _latency(self, node: Node) -> None:
        config = self._config
        used = (
            "enabled",
            "primary_metric",
            "warmup_iters",
            "seed",
            "kernel_filter",
            "pythonpath",
            "timeout_seconds",
        )
        entries = self._section(
            node, *used, idle=("method", "rep_ms", "n_retries", "estimate_reps")
        )
        self._filter(entries)
        if enabled := entries.get("enabled"):
            config.time_functions = enabled.flag()
        if metric := entries.get("primary_metric"):
            by_wall = metric.one_of("kernel_median_ms", "wall_median_ms") == "wall_median_ms"
            config.basis = "end_to_end" if by_wall else "time"
        if pythonpath := entries.get("pythonpath"):
            config.pythonpath = tuple(item.written() for item in pythonpath.items())
        for key, setting in (
            ("warmup_iters", "warmup"),
            ("seed", "seed"),
            ("timeout_seconds", "timeout"),
        ):
            if key in entries:
                config.settings[setting] = _OP_KEYS[setting](entries[key])

    def _filter(self, entries: dict[str, Node]) -> None:
        if pattern := entries.get("kernel_filter"):
            self._config.kernel_filter = pattern.written()

    def _compare(self, node: Node) -> None:
        entries = self._section(node, "winner_strategy", "perf_lower_is_better", *_WEIGHTS)
        for key in (key for key in _WEIGHTS if key in entries):
            table = entries[key].entries()
            self._config.weights[_WEIGHTS[key]] = {name: table[name].number() for name in table}
        if lower := entries.get("perf_lower_is_better"):
            self._config.lower_is_better = tuple(item.text() for item in lower.items())
        if strategy := entries.get("winner_strategy"):
            chosen = strategy.one_of("perf_score", "correctness_first")
            self._config.first_correct_wins = chosen == "correctness_first"


def _values(node: Node) -> tuple[Written, ...]:
    if node.key == "roofline":
        return (Written(str(node.flag()), node.place),)
    return tuple(item.written() for item in node.items())


def _variables(node: Node) -> dict[str, Written]:
    return {name: value.written() for name, value in node.variables(keep_null=True).items()}


def _commands(node: Node | None) -> tuple[WrittenCommand, ...]:
    """A string, one argument list, or a list of several commands."""
    if node is None or not node.items():
        return ()
    if not node.is_list:
        return (node.command(),) if node.text().strip() else ()
    if any(item.is_list for item in node.items()):
        flat = [
            item
            for item in node.items()
            if not item.is_list or not any(w.is_list for w in item.items())
        ]
        if len(flat) < len(node.items()):
            raise node.error("a command, an argument list, or a list of argument lists")
        return tuple(command for item in flat for command in _commands(item))
    return (node.command(),)


def _kernel_argument(node: Node) -> str:
    parts = (
        [node.entries().get(key) for key in ("name", "type")] if node.is_mapping else node.items()
    )
    text = ":".join(part.text() for part in parts if part)
    if ":" not in text:
        raise node.error("a list of [name, type] pairs")
    return text
