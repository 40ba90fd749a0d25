"""This machine's Python, made to run in an image that has none, such as a compiler's."""

import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from kernscope.model.errors import MachineError
from kernscope.process import build_cache, children
from kernscope.remote import kit

_UNUSED = ("site-packages", "dist-packages", "test", "idlelib", "tkinter", "ensurepip", "*.a")
# Since glibc 2.34 nothing of ours needs these, but a driver's library may ask for them.
_OF_LIBC = ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
_ASK_SECONDS = 60
# On Linux, Python reads PYTHONEXECUTABLE by itself only from 3.11.
_OWN_NAME = "import os, sys\nsys.executable = os.environ.get('PYTHONEXECUTABLE', sys.executable)\n"


def launcher(packages: Path) -> Path:
    """A script, in a folder of its own with all that it and the modules in `packages` load.

    It starts through our own loader, so what it runs in turn gets the image's libraries.
    """
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library = Path(sysconfig.get_path("stdlib"))

    def fill(folder: Path) -> None:
        (folder / "bin").mkdir()
        shutil.copy2(program, folder / "bin/python.real")
        kit.copy(library, folder / sys.platlibdir / library.name, *_UNUSED)
        (folder / sys.platlibdir / library.name / "sitecustomize.py").write_text(_OWN_NAME)
        (folder / "system").mkdir()
        for path in _loaded_by(
            [program, *library.glob("lib-dynload/*.so"), *packages.rglob("*.so")]
        ):
            if not path.is_relative_to(packages):
                shutil.copy2(path, folder / "system" / path.name)
        loader = next(folder.glob("system/ld-*"), None)
        if loader is None:
            raise MachineError("the image has no Python 3.10 or later; use one that has")
        script = folder / "bin/python"
        script.write_text(
            '#!/bin/sh\nhome="${0%/bin/python}"\n'
            'unset PYTHONHOME PYTHONPATH\nexport PYTHONEXECUTABLE="$0"\n'
            f'exec "$home"/system/{shlex.quote(loader.name)} --library-path '
            '"$home/system${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$home/bin/python.real" "$@"\n'
        )
        script.chmod(0o755)

    key = [str(program), program.stat().st_mtime_ns, sorted(p.name for p in packages.iterdir())]
    return build_cache.filled("python", key, fill) / "bin/python"


def _loaded_by(binaries: list[Path]) -> list[Path]:
    listed = children.run(["ldd", *map(str, binaries)], timeout=_ASK_SECONDS).output
    found = {Path(path) for path in re.findall(r"\s(/\S+) \(0x", listed)}
    folders = [path.parent for path in found if path.name == "libc.so.6"]
    found |= {folder / name for folder in folders for name in _OF_LIBC if (folder / name).exists()}
    return list({path.name: path for path in sorted(found)}.values())
