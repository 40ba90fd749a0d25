"""The package as a newcomer meets it."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import installing
import pytest
import serving
import traced
from gpu_checking.record import sources
from packaging.requirements import Requirement
from support import (
    COMMAND,
    DOUBLING,
    FIXTURES,
    ROOT,
    candidate,
    cli,
    kernel_results,
    need,
    shared,
    write,
)

import kernscope
from kernscope.cli.main import main
from kernscope.hardware import devices
from kernscope.judge.nursery import Nursery
from kernscope.present.text import short_name
from kernscope.process import extras
from kernscope.process.children import Child
from kernscope.remote import kit

DEMO = {"reference": "correct", "fused": "correct", "tiled": "incorrect"}
TRACE = FIXTURES / "h100_graph_eager.json.gz"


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


def test_the_extras_are_those_of_the_metadata(wheel):
    declared = {}
    for wanted in map(Requirement, installing.metadata_of(wheel).get_all("Requires-Dist")):
        if extra := re.search(r'extra == "(.*?)"', str(wanted.marker)):
            declared.setdefault(extra[1], set()).add(f"{wanted.name}{wanted.specifier}")
    ours = {extra: set(modules.values()) for extra, modules in extras.EXTRAS.items()}
    everything = set().union(*ours.values())
    assert declared.pop("dev") >= everything - ours["torch"]
    assert declared == ours | {"all": everything}


@pytest.mark.parametrize("in_container", [False, True])
def test_a_missing_extra_is_named_with_where_to_put_it(in_container, monkeypatch):
    monkeypatch.setattr(extras, "_CONTAINER_MARKS", [Path("." if in_container else "none")])
    monkeypatch.setitem(extras.EXTRAS, "x", {"json": "json", "only_a_folder": "folder>=1"})
    Path("only_a_folder").mkdir()
    monkeypatch.syspath_prepend(".")
    with pytest.raises(kernscope.MachineError, match="a job needs only_a_folder, which") as caught:
        extras.require("x", "a job", "do without")
    said = str(caught.value)
    assert said.endswith("extra [x], or run: pip install json 'folder>=1'; or do without")
    assert ("use an image that has it" in said) == in_container


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, as `build` does."""
    folder = tmp_path_factory.mktemp("dist")
    installing.run(sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT)
    (built,) = folder.glob("*-py3-none-any.whl")
    return built


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    return installing.Environment(tmp_path_factory.mktemp("bare"), wheel)


def test_what_another_system_is_lent_has_the_declared_versions(wheel):
    lines = installing.metadata_of(wheel).get_all("Requires-Dist")
    declared = {f"{each.name}{each.specifier}" for each in map(Requirement, lines)}
    assert {f"{name.lower()}>={lent.least}" for name, lent in kit.PACKAGES.items()} <= declared


def test_the_wheel_has_every_source_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {str(path.relative_to(ROOT / "src")) for path in sources(ROOT / "src")}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_beside_torch_it_runs_the_demo(origin, wheel, tmp_path):
    source = wheel if origin == "wheel" else f"git+{installing.repository(tmp_path / 'git')}"
    installed = installing.Environment(tmp_path / "venv", source, "torch", "hatchling")
    files = [shutil.copy(ROOT / f"examples/softmax/{name}.py", ".") for name in DEMO]
    done = installed.kernscope("compare", *files, "--json", "--iterations", 5)
    assert done.returncode == 1, done.stderr
    results = kernel_results(done.stdout)
    assert {name: result["verdict"] for name, result in results.items()} == DEMO
    assert results["fused"]["time_us"] > 0


def test_without_extras_report_opens_every_kind_of_input(bare):
    need("cc")
    with tarfile.open(FIXTURES / "h100_solver_trace.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path("traced", member.name).parent.mkdir(parents=True, exist_ok=True)
            Path("traced", member.name).write_bytes(archive.extractfile(member).read())
    write("problems/a.py", DOUBLING)
    candidate("candidates/a.py", "return x + x")
    kernscope.compare_suite("problems", "candidates", perf=False, output_dir="suite")
    add = ["--api", "from torch import neg", "--input", "[4]", "input", "float32"]
    assert main(["op", *add, "--iterations", "3", "-o", "op"]) == 0
    kernscope.benchmark(benchmark_config=serving.config(), output_dir="benchmark")
    ours = ["h100_graph_eager.json.gz", "h100_compare", "counters/h100_known.npz"]
    theirs = [
        "traces/nccl_train_2ranks", "nvidia/h100_torch_ops_raw.csv", "ascend/level1_ascend_pt",
        "amd/rocprofv3/json", "amd/rocprofv3/rocpd", "amd/rocprofv3/mi350_pmc",
        "amd/rocprof-compute/mi200_vcopy", "amd/rocprof-sys/wall_clock-jacobi.txt",
    ]  # fmt: skip
    inputs = ["traced", "suite", "op", "benchmark", *(FIXTURES / name for name in ours)]
    inputs += map(shared, theirs)
    commands = [["report", path, "--html", f"{number}.html"] for number, path in enumerate(inputs)]
    assert bare.statuses(commands) == [0] * len(inputs)
    assert len(list(Path().glob("*.html"))) == len(inputs)


def test_without_extras_what_needs_none_works(bare):
    need("cc")
    program = traced.program("int main(void) { return 0; }")
    commands = [
        ["analyze", "app.c", "--type", "cpp", "-t", program, "--iterations", 1],
        ["report", "results"],
        ["diff", TRACE, TRACE],
        ["benchmark", "--trace-dir", Path(shutil.copy(TRACE, ".")).parent, "-o", "gaps"],
        ["trace", "--", program],
        ["instrument", "--", program],
        ["list", "metrics"],
        ["info", "metric", "memory.l2_hit_rate"],
        ["doctor"],
    ]
    assert bare.statuses(commands) == [0] * len(commands)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("torch", "compare problems/a.py candidates/a.py"),
        ("torch", "compare --suite problems --candidates candidates"),
        ("torch", "analyze problems/a.py"),
        ("torch", "op --api 'from torch import neg' --input [4] input float32"),
        ("torch", f"extract {shlex.quote(str(TRACE))}"),
        ("torch", "extract --op aten::mm -- python problems/a.py"),
        ("parquet", f"report {shlex.quote(str(TRACE))} -o tables --format parquet"),
        ("ray", "compare problems/a.py candidates/a.py -e ray"),
        ("mcp", "mcp"),
        ("serving", "benchmark vllm --model m"),
    ],
    ids=lambda value: " ".join(word for word in value.split() if "/" not in word),
)
def test_without_its_extra_a_command_names_it_and_leaves_nothing(extra, words, bare):
    write("problems/a.py", DOUBLING)
    candidate("candidates/a.py", "return x + x")
    done = bare.kernscope(*shlex.split(words))
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert f"extra [{extra}]" in line
    assert sorted(map(str, Path().iterdir())) == ["candidates", "problems"]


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
    assert all(f"[{extra}]" in tools[extra]["unlocks"] for extra in ("torch", "ray", "mcp"))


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
