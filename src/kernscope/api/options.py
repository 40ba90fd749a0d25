"""Laying a caller's arguments over config files, and those over the defaults."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernscope.api.arguments import PathLike
from kernscope.formats.magpie_config import read_config
from kernscope.model.config import Config
from kernscope.model.kernels import KernelSpec
from kernscope.model.settings import OUTPUT_DIR, Settings
from kernscope.process import variables

CommandLike = str | Sequence[str]

_FRESH_SEEDS = 10**6


def load_config(
    config: PathLike | None,
    kernel_config: PathLike | None = None,
    specs: Sequence[KernelSpec] = (),
) -> Config:
    loaded = read_config(_path(config), _path(kernel_config))
    loaded.kernels += specs
    return loaded


def warn_if_unused(config: Config, kernel_config: PathLike | None, *positional: object) -> None:
    if kernel_config and any(positional):
        config.warnings.append(
            f"the kernels come from {kernel_config}; those on the command line, "
            "and --testcase, --compile-cmd and --type, are ignored"
        )


def settings(config: Config, **given: Any) -> Settings:
    """An argument that is None was not given. With no seed from anywhere, a fresh one is drawn."""
    values = {"seed": secrets.randbelow(_FRESH_SEEDS), **config.settings}
    if config.kernel_filter:
        values["kernel_filter"] = variables.expand(config.kernel_filter, keep_bare=True)
    if isinstance(domain := given.get("domain"), list | tuple):
        given["domain"] = f"[{','.join(map(str, domain))}]"
    if "perf" in given:
        given["perf"] = given["perf"] and config.perf
    if given.get("timeout") is not None:
        config.profile_timeout = None
    return Settings(**values | {name: value for name, value in given.items() if value is not None})


def output_dir(given: PathLike | None, config: Config) -> Path:
    return Path(given or config.output_dir or OUTPUT_DIR).expanduser()


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
