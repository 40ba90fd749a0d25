"""`extract` on traces, and its folders."""

import json
import os
import sys
from pathlib import Path

import pytest
from extracting import extracted, gpu_trace, judged, operator, printed_by
from support import FIXTURES, cli, shared, write

import kernscope
from kernscope.cli.main import main

BIG, SMALL = ("float", [1 << 14, 1 << 12]), ("float", [64, 64])
TURNED = ("float", [64, 64], [1, 64])
TOP_FIVE = {
    "traces/h100_qwen_shapes.json.gz": "_flash_attention_forward mm cat copy_ mul",
    "traces/mi300x_resnet_train_rccl.json.gz": "native_batch_norm native_batch_norm_backward "
    "convolution_backward miopen_convolution native_batch_norm_backward",
    "nvidia/h100_llama_generate.json.gz": "mm mm mm mul mm",
}
# Each takes a CPU from half a minute to a quarter of an hour.
LARGE = ("flash_attention_forward_16x559", "mm_8944x1024", "mm_8192x2048")
CUSTOM = """
    import os, torch

    @torch.library.custom_op("shop::blend", mutates_args=["out"])
    def blend(out: torch.Tensor, x: torch.Tensor, share: float, mode: str = "soft") -> None:
        out.copy_(x.tanh() * share)

    @torch.library.custom_op("shop::fragile", mutates_args=())
    def fragile(x: torch.Tensor) -> torch.Tensor:
        if __name__ != "__main__":
            os.abort()
        return x + 1

    if __name__ == "__main__":
        x = torch.randn(32, 16)
        with torch.profiler.profile(record_shapes=True) as profiler:
            for _ in range(3):
                blend(torch.empty(16, 32), x.t(), 0.75), fragile(x)
        profiler.export_chrome_trace("trace.json")
"""


@pytest.mark.parametrize("name", TOP_FIVE)
def test_the_top_five_of_real_traces_pass_against_themselves(name):
    result = kernscope.extract(shared(name), top=5)
    assert [each.operator for each in result.problems] == [
        f"aten::{each}" for each in TOP_FIVE[name].split()
    ]
    rows = kernscope.report(shared(name)).operators
    first = max(rows, key=lambda row: row.savable_us or 0)
    assert (result.problems[0].calls, result.problems[0].total_us) == (first.calls, first.total_us)
    assert result.problems[0].savable_us == pytest.approx(first.savable_us)
    for problem in result.problems:
        assert not [note for note in problem.notes if "not tried" in note]
        if os.environ.get("KERNSCOPE_TEST_LARGE") or not Path(problem.folder).name.startswith(
            LARGE
        ):
            compared = kernscope.compare(problem.folder, perf=False)
            assert compared.passed, [kernel.reason for kernel in compared.kernels]


def test_calls_are_ranked_by_gain_and_the_rest_is_explained(capsys):
    calls = [
        (operator("aten::neg", BIG), "at_the_roofline", 170),
        *[(operator("aten::tanh", SMALL), "tanh", 40)] * 3,
        (operator("aten::tanh", TURNED), "tanh", 50),
        (operator("aten::relu", SMALL), "relu", 5),
        (operator("aten::copy_", SMALL, SMALL, "False"), "Memcpy HtoD (Pageable -> Device)", 900),
        (operator("c10d::allreduce_", ("TensorList", [[64]])), "ncclDevKernel_AllReduce", 800),
        (operator("triton_poi_fused_0", SMALL), "triton_poi_fused_0", 700),
        (operator("os::system", SMALL), "custom", 600),
        (operator("aten::sin"), "sin", 500),
        (None, "\x1b[31mlonely", 400),
    ]
    path = gpu_trace("trace.json", calls, device="NVIDIA H100 80GB HBM3 `|<img src=x>\n# !")
    assert main(["extract", path, "--top", "2", "-o", "out"]) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and "Next: edit out/tanh_64x64/candidate.py" in shown
    reasons = "the link", "other ranks", "torch.compile", "--import", "record_shapes", "Triton's"
    assert sorted(reasons, key=shown.index) == list(reasons)
    records = [json.loads(each.read_text()) for each in sorted(Path("out").glob("*/*.json"))]
    figures = [(each["problem"]["calls"], each["problem"]["total_us"]) for each in records]
    assert figures == [(3, 120), (1, 50)] and records[0]["schema_version"] == 1
    assert records[0]["problem"]["share"] == pytest.approx(120 / sum(call[2] for call in calls))
    note = Path("out/tanh_64x64/NOTE.md").read_text()
    assert "120.0 µs, 40.00 µs a call" in note and "1 more of its calls" in note
    assert "<" not in note and "\n# !" not in note and "HBM3 ???img" in note


HALF, SHARD, NUMBER = ("c10::BFloat16", [64, 64]), ("float", [64, 16]), ("double", [])


@pytest.mark.parametrize(
    ("name", "outer", "inner", "wanted"),
    [
        ("mm", [SMALL, SMALL], [HALF, HALF], "mm.default(input, mat2)|(64, 64), dtype=torch.bf"),
        ("mm", [SMALL, SMALL], [SMALL, SHARD], "mat2 = torch.randn((64, 16)"),
        ("add_", [SMALL, SMALL, "1"], [SHARD, SHARD, "1"], "input = torch.randn((64, 16)"),
        ("cumsum", [HALF, "0", None], [HALF, "0", "6"], "dtype=torch.float32"),
        ("add", [SMALL, "0.25", "1"], [SMALL, NUMBER, "1"], "add.Scalar(input, other=0.25"),
    ],
)
def test_under_autocast_or_a_subclass_the_call_that_ran_is_taken(name, outer, inner, wanted):
    path = Path(gpu_trace("trace.json", [(operator(f"aten::{name}", *inner), "kernel", 40)]))
    trace = json.loads(path.read_text())
    trace["traceEvents"].append({**operator(f"aten::{name}", *outer), "ts": 9, "dur": 10})
    path.write_text(json.dumps(trace))
    for names in (None, name):
        (problem,) = kernscope.extract(path, op=names, top=5).problems
        text = Path(problem.folder, "problem.py").read_text()
        assert all(part in text for part in wanted.split("|")), text
        assert (problem.calls, problem.total_us) == (1, 40)


def test_extracting_again_loses_no_edit():
    calls = [(operator("aten::tanh", SMALL), "tanh", 40)]
    folder = Path(kernscope.extract(gpu_trace("a.json", calls)).problems[0].folder)
    (folder / "candidate.py").write_text("# mine\n")
    write("extracted/tanh_64x64-2/notes.txt", "mine too")
    calls += [*calls, (operator("aten::tanh", TURNED), "tanh", 9)]
    same, other = kernscope.extract(gpu_trace("b.json", calls)).problems
    assert (same.folder, same.calls, same.kept) == (str(folder), 2, ("candidate.py",))
    assert (folder / "candidate.py").read_text() == "# mine\n"
    assert other.folder == "extracted/tanh_64x64-3"


def test_a_custom_operator_needs_its_module_and_a_crash_spares_the_others():
    printed_by(write("shop_ops.py", CUSTOM))
    _, result, _ = extracted("trace.json", "--op", "blend", status=1)
    assert "--import" in result["skipped"][0]["remedy"] and result["missing"] == ["blend"]
    names = "--op", "torch.ops.shop.blend", "--op", "shop::fragile", "--import", "shop_ops"
    problems, result, _ = extracted("trace.json", *names, status=1)
    assert "SIGABRT" in result["skipped"][0]["reason"]
    blend = problems["shop::blend"]
    assert (blend["calls"], blend["tensors"]) == (3, "float32[16,32], float32[16,32] strided")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    whole = sum(each["dur"] for each in events if each["name"] == "shop::blend")
    assert blend["total_us"] == pytest.approx(whole, abs=0.01)
    own = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, out, x):\n"
    write(f"{blend['folder']}/right.py", own + "        return out.copy_(x.tanh() * 0.75)")
    write("wrong.py", own + "        return out.copy_(x.tanh() * 0.7)")
    judged(blend["folder"], "wrong.py", "--no-perf", right="correct", wrong="incorrect")


def test_a_replayed_graph_is_extracted_with_borrowed_shapes():
    replay, eager = (FIXTURES / f"h100_graph_{each}.json.gz" for each in ("replay", "eager"))
    alone = kernscope.extract(replay)
    assert not alone.passed and "--shapes-from" in alone.skipped[0].remedy
    (problem,) = kernscope.extract(replay, shapes_from=eager, top=1).problems
    row = max(
        kernscope.report(replay, shapes_from=eager).operators, key=lambda r: r.savable_us or 0
    )
    assert (problem.operator, problem.calls) == (row.name, row.calls)
    assert "ran in a graph" in problem.assumptions[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name one trace"),
        (["trace.json", "--", sys.executable], "name one trace"),
        (["absent.json"], "absent.json"),
        (["trace.json", "--top", "0"], "1 or more"),
        (["trace.json", "--op", "aten::tahn"], "near names are aten::tanh"),
        (["trace.json", "--op", "tanh_kernel"], "is a kernel"),
        (["trace.json", "--op", "aten::tanh fp32 [4]"], "give --op aten::tanh"),
        (["trace.json", "--import", "absent.py"], "no file absent.py"),
        (["trace.json", "-o", "trace.json"], "cannot write"),
        (["--", sys.executable], "--op NAME"),
        (["--op", "mm", "python", "app.py"], "put -- before"),
        (["--op", "mm", "--", "./absent"], "cannot run"),
    ],
)
def test_bad_input_gets_one_line(words, message):
    gpu_trace("trace.json", [(operator("aten::tanh", SMALL), "tanh_kernel", 40)])
    done = cli("extract", *words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr
    assert not Path("extracted").exists()
