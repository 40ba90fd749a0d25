"""From a recorded call to a problem, in this process."""

import ast
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from extracting import module_of, operator
from hypothesis import given, settings
from hypothesis import strategies as st

from kernscope.formats import problem_files
from kernscope.judge.child.rebuild import main
from kernscope.model.sketch import Recorded, Unbuildable
from kernscope.model.timeline import Arguments

FIELDS = {
    "dims": "Input Dims",
    "types": "Input type",
    "strides": "Input Strides",
    "values": "Concrete Inputs",
}
BF16, LONG = "c10::BFloat16", "long int"


def sketch_of(event, without=(), **more):
    fields = {own: event["args"][theirs] for own, theirs in FIELDS.items() if own not in without}
    return main.sketch(Recorded(name=event["name"], arguments=Arguments(**fields), **more))


def problem_of(event, **more):
    return module_of(problem_files.problem(sketch_of(event, **more)))


def profiled(function, name):
    with torch.profiler.profile(record_shapes=True) as profiler:
        function()
    profiler.export_chrome_trace("trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    return min((each for each in events if each["name"] == name), key=lambda each: each["ts"])


def rand(*shape):
    return torch.randn(shape, requires_grad=True)


def labels(count, *shape):
    return torch.randint(count, shape)


def backward(result):
    result.backward(torch.randn_like(result))


X = torch.randn(6, 8)
CALLS = {
    "addmm": lambda: torch.addmm(X[0, :6], X, X.t(), beta=0.25, alpha=-3),
    "mul": lambda: X[:, ::2] * X[0, :4].expand(6, 4),
    "add": lambda: torch.add(X.flatten().unfold(0, 8, 3), X[0].half(), alpha=2),
    "mm": lambda: torch.mm(X, X.t(), out=torch.empty(6, 6)),
    "sum": lambda: X.sum((0, -1), keepdim=True, dtype=torch.float64),
    "var": lambda: X.var(1, correction=2),
    "clamp": lambda: X.clamp(max=float("inf")),
    "masked_fill_": lambda: X.clone().masked_fill_(X > 0, -1e9),
    "cat": lambda: torch.cat([X, X[:, :3]], -1),
    "_foreach_addcdiv_": lambda: torch._foreach_addcdiv_([X.clone()], [X], [X], [0.5]),
    "clone": lambda: torch.randn(2, 3, 4, 5).clone(memory_format=torch.channels_last),
    "_to_copy": lambda: X.to(torch.float8_e5m2),
    "copy_": lambda: X.clone().copy_(X.to(torch.float8_e4m3fn)),
    "embedding": lambda: F.embedding(labels(3, 50, 4), X[:3]),
    "_embedding_bag": lambda: F.embedding_bag(labels(6, 5, 4), rand(6, 8)),
    "gather": lambda: X[:2].gather(0, labels(2, 40, 1).expand(40, 8)),
    "scatter_": lambda: X.clone().scatter_(1, X.argsort(1)[:, :3], X),
    "index_add_": lambda: X.clone().index_add_(1, labels(8, 8), X),
    "topk": lambda: X.topk(3, 0, largest=False),
    "linalg_cholesky_ex": lambda: torch.linalg.cholesky(X @ X.t()),
    "upsample_nearest2d": lambda: F.interpolate(X[None, None], scale_factor=1.5),
    "nll_loss_backward": lambda: F.nll_loss(rand(50, 3), labels(3, 50)).backward(),
    "binary_cross_entropy": lambda: F.binary_cross_entropy(X.sigmoid(), X.sigmoid()),
    "convolution_backward": lambda: backward(
        F.conv2d(rand(2, 4, 9, 9), rand(6, 2, 3, 3), groups=2)
    ),
    "max_pool2d_with_indices_backward": lambda: backward(F.max_pool2d(rand(2, 3, 9, 9), 3, 2)),
    "native_group_norm_backward": lambda: backward(F.group_norm(rand(2, 6, 5), 3)),
    "_log_softmax_backward_data": lambda: backward(rand(6, 8).log_softmax(0)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_problem_is_recorded_just_as_the_call_that_it_came_from(name):
    event = profiled(CALLS[name], f"aten::{name}")
    problem = problem_of(event)
    inputs, results = problem.get_inputs(), []
    again = profiled(lambda: results.append(problem.Model()(*inputs)), f"aten::{name}")
    assert [again["args"][f] for f in FIELDS.values()] == [
        event["args"][f] for f in FIELDS.values()
    ]
    assert all(each.float().isfinite().all() for each in torch.utils._pytree.tree_leaves(results)
               if each is not None)  # fmt: skip


@pytest.mark.parametrize(
    ("name", "forward"),
    [
        ("native_layer_norm_backward", lambda x: F.layer_norm(x, (4, 5))),
        ("native_batch_norm_backward", lambda x: F.batch_norm(x, None, None, training=True)),
        ("native_group_norm_backward", lambda x: F.group_norm(x, 3)),
        ("max_pool2d_with_indices_backward", lambda x: F.max_pool2d(x, 2, 1)),
    ],
)
def test_what_a_backward_pass_saved_agrees_with_its_input(name, forward):
    problem = problem_of(profiled(lambda: backward(forward(rand(2, 6, 4, 5))), f"aten::{name}"))
    gradient, x, *saved = problem.get_inputs()
    found = problem.Model()(gradient, x, *saved)
    wanted = torch.autograd.grad(forward(x.requires_grad_()), x, gradient)[0]
    torch.testing.assert_close(found[0] if "norm" in name else found, wanted, atol=1e-4, rtol=1e-4)
    assert problem.input_domain["input"] == "own"


FLOATS, WHOLE = ("float", [64, 64]), (LONG, [64, 64])


@pytest.mark.parametrize(
    ("name", "arguments", "wrong"),
    [
        ("clamp", [FLOATS, "-10000.", "10000."], lambda x: x),
        ("clamp", [(BF16, [64, 64]), "-3.3895313892515355e+38", None], lambda x: x),
        ("hardtanh", [FLOATS, "0", "6"], torch.relu),
        ("gt", [FLOATS, "50"], lambda x: x > 100),
        ("ne", [FLOATS, "0.5"], lambda x: x == x),
        ("eq", [FLOATS, FLOATS], lambda x, _: x != x),
        ("nan_to_num", [FLOATS, None, None, None], lambda x: x.where(x == x, 0)),
        ("nansum", [FLOATS, "[1]", "False", None], lambda x: x.sum(1)),
        ("abs", [("signed char", [64, 64])], lambda x: x),
        ("clamp", [WHOLE, None, "100000"], lambda x: x),
        ("remainder", [WHOLE, "1000"], lambda x: x.fmod(1000)),
        ("bitwise_and", [("unsigned char", [64, 64]), "15"], lambda x: x),
        ("add", [WHOLE, WHOLE, "1"], lambda x, y: (x.half() + y).long()),
        ("logical_not", [WHOLE], lambda x: x != x),
    ],
)
def test_the_values_reach_every_branch_of_the_operator(name, arguments, wrong):
    problem = problem_of(operator(f"aten::{name}", *arguments))
    inputs = problem.get_inputs()
    assert not torch.equal(problem.Model()(*inputs), wrong(*inputs))


@pytest.mark.parametrize(
    "call",
    [
        lambda: X.to_sparse().relu(),
        lambda: X.to_mkldnn().relu(),
        lambda: torch.quantize_per_tensor(X, 0.1, 0, torch.qint8).relu(),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_sparse_or_quantized_tensor_is_not_taken_for_a_plain_one(call):
    with pytest.raises(Unbuildable, match="sparse, quantized"):
        sketch_of(profiled(call, "aten::relu"))


def test_a_scatter_has_no_two_values_for_one_place():
    _, index, _ = problem_of(profiled(CALLS["scatter_"], "aten::scatter_")).get_inputs()
    assert all(len(set(row)) == 3 for row in index.tolist())


@pytest.mark.parametrize(
    ("name", "bias", "rest", "wanted"),
    [
        ("miopen_convolution", [None], ["False"] * 2, F.conv2d),
        ("cudnn_convolution", [], ["False"] * 3, F.conv2d),
        ("mkldnn_convolution", [None], [], F.conv2d),
    ],
)
def test_a_vendors_convolution_keeps_its_padding_and_stride_apart(name, bias, rest, wanted):
    tensors = ("float", [2, 4, 11, 12]), ("float", [6, 2, 3, 3])
    event = operator(f"aten::{name}", *tensors, *bias, "[1, 0]", "[2, 3]", "[1, 2]", "2", *rest)
    assert sketch_of(event).stand_in == "aten::convolution"
    problem = problem_of(event)
    x, weight = problem.get_inputs()
    expected = wanted(x, weight, padding=(1, 0), stride=(2, 3), dilation=(1, 2), groups=2)
    torch.testing.assert_close(problem.Model()(x, weight), expected)


@pytest.mark.parametrize("queries", [1, 3, 7])
def test_flash_attention_has_its_heads_last_and_its_mask_at_the_lower_right(queries):
    q, kv = ("float", [2, queries, 4, 8]), ("float", [2, 7, 2, 8])
    scalars = str(queries), "7", "0.1", "True", "False", "0.3"
    event = operator("aten::_flash_attention_forward", q, kv, kv, None, None, *scalars, *[None] * 4)
    assert "no dropout" in sketch_of(event).assumptions[0]
    problem = problem_of(event)
    query, key, value = problem.get_inputs()
    wide_key, wide_value = (each.repeat_interleave(2, 2) for each in (key, value))
    scores = torch.einsum("bqhd,bkhd->bhqk", query, wide_key) * 0.3
    hidden = torch.arange(7) > torch.arange(queries)[:, None] + 7 - queries
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
    wanted = torch.einsum("bhqk,bkhd->bqhd", weights, wide_value)
    torch.testing.assert_close(problem.Model()(query, key, value), wanted)


def test_the_stand_in_for_attentions_backward_pass_gives_its_gradients():
    def attend(*tensors):
        return F.scaled_dot_product_attention(*tensors, is_causal=True, scale=0.4)

    name = "aten::_scaled_dot_product_flash_attention_for_cpu_backward"
    problem = problem_of(profiled(lambda: backward(attend(*[rand(1, 2, 5, 8)] * 3)), name))
    gradient, *tensors = problem.get_inputs()
    with torch.no_grad():
        found = problem.Model()(gradient, *tensors)
    tensors = [each.requires_grad_() for each in tensors]
    torch.testing.assert_close(found, torch.autograd.grad(attend(*tensors), tensors, gradient))


def test_a_cpu_multiplies_an_accelerators_large_matrices_in_float32():
    event = operator("aten::mm", (BF16, [512, 1024]), (BF16, [1024, 1024], [1, 1024]))
    assert "is_cpu" not in problem_files.problem(sketch_of(event))
    problem = problem_of(event, accelerated=True)
    a, b = problem.get_inputs()
    assert torch.equal(problem.Model()(a, b), (a.float() @ b.float()).bfloat16())
    assert problem.Model()(a.to("meta"), b.to("meta")).dtype == torch.bfloat16


def test_a_dropout_passes_with_any_fair_mask_and_with_no_other():
    problem = problem_of(operator("aten::native_dropout", ("float", [64, 64]), "0.25", "True"))
    inputs = problem.get_inputs()
    problem.compare_outputs(problem.Model()(*inputs), None, inputs)
    kept = torch.rand(64, 64) < 0.75
    for wrong in ((inputs[0] * kept, kept), (inputs[0] / 0.75, torch.ones_like(kept))):
        with pytest.raises(AssertionError):
            problem.compare_outputs(wrong, None, inputs)


@pytest.mark.parametrize(
    ("event", "without", "said"),
    [
        (operator("aten::mul", ("float", [4]), ("double", [])), (), "other=0.5"),
        (operator("aten::gelu", ("float", [4]), None), (), "approximate='none'"),
        (operator("aten::cat", ("TensorList", [[2], [3]]), "0"), (), "lists are float32"),
        (operator("aten::relu", ("float", [4, 2], [1, 4])), ("strides",), "no strides"),
        (operator("aten::_softmax", ("float", [4, 2]), "0", "False"), ("values",), "dim=-1"),
        (operator("aten::embedding", ("float", [5, 2]), (LONG, [9])), (), "from 0 to 4"),
    ],
)
def test_what_was_not_recorded_is_said_to_be_assumed(event, without, said):
    assert said in "; ".join(sketch_of(event, without).assumptions)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (operator("aten::index", ("float", [4]), None), "tensors in its list `indices`"),
        (operator("aten::einsum", None, ("TensorList", [[2]]), None), "value of its `equation`"),
        (operator("aten::normal_", ("float", [4]), "0.", "1.", None), "random"),
        (operator("aten::fill_", ("float", [4]), "1"), "no tensor's values"),
        (operator("aten::t", ("float", [4, 2])), "only makes a view"),
        (operator("aten::mm", ("float", [4, 2]), ("float", [3, 2])), "does not run"),
        (operator("aten::mm", ("float", [4, 2]), "1"), "fit no overload"),
        (operator("aten::neg", ("float", [4]), ("float", [9])), "another shape"),
        (operator("aten::relu", ("float", [-4])), "damaged"),
        (operator("aten::long_gone", ("float", [4])), "no such operator"),
        (operator("json::dumps", ("float", [4])), "not registered"),
        (operator("aten::repeat_interleave", (LONG, [4]), None), "valid values"),
    ],
)
def test_what_cannot_be_rebuilt_has_its_reason(event, reason):
    with pytest.raises(Unbuildable, match=reason):
        sketch_of(event)


def test_an_accelerators_custom_operator_is_not_run_on_the_cpu():
    calls = []
    with torch.library._scoped_library("depot", "DEF") as library:
        library.define("lookup(Tensor(a!) self, Tensor torch, int lambda_) -> ()")
        library.impl("lookup", lambda *given: calls.append(given), "CPU")
        main.load([])
        event = operator("depot::lookup", ("float", [4]), (LONG, [2]), "3")
        sketch = sketch_of(event, accelerated=True)
        assert not calls and "not tried" in sketch.notes[0] and "live run" in sketch.assumptions[0]
        problem = module_of(problem_files.problem(sketch))
        inputs = problem.get_inputs()
        assert problem.Model()(*inputs) is inputs[0] and calls[0][2] == 3


def test_an_ascend_product_is_transposed_as_its_output_shows():
    arguments = Arguments(
        operator="MatMulV2",
        dims=((4, 6), (5, 6), (5,)),
        types=("DT_BF16",) * 3,
        layouts=("ND",) * 3,
        output_dims=((4, 5),),
        output_types=("DT_BF16",),
    )
    sketch = main.sketch(Recorded(name="MatMulV2", arguments=arguments, accelerated=True))
    problem = module_of(problem_files.problem(sketch))
    x, weight, bias = problem.get_inputs()
    assert sketch.stand_in and torch.equal(problem.Model()(x, weight, bias), x @ weight.t() + bias)


MARK = "zq"
VALID = [
    operator("aten::add", ("float", [4, 2]), ("float", [2]), "2"),
    operator("aten::sum", (BF16, [4, 2]), "[0]", "True", "6"),
    operator("aten::gelu", ("c10::Half", [4]), None),
    operator("aten::div", ("float", [4]), ("float", [4]), None),
    operator("aten::cat", ("TensorList", [[2], [3]]), "0"),
    operator("aten::copy_", ("float", [4]), ("c10::Float8_e4m3fn", [4]), "False"),
]
PIECES = [MARK, f"{MARK}()", '"""', "'", "\n", "#", ")", "]", ",", ";", "::", ".", " ", "1", "\\"]
HOSTILE = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=4).map("".join)


@settings(max_examples=400)
@given(st.sampled_from(VALID), st.data(), HOSTILE, st.booleans())
def test_no_text_of_a_trace_reaches_a_file(valid, data, noise, before):
    def spoilt(text):
        added = data.draw(st.sampled_from([f"{noise}{MARK}", f"{MARK}{noise}", f"{MARK}::"]))
        return added + text if before else text + added

    event, more = json.loads(json.dumps(valid)), {}
    where = data.draw(st.sampled_from(["name", "list_type", "Input type", "Concrete Inputs"]))
    if where == "name":
        event["name"] = spoilt(event["name"])
    elif where == "list_type":
        more["list_type"] = spoilt("float")
    else:
        place = data.draw(st.integers(0, len(event["args"][where]) - 1))
        event["args"][where][place] = spoilt(event["args"][where][place])
    try:
        sketch = sketch_of(event, **more)
    except Unbuildable:
        return
    for text in (problem_files.problem(sketch), problem_files.candidate(sketch)):
        assert MARK not in text and text.isascii()
        imports = [
            n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom)
        ]
        assert list(map(ast.unparse, imports)) == ["import torch"]
    assert MARK not in " ".join([sketch.operator, *sketch.assumptions, *sketch.notes])


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 12)), max_size=4), st.booleans())
def test_any_layout_is_made_as_it_was_recorded(axes, integers):
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    event = operator("aten::neg", (LONG if integers else "float", shape, strides))
    (made,) = problem_of(event).get_inputs()
    assert (list(made.shape), list(made.stride())) == (shape, strides)


@given(st.floats() | st.integers(-(2**53), 2**53))
def test_any_scalar_keeps_its_value(number):
    text = f"{number:.17g}" + "." * (isinstance(number, float) and f"{number:.17g}".isdigit())
    problem = problem_of(operator("aten::clamp_min", ("double", [3]), text))
    (x,) = problem.get_inputs()
    torch.testing.assert_close(
        problem.Model()(x), x.clamp_min(number), equal_nan=True, rtol=0, atol=0
    )
