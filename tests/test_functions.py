"""`kernscope.compare` on functions, and bench targets."""

import json
import shlex
import subprocess
import sys

import pytest
import torch
from support import cli, kernel_results, write

import kernscope

MODULE = """
    import torch
    def double(x, *, scale): return x * scale
    def twice(x, *, scale): return x + x
    def thrice(x, *, scale): return x * 3
    def make(): return (torch.randn(50),), {"scale": 2}
"""


def test_library_functions_on_given_tensors():
    result = kernscope.compare(
        [torch.nn.functional.relu, torch.relu, torch.abs],
        inputs=[torch.tensor([1.0, -2.0, 3.0])],
        budget=0.1,
    )
    assert [kernel.verdict for kernel in result.kernels] == ["correct", "correct", "incorrect"]
    assert result.kernels[1].time_us > 0
    assert not result.passed
    wrong = result.kernels[2]
    assert (wrong.mismatch.wrong, wrong.mismatch.worst_index, wrong.mismatch.actual) == (
        1,
        (1,),
        "2",
    )
    assert wrong.reason in cli(*shlex.split(wrong.reproduce)[1:]).stdout
    with pytest.raises(AttributeError):
        result.winner = 0


def test_functions_of_the_running_script():
    result = "kernscope.compare(double, twice, thrice, inputs=make, perf=False)"
    call = f"print(*(kernel.verdict for kernel in {result}.kernels))"
    script = write(
        "script.py", f"{MODULE}    import kernscope\n    if __name__ == '__main__': {call}"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout == "correct correct incorrect\n"

    script = write("unguarded.py", f"{MODULE}    import kernscope\n    {call}")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert 'put the call under `if __name__ == "__main__":`' in done.stderr


def test_a_lambda_is_refused_with_the_remedy():
    with pytest.raises(kernscope.UsageError, match="top level of a module"):
        kernscope.compare(torch.relu, lambda x: x, inputs=[torch.ones(1)])


def entry(name, **more):
    target = {"module": "scaling", "callable": name, "get_inputs": "make"}
    return {"id": name, "type": "triton", "working_dir": "code", "bench_target": target, **more}


def test_bench_targets_are_checked_by_testcase_and_by_output():
    write("code/scaling.py", MODULE)
    kernels = [
        entry("double", testcase_command="true"),
        entry("twice"),
        entry("thrice", testcase_command="true"),
        entry("twice", id="untested", testcase_command="false"),
    ]
    config = write("k.yaml", json.dumps({"kernels": kernels, "latency": {"seed": 7}}))
    report = json.loads(cli("compare", "-k", config, "--budget", 0.1, "--json").stdout)
    results = kernel_results(report)
    assert [r["verdict"] for r in results.values()] == [
        "correct",
        "correct",
        "incorrect",
        "incorrect",
    ]
    assert results["thrice"]["failing_seed"] == report["run"]["settings"]["seed"] == 7
    assert results["twice"]["timing"]["kernels"][0]["name"] == "twice"


def test_analyze_times_a_bench_target_and_passes_it_only_with_a_testcase():
    write("code/scaling.py", MODULE)
    kernels = [
        entry("double", testcase_command="true"),
        entry("twice"),
        entry("missing", testcase_command="true"),
    ]
    result = kernscope.analyze(
        kernel_config=write("k.yaml", json.dumps({"kernels": kernels})), iterations=5
    )
    assert [kernel.verdict for kernel in result.kernels] == ["correct", "inconclusive", "error"]
    assert [kernel.timing.count for kernel in result.kernels[:2]] == [5, 5]
    assert "Function 'missing' not found" in result.kernels[2].reason


def test_a_function_is_not_ranked_against_a_program():
    write("code/scaling.py", MODULE)
    kernels = [entry("double"), {"id": "program", "testcase_command": "true"}]
    with pytest.raises(kernscope.UsageError, match="program is a program and double a function"):
        kernscope.compare(kernel_config=write("k.yaml", json.dumps({"kernels": kernels})))


def test_functions_built_to_one_path_are_not_judged_as_each_other():
    write("code/scaling.py", MODULE)
    kernels = [
        entry(name, type="cpp", compile_command=f"cp {name} lib.so") for name in ("double", "twice")
    ]
    for kernel in kernels:
        write(f"code/{kernel['id']}", kernel["id"])
    result = kernscope.compare(kernel_config=write("k.yaml", json.dumps({"kernels": kernels})))
    assert [kernel.verdict for kernel in result.kernels] == ["inconclusive"] * 2
    assert "overwrote lib.so" in result.kernels[0].reason


def test_what_cannot_reach_another_process_whole_is_refused():
    with pytest.raises(kernscope.UsageError, match="without its present weights"):
        kernscope.compare(torch.relu, torch.nn.ReLU(), inputs=[torch.ones(1)])
    with pytest.raises(kernscope.UsageError, match="pass a function that makes them"):
        kernscope.compare(torch.relu, torch.abs, inputs=[torch.ones(1).numpy()])


def test_a_kernel_more_exact_than_the_baseline_passes():
    module = """
        import torch
        def rough(x): return x.square().mean(1) - x.mean(1).square()
        def exact(x): return x.var(1, correction=0)
        def unbiased(x): return x.var(1)
        def holed(x): return exact(x).index_fill(0, torch.tensor(3), torch.nan)
        def get_inputs(): return [torch.randn(2000, 128) + 40]
    """
    names = [f"{write('v.py', module)}:{name}" for name in ("rough", "exact", "unbiased", "holed")]
    result = kernscope.compare(names, perf=False, seed=0)
    assert [k.verdict for k in result.kernels] == ["correct", "correct", "incorrect", "incorrect"]
    strict = kernscope.compare(names[:2], perf=False, seed=0, rtol=1e-4)
    assert strict.kernels[1].verdict == "incorrect"
