"""The gate step of examples/ci/kernels.yml, run on a scratch repository as a runner would."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import yaml

from gpu_checking.shell import Shell

KERNEL = "kernels/rms_norm.py"
RUNNER = ("RUNNER_TEMP", "GITHUB_STEP_SUMMARY")
_GIT = "git -c user.name=ci -c user.email=ci@localhost -c commit.gpgsign=false"


class Gated(NamedTuple):
    status: int
    summary: str
    results: Path


def wrong(source: str) -> str:
    return source.replace(".mean(", ".sum(")


def slow(source: str) -> str:
    repeated = "for _ in range(200):\n            x.square().mean(dim=1)\n        return x *"
    return source.replace("return x *", repeated)


def pull_request(
    shell: Shell, example: Path, base: dict[str, str], head: dict[str, str], **env: str
) -> Gated:
    """`base` and `head` are each commit's files. `env` overrides the workflow's."""
    temp = Path(tempfile.mkdtemp(dir=shell.folder))
    shell = replace(shell, folder=temp / "repository")
    shell.folder.mkdir()
    shell.run("git init -q")
    for files in (base, head):
        shutil.rmtree(shell.folder / "kernels", ignore_errors=True)
        for name, text in files.items():
            (shell.folder / name).parent.mkdir(exist_ok=True)
            (shell.folder / name).write_text(text)
        shell.run("git add --all")
        shell.run(f"{_GIT} commit -q --allow-empty -m change")

    workflow = yaml.safe_load((example / "kernels.yml").read_text())
    (step,) = (each for each in workflow["jobs"]["gate"]["steps"] if each.get("id") == "gate")
    summary = temp / "summary.md"
    summary.touch()
    runner = dict(zip(RUNNER, (str(temp), str(summary)), strict=True))
    variables = {**workflow["env"], **runner, "DEVICE": shell.device, **env}
    bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    done = shell.run(bash, None, **variables)
    return Gated(done.returncode, summary.read_text(), temp / "results")
