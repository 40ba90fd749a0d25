"""What the tests share."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
STAND_INS = ROOT / "tests/stand_ins"
COMMAND = [sys.executable, "-m", "kernscope"]
WARM_COMMAND = [sys.executable, str(ROOT / "tests/warm.py")]

DOUBLING = """
    import torch

    class Model(torch.nn.Module):
        def forward(self, x):
            return x * 2

    def get_inputs():
        return [torch.randn(100, 64)]

    def get_init_inputs():
        return []
"""


def absent(what):
    """Skip for lack of an outside tool or data. CI installs them all, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            absent(program)


def cuda_headers(name):
    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    if not (headers / name).exists():
        absent(f"{name} in $CUDA_HOME/include")
    return headers


def shared(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        absent(f"the recordings in ../shared/data/{name}")
    return path


def write(path, text, executable=False):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    if executable:
        path.chmod(0o755)
    return str(path)


def candidate(path, body, prelude="", arguments="x"):
    """A KernelBench candidate whose forward has this body."""
    body = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
    head = f"import os, sys, time, torch\n{textwrap.dedent(prelude)}\n"
    return write(
        path,
        f"{head}class ModelNew(torch.nn.Module):\n    def forward(self, {arguments}):\n{body}\n",
    )


def cli(*words, cwd=None, env=None, command=WARM_COMMAND):
    return subprocess.run(
        [*command, *map(str, words)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=600,
    )


def kernel_results(report):
    """A report's kernel results, by their id less any `kernel_N_`."""
    results = (json.loads(report) if isinstance(report, str) else report)["results"]
    results = results["kernel_results"] if isinstance(results, dict) else results
    return {
        (r["id"].split("_", 2)[2] if r["id"].startswith("kernel_") else r["id"]): r for r in results
    }


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def compiled(name, folder):
    """One of tests/programs, built for this machine's GPU."""
    need("nvcc")
    source, program = ROOT / f"tests/programs/{name}.cu", Path(folder, name)
    subprocess.run(["nvcc", "-O3", "-arch=native", source, "-o", program], check=True)
    return program
