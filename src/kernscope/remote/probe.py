"""What another system's Python is and has. It runs there alone, and imports none of kernscope."""

import json
import os
import platform
import sys
from importlib import metadata, util


def facts(packages: "dict[str, str]", files: "dict[str, list[int]]") -> "dict[str, object]":
    """`packages` has each one's module, and `files` each one's size and time on the caller's."""
    return {
        "executable": sys.executable,
        "version": list(sys.version_info[:2]),
        "machine": platform.machine(),
        "libc": list(platform.libc_ver()),
        "packages": {name: _version(name) for name in packages if util.find_spec(packages[name])},
        "sees_files": all(stamp(path) == files[path] for path in files),
    }


def stamp(path: str) -> "list[int]":
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return []
    return [found.st_size, found.st_mtime_ns]


def _version(name: str) -> "str | None":
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    print("\n" + json.dumps(facts(json.loads(sys.argv[1]), {})))
