"""`compare` on KernelBench files, through real processes. Many candidates share each run."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import (
    COMMAND,
    DOUBLING,
    candidate,
    cli,
    eventually,
    is_gone,
    kernel_results,
    need,
    write,
)

import kernscope

SLOW_DOUBLING = DOUBLING.replace("return x * 2", "import time; time.sleep(0.02); return x * 2")
FAILURES = {
    "tail": ("y = x * 2; y[96:] += 1; return y", "incorrect", "256 of 6,400 elements"),
    "slightly": ("return x * 2.001", "incorrect", "elements of output are wrong"),
    "nan": ("y = x * 2; y[3, 5] = torch.nan; return y", "incorrect", "at [3, 5] is nan"),
    "shape": ("return (x * 2).view(-1)", "incorrect", "has shape (6400,)"),
    "dtype": ("return x.double() * 2", "incorrect", "has dtype float64"),
    "none": ("return None", "incorrect", "output is None"),
    "clobbers": ("y = x * 2; x.zero_(); return y", "incorrect", "overwrites an input"),
    "caches": ("return vars(self).setdefault('y', x * 2)", "incorrect", "are wrong"),
    "tires": (
        "self.n = vars(self).get('n', 0) + 1; return x * (2 if self.n < 9 else 3)",
        "incorrect",
        "are wrong",
    ),
    "raises": (
        "raise ValueError('no such tile')",
        "error",
        "raises.py:5: ValueError: no such tile",
    ),
    "crashes": ("import ctypes; ctypes.string_at(0)", "error", "SIGSEGV at crashes.py:5"),
    "exits": ("sys.exit(0)", "error", "it called exit(0)"),
    "vanishes": ("os._exit(0)", "error", "exited with status 0"),
    "hangs": (
        "open('hung', 'w').write(str(os.getpid())); time.sleep(600)",
        "error",
        "timed out after 8 s",
    ),
}


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowd")
    write(folder / "reference.py", SLOW_DOUBLING)
    candidate(folder / "quick.py", "print('chatter'); return x + x")
    write(folder / "slow.py", SLOW_DOUBLING.replace("0.02", "0.06"))
    candidate(folder / "misspelt.py", "return x * 2", "import troch")
    for name, (body, _, _) in FAILURES.items():
        candidate(folder / f"{name}.py", body)
    files = [f"{name}.py" for name in ("reference", "quick", "slow", "misspelt", *FAILURES)]
    flags = [
        "--json",
        "--timeout",
        8,
        "--budget",
        0.2,
        "--fail-above",
        "5%",
        "--junit",
        "junit.xml",
    ]
    done = cli("compare", *files, *flags, "--device", "cpu", cwd=folder)
    return folder, done, json.loads(done.stdout)


@pytest.mark.parametrize("name", FAILURES)
def test_each_failure_is_its_own_verdict(crowd, name):
    result = kernel_results(crowd[2])[name]
    _, verdict, reason = FAILURES[name]
    assert (result["verdict"], result["correctness_state"], result["score"]) == (
        verdict,
        "FAILED",
        0,
    )
    assert reason in result["reason"]
    assert result["time_us"] is result["speedup"] is result["outcome"] is None


def test_a_wrong_import_names_the_line_and_the_fix(crowd):
    reason = kernel_results(crowd[2])["misspelt"]["reason"]
    assert reason.startswith("misspelt.py:2: ")
    assert "did you mean 'torch'" in reason


def test_a_hung_kernel_is_gone(crowd):
    assert is_gone(int((crowd[0] / "hung").read_text()))


def test_the_correct_kernels_are_ranked_despite_the_rest(crowd):
    _, done, report = crowd
    results = kernel_results(report)
    assert done.returncode == 1
    assert [index for index, _ in report["results"]["rankings"]] == [1, 0, 2]
    assert report["results"]["winner"] == 1
    assert [results[name]["outcome"] for name in ("quick", "slow")] == ["faster", "slower"]
    speedup = results["slow"]["speedup"]
    assert speedup["low"] < speedup["estimate"] < speedup["high"] < 1
    assert results["reference"]["time_us"] >= 20_000


def test_the_report_has_magpies_layout_and_is_the_latest(crowd):
    folder, _, report = crowd
    latest = folder / "results/latest"
    assert json.loads((latest / "compare_report.json").read_text()) == report
    assert latest.resolve().name == f"compare_{report['timestamp']}"
    assert {"config.yaml", "performance"} < {path.name for path in latest.iterdir()}
    metrics = report["results"]["comparison_metrics"]
    assert metrics["correctness"][:4] == [True, True, True, False]
    assert (metrics["all_correct"], metrics["perf_scores"][1], metrics["perf_scores"][3]) == (
        False,
        1,
        None,
    )
    assert "Correctness: 3/18 passed" in report["results"]["summary"]
    assert report["results"]["summary"].endswith("Winner: Kernel 1 (kernel_1_quick)")
    assert kernel_results(report)["quick"]["extra"] == {
        "kernel_id": "kernel_1_quick",
        "kernel_type": "PYTORCH",
    }
    assert (report["schema_version"], report["mode"]) == (1, "compare")


def test_junit_and_the_gate(crowd):
    folder, _, report = crowd
    assert [entry["index"] for entry in report["results"]["regressions"]] == [2]
    suite = ElementTree.parse(folder / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["18", "10", "6"]
    assert suite.find("testcase[@name='kernel_2_slow']/failure").get("type") == "regression"


def test_a_failure_is_located_and_its_command_reproduces_it(crowd):
    folder, _, report = crowd
    first = kernel_results(report)["tail"]
    assert first["mismatch"]["where"] == "rows: 96-99 (the last 4 of 100); columns: all 64"
    again = cli(*shlex.split(first["reproduce"])[1:], "-o", "again", cwd=folder)
    assert again.returncode == 1
    for shown in (first["reason"], first["mismatch"]["where"], first["reproduce"], "Device: cpu"):
        assert shown in again.stdout
    assert "\x1b" not in again.stdout


def test_nests_weights_and_another_baseline():
    problem = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.a = torch.nn.Linear(width, width)
                self.b = torch.nn.Linear(width, width)
                self.drop = torch.nn.Dropout()
            def forward(self, x, scale, rows):
                assert x.stride() == (32, 2)
                y = self.drop(self.b(self.a(x))) * scale
                return y[rows], {"sum": y.sum(), "count": len(rows), "more": [None, y > 9]}
        def get_inputs():
            return [torch.randn(8, 32)[:, ::2], 0.5, torch.randint(8, (5,))]
        def get_init_inputs():
            return [16]
    """
    model = problem.partition("def get_inputs")[0]
    swapped = (
        model.replace("self.a =", "self.c =")
        .replace("self.b =", "self.a =")
        .replace("self.c =", "self.b =")
    )
    files = [
        write("reference.py", problem),
        write("triton.py", model),  # a name that must not hide the package
        write("swapped.py", swapped),
        write("miscounts.py", model.replace("len(rows)", "len(rows) + 1")),
    ]
    report = json.loads(cli("compare", *files, "--baseline", 1, "--budget", 0.1, "--json").stdout)
    results = kernel_results(report)
    assert [r["verdict"] for r in results.values()] == ["correct"] * 3 + ["incorrect"]
    assert "given the baseline's weights" in results["swapped"]["reason"]
    assert results["miscounts"]["mismatch"]["output"] == "output[1]['count']"
    assert results["triton"]["speedup"] == {"estimate": 1, "low": 1, "high": 1}
    assert "reference.py triton.py miscounts.py --baseline 1" in results["miscounts"]["reproduce"]


def test_in_place_kernels_start_each_call_from_the_same_inputs():
    files = [
        write("reference.py", DOUBLING.replace("return x * 2", "x.mul_(2)")),
        candidate("same.py", "assert x.abs().max() < 10; x.add_(x)"),
        candidate("idle.py", "pass"),
    ]
    done = cli("compare", *files, "--budget", 0.1, "--domain", "own", "--json")
    verdicts = [r["verdict"] for r in kernel_results(done.stdout).values()]
    assert verdicts == ["correct", "correct", "incorrect"]


@pytest.mark.parametrize(
    ("body", "verdicts", "reason"),
    [
        (
            "return x + torch.rand(1)",
            ["inconclusive"] * 2,
            "two runs of the baseline disagree",
        ),
        ("raise RuntimeError('broken')", ["error", "inconclusive"], "reference.py:5: RuntimeError"),
        ("return x * torch.nan", ["inconclusive"] * 2, "no finite value"),
    ],
)
def test_a_faulty_baseline_blames_no_candidate(body, verdicts, reason):
    file = write("reference.py", DOUBLING.replace("return x * 2", body))
    done = cli("compare", file, file, "--json")
    results = json.loads(done.stdout)["results"]["kernel_results"]
    assert (done.returncode, [r["verdict"] for r in results]) == (1, verdicts)
    assert reason in results[0]["reason"]


def test_a_tolerance_of_ones_own_and_no_timing():
    files = write("reference.py", DOUBLING), candidate("near.py", "return x * 2.001")
    done = cli("compare", *files, "--rtol", "1e-2", "--no-perf", "--json")
    near = kernel_results(done.stdout)["near"]
    assert (done.returncode, near["score"], near["performance_state"]) == (0, 1, "SKIPPED")
    assert json.loads(done.stdout)["results"]["winner"] is None


def test_inline_extensions_of_one_name_are_kept_apart():
    need("c++", "ninja")
    prelude = """
        import ctypes
        from torch.utils.cpp_extension import load_inline
        source = 'extern "C" int factor() {{ return {}; }}'
        quickly = {{"no_implicit_headers": True}} if torch.__version__ >= "2.8" else {{}}
        path = load_inline("same", source, is_python_module=False, **quickly)
        factor = ctypes.CDLL(path).factor
    """
    files = [candidate(f"by{n}.py", "return x * factor()", prelude.format(n)) for n in (2, 3)]
    done = cli("compare", write("reference.py", DOUBLING), *files, "--no-perf", "--json")
    assert [r["verdict"] for r in kernel_results(done.stdout).values()] == [
        "correct",
        "correct",
        "incorrect",
    ]


def test_a_baseline_without_inputs_is_bad_input_and_leaves_no_folder():
    done = cli("compare", *(candidate(name, "return x") for name in ("a.py", "b.py")))
    assert done.returncode == 2
    assert "a.py: there is no get_inputs()" in done.stderr
    assert not Path("results").exists()


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
@pytest.mark.parametrize(
    "words",
    [
        ["compare", "reference.py", "reference.py"],
        ["analyze", "reference.py"],
        ["analyze", "reference.py", "-t", "true"],
        ["op", "--api", "from torch import neg", "--input", "[2]", "input", "float32"],
    ],
)
def test_a_missing_device_exits_3(words, device):
    write("reference.py", DOUBLING)
    done = cli(*words, "--device", device)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert f"--device {device}" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_judge(number):
    files = [
        write("reference.py", DOUBLING),
        candidate("stopped.py", "open('first', 'w').write(str(os.getpid())); return x * 2"),
        candidate(
            "stuck.py",
            "open('p', 'w').write(str(os.getpid())); os.rename('p', 'second'); time.sleep(600)",
        ),
    ]
    with subprocess.Popen(
        [*COMMAND, "compare", *files],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as judge:
        assert eventually(Path("second").exists)
        os.kill(judge.pid, number)
    pids = [int(Path(name).read_text()) for name in ("first", "second")]
    assert eventually(lambda: all(map(is_gone, pids)), 10)
    if number != signal.SIGKILL:
        report = json.loads(Path("results/latest/compare_report.json").read_text())
        assert (judge.returncode, report["run"]["interrupted"]) == (130, True)
        assert kernel_results(report)["stuck"]["verdict"] == "inconclusive"


def test_only_random_weights_are_lent_and_only_a_candidates_own_class_is_judged():
    problem = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.randn(8, 8))
                self.register_buffer("mask", torch.ones(8, 8).tril(0))
                self.norm = torch.nn.BatchNorm1d(8)
            def forward(self, x):
                return self.norm(x @ (self.weight * self.mask))
        def get_inputs():
            torch.manual_seed(0)
            return [torch.randn(20, 8)]
    """
    files = [
        write("reference.py", problem),
        write("leaky.py", problem.replace("tril(0)", "tril(1)")),
        write("own.py", problem.replace("weight", "w").replace("randn(8, 8)", "rand(8, 8)")),
        write("borrowed.py", "from reference import Model\nclass Fast(Model): pass"),
    ]
    done = cli("compare", *files, "--no-perf", "--json")
    results = kernel_results(done.stdout)
    assert [r["verdict"] for r in results.values()] == [
        "correct",
        "incorrect",
        "incorrect",
        "error",
    ]
    assert results["reference"]["reason"].startswith("it is the baseline")
    assert "weights seem not" in results["own"]["reason"]
    assert "weights seem not" not in results["leaky"]["reason"]
    assert "call its new one ModelNew" in results["borrowed"]["reason"]
    assert "BatchNorm1d has fresh running statistics" in done.stderr


def test_a_first_file_that_is_not_the_baseline_is_judged_by_its_new_model():
    both = candidate("both.py", "return x", DOUBLING)
    done = cli(
        "compare", both, write("reference.py", DOUBLING), "--baseline", 1, "--no-perf", "--json"
    )
    assert kernel_results(done.stdout)["both"]["verdict"] == "incorrect"


@pytest.mark.parametrize("warmup", [None, 0])
def test_constant_inputs_are_checked_whether_or_not_the_first_call_is_timed(warmup):
    constant = DOUBLING.replace("torch.randn(100, 64)", "torch.linspace(-3, 3, 640)")
    files = [write("reference.py", constant), candidate("wrong.py", "return x.abs() * 2")]
    files.append(candidate("right.py", "return x + x"))
    _, wrong, right = kernscope.compare(files, warmup=warmup, budget=0.05).kernels
    assert (wrong.verdict, wrong.failing_inputs, right.verdict) == ("incorrect", "own", "correct")
    assert "own" in right.checks.inputs
