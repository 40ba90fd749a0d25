"""The element rule, the map of errors, and the passage of tensors between processes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernscope.analysis import error_map
from kernscope.judge.child import closeness, outputs
from kernscope.judge.child.exchange import Packed, copy_masked, unpack


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mismatch(actual, expected, atol=0):
    rtol = 1e-4 * closeness.is_inexact(expected)
    atol += rtol and rtol * closeness.scale_of(expected)
    return closeness.mismatch("output", actual, closeness.Bound(expected, atol, rtol))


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
        patch.setitem(closeness._CHUNKS, True, 4)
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


@given(st.integers(1, 2**63 - 1))
def test_inputs_are_unreadable_until_their_key_is_given(key):
    plain = torch.randint(256, (64,), dtype=torch.uint8)
    masked, again = torch.empty_like(plain), torch.empty_like(plain)
    copy_masked(masked, plain, key)
    copy_masked(again, masked, key)
    assert torch.equal(again, plain) and not torch.equal(masked, plain)


def test_the_map_shows_a_wrong_last_tile_and_a_lone_element():
    expected = torch.ones(2, 1, 64, 640)
    actual = expected.clone()
    actual[..., 625:] = 0
    actual[1, 0, 0, 0] = 0
    drawn = mismatch(actual, expected).map
    assert drawn.shape == (2, 1, 64, 640)
    assert drawn.cells == tuple(("0" if row == 16 else ".") + "." * 61 + "5#" for row in range(32))


@given(st.lists(st.integers(1, 90), max_size=3), st.integers(0, 2**31))
def test_a_cell_of_the_map_is_marked_just_where_its_elements_are_wrong(shape, seed):
    marks = np.random.default_rng(seed).random(shape) < (0.002, 0.5, 1)[seed % 3]
    found = mismatch(torch.tensor(marks * 1), torch.zeros(shape, dtype=torch.int64))
    assert bool(found) == marks.any()
    if found:
        grid = error_map.Grid.of(tuple(shape))
        flat = np.reshape(marks, (grid.rows, grid.columns))
        bands = np.split(flat, error_map.edges(grid.rows, grid.down)[1:-1])
        for band, line in zip(bands, found.map.cells, strict=True):
            cells = np.split(band, error_map.edges(grid.columns, grid.across)[1:-1], axis=1)
            assert [(c.any(), c.all()) for c in cells] == [(m != ".", m == "#") for m in line]
