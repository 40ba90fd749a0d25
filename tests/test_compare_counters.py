"""`compare` counts Python kernels only when it is asked to."""

import importlib
import io
from types import SimpleNamespace

import pytest
from rich.console import Console
from support import DOUBLING, candidate, write

import kernscope
from kernscope.api import kernel_counters
from kernscope.judge.run import Run
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError
from kernscope.model.results import KernelResult, Stage
from kernscope.present.kernel_counters import show_several

HINT = "--counters adds each kernel's hardware metrics and diagnosis"
STARTED = "the profiler was started"


def timed_case(target):
    stages = dict.fromkeys(("compiling", "correctness", "performance"), Stage("SUCCESS"))
    result = KernelResult(id="k", type="cuda", verdict="correct", reason="", **stages)
    return SimpleNamespace(
        id="k", kernel=SimpleNamespace(target=target, prof=()), result=lambda: result
    )


def profile_a_function_and_a_program(order, site):
    """Stands in for a comparison on a GPU, from when both are timed until a profiler starts."""

    def to_profile(case, parents):
        raise KernscopeError(STARTED)

    run = Run(site, order.settings, ())
    run.device = Device(kind="cuda", name="H100", architecture="sm_90")
    cases = [timed_case("a.py"), timed_case(None)]
    job = SimpleNamespace(to_profile=to_profile)
    results = kernel_counters.profiled(run, order.config, job, cases, order.plans)
    return SimpleNamespace(kernels=results, run=SimpleNamespace(interrupted=False))


@pytest.mark.parametrize(
    ("config", "counters", "reasons"),
    [
        ("{}", None, [HINT, STARTED]),
        ("performance: {timeout_seconds: 9}", None, [HINT, STARTED]),
        ("{}", True, [STARTED] * 2),
        ("performance: {backend: metrix}", None, [STARTED] * 2),
        ("performance: {ncu: {metrics: [dram__bytes.sum]}}", None, [STARTED] * 2),
        ("compare: {perf_weights_metrix: {L2_HitRate: 1}}", None, [STARTED] * 2),
        ("performance: {backend: metrix}", False, ["counters were switched off"] * 2),
    ],
)
def test_a_function_is_counted_on_request_or_gets_a_hint(monkeypatch, config, counters, reasons):
    module = importlib.import_module("kernscope.api.compare")
    monkeypatch.setattr(module, "run_comparison", profile_a_function_and_a_program)
    monkeypatch.setattr(module, "publish", lambda *_: None)
    files = write("reference.py", DOUBLING), candidate("a.py", "return x + x")
    results = kernscope.compare(files, config=write("c.yaml", config), counters=counters).kernels
    assert [result.profiling.reason for result in results] == reasons
    show_several(Console(file=(shown := io.StringIO()), width=100), results)
    assert shown.getvalue().strip() == (f"{HINT}." if HINT in reasons else "")
