"""The sample workflow's own gate step, on a CPU and in a scratch repository."""

import os
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from gpu_checking import gate
from gpu_checking.shell import Shell
from markdown_it import MarkdownIt
from support import ROOT, WARM_COMMAND, need, write

EXAMPLE = ROOT / "examples/ci"
# So small that torch keeps to one thread, which a loaded machine times far better.
SOURCE = (EXAMPLE / gate.KERNEL).read_text().replace("256, 1024", "16, 256")
LENIENT = {"FAIL_ABOVE": "100%", "BUDGET": "1"}


@pytest.fixture
def pull_request(tmp_path):
    need("git")
    # The judge's warm parents serve only the environment that they were started in.
    changed = [*workflow()["env"], *gate.RUNNER, "PATH", "PWD", "OLDPWD", "SHLVL", "_"]
    reset = [f"--unset={name}" for name in changed]
    reset += [f"{name}={os.environ[name]}" for name in changed if name in os.environ]
    script = f'#!/bin/sh\nexec env {shlex.join([*reset, *WARM_COMMAND])} "$@"\n'
    write("bin/kernscope", script, executable=True)
    env = {**os.environ, "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    shell = Shell(tmp_path, env, tmp_path / "log", "cpu")
    yield lambda base, head: gate.pull_request(shell, EXAMPLE, base, head, **LENIENT)
    print(Path("log").read_text())


def workflow():
    return yaml.safe_load((EXAMPLE / "kernels.yml").read_text())


def failures(done):
    """Whether each JUnit file, in the kernels' order, has any."""
    files = sorted(done.results.glob("*.xml"))
    return [bool(ElementTree.parse(file).findall(".//failure")) for file in files]


def test_an_unchanged_kernel_passes_whatever_its_name(pull_request):
    odd = "kernels/-a b;$(touch run)<i>.py"
    done = pull_request({odd: SOURCE, "kernels/gone.py": SOURCE}, {odd: SOURCE})
    assert (done.status, failures(done)) == (0, [False])
    assert "Gate passed" in done.summary and "Removed or renamed" in done.summary
    assert "<i>" not in MarkdownIt().render(done.summary) and not list(Path().rglob("run"))


def test_a_wrong_kernel_fails_although_a_later_one_passes(pull_request):
    base = {"kernels/a.py": SOURCE, "kernels/b.py": SOURCE}
    other_inputs = SOURCE.replace("[torch.randn(16, 256)]", "1 / 0")  # the base's are used
    done = pull_request(base, {"kernels/a.py": gate.wrong(SOURCE), "kernels/b.py": other_inputs})
    assert (done.status, failures(done)) == (1, [True, False])
    assert "are wrong" in done.summary


def test_a_kernel_that_its_helper_made_much_slower_fails(pull_request):
    kernel = SOURCE.replace("import torch", "import torch\nfrom tuning import REPEATS")
    base = {"kernels/a.py": gate.slow(kernel).replace("200", "REPEATS")}
    done = pull_request(
        base | {"kernels/tuning.py": "REPEATS = 0"}, base | {"kernels/tuning.py": "REPEATS = 500"}
    )
    assert (done.status, failures(done)) == (1, [True])
    assert "Gate failed" in done.summary


def test_a_gate_that_finds_no_kernel_fails(pull_request):
    assert pull_request({"kernels/a.py": ""}, {"kernels/a.py": ""}).status == 1


def test_no_expression_is_pasted_into_a_script():
    scripts = [step.get("run", "") for step in workflow()["jobs"]["gate"]["steps"]]
    assert any(scripts) and not any("${{" in script for script in scripts)
