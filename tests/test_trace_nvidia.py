"""The tracer of NVIDIA's events, against a stand-in for CUPTI and on an H100's records."""

import sys
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from perfetto_schema import parse
from support import FIXTURES, write
from traced import ENV, timeline

import kernscope
from kernscope.formats import documents

# The driver starts the tracer at the program's first CUDA call. A launch takes 5 µs.
PROGRAM = """
    import ctypes, os, sys, time
    gpu, ns = ctypes.CDLL(sys.argv[1]), ctypes.c_uint64
    own = ctypes.CDLL(None)

    def start():
        ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()

    def launch(runtime=1, after=7000):
        now = time.time_ns()
        gpu.fake_call(1, 2, ns(now - 900), ns(now - 800))
        gpu.fake_call(runtime, 1, ns(now), ns(now + 5000))
        gpu.fake_kernel(b"_Z3addPfi", ns(now + after), ns(now + after + 2000))
        time.sleep(0.001)
        return now

    def wait_for_a_flush():
        for _ in range(3000):
            time.sleep(0.01 * (not gpu.fake_idle()))

    exec(sys.argv[2])
"""


@pytest.fixture
def traced(libcupti, monkeypatch):
    for name, value in (ENV | {"KERNSCOPE_CUPTI_LIBRARY": str(libcupti)}).items():
        monkeypatch.setenv(name, value)
    script = write("program.py", PROGRAM)
    return lambda code: kernscope.trace([sys.executable, "-S", script, str(libcupti), code])


def kernels(report):
    return sum(row.calls for row in report.device.kernels) if report.device else 0


@pytest.mark.parametrize("variable", ["STAND_IN_OLD_CUPTI", "STAND_IN_NEW_CUPTI"])
def test_calls_work_and_arrows_are_on_the_wall_clock(traced, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    report = traced(
        "start(); gpu.fake_device(); now = launch(); launch(runtime=0);"
        "gpu.fake_fill(0, ns(now + 10000), ns(now + 10500)); open('now', 'w').write(str(now))"
    )
    assert (report.exit_status, report.warnings) == (0, ())
    assert report.device.devices[0].name == "Stand-in"
    trace = timeline({"path": report.path})
    assert [(flow.source.name, flow.target.name) for flow in trace.flows] == [
        ("cudaLaunchKernel", "add(float*, int)"),
        ("cuLaunchKernel", "add(float*, int)"),
    ]
    assert {flow.target.start - flow.source.start for flow in trace.flows} == {7000}
    assert len(trace.slices) == 5 and trace.named("Memset")[0].track.name == "GPU 1 stream 7"
    assert trace.flows[0].source.start == pytest.approx(int(Path("now").read_text()), abs=10**5)
    assert "|_add(float*, int)" in next(Path(report.path).glob("roctracer-*.txt")).read_text()


def test_work_that_seems_to_start_before_its_launch_is_moved_and_said(traced):
    report = traced("start(); launch(); launch(after=-3000)")
    flows = timeline({"path": report.path}).flows
    assert sorted(flow.target.start - flow.source.start for flow in flows) == [0, 10_000]
    assert "1 of 2 kernels" in report.warnings[0] and "3.0 µs later" in report.warnings[0]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(3)", 3),
        ("os.abort()", 134),
        ("ctypes.string_at(1)", 139),
        ("wait_for_a_flush(); os.kill(os.getpid(), 9)", 137),
    ],
)
def test_finished_work_is_kept_however_the_program_ends(traced, ending, status):
    report = traced(f"start(); launch(); launch(); {ending}")
    assert (report.exit_status, kernels(report)) == (status, 2)


@pytest.mark.parametrize(
    ("code", "kept"),
    [
        ("start(); launch(); take(); assert not any(map(gpu.fake_is_enabled, (4, 5, 10)))", 1),
        ("take(); start(); assert not gpu.fake_is_enabled(10); launch()", 0),
        ("start(); launch(); gpu.fake_takeover()", 0),
    ],
)
def test_a_program_that_holds_cupti_costs_only_the_gpus_track(traced, code, kept):
    take = "take = lambda: own.cuptiActivityEnable(99) or gpu.fake_is_enabled(99) or 1 / 0"
    report = traced(f"ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL); {take}; {code}")
    assert (report.exit_status, kernels(report)) == (0, kept)
    (warning,) = report.warnings
    assert "uses CUPTI itself" in warning


def test_lost_and_unfinished_work_is_counted(traced):
    report = traced("start(); launch(); gpu.fake_drop(); gpu.fake_kernel(b'k', ns(0), ns(0))")
    assert report.dropped == {"gpu_work": 1} and kernels(report) == 1
    assert report.warnings[0].startswith("1 kernels or copies had not finished")
    with pytest.raises(kernscope.UsageError, match="lost 1 GPU events"):
        kernscope.diff(report, report.path, fail_above=0.05)
    assert any("dropped" in each for each in kernscope.diff(report, report).warnings)


def test_processes_that_use_one_gpu_in_turn_are_one_rank_and_one_device(traced):
    code = "start(); gpu.fake_device(); launch()"
    child = f"os.spawnl(os.P_WAIT, sys.executable, sys.executable, *sys.argv[:2], '{code}')"
    report = traced(f"{child}; {child}")
    assert (len(report.processes), kernels(report), report.warnings) == (2, 2, ())
    assert (len(report.device.ranks), len(report.device.devices)) == (1, 1)
    saved = write("saved.json", documents.encode(documents.of_record("trace", report)).decode())
    assert kernscope.diff(saved, report, fail_above=0.05).passed


def test_a_missing_cupti_is_said_with_the_remedy(traced, monkeypatch):
    monkeypatch.setenv("KERNSCOPE_CUPTI_LIBRARY", "/absent/libcupti.so")
    report = traced("start(); launch()")
    assert report.exit_status == 0 and "set KERNSCOPE_CUPTI_LIBRARY" in report.warnings[0]


def test_the_solver_on_two_ranks_of_an_h100():
    """Recorded by fixtures/record_trace.sh. It also shows that the first format still opens."""
    with tarfile.open(FIXTURES / "h100_solver_trace.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(member.name).parent.mkdir(parents=True, exist_ok=True)
            Path(member.name).write_bytes(archive.extractfile(member).read())
    report = kernscope.report(".", perfetto="all.proto", split_by=["relax"])
    assert [warning[:25] for warning in report.warnings] == ["several ranks share a GPU"]
    assert report.device.devices[0].name == "NVIDIA H100 80GB HBM3"
    assert {row.short_name: row.calls for row in report.device.kernels} == {
        "relax_kernel": 20 + 3 * 20,
        "change_kernel": 2 * 20,
    }
    assert [(stage.name, stage.steps) for stage in report.device.stages] == [("relax", 20)]
    assert {"Power", "GPUBusy", "L2CacheHit"} <= {track.name for track in report.tracks}
    trace = parse("all.proto")
    launches = [flow for flow in trace.flows if flow.target.category == "kernel"]
    assert Counter(flow.source.name for flow in launches) == {"cudaLaunchKernel": 120}
    assert all(flow.source.start < flow.target.start for flow in launches)
    assert kernscope.diff(".", report).passed
