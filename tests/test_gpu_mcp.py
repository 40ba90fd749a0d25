"""The MCP tools that need a real GPU."""

import os

import pytest
from support import ROOT, absent, compiled

pytestmark = pytest.mark.gpu

MOVED = "memory.bytes_transferred_l1"


def test_an_agent_profiles_a_program_and_judges_kernels():
    try:
        import mcp_client
    except ImportError:
        absent("mcp")
    program = compiled("launches", ".").absolute()
    kernels = [
        str(ROOT / f"examples/softmax/{name}.py") for name in ("reference", "fused", "tiled")
    ]
    visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    with mcp_client.over_stdio(".", visible) as agent:
        gpu = agent.call("hardware_spec")["gpu"]
        asked = {"command": f"{program} plain 6", "metrics": [MOVED], "kernel": ["^halve"]}
        profile = agent.call("profile_metrics", **asked)
        compared = agent.call("compare", kernel_paths=kernels)
    assert gpu["device"]["kind"] == "cuda" and 10 < gpu["state"]["temperature_c"] < 100
    (halve,) = profile["kernels"]
    assert halve["metrics"][MOVED]["avg"] == pytest.approx(6 * 1024**2, rel=0.02)
    verdicts = [
        kernel["verdict"] for kernel in sorted(compared["kernel_results"], key=lambda k: k["index"])
    ]
    assert verdicts == ["correct", "correct", "incorrect"]
    assert "cuda" in compared["device"]
