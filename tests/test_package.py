"""The package as a newcomer meets it."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import COMMAND, ROOT, cli, kernel_results, write

import kernscope
from kernscope.cli.main import main
from kernscope.hardware import devices
from kernscope.judge.nursery import Nursery
from kernscope.present.text import short_name
from kernscope.process.children import Child


def test_every_public_name_resolves():
    assert all(getattr(kernscope, name) for name in kernscope.__all__)


def test_help_imports_nothing_heavy():
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}, command=COMMAND)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout and "argparse" in imported
    assert not imported & {"torch", "numpy", "yaml", "pynvml"}


@pytest.mark.parametrize(("env", "is_new"), [({}, False), ({"OMP_NUM_THREADS": "2"}, True)])
def test_only_runs_in_the_usual_environment_share_the_tests_import_of_torch(env, is_new):
    with Nursery() as nursery:
        assert isinstance(nursery.parent(".", env)._child, Child) == is_new


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = Path("dist").glob("*-py3-none-any.whl")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "-t",
        "site",
        wheel,
    ]
    subprocess.run(install, check=True, capture_output=True)
    source = ROOT / "src/kernscope"
    for path in (source / "py.typed", *source.rglob("native/*"), *source.rglob("assets/*")):
        assert Path("site/kernscope", path.relative_to(source)).exists()

    # A bare environment that sees the dependencies, and not the editable install among them.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    env = {**os.environ, "PYTHONPATH": f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"}
    files = [
        ROOT / f"examples/softmax/{n}.py" for n in ("reference", "fused", "logsumexp", "tiled")
    ]
    command = [
        "bare/bin/python",
        "site/bin/kernscope",
        "compare",
        *files,
        "--json",
        "--budget",
        "0.1",
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    verdicts = [result["verdict"] for result in kernel_results(done.stdout).values()]
    assert (done.returncode, verdicts) == (1, ["correct"] * 3 + ["incorrect"])


def test_the_op_examples_run():
    done = subprocess.run([ROOT / "examples/op/run.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Sweep" in done.stdout


def test_doctor_says_what_a_missing_tool_would_unlock(capsys, monkeypatch):
    monkeypatch.setattr(devices, "accelerators", list)
    monkeypatch.setattr("kernscope.hardware.tools.find_program", lambda name: None)
    assert main(["--gpu-info"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("GPU Information:\n  (No GPU detected)")
    assert "would unlock CUDA programs" in shown
    assert main(["doctor", "--json"]) == 0
    tools = {tool["name"]: tool for tool in json.loads(capsys.readouterr().out)["tools"]}
    assert tools["torch"]["version"] and tools["nvcc"]["path"] is None


def test_amd_and_ascend_devices_are_read_from_the_drivers_files():
    nodes = "sys/class/kfd/kfd/topology/nodes"
    write(f"{nodes}/0/properties", "cpu_cores_count 64\ngfx_target_version 0\n")
    write(f"{nodes}/2/properties", "gfx_target_version 90010\ndrm_render_minor 128\n")
    write(f"{nodes}/10/properties", "gfx_target_version 90402\ndrm_render_minor 129\n")
    write("sys/class/drm/renderD129/device/product_name", "MI300X\n")
    assert devices.amd_gpus(Path()) == []
    for node in ("kfd", "davinci3", "davinci_manager"):
        write(f"dev/{node}", "")
    found = [(gpu.architecture, gpu.name) for gpu in devices.amd_gpus(Path())]
    assert found == [("gfx90a", "AMD gfx90a"), ("gfx942", "MI300X")]
    assert len(devices.ascend_npus(Path())) == 1


def test_short_names():
    whole = (
        "void at::native::(anonymous namespace)::scan<4, at::native::Op<void (int)> >(int, float*)"
    )
    assert short_name(whole) == "scan<4, Op<void (int)> >"
    assert short_name("Memcpy DtoD (Device -> Device)") == "Memcpy DtoD"
