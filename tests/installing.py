"""Real virtual environments, made without a network: their packages are links to this one's."""

import email
import json
import os
import subprocess
import sys
import venv
import zipfile
from importlib import metadata

from packaging.requirements import Requirement
from support import ROOT, cli, need

_EACH = """
import json, sys
from kernscope.cli.main import main
print("\\n", json.dumps([main(words) for words in json.loads(sys.argv[1])]))
"""


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        return email.message_from_bytes(archive.read(name))


def repository(folder):
    """The URL of a repository that has the checkout as it is now, less what git ignores."""
    need("git")
    run("git", "init", "-q", "--bare", folder)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT, "-c", "commit.gpgsign=false"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=ci", "-c", "user.email=ci@localhost", "commit", "-qm", "All")
    return folder.as_uri()


def _closure(lines, extras=("",), seen=None):
    """The installed distributions that these requirements bring in."""
    seen = {} if seen is None else seen
    for wanted in map(Requirement, lines):
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in extras)
        if applies and (key := (wanted.name, *sorted(wanted.extras))) not in seen:
            seen[key] = metadata.distribution(wanted.name)
            _closure(seen[key].requires or (), ("", *wanted.extras), seen)
    return seen.values()


def _declared():
    from hatchling.metadata.core import ProjectMetadata

    return ProjectMetadata(str(ROOT), None).core.dependencies


class Environment:
    """It has kernscope from `source`, what that declares, `beside`, and nothing else."""

    def __init__(self, folder, source, *beside):
        venv.create(folder, symlinks=True)
        (site,) = folder.glob("lib/*/site-packages")
        for package in _closure([*_declared(), *beside]):
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(package.locate_file(top))
        self._bin = folder / "bin"
        self._env = {"PYTHONPATH": "", "PATH": f"{self._bin}{os.pathsep}{os.defpath}"}
        pip = [sys.executable, "-m", "pip", "--python", self._bin / "python", "install"]
        flags = ["--no-index", "--no-build-isolation", "--no-compile"]
        run(*pip, *flags, source, env=os.environ | self._env)
        assert (site / "kernscope/__init__.py").exists()

    def kernscope(self, *words):
        return cli(*words, env=self._env, command=[self._bin / "kernscope"])

    def statuses(self, commands):
        """Each command's exit status. They share an interpreter, to save its start."""
        listed = json.dumps([list(map(str, words)) for words in commands])
        done = run(self._bin / "python", "-c", _EACH, listed, env=os.environ | self._env)
        print(done.stderr)
        return json.loads(done.stdout.splitlines()[-1])
