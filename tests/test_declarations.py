"""What a problem declares, and what the report says of the checks."""

import json
import shlex
from pathlib import Path

import pytest
from support import candidate, cli, kernel_results, write

import kernscope
from kernscope.judge.messages import FAMILIES

SCALING = """
import time, torch
ROWS = 40
class Model(torch.nn.Module):
    def forward(self, x, scale):
        time.sleep(0.004)
        return x.abs() * scale
def get_inputs(columns=64):
    return [torch.rand(ROWS, columns), torch.randn(columns)]
"""


def files(declarations="", **bodies):
    made = [candidate(f"{name}.py", body, arguments="x, scale") for name, body in bodies.items()]
    return write("reference.py", SCALING + declarations), *made


def test_each_extra_shape_is_timed_and_shown_and_can_fail_the_gate():
    given = files(
        "extra_shapes = [{'ROWS': 7}, {'columns': 33}]",
        narrow="time.sleep(0.02 * (len(scale) == 33)); return x.abs() * scale",
    )
    done = cli("compare", *given, "--budget", 0.1, "--fail-above", "50%")
    results = json.loads(Path("results/latest/compare_report.json").read_text())["results"]
    outcomes = {case["shape"]: case["kernel_results"][1]["outcome"] for case in results["shapes"]}
    assert outcomes == {"ROWS=7": "faster", "columns=33": "slower"}
    assert "With columns=33, kernel_0_reference wins." in results["conclusion"]
    assert done.returncode == 1
    assert "Gate failed for kernel_1_narrow: with columns=33" in done.stdout
    assert "ROWS=7" in done.stdout


def test_a_failure_outside_the_problems_inputs_names_the_case_and_the_flag_that_settles_it():
    given = files(unsigned="return x * scale")
    first = kernel_results(cli("compare", *given, "--no-perf", "--json").stdout)["unsigned"]
    assert (first["verdict"], first["failing_inputs"]) == ("inconclusive", "zero-mean")
    assert "(inputs[0] from -0.5" in first["reason"] or "(inputs[0] from -0.4" in first["reason"]
    again = shlex.split(first["reproduce"])[1:]
    assert first["reason"] in cli(*again).stdout
    for domain, verdict in (("any", "incorrect"), ("own", "correct")):
        done = cli(*again, "--domain", domain, "--json")
        assert kernel_results(done.stdout)["unsigned"]["verdict"] == verdict


def test_a_baseline_may_write_in_place_to_any_of_its_inputs():
    baseline = SCALING.replace("x.abs() * scale", "scale.add_(x.sum(0))")
    given = files(same="return scale.add_(x.sum(0))", elsewhere="return scale + x.sum(0)")
    result = kernscope.compare(write("reference.py", baseline), *given[1:], perf=False)
    assert [kernel.verdict for kernel in result.kernels] == ["correct", "correct", "incorrect"]


def test_a_domain_can_be_given_for_each_argument():
    given = files(
        "input_domain = {'x': (0, float('inf')), 1: 'any'}",
        unsigned="return x * scale",
        clips="return x * scale.clamp(-80, 80)",
    )
    _, unsigned, clips = kernscope.compare(given, perf=False).kernels
    assert (unsigned.verdict, clips.verdict, clips.failing_inputs) == (
        "correct",
        "incorrect",
        "large",
    )
    assert unsigned.checks.inputs == ("own", *FAMILIES)
    assert {"poisoned outputs", "bands round allocations", "low bits of inputs"} < set(
        unsigned.checks.guards
    )


def test_with_no_compiler_outputs_are_still_poisoned_and_the_missing_guard_is_named(tmp_path):
    given = files(right="return x.abs() * scale")
    done = cli("compare", *given, "--no-perf", env={"CC": "none", "KERNSCOPE_CACHE": str(tmp_path)})
    assert done.returncode == 0
    assert "poisoned outputs" in done.stdout
    assert "No bands round allocations: " in done.stdout


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("input_domain = 'positive'", "'positive' is no domain"),
        ("inplace_args = ['scael']", "did you mean 'scale'"),
        ("extra_shapes = [(7, 7)]", "must be a list of dicts"),
        ("extra_shapes = [{'ROW': 7}]", "did you mean 'ROWS'"),
    ],
)
def test_a_bad_declaration_is_refused_before_any_work(declaration, message):
    with pytest.raises(kernscope.UsageError, match=message):
        kernscope.compare(files(declaration, right="return x.abs() * scale"), perf=False)


def test_inputs_that_break_their_own_domain_get_a_warning():
    given = files("input_domain = {'x': (2, 3)}", right="return x.abs() * scale")
    (warning,) = kernscope.compare(given, perf=False).run.warnings
    assert warning.endswith("outside its declared domain of 2 to 3")


def test_a_comparator_that_returns_a_number_is_not_taken_for_a_verdict():
    comparator = "def compare_outputs(a, b): return (a - b).abs().max()"
    _, wrong = kernscope.compare(files(comparator, wrong="return x"), perf=False).kernels
    assert wrong.verdict == "inconclusive" and "return True, False" in wrong.reason


def test_sanitize_needs_an_nvidia_gpu():
    with pytest.raises(kernscope.MachineError, match="--sanitize needs an NVIDIA GPU"):
        kernscope.compare(files(right="return x.abs() * scale"), sanitize=True)


def test_op_makes_the_same_checks():
    write(
        "mine.py",
        """
        seen = {}
        def cached(input): return seen.setdefault(input.data_ptr(), input.tanh())
        def halved(input): return input.half().tanh().float()
        def overflows(input): return ((2 * input).exp() - 1) / ((2 * input).exp() + 1)
        def honest(input): return 2 * (2 * input).sigmoid() - 1
        """,
    )
    names = "cached", "halved", "overflows", "honest"
    apis = [word for name in names for word in ("--api", f"from mine import {name}")]
    words = ["--api", "from torch import tanh", *apis, "--input", "[99,99]", "input", "float32"]
    (case,) = json.loads(cli("op", *words, "--budget", 0.1, "--json").stdout)["cases"]
    verdicts = [result["verdict"] for result in case["results"]]
    assert verdicts == ["correct", "incorrect", "incorrect", "inconclusive", "correct"]
