"""Counters in `analyze` and `compare`, on stand-ins for the vendors' tools."""

import csv
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from support import DOUBLING, STAND_INS, candidate, cli, kernel_results, shared, write
from workloads import workload

import kernscope
from kernscope.api import kernel_counters, options
from kernscope.cli.main import main
from kernscope.collect.counters import running
from kernscope.formats import magpie_performance
from kernscope.hardware import devices
from kernscope.judge import counting
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.kernels import Written
from kernscope.model.profile import Gpu

QUICK = {"backend": "metrix", "metrix": {"profile": "quick"}}


def config(*kernels, **sections):
    entries = [{"id": f"k{n}", "testcase_command": "true", **k} for n, k in enumerate(kernels)]
    return write("k.yaml", json.dumps({"kernels": entries, **sections}))


def report(mode):
    return json.loads(Path(f"results/latest/{mode}_report.json").read_text())


def counted_runs():
    lines = Path("calls").read_text().splitlines()
    return [call for call in map(json.loads, lines) if call["pmc"]]


@pytest.fixture
def recorded(monkeypatch):
    """An MI325X, on which every program does what a recording holds. Gives that recording."""
    table = shared("amd/rocprof-compute/mi325x_gemm/pmc_perf.csv")
    gpu = Device(kind="rocm", name="AMD Instinct MI325X", architecture="gfx942")
    monkeypatch.setattr(devices, "accelerators", lambda: [gpu])
    monkeypatch.delenv(devices.VISIBILITY["rocm"])
    monkeypatch.setenv("PATH", f"{STAND_INS / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_WORKLOAD", str(table))
    agents = shared("amd/rocprofv3/mi325x_trace/66960_agent_info.csv")
    monkeypatch.setenv("STAND_IN_AGENTS", str(agents))
    monkeypatch.setenv("STAND_IN_CALLS", str(Path("calls").absolute()))
    with table.open() as file:
        return list(csv.DictReader(file))


def hit_rate(rows):
    hits, misses = (sum(float(row[f"TCC_{key}_sum"]) for row in rows) for key in ("HIT", "MISS"))
    return 100 * hits / (hits + misses)


def analyzed(*kernels, performance=QUICK, **flags):
    file = config(*kernels or [{}], performance=performance)
    return kernscope.analyze(kernel_config=file, iterations=1, **flags)


def test_a_saved_comparison_keeps_its_counters_and_shows_them_on_its_page(recorded, capsys):
    framework = shared("magpie-configs/framework_config.yaml")
    assert main(["-c", str(framework), "compare", "-k", config({}, {}), "--iterations", "1"]) == 0
    first = capsys.readouterr().out
    assert main(["report", "results", "--html", "page.html"]) == 0
    assert capsys.readouterr().out == first
    assert "L2 hit rate" in Path("page.html").read_text()
    assert main(["report", "results", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == report("compare")


def test_magpies_packaged_config_gives_its_summary_and_a_workload(recorded, capsys):
    framework = shared("magpie-configs/framework_config.yaml")
    assert main(["-c", str(framework), "analyze", "-k", config({}), "--iterations", "1"]) == 0
    shown = capsys.readouterr()
    assert "L2 hit rate" in shown.out and "ignored: 5, 10, 11, 14" in shown.err
    (result,) = report("analyze")["results"]
    performance = result["performance_result"]
    summary = performance["summary"]
    assert summary["L2_HitRate"]["value"] == pytest.approx(hit_rate(recorded))
    assert summary["memory.l2_hit_rate"]["value"] == summary["L2_HitRate"]["value"]
    read = summary["HBM_Read_BW"]
    assert read["pct_of_peak"] == pytest.approx(100 * read["value"] / read["peak"])
    assert {"MFMA_FLOPs_BF16", "Wavefront_Occ", "LDS_BW", "duration_ns_total"} <= set(summary)
    assert (performance["errors"], performance["command"]) == (None, "true")
    assert result["profile"]["diagnoses"][0]["verdict"] in " ".join(shown.out.split())
    assert performance["workload_dir"].endswith("performance/rocprof_compute_output/0_k0")
    assert Path(performance["workload_dir"], "metrics.csv").exists()
    assert not Path("workloads").exists()
    saved = kernscope.report(performance["workload_dir"])
    assert saved.overall["memory.l2_hit_rate"].avg == summary["L2_HitRate"]["value"]
    assert kernscope.diff("results/latest", "results/latest").passed


def test_metrix_chooses_the_metrics_and_the_kernel_filter_applies(recorded):
    (kernel,) = analyzed(kernel_filter="^Cijk").kernels
    assert set(kernel.summary) == {
        *("memory.l2_hit_rate", "memory.hbm_bandwidth_utilization", "L2_HitRate", "HBM_BW_Util")
    }
    gemms = [row for row in recorded if row["Kernel_Name"].startswith("Cijk")]
    assert kernel.summary["L2_HitRate"].avg == pytest.approx(hit_rate(gemms))
    assert kernel.profile.total_dispatches == len(gemms) < len(recorded)
    assert Path(kernel.profile.path, "metrics.json").exists()


def test_rocprofs_keys_and_arguments(recorded):
    section = {
        "workload_dir": "kept",
        "roofline": False,
        "output_format": "JSON",
        "metric_blocks": [7.1],
        "profile_args": ["-d 1:5", "--join-type", "kernel"],
        "analyze_args": ["-k", 0],
    }
    result = analyzed(performance={"rocprof_compute": section})
    profile = result.kernels[0].profile
    assert (profile.total_kernels, profile.total_dispatches < 6) == (1, True)
    assert Path(profile.path, "metrics.json").exists()
    assert "Total Wavefronts" in result.kernels[0].summary
    assert "MFMA_Util" not in result.kernels[0].summary
    assert {roof.basis for roof in profile.roofs.gbps.values()} == {"data sheet"}
    assert kernscope.report("kept/0_k0").total_dispatches == 5
    assert any("'--join-type kernel' has no equivalent" in text for text in result.run.warnings)


@pytest.mark.parametrize(
    ("performance", "flags", "timed"),
    [
        ({}, {"counters": False}, True),
        ({"backend": "metrix", "metrix": {"extra_args": ["--time-only"]}}, {}, True),
        ({"enabled": False}, {}, False),
        ({}, {"perf": False}, False),
    ],
)
def test_counters_can_be_left_out(recorded, performance, flags, timed):
    Path("calls").touch()
    (kernel,) = analyzed(performance=performance, **flags).kernels
    assert (kernel.profile, kernel.profiling.state, counted_runs()) == (None, "SKIPPED", [])
    assert (kernel.verdict, bool(kernel.timing)) == ("correct", timed)


def test_denied_counters_change_no_verdict_and_give_the_remedy_once(recorded, monkeypatch):
    monkeypatch.setenv("STAND_IN_COUNTERS", "denied")
    result = analyzed({}, {})
    assert result.passed and all(kernel.timing and not kernel.profile for kernel in result.kernels)
    (warning,) = result.run.warnings
    assert warning.startswith("no counters for k0, k1") and "CAP_PERFMON" in warning
    first = report("analyze")["results"][0]
    assert (first["score"], first["performance_result"]["success"]) == (1, True)
    assert "Permission denied" in first["performance_result"]["errors"]


def test_a_program_that_fails_under_counters_stays_correct_and_keeps_its_secret(
    recorded, monkeypatch
):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    script = write("test.sh", "echo >> runs; test $(wc -l < runs) -le 2")
    result = analyzed({"testcase_command": f"sh {script} ${{API_TOKEN}}"})
    assert result.passed and "exited with status 1" in result.kernels[0].profiling.reason
    assert "hunter2" not in json.dumps(report("analyze"))


def test_ctrl_c_during_counters_keeps_verdicts_and_times(recorded):
    script = write("test.sh", f"echo >> runs; [ $(wc -l < runs) -le 2 ] || kill -INT {os.getpid()}")
    with pytest.raises(kernscope.Interrupted) as raised:
        analyzed({"testcase_command": f"sh {script}"})
    (kernel,) = raised.value.result.kernels
    assert kernel.timing and kernel.profiling.reason == "the run was interrupted"
    assert report("analyze")["results"][0]["verdict"] == "correct"


def test_each_kernel_is_counted_as_its_own_build_in_its_own_place(recorded):
    Path("work").mkdir()
    kernels = [
        {
            "working_dir": "work",
            "env": {"WHO": name},
            "compile_command": f"sh -c 'echo echo {name} \\$WHO \\>\\> seen > app; chmod +x app'",
            "testcase_command": [["true"], ["sh", "./app"]],
        }
        for name in ("a", "bb")
    ]
    result = kernscope.compare(kernel_config=config(*kernels, performance=QUICK), iterations=2)
    assert all(kernel.profile for kernel in result.kernels)
    assert set(Path("work/seen").read_text().splitlines()) == {"a a", "bb bb"}


def test_a_prof_command_is_counted_unless_it_is_a_profiler(recorded):
    write("bin/nsys", "#!/bin/sh\necho >> profiled", executable=True)
    plain, own = analyzed({"prof_command": "touch ran"}, {"prof_command": "bin/nsys ./a"}).kernels
    assert (plain.timing, plain.profile.command) == (None, "touch ran")
    assert report("analyze")["results"][0]["performance_result"]["kernels"][0]["dispatch_count"]
    assert own.profiling.reason.endswith("a profiler of its own, nsys")
    assert Path("profiled").read_text() == "\n"


def test_weights_give_scores_and_time_still_ranks(recorded, capsys):
    """The second kernel takes twice as long, and always hits the L2."""
    with Path("slow.csv").open("w") as file:
        writer = csv.DictWriter(file, list(recorded[0]))
        writer.writeheader()
        for row in recorded:
            times = {key: 2 * int(float(row[key])) for key in ("Start_Timestamp", "End_Timestamp")}
            writer.writerow(row | times | {"TCC_MISS_sum": 0})
    slow = {"env": {"STAND_IN_WORKLOAD": str(Path("slow.csv").absolute())}}
    weights = {"L2_HitRate": 100, "duration_ns_total": 1, "nonesuch": 5}
    file = config({}, slow, performance=QUICK, compare={"perf_weights_metrix": weights})
    assert main(["compare", "-k", file]) == 0
    results, shown = report("compare")["results"], capsys.readouterr()
    scores = results["comparison_metrics"]["perf_scores"]
    assert scores == pytest.approx([hit_rate(recorded) + 1, 100.5], rel=1e-4)
    assert results["winner"] != 1 and [index for index, _ in results["rankings"]] == [0, 1]
    assert "add nothing: nonesuch" in shown.err
    line = next(line for line in shown.out.splitlines() if "L2 hit rate" in line)
    assert line.split()[-2:] == ["100", "%"] and line.count("%") == 2


def test_another_vendors_backend_is_named_and_ignored(recorded):
    result = analyzed(performance={"backend": "ncu", "rocprof_compute": {"roofline": False}})
    assert "MFMA_Util" in result.kernels[0].summary
    assert "performance.backend ncu is not for AMD devices, and is ignored" in result.run.warnings


def test_keys_of_other_backends_and_metrics_without_a_value_are_named(recorded):
    metrix = {"metrics": ["memory.l2_hit_rate", "flops.matrix_fp4"], "kernel_filter": "."}
    sections = {"backend": "metrix", "metrix": metrix, "ncu": {"args": ["--csv"], "metrics": []}}
    idle, lacking = analyzed({}, {}, performance=sections).run.warnings
    assert idle.endswith("no effect with the backend metrix: ncu.args")
    assert lacking.startswith("counters of k0, k1: flops.matrix_fp4 has no value: ")


def test_nothing_is_counted_on_a_cpu():
    weights = {"perf_weights_metrix": {"L2_HitRate": 1}}
    kernels = {"type": "cpp"}, {"type": "cpp", "testcase_command": "true 2"}
    file = config(*kernels, performance=QUICK, compare=weights)
    result = kernscope.compare(kernel_config=file, iterations=2)
    assert (result.kernels[0].profiling.reason, result.weighted_scores) == ("it ran on the CPU", {})
    assert result.run.warnings[-2:] == (
        "these keys of performance have no effect on the CPU: backend, metrix.profile",
        "the perf_weights have no effect: there are no counters to weigh",
    )


def test_a_report_from_before_counters_still_opens(recorded):
    analyzed()
    older = report("analyze")
    for key in ("profile", "not_profiled_because"):
        del older["results"][0][key]
    assert kernscope.diff(write("older.json", json.dumps(older)), "results/latest").passed


class Replaying:
    """An H100 on which the counters take several passes. Each counter reads its launch's blocks."""

    gpu = Gpu(kind="cuda", name="NVIDIA H100 80GB HBM3", architecture="sm_90")
    replayed = (8, 64)

    def _launches(self, blocks, **columns):
        made = workload([("gemm", 50)] * len(blocks), self.gpu, blocks=blocks, **columns)
        own = {name: column for name, column in made.columns.items() if "TCC" not in name}
        return structs.replace(made, columns=own)

    def time(self, program, folder):
        return self._launches([8, 64, 8])

    def plan(self, gpu, counters):
        return [tuple(counters)]

    def fits_one_pass(self, counters):
        return False

    def narrow(self, wanted):
        return wanted

    def replay(self, program, folder, counters, kernels, only):
        values = dict.fromkeys(counters, self.replayed)
        return self._launches(self.replayed, duration=np.nan, T=5e4, **values)


def test_a_chosen_launch_gets_the_replays_of_its_own_grid_or_no_counters(monkeypatch):
    gpu = Device(kind="cuda", name=Replaying.gpu.name, architecture="sm_90")
    monkeypatch.setattr(devices, "accelerators", lambda: [gpu])
    monkeypatch.delenv(devices.VISIBILITY["cuda"])
    monkeypatch.setattr(running, "collector_for", lambda device: Replaying())
    name = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
    section = {"ncu": {"metrics": [name], "args": ["-s 1 -c 1"]}}
    (kernel,) = analyzed({"prof_command": "true"}, performance=section).kernels
    assert (kernel.summary[name].avg, kernel.profile.total_dispatches) == (64, 1)
    monkeypatch.setattr(Replaying, "replayed", (8,))
    (kernel,) = analyzed({"prof_command": "true"}, performance=section).kernels
    assert (kernel.verdict, kernel.profiling.state, kernel.summary) == ("correct", "FAILED", {})


TUNER = """
    import random

    class Autotuner:
        def __init__(self, function):
            self.base_fn, self.configs, self.cache = function, range(1000), {}

        def run(self, x):
            if (key := (len(x), str(x.dtype))) not in self.cache:
                print("tuning")
                self.cache[key] = random.SystemRandom().choice(self.configs)
            return self.base_fn(x, self.cache[key])
"""
TUNED_IN_PLACE = """
    import torch
    from triton.runtime.autotuner import Autotuner

    @Autotuner
    def double(x, config):
        print("config", config)
        print("sum", x.sum())
        return x.mul_(2) * 1

    class Model(torch.nn.Module):
        def forward(self, x):
            return double.run(x)

    def get_inputs():
        return [torch.randn(64)]
"""


def test_a_function_is_counted_for_one_call_on_fresh_inputs_as_it_was_tuned():
    hits = [
        f"{core}_{kind}_cache_{event}"
        for core in ("aic", "aiv")
        for kind in ("r0_read", "r1_read", "write")
        for event in ("hit", "miss_allocate")
    ]
    rows = [f"Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),{','.join(hits)}"]
    launches = [("Mul", 90), ("Mul", 70), ("BitwiseXor", 1), ("Mul", 20), ("BitwiseXor", 1)]
    rows += [
        f"{name},{name},AI_VECTOR_CORE,{1000 * at}.5,{us}" + f",{us},{100 - us}" * 6
        for at, (name, us) in enumerate(launches, 1)
    ]
    write("site/triton/runtime/autotuner.py", TUNER)
    write("site/triton/__init__.py", "")  # or an installed Triton would come first
    env = {
        "PYTHONPATH": os.pathsep.join([str(STAND_INS / "npu"), f"{Path.cwd()}/site", *sys.path]),
        "PATH": f"{STAND_INS / 'bin'}:{os.environ['PATH']}",
        "STAND_IN_TABLE": str(Path(write("table.csv", "\n".join(rows))).absolute()),
    }
    metrics = "performance: {backend: metrix, metrix: {metrics: [memory.l2_hit_rate]}}"
    words = ["analyze", write("k.py", TUNED_IN_PLACE), "--iterations", 1, "--json"]
    (result,) = kernel_results(cli("-c", write("c.yaml", metrics), *words, env=env).stdout).values()
    (row,) = result["profile"]["kernels"]
    assert (row["name"], row["dispatch_count"], row["total_us"]) == ("Mul", 1, 20)
    assert row["metrics"]["memory.l2_hit_rate"]["avg"] == pytest.approx(20)
    log = Path("results/latest/logs/0_k_counters.log").read_text().splitlines()
    sums = [line for line in log if line.startswith("sum")]
    assert (len(sums), len(set(sums))) == (4 * result["profile"]["runs"], 1)
    (chosen,) = {line for line in log if line.startswith("config")}
    assert "tuning" not in log and chosen in Path(result["log"]).read_text().splitlines()


@pytest.mark.parametrize(
    "names",
    ["make xor xor gemm xor", "make xor gemm xor late", "fill gemm fill", "make xor xor"],
)
def test_a_call_that_the_markers_do_not_set_apart_has_no_counters(names):
    with pytest.raises(KernscopeError, match=r"cannot be told from|launched no kernel"):
        counting.one_call(workload([(name, 1) for name in names.split()]))


def test_a_call_keeps_the_replays_of_kernels_that_only_the_calls_launch():
    call = [("mul", 3), ("gemm", 2)]
    launches = [("mul", 9), *call * 3, ("xor", 1), *call, ("xor", 1)]
    samples = [("mul", np.nan), ("gemm", np.nan), ("xor", np.nan)]
    kept = counting.one_call(workload(launches + samples))
    assert [kept.names[kernel] for kernel in kept.kernel] == ["mul", "gemm", "gemm"]
    assert kept.columns["duration"][:2].tolist() == [3000, 2000]
    assert "replayed" in kept.warnings[0]


def plan_for(performance):
    loaded = options.load_config(write("c.yaml", f"performance: {performance}"))
    return kernel_counters.plans(loaded, None)[-1]


def test_ncus_arguments_are_translated(monkeypatch):
    monkeypatch.setenv("SKIP", "4")
    plan = plan_for(
        "{timeout_seconds: 9, ncu: {metrics: [dram__bytes.sum, 'regex:lts.*'], args: ["
        "--target-processes, all, '-s ${SKIP}', --launch-count=2, -k, 'regex:gemm', --set, full, "
        "--replay-mode, kernel, --cache-control, all]}}"
    )
    assert (plan.metrics, plan.kernels) == (["dram__bytes.sum"], ["gemm"])
    assert (plan.launch_skip, plan.launch_count, plan.replay, plan.timeout) == (4, 2, "kernel", 9)
    ignored = [text.split("'")[1] for text in plan.warnings]
    assert ignored == ["regex:lts.*", "--set full", "--cache-control all"]


@pytest.mark.parametrize(
    ("performance", "says"),
    [
        ("{backend: metrics}", "did you mean 'metrix'?"),
        ("{backend: metrix, metrix: {profile: quik}}", "did you mean 'quick'?"),
        ("{backend: metrix, metrix: {metrics: [memory.l2_hitrate]}}", "'memory.l2_hit_rate'?"),
        ("{backend: metrix, metrix: {num_replays: 0}}", "a whole number from 1 up"),
        ("{ncu: {args: [-k, 'regex:(']}}", "no regular expression"),
        ("{ncu: {args: [--launch-skip]}}", "give one value"),
        ("{rocprof_compute: {roofline: maybe}}", "true or false"),
        ("{rocprof_compute: {profile_args: [-d, x]}}", "cannot read 'x'"),
    ],
)
def test_a_bad_performance_section_stops_the_run_early(performance, says):
    with pytest.raises(UsageError, match=r"c\.yaml:1") as raised:
        kernscope.analyze(
            kernel_config=config({}), config=write("c.yaml", f"performance: {performance}")
        )
    assert says in str(raised.value) and not Path("results").exists()


WORDS = st.sampled_from(["-k", "-d", "-n", "--top", "--timeout=", "-s 3", "--csv", "0", "'", "-"])


@given(st.data(), st.sampled_from(list(magpie_performance.KEYS)), st.lists(WORDS | st.text()))
def test_any_values_give_a_plan_or_say_where_they_are_wrong(data, backend, words):
    key = data.draw(st.sampled_from(list(magpie_performance.KEYS[backend])))
    try:
        section = {key: [Written(word, "f:1") for word in words]}
        said = magpie_performance.plan_of(backend, section).warnings
    except UsageError as error:
        said = [str(error)]
    assert all(text.startswith(f"f:1: {backend}.{key}: ") for text in said)


def test_fail_above_takes_what_diff_takes():
    files = write("reference.py", DOUBLING), candidate("a.py", "return x + x")
    with pytest.raises(UsageError, match=r"fail_above is '5%'; give a fraction such as 0\.05"):
        kernscope.compare(files, fail_above="5%")
