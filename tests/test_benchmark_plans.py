"""From configs and flags to the commands of a dry run, and the choice of GPUs."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import serving
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, shared, write

import kernscope
from kernscope.cli.main import main
from kernscope.formats import benchmark_config
from kernscope.hardware import devices, sensors
from kernscope.model.benchmark_config import BenchmarkConfig
from kernscope.process import containers
from kernscope.process.secrecy import Secrets, is_secret
from kernscope.serving import prompts, workload
from kernscope.serving.arguments import Arguments
from kernscope.serving.claims import Claims
from kernscope.serving.monitor import Monitor

GIB = 2**30


@pytest.fixture(autouse=True)
def _engine(monkeypatch):
    """A `docker` that answers and has no image, and no GPU but those that a test adds."""
    write("engine/docker", '#!/bin/sh\n[ "$1" = info ]\n', executable=True)
    monkeypatch.setenv("PATH", f"{Path('engine').absolute()}:/usr/bin:/bin")
    monkeypatch.setattr(devices, "accelerators", list)


def plan(*arguments, **keywords):
    return kernscope.benchmark(*arguments, dry_run=True, **keywords)


def after(launch, flag):
    return launch.command[launch.command.index(flag) + 1]


def with_gpus(monkeypatch, kind, architecture, states):
    gpus = [
        kernscope.Device(
            kind=kind, name="GPU", index=i, architecture=architecture, memory_bytes=80 * GIB,
            uuid=f"GPU-{i}" if kind == "cuda" else None,
        )
        for i in range(len(states))
    ]  # fmt: skip

    class Watching:
        def __init__(self, chosen):
            self.read = lambda: [sensors.State(**states[gpu.index]) for gpu in chosen]

        def __enter__(self):
            return self.read

        def __exit__(self, *_):
            pass

    for name in devices.VISIBILITY.values():
        monkeypatch.delenv(name)
    monkeypatch.setattr(devices, "accelerators", lambda: gpus)
    monkeypatch.setattr(sensors, "watching", Watching)
    monkeypatch.setattr("kernscope.serving.claims._PAUSE_SECONDS", 0)
    return gpus


def test_magpies_configs_load_and_name_what_has_no_effect():
    folder = shared("magpie-configs")
    plans = {
        path.stem: plan(benchmark_config=path)
        for path in (*folder.glob("benchmark_*.yaml"), *folder.glob("hyperloom_*.yaml"))
    }
    assert len(plans) == 5 and not Path("results").exists()
    (glm,) = plans["benchmark_sglang_amd_glm52_mxfp4_tp4"].launches
    assert '--model-loader-extra-config={"enable_multithread_load":false}' in glm.command
    assert glm.command.count("--mem-fraction-static") == 1
    assert (after(glm, "--mem-fraction-static"), after(glm, "--device")) == ("0.85", "/dev/kfd")
    assert "benchmark_script" in plans["benchmark_vllm_reuse"].warnings[0]
    traced = plans["benchmark_vllm_tracelens"]
    assert "auto_patch_runtime, envs.ENABLE_PROFILE" in traced.warnings[0]
    assert after(traced.launches[0], "--gpu-memory-utilization") == "0.85"
    assert after(plans["benchmark_atom_dsr1"].launches[0], "--max-model-len") == "4090"
    assert plans["hyperloom_profile_sglang"].launches[0].env["PATH"].startswith("/opt/venv/bin:")


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples/benchmarks").iterdir()), ids=lambda p: p.stem
)
def test_our_examples_load_with_no_idle_key_and_are_saved_as_they_are_read(path):
    warnings = []
    config = benchmark_config.read(path, {}, warnings)
    assert not warnings and plan(benchmark_config=path).launches
    saved = benchmark_config.encode(config, Secrets())
    Path("config.yaml").write_bytes(saved)
    again = benchmark_config.read(Path("config.yaml"), {}, warnings)
    assert (again.load, again.profile, again.tp) == (config.load, config.profile, config.tp)
    assert benchmark_config.encode(again, Secrets()) == saved and not warnings


def test_flags_have_magpies_defaults_and_beat_the_file(capsys):
    flagged = plan("vllm", model="m")
    assert flagged.load == kernscope.Load(
        concurrency=(32,), input_len=1024, output_len=512, range_ratio=0.5
    )
    assert "--profiler-config" not in flagged.launches[0].command
    write(
        "run.yaml", "benchmark: {framework: VLLM, model: m, envs: {isl: 64, CONC: 4, FAST: true}}"
    )
    words = ["-b", "run.yaml", "--concurrency", "1,2", "--run-mode", "local", "--dry-run"]
    assert main(["benchmark", *words, "--goodput", "ttft:5", "tpot:2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    load, (launch,) = found["load"], found["launches"]
    assert (load["concurrency"], load["input_len"], load["range_ratio"]) == ([1, 2], 64, 1)
    assert load["goodput"] == {"ttft": 5, "tpot": 2}
    assert launch["env"]["FAST"] == "True" and "--profiler-config" in launch["command"]
    assert main(["benchmark", *words]) == 0
    shown = shlex.split(capsys.readouterr().out.replace("\\\n", ""), comments=True)
    assert "FAST=True" in shown and shown[shown.index("vllm") :][:3] == ["vllm", "serve", "m"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("framework: vlm", "run.yaml:3: framework is 'vlm'; did you mean 'vllm'"),
        ("timeout_second: 5", "did you mean 'timeout_seconds'"),
        ("envs: {CONC: 0}", "CONC must be a number above 0"),
        ("envs: {CONC: '1,024'}", "without a thousands separator"),
        ("envs: {ISL: 1k}", "ISL must be a number"),
        ("envs: {RANDOM_RANGE_RATIO: 80}", "a share from 0 to 1"),
        ("envs: {GOODPUT: 'itl:5'}", "limits in milliseconds"),
        ("envs: {PORT: 70000}", "a port from 1"),
        ("envs: {BENCHMARK_BASE_URL: 'http://me:secret@host'}", "without a password"),
        ("envs: {X: '${NOT_SET_ANYWHERE}'}", "is not set"),
        ("envs: {ISL: 100, OSL: 100, EXTRA_SGLANG_ARGS: --context-length 150}", "do not fit"),
        ("envs: {EXTRA_SGLANG_ARGS: --api-key 123}", "the value of --api-key would stand"),
        ("server_command: serve --auth-token=123", "the value of --auth-token would stand"),
        ("server_command: serve ${A_KEY}\n  envs: {A_KEY: /base64==}", "of A_KEY would stand"),
        ("framework: vllm\n  envs: {EXTRA_VLLM_ARGS: --api-key a b}", "has several keys"),
        ("gpu_arch: mi300", "give one such as gfx942"),
        ("gap_analysis: {trace_start_pct: 90, trace_end_pct: 10}", "window 90 to 10"),
        ("profiler: {tracelens: {analysis_stages: [decod]}}", "did you mean 'decode'"),
        ("profiler: {torch_profiler: true}", "must be a mapping"),
        (
            "server_lifecycle: {enabled: true}\n  profiler: {torch_profiler: {enabled: true}}",
            "stays slower",
        ),
    ],
)
def test_a_bad_config_says_what_and_where(text, said):
    write("run.yaml", f"benchmark:\n  model: m\n  {text}\n")
    with pytest.raises(kernscope.UsageError, match=said):
        plan(benchmark_config="run.yaml")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 2, "name a server"),
        (["vllm"], 2, "pass --model"),
        (["vllm", "-m", "m", "--tp", "two"], 2, "--tp: its value must be a number"),
        (["vllm", "-m", "m", "--start-pct", "5"], 2, "goes with --trace-dir"),
        (["vllm", "-m", "m", "--trace-dir", "."], 2, "runs no server"),
        (["vllm", "-m", "m", "--run-mode", "local", "-e", "ray"], 2, "give only one"),
        (["vllm", "-m", "./absent", "--run-mode", "local"], 2, "is not on this machine"),
        (["vllm", "-m", "m", "--run-mode", "local"], 3, "vllm is not on PATH"),
        (["vllm", "-m", "m", "--tp", "8"], 3, "needs 8 GPUs"),
        (["vllm", "-m", "m", "--docker-image", "x"], 3, "`docker pull x` exited with status 1"),
        (["--url", "127.0.0.1:1", "--torch-profiler"], 2, "--server-trace-dir"),
    ],
)
def test_what_cannot_run_leaves_no_workspace(words, status, said, capsys):
    assert main(["benchmark", *words]) == status
    assert said in capsys.readouterr().err and not Path("results").exists()


def test_server_args_come_after_those_of_the_file():
    path = serving.config(envs={"EXTRA_VLLM_ARGS": "--dtype half --hf-token --seed 1"})
    found = plan(benchmark_config=path, server_args="--seed 2", concurrency=range(1, 3))
    assert " ".join(found.launches[0].command).endswith("--dtype half --seed 1 --seed 2")
    assert found.load.concurrency == (1, 2)


@pytest.mark.parametrize(
    ("extra", "on_loopback", "gpus"),
    [
        ("--served-model-name ray --nnodes 1 -dp 2", True, "0,1"),
        ("--distributed-executor-backend=ray", False, "0"),
        ("-dp 8 --data-parallel-size-local 2 --data-parallel-address head", False, "0,1"),
    ],
)
def test_only_a_server_on_one_machine_is_held_to_loopback(extra, on_loopback, gpus, monkeypatch):
    with_gpus(monkeypatch, "cuda", "sm_90", [{}] * 3)
    env = plan("vllm", model="org/m", run_mode="local", server_args=extra).launches[0].env
    assert ("NCCL_SOCKET_IFNAME" in env, env["CUDA_VISIBLE_DEVICES"]) == (on_loopback, gpus)


def test_a_misspelt_variable_is_pointed_out():
    write("run.yaml", "benchmark: {model: m, envs: {OLS: 4, NUM_PROMPT: 4, OMP_NUM_THREADS: 1}}")
    hints = sorted(
        w.split(": ")[1] for w in plan(benchmark_config="run.yaml").warnings if "exported" in w
    )
    assert hints == [
        "NUM_PROMPT is only exported; did you mean NUM_PROMPTS?",
        "OLS is only exported; did you mean OSL?",
    ]


def profiled(framework, version, extra=""):
    keys = {"gpu_arch": "gfx942", "gpu_selection": {"auto": False}, "profiler": {}}
    envs = {f"EXTRA_{framework.upper()}_ARGS": extra}
    path = serving.config(envs=envs, version=version, framework=framework, **keys)
    return plan(benchmark_config=path).launches


def test_vllm_gets_the_profiler_flags_of_its_version():
    old, eager = profiled("vllm", "0.10.2")
    assert old.env["VLLM_TORCH_PROFILER_DIR"].endswith("/torch_trace")
    assert "--profiler-config" not in old.command and "--enforce-eager" in eager.command
    assert old.env["VLLM_ROCM_USE_AITER"] == "1"
    for version, detailed in (("0.13.0", False), ("0.19.1+rocm7", False), ("0.32.0", True)):
        load, eager = profiled("vllm", version)
        settings = json.loads(after(load, "--profiler-config"))
        assert ("detailed_trace_annotation" in settings) == detailed
        assert (
            settings["torch_profiler_record_shapes"] and "VLLM_TORCH_PROFILER_DIR" not in load.env
        )
        assert after(eager, "--compilation-config") == '{"cudagraph_mode":"NONE"}'


def test_vllms_json_flags_are_merged_in_the_form_that_the_user_chose():
    load, eager = profiled("vllm", "0.19.1", '-cc {"mode":3} --profiler-config.max_iterations 9')
    assert json.loads(after(eager, "--compilation-config")) == {"mode": 3, "cudagraph_mode": "NONE"}
    assert "--profiler-config" not in load.command and after(load, "-cc") == '{"mode":3}'
    assert after(load, "--profiler-config.ignore_frontend") == "true"
    with pytest.raises(kernscope.UsageError, match="no spaces and no outer quotes"):
        profiled("vllm", "0.19.1", """--profiler-config '{"a": 1}'""")


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        ("0.5.8", ["--disable-cuda-graph"]),
        ("0.5.12.post1", ["--disable-cuda-graph", "--disable-piecewise-cuda-graph"]),
        ("1.0.1", ["--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"]),
    ],
)
def test_sglang_goes_eager_with_the_flags_of_its_version(version, flags):
    load, eager = profiled("sglang", version)
    assert [word for word in eager.command if word not in load.command] == flags


def test_atom_has_its_own_port_flag():
    load, eager = profiled("atom", "0.1.0")
    assert "--port" not in load.command and after(load, "--host") == "127.0.0.1"
    assert after(load, "--torch-profiler-dir").endswith("torch_trace")
    assert "--enforce-eager" in eager.command


@given(st.lists(st.sampled_from(["--a-b", "--a_b=2", "3", "--c", '{"x":1}', "'q"])))
def test_a_users_arguments_are_kept_and_never_doubled(words):
    arguments = Arguments("\n ".join(words), "")
    arguments.default("--a-b", 1)
    theirs = any(word.startswith("--a") for word in words)
    assert arguments.words() == ["--a-b", "1"] * (not theirs) + words


def test_a_container_gets_its_gpus_and_little_else(monkeypatch):
    idle, taken = {"free_bytes": 79 * GIB}, {"free_bytes": 79 * GIB, "processes": 1}
    with_gpus(monkeypatch, "cuda", "sm_90", [taken, idle, {"free_bytes": 30 * GIB}, idle])
    monkeypatch.setenv("HF_TOKEN", "a-long-secret")
    monkeypatch.setattr("os.getuid", lambda: 1000)
    (launch,) = plan("vllm", model="org/m", tp=2).launches
    assert after(launch, "--gpus") == '"device=GPU-1,GPU-3"'
    assert (after(launch, "--cap-drop"), after(launch, "--user")[:5]) == ("ALL", "1000:")
    assert after(launch, "--publish").startswith("127.0.0.1:") and "HF_TOKEN" in launch.command
    assert not {"--privileged", "--network", "--ipc"} & set(launch.command)
    assert "a-long-secret" not in repr(launch)
    (local,) = plan("vllm", model="org/m", tp=2, run_mode="local").launches
    assert local.env["CUDA_VISIBLE_DEVICES"] == "1,3"
    busy = plan("vllm", model="org/m", tp=3).warnings[-1]
    assert "GPU 0 runs 1 process; GPU 2 has 50.0 GiB in use" in busy


def test_podman_is_told_apart_whatever_its_name():
    write("engine/docker", "#!/bin/sh\necho '  buildahVersion: 1'; echo '  rootless: true'", True)
    engine = containers.find_engine(None, "--run-mode local")
    box = containers.Container(name="n", image="i", argv=["x"], kind="cuda", gpus=["GPU-1"])
    assert "nvidia.com/gpu=GPU-1" in engine.command(box) and "--user" not in engine.command(box)


def test_amd_gpus_are_chosen_within_a_schedulers_share(monkeypatch):
    with_gpus(monkeypatch, "rocm", "gfx950", [{}, {}, {"busy_pct": 90}, {}])
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,3")
    env = plan("sglang", model="org/m", run_mode="local").launches[0].env
    assert (env["ROCR_VISIBLE_DEVICES"], env["HIP_VISIBLE_DEVICES"]) == ("3", "0")
    assert "lmsysorg/sglang:v0.5.12-rocm720-mi35x" in plan("sglang", model="m").launches[0].command


def test_two_runs_take_neither_the_same_gpu_nor_the_same_port(monkeypatch):
    gpus = with_gpus(monkeypatch, "cuda", "sm_90", [{}, {}])
    with Claims() as first, Claims() as second:
        taken = [claims.idle_gpus(gpus, 1, BenchmarkConfig()) for claims in (first, second)]
        assert taken == [gpus[:1], gpus[1:]] and first.port(None) != second.port(None)


def test_amd_sensors_are_read_from_the_drivers_files():
    node, card = "sys/class/kfd/kfd/topology/nodes/1", "sys/class/drm/renderD128/device"
    for name, text in {
        "dev/kfd": "",
        f"{node}/properties": "gfx_target_version 90402\ndrm_render_minor 128\n",
        f"{node}/gpu_id": "777",
        "sys/class/kfd/kfd/proc/41/vram_777": "4096",
        "sys/class/kfd/kfd/proc/42/vram_777": "0",
        f"{card}/mem_info_vram_total": "1000",
        f"{card}/mem_info_vram_used": "300",
        f"{card}/hwmon/hwmon3/temp2_input": "61000",
        f"{card}/hwmon/hwmon3/power1_input": "450000000",
        f"{card}/hwmon/hwmon3/freq1_input": "2100000000",
    }.items():
        write(name, text)
    gpus = devices.amd_gpus(Path())
    with sensors.watching(gpus, Path()) as read:
        assert (read()[0].processes, read()[0].free_bytes) == (1, 700)
        monitor = Monitor(gpus, read, 0)
        monitor.begin()
        monitor.tick()
        write(f"{card}/hwmon/hwmon3/power1_input", "550000000")
        monitor.tick()
    found = monitor.summary()
    assert (found.power_watts, found.mem_clock_mhz) == (kernscope.Reading(450, 550, 500), None)
    assert (found.temperature_c.avg, found.gpu_clock_mhz.max, found.sample_count) == (61, 2100, 2)


def test_settings_are_not_taken_for_secrets():
    assert all(map(is_secret, ["HF_TOKEN", "VLLM_API_KEY", "AWS_SECRET_ACCESS_KEY", "db_password"]))
    assert not any(map(is_secret, ["MAX_NUM_TOKENS", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME"]))
    assert not any(map(is_secret, ["KEYCLOAK_HOST", "X_AUTH_MODE", "HF_TOKEN_PATH"]))
    assert not Secrets({"SSL_KEY": "/usr/bin/env"}).first_in("/usr/bin/env --eos-token 2")
    hidden = Secrets().hide(f"hf_{'x' * 34} at https://me:word@host/a")
    assert hidden == "(hidden) at https://(hidden)@host/a"


def test_prompts_have_exactly_their_length_and_no_special_token():
    tokenizer, random = serving.tokenizer(), np.random.default_rng(0)
    vocabulary = prompts.find("model", None, None, required=True)
    for length in (1, 7, 500):
        assert len(tokenizer.encode(vocabulary.text(length, random))) == length + 1
    assert min(vocabulary.ids(20_000, random)) == 2
    with pytest.raises(kernscope.UsageError, match="cannot read the tokenizer"):
        prompts.find("./absent", None, None, required=True)


@given(st.integers(1, 60), st.floats(0, 1), st.floats(0.01, 100))
def test_two_runs_have_the_same_lengths_and_arrivals_and_other_prompts(count, ratio, burstiness):
    load = kernscope.Load(
        input_len=40, output_len=10, range_ratio=ratio, request_rate=4, burstiness=burstiness
    )
    dialect = workload.Dialect(model="m", endpoint="completions", ids=False, forcing=None)
    a, b = (
        workload.requests(load, count, dialect, prompts.Vocabulary(), np.random.default_rng(seed))
        for seed in (1, 2)
    )
    assert [(r.input_len, r.output_len, r.due) for r in a] == [
        (r.input_len, r.output_len, r.due) for r in b
    ]
    assert all(max(int(40 * ratio), 1) <= r.input_len <= 40 for r in a) and a != b
    assert a[-1].due == pytest.approx(count / 4)
