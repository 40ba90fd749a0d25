"""`extract` on a real NVIDIA GPU: from a live run and from a trace, and on to `compare`."""

import json
import sys
from pathlib import Path

import pytest
from extracting import OPERATORS_APP, TRITON_APP, extracted, judged, printed_by, variant
from support import write

pytestmark = pytest.mark.gpu

MODEL = """
    import torch
    import torch.nn.functional as F
    from torch.nn.attention import SDPBackend, sdpa_kernel

    counts = torch.randint(9, (16384, 32), device="cuda")
    heads = torch.randn(2, 8, 512, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    images = torch.randn(8, 16, 32, 32, device="cuda")
    layers = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3, 2, 1), torch.nn.BatchNorm2d(32)).cuda()

    def step():
        counts.cumsum(0)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            attended = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        (attended.square().sum() + layers(images).square().sum()).backward()

    step()
    with torch.profiler.profile(record_shapes=True) as profiler:
        for _ in range(4):
            step()
        torch.cuda.synchronize()
    profiler.export_chrome_trace("trace.json")
"""
GRAPHED = """
    import torch

    x = torch.randn(64, 64, device="cuda")
    x.tanh()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x.tanh()
    graph.replay()
    print("replayed", torch.equal(y, x.tanh()))
"""


def test_triton_kernels_are_captured_from_a_live_run_and_judged():
    words = "--op", "gate", "--op", "accumulate", "--", sys.executable, TRITON_APP, "cuda"
    problems, _, printed = extracted(*words)
    assert printed_by(TRITON_APP, "cuda") in printed
    gate, accumulate = problems["gate"], problems["accumulate"]
    assert (gate["calls"], accumulate["calls"]) == (5, 4), problems
    variant(gate["folder"], "wider", "BLOCK=128", "BLOCK=256")
    variant(gate["folder"], "short", "columns < n ", "columns < n - 1 ")
    results = judged(gate["folder"], wider="correct", short="incorrect")
    timing = results["kernel_results"][0]["timing"]
    assert [row["name"] for row in timing["kernels"]] == ["gate"], timing
    judged(accumulate["folder"], "--no-perf", candidate="correct")


def test_operators_are_captured_from_a_live_run_and_judged():
    names = "--op", "aten::linear", "--op", "aten::mul", "--op", "native_layer_norm_backward"
    problems, _, printed = extracted(*names, "--", sys.executable, OPERATORS_APP, "cuda")
    assert printed_by(OPERATORS_APP, "cuda") in printed
    assert problems["aten::linear"]["calls"] == 5, problems
    judged(problems["aten::native_layer_norm_backward"]["folder"], "--no-perf", candidate="correct")


def test_a_capture_leaves_a_graph_whole():
    problems, result, printed = extracted(
        "--op", "tanh", "--", sys.executable, write("g.py", GRAPHED)
    )
    assert "replayed True" in printed and problems["aten::tanh"]["calls"] == 3, printed
    assert any("graph" in warning for warning in result["warnings"]), result


def test_a_trace_leads_to_a_projected_gain():
    printed_by(write("model.py", MODEL))
    problems, result, _ = extracted("trace.json", "--top", "40")
    shown = json.dumps(result, indent=1)
    assert not [each for each in result["skipped"] if "as rebuilt" in each["reason"]], shown
    stand_ins = {name for name, each in problems.items() if each["stand_in"]}
    assert {"aten::_flash_attention_backward", "aten::cudnn_convolution"} <= stand_ins, shown
    judged(problems["aten::_flash_attention_forward"]["folder"], "--no-perf", candidate="correct")

    scan = problems["aten::cumsum"]
    assert scan["calls"] == 4, shown
    Path(scan["folder"], "candidate.py").write_text(
        "import torch\n\n\nclass ModelNew(torch.nn.Module):\n    def forward(self, input):\n"
        "        return input.t().contiguous().cumsum(1).t().contiguous()\n"
    )
    results = judged(scan["folder"], candidate="correct")
    projection, kernel = results["projection"], results["kernel_results"][1]
    assert projection, (results["conclusion"], kernel["speedup"], kernel["end_to_end_speedup"])
    print(*projection["summary"], sep="\n")
    assert projection["saved_us"] == pytest.approx(
        scan["total_us"] * (1 - 1 / kernel["speedup"]["estimate"])
    )
    assert not [each for each in projection["caveats"] if "this ran on" in each], projection
