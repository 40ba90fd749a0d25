"""One comparison or analysis as plain data, and what it needs if it is to run somewhere else."""

import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from kernscope.judge import lanes, prepare
from kernscope.model.config import Config, CounterPlan
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, MadeInputs, SavedInputs
from kernscope.model.kernels import Kernel, KernelSpec, Target, Written
from kernscope.model.settings import Settings
from kernscope.process import variables
from kernscope.process.files import whole
from kernscope.remote import messages
from kernscope.remote.luggage import Luggage, belongs_to_system

_HOME = re.compile(r"^~(?=/|$)|\$HOME\b|\$\{HOME\}")


class Order(Struct, frozen=True, kw_only=True):
    """`flags` go into the commands that repeat failures. Without `plans`, nothing is counted.

    `numbers` are the kernels' places in an analysis, of which this may be a part.
    """

    config: Config
    settings: Settings
    flags: tuple[str, ...] = ()
    kernel_config: str | None = None
    plans: Sequence[CounterPlan] | None = None
    numbers: tuple[int, ...] = ()
    inputs: Inputs | None = None
    baseline: int = 0
    fail_above: float | None = None


class Packed(NamedTuple):
    """`env` has the caller's values of the variables that the order uses.

    Those in `defaults` name a system's folders, so the other system's own come first.
    """

    order: Order
    luggage: Luggage
    env: dict[str, str | None]
    defaults: dict[str, str]


def for_this_machine(order: Order) -> Packed:
    """For another process here, which has to find the modules that the caller does."""
    folders = (Path(entry).absolute() for entry in sys.path if entry)
    return Packed(_with_import_path(order, folders), Luggage(), {}, {})


def for_another_system(order: Order) -> Packed:
    named: set[str] = set()

    def settled(text: str) -> str:
        text = _HOME.sub(lambda _: str(Path.home()), text)
        named.update(variables.named_in(text))
        is_roundabout = (
            text.startswith("/") and ".." in text.split("/") and os.access(text, os.F_OK)
        )
        return str(whole(Path(text))) if is_roundabout else text

    order = msgspec.convert(messages.respelt(messages.plain(order), settled), Order)
    values = {name: os.environ[name] for name in sorted(named) if name in os.environ}
    defaults = {n: v for n, v in values.items() if v.startswith("/") and belongs_to_system(Path(v))}
    kernels = prepare.outline(order.config)
    config = structs.replace(
        order.config,
        kernels=list(map(_pinned, kernels)),
        pythonpath=tuple(_anchored(w, next(_expanded([w]), None)) for w in order.config.pythonpath),
    )
    targets = [kernel.target for kernel in kernels] + _targets(order.inputs)
    search = [entry for kernel in kernels for entry in kernel.import_path] + [str(Path.cwd())]
    modules = [found for target in targets if target and (found := _import_root(target, search))]
    files = [Path(target.file) for target in targets if target and target.file]
    files += [Path(source) for kernel in kernels for source in kernel.sources]
    # A file may import or include its neighbours, and a link those of what it points to.
    others = [*files, *(path.parent for file in files for path in (file, file.resolve()))]
    others += modules
    others += [path for kernel in kernels for path in _mentioned(kernel)]
    others += _expanded(_settings_paths(config))
    if isinstance(order.inputs, SavedInputs):
        others.append(Path(order.inputs.file))
    order = _with_import_path(structs.replace(order, config=config), modules)
    working = [Path(kernel.cwd) for kernel in kernels]
    built = (path.parent for kernel in kernels for path in lanes.outputs(kernel) or ())
    luggage = Luggage.of([*working, *filter(_is_the_callers, built)], others)
    return Packed(order, luggage, {n: values[n] for n in values if n not in defaults}, defaults)


def _pinned(kernel: Kernel) -> KernelSpec:
    """Its paths no longer start from where the caller runs, which may not be there."""
    spec = kernel.spec
    if kernel.cwd == "/":  # it is not here
        return spec
    sources = (
        _literal(whole(Path(path)), written.place) if ".." in Path(path).parts else written
        for written, path in zip(spec.source_files, kernel.sources, strict=True)
    )
    folder = spec.working_dir and _anchored(spec.working_dir, Path(kernel.cwd))
    return structs.replace(spec, working_dir=folder, source_files=tuple(sources))


def _anchored(written: Written, path: Path | None) -> Written:
    """A variable that names a system's folder is left for the other system to fill in."""
    if path is None or ("$" in written.text and belongs_to_system(path.absolute())):
        return written
    return _literal(whole(path), written.place)


def _literal(path: Path, place: str = "") -> Written:
    return Written(str(path), place or str(path), literal=True)


def _with_import_path(order: Order, folders: Iterable[Path]) -> Order:
    more = map(_literal, dict.fromkeys(folders))
    config = structs.replace(order.config, pythonpath=(*order.config.pythonpath, *more))
    return structs.replace(order, config=config)


def _targets(inputs: Inputs | None) -> list[Target | None]:
    return [inputs.get_inputs] if isinstance(inputs, MadeInputs) else []


def _import_root(target: Target, search: list[str]) -> Path | None:
    """The folder that has its module. One that is installed is for the other system to have."""
    name = (target.module or "").partition(".")[0]
    if not name.isidentifier():
        return None
    spec = importlib.machinery.PathFinder.find_spec(name, search) or importlib.util.find_spec(name)
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not (found and found.startswith("/")) or belongs_to_system(Path(found)):
        return None
    return Path(found).parent


def _mentioned(kernel: Kernel) -> Iterator[Path]:
    commands = (*kernel.compile, *kernel.testcase, *kernel.prof)
    words = [word for command in commands for word in command.argv]
    words += map(str, _expanded(kernel.spec.env.values(), kernel.spec.env))
    for text in lanes.pieces(words):
        path = Path(os.path.normpath(Path(kernel.cwd, text)))
        if "/" in text and _is_the_callers(path):
            yield path


def _is_the_callers(path: Path) -> bool:
    """A command names /tmp or a home only as a place, and needs nothing that is in it."""
    return len(path.parts) > 2 and path != Path.home() and not belongs_to_system(path)


def _settings_paths(config: Config) -> list[Written]:
    accordo = config.accordo if config.use_accordo else None
    named = (
        [accordo.reference_binary, accordo.optimized_binary, accordo.working_directory]
        if accordo
        else []
    )
    return [*config.pythonpath, *filter(None, named)]


def _expanded(paths: Iterable[Written], unset: Iterable[str] = ()) -> Iterator[Path]:
    for written in paths:
        try:
            yield Path(variables.expand(written, dict.fromkeys(unset, "")))
        except UsageError:
            continue
