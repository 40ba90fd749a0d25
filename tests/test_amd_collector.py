"""`kernscope.profile` on AMD, with a stand-in for rocprofv3 that replays a recording."""

import json
import math
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import STAND_INS, shared, write

import kernscope
from kernscope.analysis.counters import amd, catalog
from kernscope.cli.main import main
from kernscope.collect import roofs
from kernscope.collect.counters import amd_plan
from kernscope.hardware import devices
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError, MachineError
from kernscope.model.profile import Roofs

VERSIONS = ("6.2", "6.4", "7.0")


@pytest.fixture
def profile(monkeypatch):
    gpu = Device(kind="rocm", name="AMD gfx942", architecture="gfx942")
    monkeypatch.setattr(devices, "accelerators", lambda: [gpu])
    monkeypatch.delenv("HIP_VISIBLE_DEVICES")
    monkeypatch.setenv("PATH", f"{STAND_INS / 'bin'}:{os.environ['PATH']}")
    for name, path in (
        ("WORKLOAD", shared("amd/rocprof-compute/mi325x_gemm/pmc_perf.csv")),
        ("AGENTS", shared("amd/rocprofv3/mi325x_trace/66960_agent_info.csv")),
        ("CALLS", Path("calls").absolute()),
    ):
        monkeypatch.setenv(f"STAND_IN_{name}", str(path))
    return lambda command="true", **more: kernscope.profile(
        command, aggregate=True, no_roof=True, **more
    )


def calls():
    return list(map(json.loads, Path("calls").read_text().splitlines()))


@pytest.mark.parametrize("version", VERSIONS)
def test_every_metric_in_four_passes(profile, monkeypatch, version):
    monkeypatch.setenv("STAND_IN_ROCM", version)
    result = profile()
    assert (result.gpu.name, result.total_dispatches, len(calls())) == ("MI325X", 70, 5)
    assert (calls()[0]["pmc"], result.runs) == ([], 5)
    kernel = result.kernels[0]
    assert (kernel.name, kernel.grid) == ("micro_tk(micro_globals)", (4096, 1, 1))
    assert kernel.metrics["compute.total_flops"].avg == 2 * 8192**3
    assert kernel.metrics["memory.hbm_read_bandwidth"].mean == pytest.approx(973.7956)
    assert kernel.metrics["compute.matrix_utilization"].mean == pytest.approx(27.37772)
    assert "MOPS_F8" in kernel.metrics["flops.matrix_fp8"].reason


def test_a_saved_workload_has_the_panels(profile):
    assert profile(name="gemm").runs == 8
    ours, theirs = (
        kernscope.report(path, kernel=[0], block=["2", "7"]).kernels[0].metrics
        for path in ("workloads/gemm", shared("amd/rocprof-compute/mi325x_gemm"))
    )
    assert ours["Total Wavefronts"].mean == 4096 * 256 / 64
    assert {n: v.mean for n, v in ours.items()} == pytest.approx(
        {n: v.mean for n, v in theirs.items()}
    )


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("6.2", [None, None]),  # it does not give the AGPRs
        ("6.4", [208, 25]),
        ("7.0", [208, 25]),
    ],
)
def test_registers_from_the_trace_or_from_a_pass(profile, monkeypatch, version, expected):
    monkeypatch.setenv("STAND_IN_ROCM", version)
    wanted = ["launch.registers", "occupancy.theoretical"]
    metrics = profile(metrics=[*wanted, "memory.l2_hit_rate"]).kernels[0].metrics
    assert [metrics[name].avg for name in wanted] == expected


@pytest.mark.parametrize(
    ("name", "agent", "version"),
    [
        ("mi200_vcopy", "gfx90a,104,1,1700", "6.2"),
        ("mi200_vcopy", "gfx90a,104,1,1700", "7.0"),
        ("mi350_vcopy", "gfx950,128,8,2200", "7.0"),
    ],
)
def test_the_command_saves_what_the_recording_shows(profile, monkeypatch, name, agent, version):
    recording = shared(f"amd/rocprof-compute/{name}")
    architecture = agent.partition(",")[0]
    gpu = Device(kind="rocm", name=f"AMD {architecture}", architecture=architecture)
    monkeypatch.setattr(devices, "accelerators", lambda: [gpu])
    header = "Node_Id,Agent_Type,Name,Cu_Count,Num_Xcc,Max_Engine_Clk_Fcompute"
    agents = Path(write("agents.csv", f"{header}\n2,GPU,{agent}\n")).absolute()
    monkeypatch.setenv("STAND_IN_AGENTS", str(agents))
    monkeypatch.setenv("STAND_IN_WORKLOAD", str(recording / "pmc_perf.csv"))
    monkeypatch.setenv("STAND_IN_ROCM", version)
    assert main(["profile", "--name", "copy", "--no-roof", "-q", "--", "true"]) == 0
    assert len(calls()) <= 9
    saved = kernscope.report("workloads/copy")
    # The MI350's recording has no accumulators, so the stand-in refuses them.
    refused = any("cannot define" in warning for warning in saved.warnings)
    assert refused == (architecture == "gfx950")
    ours, theirs = saved.kernels[0], kernscope.report(recording).kernels[0]
    assert ours.metrics["memory.hbm_read_bandwidth"].avg == pytest.approx(
        (8 << 20) / (1000 * ours.duration_us.avg), rel=0.005
    )
    for metric in catalog.METRICS:
        if metric.startswith(("memory.", "compute.", "stall.")) and "hbm_bandwidth" not in metric:
            found, wanted = ours.metrics[metric].avg, theirs.metrics[metric].avg
            assert found == (wanted and pytest.approx(wanted, rel=1e-3)), metric


@pytest.mark.parametrize("version", VERSIONS)
def test_a_filter_over_ranks_that_start_in_any_order(profile, monkeypatch, version):
    monkeypatch.setenv("STAND_IN_ROCM", version)
    monkeypatch.setenv("STAND_IN_RANKS", "2")
    result = profile(profile="quick", kernel="micro_tk")
    (kernel,) = result.kernels
    assert kernel.metrics["memory.l2_hit_rate"].mean == pytest.approx(85.961376)
    assert not result.warnings
    wanted = "" if version == "6.2" else ".*(micro_tk).*"
    assert [call["filter"] for call in calls()] == ["", wanted, wanted]


@pytest.mark.parametrize("version", VERSIONS)
def test_accumulators_need_a_version_that_can_define_them(profile, monkeypatch, version):
    monkeypatch.setenv("STAND_IN_ROCM", version)
    (value,) = profile(metrics=["Wavefront Occupancy"]).kernels[0].metrics.values()
    assert value.mean == (None if version == "6.2" else pytest.approx(2294.2016))


@pytest.mark.parametrize("refusal", ["denied", "absent", "zero"])
def test_refused_counters_leave_times_and_a_remedy(profile, monkeypatch, refusal):
    monkeypatch.setenv("STAND_IN_COUNTERS", refusal)
    result = profile(profile="quick")
    assert result.kernels[0].duration_us.avg == pytest.approx(3465.22)
    assert result.kernels[0].metrics["memory.l2_hit_rate"].avg is None
    assert any("groups render and video" in warning for warning in result.warnings)


def test_a_program_that_fails_or_launches_nothing(profile, monkeypatch):
    with pytest.raises(KernscopeError, match="false"):
        profile("false")
    monkeypatch.delenv("STAND_IN_WORKLOAD")
    with pytest.raises(KernscopeError, match="launched no kernel"):
        profile()


def test_the_saved_command_gives_no_secret_away(profile, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "swordfish-1")
    command = "true swordfish-1 swordfish-2 --api-key=swordfish-3 --size 3"
    profile(command, time_only=True, env={"DB_PASSWORD": "swordfish-2"}, name="kept")
    assert kernscope.report("workloads/kept").command == "true (hidden) (hidden) (hidden) --size 3"


def test_a_roofline_that_cannot_be_drawn_costs_no_run(profile, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.setattr(roofs, "measured", lambda *_: Roofs())
    with pytest.raises(MachineError, match="needs matplotlib"):
        kernscope.profile("true", roof_only=True)
    assert not Path("calls").exists()
    result = kernscope.profile("true", profile="compute", name="gemm", output="out.json")
    assert [Path(file).name for file in result.files] == ["kernscope_workload.npz", "out.json"]
    assert any("no roofline is drawn" in warning for warning in result.warnings)


SHEET = amd.sheet("gfx950")


@given(st.lists(st.sampled_from([*SHEET.counters(SHEET.formulas), "FETCH_SIZE"]), max_size=90))
def test_a_plan_has_every_counter_within_the_limits_in_the_fewest_passes(counters):
    plan = amd_plan.packed(counters, SHEET.witnesses)
    assert set(counters) <= {name for run in plan for name in run} <= {*counters, "SQ_INSTS"}
    distinct = list(set(counters))
    fewest = sum(name.endswith("_ACCUM") for name in distinct)
    for block, most in amd_plan.LIMITS.items():
        assert all(amd_plan.load(run, block) <= most for run in plan)
        fewest = max(fewest, math.ceil(amd_plan.load(distinct, block) / most))
    assert len(plan) == fewest + ("FETCH_SIZE" in counters)
    assert all(sum(name.endswith("_ACCUM") for name in run) <= 1 for run in plan)


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942", "gfx950"])
def test_the_counters_of_reads_come_from_one_run(architecture):
    sheet = amd.sheet(architecture)
    plan = amd_plan.packed(sheet.counters(catalog.METRICS), sheet.witnesses)
    reads = set(sheet.counters(["memory.hbm_read_bandwidth"]))
    assert len(plan) == 4 and any(reads <= set(run) for run in plan)
