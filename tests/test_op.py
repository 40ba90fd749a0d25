import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import cli, write

import kernscope
from kernscope.formats import op_arguments
from kernscope.formats.op_report import COLUMNS
from kernscope.judge.child.calling import Arguments, Caller

SPY = """
    import json
    def spy(x, y=None, **more):
        seen = {"x": x.tolist(), "dtype": str(x.dtype), **{k: repr(v) for k, v in more.items()}}
        print(json.dumps(seen), file=open("calls", "a"))
        return x
"""


def calls():
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


def test_the_text_report():
    done = cli(
        *("op", "--api", "from torch import add", "--iterations", 20, "--output-file", "out/r.txt"),
        *(
            "--input",
            "[10,",
            "10]",
            "x",
            "float32",
            "--input",
            "[10,10]",
            "y",
            "fp16",
            "--device",
            "cpu",
        ),
    )
    assert done.returncode == 0
    for shown in (
        "from torch import add",
        "x [10, 10] float32, y [10, 10] float16",
        "Seed:   42",
        "First call",
        *COLUMNS,
    ):
        assert shown in done.stdout
    (row,) = (line.split() for line in done.stdout.splitlines() if line.startswith("add"))
    assert (row[1], row[5]) == ("CPU", "20")
    assert float(row[2]) <= float(row[3]) <= float(row[4])
    assert Path("out/r.txt").read_text() == done.stdout


def test_without_warm_up_there_are_exactly_n_calls_and_a_config_gives_defaults():
    write("spying.py", SPY)
    config = write("c.yaml", "iterations: 7\nop: {seed: 5, warmup: 3, output_format: json}")
    params = '{"alpha": 2, "bias": {"is_tensor": true, "shape": [0], "dtype": "long"}}'
    done = cli(
        *("op", "--api", "from spying import spy", "--input", "[3]", "x", "float32"),
        *("--config", config, "--warmup", 0, "--other-optional-params", params, "--device", "cpu"),
    )
    torch.manual_seed(5)
    seen = {
        "x": torch.randn(3).tolist(),
        "dtype": "torch.float32",
        "alpha": "2",
        "bias": "tensor([], dtype=torch.int64)",
    }
    assert calls() == [seen] * 7
    report = json.loads(done.stdout)
    head = [report[key] for key in ("api_path", "module", "function", "seed")]
    assert head == ["from spying import spy", "spying", "spy", 5]
    table = report["implementations"]["float32"]
    assert (table["columns"], table["data"][0]["Count"]) == (list(COLUMNS), 7)
    (result,) = report["cases"][0]["results"]
    assert (result["timing"]["first_call_us"], result["verdict"]) == (None, "inconclusive")


def test_a_saved_tensor_and_the_debug_script():
    write("spying.py", SPY)
    torch.save(torch.tensor([1, 2], dtype=torch.int16), "x.pth")
    done = cli(
        *("op", "--api", "from spying import spy", "--input-mode", "file", "--input", "x.pth", "x"),
        *("--other-optional-params", '{"z": {"is_tensor": true, "shape": [2], "dtype": "bf16"}}'),
        *("--warmup", 2, "--iterations", 3, "--json", "--device", "cpu"),
        env={"DEBUG": "1"},
    )
    assert list(json.loads(done.stdout)["implementations"]) == ["int16"]
    assert [call["x"] for call in calls()] == [[1, 2]] * 5
    assert "warming up" in done.stderr
    (script,) = Path("benchmark_api").glob("benchmark_spy_*.py")
    assert "import kernscope" not in script.read_text()
    subprocess.run([sys.executable, script], check=True)
    assert calls()[-1] == calls()[0]


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_pickled_code_is_never_run():
    torch.save(Trap(), "x.pth")
    with pytest.raises(kernscope.UsageError, match="pickled code is never run"):
        kernscope.op("from torch import relu", [{"name": "input", "file_path": "x.pth"}])
    assert not Path("sprung").exists()


def test_functions_are_compared_at_each_step_of_a_sweep():
    write("mine.py", "import os\ndef fragile(x): return x.abs() if len(x) > 2 else os.abort()")
    apis = ["from torch import abs", "from mine import fragile", "from torch import relu"]
    result = kernscope.op(
        apis, [{"name": "x", "shape": [[2], [300]], "dtype": "float32"}], iterations=23
    )
    assert [case.inputs[0].shape for case in result.cases] == [(2,), (300,)]
    verdicts = [[kernel.verdict for kernel in case.kernels] for case in result.cases]
    assert verdicts == [["correct", "error", "incorrect"], ["correct", "correct", "incorrect"]]
    assert [kernel.timing.count for kernel in result.cases[1].kernels[:2]] == [23, 23]
    assert not result.passed


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("from torch.nn import ReLU", "calling it would only construct one"),
        ("from troch import add", "Failed to import module 'troch'.*did you mean 'torch'"),
        (
            "from torch import sofmax",
            "Function 'sofmax' not found in module 'torch'; did you mean 'softmax'",
        ),
    ],
)
def test_a_wrong_import(api, message):
    with pytest.raises(kernscope.UsageError, match=message):
        kernscope.op(api)


def by_name(b, a):
    return a - b


def other_names(p, q):
    return p - q


def one_name(b, q):
    return q - b


def positional_only(b, a, /):
    return a - b


def open_ended(p, q, **options):
    return p - q


@pytest.mark.parametrize(
    "function",
    [
        by_name,
        other_names,
        one_name,
        positional_only,
        open_ended,
        lambda *xs: xs[0] - xs[1],
        torch.sub,
        torch.ops.aten.sub,
    ],
)
def test_inputs_go_by_name_or_else_by_position(function):
    arguments = Arguments((), {}, {"a": torch.tensor(5), "b": torch.tensor(3)})
    caller = Caller(function)
    assert caller(arguments) == caller(arguments) == 2


def test_a_builtin_takes_its_own_keywords_in_any_order():
    named = {"other": torch.tensor(3), "input": torch.tensor(5)}
    assert Caller(torch.sub)(Arguments((), {}, named)) == 2


shapes = st.lists(st.integers(0, 10**6), max_size=4)


@given(
    st.lists(shapes, min_size=1, max_size=3), st.sampled_from([" ", ",", ";", ""]), st.booleans()
)
def test_shapes_survive_any_spacing(several, between, spaced):
    text = between.join(str(shape) if spaced else str(shape).replace(" ", "") for shape in several)
    entry = op_arguments.parse_input([*text.split(), "x", "half"], None)
    steps = op_arguments.sweep([entry])
    assert [(list(spec.shape), spec.dtype) for (spec,) in steps] == [
        (s, "float16") for s in several
    ]


@given(st.lists(st.text("[](),0123x. -", min_size=1), min_size=1, max_size=4))
def test_any_input_is_understood_or_refused(words):
    try:
        steps = op_arguments.sweep([op_arguments.parse_input([*words, "x", "int8"], None)])
    except kernscope.UsageError as error:
        assert "--input" in str(error)
    else:
        assert all(size >= 0 for (spec,) in steps for size in spec.shape)


@pytest.mark.parametrize(
    ("names", "message"), [(["x", "bais"], "did you mean 'bias'"), (list("abcd"), "takes x, scale")]
)
def test_an_input_is_not_bound_to_a_parameter_that_it_was_not_meant_for(names, message):
    caller = Caller(lambda x, scale=None, bias=None: x)
    with pytest.raises(kernscope.UsageError, match=message):
        caller(Arguments((), {}, dict.fromkeys(names, torch.ones(1))))


def test_a_step_that_fails_loses_no_other_step():
    inputs = [{"name": "input", "shape": [[4], [10**8, 10**8], [8]], "dtype": "float32"}]
    params = {"dtype": "torch.float64"}
    result = kernscope.op("from torch import sum", inputs, optional_params=params, iterations=2)
    assert [case.kernels[0].time_us is not None for case in result.cases] == [True, False, True]
    assert "use a smaller one" in result.cases[1].kernels[0].reason
