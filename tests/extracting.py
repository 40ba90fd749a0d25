"""What the tests of `extract` share."""

import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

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


def operator(name, *arguments):
    """An operator's event. An argument is a (type, dims[, strides]), a scalar's text, or None."""
    args = {"Input type": [], "Input Dims": [], "Input Strides": [], "Concrete Inputs": []}
    for each in arguments:
        kind, dims, *strides = each if isinstance(each, tuple) else ("", [])
        if isinstance(each, str):
            kind = "ScalarList" if each.startswith("[") else "Scalar"
        dense = [] if kind == "TensorList" else [math.prod(dims[n + 1 :]) for n in range(len(dims))]
        row = kind, dims, strides[0] if strides else dense, each if isinstance(each, str) else ""
        for column, value in zip(args.values(), row, strict=True):
            column.append(value)
    return {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "args": args}


def gpu_trace(path, calls, device="NVIDIA H100 80GB HBM3", gap=0):
    """Each call is an operator's event or None, and the name and microseconds of its one kernel."""
    events, now = [], 0
    for number, (event, kernel, micros) in enumerate(calls, 1):
        link = {"correlation": number}
        launch = {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1}
        kind = "gpu_memcpy" if kernel.startswith("Memcpy") else "kernel"
        work = {"ph": "X", "cat": kind, "name": kernel, "pid": 0, "tid": 7}
        events += [{**event, "ts": 10 * number, "dur": 8}] if event else []
        events.append({**launch, "ts": 10 * number + 1, "dur": 2, "args": link})
        events.append({**work, "ts": 1000 + now, "dur": micros, "args": {"device": 0, **link}})
        now += micros + gap
    chip = {"id": 0, "name": device, "computeMajor": 9, "computeMinor": 0, "numSms": 132}
    Path(path).write_text(json.dumps({"deviceProperties": [chip], "traceEvents": events}))
    return path


def module_of(text):
    made = {"__file__": "problem.py"}
    exec(text, made)
    return SimpleNamespace(**made)
