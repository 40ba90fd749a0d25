"""Metrix's and rocprof-compute's names on a real GPU, run from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, compiled

pytestmark = pytest.mark.gpu

FLOATS = 1024**2
L1, LOADS = "memory.bytes_transferred_l1", "memory.global_load_efficiency"
EXPECTED = {"scale": (8 * FLOATS, 100), "halve": (6 * FLOATS, 50), "transpose": (8 * FLOATS, 100)}


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    return compiled("launches", tmp_path_factory.mktemp("launches"))


def run(module, *words):
    path = os.pathsep.join(filter(None, [str(ROOT / "compat"), os.environ.get("PYTHONPATH")]))
    start = f"import sys; from kernscope_compat.{module} import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", start, *map(str, words)],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_metrix_command(launches):
    flags = ["-n", "2", "--no-counters", "-m", L1, "-k", "^halve", "-o", "out.json"]
    run("metrix", *flags, f"{launches} plain 6")
    found = json.loads(Path("out.json").read_text())
    assert [key.partition(":")[2] for key in found] == ["halve"] * 2
    for dispatch in found.values():
        assert 0 < dispatch["duration_us"]["min"] <= dispatch["duration_us"]["max"]
        moved = dispatch["metrics"][L1]
        assert (moved["avg"], moved["count"]) == (pytest.approx(6 * FLOATS, rel=0.02), 2)


def test_the_metrix_class(launches, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "compat")
    from metrix import Metrix

    profiler = Metrix()
    assert profiler.arch.startswith("sm_")
    assert L1 in profiler.list_metrics() and "memory.atomic_latency" not in profiler.list_metrics()
    results = profiler.profile(f"{launches} plain 30", metrics=[L1, LOADS])
    found = {kernel.name: kernel for kernel in results.kernels}
    assert results.total_kernels == len(found)
    for name, expected in EXPECTED.items():
        kernel = found[name]
        figures = kernel.metrics[L1].avg, kernel.metrics[LOADS].avg
        assert figures == pytest.approx(expected, rel=0.02)
        assert kernel.dispatch_count == 10
        assert 0 < kernel.duration_us.min <= kernel.avg_time_us <= kernel.duration_us.max
    unmatched = profiler.profile(f"{launches} plain 3", kernel_filter="^gemm", time_only=True)
    assert unmatched.kernels == []


def test_rocprof_compute_profiles_and_analyzes(launches):
    flags = ["-n", "1", "-k", "halve", "--no-roof"]
    run("rocprof_compute", "profile", *flags, "--", launches, "plain", "6")
    (folder,) = Path("workloads/1").iterdir()
    run("rocprof_compute", "analyze", "-p", folder, "-k", "0", "-o", "report", "--save-dfs", "dfs")
    assert "Kernel 0: halve" in Path("report").read_text()
    metrics = json.loads(Path("dfs/profile.json").read_text())["halve"]["metrics"]
    figures = metrics[L1]["avg"], metrics[LOADS]["avg"]
    assert figures == pytest.approx(EXPECTED["halve"], rel=0.02)
    assert metrics["memory.atomic_latency"]["avg"] is None
    listed = run("rocprof_compute", "analyze", "-p", folder, "--list-stats").stdout
    assert listed.count("Kernel 0, dispatch ") == 2
