"""`kernscope mcp`, as an agent's client meets it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import mcp_client
import pytest
import serving
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_client import answer_of
from support import (
    DOUBLING,
    FIXTURES,
    STAND_INS,
    candidate,
    eventually,
    is_gone,
    shared,
    write,
)

import kernscope
from kernscope.cli.main import main
from kernscope.formats import documents
from kernscope.mcp import answers, catalog, compact, http, jobs, schemas
from kernscope.mcp.tools.advice import on as advice_on
from kernscope.model.errors import UsageError

EAGER, REPLAY = (str(FIXTURES / f"h100_graph_{name}.json.gz") for name in ("eager", "replay"))
COUNTERS = str(FIXTURES / "counters/h100_known.npz")
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize"} | {
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def agent(home):
    with mcp_client.over_stdio(home) as connected:
        yield connected


@pytest.fixture(scope="module")
def listening(home):
    with mcp_client.over_http(home) as process:
        yield process


def here(name=""):
    return str(Path(name).absolute())


def test_the_tools_and_their_schemas(agent):
    tools = agent.tools()
    assert set(tools) == {
        *("analyze", "compare", "discover_kernels", "create_kernel_config", "hardware_spec"),
        *("suggest_optimizations", "benchmark", "gap_analysis", "list_benchmark_images"),
        *("list_benchmark_results", "get_benchmark_result", "compare_benchmark_reports"),
        *("profile_metrics", "list_available_metrics", "report", "diff", "extract"),
    }
    for tool in tools.values():
        assert tool.description and tool.output_schema["type"] == "object"
        assert tool.input_schema["additionalProperties"] is False
        assert all(each["description"] for each in tool.input_schema["properties"].values())
    assert tools["analyze"].input_schema["properties"]["environment"]["enum"] == [
        "container",
        "local",
        "ray",
    ]
    assert tools["hardware_spec"].annotations.read_only_hint
    assert not tools["compare"].annotations.read_only_hint


def test_report_diff_and_gap_analysis_of_traces(agent):
    gaps = agent.start("gap_analysis", trace_dir=EAGER, top_k=2, output_dir=here())
    before = agent.call("report", path=EAGER, top_k=3, html=here("page.html"))
    whole = kernscope.report(EAGER)
    assert (before["summary"], before["total_us"]) == ([*whole.summary], pytest.approx(172.486))
    assert [row["calls"] for row in before["kernels"]] == [row.calls for row in whole.kernels[:3]]
    assert f"kernels: the first 3 of {len(whole.kernels)}" in before["cut"]
    first = before["operators"][0]
    assert (first["suspect"], first["modelled_savable_us"]) == (True, None)
    assert first["name"] == whole.operators[0].name and "[" in first["inputs"]  # as extract's `op`
    assert kernscope.report(before["full_result"]).kernels == whole.kernels
    assert Path(before["html"]).stat().st_size

    advice = agent.start("suggest_optimizations", analysis_result=before)
    changes = agent.call("diff", before=REPLAY, after=before["full_result"], fail_above=0.05)
    expected = kernscope.diff(REPLAY, EAGER, fail_above=0.05)
    assert (changes["passed"], changes["span"]["outcome"]) == (expected.passed, "slower")
    assert changes["warnings"] == [*expected.warnings] != []
    assert answer_of(advice)["suggestions"][0]["evidence"].startswith("Modelled, not measured")
    gaps = answer_of(gaps)
    assert [row["calls"] for row in gaps["top_kernels"]] == [2, 4]
    assert Path(gaps["csv_file"]).read_text().startswith("Name,Calls")


def test_advice_leaves_out_operators_with_next_to_nothing_to_gain():
    trace = kernscope.report(path := str(shared("traces/h100_qwen_shapes.json.gz")))
    gains = [row.savable_us / trace.total_us for row in trace.operators if row.savable_us]
    suggestions = advice_on(path).suggestions
    assert len(suggestions) == sum(gain > 0.01 for gain in gains) < len(gains)
    assert suggestions[0].suggestion.startswith("Extract aten::_flash_attention_forward,")


def test_counters_keep_their_reasons_and_give_advice(agent):
    overview = agent.call("report", path=COUNTERS, top_k=100)
    first, *others = overview["counters"]
    assert first["metrics"] and all(each["avg"] is not None for each in first["metrics"].values())
    assert not any("metrics" in each for each in others) and "measured" in overview["cut"][0]
    (index,) = (each["index"] for each in overview["counters"] if each["name"] == "spilling")
    answer = agent.call("report", path=COUNTERS, kernel=[index])
    (kernel,) = answer["counters"]
    assert "spilling" in kernel["name"] and "cut" not in answer
    assert kernel["metrics"]["memory.atomic_latency"]["avg"] is None
    assert "no counter" in kernel["metrics"]["memory.atomic_latency"]["reason"]
    advice = agent.call("suggest_optimizations", analysis_result=json.dumps(answer))
    assert [each["category"] for each in advice["suggestions"]] == ["spills"]
    assert advice["bottlenecks"][0]["bound"] == "hbm"


def test_what_the_machine_has(agent):
    names = ("hardware_spec", "list_available_metrics", "list_benchmark_images")
    hardware, metrics, images = map(answer_of, [agent.start(name) for name in names])
    devices = kernscope.doctor().devices
    assert (hardware["gpu_count"], hardware["cpu"]) == (len(devices) - 1, str(devices[-1]))
    assert "torch" in hardware["tools"]
    assert metrics["metrics"] == [metric.name for metric in kernscope.listing("metrics").metrics]
    assert "memory.l2_hit_rate" in metrics["by_category"]["memory_cache"]
    assert images["images"]["vllm"]["cuda"].startswith("vllm/")


def test_profile_metrics_and_hardware_spec_on_a_stand_in_for_an_amd_gpu():
    write(
        "site/sitecustomize.py",
        """
        import sys
        if "mcp.job" in " ".join(sys.orig_argv):
            from kernscope.hardware import devices, sensors
            gpu = devices.Device(kind="rocm", name="AMD Instinct MI325X", architecture="gfx942")
            devices.accelerators, devices.visible = lambda: [gpu], iter
            sensors.amd_nodes = lambda root: [(None, None, 0)]
            sensors._amd = lambda *_: sensors.State(power_watts=120)
        """,
    )
    env = {
        "PYTHONPATH": os.pathsep.join([here("site"), str(Path(kernscope.__file__).parents[1])]),
        "PATH": f"{STAND_INS / 'bin'}:{os.environ['PATH']}",
        "STAND_IN_WORKLOAD": str(shared("amd/rocprof-compute/mi325x_gemm/pmc_perf.csv")),
        "STAND_IN_AGENTS": str(shared("amd/rocprofv3/mi325x_trace/66960_agent_info.csv")),
        "STAND_IN_CALLS": here("calls"),
    }
    with mcp_client.over_stdio(".", env, mode="legacy") as agent:
        hardware = agent.start("hardware_spec", include_all=True)
        answer = agent.call("profile_metrics", command="true", metrics=["compute.total_flops"])
        (gpu,) = answer_of(hardware)["gpus"]
    assert "MI325X" in gpu["peaks"]["name"]
    assert (gpu["state"]["power_watts"], gpu["state"]["temperature_c"]) == (120, None)
    kernel = answer["kernels"][0]
    assert kernel["metrics"] == {"compute.total_flops": {"avg": 2 * 8192**3, "unit": "FLOPS"}}
    assert kernel["name"] == "micro_tk" and kernel["duration_us_avg"] > 0
    assert kernscope.report(answer["full_result"]).total_dispatches == 70


def test_from_a_live_run_to_a_verdict_whatever_the_kernels_print(agent):
    noise = """print('{"jsonrpc": "2.0", "id": 1, "result": {}}', sys.stdin.read(), flush=True)"""
    program = write("app.py", f"import sys, torch\n{noise}\ntorch.relu(torch.randn(32, 48))\n")
    found = agent.call(
        "extract", program=[sys.executable, here(program)], op=["aten::relu"], output_dir=here("x")
    )
    assert "jsonrpc" in Path(found["log"]).read_text()
    folder = Path(found["problems"][0]["folder"])
    candidate(folder / "candidate.py", f"{noise}\nreturn x.clamp(min=0)")
    candidate(folder / "wrong.py", "return x.abs()")
    call = agent.start("compare", kernel_paths=[str(folder)], iterations=6)
    answer = answer_of(call)
    rows = {row["kernel_id"].split("_")[2]: row for row in answer["kernel_results"]}
    assert (answer["passed"], rows["candidate"]["verdict"]) == (False, "correct")
    assert rows["candidate"]["speedup"]["estimate"] > 0 and "outcome" not in rows["problem"]
    wrong = rows["wrong"]
    assert (wrong["verdict"], wrong["time_us"]) == ("incorrect", None)
    assert wrong["not_timed_because"] and wrong["mismatch"]["total"] == 32 * 48
    saved = kernscope.report(answer["full_result"])
    assert saved.conclusion in " ".join(answer["summary"])
    counts = [count for count, _ in call.progress]
    assert counts == sorted(set(counts)) and len({words for _, words in call.progress}) > 1


def test_extract_says_why_a_program_failed(agent):
    program = ["sh", "-c", "echo no such layer >&2; exit 1"]
    found = agent.call("extract", program=program, op=["aten::mm"], output_dir=here())
    assert (found["passed"], found["summary"][-1]) == (False, "The program said: no such layer")


def test_a_suite(agent):
    for name in ("double", "lonely"):
        write(f"problems/{name}.py", DOUBLING)
    candidate("mine/double.py", "return x + x")
    answer = agent.call(
        "compare", suite=here("problems"), candidates=here("mine"), check_performance=False
    )
    verdicts = [(each["name"], each["verdict"]) for each in answer["problems"]]
    assert verdicts == [("lonely", "missing"), ("double", "correct")]


def test_programs_are_found_configured_analyzed_and_compared(agent):
    for name in ("add", "tests/sub"):
        write(f"project/{name}.cu", "// __global__ void no() {}\n__global__ void go(int* x) {}")
    write("project/host.cpp", "int main() {}")
    write("project/rows.py", "import triton\n@triton.jit\ndef rows(x): pass\n")
    write("project/broken.py", "import triton\n@triton.jit\ndef (")
    write("project/build/test_add", "#!/bin/sh\ntest -f add.cu\n", executable=True)
    found = agent.call("discover_kernels", project_path=here("project"), include_tests=False)
    assert [(k["name"], k["defines"]) for k in found["kernels"]] == [
        ("add", ["go"]),
        ("rows", ["rows"]),
    ]
    assert "broken.py" in found["warnings"][0]
    suggested = found["kernels"][0]["suggested_config"] | {"kernel_type": "cpp"}

    made = agent.call(
        "create_kernel_config", kernel_id="a: b", output_path=here("k.yaml"), **suggested
    )
    assert Path(made["saved_to"]).read_text() == made["config_content"]
    assert yaml.safe_load(made["config_content"])["kernel"]["id"] == "a: b"
    right = agent.call("analyze", kernel_config=made["saved_to"], iterations=2)
    assert (right["kernel_id"], right["correctness_state"], right["score"]) == (
        "a: b",
        "SUCCESS",
        1,
    )
    # As Magpie's callers do, with empty strings.
    wrong = agent.call(
        "analyze", **suggested, working_dir=here(), compile_command="", accordo_atol=1
    )
    assert any("accordo_ arguments have no effect" in line for line in wrong["warnings"])
    assert (wrong["passed"], wrong["correctness_state"]) == (False, "FAILED")
    assert Path(wrong["kernel_results"][0]["log"]).is_absolute()

    both = agent.call(
        "compare",
        kernel_paths=[here("project/host.cpp")] * 2,
        testcase_commands=["false", ["test", "-f", "built"]],
        compile_commands=["", "touch built"],
        baseline_index=1,
        check_performance=False,
    )
    verdicts = {row["index"]: row["verdict"] for row in both["kernel_results"]}
    assert (verdicts, both["baseline"]) == ({0: "incorrect", 1: "correct"}, 1)


def test_benchmarks_are_run_listed_read_and_compared(agent):
    envs = yaml.safe_load(Path(serving.config()).read_text())["benchmark"]["envs"]
    asked = {"framework": "vllm", "model": "scripted", "run_mode": "local", "output_dir": here("r")}
    asked |= {"extra_envs": envs | {"HF_TOKEN": "not-for-the-disk"}, "gap_analysis_enabled": True}
    plan = agent.start("benchmark", **asked, dry_run=True)
    first = agent.call("benchmark", **asked)
    assert "vllm serve scripted" in answer_of(plan)["commands"][0]
    assert (first["success"], first["throughput"]["completed_requests"]) == (True, 8)
    assert first["kernel_summary"] and Path(first["gap_analysis_csv"]).is_file()
    assert serving.all_gone()
    written = (path.read_bytes() for path in Path("r").rglob("*") if path.is_file())
    assert not any(b"not-for-the-disk" in content for content in written)

    copy = shutil.copytree(first["workspace_dir"], here("r/benchmark_vllm_99990101_000000"))
    Path("r/benchmark_vllm_20000101_000000").mkdir()
    listed, again, compared = map(
        answer_of,
        [
            agent.start("list_benchmark_results", output_dir=here("r")),
            agent.start("get_benchmark_result", workspace_dir=copy, include_raw_result=True),
            agent.start(
                "compare_benchmark_reports",
                workspace_dirs=[first["workspace_dir"], copy],
                labels=["old", "new"],
            ),
        ],
    )
    assert [run["success"] for run in listed["runs"]] == [True, True, None]
    assert listed["runs"][0]["workspace"] == copy
    assert again["latency"] == first["latency"] and again["gap_analysis_csv"].startswith(copy)
    assert again["raw_inferencex_result"]["completed"] == 8
    figures = compared["comparisons"][0]["serving"]
    assert figures and all(each["before"] == each["after"] for each in figures)
    assert any(line.startswith("new (B) against old (A), trace") for line in compared["summary"])
    assert Path(compared["output_files"][0]).read_text().startswith("label,")


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("configure_gpu", {}, "there is no tool 'configure_gpu'"),
        ("report", {}, "missing argument `path`"),
        ("report", {"path": EAGER, "topk": 3}, "did you mean 'top_k'"),
        ("report", {"path": EAGER, "top_k": 0}, "top_k: expected `int` >= 1"),
        ("report", {"path": "a\0b"}, "NUL"),
        ("analyze", {"kernel_type": "opencl"}, "use one of cpp, cuda"),
        ("compare", {"kernel_paths": [1]}, "kernel_paths[0]: expected `str`"),
        ("report", {"path": "nothing.json"}, "nothing.json"),
        ("compare", {"kernel_paths": ["a", "b"], "testcase_commands": ["x"]}, "one for each"),
        ("analyze", {"kernel_config": "k", "correctness_backend": "accordo"}, "in that file"),
        ("profile_metrics", {"command": "true"}, "needs an NVIDIA, AMD or Ascend device"),
        ("suggest_optimizations", {"analysis_result": "{"}, "no full_result"),
        ("benchmark", {"benchmark_config": "a.yaml", "tracelens": True}, "set profiler.tracelens"),
    ],
)
def test_bad_input_is_a_tool_error_of_one_line(agent, home, tool, arguments, said):
    before = set(home.rglob("*"))
    assert said in agent.refusal(tool, **arguments)
    assert set(home.rglob("*")) == before


def test_where_it_runs_reaches_the_functions(agent):
    """Each refuses the contradiction before it connects to anything."""
    kernel, clash = here(write("a.py", DOUBLING)), {"environment": "local", "ray_address": "x"}
    judged = {"workers": 2, "docker_image": "image", "environment": "local"}
    calls = [
        ("--ray-address", agent.start("report", path=EAGER, **clash)),
        ("--ray-address", agent.start("gap_analysis", trace_dir=EAGER, **clash)),
        ("--ray-address", agent.start("benchmark", framework="vllm", model="m", **clash)),
        ("--ray-address", agent.start("compare", kernel_paths=[kernel] * 2, **clash)),
        ("--docker-image", agent.start("analyze", kernel_path=kernel, **judged)),
    ]
    for flag, call in calls:
        assert call.result(mcp_client.SECONDS).content[0].text.startswith(f"{flag} is for -e")


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a\0`$.[é", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner),
    max_leaves=4,
)


@given(st.data())
def test_any_arguments_are_taken_or_refused(data):
    record = data.draw(st.sampled_from([tool.arguments for tool in catalog.TOOLS.values()]))
    names = st.sampled_from(record.__struct_fields__)
    try:
        assert isinstance(
            schemas.checked(data.draw(st.dictionaries(names, _VALUES, max_size=3)), record), record
        )
    except UsageError as error:
        assert "; " in str(error)


def test_a_trace_of_many_long_names_gives_a_short_answer(agent):
    events = [
        {"ph": "X", "cat": "kernel", "name": f"k{n}_" + "é" * 2000, "pid": 0, "tid": 7}
        | {"ts": 1000 + 10 * n, "dur": 5, "args": {"device": 0, "stream": 7}}
        for n in range(500)
    ]
    trace = here(write("long.json", json.dumps({"traceEvents": events})))
    answer = agent.call("report", path=trace, top_k=10**9)
    assert f"kernels: the first {len(answer['kernels'])} of 500" in answer["cut"]
    assert answer.get("warnings", []) == [*kernscope.report(trace).warnings]
    saved = kernscope.report(answer["full_result"])
    assert {row.name for row in saved.kernels} == {event["name"] for event in events}


@settings(max_examples=20)
@given(*[st.sampled_from([0, 1, 7, 150])] * 2, st.sampled_from([1, 90, 9000]))
def test_any_answer_fits_and_loses_its_warnings_last(rows, warnings, length):
    words = "\U0001f600" * length
    metrics = {f"{n}{words}": answers.Reading(avg=None, unit="", reason=words) for n in range(9)}
    kernel = answers.CountedKernel(
        index=0, name=words, dispatch_count=1, duration_us_avg=1 / 3, share=None, metrics=metrics
    )
    whole = answers.Profile(
        summary=["a tie"],
        warnings=[f"warning {n}" for n in range(warnings)],
        device=words,
        runs=1,
        kernels=[kernel] * rows,
    )
    short = compact.fitted(whole, 10)
    assert len(documents.compact(short)) <= compact.LARGEST_BYTES
    assert short.summary == whole.summary and bool(short.kernels) == bool(rows)
    assert short.warnings == whole.warnings or warnings == 150
    for name in ("warnings", "kernels"):
        is_cut = len(getattr(short, name)) < len(getattr(whole, name))
        assert is_cut == any(line.startswith(f"{name}: the first") for line in short.cut)


def endless(name="stuck"):
    """Arguments of `analyze` whose testcase notes its parent, itself and a child, and waits."""
    script = f"sleep 600 & echo $PPID $$ $! > {name}.part; mv {name}.part {name}; wait"
    return {
        "kernel_path": here(write(f"{name}.cpp", "")),
        "testcase_command": ["sh", here(write(f"{name}.sh", script))],
        "output_dir": here("results"),
    }


def running(name="stuck"):
    assert eventually(Path(name).exists)
    pids = Path(name).read_text().split()
    assert len(pids) == 3 and not any(map(is_gone, pids))
    return pids


def all_end(pids):
    return eventually(lambda: all(map(is_gone, pids)), seconds=50)  # before they would be killed


def test_measuring_calls_queue_and_a_cancelled_one_leaves_nothing(agent):
    first = agent.start("analyze", **endless())
    pids = running()
    assert eventually(lambda: any("testing stuck" in words for _, words in first.progress))
    dropped = agent.start("analyze", **endless("dropped"))
    last = agent.start(
        "analyze", **endless("last") | {"testcase_command": "touch ran"}, iterations=1
    )
    assert eventually(lambda: dropped.progress and last.progress)
    assert "waiting for the device" in last.progress[0][1]
    dropped.cancel()
    assert agent.call("list_benchmark_images", framework="atom")["images"].keys() == {"atom"}
    assert not Path("ran").exists()
    first.cancel()
    assert answer_of(last)["passed"]
    assert all(map(is_gone, pids)) and not Path("dropped").exists()
    (kept,) = Path("results").glob("analyze_stuck_*")
    assert kernscope.report(kept).run.interrupted


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_calls_progress_and_cancelling_over_http(listening, mode):
    with mcp_client.connected(listening.url, mode) as agent:
        call = agent.start("analyze", **endless())
        assert agent.call("report", path=EAGER)["kind"] == "Trace"
        assert "unknown argument" in agent.refusal("report", file=EAGER)
        pids = running()
        assert eventually(lambda: any("testing" in words for _, words in call.progress))
        call.cancel()
        assert all_end(pids)


def posted(url, message, **headers):
    """A socket that has sent the request, and the head of the reply."""
    parts, body = urlsplit(url), json.dumps(message)
    headers = {
        "Host": parts.netloc,
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "Content-Length": len(body),
    } | {name.replace("_", "-"): value for name, value in headers.items()}
    lines = [f"POST {parts.path} HTTP/1.1", *(f"{n}: {v}" for n, v in headers.items()), "", body]
    connection = socket.create_connection((parts.hostname, parts.port), mcp_client.SECONDS)
    connection.sendall("\r\n".join(lines).encode())
    with connection.makefile() as reply:
        status = int(reply.readline().split()[1])
        head = dict(line.strip().split(": ", 1) for line in iter(reply.readline, "\n"))
    return connection, status, head


def analyzing():
    call = {"name": "analyze", "arguments": endless()}
    return [
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call},
    ]


def test_an_http_client_that_vanishes_takes_its_job_along(listening):
    connection, _, head = posted(listening.url, HELLO)
    for message in analyzing():
        connection.close()
        connection, *_ = posted(listening.url, message, Mcp_Session_Id=head["mcp-session-id"])
    with connection:
        pids = running()
    assert all_end(pids)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "rebound.example"}, 421),
        ({"Origin": "http://rebound.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Content_Type": "text/plain"}, 400),
    ],
)
def test_web_pages_cannot_call(listening, headers, status):
    connection, found, _ = posted(listening.url, HELLO, **headers)
    connection.close()
    assert found == status


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_cannot_call(listening):
    script = f"""if True:
        import http.client, os, encodings.idna
        os.setuid(65534)
        connection = http.client.HTTPConnection({urlsplit(listening.url).netloc!r})
        connection.request("POST", "/mcp", "{{}}", {{"Content-Type": "application/json"}})
        reply = connection.getresponse()
        print(reply.status, reply.read().decode())
    """
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.startswith("403 Only the user")


def test_a_closed_connection_has_no_owner():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        ends = client.getsockname(), server.getsockname()
        assert http.owner_of(*ends) == os.geteuid()
        assert http.owner_of(("127.0.0.2", ends[0][1]), ends[1]) is None
        client.close()
        assert http.owner_of(*ends) is None


@pytest.mark.parametrize(("ending", "status"), [("EOF", 0), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_no_job_outlives_the_server(ending, status):
    with mcp_client.started(".") as server:
        print(json.dumps(HELLO), file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "kernscope"
        print(*map(json.dumps, analyzing()), sep="\n", file=server.stdin, flush=True)
        pids = running()
        server.stdin.close() if ending == "EOF" else server.send_signal(signal.Signals[ending])
        assert server.wait(mcp_client.SECONDS) == status
        assert all_end(pids) if ending == "SIGKILL" else all(map(is_gone, pids))
        assert all(json.loads(line)["jsonrpc"] for line in server.stdout)


def test_a_client_that_has_stopped_reading_is_no_error():
    with mcp_client.started(".") as server:
        server.stdout.close()
        print(json.dumps(HELLO), file=server.stdin, flush=True)
        server.stdin.close()
        assert server.wait(mcp_client.SECONDS) == 0


def test_a_job_that_ignores_the_interruption_is_killed(monkeypatch):
    monkeypatch.setattr(jobs, "_GRACE_SECONDS", 0.3)
    script = "trap '' INT\n" + Path(endless()["testcase_command"][1]).read_text()
    arguments = {"program": ["sh", write("deaf.sh", script)], "op": ["kernel"]}

    async def cancelled():
        queue = jobs.Jobs(verbose=False)
        queue.start("extract", arguments, measures=True)
        pids = await asyncio.to_thread(running)
        await queue.close()
        return pids

    assert all_end(asyncio.run(cancelled()))


def test_a_job_that_is_killed_is_an_error_and_the_server_goes_on(agent):
    script = here(write("kill.sh", "kill -9 $PPID"))
    said = agent.refusal("analyze", **endless() | {"testcase_command": ["sh", script]})
    assert said.startswith("analyze was killed by SIGKILL")
    assert "report" in agent.tools()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--transport http --host 0.0.0.0", "not a loopback address"),
        ("--transport http --host example.com", "not a loopback address"),
        ("--transport http --port 70000", "no port"),
        ("--transport http --path mcp", "such as /mcp"),
        ("--port 8000", "add --transport http"),
    ],
)
def test_bad_flags(flags, said, capsys):
    assert main(["mcp", *flags.split()]) == 2
    assert said in capsys.readouterr().err


def test_a_port_that_is_taken(listening, capsys):
    assert main(["mcp", "--transport", "http", "--port", str(urlsplit(listening.url).port)]) == 3
    assert "give another --port" in capsys.readouterr().err
