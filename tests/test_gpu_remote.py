"""`--workers` and Ray on a real GPU."""

import json
import shutil
from pathlib import Path

import pytest
import serving
import yaml
from clusters import Cluster
from support import DOUBLING, ROOT, candidate, cli, write

import kernscope

pytestmark = pytest.mark.gpu

BODIES = {
    "right": "return x + x",
    "wrong": "return x",
    "faulting": "return x.view(-1)[x.long() + 10**9]",
}


def check_suite(*flags):
    for name, body in BODIES.items():
        write(f"problems/{name}.py", DOUBLING)
        candidate(f"mine/{name}.py", body)
    done = cli("compare", "--suite", "problems", "--candidates", "mine", "--json", *flags)
    found = {problem["name"]: problem for problem in json.loads(done.stdout)["problems"]}
    assert [found[name]["verdict"] for name in BODIES] == ["correct", "incorrect", "error"]
    assert "trying again" not in done.stderr
    saved = kernscope.report(found["right"]["workspace"])
    assert saved.run.device.kind == "cuda"
    assert [kernel.timing.clock for kernel in saved.kernels] == ["device"] * 2


def check_programs(*flags):
    shutil.copy(ROOT / "examples/simple_cuda_test/vector_add.cu", ".")
    kernels = [
        {"id": name, "type": "cuda", "testcase_command": f"./{name}"}
        | {"compile_command": f"nvcc -O2 -arch=native vector_add.cu -o {name}"}
        for name in "ab"
    ]
    counters = {"backend": "metrix", "metrix": {"metrics": ["memory.l2_hit_rate"]}}
    config = write("k.yaml", yaml.safe_dump({"kernels": kernels, "performance": counters}))
    done = cli("analyze", "-k", config, "--iterations", 2, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    for kernel in kernscope.report("results/latest").kernels:
        assert kernel.timing.clock == "device" and kernel.profile, kernel.profiling
        again = kernscope.report(kernel.profile.path)
        assert again.kernels[0].name == kernel.profile.kernels[0].name


@pytest.mark.parametrize("check", [check_suite, check_programs])
def test_workers_share_a_gpu(check):
    check("--workers", 3)


def test_ray_gives_its_gpu_to_a_suite_to_programs_and_to_a_server(monkeypatch):
    with Cluster() as cluster:
        cluster.add("0")
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        check_suite("-e", "ray")
        check_programs("-e", "ray")
        # This process may hold the GPU, from an earlier test.
        config = serving.config(run_mode="ray", gpu_selection={"auto": False})
        assert cli("benchmark", "-b", config, "-o", "served").returncode == 0
    assert serving.report("served")["devices"][0]["kind"] == "cuda"
    assert Path("served/latest/server.log").is_file()
