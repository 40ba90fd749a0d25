"""Jobs on a real Ray cluster of two nodes, which is on this machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import serving
import yaml
from clusters import Cluster
from support import (
    COMMAND,
    DOUBLING,
    FIXTURES,
    candidate,
    cli,
    eventually,
    is_gone,
    kernel_results,
    need,
    shared,
    write,
)

import kernscope

# A path at which only the caller finds its files, as if the nodes had other disks.
ONLY_HERE = "/proc/self/cwd"


@pytest.fixture(scope="module")
def nodes():
    with Cluster() as started:
        started.add("7")
        started.add("8")
        yield started


@pytest.fixture
def cluster(nodes, monkeypatch):
    for name, value in nodes.env.items():
        monkeypatch.setenv(name, value)
    return nodes


@pytest.fixture
def outside(tmp_path_factory):
    """A folder that is not sent, in which kernels tell the test how far they are."""
    return tmp_path_factory.mktemp("outside")


def noting(folder, name):
    """A prelude that notes its GPU, its file, and the Ray worker above its agent."""
    return f"""
        def above(pid):
            return int(open(f"/proc/{{pid}}/stat").read().rpartition(") ")[2].split()[1])
        worker = above(above(above(os.getppid())))
        line = os.environ["CUDA_VISIBLE_DEVICES"], __file__, worker, os.getpid()
        print("imported")
        print(*line, file=open("{folder}/{name}", "a"), flush=True)
    """


def notes(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def test_a_suite_loses_no_result_when_a_worker_and_then_its_node_are_killed(cluster, outside):
    waiting = f"    while not os.path.exists('{outside}/go'): time.sleep(0.05)"
    bodies = {"a": "return x + x", "b": "return 2 * x", "c": "return x"}
    for name, body in (bodies | {"d": "os.kill(os.getpid(), 11)"}).items():
        write(f"problems/{name}.py", DOUBLING)
        candidate(f"mine/{name}.py", body, noting(outside, name) + waiting)
    words = ["compare", "--suite", "problems", "--candidates", "mine", "-e", "ray", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *words, "--budget", "0.05"], **pipes) as run:
        try:
            assert eventually(lambda: notes(outside / "a") and notes(outside / "b"))
            first = {notes(outside / name)[0][0]: name for name in "ab"}
            assert sorted(first) == ["7", "8"], "each job has a GPU of its own"
            unlucky = outside / first["8"]
            _, _, worker, kernel = notes(unlucky)[0]
            assert Path(f"/proc/{worker}/cmdline").read_text().startswith("ray::")
            os.kill(int(worker), signal.SIGKILL)
            assert eventually(lambda: is_gone(kernel) and len(notes(unlucky)) == 2)
            cluster.kill("8")
            assert eventually(lambda: is_gone(notes(unlucky)[1][3]))
        finally:
            (outside / "go").touch()
        output, said = run.communicate(timeout=300)
    cluster.add("8")
    problems = json.loads(output)["problems"]
    assert [p["verdict"] for p in problems] == ["correct", "correct", "incorrect", "error"], said
    assert "SIGSEGV" in problems[3]["reason"] and said.count("trying again") == 2
    tries = {name: len(notes(outside / name)) for name in "abcd"}
    assert tries == dict.fromkeys("abcd", 1) | {first["8"]: 3}, "a crash is not tried again"
    for problem in problems:
        saved = kernscope.report(problem["workspace"])
        assert saved.run.place.node and "imported" in Path(saved.kernels[1].log).read_text()
        assert bool(saved.kernels[1].speedup) == (problem["verdict"] == "correct")
    for _, copy, *_ in (line for name in "abcd" for line in notes(outside / name)):
        assert not Path(copy).is_relative_to(Path.cwd())
        assert eventually(lambda copy=copy: not Path(copy).exists(), 30), "nothing stays on a node"


def test_functions_their_packages_and_their_inputs_travel(cluster, outside):
    write("lib/mine/__init__.py", "")
    write("lib/mine/scale.txt", "2")
    ops = f"""
        import pathlib
        SCALE = int(pathlib.Path(__file__).with_name("scale.txt").read_text())
        open("{outside}/copies", "a").write(__file__ + " ")
        def old(x): return x * SCALE
        def new(x): return x + x
        def wrong(x): raise ValueError(__file__)
    """
    write("lib/mine/ops.py", ops)
    script = f"""
        import ray, sys, torch, kernscope
        sys.path.insert(0, "{Path.cwd()}/lib")
        from mine import ops
        ray.init("{cluster.address}")
        kernels = ops.old, ops.new, ops.wrong
        kernscope.compare(kernels, inputs=[torch.randn(64)], environment="ray", budget=0.05)
        assert ray.is_initialized(), "the caller's own connection is left open"
    """
    write("here/run.py", script)
    subprocess.run([sys.executable, "run.py"], cwd="here", check=True, timeout=300)
    old, new, wrong = kernscope.report("here/results/latest").kernels
    assert (old.verdict, new.verdict, wrong.verdict) == ("correct", "correct", "error")
    assert len(set((outside / "copies").read_text().split())) == 2
    # What comes back names the caller's files, and not the node's copies.
    assert f"ValueError: {Path.cwd()}/lib/mine/ops.py" in wrong.reason
    assert f'File "{Path.cwd()}/lib/mine/ops.py"' in Path(wrong.log).read_text()


def test_an_analysis_is_spread_and_built_on_the_nodes(cluster):
    need("gcc")
    write("include/status.h", "#define RIGHT 0\n#define WRONG 1")
    Path("run").mkdir()
    Path("build").mkdir()
    kernels = [{"id": "nowhere", "working_dir": "absent", "testcase_command": "true"}]
    for name in ("right", "wrong"):
        write(f"k/{name}.c", f'#include "status.h"\nint main() {{ return {name.upper()}; }}')
        build = f"gcc -I{Path.cwd()}/include {name}.c -o ../build/{name}"
        test = [["sh", "-c", "echo $OWN $FROM_THE_CONFIG ${INC}"], [f"../build/{name}"]]
        commands = {"compile_command": build, "testcase_command": test}
        kernels.append({"id": name, "type": "cpp", "working_dir": "../k", **commands})
    write("k/.data/x", "")
    write("k/read.sh", "cat .data/x")
    kernels.append({"id": "hidden", "working_dir": "../k", "testcase_command": "sh read.sh"})
    ray = {"cluster_address": cluster.address, "env_vars": {"FROM_THE_CONFIG": "two"}}
    config = write("k.yaml", yaml.safe_dump({"kernels": kernels, "ray_config": ray}))
    env = {"OWN": "one", "INC": "/usr/include"}
    done = cli("analyze", "-k", f"../{config}", "--iterations", 2, "--json", env=env, cwd="run")
    nowhere, right, wrong, hidden = kernel_results(done.stdout).values()
    assert [k["verdict"] for k in (nowhere, right, wrong)] == ["error", "correct", "incorrect"]
    assert "no folder absent" in nowhere["reason"] and right["time_us"]
    assert "one two /usr/include" in Path(right["log"]).read_text() and not any(
        Path("build").iterdir()
    )
    assert hidden["verdict"] == "inconclusive" and "k/.data was not sent" in hidden["reason"]


def test_what_is_on_shared_storage_is_used_where_it_is(cluster):
    write("nfs/k/test.sh", "touch ran")
    kernels = [
        {"type": "cpp", "working_dir": "nfs/k", "testcase_command": "sh test.sh"},
        {"type": "cpp", "testcase_command": "touch nfs/reached copied"},
    ]
    ray = {"shared_storage_path": str(Path("nfs").absolute()), "metadata": {"a": "b"}}
    config = write("k.yaml", yaml.safe_dump({"kernels": kernels, "ray_config": ray}))
    done = cli("analyze", "-k", config, "--no-perf", "-o", "nfs/results")
    assert done.returncode == 0 and "Ray" in done.stdout, done.stderr
    assert Path("nfs/k/ran").exists() and "no effect here: ray_config.metadata" in done.stderr
    assert Path("nfs/reached").exists() and not Path("copied").exists()
    assert len(list(Path("nfs/results/latest/logs").iterdir())) == 2


def test_ctrl_c_cancels_the_tasks_and_keeps_what_is_done(cluster, outside):
    stuck = f"sh -c 'sleep 600 & echo $! >> {outside}/pid; wait'"
    kernels = [
        {"id": "done", "testcase_command": "true"},
        {"id": "stuck", "testcase_command": stuck},
    ]
    config = write("k.yaml", yaml.safe_dump({"kernels": kernels}))
    words = ["compare", "-k", config, "-e", "ray", "--json"]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE) as run:
        try:
            assert eventually(lambda: notes(outside / "pid"))
        finally:
            run.send_signal(signal.SIGTERM)
        done, unfinished = kernel_results(json.load(run.stdout)).values()
    assert (run.returncode, done["verdict"], unfinished["verdict"]) == (
        130,
        "correct",
        "inconclusive",
    )
    assert eventually(lambda: is_gone(notes(outside / "pid")[0][0]), 10)


@pytest.mark.parametrize("folder", ["ranks", f"{ONLY_HERE}/ranks"], ids=["seen", "sent"])
def test_ranks_read_on_the_cluster_give_the_same_report(cluster, folder):
    shutil.copytree(shared("traces/nccl_train_2ranks"), "ranks")
    write("ranks/rank-2.pt.trace.json", '{"traceEvents": [{"ph": "X", "cat": "kernel", "na')
    here = json.loads(cli("report", folder, "--json").stdout)
    done = cli("report", folder, "--json", "-e", "ray")
    there = json.loads(done.stdout.replace(f"{Path.cwd()}/", ""))
    assert there == here and len(here["ranks"]) == 2 and "rank-2" in str(here["warnings"])


def test_a_gap_analysis_on_the_cluster_gives_the_same_table(cluster):
    Path("traces").mkdir()
    for rank in range(3):
        shutil.copy(FIXTURES / "h100_graph_eager.json.gz", f"traces/x-rank-{rank}.pt.trace.json.gz")
    words = ["benchmark", "--trace-dir", f"{ONLY_HERE}/traces", "-o"]
    assert cli(*words, "there", "--ray-address", cluster.address).returncode == 0
    cli(*words, "here")
    here, there = (Path(name, "gap_analysis/gap_analysis.csv") for name in ("here", "there"))
    assert there.read_text() == here.read_text()


def test_a_benchmark_runs_on_a_node_and_its_workspace_comes_back(cluster):
    ray = {"env_vars": {"A_TOKEN": "a-long-secret"}}
    config = serving.config(run_mode="ray", ray_config=ray, profiler={})
    done = cli("benchmark", "-b", config, "--json", env={"HF_TOKEN": "another-secret"})
    found = json.loads(done.stdout)
    assert (done.returncode, found["throughput"]["completed_requests"]) == (0, 8), done.stderr
    env = serving.recorded("argv")[0]["env"]
    assert env["CUDA_VISIBLE_DEVICES"] in ("7", "8") and serving.all_gone()
    assert (env["A_TOKEN"], env["HF_TOKEN"]) == ("a-long-secret", "another-secret")
    folder = Path("results/latest").resolve()
    assert found == serving.report() and found["workspace_dir"] == str(folder)
    assert found["kernel_summary"] and Path(found["gap_analysis"]["csv_path"]).is_file()
    assert list(folder.glob("torch_trace/*.gz")) and found["place"]["node"]
    texts = [path.read_text() for path in folder.iterdir() if path.is_file()]
    assert not any("-secret" in text for text in texts)


def test_a_server_too_large_for_a_node_is_told_to_span_the_cluster(cluster):
    config = serving.config(envs={"TP": 2})
    assert cli("benchmark", "-b", config, "-e", "ray").returncode == 0
    (start,) = serving.recorded("argv")
    assert "--distributed-executor-backend ray" in " ".join(start["argv"])
    assert start["env"]["RAY_ADDRESS"] == cluster.address
    assert "CUDA_VISIBLE_DEVICES" not in start["env"]
    done = cli("benchmark", "-b", config, "-e", "ray", "--tp", 4)
    assert done.returncode == 3 and "needs 4 GPUs, and the Ray cluster has 2" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--device", "npu"], 3, "no node of the Ray cluster has an Ascend device"),
        (["--ray-address", "127.0.0.1:PORT"], 3, "no Ray cluster answers at 127.0.0.1:"),
    ],
)
def test_what_the_cluster_cannot_do_is_refused_at_once(cluster, words, status, said):
    words = [word.replace("PORT", str(serving.free_port())) for word in words]
    done = cli("analyze", write("a.py", DOUBLING), "-e", "ray", *words)
    assert (done.returncode, said in done.stderr) == (status, True), done.stderr
    assert not Path("results").exists()
