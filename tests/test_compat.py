"""The old names: installed beside kernscope in a clean environment, and flag by flag."""
# ruff: noqa: C408

import csv
import importlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import serving
from support import FIXTURES, ROOT, STAND_INS, kernel_results, need, shared, write

import kernscope
from kernscope.cli.parser import parse

SCRIPT = "operator_performance_profile.py"
COMMANDS = (
    *("magpie", "metrix", "metrix-mcp", SCRIPT, "rocprof-compute"),
    *(f"rocprof-sys-{name}" for name in ("avail", "instrument", "run", "sample")),
)
MODULES = ("Magpie", "metrix", "operator_performance_profile")
ADD = "from torch import add"
L2, READS = "memory.l2_hit_rate", "memory.hbm_read_bandwidth"
ONE_MI200 = """
    import sys

    if not sys.argv[0].endswith("rocprofv3"):
        from kernscope.hardware import devices
        from kernscope.model.device import Device

        devices.accelerators = lambda: [Device(kind="rocm", name="MI200", architecture="gfx90a")]
"""
APP = """
    #include <stdio.h>
    #include <time.h>
    __attribute__((noinline)) void spin(void) {
        clock_t end = clock() + CLOCKS_PER_SEC / 50;
        while (clock() < end) for (volatile int i = 0; i < 100000; i++);
    }
    int main(int count, char **words) {
        for (int i = 0; i < 7; i++) spin();
        for (int i = 1; i < count; i++) printf("<%s>", words[i]);
        return count - 1;
    }
"""


class Environment:
    """A virtual environment that has nothing, not even pip."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.bin = Path(folder, "bin").absolute()
        (self.site,) = self.bin.parent.glob("lib/python*/site-packages")

    def pip(self, *words):
        command = [sys.executable, "-m", "pip", "--python", self.bin / "python", *words]
        done = subprocess.run(command, env=self.variables(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def install(self, *words):
        self.pip("install", "--no-index", "--no-compile", *words)

    def run(self, line, *more, status=0, **variables):
        program, *words = shlex.split(line)
        done = subprocess.run(
            [self.bin / program, *words, *map(str, more)],
            env=self.variables() | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def variables(self):
        own = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "ROCPROFSYS_CONFIG_FILE")
        return {name: value for name, value in os.environ.items() if name not in own}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for source in (ROOT, ROOT / "compat"):
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
        subprocess.run(build, cwd=source, check=True, capture_output=True)
    return {wheel.name.partition("-")[0]: wheel for wheel in folder.iterdir()}


@pytest.fixture(scope="module")
def clean(wheels, tmp_path_factory):
    made = Environment(tmp_path_factory.mktemp("clean"))
    made.install("--no-deps", *wheels.values())
    # It sees the dependencies, and not the editable install among them.
    write(made.site / "lent.pth", sysconfig.get_path("purelib"))
    where = made.run("python -c 'import kernscope; print(kernscope.__file__)'").stdout
    assert where.startswith(str(made.site))
    return made


@pytest.fixture
def mi200(monkeypatch):
    """The variables with which a run finds that GPU, and a rocprofv3 that replays its recording."""
    recording = shared("amd/rocprof-compute/mi200_vcopy")
    header = "Node_Id,Agent_Type,Name,Cu_Count,Num_Xcc,Max_Engine_Clk_Fcompute"
    write("gpu/agents.csv", f"{header}\n2,GPU,gfx90a,104,1,1700\n")
    write("gpu/sitecustomize.py", ONE_MI200)
    write("app", '#!/bin/sh\necho "ran $*" >> runs\n', executable=True)
    monkeypatch.delenv("HIP_VISIBLE_DEVICES")
    return {
        "PYTHONPATH": str(Path("gpu").absolute()),
        "PATH": f"{STAND_INS / 'bin'}:{os.environ['PATH']}",
        "STAND_IN_AGENTS": str(Path("gpu/agents.csv").absolute()),
        "STAND_IN_WORKLOAD": str(recording / "pmc_perf.csv"),
    }


def recorded_mi200():
    return kernscope.report(shared("amd/rocprof-compute/mi200_vcopy")).kernels[0]


@pytest.fixture
def app():
    need("cc")
    subprocess.run(["cc", "-O1", write("app.c", APP), "-o", "app"], check=True)


def test_the_main_wheel_has_none_of_the_names(wheels):
    with zipfile.ZipFile(wheels["kernscope"]) as wheel:
        tops = {name.partition("/")[0] for name in wheel.namelist()}
        (info,) = tops - {"kernscope"}
        points = wheel.read(f"{info}/entry_points.txt").decode()
    assert info.endswith(".dist-info")
    assert [line.split()[0] for line in points.splitlines() if "=" in line] == ["kernscope"]


def test_alone_it_fetches_nothing_asks_for_kernscope_and_harms_no_original(wheels):
    alone = Environment("alone")
    theirs = {
        "Magpie/__init__.py": "",
        "Magpie/__main__.py": "print('their module')",
        "Magpie/main.py": "def main(): print('their command'); return 7",
        "magpie_eval-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: magpie-eval\nVersion: 1",
        "magpie_eval-1.dist-info/entry_points.txt": "[console_scripts]\nmagpie = Magpie.main:main",
    }
    for name, text in theirs.items():
        write(alone.site / name, text)
    alone.install(wheels["kernscope_compat"])  # with no index, any dependency would fail it
    Path("kernscope").mkdir()  # which Python would import, as a package with nothing in it
    for line in COMMANDS[1:]:
        said = alone.run(line, "--help", status=3).stderr
        assert said.startswith(f"{line}: error:") and "`pip install .`" in said
    for module in MODULES[1:]:
        said = alone.run(f"python -c 'import {module}'", status=1).stderr
        assert "ImportError: this name forwards to kernscope" in said

    assert alone.run("python -m Magpie").stdout == "their module\n"
    done = alone.run("magpie", status=7)
    assert done.stdout == "their command\n" and "magpie-eval's own command" in done.stderr
    alone.pip("uninstall", "--yes", "kernscope-compat")
    assert {name: (alone.site / name).read_text() for name in theirs} == theirs


@pytest.mark.parametrize("line", [*COMMANDS, "python -m Magpie"])
def test_help_and_version_say_that_it_is_kernscope(clean, line):
    for flag in ("--help", "--version"):
        assert f"kernscope {kernscope.__version__}" in clean.run(line, flag).stdout


def test_hyperlooms_call(clean):
    config = serving.config(
        precision="bf16",
        runner_type="mi300x",
        benchmark_script="vllm_mi300x.sh",
        gpu_selection={"auto": False},
        profiler={"torch_profiler": {"enabled": True}, "tracelens": {"enabled": False}},
        server_lifecycle={"enabled": False},
        envs={"ROCR_VISIBLE_DEVICES": "0", "PORT": serving.free_port()},
    )
    flags = f"--benchmark-config {config} --output-dir OUT --run-mode local"
    clean.run(f"python -m Magpie -v benchmark {flags}")
    report = serving.report("OUT")
    assert (report["success"], report["framework"], report["model"]) == (True, "vllm", "scripted")
    rates, latency = report["throughput"], report["latency"]
    assert rates["completed_requests"] == 8
    assert rates["output_throughput"] == pytest.approx(8 * 8 / rates["duration_seconds"])
    assert 0 < latency["ttft"]["mean_ms"] < latency["e2el"]["p99_ms"]
    (folder,) = Path("OUT").glob("benchmark_vllm_*")
    assert (folder / "inferencex_result.json").exists() and (folder / "server.log").exists()
    assert list(folder.glob("torch_trace/*.trace.json.gz")) and serving.all_gone()


def test_magpie_analyzes_a_kernel_and_a_trace(clean):
    write("kernel.cpp", "int main() {}")
    need("g++")
    flags = "--compile-cmd 'g++ kernel.cpp -o kernel' -t ./kernel --no-perf"
    assert "Workspace: " in clean.run(f"magpie -e local analyze kernel.cpp {flags} -o out").stdout
    (report,) = Path("out").glob("analyze_kernel_*/analyze_report.json")
    result = kernel_results(report.read_text())["kernel"]
    assert (result["correctness_state"], result["score"]) == ("SUCCESS", 1.0)

    trace = FIXTURES / "h100_graph_eager.json.gz"
    clean.run("magpie benchmark gap-analysis --top-k 3 -o out --trace-dir", trace)
    with Path("out/gap_analysis/gap_analysis.csv").open() as file:
        names = [row["Name"] for row in csv.DictReader(file)]
    expected = kernscope.gap_analysis(trace, top_k=3, output_dir="ours").top_kernels
    assert names == [kernel.name for kernel in expected] and len(names) == 3


@pytest.mark.parametrize("line", ["python -m Magpie.mcp", "metrix-mcp"])
def test_the_mcp_servers_answer_the_sdks_client(clean, line):
    from mcp import StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp_client import connected

    program, *words = line.split()
    server = StdioServerParameters(
        command=str(clean.bin / program), args=words, env=clean.variables()
    )
    with connected(stdio_client(server, sys.__stderr__)) as agent:
        assert {"analyze", "compare", "profile_metrics"} <= set(agent.tools())
        assert L2 in agent.call("list_available_metrics")["metrics"]


def test_the_metrix_command(clean, mi200):
    done = clean.run(f"metrix -n 2 --no-counters -m {L2} -o out.json './app -n 1'", **mi200)
    assert "--no-counters has no effect" in done.stderr
    assert Path("runs").read_text() == "ran -n 1\n" * 4
    found, kernel = json.loads(Path("out.json").read_text()), recorded_mi200()
    assert list(found) == [f"dispatch_{at}:{kernel.name}" for at in (1, 2, 3)]
    rates = [dispatch["metrics"][L2] for dispatch in found.values()]
    assert {rate["count"] for rate in rates} == {2}
    assert sum(rate["avg"] for rate in rates) / 3 == pytest.approx(kernel.metrics[L2].mean)
    listed = clean.run("metrix list metrics -c memory_cache").stdout
    assert L2 in listed and READS not in listed
    assert "TCC_HIT" in clean.run(f"metrix info metric {L2}").stdout


def test_the_metrix_class(clean, mi200):
    script = f"""
        import dataclasses, json
        from metrix import Metrix

        def refusal(call):
            try:
                call()
            except ValueError as error:
                return str(error)

        profiler = Metrix()
        whole = profiler.profile("./app", profile="memory")
        times = Metrix("mi300x").profile("./app", ["{L2}"], None, None, True, 1, False)
        info = profiler.get_metric_info("{L2}")
        print(json.dumps({{
            "arches": [one.arch for one in (profiler, Metrix("mi355x"), Metrix("gfx1100"))],
            "whole": dataclasses.asdict(whole),
            "avg_time_us": whole.kernels[0].avg_time_us,
            "times": dataclasses.asdict(times),
            "none": dataclasses.asdict(profiler.profile("./app", kernel_filter="^gemm")),
            "listed": profiler.list_metrics("memory_cache"),
            "fp8": ["flops.matrix_fp8" in m.list_metrics() for m in (profiler, Metrix("mi300"))],
            "profiles": profiler.list_profiles(),
            "info": [info["name"], info["unit"], info["category"].value],
            "refusals": [
                refusal(lambda: profiler.profile("./app", metrics=["flops.matrix_fp8"])),
                refusal(lambda: profiler.get_metric_info("memory.l2_hitrate")),
                refusal(lambda: Metrix("gfx9000")),
            ],
        }}))
    """
    done = clean.run("python", write("script.py", script), **mi200)
    found, expected = json.loads(done.stdout), recorded_mi200()
    assert found["arches"] == ["gfx90a", "gfx950", "gfx1100"]
    (kernel,) = found["whole"]["kernels"]
    assert (found["whole"]["command"], found["whole"]["total_kernels"]) == ("./app", 1)
    assert (kernel["name"], kernel["dispatch_count"]) == (expected.name, 3)
    assert found["avg_time_us"] == pytest.approx(expected.duration_us.avg, rel=1e-3)
    reads = kernel["metrics"][READS]
    assert (reads["count"], reads["unit"]) == (3, "GB/s")
    assert reads["avg"] == pytest.approx(expected.metrics[READS].avg, rel=1e-3)
    assert reads["min"] < reads["avg"] < reads["max"]
    conflicts = kernel["metrics"]["memory.lds_bank_conflicts"]  # a copy uses no LDS
    assert (conflicts["min"], conflicts["avg"]) == (None, None) and conflicts["reason"]

    names = [(one["name"], one["metrics"]) for one in found["times"]["kernels"]]
    assert names == [(f"dispatch_{at}:{expected.name}", {}) for at in (1, 2, 3)]
    assert found["none"] == {"command": "./app", "kernels": [], "total_kernels": 0}
    for warning in ("metrics has no effect", "arch is gfx942", "no kernel matches ^gemm"):
        assert warning in done.stderr
    assert L2 in found["listed"] and READS not in found["listed"] and found["fp8"] == [False, True]
    assert set(found["profiles"]) == {
        *("quick", "memory", "memory_bandwidth", "memory_cache", "compute")
    }
    assert found["info"] == ["L2 hit rate", "Percent", "memory_cache"]
    for said, word in zip(found["refusals"], ("cannot give", L2, "gfx9000"), strict=True):
        assert word in said


def test_metrix_tells_a_program_without_kernels_from_one_that_fails(clean, mi200):
    del mi200["STAND_IN_WORKLOAD"]
    script = """
        from metrix import Metrix
        print(Metrix().profile("true", time_only=True).total_kernels)
        Metrix().profile("false", time_only=True)
    """
    done = clean.run("python", write("script.py", script), status=1, **mi200)
    assert done.stdout == "0\n" and "launched no kernel" in done.stderr
    assert "false" in done.stderr.splitlines()[-1]


def test_rocprof_compute_profiles_and_analyzes(clean, mi200):
    clean.run("rocprof-compute profile -n 42 -k vecCopy --no-roof -- ./app -n 1 -b 256", **mi200)
    assert set(Path("runs").read_text().splitlines()) == {"ran -n 1 -b 256"}
    (folder,) = Path("workloads/42").iterdir()
    done = clean.run(f"rocprof-compute analyze -p {folder} -k 0 -b 7.1.2 -o report --save-dfs dfs")
    (row,) = (line for line in Path("report").read_text().splitlines() if "7.1.2" in line)
    assert "Total Wavefronts" in row and "16,384" in row and not done.stdout
    with Path("dfs/profile.csv").open() as file:
        assert [float(row["Total Wavefronts_avg"]) for row in csv.DictReader(file)] == [16384]
    listed = clean.run(f"rocprof-compute analyze -p {folder} --list-stats").stdout
    assert "Kernel 0: vecCopy" in listed and "Kernel 0, dispatch 3: vecCopy" in listed
    clean.run(f"rocprof-compute analyze -p {folder} -k 9 -o report", status=1)
    assert row in Path("report").read_text()


def test_a_copy_of_the_operator_script_needs_only_kernscope(clean):
    shutil.copy(clean.bin / SCRIPT, "copied.py")
    write("kernscope_compat.py", "raise ImportError")
    inputs = "--input [10,10] input float32 --input [10,10] other float16"
    clean.run(f"python copied.py --api '{ADD}' {inputs} --output-format json --output-file a.json")
    found = json.loads(Path("a.json").read_text())
    assert (found["module"], found["function"], found["seed"]) == ("torch", "add", 42)
    (row,) = found["implementations"]["float32_float16"]["data"]
    assert row["Count"] == 100 and 0 < row["Min Time(us)"] <= row["Max Time(us)"]
    assert found["run"]["settings"]["warmup"] == 0
    assert "Invalid API path format" in clean.run(f"{SCRIPT} --api add", status=2).stderr


def test_the_comparator_makes_no_call_but_the_timed_ones(clean):
    write("mine.py", "def scale(x, by):\n    print(by, file=open('calls', 'a'))\n    return x / by")
    write("broken.py", "def scale(x, by):\n    raise RuntimeError('out of order')")
    script = """
        import json
        from operator_performance_profile import OperatorPerformanceComparator

        inputs = [{"name": "x", "shape": [8], "dtype": "float32", "mode": "random"}]
        for module in ("mine", "broken"):
            print(json.dumps(OperatorPerformanceComparator().compare_single_api(
                api_path=f"from {module} import scale",
                inputs=inputs, iterations=5, optional_params={"by": 2}, seed=7,
            )))
    """
    done = clean.run("python", write("script.py", script), status=1)
    found = json.loads(done.stdout)
    assert (found["api_path"], found["seed"]) == ("from mine import scale", 7)
    table = found["implementations"]["float32"]
    assert table["is_op_statistic"] and [row["Count"] for row in table["data"]] == [5]
    assert Path("calls").read_text() == "2\n" * 5
    assert "broken.scale was not timed" in done.stderr and "out of order" in done.stderr


def test_rocprof_sys_avail_writes_a_file_that_run_reads(clean, app):
    listed = clean.run("rocprof-sys-avail --categories rocprof-sys --brief --description").stdout
    assert (
        "ROCPROFSYS_SAMPLING_FREQ" in listed
        and "GPUBusy" in clean.run("rocprof-sys-avail -H").stdout
    )
    clean.run("rocprof-sys-avail -G run.cfg --all")
    text = Path("run.cfg").read_text()
    assert "rocprof-sys-%tag%-output" in text
    Path("run.cfg").write_text(text.replace("rocprof-sys-%tag%-output", "mine"))
    done = clean.run("rocprof-sys-run -c run.cfg -S -f 200 -T false -- ./app -v -c", status=2)
    assert done.stdout == "<-v><-c>" and not list(Path("mine").rglob("*.proto"))
    if platform.machine() == "x86_64":
        assert "spin" in next(Path("mine").rglob("stacks-*.folded")).read_text()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_rocprof_sys_instruments_and_runs(clean, app):
    line = "rocprof-sys-instrument -v 1 --simulate --print-available functions -- ./app"
    assert "spin" in clean.run(line).stdout
    clean.run("rocprof-sys-instrument -o app.inst -- ./app")
    assert not list(Path().glob("*-output"))
    for line, name in (("run -- ./app.inst", "app.inst"), ("instrument -- ./app", "app")):
        clean.run(f"rocprof-sys-{line}")
        folder = Path(f"rocprof-sys-{name}-output")
        assert list(folder.glob("*/perfetto-trace-*.proto"))
        tree = next(folder.glob("*/wall_clock-*.txt")).read_text()
        (row,) = (line for line in tree.splitlines() if "spin" in line)
        assert int(row.partition("spin")[2].split("|")[1]) == 7


@pytest.fixture
def meaning(monkeypatch):
    """What kernscope makes of an old command line: its arguments, and the settings that are set."""
    monkeypatch.syspath_prepend(ROOT / "compat")
    monkeypatch.setenv("ROCPROFSYS_SUPPRESS_CONFIG", "ON")
    runs = []

    def read(line):
        name, *words = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [name, *words])
        monkeypatch.setattr("runpy.run_module", lambda *_, **__: runs.append(parse(None)[0]))
        if name == SCRIPT:
            importlib.import_module(SCRIPT[:-3])._main(words)
        else:
            scripts = (ROOT / "compat/pyproject.toml").read_text()
            module, function = re.search(rf'^{name} = "(.+):(.+)"', scripts, re.M).groups()
            assert getattr(importlib.import_module(module), function)() == 0
        settings = {k[11:]: v for k, v in os.environ.items() if k.startswith("ROCPROFSYS_")}
        return vars(runs[-1]) | settings

    return read


PROFILE, ANALYZE = "rocprof-compute profile -n a", "rocprof-compute analyze -p a"
OP = f"{SCRIPT} --api '{ADD}'"
# fmt: off
MEANINGS = {
    "magpie -c f.yaml -v -e ray -w 2 --docker-image i compare -k k.yaml --baseline 1 -o out": dict(
        config="f.yaml", verbose=True, environment="ray", workers=2, docker_image="i",
        kernel_config="k.yaml", baseline=1, output_dir="out",
    ),
    "magpie benchmark vllm -m m -p bf16 --tp 2": dict(model="m", precision="bf16", tp="2"),
    "metrix ./app": dict(command="profile", target="./app", num_replays=10, aggregate=False),
    "metrix profile -p quick -k ^a -n 3 --top 2 --aggregate -q -l info --timeout 9 'app -q'": dict(
        profile="quick", kernel=["^a"], num_replays=3, top=2, aggregate=True, quiet=True,
        log="info", timeout=9, target="app -q",
    ),
    "metrix --no-counters ./app": dict(time_only=False),
    "metrix --time-only -- ./app -n 2 -- x": dict(
        time_only=True, num_replays=10, target=["./app", "-n", "2", "--", "x"]
    ),
    "metrix-mcp --transport http --port 0": dict(command="mcp", port=0, path="/metrix"),
    "metrix -k list ./app": dict(command="profile", kernel=["list"]),
    "rocprof-compute -V profile -n 7 -p dir -k a b -d 0 2 -- ./app -p analyze": dict(
        verbose=True, name="7", num_replays=1, workload_dir="dir", profile=None,
        kernel=["a", "b"], dispatch=["0", "2"], target=["./app", "-p", "analyze"],
    ),
    f"{PROFILE} --roof-only --kernel-names --sort kernels -m HBM L2 --device 0 -- ./app": dict(
        roof_only=True, kernel_names=True, metrics=None, device="0"
    ),
    f"{ANALYZE} -k 0 1 -p b -k 2 -d '>3' --gpu-id 0 -b 7 2.1 --max-stat-num 4": dict(
        paths=["a", "b"], kernel=[["0", "1"], ["2"]], dispatch=[[">3"]], gpu_id=[["0"]],
        block=[["7"], ["2.1"]], top_k=4,
    ),
    f"{ANALYZE} --gui -n per_kernel": dict(gui="8050", paths=["a"]),
    f"{ANALYZE} --gui 9000": dict(gui="9000"),
    f"{ANALYZE} --output-format csv --output-name dfs": dict(output_dir="dfs"),
    f"{ANALYZE} -o report": dict(output_dir=None),
    f"{ANALYZE} --list-metrics gfx90a": dict(command="list", what="metrics", arch="gfx90a"),
    "rocprof-compute --specs": dict(command="doctor"),
    "rocprof-sys-avail -c io sampling -b": dict(categories=["io", "sampling"], brief=True),
    "rocprof-sys-avail -S -H": dict(categories=["rocprof-sys", "hardware_counters"]),
    "rocprof-sys-avail -G --force": dict(generate="rocprof-sys-config.cfg", force=True),
    "rocprof-sys-instrument -v 0 -I a b -E c -R d -r 64 -- ./app -v 2": dict(
        verbose=False, include=["a", "b"], exclude=["c"], restrict=["d"], min_size=64,
        target=["./app", "-v", "2"],
    ),
    "rocprof-sys-instrument -v -o -- /bin/true": dict(verbose=True, output="true"),
    "rocprof-sys-instrument -v -1 -o -- ./run.yaml": dict(quiet=True, output="run.yaml.inst"),
    "rocprof-sys-run -c a b -o dir pre -F -w 1 -d 2 -G A B -v 2 -- ./app": dict(
        CONFIG_FILE="a:b", OUTPUT_PATH="dir", OUTPUT_PREFIX="pre", PROFILE="true",
        FLAT_PROFILE="true", TRACE_DELAY="1", TRACE_DURATION="2", ROCM_EVENTS="A,B", verbose=True,
    ),
    "rocprof-sys-run ./app -o x -- y": dict(
        target=["./app", "-o", "x", "--", "y"], OUTPUT_PATH="rocprof-sys-%tag%-output"
    ),
    "rocprof-sys-sample -f 50 -- ./app": dict(USE_SAMPLING="true", SAMPLING_FREQ="50"),
    "rocprof-sys-sample -PTDH -o dir -- ./app -PT": dict(
        PROFILE="true", TRACE="true", USE_AMD_SMI="true", target=["./app", "-PT"]
    ),
    "rocprof-sys-run ./app -PT": dict(target=["./app", "-PT"]),
    OP: dict(warmup=0, iterations=100),
    f"{OP} --warmup 3 --iterations 7": dict(warmup=3, iterations=7),
    f"{OP} --budget 1": dict(warmup=0, iterations=None),
    f"{OP} --config run.yaml": dict(warmup=None, iterations=None, config="run.yaml"),
}
REFUSALS = {
    "magpie benchmark vllm --agentx": "kernscope benchmark --help",
    "magpie benchmark -b a --torch-profiler-steps=5": "records one capture",
    "magpie benchmark gap-analysis": "needs --trace-dir",
    "metrix -n many ./app": "invalid int",
    "metrix ./app 1024": '"PROGRAM ARGS"',
    "metrix -q": "give one program",
    "metrix -c x ./app": "kernscope profile --help",
    "rocprof-compute database --import": "kernscope report",
    "rocprof-compute profile -- ./app": "give a name",
    f"{PROFILE} ./app": "-- PROGRAM",
    f"{PROFILE} --sort dispatches -- ./app": "-d ID",
    f"{PROFILE} -o x -- ./app": "has no -o",
    f"{ANALYZE} -n per_wave": "per_kernel",
    f"{ANALYZE} --tui": "--gui",
    f"{ANALYZE} --specs-correction num_xcd:8": "sysinfo.csv",
    f"{ANALYZE} --output-format db": "use csv",
    f"{ANALYZE} --list-metrics gfx90a -k 0": "only lists",
    f"{ANALYZE} --list-stats -b 2": "leave out",
    "rocprof-compute analyze": "-p workloads",
    "rocprof-sys-avail -v": "has no -v",
    "rocprof-sys-instrument -e -- ./app": "has no -e",
    "rocprof-sys-instrument -i 8 -- ./app": "-r",
    "rocprof-sys-instrument -MI libm -- ./app": "--libraries",
    "rocprof-sys-instrument -M sampling -- ./app": "rocprof-sys-sample",
    "rocprof-sys-instrument --print-available modules -- ./app": "--print-available functions",
    "rocprof-sys-instrument -c a -o b -- ./app": "rocprof-sys-run",
    "rocprof-sys-run -S realtime -- ./app": "CPU time",
    "rocprof-sys-run -T ./app": "no program",
}
# fmt: on


@pytest.mark.parametrize("line", MEANINGS)
def test_flags_keep_their_old_meanings(meaning, line):
    write("run.yaml", "iterations: 9\nop: {warmup: 2}")
    found = meaning(line)
    assert {name: found[name] for name in MEANINGS[line]} == MEANINGS[line]


@pytest.mark.parametrize("line", REFUSALS)
def test_what_has_no_counterpart_is_refused(meaning, capsys, line):
    with pytest.raises(SystemExit) as end:
        meaning(line)
    assert end.value.code == 2 and REFUSALS[line] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        (f"{PROFILE} -b 10 SQ -m HBM -R FP16 --join-type grid -- ./app", "-b -m -R --join-type"),
        (f"{ANALYZE} -t us --decimal 3 -q", "-t --decimal -q"),
        ("rocprof-sys-run -H -- ./app", "-H"),
    ],
)
def test_flags_without_effect_are_named(meaning, capsys, line, flags):
    meaning(line)
    notes = capsys.readouterr().err.splitlines()
    assert [note.partition(" has no effect")[0].split()[-1] for note in notes] == flags.split()
