"""What the tests of `trace` share."""

import json
import subprocess
from pathlib import Path

from perfetto_schema import parse
from support import COMMAND, cli, need, write

ENV = {"ROCPROFSYS_SUPPRESS_CONFIG": "ON"}
LAUNCHERS = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 "
    "--mca btl self,vader --mca osc sm --mca oob_tcp_if_include lo "
    "--mca odls_base_sigkill_timeout 0",
    "mpich": "mpirun.mpich -launcher fork -hosts 127.0.0.1",
}


def kernscope(*words, launcher=(), **env):
    return cli(*words, env=ENV | env, command=[*map(str, launcher), *COMMAND])


def reported(*words, **options):
    """The command's end, and the report that it printed."""
    done = kernscope(words[0], "--json", *words[1:], **options)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def program(source, *flags, folder=Path()):
    need("cc")
    path = (folder / "app").absolute()
    subprocess.run(["cc", "-O2", write(f"{path}.c", source), "-o", path, *flags], check=True)
    return path


def timeline(report):
    (path,) = Path(report["path"]).glob("perfetto-trace-*.proto")
    return parse(path)


def calls(report, kind):
    return {row["name"]: row["calls"] for row in report["functions"] if row["kind"] == kind}
