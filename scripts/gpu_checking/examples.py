"""Every example, with what it must show. Each runs beside a copy of examples/."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from gpu_checking import features, gate, record
from gpu_checking.shell import Shell, expect


@dataclass(frozen=True)
class Example:
    """`files` are patterns below examples/. With `not_run`, any `check` is only a dry run."""

    name: str
    feature: str
    files: tuple[str, ...]
    check: Callable[[Shell], None] | None = None
    programs: tuple[str, ...] = ()
    needs_gpu: bool = False
    not_run: str = ""


def _judged(
    shell: Shell, command: str, verdicts: dict[str, str], clock: str | None = None
) -> dict[str, Any]:
    """Correct kernels must have a time, by the device's clock unless `clock` names another."""
    done = shell.run(f"kernscope {command} --json", int("incorrect" in verdicts.values()))
    results = json.loads(done.stdout)["results"]
    rows = results["kernel_results"] if isinstance(results, dict) else results
    named = {re.sub(r"^kernel_\d+_", "", row["id"]): row for row in rows}
    expect("verdicts", {name: row["verdict"] for name, row in named.items()}, verdicts)
    clock = clock or ("wall" if shell.device == "cpu" else "device")
    for name, row in named.items():
        if row["verdict"] == "correct":
            found = row["timing"]["clock"] if row["time_us"] else row["not_timed_because"]
            expect(f"the clock of {name}", found, clock)
    return named


def _softmax(candidates: dict[str, str], shell: Shell) -> None:
    verdicts = {"reference": "correct", **candidates}
    files = " ".join(f"examples/softmax/{name}.py" for name in verdicts)
    _judged(shell, f"compare {files}", verdicts)


def _suite(shell: Shell) -> None:
    folders = "--suite examples/suite/problems --candidates examples/suite/candidates"
    report = json.loads(shell.run(f"kernscope compare {folders} --json", 1).stdout)
    verdicts = {problem["name"]: problem["verdict"] for problem in report["problems"]}
    expect("verdicts", verdicts, {"gemm": "incorrect", "silu": "correct", "top_k": "correct"})
    expect("the device", report["device"]["kind"], shell.device)


def _op(shell: Shell) -> None:
    shown = shell.run("sh examples/op/run.sh", TMPDIR=str(shell.folder)).stdout
    expect("devices", set(re.findall(r"^Device: +([a-z]+)", shown, re.MULTILINE)), {shell.device})
    expect("a sweep", "Sweep" in shown, True)


def _cpp(shell: Shell) -> None:
    command = "analyze -k examples/simple_cpp_test/analyze_default.yaml"
    _judged(shell, command, {"vector_add": "correct"}, "wall")


def _cuda(shell: Shell) -> None:
    command = "analyze -k examples/simple_cuda_test/analyze_default.yaml"
    (row,) = _judged(shell, command, {"vector_add": "correct"}).values()
    expect(f"counters ({row['not_profiled_because']})", bool(row["profile"]), True)


def _triton(shell: Shell) -> None:
    command = "compare -k examples/simple_triton_test/compare_block_sizes.yaml"
    _judged(shell, command, {"block128": "correct", "block1024": "correct"})


def _jacobi(shell: Shell) -> None:
    shell = replace(shell, folder=shell.folder / "examples/jacobi")
    shell.run("make")
    done = shell.run("mpirun -np 2 kernscope trace --sample 100 -- ./jacobi --slow-rank 1")
    expect("the slow rank", re.findall(r"Rank (\d) holds the others up", done.stderr), ["1"])


def _jacobi_cuda(ranks: int, shell: Shell) -> None:
    shell = replace(shell, folder=shell.folder / "examples/jacobi")
    shell.run(f"make cuda MPI={int(ranks > 1)}")
    launcher = f"mpirun -np {ranks} " * (ranks > 1)
    shell.run(f"{launcher}kernscope trace -o traced -- ./jacobi-cuda --iterations 100")
    kernels = json.loads(shell.run("kernscope report traced --json").stdout)["device"]["kernels"]
    for name in ("relax_kernel", "change_kernel"):
        calls = sum(row["calls"] for row in kernels if name in row["name"])
        expect(f"launches of {name}", calls, 100 * ranks)


def _tutorial(page: Path, shell: Shell) -> None:
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    shown = shell.run(["bash", "-ec", script]).stdout
    before, after = re.findall(r"sum of scores: (.*)", shown)
    expect("the sum of scores", after, before)
    report = shell.folder / "my-tutorial/results/latest/compare_report.json"
    rows = json.loads(report.read_text())["results"]["kernel_results"]
    expect("verdicts", [row["verdict"] for row in rows], ["correct", "correct"])


def _ci(shell: Shell) -> None:
    example = shell.folder / "examples/ci"
    source = (example / gate.KERNEL).read_text()
    for change, head, failure in (
        ("no change", source, None),
        ("a wrong kernel", gate.wrong(source), "are wrong"),
        ("a slow kernel", gate.slow(source), "Gate failed"),
    ):
        done = gate.pull_request(shell, example, {gate.KERNEL: source}, {gate.KERNEL: head})
        expect(f"the gate's status after {change}", done.status, int(bool(failure)))
        expect(f"a summary of {change}", (failure or "Gate passed") in done.summary, True)


def _dry_run(config: str, shell: Shell) -> None:
    plan = json.loads(shell.run(f"kernscope benchmark -b {config} --dry-run --json").stdout)
    expect("a planned launch", bool(plan["launches"]), True)


def listed(root: Path) -> dict[str, Example]:
    """By their steps' names."""
    plain = {"fused": "correct", "logsumexp": "correct", "tiled": "incorrect"}
    compiled = {"triton_rows": "correct", "inline_cuda": "correct"}
    amd, jacobi = "needs an AMD GPU", ("jacobi/*",)
    found = [
        Example(
            "softmax",
            features.FUNCTIONS,
            tuple(f"softmax/{name}.py" for name in ("reference", *plain)),
            partial(_softmax, plain),
        ),
        Example(
            "softmax, compiled",
            features.TRITON,
            tuple(f"softmax/{name}.py" for name in compiled),
            partial(_softmax, compiled),
            needs_gpu=True,
        ),
        Example("suite", features.FUNCTIONS, ("suite/*",), _suite),
        Example("op", features.FUNCTIONS, ("op/run.sh", "op/norms.py", "op/defaults.yaml"), _op),
        Example("simple_cpp_test", features.CPU, ("simple_cpp_test/*",), _cpp),
        Example(
            "simple_cuda_test",
            features.JUDGED_COUNTERS,
            ("simple_cuda_test/*",),
            _cuda,
            needs_gpu=True,
        ),
        Example(
            "simple_triton_test",
            features.TRITON,
            ("simple_triton_test/*",),
            _triton,
            needs_gpu=True,
        ),
        Example("jacobi", features.TRACE_HOST, jacobi, _jacobi, programs=("mpicc", "mpirun")),
        Example("jacobi, CUDA", features.TRACE, jacobi, partial(_jacobi_cuda, 1), needs_gpu=True),
        Example(
            "jacobi, CUDA and MPI",
            features.TRACE,
            jacobi,
            partial(_jacobi_cuda, 2),
            programs=("mpicc", "mpicxx", "mpirun"),
            needs_gpu=True,
        ),
        Example(
            "tutorial",
            features.EXTRACT,
            ("tutorial/model.py", "tutorial/fast_pool.py"),
            partial(_tutorial, root / "docs/tutorial.md"),
        ),
        Example("ci", features.CI, ("ci/kernels.yml", f"ci/{gate.KERNEL}"), _ci, programs=("git",)),
        Example("jacobi, HIP", features.AMD, jacobi, not_run=amd),
        Example("simple_hip_test", features.AMD, ("simple_hip_test/*",), not_run=amd),
        Example(
            "ck_grouped_gemm_compare.yaml",
            features.AMD,
            ("ck_grouped_gemm_compare.yaml",),
            not_run=f"{amd}, and Composable Kernel",
        ),
    ]
    for path in sorted(root.glob("examples/benchmarks/*.yaml")):
        name = f"benchmarks/{path.name}"
        check = partial(_dry_run, f"examples/{name}")
        why = "needs a model server and a download; its --dry-run passed"
        found.append(Example(name, features.SERVERS, (name,), check, not_run=why))
    return {f"examples/{example.name}": example for example in found}


def unlisted(root: Path) -> list[str]:
    patterns = [f"examples/{each}" for example in listed(root).values() for each in example.files]
    files = (str(path.relative_to(root)) for path in record.sources(root / "examples"))
    return [file for file in files if not any(fnmatchcase(file, each) for each in patterns)]
