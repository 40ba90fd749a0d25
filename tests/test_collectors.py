"""Each vendor's back end, against stand-ins for the vendor's own library or tool."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import warm
from support import (
    DOUBLING,
    FIXTURES,
    STAND_INS,
    candidate,
    cli,
    kernel_results,
    shared,
    write,
)

import kernscope
from kernscope.cli.main import main
from kernscope.collect import cupti
from kernscope.formats import cupti_log
from kernscope.hardware import devices
from kernscope.model.device import Device

# What the CUDA driver does with CUDA_INJECTION64_PATH, followed by a program's launches.
PROGRAM = """
    import ctypes, os, sys
    if "CUDA_INJECTION64_PATH" in os.environ:
        ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
    gpu = ctypes.CDLL(sys.argv[1])
    name, add, tail = b"k", b"_Z3addPfi", b"tail"
    exec(sys.argv[2])
"""


def pretend(monkeypatch, kind):
    monkeypatch.setattr(devices, "accelerators", lambda: [Device(kind=kind, name="Stand-in")])
    monkeypatch.delenv(devices.VISIBILITY[kind], raising=False)


@pytest.fixture
def on_nvidia(libcupti, monkeypatch):
    pretend(monkeypatch, "cuda")
    monkeypatch.setenv("KERNSCOPE_CUPTI_LIBRARY", str(libcupti))

    def config(*programs):
        script = write("program.py", PROGRAM)
        commands = ([sys.executable, script, str(libcupti), code] for code in programs)
        entries = [{"type": "cuda", "testcase_command": command} for command in commands]
        return write("k.yaml", json.dumps({"kernels": entries}))

    return config


def test_a_programs_time_is_the_union_of_its_kernels(on_nvidia):
    code = (
        "gpu.fake_copy(1, 900); gpu.fake_kernel(add, 1000, 4000);"
        "gpu.fake_kernel(add, 3000, 5000); gpu.fake_kernel(tail, 9000, 9500)"
    )
    (kernel,) = kernscope.analyze(kernel_config=on_nvidia(code), iterations=2).kernels
    assert (kernel.time_us, kernel.timing.clock) == (4.5, "device")
    rows = [(r.name, r.count, r.min_us, r.max_us) for r in kernel.timing.kernels]
    assert rows == [("add(float*, int)", 4, 2.0, 3.0), ("tail", 2, 0.5, 0.5)]
    report = json.loads(Path("results/latest/analyze_report.json").read_text())
    assert report["results"][0]["performance_result"]["kernels"][0] == {
        "kernel_name": "add(float*, int)",
        "dispatch_count": 2,
        "duration_ns": {"avg": 2500, "min": 2000, "max": 3000, "total": 5000},
    }

    filtered = kernscope.analyze(kernel_config=on_nvidia(code), iterations=1, kernel_filter="^t")
    assert filtered.kernels[0].time_us == 0.5
    (unmatched,) = kernscope.analyze(kernel_config=on_nvidia(code), kernel_filter="gemm").kernels
    assert unmatched.time_us is None
    assert "matches no kernel; it ran add(float*, int), tail" in unmatched.performance.reason


def test_many_launches_span_many_buffers(on_nvidia):
    code = "for i in range(20000): gpu.fake_kernel(name, 10 * i + 1, 10 * i + 6)"
    (kernel,) = kernscope.analyze(kernel_config=on_nvidia(code), iterations=1).kernels
    assert (kernel.time_us, kernel.timing.kernels[0].count) == (100, 20000)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("gpu.fake_drop()", "dropped 1 records"),
        ("gpu.fake_takeover()", "another CUPTI client"),
        ("os._exit(0)", "ended before its records were collected"),
        ("gpu.fake_kernel(name, 0, 0)", "unfinished"),
    ],
)
def test_lost_records_give_no_time(on_nvidia, ending, reason):
    config = on_nvidia(f"gpu.fake_kernel(name, 1, 2); {ending}")
    (kernel,) = kernscope.analyze(kernel_config=config).kernels
    assert (kernel.verdict, kernel.performance.state, kernel.time_us) == ("correct", "FAILED", None)
    assert reason in kernel.performance.reason


def test_programs_are_ranked_by_kernels_and_wall_time_is_kept_apart(on_nvidia):
    slow, quick = (f"gpu.fake_kernel(name, 1000, {end})" for end in (9000, 3000))
    result = kernscope.compare(kernel_config=on_nvidia(slow, quick, "pass"), budget=0.1)
    assert [kernel.timing.clock for kernel in result.kernels] == ["device", "device", "wall"]
    assert result.ranking == (1, 0)
    assert result.kernels[1].speedup.estimate == pytest.approx(4)
    assert result.kernels[2].speedup is None


def test_without_a_compiler_a_gpu_program_is_not_given_wall_time(on_nvidia, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("KERNSCOPE_CACHE", str(tmp_path / "empty"))
    (kernel,) = kernscope.analyze(kernel_config=on_nvidia("pass")).kernels
    assert kernel.time_us is None
    assert "no C compiler" in kernel.performance.reason


def test_the_collector_reads_every_kind_of_record(libcupti):
    code = f"""
        import ctypes
        ours, gpu = ctypes.CDLL("{cupti.build()}"), ctypes.CDLL("{libcupti}")
        assert ours.kernscope_start(b"{libcupti}") == 0 and ours.kernscope_open(b"log") == 0
        gpu.fake_kernel(b"flush", 1, 2)
        gpu.fake_fill({cupti_log.ENTER}, 3, 4)
        gpu.fake_copy(5, 6), gpu.fake_peer_copy(7, 8), gpu.fake_fill(0, 9, 10)
        gpu.fake_fill({cupti_log.LEAVE}, 11, 12)
        ours.kernscope_close()
    """
    subprocess.run([sys.executable, write("calls.py", code)], check=True)
    (call,) = cupti_log.read_calls(Path("log"), 1)
    spans = [(span.name, span.start_ns, span.end_ns) for span in call]
    assert spans == [("Memcpy HtoD", 5, 6), ("Memcpy PtoP", 7, 8), ("Memset", 9, 10)]
    assert "copy 7 8 1 7 4 10\n" in Path("log").read_text()


@pytest.fixture
def on_amd(monkeypatch):
    pretend(monkeypatch, "rocm")
    monkeypatch.setenv("PATH", f"{STAND_INS / 'bin'}:{os.environ['PATH']}")
    return lambda: kernscope.analyze(write("k.hip", ""), testcase="true", iterations=2).kernels[0]


def test_rocprofv3_times_a_hip_program(on_amd, monkeypatch):
    trace = """
        "Kind","Agent_Id","Kernel_Name","Start_Timestamp","End_Timestamp"
        "KERNEL_DISPATCH","Agent 2","gemm(float*, int)",9000,12000
        "KERNEL_DISPATCH","Agent 2","__amd_rocclr_copyBuffer",1000,8000
    """
    monkeypatch.setenv("STAND_IN_TRACE", str(Path(write("trace.csv", trace)).absolute()))
    kernel = on_amd()
    assert (kernel.time_us, kernel.timing.method) == (3.0, "rocprofv3")
    assert [row.name for row in kernel.timing.kernels] == ["gemm(float*, int)"]


def test_rocprofv3_on_a_recording(on_amd, monkeypatch):
    monkeypatch.setenv("STAND_IN_TRACE", str(shared("amd/rocprofv3/docs_rocm7.0/kernel_trace.csv")))
    rows = {row.name: row for row in on_amd().timing.kernels}
    assert rows["divide_kernel(float*, float const*, float const*, int, int)"].min_us <= 11.2
    assert len(rows) == 4


def test_a_hip_program_with_no_kernels_gets_wall_time(on_amd):
    assert on_amd().timing.clock == "wall"


def test_a_broken_profiler_does_not_make_a_kernel_wrong(on_amd, monkeypatch):
    monkeypatch.setenv("STAND_IN_BROKEN", "1")
    kernel = on_amd()
    assert (kernel.verdict, kernel.time_us) == ("correct", None)
    assert "cannot open the device" in kernel.performance.reason


def test_a_testcase_that_passes_only_once_is_not_blamed_on_the_tracer(on_nvidia):
    (kernel,) = kernscope.analyze(kernel_config=on_nvidia("os.mkdir('once')")).kernels
    assert kernel.verdict == "incorrect"
    assert "after passing at first" in kernel.reason


def test_a_program_is_sent_to_the_device_that_was_named(monkeypatch):
    gpus = [Device(kind="rocm", name="Stand-in", index=index) for index in range(2)]
    monkeypatch.setattr(devices, "accelerators", lambda: gpus)
    monkeypatch.delenv("HIP_VISIBLE_DEVICES")
    testcase = "sh -c 'env > seen'"
    kernscope.analyze(write("k.hip", ""), testcase=testcase, device="rocm:1", perf=False)
    assert "HIP_VISIBLE_DEVICES=1" in Path("seen").read_text().splitlines()


ON_ASCEND = {"PYTHONPATH": os.pathsep.join([str(STAND_INS / "npu"), *sys.path])}
TWO_INPUTS = ["--input", "[10,10]", "input", "float32", "--input", "[10,10]", "other", "float16"]


@pytest.fixture(autouse=True, scope="module")
def _warm_on_ascend():
    with warm.server(**ON_ASCEND):
        yield


def test_op_on_ascend_reports_op_statistic_without_the_flush():
    words = ["op", "--api", "from torch import add", *TWO_INPUTS, "--iterations", 3, "--json"]
    done = cli(*words, "--device", "npu", env=ON_ASCEND)
    report = json.loads(done.stdout)
    table = report["implementations"]["float32_float16"]
    assert [list(row.values()) for row in table["data"]] == [
        ["Add", "AI_VECTOR_CORE", 12.5, 12.5, 12.5, 3]
    ]
    assert "ZerosLike" in Path(table["source_file"]).read_text()
    assert report["cases"][0]["results"][0]["time_us"] == 12.5
    assert report["run"]["device"]["kind"] == "npu"


def test_the_command_that_reproduces_a_failure_runs_on_an_accelerator():
    files = write("reference.py", DOUBLING), candidate("a.py", "return x * 3")
    first = cli("compare", *files, "--no-perf", "--json", env=ON_ASCEND)
    wrong = kernel_results(first.stdout)["a"]
    assert "--device npu:0" in wrong["reproduce"]
    assert wrong["reason"] in cli(*shlex.split(wrong["reproduce"])[1:], env=ON_ASCEND).stdout


def test_a_silent_failure_of_the_ascend_profiler_is_noticed():
    words = ["op", "--api", "from torch import add", *TWO_INPUTS, "--iterations", 1]
    done = cli(*words, "--device", "npu", env={**ON_ASCEND, "STAND_IN_BROKEN": "1"})
    assert done.returncode == 1
    assert "wrote no op_statistic.csv" in done.stdout


@pytest.mark.parametrize(
    ("logs", "verdict", "says"),
    [
        (["clean", "clean"], "correct", "its testcase passed"),
        (["overrun", "clean"], "incorrect", "memcheck reports: Invalid __global__ read"),
        (["clean", "race"], "incorrect", "racecheck reports: Race reported"),
        (["absent", "clean"], "inconclusive", "memcheck could not check it"),
    ],
)
def test_a_program_is_judged_by_what_the_sanitizer_logs(monkeypatch, logs, verdict, says):
    pretend(monkeypatch, "cuda")
    script = f"""
        #!/bin/sh
        [ "$2" = memcheck ] && log={logs[0]} || log={logs[1]}
        cp {FIXTURES}/h100_$log.$2 "$8"
        shift 8; exec "$@"
    """
    write("bin/compute-sanitizer", script, executable=True)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    main(["analyze", write("a.cu", ""), "-t", "true", "--sanitize", "--no-perf"])
    (result,) = kernel_results(Path("results/latest/analyze_report.json").read_text()).values()
    assert result["verdict"] == verdict and says in result["reason"]
