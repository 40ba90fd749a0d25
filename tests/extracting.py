"""What the tests of `extract` share."""

import json
import subprocess
import sys
from pathlib import Path

from support import ROOT, cli, kernel_results

TRITON_APP = ROOT / "tests/programs/triton_app.py"
OPERATORS_APP = ROOT / "tests/programs/operators_app.py"


def printed_by(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def extracted(*words, status=0):
    """The problems by their operator, the whole result, and what else was printed."""
    done = cli("extract", "--json", *words)
    assert done.returncode == status, done.stdout + done.stderr
    result = json.loads(done.stdout)
    return {each["operator"]: each for each in result["problems"]}, result, done.stderr


def judged(folder, *words, **verdicts):
    """The results of `compare` on a folder, whose kernels must get these verdicts."""
    done = cli("compare", folder, "--json", *words)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    kernels = kernel_results(report)
    logs = (Path(each["log"]).read_text()[-2000:] for each in kernels.values() if each["log"])
    reasons = (f"{name}: {each['reason']}" for name, each in kernels.items())
    evidence = [*reasons, done.stderr, *logs, Path(folder, "problem.py").read_text()]
    found = {name: each["verdict"] for name, each in kernels.items()}
    assert found == {"problem": "correct", **verdicts}, "\n".join(evidence)
    return report["results"]


def variant(folder, name, old, new):
    """The folder's candidate with one change, beside it."""
    text = Path(folder, "candidate.py").read_text()
    assert old in text, text
    Path(folder, f"{name}.py").write_text(text.replace(old, new))
