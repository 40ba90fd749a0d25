"""What another system is lent so that it can run a job: kernscope, and the packages it lacks."""

import hashlib
import importlib.util
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from kernscope.model.errors import MachineError
from kernscope.model.settings import NOTICE
from kernscope.process import build_cache, children
from kernscope.remote import probe

_log = logging.getLogger(__name__)

_FETCH_SECONDS = 600


class Package(NamedTuple):
    """One that `is_compiled` works only with the Python that it was built for."""

    module: str
    least: str
    is_compiled: bool = False


PACKAGES = {
    "msgspec": Package("msgspec", "0.18.6", is_compiled=True),
    "numpy": Package("numpy", "1.23", is_compiled=True),
    "nvidia-ml-py": Package("pynvml", "11.525"),
    "PyYAML": Package("yaml", "6"),
    "rich": Package("rich", "13"),
    "isal": Package("isal", "1.5", is_compiled=True),
    "httptools": Package("httptools", "0.6", is_compiled=True),
    "tokenizers": Package("tokenizers", "0.15", is_compiled=True),
}
CORE = ("msgspec", "numpy", "nvidia-ml-py", "PyYAML", "rich")


class System(Struct, frozen=True):
    """What `probe.facts` found."""

    executable: str
    version: tuple[int, int]
    machine: str
    libc: tuple[str, str]
    packages: dict[str, str | None]
    sees_files: bool = False

    @classmethod
    def own(cls) -> "System":
        return msgspec.convert(probe.facts({}, {}), cls)

    def lacks(self, names: Iterable[str]) -> list[str]:
        def has(name: str) -> bool:
            least = PACKAGES[name].least
            return _numbers(self.packages.get(name) or least) >= _numbers(least)

        return [name for name in names if not (name in self.packages and has(name))]

    def runs_what_is_built_for(self, other: "System") -> bool:
        return (self.version, self.machine, self.libc[0]) == (
            other.version,
            other.machine,
            other.libc[0],
        )


def modules_of(names: Iterable[str]) -> dict[str, str]:
    return {name: PACKAGES[name].module for name in names}


def made_for(system: System, lacking: Sequence[str]) -> Path:
    """A folder in the cache, for the front of that system's import path."""
    fits = system.runs_what_is_built_for(System.own())
    lent = [name for name in lacking if fits or not PACKAGES[name].is_compiled]
    fetched = [name for name in lacking if name not in lent]
    package = Path(__file__).parents[1]
    own = sorted(path for path in package.rglob("*") if _is_source(path))
    digest = hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in own)).hexdigest()
    installed = {name: _installed(name) for name in lent}
    versions = {name: version for name, (version, _) in installed.items()}
    key = [digest, versions, fetched, system.version, system.machine, system.libc]

    def fill(folder: Path) -> None:
        for part in (package, *(part for _, parts in installed.values() for part in parts)):
            copy(part, folder / part.name)
        if fetched:
            _fetch(fetched, system, folder)
        (folder / children.KIT_MARK).touch()

    return build_cache.filled("kit", key, fill)


def copy(source: Path, target: Path, *ignored: str) -> None:
    if source.is_dir():
        unused = shutil.ignore_patterns("*.opt-?.pyc", "tests", *ignored)
        shutil.copytree(source, target, ignore=unused, ignore_dangling_symlinks=True)
    else:
        shutil.copy2(source, target)


def _is_source(path: Path) -> bool:
    return "__pycache__" not in path.parts and path.is_file()


def _installed(name: str) -> tuple[str, list[Path]]:
    """Its version here, and its module with the libraries that its wheel put beside it."""
    module = PACKAGES[name].module
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin):
        raise MachineError(f"{name} is neither here nor where the job runs; pip install {name}")
    path = Path(spec.origin)
    path = path.parent if spec.submodule_search_locations else path
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        version = str(path.stat().st_mtime_ns)
    return version, [path, *path.parent.glob(f"{module}.libs")]


def _fetch(names: Sequence[str], system: System, folder: Path) -> None:
    python = ".".join(map(str, system.version))
    _log.log(NOTICE, "fetching %s for Python %s, once", ", ".join(names), python)
    family, release = system.libc
    tags = ["musllinux_1_2", "musllinux_1_1"]
    if family == "glibc":
        tags = [f"manylinux_2_{n}" for n in range(17, _numbers(release)[1] + 1)] + ["manylinux2014"]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--only-binary", ":all:", "--python-version", python, "--target", str(folder)]
    command += [f"--platform={tag}_{system.machine}" for tag in tags]
    command += [f"{name}>={PACKAGES[name].least}" for name in names]
    env = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    done = children.run(command, timeout=_FETCH_SECONDS, env=env)
    if done.status != 0:
        raise MachineError(
            f"the job's Python {python} lacks {' and '.join(names)}, and pip here cannot fetch "
            f"that ({children.telling_line(done.output)}); install it there"
        )


def _numbers(version: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", version)[:3]]
