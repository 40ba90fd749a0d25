"""The whole command against real servers, and in a real container."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from statistics import mean

import images
import pytest
import serving
from support import COMMAND, ROOT, STAND_INS, absent, cli, eventually, need, write

import kernscope

EXAMPLES = ROOT / "examples/benchmarks"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def model(monkeypatch):
    from huggingface_hub import snapshot_download

    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        return snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    except Exception as error:
        absent(f"{MODEL} from the Hugging Face hub ({type(error).__name__})")


def test_the_cpu_example_runs_on_transformers_serve(model, mark):
    need("transformers")
    done = cli("benchmark", "-b", EXAMPLES / "benchmark_cpu.yaml", "--num-prompts", 3, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["errors"], found["prompt_form"]) == (0, [], "text")
    for point in found["points"]:
        rates, latency = point["throughput"], point["latency"]
        assert (rates["total_input_tokens"], rates["total_output_tokens"]) == (3 * 32, 3 * 8)
        assert 0 < latency["ttft"]["mean_ms"] < latency["e2el"]["mean_ms"]
    assert len(found["points"]) == 2 and not mark()


@pytest.fixture
def podman(tmp_path):
    """The keys of a config for an empty image, into which this machine's Python is mounted."""
    serving.installed("0.12.0")
    Path("root").mkdir()
    shutil.move("bin", "root/stand-in")
    Path("record").touch()
    mounts = images.read_only({*images.SYSTEM, Path(sys.prefix), STAND_INS.parent})
    mounts.append(f"--volume={tmp_path}/record:{tmp_path}/record")
    with images.imported("root", "PATH=/stand-in:/usr/bin:/bin") as image:
        yield {
            "run_mode": "docker",
            "docker_image": image,
            "hf_cache_path": "hub",
            "container": {"engine": "podman", "extra_args": mounts},
        }


def containers(keys):
    return images.containers(keys["docker_image"])


def in_image(keys, script=None, **more):
    return serving.config(script, {"PATH": "/stand-in:/usr/bin:/bin"}, **keys | more)


def test_a_container_serves_is_profiled_and_is_removed(podman, mark, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-long-secret")
    serving.tokenizer()
    result = kernscope.benchmark(benchmark_config=in_image(podman, model="model", profiler={}))
    assert (result.errors, result.throughput.completed_requests) == ((), 8)
    (start,), (launch,) = serving.recorded("argv"), result.launches
    assert start["pids"] == [1] and start["env"]["HF_TOKEN"] == "a-long-secret"
    assert "CapEff:\t0000000000000000" in start["status"] and "NoNewPrivs:\t1" in start["status"]
    assert "VLLM_TORCH_PROFILER_DIR" in start["env"], "the image's own version was not asked"
    (trace,) = Path("results/latest/torch_trace").iterdir()
    assert result.kernel_summary and trace.stat().st_uid == os.getuid()
    assert (
        "a-long-secret"
        not in " ".join(launch.command) + Path("results/latest/server.log").read_text()
    )
    assert not containers(podman) and eventually(lambda: not mark(), 10)


def test_a_container_that_dies_or_is_interrupted_is_removed(podman, mark):
    (error,) = kernscope.benchmark(benchmark_config=in_image(podman, {"startup": "die"})).errors
    assert "the model does not fit" in error and not containers(podman)
    command = [*COMMAND, "benchmark", "-b", in_image(podman, {"fault": "stall", "every": 4})]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            assert eventually(lambda: serving.recorded("began")) and containers(podman)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and not containers(podman)
    assert eventually(lambda: not mark(), 10)


@pytest.mark.skipif(
    not os.environ.get("KERNSCOPE_TEST_VLLM"),
    reason="opt-in: set KERNSCOPE_TEST_VLLM to the `vllm` program of a CPU build",
)
def test_real_vllm_is_profiled_by_stage_and_agrees_with_its_own_benchmark(model, mark, monkeypatch):
    vllm = Path(os.environ["KERNSCOPE_TEST_VLLM"])
    monkeypatch.setenv("PATH", f"{vllm.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    example, port = (EXAMPLES / "benchmark_vllm_cpu.yaml").read_text(), serving.free_port()
    keeping = write("keep.yaml", f"{example}  server_lifecycle: {{enabled: true}}\n")
    ending = write("end.yaml", f"{example}  server_lifecycle: {{enabled: true, cleanup: true}}\n")
    ours, theirs = [], []
    try:
        for seed in range(1, 6):
            result = kernscope.benchmark(benchmark_config=keeping, port=port)
            assert result.passed and not any("cache" in warning for warning in result.warnings)
            ours.append(
                json.loads(Path(result.workspace_dir, "inferencex_result.json").read_text())
            )
            words = f"""bench serve --host 127.0.0.1 --port {port} --model {MODEL} --seed {seed}
                --dataset-name random --random-input-len 200 --random-output-len 16 --num-prompts 8
                --max-concurrency 2 --percentile-metrics ttft,tpot,itl,e2el --save-result
                --result-filename theirs.json"""
            subprocess.run([vllm, *words.split()], check=True, capture_output=True, timeout=600)
            theirs.append(json.loads(Path("theirs.json").read_text()))
    finally:
        last = kernscope.benchmark(benchmark_config=ending, port=port)
    names = ["output_throughput", *(f"mean_{name}_ms" for name in ("ttft", "tpot", "itl", "e2el"))]
    pairs = {name: [[run[name] for run in side] for side in (ours, theirs)] for name in names}
    for name, sides in pairs.items():
        print(name, *(f"{mean(side):.4g} ({min(side):.4g} to {max(side):.4g})" for side in sides))
    for own, other in pairs.values():
        assert min(other) <= mean(own) <= max(other)
    for name in ("completed", "total_input_tokens", "total_output_tokens"):
        assert ours[0][name] == theirs[0][name]
    stages = last.tracelens_analysis.stage_results
    assert last.passed and {"prefill", "decode"} <= stages.keys() and not mark()
    with Path(stages["decode"].simple_summary_file).open() as file:
        top = next(csv.DictReader(file))
    assert top["source_category"] == "GEMM" and float(top["gflops"]) > 0
