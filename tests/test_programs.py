"""`analyze` and `compare` on programs."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from support import ROOT, STAND_INS, cli, eventually, is_gone, kernel_results, need, write

import kernscope
from kernscope.hardware import devices
from kernscope.process import children


def config(*kernels, **sections):
    entries = [{"type": "cpp", **kernel} for kernel in kernels]
    return write("k.yaml", json.dumps({"kernels": entries, **sections}, indent=1))


def test_a_pass_without_timing_scores_one():
    write("code/run.sh", "#!/bin/sh\ntest -f k.hip", executable=True)
    done = cli("-v", "analyze", write("code/k.hip", ""), "-t", "./run.sh", "--no-perf")
    assert done.returncode == 0
    for line in (
        "Kernel: k",
        "Type: HIP",
        "Compiling: SKIPPED",
        "Correctness: SUCCESS",
        "Score: 1.00",
    ):
        assert line in done.stdout.splitlines()
    workspace = Path(done.stdout.splitlines()[-1].removeprefix("Workspace: "))
    report = json.loads((workspace / "analyze_report.json").read_text())
    assert workspace == Path.cwd() / f"results/analyze_k_{report['timestamp']}"
    (result,) = report["results"]
    assert result["correctness_result"] == {"success": True, "errors": None}
    assert (result["score"], result["performance_result"], result["errors"]) == (1.0, None, [])


def test_nothing_but_a_passing_testcase_is_a_pass():
    need("g++")
    write("bad.cpp", "int main() { return undeclared; }")
    cases = {
        "uncompiled": (
            {"compile_command": "g++ bad.cpp", "testcase_command": "true"},
            "error",
            "bad.cpp:1:",
        ),
        "untested": ({}, "inconclusive", "no testcase"),
        "wrong": (
            {"testcase_command": "sh -c 'echo off by one; exit 1'"},
            "incorrect",
            "off by one",
        ),
        "second": (
            {"testcase_command": [["true"], ["false"], ["touch", "ran"]]},
            "incorrect",
            "`false`",
        ),
        "crashes": ({"testcase_command": "sh -c 'kill -SEGV $$'"}, "error", "SIGSEGV"),
        "hangs": (
            {"testcase_command": "sh -c 'sleep 600 & echo $! > pid; wait'"},
            "error",
            "timed out",
        ),
        "unbuilt": ({"testcase_command": "./absent"}, "error", "build it first"),
        "scriptless": ({"testcase_command": "python absent.py"}, "error", "can't open file"),
        "flaky": ({"testcase_command": "mkdir once"}, "incorrect", "after passing at first"),
        "fine": ({"testcase_command": "true"}, "correct", "passed"),
    }
    file = config(*({"id": name, **entry} for name, (entry, _, _) in cases.items()))
    done = cli("analyze", "-k", file, "--timeout", 3, "--budget", 0.1, "--json")
    assert done.returncode == 1
    for name, result in kernel_results(done.stdout).items():
        _, verdict, reason = cases[name]
        assert (result["verdict"], result["score"]) == (verdict, float(name == "fine")), name
        assert (result["correctness_state"] == "SUCCESS") == (name == "fine")
        assert reason in result["reason"]
    assert not Path("ran").exists()
    assert eventually(lambda: is_gone(int(Path("pid").read_text())), 10)


def test_kernels_built_to_one_path_are_each_timed_as_themselves():
    for name, seconds in (("slow", 0.2), ("quick", 0)):
        write(name, f"#!/bin/sh\necho {name} >> ran\nsleep {seconds}", executable=True)
    Path("out").mkdir()
    write("run.sh", "#!/bin/sh\nout/built", executable=True)
    kernels = (
        {"id": n, "compile_command": f"cp {n} out/built", "testcase_command": f"./run.sh {n}"}
        for n in ("slow", "quick")
    )
    result = kernscope.compare(kernel_config=config(*kernels), iterations=6)
    assert sorted(Path("ran").read_text().split()) == ["quick"] * 7 + ["slow"] * 7
    assert result.kernels[0].timing.clock == "wall"
    assert result.kernels[0].time_us > 200_000
    assert result.ranking == (1, 0)


def test_variables_are_expanded_when_it_runs_and_no_secret_is_stored(monkeypatch):
    monkeypatch.setenv("HOME_OF", str(Path.cwd()))
    monkeypatch.setenv("API_TOKEN", "hunter2")
    write(
        "bin/check",
        '#!/bin/sh\ntest "$1$2$DEPTH$HF_TOKEN" = "a bhunter203swordfish"',
        executable=True,
    )
    text = """
        kernel:
          type: CPP
          working_dir: ${HOME_OF}/bin
          env: {PATH: $HOME_OF/bin, DEPTH: 03, HF_TOKEN: swordfish}
          testcase_command: check "a b" ${API_TOKEN}
    """
    result = kernscope.analyze(kernel_config=write("k.yaml", text), iterations=1)
    assert result.passed
    stored = "".join(p.read_text() for p in Path(result.run.workspace).rglob("*") if p.is_file())
    assert "hunter2" not in stored and "swordfish" not in stored
    (entry,) = yaml.safe_load(Path("results/latest/config.yaml").read_text())["kernels"]
    assert entry["testcase_command"] == ["check", "a b", "${API_TOKEN}"]


def test_the_default_compile_and_a_prof_command():
    need("g++")
    write("k.cpp", "int main() {}")
    kernel = {
        "source_files": "k.cpp",
        "testcase_command": "./k.out",
        "prof_command": "touch profiled",
    }
    framework = write("c.yaml", "compiling: {enable_default_compile: yes}")
    (result,) = kernel_results(
        cli("-c", framework, "analyze", "-k", config(kernel), "--json").stdout
    ).values()
    assert (result["compiling_state"], result["score"], result["time_us"]) == ("SUCCESS", 1, None)
    assert result["performance_result"]["summary"]["custom_profiling_complete"]["value"] == 1
    assert Path("profiled").exists()


def test_runs_in_the_same_second_get_their_own_folders():
    file = config({"testcase_command": "true"})
    folders = [kernscope.analyze(kernel_config=file, perf=False).run.workspace for _ in range(3)]
    assert len(set(folders)) == 3
    assert Path("results/latest").resolve() == Path(folders[-1])


def accordo_config(optimized_prints):
    for name, value in (("ref", 1), ("opt", optimized_prints), ("third", 1)):
        write(f"bin/{name}", f"#!/bin/sh\necho {value}", executable=True)
    accordo = {
        "kernel_name": "k",
        "reference_binary": "bin/ref",
        "optimized_binary": "bin/opt",
        "atol": "1e-3",
    }
    kernels = ({"id": name, "testcase_command": f"bin/{name}"} for name in ("ref", "opt", "third"))
    return config(*kernels, correctness={"backend": "accordo", "accordo": accordo})


@pytest.mark.parametrize(("value", "verdict"), [(1.0005, "correct"), (1.1, "incorrect")])
def test_accordo_is_read_by_what_it_prints(value, verdict, monkeypatch):
    monkeypatch.setenv("PATH", f"{STAND_INS / 'bin'}:{os.environ['PATH']}")
    result = kernscope.compare(kernel_config=accordo_config(value), perf=False)
    assert [kernel.verdict for kernel in result.kernels] == ["correct", verdict, "inconclusive"]


def test_a_missing_accordo_or_compiler_is_the_machines_lack(monkeypatch):
    monkeypatch.setattr("kernscope.hardware.tools.find_program", lambda name: None)
    with pytest.raises(kernscope.MachineError, match=r"k.yaml:\d+: accordo is not installed"):
        kernscope.compare(kernel_config=accordo_config(1))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(kernscope.MachineError, match="needs amdclang"):
        kernscope.analyze(write("k.hip", ""), compile_command="amdclang++ k.hip", testcase="./k")


@pytest.mark.parametrize(("kind", "compiler"), [("cpp", "g++"), ("cuda", "nvcc"), ("hip", "hipcc")])
def test_the_vector_add_examples_build_and_pass_where_they_can_run(kind, compiler):
    need(compiler)
    folder = f"examples/simple_{kind}_test"
    shutil.copytree(ROOT / folder, folder)
    (kernel,) = kernscope.analyze(
        kernel_config=f"{folder}/analyze_default.yaml", iterations=1
    ).kernels
    assert kernel.compiling.state == "SUCCESS"
    runs = {"cpp": True, "cuda": devices.nvidia_gpus(), "hip": devices.amd_gpus()}[kind]
    assert (kernel.verdict == "correct") == (kernel.time_us is not None) == bool(runs)
    assert runs or devices.accelerators() or "needs a GPU" in kernel.reason


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize(
    "said", ["AssertionError: Torch not compiled with CUDA enabled", "0 active drivers ([])"]
)
def test_a_testcase_that_finds_no_gpu_is_not_called_wrong(monkeypatch, has_gpu, said):
    monkeypatch.setattr(
        devices, "accelerators", lambda: [kernscope.Device(kind="cuda", name="x")] * has_gpu
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    test = write("test.sh", f"echo '{said}'; exit 1")
    (kernel,) = kernscope.analyze(test, testcase="sh test.sh").kernels
    assert kernel.verdict == "inconclusive" and "needs a GPU" in kernel.reason


def test_a_python_without_memfd_create_runs_programs(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert children.run(["echo", "heard"], timeout=60).output == "heard\n"


def test_the_composable_kernel_example(monkeypatch):
    example = ROOT / "examples/ck_grouped_gemm_compare.yaml"
    monkeypatch.delenv("CK_HOME", raising=False)
    with pytest.raises(kernscope.UsageError, match=r"yaml:\d+: \$\{CK_HOME\} is not set"):
        kernscope.compare(kernel_config=example)
    monkeypatch.setenv("CK_HOME", str(Path.cwd()))
    for name, status in (("bf16", 0), ("fp16", 1)):
        write(
            f"build/bin/example_grouped_gemm_xdl_{name}",
            f"#!/bin/sh\nexit {status}",
            executable=True,
        )
    result = kernscope.compare(kernel_config=example, perf=False)
    assert ([kernel.verdict for kernel in result.kernels], result.winner) == (
        ["correct", "incorrect"],
        0,
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_prebuilt_program_that_another_build_replaces_is_not_timed(order):
    for name in ("app", "new"):
        write(name, f"#!/bin/sh\n# {name} {name * len(name)}", executable=True)
    old = {"id": "old", "testcase_command": "./app"}
    new = {"id": "new", "compile_command": "cp new app", "testcase_command": "./app"}
    result = kernscope.compare(kernel_config=config(*[old, new][::order]), iterations=1)
    old, new = result.kernels[::order]
    assert old.time_us is None and new.time_us
    assert "overwrote app" in old.reason + old.performance.reason


def test_the_type_comes_from_all_of_the_sources():
    sources = [write("main.cpp", ""), write("kernel.cu", "")]
    file = config({"type": None, "source_files": sources, "testcase_command": "true"})
    assert kernscope.analyze(kernel_config=file, perf=False).kernels[0].type == "cuda"
