"""`--workers`: jobs build and check side by side, and one at a time is timed on a device."""

import itertools
import json
import os
import shlex
import signal
import subprocess
import threading
from pathlib import Path

import pytest
import yaml
from support import COMMAND, DOUBLING, candidate, cli, eventually, kernel_results, need, write

import kernscope
from kernscope.hardware import devices
from kernscope.judge import lanes
from kernscope.model.device import Device
from kernscope.model.kernels import Command, Kernel, KernelSpec
from kernscope.process.turns import Turn

# Goes on only once two others have come as far, which they do only if they run side by side.
MEET = 'touch "$1/met.$2"; for _ in $(seq 1200); do [ $(ls "$1"/met.* | wc -l) -ge 3 ] && exit; sleep 0.05; done; exit 1'  # noqa: E501


def programs(**scripts):
    """A kernel config with a folder for each kernel, and these scripts to build and to test it."""
    kernels = []
    for name, (build, test) in scripts.items():
        write(f"{name}/build.sh", build)
        write(f"{name}/test.sh", test)
        commands = {"compile_command": "sh build.sh", "testcase_command": "sh test.sh"}
        kernels.append({"id": name, "type": "cpp", "working_dir": name, **commands})
    return write("k.yaml", yaml.safe_dump({"kernels": kernels}))


def meeting(name):
    return f"set -- .. {name}; {MEET}"


def logging(name):
    return f"echo {name} >> ../runs; sleep 0.02; echo {name} >> ../runs"


@pytest.mark.parametrize("command", [kernscope.analyze, kernscope.compare])
def test_programs_are_built_side_by_side_and_timed_alone(command):
    config = programs(**{name: (meeting(name), logging(name)) for name in "abc"})
    result = command(kernel_config=config, workers=3, iterations=4)
    assert [(k.id, k.verdict, k.timing.count) for k in result.kernels] == [
        (name, "correct", 4) for name in "abc"
    ]
    runs = Path("runs").read_text().split()
    # Each was tested once, in any order. No timed run began before the last had ended.
    assert sorted(runs[:6]) == list("aabbcc") and runs[6::2] == runs[7::2]
    saved = yaml.safe_load(Path("results/latest/config.yaml").read_text())
    assert [kernel["kernel_id"] for kernel in saved["kernels"]] == list("abc")
    assert [Path(kernel.log).name for kernel in result.kernels] == ["0_a.log", "1_b.log", "2_c.log"]


@pytest.mark.parametrize("command", [kernscope.analyze, kernscope.compare])
def test_a_testcase_that_fails_beside_others_is_run_again_alone(command):
    crowded = "[ -e seen ] && exit; touch seen; echo the port is taken; exit 1"
    config = programs(
        a=("", ""), crowded=("", crowded), wrong=("", "exit 1"), broken=("exit 1", "")
    )
    result = command(kernel_config=config, workers=4, perf=False)
    assert [k.verdict for k in result.kernels] == ["correct", "correct", "incorrect", "error"]
    (warning,) = result.run.warnings
    assert warning.startswith("crowded passed alone") and "the port is taken" in warning


@pytest.mark.parametrize("command", [kernscope.analyze, kernscope.compare])
def test_kernels_built_to_one_path_are_each_judged_as_themselves(command):
    need("cc")
    for name, status in (("right", 0), ("wrong", 1), ("apart", 0)):
        write(f"{name}.c", f"int main() {{ return {status}; }}")
    kernels = [
        {"id": name, "type": "cpp", "compile_command": f"cc {name}.c -o {out}"}
        | {"testcase_command": f"./{out}"}
        for name, out in (("right", "same"), ("wrong", "same"), ("apart", "own"))
    ]
    config = write("k.yaml", yaml.safe_dump({"kernels": kernels}))
    result = command(kernel_config=config, workers=3, iterations=2)
    assert [kernel.verdict for kernel in result.kernels] == ["correct", "incorrect", "correct"]
    assert result.kernels[0].timing and not result.run.warnings


@pytest.mark.parametrize("command", [kernscope.analyze, kernscope.compare])
def test_a_testcase_does_not_pass_on_a_file_that_its_neighbour_wrote(command):
    write("wrong.sh", "echo 1 > out; sleep 1; grep 2 out")
    write("right.sh", "sleep 0.5; echo 2 > out; grep 2 out")
    kernels = [{"id": name, "testcase_command": f"sh {name}.sh"} for name in ("wrong", "right")]
    config = write("k.yaml", yaml.safe_dump({"kernels": kernels}))
    result = command(kernel_config=config, workers=2, perf=False)
    assert [kernel.verdict for kernel in result.kernels] == ["incorrect", "correct"]


@pytest.mark.parametrize("perf", [False, True])
@pytest.mark.parametrize("command", [kernscope.analyze, kernscope.compare])
def test_nor_on_a_file_that_only_their_scripts_name(command, perf):
    config = programs(
        wrong=("", "echo 1 > ../out; sleep 1; grep 2 ../out"),
        right=("", "sleep 0.5; echo 2 > ../out; grep 2 ../out"),
    )
    result = command(kernel_config=config, workers=2, perf=perf, iterations=1)
    assert [kernel.verdict for kernel in result.kernels] == ["incorrect", "correct"]


@pytest.mark.parametrize(
    ("kernels", "groups"),
    [
        ([("p", "nvcc a.cu -o a", "./a"), ("p", "nvcc b.cu -o b", "./b")], [[0], [1]]),
        ([("p", "nvcc a.cu -o x", "./x"), ("q", "nvcc b.cu -o ../p/x", "../p/x")], [[0, 1]]),
        ([("p", "make a", "./a"), ("p/sub", "", "./b"), ("q", "make", "./c")], [[0, 1], [2]]),
        ([("p", "make -C ../build", "./a"), ("q", "make -C ../build", "./a")], [[0, 1]]),
        ([("p", "./gen ../k.h", "./a"), ("q", "./gen ../k.h", "./a")], [[0, 1]]),
        ([("p", "make", "../bin/x"), ("q", "make", "../bin/x")], [[0, 1]]),
        ([("p", "sh -c 'make; cp x ../x'", "./t"), ("q", "", "sh -c 'nice ../x'")], [[0, 1]]),
        ([("p", "", "./a --to=../out"), ("q", "", "./b --to=../out")], [[0, 1]]),
        ([("p", "", "./a /dev/shm/out"), ("q", "", "./b /dev/shm/out")], [[0, 1]]),
        (
            [("p", "", "python ../t.py /dev/null"), ("q", "", "python ../t.py /dev/null")],
            [[0], [1]],
        ),
        ([("p", "g++ a.cc -o libk.so", "python t.py"), ("p", "", "python t.py")], [[0, 1]]),
        ([("p", "", "python a.py"), ("p", "", "python b.py")], [[0], [1]]),
        ([("p", "cc a.c -o a", ""), ("q", "", ""), ("r", "", "../p/a")], [[0, 2], [1]]),
    ],
)
def test_only_kernels_that_cannot_overwrite_each_other_go_side_by_side(kernels, groups):
    def commands(line):
        return (Command(tuple(shlex.split(line)), line),) if line else ()

    made = [
        Kernel(
            spec=KernelSpec(id="k", place=""),
            type="cuda",
            cwd=str(Path(folder).absolute()),
            compile=commands(build),
            testcase=commands(test),
        )
        for folder, build, test in kernels
    ]
    assert lanes.lanes(made, timed=True) == groups


@pytest.mark.parametrize(
    ("line", "is_shared"),
    [
        ("./k > ../out", True),
        ('fopen("/tmp/out.bin", "wb");', True),
        ("./gen > ../k.h", True),
        ("cd /tmp", True),
        ("torch.save(y, '/dev/shm/y.pt')", True),
        ("cp y ~/y", True),
        ("cp y ${HOME}/y", True),
        ("#!/bin/sh\n./k > out/y 2> /dev/null", False),
        ('#include "../common.cuh"\nint half = n /two; // a/b /* c */ //d', False),
        ("date >> ../log; ./k > /tmp/out.$$", False),
        ("\0 /tmp/out", False),
    ],
)
@pytest.mark.parametrize("file", ["source", "script", "Makefile"])
def test_without_timing_the_paths_inside_a_kernels_files_count(file, line, is_shared):
    made = [
        Kernel(
            spec=KernelSpec(id="k", place=""),
            type="cuda",
            cwd=str(Path(folder).absolute()),
            sources=(str(Path(folder, "source").absolute()),),
            testcase=(Command(("sh", "script"), ""),),
        )
        for folder in "pq"
    ]
    for folder in "pq":
        write(f"{folder}/{file}", line)
    assert lanes.lanes(made, timed=False) == ([[0, 1]] if is_shared else [[0], [1]])
    assert lanes.lanes(made, timed=True) == [[0], [1]]


def test_a_suite_imports_side_by_side_and_times_one_problem_at_once(tmp_path):
    for name in "abc":
        noting = f"open('{tmp_path}/calls', 'a').write('{name}'); return x * 2"
        write(f"problems/{name}.py", DOUBLING.replace("return x * 2", noting))
        meet = f"import subprocess; subprocess.run(['sh', '-c', {MEET!r}, '', '.', '{name}'], check=True)"  # noqa: E501
        candidate(f"mine/{name}.py", noting, meet)
    result = kernscope.compare_suite("problems", "mine", workers=3, iterations=20)
    assert [problem.verdict for problem in result.problems] == ["correct"] * 3
    # The baseline, its control and the candidate: 60 timed calls, with no other job's among them.
    stretches = [
        (name, len(list(own))) for name, own in itertools.groupby(Path("calls").read_text())
    ]
    assert sorted(name for name, length in stretches[-3:] if length >= 60) == list("abc")
    for problem in result.problems:
        assert kernscope.report(problem.workspace).kernels[1].timing.count == 20


def test_a_problem_that_ran_out_of_memory_beside_others_is_judged_again_alone():
    once = "if not os.path.exists('seen'): open('seen', 'w'); raise MemoryError"
    for name, prelude in (("a", ""), ("b", once)):
        write(f"problems/{name}.py", DOUBLING)
        candidate(f"mine/{name}.py", "return x + x", prelude)
    result = kernscope.compare_suite("problems", "mine", workers=2, perf=False)
    assert [problem.verdict for problem in result.problems] == ["correct"] * 2
    assert len(list(Path("results/latest/problems/b").glob("compare_*"))) == 1


def test_a_worker_that_is_killed_is_replaced_but_not_for_ever():
    killing = "kill -9 $PPID"
    config = programs(once=("", f"[ -e seen ] || {{ touch seen; {killing}; }}"), ever=("", killing))
    done = cli("analyze", "-k", config, "-w", 2, "--no-perf", "--json")
    once, ever = kernel_results(done.stdout).values()
    assert (done.returncode, once["verdict"], ever["verdict"]) == (1, "correct", "inconclusive")
    assert "tried 3 times" in ever["reason"] and "SIGKILL" in ever["reason"]
    assert "once (0): its worker was killed" in done.stderr


@pytest.mark.parametrize("command", ["analyze", "compare"])
def test_ctrl_c_ends_every_job_and_keeps_what_is_done(command, mark):
    stuck = ("touch ../began.$$; sleep 600", "")
    words = [command, "-k", programs(a=("", "touch ../tested"), b=stuck, c=stuck), "-w", "3"]
    with subprocess.Popen([*COMMAND, *words, "--no-perf", "--json"], stdout=subprocess.PIPE) as run:
        try:
            assert eventually(lambda: len(list(Path().glob("began.*"))) == 2)
            assert eventually(lambda: Path("tested").exists() and len(sleeping(mark())) == 2)
        finally:
            run.send_signal(signal.SIGINT)
        report = json.loads(run.stdout.read())
    assert (run.returncode, report["run"]["interrupted"]) == (130, True)
    assert [k["verdict"] for k in kernel_results(report).values()][1:] == ["inconclusive"] * 2
    assert eventually(lambda: not mark(), 10)


def sleeping(pids):
    return [pid for pid in pids if devices.read_file(Path(f"/proc/{pid}/comm")) == "sleep"]


def test_workers_end_with_a_caller_that_is_killed(mark):
    config = programs(a=("sleep 600", ""), b=("sleep 600", ""))
    with subprocess.Popen([*COMMAND, "analyze", "-k", config, "-w", "2"]) as run:
        try:
            assert eventually(lambda: len(sleeping(mark())) == 2)
        finally:
            run.kill()
    assert eventually(lambda: not mark(), 30)


@pytest.mark.parametrize(
    ("scheduler", "flags", "seen"),
    [
        ({}, {}, ["0", "1", "3"]),
        ({"gpu_devices": [3, 1]}, {}, ["1", "3", "3"]),
        ({"gpu_devices": 1}, {"workers": 1}, ["1", "1", "1"]),
    ],
)
def test_workers_are_dealt_to_the_gpus_of_one_model(monkeypatch, scheduler, flags, seen):
    models = ["H100", "H100", "T400", "H100"]
    gpus = [Device(kind="cuda", name=name, index=index) for index, name in enumerate(models)]
    monkeypatch.setattr(devices, "accelerators", lambda: gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    config = programs(**dict.fromkeys("abc", ("", "echo $CUDA_VISIBLE_DEVICES >> ../seen")))
    defaults = write("c.yaml", yaml.safe_dump({"scheduler": {"max_workers": 3, **scheduler}}))
    assert kernscope.analyze(kernel_config=config, config=defaults, perf=False, **flags).passed
    assert sorted(Path("seen").read_text().split()) == seen


def test_turns_keep_out_whoever_would_disturb_a_timing_and_nobody_else(tmp_path):
    events = []

    def job(name, gpu, *, host=None):
        def work():
            with Turn(str(tmp_path), gpu) as turn:
                if host is not None:
                    turn.take(host=host)
                events.append(name)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        return thread

    with Turn(str(tmp_path), "cuda0") as timed:
        timed.take(host=False)
        job("timed on another GPU", "cuda1", host=False).join()
        waiting = [
            job("checked on this GPU", "cuda0"),
            job("timed on the host", "cuda1", host=True),
        ]
        for thread in waiting:
            thread.join(0.2)
        assert events == ["timed on another GPU"]
    assert eventually(lambda: len(events) == 3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["analyze", "a.py", "-w", "0"], "--workers is 0"),
        (["analyze", "a.py", "-e", "containr"], "did you mean 'container'?"),
        (["analyze", "a.py", "-e", "container"], "pass --docker-image"),
        (["analyze", "a.py", "-e", "ray", "--docker-image", "x"], "is for -e container"),
        (["analyze", "a.py", "-e", "local", "--ray-address", "x"], "is for -e ray"),
        (["op", "--api", "from torch import relu", "-e", "ray"], "this machine only"),
        (["profile", "-e", "container", "--", "true"], "this machine only"),
        (["report", "a.py", "-e", "container"], "use one of local, ray"),
    ],
)
def test_an_environment_is_never_silently_left_unused(words, said):
    write("a.py", DOUBLING)
    done = cli(*words)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert not os.access("results", os.F_OK)
