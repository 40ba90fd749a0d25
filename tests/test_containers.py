"""`--environment container`, in real containers of images that have no kernscope."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import images
import pytest
import yaml
from support import COMMAND, DOUBLING, candidate, cli, eventually, kernel_results, need, write

import kernscope
from kernscope.process.containers import Container, Engine
from kernscope.remote import kit

TORCH = ("torch", "torchgen", "functorch", "typing_extensions", "sympy", "mpmath", "jinja2")
TORCH += ("markupsafe", "filelock", "fsspec", "networkx")
# As a kernel's prelude, this fails anywhere but in a container that has no network.
INSIDE = """
    assert os.environ["IN_THE_IMAGE"] == "yes" and "A_HOST_SECRET" not in os.environ
    assert os.listdir("/sys/class/net") == ["lo"]
    print("imported")
"""


@pytest.fixture
def image(monkeypatch):
    """Python and torch, and none of the other packages that kernscope needs."""
    monkeypatch.setenv("A_HOST_SECRET", "not for kernels")
    mounts = images.read_only(images.SYSTEM)
    for spec in filter(None, map(importlib.util.find_spec, TORCH)):
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        mounts.append(f"--volume={path}:/site/{path.name}:ro")
    for name in ("nvidia", "cusparselt"):
        beside = Path(importlib.util.find_spec("torch").origin).parents[1] / name
        mounts += [f"--volume={beside}:/site/{name}:ro"] * beside.exists()
    write("root/bin.d/python3", f'#!/bin/sh\nexec {Path(sys.executable).resolve()} -S "$@"\n', True)
    # An older kernscope in the image must not be the one that judges.
    write("root/site/kernscope/__init__.py", "raise SystemExit('this is the old one')")
    variables = ("PATH=/bin.d:/usr/bin:/bin", "PYTHONPATH=/site", "IN_THE_IMAGE=yes")
    with images.imported("root", *variables, "OMP_NUM_THREADS=1", user=4242) as name:
        container = {"engine": "podman", "extra_args": mounts}
        write("c.yaml", yaml.safe_dump({"scheduler": {"container": container}}))
        yield name


def flags(image):
    return ["-e", "container", "--docker-image", image, "-c", "c.yaml"]


def test_kernels_are_judged_inside_and_the_results_are_the_callers(image, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    write(elsewhere / "helper.py", "def double(x): return x + x")
    right = candidate(
        elsewhere / "right.py", "return double(x)", INSIDE + "    from helper import *"
    )
    writing = candidate(elsewhere / "writing.py", "return x + x", "open(__file__, 'a')")
    files = [write("reference.py", DOUBLING), right, candidate("wrong.py", "return x"), writing]
    files.append(candidate("crashing.py", "os.kill(os.getpid(), 11)"))
    done = cli("compare", *files, *flags(image), "--budget", 0.05, "--json")
    report = json.loads(done.stdout)
    found = kernel_results(report)
    verdicts = [kernel["verdict"] for kernel in found.values()]
    assert verdicts == ["correct", "correct", "incorrect", "error", "error"], done.stderr
    assert found["right"]["speedup"] and "Read-only" in found["writing"]["reason"]
    assert f"--environment container --docker-image {image}" in found["wrong"]["reproduce"]
    assert report["run"]["place"] == {"environment": "container", "image": image, "node": None}
    assert {path.lstat().st_uid for path in Path("results").rglob("*")} == {os.getuid()}
    assert "bands round allocations" in found["right"]["checks"]["guards"]
    assert Path(found["right"]["log"]).is_file() and not images.containers(image)
    assert f"in a container of {image}" in cli("report", "results/latest").stdout


def test_a_suite_is_spread_over_containers(image):
    for name, body in (("a", "return x + x"), ("b", "return x"), ("c", "return 2 * x")):
        write(f"problems/{name}.py", DOUBLING)
        candidate(f"mine/{name}.py", body, INSIDE)
    given = {"docker_image": image, "config": "c.yaml", "workers": 2, "budget": 0.05}
    result = kernscope.compare_suite("problems", "mine", **given)
    assert [problem.verdict for problem in result.problems] == ["correct", "incorrect", "correct"]
    assert result.place.image == image and not images.containers(image)


def test_a_program_is_built_inside_with_the_callers_paths_and_variables(image, monkeypatch):
    need("gcc")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("ANSWER", "42")
    write("home/include/answer.h", "#define WANTED 42")
    Path("home/build").mkdir()
    write("home/k/main.c", '#include "answer.h"\nint main() { return GIVEN != WANTED; }')
    kernel = {
        "type": "cpp",
        "working_dir": "~/k",
        "compile_command": "gcc -I$HOME/include -DGIVEN=${ANSWER} main.c -o ../build/main",
        "testcase_command": [["../build/main"], ["printenv", "IN_THE_IMAGE"]],
    }
    config = write("k.yaml", yaml.safe_dump({"kernel": kernel}))
    result = kernscope.analyze(
        kernel_config=config, docker_image=image, config="c.yaml", output_dir="root/../out"
    )
    assert result.passed and result.kernels[0].timing, result.kernels[0].reason
    assert Path("home/build/main").stat().st_uid == os.getuid()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_its_caller(image, ending):
    write("k/test.sh", "touch began; sleep 600")
    words = ["analyze", "k/test.sh", "--type", "cpp", "-t", "sh test.sh", *flags(image)]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL) as run:
        try:
            assert eventually(Path("k/began").exists) and images.containers(image)
        finally:
            run.send_signal(ending)
    assert eventually(lambda: not images.containers(image), 30)
    if ending == signal.SIGINT:
        assert run.returncode == 130 and kernscope.report("results/latest").run.interrupted


def test_an_image_without_python_is_lent_one_and_says_that_it_lacks_torch():
    shell = Path(shutil.which("sh")).resolve()
    needed = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", shell], text=True))
    for source, target in [(shell, "/bin/sh"), *zip(needed, needed, strict=True)]:
        Path(f"root{target}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, f"root{target}")
    config = write("c.yaml", "scheduler: {container: {engine: podman}}")
    with images.imported("root", "PATH=/bin", with_links=False) as image:
        given = {"docker_image": image, "config": config}
        test = write("k/test.sh", "! command -v python3 && ! command -v ls")
        result = kernscope.analyze(test, kernel_type="cpp", testcase="sh test.sh", **given)
        assert result.passed and result.kernels[0].timing, result.kernels[0].reason
        with pytest.raises(kernscope.MachineError, match=rf"in a container of {image}: .* torch"):
            kernscope.compare(write("a.py", DOUBLING), candidate("b.py", "return x"), **given)


def test_a_container_that_cannot_start_is_the_machines_fault(image):
    write("c.yaml", "scheduler: {container: {engine: podman, extra_args: --device=/dev/absent}}")
    done = cli("analyze", write("a.py", DOUBLING), *flags(image))
    assert done.returncode == 3 and f"could not start {image}" in done.stderr
    assert "/dev/absent" in done.stderr and not Path("results").exists()


def test_another_python_is_lent_what_it_can_run_and_told_what_cannot_be_fetched(monkeypatch):
    own = kit.System.own()
    other = kit.System("python3", (3, 99), own.machine, own.libc, {"numpy": None, "rich": "9.0"})
    assert other.lacks(kit.CORE) == ["msgspec", "nvidia-ml-py", "PyYAML", "rich"]
    lent = {path.name for path in kit.made_for(other, ["PyYAML", "nvidia-ml-py"]).glob("[!.]*")}
    assert lent == {"kernscope", "yaml", "pynvml.py"}
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(kernscope.MachineError, match=r"Python 3\.99 lacks msgspec, and pip"):
        kit.made_for(other, ["msgspec"])


@pytest.mark.parametrize(
    ("engine", "kind", "expected"),
    [
        (Engine("docker"), "cuda", '--gpus "device=GPU-1"'),
        (Engine("podman", is_podman=True), "cuda", "--device nvidia.com/gpu=GPU-1"),
        (Engine("docker"), "rocm", "--device /dev/kfd --device /dev/dri"),
    ],
)
def test_the_chosen_gpu_is_passed_in_and_no_network(monkeypatch, engine, kind, expected):
    from kernscope.model.environment import Environment
    from kernscope.remote import container
    from kernscope.remote.luggage import Luggage

    system = kit.System("python3", (3, 11), "", ("", ""), dict.fromkeys(kit.CORE))
    monkeypatch.setattr(container.containers, "find_engine", lambda *_: engine)
    monkeypatch.setattr(Engine, "has", lambda *_: True)
    monkeypatch.setattr(container.Image, "_python_of", lambda *_: system)
    gpu = kernscope.Device(
        kind=kind, name="a GPU", index=1, uuid="GPU-1" * (kind == "cuda") or None
    )
    image = container.Image(Environment(name="container", image="x"), Luggage(), gpu)
    line = " ".join(image.launch(gpu).argv)
    assert expected in line and "--network none" in line and "--privileged" not in line
    assert ("--env ROCR_VISIBLE_DEVICES=1" in line) == (kind == "rocm")


def test_an_ascend_container_gets_its_npu_and_the_drivers_nodes(monkeypatch):
    nodes = [Path(f"/dev/davinci{number}") for number in (10, 4, 5)]
    monkeypatch.setattr(Path, "glob", lambda *_: nodes)
    box = Container(name="n", image="x", argv=["python3"], kind="npu", gpus=["1"])
    assert "--device /dev/davinci5 --device /dev/davinci_manager" in " ".join(
        Engine("docker").command(box)
    )
