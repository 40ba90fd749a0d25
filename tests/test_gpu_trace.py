"""`trace` on an NVIDIA GPU."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import COMMAND, ROOT, cli, need

from kernscope.analysis.traces.launches import launches_of
from kernscope.formats.tracing import process
from kernscope.formats.tracing.records import Records

pytestmark = pytest.mark.gpu

SCRIPT = (sys.executable, ROOT / "tests/programs/ranged.py")
STEPS, ITERATIONS = 5, 200


def traced(*words, verb="trace"):
    done = cli(verb, "--json", "--output-dir", "runs", *words, command=COMMAND)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def calls(report, word):
    return sum(row["calls"] for row in report["device"]["kernels"] if word in row["name"])


def assert_work_follows_its_launch(report):
    """By the times as recorded, which no reader has moved."""
    checked = 0
    for path in Path(report["path"]).glob("records/*/*.records"):
        timeline = process.read(Records(path)).timeline
        if timeline.on_device:
            launches, events = launches_of(timeline), timeline.events
            delay = events.start[launches.rows] - events.start[launches.call]
            print(len(delay), "pieces of work; the least delay is", delay.min(), "ns")
            assert (launches.call >= 0).all() and delay.min() > 0
            checked += len(delay)
    assert checked


def test_the_solver_has_exact_counts_and_its_work_follows_its_launches():
    need("make", "nvcc")
    make = ["make", "-s", "-C", ROOT / "examples/jacobi", f"OUT={Path.cwd()}", "cuda", "MPI=0"]
    subprocess.run(make, check=True)
    done, report = traced("--", "./jacobi-cuda", "--iterations", ITERATIONS, verb="instrument")
    assert done.returncode == 0 and all("too small" in each for each in report["warnings"])
    assert calls(report, "relax_kernel") == calls(report, "change_kernel") == ITERATIONS
    counted = {(row["kind"], row["name"]): row["calls"] for row in report["functions"]}
    assert counted["function", "relax"] == counted["range", "relax"] == ITERATIONS
    assert counted["gpu_call", "cudaLaunchKernel"] == 2 * ITERATIONS
    assert {"Use", "Power", "Memory in use"} <= {track["name"] for track in report["tracks"]}
    assert "relax_kernel" in next(Path(report["path"]).glob("roctracer-*.txt")).read_text()
    assert_work_follows_its_launch(report)


def test_a_pytorch_script_has_its_ranges_graphs_and_python_stacks():
    done, report = traced("--sample", 100, "--", *SCRIPT)
    assert done.returncode == 0 and not any("GPU" in each for each in report["warnings"])
    assert Counter(report["device"]["annotations"]) >= Counter(forward=STEPS, backward=STEPS)
    assert calls(report, "sin_kernel") == calls(report, "cos_kernel") == STEPS
    assert calls(report, "store_one") == 1
    assert "step (ranged.py" in next(Path(report["path"]).glob("*.folded")).read_text()
    assert_work_follows_its_launch(report)


def test_a_program_with_its_own_profiler_keeps_it_and_we_keep_what_came_before():
    done, report = traced("--", *SCRIPT, "profile")
    assert done.returncode == 0
    start, end = map(float, done.stderr.partition("its own profiler saw")[2].split()[:2])
    assert 0 < start < end < start + 100
    assert (calls(report, "sin_kernel"), calls(report, "tan_kernel")) == (STEPS, 0)
    assert any("uses CUPTI itself" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("ending", "status"), [("_exit", 3), ("SIGSEGV", 139), ("SIGTERM", 143), ("SIGKILL", 137)]
)
def test_finished_work_is_kept_however_the_program_ends(ending, status):
    done, report = traced("--", *SCRIPT, ending)
    assert done.returncode == status and calls(report, "cos_kernel") == STEPS
