import ast
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import shared
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from kernscope.analysis.costs import (
    RULES,
    category_of_operator,
    cost_of,
    portable_name,
    varies_by_step,
)
from kernscope.analysis.costs.attention import Band
from kernscope.model import dtypes
from kernscope.model.timeline import Arguments
from kernscope.model.work import Requests, Step

BF16, FP8 = "c10::BFloat16", "c10::Float8_e4m3fn"
aten = torch.ops.aten


def recorded(*given, dtype=BF16):
    """A tuple is a tensor's shape, a list is a shape and a type, and a string is a value."""
    dims, types, values = [], [], []
    for each in given:
        shape, kind = each if isinstance(each, list) else (each, dtype)
        scalar = isinstance(each, str)
        dims.append(() if scalar else shape)
        types.append(kind if not scalar else "Scalar" if each else "")
        values.append(each if scalar else "")
    return Arguments(dims=tuple(dims), types=tuple(types), values=tuple(values))


def work(operator, *given, dtype=BF16, step=None, kernels=()):
    cost = cost_of(operator, recorded(*given, dtype=dtype), step, kernels)
    return cost and (cost.flops, cost.bytes)


def frozen(value):
    return tuple(map(frozen, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("name", "size", "spellings"),
    [
        ("bf16", 2, ["c10::BFloat16", "BFloat16", "DT_BF16", "BFP16", "torch.bfloat16"]),
        ("fp32", 4, ["float", "Float", "FLOAT", "FP32"]),
        ("int64", 8, ["long int", "long", "Long", "INT64"]),
        ("uint8", 1, ["unsigned char", "Byte"]),
        ("fp8", 1, [FP8, "Float8_e5m2fnuz"]),
        ("complex64", 8, ["c10::complex<float>", "ComplexFloat"]),
        ("int4", 0.5, ["DT_INT4"]),
        (None, None, ["", "Scalar", "TensorList", "DT_UNDEFINED", "N/A"]),
    ],
)
def test_the_spellings_of_a_type(name, size, spellings):
    assert {(dtypes.canonical(s), dtypes.size_of(s)) for s in spellings} == {(name, size)}


def reference_call(row):
    """The row's call, with the values that the reference gives among its parameters."""
    params = row["params"]
    values = [""] * len(ast.literal_eval(row["input_types"]))
    step = None
    if row["sheet"] == "SDPA_fwd":
        values[4] = params["causal"]
    elif row["sheet"].startswith("CONV"):
        keys = ("stride", "padding", "dilation", "transposed_conv", "output_padding", "groups")
        start = 3 if row["sheet"] == "CONV_fwd" else 4
        values[start : start + 6] = [params[k].replace("(", "[").replace(")", "]") for k in keys]
        values[10:] = ["[True, True, False]"]
    elif "c_sq" in params:
        prefill, decode = (
            Requests(count, *(int(params[f"{stage}_{n}"]) for n in ("sq", "sk", "sqsq", "sqsk")))
            for stage, count in (("c", 9), ("g", 37))
        )
        step = Step(stage="prefilldecode", tokens=None, prefill=prefill, decode=decode)
    dims, types = (frozen(ast.literal_eval(row[key])) for key in ("input_dims", "input_types"))
    return Arguments(dims=dims, types=types, values=tuple(values)), step


def test_every_reference_figure_is_reproduced():
    traces = json.loads(shared("traces/expected.json").read_text())["traces"].values()
    rows = [row for t in traces for row in t.get("tracelens", {}).get("modelled_ops", ())]
    assert len(rows) > 30
    for row in rows:
        cost = cost_of(row["op"], *reference_call(row))
        assert (cost.flops, cost.bytes) == (row["flops"], row["bytes"]), row


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def real_calls():
    half, index = torch.bfloat16, torch.arange(3)
    image, bias = ones(2, 4, 9, 11), ones(6)
    return [
        (aten.mm, ones(3, 5), ones(5, 7)),
        (aten.bmm, ones(2, 3, 5), ones(2, 5, 7)),
        (aten.matmul, ones(4, 1, 3, 5), ones(2, 5, 7)),
        (aten.linear, ones(2, 3, 5), ones(7, 5)),
        (aten.convolution, image, ones(6, 2, 3, 2), None, [2, 1], [1, 0], [1, 2], False, [0, 0], 2),
        (aten.convolution, image, ones(4, 3, 3, 3), None, [2, 2], [1, 1], [1, 1], True, [1, 0], 2),
        (aten.conv1d, ones(2, 4, 9), ones(6, 4, 3), None, [2], [1]),
        (aten.conv3d, ones(1, 2, 5, 6, 7), ones(3, 2, 1, 2, 3)),
        (aten.conv_transpose2d, image, ones(4, 3, 2, 2), None, [2, 3]),
        (
            aten._scaled_dot_product_flash_attention_for_cpu,
            ones(2, 4, 8, 16),
            *[ones(2, 4, 6, 16)] * 2,
        ),
        (aten.add, ones(4, 1, 3, dtype=half), ones(5, 1)),
        (aten.add_, ones(4, 3, dtype=half), ones(3)),
        (aten.mul, ones(4, 3, dtype=torch.int64), 0.5),
        (aten.mul, ones(4, 3, dtype=half), 0.5),
        (aten.mul, ones(4, 3, dtype=half), ones(4, 3, dtype=torch.float16)),
        (aten.mul, ones(4, 3, dtype=half), index),
        (aten.div, index, index + 1),
        (aten.sqrt, index),
        (aten.gt, ones(4, 3), 2),
        (aten.where, ones(4, 1, dtype=torch.bool), ones(4, 3, dtype=half), ones(3, dtype=half)),
        (aten._softmax, ones(4, 6), 1, False),
        (aten.layer_norm, ones(4, 6), [6], bias, bias),
        (aten.sum, image, [0, -1]),
        (aten.sum, image),
        (aten.max, image),
        (aten.max, image, 1),
        (aten.argmax, image, -1),
        (aten.var_mean, image, [2]),
        (aten.linalg_vector_norm, image, 2, [1]),
        (aten.any, image, 0),
        (aten.cumsum, image, 1),
    ]


def test_real_calls_have_pytorchs_flops_and_the_bytes_of_their_tensors(tmp_path):
    calls = real_calls()
    with torch.profiler.profile(record_shapes=True) as profile:
        results = [operator(*given) for operator, *given in calls]
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    outermost, end = [], 0
    for event in sorted((e for e in events if e.get("cat") == "cpu_op"), key=lambda e: e["ts"]):
        if event["ts"] >= end:
            outermost.append(event)
            end = event["ts"] + event["dur"]
    for (operator, *inputs), result, event in zip(calls, results, outermost, strict=True):
        keys = {"dims": "Input Dims", "types": "Input type", "values": "Concrete Inputs"}
        arguments = Arguments(**{field: frozen(event["args"][key]) for field, key in keys.items()})
        cost = cost_of(event["name"], arguments)
        category = category_of_operator(event["name"])
        tensors = tree_leaves([inputs, result[0] if category == "attention" else result])
        assert cost.bytes == sum(t.nbytes for t in tensors if torch.is_tensor(t)), event
        if category in ("gemm", "convolution"):
            with FlopCounterMode(display=False) as counter:
                operator(*inputs)
            assert cost.flops == counter.get_total_flops(), event


# What PyTorch's schemas call the arguments whose place a model depends on.
SCHEMA_NAMES = {
    "q": "query",
    "k": "key",
    "v": "value",
    "causal": "is_causal",
    "starts": "cum_seq_q cu_seqlens_q",
    "max_q": "max_seqlen_q",
    "max_k": "max_seqlen_k",
    "left": "window_size_left",
    "right": "window_size_right",
    "window": "window_size",
    "used": "seqused_k seqlen_k",
    "pages": "block_table",
    "mask_type": "custom_mask_type",
    "bias": "attn_bias attn_mask self",
    "grad": "grad_out grad_out_ grad_output",
    "x": "self input output src source",
    "a": "self input mat1 batch1 mat",
    "b": "other mat2 batch2 vec tensor weight",
    "out": "self",
    "offsets": "offs",
    "extra": "output_padding",
    "wanted": "output_mask",
    "widen": "half_to_float",
    "axes": "dim",
    "axis": "dim",
    "table": "self weight",
    "index": "indices",
}


def test_signatures_agree_with_pytorchs_schemas():
    checked = 0
    for name, rule in RULES.items():
        schemas = torch._C._jit_get_schemas_for_operator(name) if name.startswith("aten::") else []
        if rule.signature and schemas:
            checked += 1
            ours = rule.signature.split()
            if torch.__version__ < "2.13" and ours[-1] in ("out_dtype", "pages"):
                ours.pop()  # an older torch may end before it
            assert any(
                len(schema.arguments) >= len(ours)
                and all(
                    word in ("_", argument.name)
                    or argument.name in SCHEMA_NAMES.get(word, "").split()
                    for word, argument in zip(ours, schema.arguments, strict=False)
                )
                for schema in schemas
            ), name
    assert checked > 80


def test_a_bias_adds_an_addition_to_each_output():
    assert work("aten::addmm", (7,), (3, 5), (5, 7), "1", "1") == (231, 2 * (7 + 15 + 35 + 21))
    assert work("aten::addmm", (7,), (3, 5), (5, 7), "0", "1") == work("aten::mm", (3, 5), (5, 7))


def test_quantised_products_count_each_operand_at_its_own_width():
    a, b, scale = [(16, 32), FP8], [(32, 8), FP8], [(), "float"]
    assert work("aten::_scaled_mm", a, b, scale, scale, "", "", "15") == (8192, 512 + 256 + 256)
    assert work("_C::cutlass_scaled_mm", (16, 8), a, b, scale, scale, "") == (8192, 1024)
    assert work("_C::onednn_mm", (16, 8), (16, 32), "") == (8192, 2 * (512 + 256 + 128))
    packed = recorded((16, 16), (8, 16), (16, 1), dtype="unsigned char")
    cost = cost_of("aiter::gemm_a4w4", packed)
    assert (cost.flops, cost.bytes, cost.spec) == (8192, 256 + 128 + 256, "matrix_fp4")
    assert work("_C::awq_gemm", (16, 32), [(32, 1), "int"], (1, 8)) == (8192, 1024 + 128 + 256)


@pytest.mark.parametrize(
    ("kernel", "spec"),
    [
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn", "matrix_tf32"),
        ("cutlass_80_tensorop_s1688gemm_128x128_16x4_nn_align4", "matrix_tf32"),
        ("cutlass_80_simt_sgemm_128x32_8x5_nn_align1", "vector_fp32"),
        ("Cijk_Ailk_Bljk_S_B_Bias_HA_S_SAV_UserArgs_MT16x16x128_MI16x16x1", "matrix_fp32"),
    ],
)
def test_the_kernel_tells_how_an_fp32_product_ran(kernel, spec):
    arguments = recorded((3, 5), (5, 7), dtype="float")
    assert cost_of("aten::mm", arguments, kernels=[kernel]).spec == spec


def test_grouped_products():
    offsets, flops = [(4,), "int"], 2 * 64 * 8 * 16
    forward = (flops, 2 * (64 * 8 + 4 * 8 * 16 + 64 * 16))
    assert work("aten::_grouped_mm", (64, 8), (4, 8, 16), offsets) == forward
    assert work("aten::_grouped_mm", (8, 64), (64, 16), offsets) == forward
    assert work("aten::_grouped_mm", (4, 16, 8), (4, 8, 16), "") == forward
    assert work("_C::cutlass_moe_mm", (64, 16), (64, 8), (4, 16, 8)) == forward
    assert work("aten::_grouped_mm", (2, 8), (4, 8, 16), offsets) is None


def test_fused_experts_are_modelled_only_if_all_are_on_the_device():
    given = (32, 8), (4, 12, 8), (4, 8, 6), (32, 2), [(32, 2), "int"]
    assert work("aiter::fused_moe_", *given) == (2 * 64 * (96 + 48), 2 * (512 + 384 + 192))
    assert work("aiter::fused_moe_", *given, [(16,), "int"]) is None


def flash(q, kv, causal, left=""):
    rest = ("", "", "0", "0", "0.", causal, "False", "", left, "")
    return work("aten::_flash_attention_forward", q, kv, kv, *rest)


def test_attention_in_either_layout_with_grouped_queries():
    q, kv = (2, 8, 100, 64), (2, 2, 100, 64)
    flops, traffic = 2 * 2 * 8 * 100 * 100 * 128, 2 * 2 * 100 * (8 + 2) * 128
    sdpa = "aten::_scaled_dot_product_flash_attention"
    assert work(sdpa, q, kv, kv, "0.", "False") == (flops, traffic)
    assert flash((2, 100, 8, 64), (2, 100, 2, 64), "True") == (flops / 2, traffic)
    backward = work(f"{sdpa}_backward", q, q, kv, kv, *[""] * 7, "False")
    assert backward == (2.5 * flops, 2 * 2 * 100 * 64 * (3 * 8 + 4 * 2))
    assert work(sdpa, q, kv, kv, "", "") is None


def test_a_causal_decode_sees_every_key_and_a_window_only_its_own():
    q, kv = (1, 1, 1, 8), (1, 1000, 1, 8)
    assert flash(q, kv, "True") == (32 * 999.5, 32 * 1001)
    assert flash(q, kv, "True", left="100") == (32 * 100, 32 * 102)


@given(
    st.integers(1, 30), st.integers(1, 30), st.integers(0, 40), st.integers(0, 40), st.booleans()
)
def test_a_bands_area_is_within_one_key_a_query_of_the_count(queries, keys, left, right, to_end):
    shift = (keys - queries) * to_end
    count = sum(-left <= j - i - shift <= right for i in range(queries) for j in range(keys))
    assert count - queries <= Band(left, right, shift).pairs(queries, keys) <= count


def test_packed_sequences_are_modelled_only_when_their_lengths_are_known():
    def packed(tokens):
        q, starts = (tokens, 4, 8), [(4,), "int"]
        rest = (starts, starts, "10", "10", "0.", "1.", "True", "-1", "-1")
        return work("flash_attn::_flash_attn_varlen_forward", q, q, q, *rest)

    assert packed(30) == flash((3, 10, 4, 8), (3, 10, 4, 8), "True") is not None
    assert packed(29) is None


def test_serving_attention_needs_the_steps_sums():
    def served(kernels=(), **requests):
        q, kv = (16, 8, 4), (16, 2, 4)
        step = Step(stage="prefilldecode", tokens=16, **requests)
        return work("vllm::unified_attention_with_output", q, kv, kv, q, step=step, kernels=kernels)

    assert served(decode=Requests(3, 3, 50)) == (64 * 2 * 50, 16 * (8 * 3 + 2 * 50))
    assert served(prefill=Requests(1, 10, 30)) == (64 * (600 - 100), 16 * (80 + 60))
    assert served(decode=Requests(3, 3)) is None
    assert served(prefill=Requests(2, 10, 30)) is None
    assert served(["fmhaSlidingOrChunkedCausal"], decode=Requests(3, 3, 50)) is None
    assert varies_by_step("vllm::unified_attention_with_output")
    assert not varies_by_step("aten::mm")


def test_equal_uncached_prefills_need_no_step():
    def prefill(longest_keys):
        cache, starts = (9999, 4, 8), [(4,), "int"]
        rest = (starts, starts, starts, "10", longest_keys, *[""] * 4, "True", "-1")
        return work("aiter::mha_batch_prefill", (30, 4, 8), cache, cache, *rest)

    assert prefill("10") == flash((3, 10, 4, 8), (3, 10, 4, 8), "True") is not None
    assert prefill("20") is None


def test_a_convolutions_gradients_each_cost_a_forward_pass():
    x, weight, y = (2, 4, 8, 8), (6, 4, 3, 3), (2, 6, 4, 4)
    flops, traffic = work("aten::cudnn_convolution", x, weight, "[1, 1]", "[2, 2]", "[1, 1]")
    assert flops == 2 * 192 * 36

    def backward(mask, kernels=()):
        rest = (*[""] * 4, "False" if mask else "", "", "", mask)
        return work("aten::convolution_backward", y, x, weight, *rest, kernels=kernels)

    assert backward("[False, True, False]") == (flops, traffic)
    assert backward("[True, True, True]") == (2 * flops, 2 * traffic)
    assert backward("", ["xmma_dgrad", "xmma_wgrad"]) == (2 * flops, 2 * traffic)
    assert backward("") is None
    assert work("aten::cudnn_convolution", x, weight, "", "", "") is None


@pytest.mark.parametrize(
    ("operator", "given", "traffic"),
    [
        ("_C::fused_add_rms_norm", [(4, 8), (4, 8), (8,), "1e-5"], 4 * 64 + 16),
        ("aiter::add_rmsnorm", [*[(4, 8)] * 4, (8,), "1e-5"], 4 * 64 + 16),
        ("aten::cudnn_batch_norm_backward", [(4, 8), (4, 8), (8,)], 3 * 64 + 16),
        ("_C::silu_and_mul", [(4, 8), (4, 16)], 3 * 64),
        ("_C::static_scaled_fp8_quant", [[(4, 8), FP8], (4, 8)], 32 + 64),
        ("_C::rotary_embedding", [[(4,), "long"], (4, 16), (4, 8), "8", (999, 4)], 32 + 4 * 48),
        ("aten::mul", [(4, 8), [(), "double"], [(0,), "float"]], 64 + 128),
        ("aten::fill_", [(4, 8), "0"], 64),
        ("aten::copy_", [[(4, 8), "float"], (8,), "False"], 128 + 16),
        ("aten::embedding", [(99999, 8), [(4,), "long"]], 2 * 64 + 32),
        ("aten::index_select", [(8, 99999), "1", [(4,), "long"]], 2 * 64 + 32),
        ("aten::gather", [(8, 99999), "1", [(8, 4), "long"]], 2 * 64 + 256),
        ("sglang::store_cache", [(4, 8), (4, 8), (999, 8), (999, 8), [(2,), "long"]], 128 + 16),
    ],
)
def test_only_what_must_move_is_counted(operator, given, traffic):
    assert work(operator, *given)[1] == traffic


def test_an_expanded_input_is_read_once():
    arguments = Arguments(dims=((4, 8),) * 2, types=(BF16,) * 2, strides=((8, 1), (0, 1)))
    assert cost_of("aten::mul", arguments).bytes == 64 + 16 + 64


def test_a_lists_type_comes_from_its_kernel():
    shapes = [((4, 8), (2, 8)), "TensorList"]
    cat = "void at::native::CatArrayBatchedCopy<at::native::(anonymous namespace)::OpaqueType<2u>, "
    each = "multi_tensor_apply_kernel<TensorListMetadata<2>, BinaryOpListAlphaFunctor<float, 2, 2"
    assert work("aten::cat", shapes, "0", kernels=[cat]) == (0, 2 * 2 * 48)
    assert work("aten::_foreach_add_", shapes, shapes, "1", kernels=[each]) == (48, 3 * 4 * 48)
    assert work("aten::cat", shapes, "0") is None


@pytest.mark.parametrize(
    ("operator", "given", "kernel"),
    [
        ("aten::copy_", [(4, 8), (4, 8)], "Memcpy HtoD (Pinned -> Device)"),
        ("aten::mm", [(4, 8), (8, 8)], "Memset (Device)"),
        (
            "aten::scaled_dot_product_attention",
            [*[(1, 2, 4, 8)] * 3, "", "0.", "True"],
            "triu_tril",
        ),
    ],
)
def test_device_work_that_is_not_the_modelled_work_has_no_cost(operator, given, kernel):
    assert work(operator, *given) is not None
    assert work(operator, *given, kernels=[kernel]) is None


def on_ascend(operator, inputs, outputs, layout="ND"):
    given, made = recorded(*inputs, dtype="DT_BF16"), recorded(*outputs, dtype="DT_BF16")
    arguments = Arguments(
        dims=given.dims,
        types=given.types,
        layouts=(layout,) * len(inputs),
        output_dims=made.dims,
        output_types=made.types,
    )
    cost = cost_of(operator, arguments)
    return cost and (cost.flops, cost.bytes)


def test_ascends_products_take_m_and_n_from_the_output():
    flops, _ = on_ascend("MatMulV3", [(4096, 1024), (4096, 1024)], [(4096, 4096)])
    assert round(flops / 170.4e6, 1) == 201.6
    assert on_ascend("MatMulV2", [(5, 3), (5, 7)], [(3, 7)]) == work("aten::mm", (3, 5), (5, 7))
    assert on_ascend("MatMulV2", [(6, 3), (5, 7)], [(3, 7)]) is None
    assert on_ascend("GroupedMatmul", [(64, 8), (4, 16, 8)], [(64, 16)])[0] == 2 * 64 * 8 * 16
    conv = on_ascend("Conv2D", [(2, 1, 8, 8, 16), (9, 2, 16, 16)], [(2, 2, 6, 6, 16)], "NC1HWC0")
    assert conv == work("aten::conv2d", (2, 16, 8, 8), (32, 16, 3, 3), "", "[1]", "[0]", "[1]")


def test_ascends_attention_is_modelled_when_its_mask_is_known():
    q, kv, statistics = (4096, 1, 2048), (4096, 1, 1024), [(1, 16, 4096, 8), "FLOAT"]

    def score(*mask):
        return on_ascend("FlashAttentionScore", [q, kv, kv, *mask], [statistics, statistics, q])

    same = (1, 4096, 16, 128), (1, 4096, 8, 128)
    assert score() == flash(*same, "False") is not None
    assert score([(2048, 2048), "BOOL"]) == flash(*same, "True")
    assert score([(4096, 4096), "BOOL"]) is None


def test_ascends_other_operators_move_their_inputs_and_outputs():
    assert on_ascend("SwiGlu", [(4, 16)], [(4, 8)])[1] == 192
    assert on_ascend("ZerosLike", [(4, 8)], [(4, 8)])[1] == 64
    assert on_ascend("Slice", [(999, 8)], [(4, 8)])[1] == 128
    assert on_ascend("ForeachMulScalar", [(4, 8), (8,), ()], [(32,), (8,)]) == (40, 160)
    assert on_ascend("Add", [(4, 8), (4, 8)], []) is None


SIZES = st.sampled_from([0, 1, 1, 2, 2, 4, 8, -1, 10**400, None, "8", 1.5])
SHAPES = st.lists(st.sampled_from([1, 2, 8]), max_size=4).map(tuple)
DIMS = st.lists(
    SHAPES | SHAPES | st.lists(SIZES | SHAPES, max_size=3).map(tuple) | SIZES, max_size=16
)
TYPES = st.lists(
    st.sampled_from([BF16, "float", "int", "TensorList", "Scalar", "", None]), max_size=16
)
VALUES = st.lists(
    st.sampled_from(["", "True", "0", "-9", "[1, 0]", "[]", "9" * 400, None]), max_size=16
)


@settings(max_examples=100)
@given(DIMS, TYPES, VALUES, DIMS, st.lists(st.none() | st.integers(-1, 9), min_size=4, max_size=4))
def test_no_arguments_raise_or_give_a_senseless_cost(dims, types, values, others, sums):
    arguments = Arguments(
        dims=tuple(dims),
        types=tuple(types),
        values=tuple(values),
        strides=tuple(others),
        output_dims=tuple(others[: len(types)]),
        output_types=tuple(types[: len(others)]),
    )
    step = Step(stage="decode_only", tokens=None, decode=Requests(2, *sums))
    for operator in RULES:
        cost = cost_of(operator, arguments, step, ["BinaryFunctor<float, 2>"])
        assert cost is None or (cost.flops >= 0 and cost.bytes > 0)


def test_without_shapes_nothing_has_a_cost():
    assert not any(cost_of(operator, Arguments()) for operator in RULES)


@pytest.mark.parametrize(
    ("operator", "category"),
    [
        ("aten::addmm", "gemm"),
        ("aten::linalg_vector_norm", "reduction"),
        ("vllm::moe_forward", "moe_gemm"),
        ("_moe_C::topk_softmax", "router"),
        ("c10d::_allgather_base_", "communication"),
        ("hcom_reduceScatter_", "communication"),
        ("triton_poi_fused_addmm_gelu_0", "elementwise"),
        ("_C::paged_attention_v2", "attention"),
        ("aten::index_put_", "indexing"),
        ("fbgemm::permute_2D_sparse_data", "unknown"),
    ],
)
def test_an_operator_has_a_category_with_or_without_a_model(operator, category):
    assert category_of_operator(operator) == category


def test_back_ends_share_a_name_and_passes_do_not():
    groups = [
        "aten::convolution aten::cudnn_convolution aten::miopen_convolution Conv2D",
        "aten::convolution_backward aten::cudnn_convolution_backward_input Conv2DBackpropFilter",
        "aten::scaled_dot_product_attention aten::_flash_attention_forward FlashAttentionScore",
        "aten::scaled_dot_product_attention_backward aten::_cudnn_attention_backward",
        "aten::batch_norm aten::cudnn_batch_norm aten::native_batch_norm",
        "aten::mm MatMulV2 MatMulV3",
        "my::own",
    ]
    for names in map(str.split, groups):
        assert {portable_name(name) for name in names} == {names[0]}
