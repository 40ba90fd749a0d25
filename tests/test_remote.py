"""The parts of running elsewhere that need no cluster: messages, files, paths and reservations."""

import os
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import cli, write

import kernscope
from kernscope.api import failures, options, orders
from kernscope.formats import benchmark_config
from kernscope.model.environment import RayConfig
from kernscope.model.settings import Settings
from kernscope.process.secrecy import Secrets
from kernscope.remote import luggage, messages, nodes, parcels
from kernscope.remote.messages import Done, Refused, Request, Said
from kernscope.remote.mirror import Mirror
from kernscope.remote.nodes import Node, Wish

REPLIES = st.lists(
    st.builds(Said, st.integers(0, 50), st.text())
    | st.builds(Refused, st.integers(1, 3), st.text())
    | st.builds(Done, st.binary() | st.floats(allow_nan=False))
)


@given(REPLIES, st.text(), st.integers(1, 64))
def test_replies_are_read_whole_however_they_arrive(replies, banner, step):
    sent = banner.encode() + messages.GREETING + b"".join(map(messages.framed, replies))
    reader = messages.Replies()
    assert [
        r for at in range(0, len(sent), step) for r in reader.add(sent[at : at + step])
    ] == replies


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        ("/a/k/x.cu", "@/a/k/x.cu"),
        ("nvcc -I/a/k -L/a/k/lib --x=/a/k '/a/k'", "nvcc -I@/a/k -L@/a/k/lib --x=@/a/k '@/a/k'"),
        ("/usr/bin:/a/k:/a/k/bin", "/usr/bin:@/a/k:@/a/k/bin"),
        ("/a/k2 /a/k.old /b/a/k ./a/k ~/a/k /a", "/a/k2 /a/k.old /b/a/k ./a/k ~/a/k /a"),
    ],
)
def test_only_the_paths_that_travelled_are_changed(tmp_path, text, moved):
    request = Request(job="", order=[text], cwd="/a", sent=("/a/k",))
    arrived = Mirror(str(tmp_path)).arriving(request)
    assert arrived.order == [moved.replace("@", f"{tmp_path}/files")]
    assert arrived.cwd == f"{tmp_path}/files/a"


@given(st.lists(st.sampled_from(["/a", "/k", "/a/k", " ", "-I", ":", "x", "=", "."])).map("".join))
def test_what_comes_back_names_the_callers_paths_again(text):
    mirror = Mirror("/node/home")
    arrived = mirror.arriving(Request(job="", order=text, cwd="/elsewhere", sent=("/a/k", "/k")))
    assert mirror.leaving(Done(arrived.order)) == Done(text)


def test_a_parcel_keeps_what_make_and_exec_need_and_stays_in_its_folder(tmp_path):
    script = Path(write("from/bin/run", "#!/bin/sh", executable=True))
    os.utime(script, ns=(0, 1_234_567_891))
    Path("from/empty").mkdir()
    parcels.unpack(parcels.pack(Path("from").rglob("*"), Path("from")), Path("to"))
    copy = Path("to/bin/run")
    assert os.access(copy, os.X_OK) and copy.stat().st_mtime_ns == 1_234_567_891
    assert Path("to/empty").is_dir()
    for name in ("../out", str(tmp_path / "out")):
        with pytest.raises(ValueError, match="leads out"):
            parcels.unpack([(name, 0o644, 0, b"")], Path("to"))
    assert not Path("out").exists()


def test_a_folder_is_sent_without_what_no_kernel_needs(monkeypatch):
    left = (".env", ".git/HEAD", "venv/pyvenv.cfg", "__pycache__/k.pyc", "results/op_1_2/log")
    for name in ("k.py", "sub/k.cu", *left):
        write(f"k/{name}", "x")
    Path("k/weights.pt").write_bytes(bytes(2 << 20))
    Path("k/sub/loop").symlink_to("..")
    Path("k/alias").symlink_to("sub")

    def sent():
        found = luggage.to_send(Path("k"))
        return [str(path) for path in found.sent if path.is_file()], not found.is_large

    assert sent() == (["k/k.py", "k/weights.pt", "k/alias/k.cu", "k/sub/k.cu"], True)
    monkeypatch.setattr(luggage, "MOST_BYTES", 1 << 20)
    assert sent() == (["k/k.py", "k/alias/k.cu", "k/sub/k.cu"], False)


def test_an_order_takes_the_callers_files_and_variables_and_none_of_the_systems(monkeypatch):
    for name in ("k/a.cu", "include/a.h", "data/in.bin", "lib/x.so", "unnamed/x"):
        write(name, "")
    monkeypatch.setenv("DATA", str(Path("data").absolute()))
    monkeypatch.setenv("TOOLKIT", "/usr/lib")
    kernel = {
        "working_dir": "k",
        "source_files": ["a.cu"],
        "env": {"LD_LIBRARY_PATH": f"{Path('lib').absolute()}:$LD_LIBRARY_PATH"},
        "compile_command": "/usr/bin/env nvcc -I../include -L$TOOLKIT a.cu -o /tmp/a",
        "testcase_command": "./a --in=$DATA/in.bin /tmp",
    }
    config = options.load_config(None, write("k.yaml", yaml.safe_dump({"kernel": kernel})))
    _, taken, env, defaults = orders.for_another_system(
        orders.Order(config=config, settings=Settings())
    )
    assert env == {"DATA": os.environ["DATA"]} and taken.working == {Path("k").absolute()}
    assert defaults == {"TOOLKIT": "/usr/lib"}
    names = {os.path.relpath(path) for path in taken.others}
    assert names == {"k", "k/a.cu", "include", "data/in.bin", "lib"}


def test_paths_that_only_the_other_system_can_fill_in_are_left_as_written(monkeypatch):
    monkeypatch.setenv("TOOLKIT", "/usr/lib")
    Path("near").mkdir()
    kernel = {"working_dir": "$TOOLKIT", "testcase_command": "true"}
    document = {"kernel": kernel, "latency": {"pythonpath": ["${THEIRS}", "near"]}}
    config = options.load_config(None, write("k.yaml", yaml.safe_dump(document)))
    sent = orders.for_another_system(orders.Order(config=config, settings=Settings())).order.config
    assert sent.kernels[0].working_dir.text == "$TOOLKIT"
    assert [entry.text for entry in sent.pythonpath] == ["${THEIRS}", str(Path("near").absolute())]


@pytest.mark.parametrize(
    ("said", "is_large", "verdict"),
    [
        ("wrong results", False, "incorrect"),
        ("cannot open results/golden", False, "inconclusive"),
        ("no .env.", False, "inconclusive"),
        ("wrong results", True, "inconclusive"),
    ],
)
def test_a_failure_is_excused_only_by_a_file_that_it_may_have_needed(said, is_large, verdict):
    result = kernscope.analyze(write("t.sh", f"echo {said}; exit 1"), testcase="sh t.sh")
    left = luggage.Selection([], [Path("/k/results"), Path("/k/.env")], is_large)
    result = failures.with_missing_files(result, {Path("/k"): left})
    assert result.kernels[0].verdict == verdict and bool(result.run.warnings) == is_large


def node(cores, gpus=0, model=None):
    own = {"CPU": cores, "GPU": gpus, "node:10.0.0.1": 1, f"accelerator_type:{model}": bool(model)}
    return Node("", {name: amount for name, amount in own.items() if amount})


MIXED = [node(4), node(64, 8, "H100"), node(32, 2, "A100")]
H100, A100 = {"accelerator_type:H100": 0.001}, {"accelerator_type:A100": 0.001}


@pytest.mark.parametrize(
    ("cluster", "wish", "config", "reserved"),
    [
        (MIXED, Wish("auto"), {}, {"CPU": 8, "GPU": 1, **H100}),
        (MIXED, Wish("cuda"), {"accelerator_type": "A100"}, {"CPU": 16, "GPU": 1, **A100}),
        (MIXED, Wish("auto", 4), {"cpus": 99}, {"CPU": 64, "GPU": 4, **H100}),
        (MIXED, Wish(), {}, {"CPU": 1}),
        (MIXED, Wish("auto", 0), {}, {"CPU": 1, **H100}),
        ([node(0), node(16), node(16)], Wish("auto"), {}, {"CPU": 16}),
        ([node(2, 8)], Wish("auto"), {}, {"CPU": 1, "GPU": 1}),
    ],
)
def test_a_timed_task_reserves_whole_devices_of_one_model(cluster, wish, config, reserved):
    assert nodes.reservation(cluster, wish, RayConfig(**config)) == reserved


@pytest.mark.parametrize(
    ("cluster", "wish", "config", "said"),
    [
        (MIXED, Wish("cuda:1"), {}, "the cluster chooses; use --device cuda"),
        (MIXED, Wish("auto"), {"accelerator_type": "H10"}, "did you mean 'H100'?"),
        (MIXED, Wish("auto", 16), {}, "has 16 GPUs"),
        ([node(8)], Wish("cuda"), {}, "has an NVIDIA device"),
    ],
)
def test_a_task_that_no_node_fits_is_refused(cluster, wish, config, said):
    with pytest.raises(kernscope.KernscopeError, match=re.escape(said)):
        nodes.reservation(cluster, wish, RayConfig(**config))


def test_a_ray_benchmarks_config_is_saved_as_it_was_read_but_for_secrets():
    ray = {"cluster_address": "head:6379", "pip_packages": ["a"], "multi_node": True}
    ray |= {"env_vars": {"A": 1, "MY_TOKEN": "a-long-secret"}, "total_num_gpus": 16}
    document = {"framework": "vllm", "model": "m", "run_mode": "ray", "ray_config": ray}
    warnings = []
    read = benchmark_config.read(Path(write("b.yaml", yaml.safe_dump(document))), {}, warnings)
    assert warnings == ["these have no effect here: ray_config.total_num_gpus"]
    Path("saved.yaml").write_bytes(benchmark_config.encode(read, Secrets()))
    again = benchmark_config.read(Path("saved.yaml"), {}, []).ray
    assert again == msgspec.structs.replace(read.ray, variables={"A": "1", "MY_TOKEN": "(hidden)"})


@pytest.mark.parametrize(
    ("framework", "words"),
    [("vllm", "--distributed-executor-backend ray"), ("sglang", "--nnodes 3")],
)
def test_a_dry_run_on_ray_asks_no_cluster_and_does_not_blame_this_machine(framework, words):
    ray = {"multi_node": True, "num_nodes": 3, "cluster_address": "no such head"}
    document = {"framework": framework, "model": "m", "run_mode": "ray", "ray_config": ray}
    config = write("b.yaml", yaml.safe_dump(document))
    plan = kernscope.benchmark(benchmark_config=config, tp=24, dry_run=True)
    assert words in " ".join(plan.launches[0].command) and "'no such head'" in plan.steps[0]
    assert not any("would stop" in warning for warning in plan.warnings)


def test_a_server_on_ray_is_not_kept_for_reuse():
    config = write("b.yaml", "{model: m, run_mode: ray, server_lifecycle: {enabled: true}}")
    done = cli("benchmark", "-b", config)
    assert done.returncode == 2 and "cannot be reused" in done.stderr
