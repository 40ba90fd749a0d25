"""The element rule, the map of errors, and the passage of tensors between processes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernscope.analysis import error_map
from kernscope.judge.child import checker, closeness, outputs
from kernscope.judge.child.exchange import Packed, unpack
from kernscope.model.settings import Settings


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mismatch(actual, expected, **settings):
    scale = closeness.scale_of(expected) if closeness.is_inexact(expected) else 0
    bounds = closeness.tolerance(expected, scale, Settings(**settings))
    checks = closeness.mismatch, closeness.steady_error
    return next(
        filter(None, (check("output", actual, expected, *bounds) for check in checks)), None
    )


def test_another_order_of_summation_passes_and_lower_precision_fails():
    a, b = torch.randn(32, 4096), torch.randn(4096, 32)
    sequential = torch.zeros(32, 32)
    for k in range(4096):
        sequential += a[:, k, None] * b[k]
    assert not mismatch(sequential, a @ b)
    rounded = a.half().float() @ b.half().float()
    assert mismatch(rounded, a @ b)
    assert not mismatch(rounded, a @ b, allow_tf32=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_fused_half_precision_kernel_passes(dtype):
    x, w, b = (
        torch.randn(512, 1024).to(dtype),
        torch.randn(1024).to(dtype),
        torch.randn(1024).to(dtype),
    )

    def layer(x, w, b):
        return torch.nn.functional.gelu((x - x.mean(1, True)) / x.std(1, keepdim=True) * w + b)

    assert not mismatch(layer(x.float(), w.float(), b.float()).to(dtype), layer(x, w, b))


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float16, 1.005), (torch.bfloat16, 1.035)])
def test_in_16_bits_rounding_passes_and_a_steady_error_of_its_size_fails(dtype, factor):
    q, k, v = (torch.randn(16, 128, 64).to(dtype) for _ in range(3))
    fused = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    assert not mismatch((q @ k.mT / 8).softmax(-1) @ v, fused.to(dtype))
    assert mismatch((fused * factor).to(dtype), fused.to(dtype))


def test_tiny_outputs_and_masked_outputs_are_still_checked():
    tiny = torch.rand(4, 100_000).softmax(1)
    assert mismatch(torch.zeros_like(tiny), tiny).wrong == tiny.numel()
    scores = torch.randn(64, 64)
    mask = torch.ones(64, 64).triu(-8).bool()
    assert mismatch((scores + 0.01).masked_fill(mask, -1e9), scores.masked_fill(mask, -1e9))
    assert mismatch(mask * -1e4, scores / 8 + mask * -1e4)


def test_non_finite_values_must_match_in_place():
    expected = torch.tensor([1, torch.nan, -torch.inf, 0.0])
    assert not mismatch(torch.tensor([1, -torch.nan, -torch.inf, -0.0]), expected)
    assert mismatch(torch.tensor([torch.nan, 1, torch.inf, 0]), expected).wrong == 3


def test_integers_are_exact_however_large():
    expected = torch.tensor([2**60, 5])
    assert mismatch(expected + torch.tensor([1, 0]), expected).actual == str(2**60 + 1)
    assert not mismatch(expected + 1, expected, atol=1)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bool,
        torch.uint8,
        torch.uint32,
        torch.float8_e4m3fn,
        torch.float64,
        torch.complex64,
        torch.complex128,
    ],
)
def test_every_dtype_is_compared(dtype):
    expected, actual = torch.ones(20_000), torch.ones(20_000)
    actual[7] = 0
    assert not mismatch(expected.to(dtype), expected.to(dtype))
    assert mismatch(actual.to(dtype), expected.to(dtype)).worst_index == (7,)


@given(st.lists(st.integers(1, 6), max_size=3), st.data())
def test_chunks_change_nothing(shape, data):
    expected = torch.ones(shape)
    places = data.draw(st.lists(st.integers(0, expected.numel() - 1), min_size=1, unique=True))
    actual = expected.clone()
    actual.view(-1)[places] += torch.arange(1.0, len(places) + 1)
    with pytest.MonkeyPatch.context() as patch:
        whole = mismatch(actual, expected)
        patch.setattr(closeness, "_CHUNK", 4)
        assert mismatch(actual, expected) == whole
    assert whole.wrong == len(places)
    assert whole.worst_index == np.unravel_index(places[-1], shape)


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        ([0], "0 of 100"),
        ([0, 1, 2, 50], "0-2, 50 of 100"),
        (range(97, 100), "97-99 (the last 3 of 100)"),
        (range(31, 100, 16), "one in every 16, from 31 to 95 of 100"),
        ([1, 5, 20, 70], "4 of 100, scattered from 1 to 70"),
    ],
)
def test_where_errors_lie(indices, words):
    marks = np.isin(np.arange(100), list(indices))
    assert error_map.describe([marks], marks.sum()) == f"index: {words}"


def test_inputs_keep_their_layout_and_aliasing():
    base = torch.randn(6, 8)
    nest = [
        base.t()[1:],
        {"again": base, "wide": base[0].expand(3, 8)},
        base.to_sparse(),
        torch.empty(0),
        "s",
    ]
    packed = Packed(nest, torch.device("cpu"))
    copy = unpack(packed.blob, packed.storages, torch.device("cpu"))
    torch.testing.assert_close(copy[:4], nest[:4], check_stride=True)
    copy[1]["again"].zero_()
    assert not copy[0].any() and base.any()


def test_outputs_of_any_layout_arrive_by_value():
    base = torch.randn(4, 5)
    nest = (base.t(), {"n": 3, "array": np.arange(6)[::-1]}, base[:, 0].bool(), torch.empty(0, 2))
    flat = outputs.flatten(nest)
    room = torch.zeros(outputs.room_for(flat), dtype=torch.uint8)
    for leaf, (_, tensor) in zip(outputs.write(flat, room), flat, strict=True):
        assert torch.equal(outputs.view(leaf, room, tensor.dtype), tensor)
    assert [leaf.path for leaf, _ in flat][1:3] == ["output[1]['array']", "output[1]['n']"]


def test_rounding_noise_beside_large_values_is_forgiven():
    q, _ = torch.linalg.qr(torch.randn(256, 256))
    assert not mismatch((q.double().T @ q.double()).float(), q.T @ q)


def test_a_tolerance_for_floats_leaves_indices_exact():
    values, indices = torch.ones(3), torch.tensor([1000, 2000])
    expected = checker.Expected(outputs.flatten((values, indices)), [], inputs_changed=False)
    flat = outputs.flatten((values * 1.001, indices + 1))
    room = torch.zeros(outputs.room_for(flat), dtype=torch.uint8)
    found = checker.check(expected, outputs.write(flat, room), room, None, Settings(rtol=0.01))
    assert found.mismatch.output == "output[1]"
