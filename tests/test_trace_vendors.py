"""Tracing under rocprofv3 and msprof, on their stand-ins and on real recordings."""

import csv
import json
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from support import STAND_INS, eventually, shared, write

from kernscope.analysis.tracing.counters import DERIVED
from kernscope.analysis.tracing.series import of_vendor, summary
from kernscope.collect.tracing import vendors
from kernscope.hardware import devices, tools
from kernscope.model.device import Device
from kernscope.model.timeline import Kind
from kernscope.model.trace_settings import TraceSettings

FOLDER = Path("rank")
ASCEND = "ascend/level1_ascend_pt/ASCEND_PROFILER_OUTPUT"
ASCEND_PID, ASCEND_WALL_NS = 3096504, 1_736_400_000 * 10**9
TELLING = [
    "sh",
    "-c",
    'printf "%s|" "$@" $LD_PRELOAD $UNDER_TOOL; cat; echo said >&2; exit 7',
    "sh",
]


def with_stand_ins(monkeypatch, **files):
    monkeypatch.setenv("PATH", f"{STAND_INS / 'bin'}:{os.environ['PATH']}")
    for name, path in files.items():
        monkeypatch.setenv(f"STAND_IN_{name}", str(path))


@pytest.fixture
def amd(monkeypatch):
    gpus = [Device(kind="rocm", name="AMD", index=at, architecture="gfx942") for at in range(8)]
    monkeypatch.setattr(devices, "amd_gpus", lambda: gpus)
    monkeypatch.delenv("HIP_VISIBLE_DEVICES")
    with_stand_ins(monkeypatch, CALLS=Path("calls").absolute())


@pytest.fixture
def gemm(amd, monkeypatch):
    workload = shared("amd/rocprof-compute/mi325x_gemm/pmc_perf.csv")
    agents = shared("amd/rocprofv3/mi325x_trace/66960_agent_info.csv")
    with_stand_ins(monkeypatch, WORKLOAD=workload, AGENTS=agents)
    return table(workload)


@pytest.fixture
def npu(monkeypatch):
    npus = [Device(kind="npu", name="Ascend NPU", index=at) for at in range(2)]
    monkeypatch.setattr(devices, "ascend_npus", lambda: npus)
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES")
    with_stand_ins(monkeypatch, TABLE=shared(f"{ASCEND}/kernel_details.csv"), PID=ASCEND_PID)


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def run(command=("true",), preload=None, **settings):
    wrapped = vendors.wrap(command, FOLDER, TraceSettings(**settings))
    env = os.environ | ({"LD_PRELOAD": preload} if preload else {})
    done = subprocess.run(wrapped.command, env=env, input="in", capture_output=True, text=True)
    return done, wrapped.warnings


def counts(timeline):
    return {kind: len(rows) for kind in Kind if len(rows := timeline.rows(kind))}


def test_elsewhere_the_command_is_unchanged():
    wrapped = vendors.wrap(["./app", "1"], FOLDER, TraceSettings(counters=("GPUBusy",)))
    assert wrapped == vendors.Wrapped(command=["./app", "1"]) and not FOLDER.exists()
    found = of_vendor(FOLDER, 0)
    assert (found.timelines, found.series, found.warnings) == ({}, [], [])


@pytest.mark.parametrize(("vendor", "remedy"), [("amd", "ROCM_PATH"), ("npu", "set_env.sh")])
def test_a_missing_tool_costs_only_its_tracks(request, monkeypatch, vendor, remedy):
    request.getfixturevalue(vendor)
    monkeypatch.setattr(tools, "find_program", lambda _: None)
    assert vendors.wrap(["./app"], FOLDER, TraceSettings(gpu=False)).warnings == []
    wrapped = vendors.wrap(["./app"], FOLDER, TraceSettings())
    assert wrapped.command == ["./app"] and remedy in wrapped.warnings[0]


@pytest.mark.parametrize(("vendor", "version"), [("gemm", "7.0"), ("gemm", "6.2"), ("npu", "")])
def test_the_program_runs_as_it_would_alone(request, monkeypatch, vendor, version):
    request.getfixturevalue(vendor)
    monkeypatch.setenv("STAND_IN_ROCM", version)
    done, warnings = run([*TELLING, "a b", "", "--", "$x"], "libm.so.6", counters=("VALUBusy",))
    assert (done.returncode, done.stdout, done.stderr) == (7, "a b||--|$x|libm.so.6|1|in", "said\n")
    found = of_vendor(FOLDER, ASCEND_WALL_NS)
    assert (warnings, [each.name for each in found.series]) == ([], ["VALUBusy"])


def test_hip_calls_and_kernels_of_a_recording(amd, monkeypatch):
    recording = shared("amd/rocprofv3/rdna_trace_pmc")
    with_stand_ins(monkeypatch, TABLES=recording)
    run()
    ((pid, timeline),) = of_vendor(FOLDER, 12345).timelines.items()
    assert list(FOLDER.rglob(f"{pid}_kernel_trace.csv"))
    assert counts(timeline) == {Kind.KERNEL: 144, Kind.CALL: 920}
    events, kernels, calls = timeline.events, timeline.rows(Kind.KERNEL), timeline.rows(Kind.CALL)
    rows = table(recording / "decode_kernel_trace.csv")
    assert events.start[kernels].tolist() == [int(row["Start_Timestamp"]) for row in rows]
    assert {timeline.lanes[lane] for lane in events.lane[calls]} == {(2684120, 2684120)}
    assert np.isin(events.link[kernels], events.link[calls]).any()

    since, until = int(events.start[kernels[10]]) + 1, int(events.end[kernels[19]]) - 1
    (clipped,) = of_vendor(FOLDER, 0, (since, until)).timelines.values()
    inside = (events.end[kernels] >= since) & (events.start[kernels] <= until)
    assert counts(clipped)[Kind.KERNEL] == inside.sum() < 15 and clipped.extent == (since, until)
    assert "all 1,064 events" in of_vendor(FOLDER, 0, (0, 1000)).warnings[0]


def test_only_what_is_switched_on_is_asked_for(amd, monkeypatch):
    with_stand_ins(monkeypatch, TABLES=shared("amd/rocprofv3/docs_rocm7.0"))
    run(kernels=False, copies=False)
    assert [path.name.partition("_")[2] for path in FOLDER.rglob("*.csv")] == [
        "marker_api_trace.csv"
    ]
    (timeline,) = of_vendor(FOLDER, 0).timelines.values()
    assert Kind.ANNOTATION in counts(timeline)


def test_the_five_counters_from_raw_ones_in_one_pass(gemm):
    extra = ("SQ_INSTS:device=0", "SQ_INSTS_VALU:device=1", "GRBM_SPI_BUSY", "L2CacheHits")
    _, warnings = run(counters=(*DERIVED, *extra))
    assert len(Path("calls").read_text().splitlines()) == 1
    assert "GRBM_SPI_BUSY was not recorded: it does not fit" in warnings[0]
    assert "did you mean 'L2CacheHit'?" in warnings[1] and len(warnings) == 2
    found = of_vendor(FOLDER, 0)
    assert any("one at a time" in warning for warning in found.warnings)
    (timeline,) = found.timelines.values()
    assert {lane.owner for lane in timeline.lanes} == set(timeline.chips) == {0}

    row = max(gemm, key=lambda row: float(row["SQ_ACTIVE_INST_VALU"]))
    start, end = (int(row[key].split(".")[0]) for key in ("Start_Timestamp", "End_Timestamp"))
    raw = {name: float(row[name]) for name in row if name.startswith(("SQ", "TCC", "TA", "GRBM"))}
    unit_cycles = raw["GRBM_GUI_ACTIVE"] / 8 * 304
    assert {
        (each.device, each.name): each.values[np.searchsorted(each.times, start, "right") - 1]
        for each in found.series
    } == pytest.approx(
        {
            ("GPU 0", "GPUBusy"): 100 * raw["GRBM_GUI_ACTIVE"] / raw["GRBM_COUNT"],
            ("GPU 0", "Wavefronts"): raw["SQ_WAVES"] / (end - start) * 1e9,
            ("GPU 0", "VALUBusy"): 100 * raw["SQ_ACTIVE_INST_VALU"] / unit_cycles,
            ("GPU 0", "L2CacheHit"): 100 / (1 + raw["TCC_MISS_sum"] / raw["TCC_HIT_sum"]),
            ("GPU 0", "MemUnitBusy"): 100 * raw["TA_TA_BUSY_sum"] / unit_cycles,
            ("GPU 0", "SQ_INSTS"): raw["SQ_INSTS"],
        }
    )
    waves = summary({"host": found.series})[1]
    total = sum(float(row["SQ_WAVES"]) for row in gemm)
    assert waves.mean * waves.duration_us / 1e6 == pytest.approx(total, rel=1e-3)


def test_a_listed_name_is_rocprofv3s_own_and_an_empty_ratio_is_absent(gemm, monkeypatch):
    rows = [row | {"VALUBusy": 12.5, "TCC_HIT_sum": 0, "TCC_MISS_sum": 0} for row in gemm[:2]]
    rows[1] |= {"TCC_HIT_sum": 1, "TCC_MISS_sum": 3}
    with Path("own.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    with_stand_ins(monkeypatch, WORKLOAD=Path("own.csv").absolute())
    run(counters=("VALUBusy", "L2CacheHit"), gpu=False)
    asked = json.loads(Path("calls").read_text())["pmc"]
    assert asked == ["VALUBusy", "TCC_HIT_sum", "TCC_MISS_sum"]
    found = of_vendor(FOLDER, 0)
    busy, hits = summary({"host": found.series})
    assert (busy.mean, hits.least, hits.most) == (
        12.5,
        25,
        25,
    ) and hits.duration_us < busy.duration_us
    assert [counts(timeline) for timeline in found.timelines.values()] == [{}]


def test_counters_that_never_came_are_missed(gemm, monkeypatch):
    monkeypatch.setenv("STAND_IN_COUNTERS", "absent")
    run(counters=("GPUBusy",))
    found = of_vendor(FOLDER, 0)
    assert found.timelines and not found.series
    assert "no kernel has a value of the counter GPUBusy" in found.warnings[0]


def test_an_ascend_recording_on_our_clock(npu, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")  # which the recording calls 0
    with_stand_ins(monkeypatch, TIMELINE=shared(f"{ASCEND}/trace_view.json"))
    _, warnings = run(counters=tuple(DERIVED))
    assert [warning.split()[2] for warning in warnings] == ["GPUBusy", "Wavefronts", "L2CacheHit"]
    found = of_vendor(FOLDER, ASCEND_WALL_NS)
    timeline, rows = found.timelines[ASCEND_PID], table(shared(f"{ASCEND}/kernel_details.csv"))
    starts = [int(Decimal(row["Start Time(us)"].strip()) * 1000) - ASCEND_WALL_NS for row in rows]
    assert timeline.events.start[timeline.rows(Kind.KERNEL)].tolist() == starts
    hosts = {timeline.lanes[lane].owner for lane in timeline.events.lane[timeline.rows(Kind.CALL)]}
    assert hosts == {ASCEND_PID}
    vector, loads = found.series
    assert set(vector.times[np.isfinite(vector.values)]) < set(starts)
    assert (vector.device, loads.name) == ("NPU 0", "MemUnitBusy")
    assert all(0 < track.mean < track.most <= 100 for track in summary({"host": found.series}))


def test_if_msprof_refuses_the_program_runs_alone(npu, monkeypatch):
    monkeypatch.setenv("STAND_IN_LACKS", "L2Cache")
    done, _ = run(TELLING, "libm.so.6", counters=("L2CacheHit",))
    assert (done.returncode, done.stdout, done.stderr) == (7, "libm.so.6|in", "said\n")
    assert "invalid value:L2Cache" in of_vendor(FOLDER, 0).warnings[0]


def test_a_signal_reaches_the_program_and_msprof_still_writes(npu):
    script = "import time; open('ready', 'w'); time.sleep(30)"
    wrapped = vendors.wrap([sys.executable, "-c", script], FOLDER, TraceSettings())
    with subprocess.Popen(wrapped.command) as process:
        assert eventually(Path("ready").exists)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert list(of_vendor(FOLDER, ASCEND_WALL_NS).timelines) == [ASCEND_PID]


@pytest.mark.parametrize(
    "damaged", ["request.json", "*_kernel_trace.csv", "*_collection.csv", "*_info.csv"]
)
def test_a_damaged_file_is_a_warning(gemm, damaged):
    run(counters=("GPUBusy",))
    (path,) = FOLDER.rglob(damaged)
    write(path, path.read_text()[:60])
    found = of_vendor(FOLDER, 0)
    assert found.warnings and not found.series
