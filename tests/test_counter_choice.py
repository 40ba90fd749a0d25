"""Choosing kernels and dispatches."""

from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from workloads import workload

from kernscope.analysis.counters.choice import chosen_rows, dispatch_ranges, matching
from kernscope.analysis.kernel_names import short_name
from kernscope.model.errors import UsageError

NAMES = ["gemm", "gemm_tail", "void add<4>(float*)", "copy[2", "axb", "a.b"]


def test_a_kernel_is_found_by_the_name_that_a_report_prints():
    long = "Cijk_Ailk_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x224x64_MI16x16x1_SN_LDSB1_AFC1"
    assert short_name(long) not in long and matching(["gemm", long], short_name(long)) == [1]


@st.composite
def ranges(draw):
    """A range in one of its spellings, with its first and last."""
    a, b = sorted([draw(st.integers(0, 15)), draw(st.integers(0, 15))])
    closed = [(a, (a, a)), (f" {a} ", (a, a)), (f"{a}:{b}", (a, b)), (f"{a}-{b}", (a, b))]
    endless = [(f"{a}:", (a, inf)), (f">{a}", (a + 1, inf)), (f"> {a}", (a + 1, inf))]
    return draw(st.sampled_from(closed + endless))


@given(st.lists(ranges(), min_size=1, max_size=4))
def test_ranges_are_read_apart_or_between_commas(written):
    texts, expected = map(list, zip(*written, strict=True))
    assert dispatch_ranges(texts) == dispatch_ranges([",".join(map(str, texts))]) == expected


@pytest.mark.parametrize("text", ["", "7:2", ":3", "-1", "1:2:3", "1.5", ">", ">2:3", "1 2", "²"])
def test_a_bad_range_is_named_even_after_a_good_one(text):
    with pytest.raises(UsageError) as raised:
        dispatch_ranges([f"1,{text}"])
    assert str(raised.value).startswith(f"--dispatch: cannot read '{text}'")


@given(st.text("0129:->, .x²\n", max_size=8))
def test_any_text_gives_a_range_for_each_part_or_a_usage_error(text):
    try:
        found = dispatch_ranges([text])
    except UsageError as error:
        assert any(f"'{part.strip()}'" in str(error) for part in text.split(","))
    else:
        assert len(found) == text.count(",") + 1
        assert all(0 <= first <= last for first, last in found)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gemm", [0]),
        ("gem", [0, 1]),
        ("a.b", [5]),
        ("^a.b", [4, 5]),
        ("tail$|^copy", [1, 3]),
        ("add<4>(float*)", [2]),
        ("y[2", [3]),
        ("GEMM", []),
    ],
)
def test_a_kernel_is_found_by_its_name_or_else_by_a_part_or_a_pattern(text, expected):
    assert matching(NAMES, text) == expected


def test_a_broken_pattern_that_is_in_no_name_is_an_error():
    with pytest.raises(UsageError, match=r"'gemm\(' is no regular expression"):
        matching(NAMES, "gemm(")


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 9)), min_size=1, max_size=8),
    st.lists(st.sampled_from(["a", "b", "z", 0, 1, 7]), max_size=2),
    st.lists(ranges(), max_size=2),
)
def test_a_row_is_chosen_by_any_of_the_kernels_and_any_of_the_ranges(launches, kernels, written):
    made = structs.replace(workload(launches), dispatch=2 * np.arange(len(launches)))
    order = sorted(made.names, key=lambda name: -sum(us for n, us in launches if n == name))
    expected = [
        (not kernels or name in kernels or order.index(name) in kernels)
        and (not written or any(first <= 2 * at <= last for _, (first, last) in written))
        for at, (name, _) in enumerate(launches)
    ]
    assert chosen_rows(made, kernels, [text for text, _ in written]).tolist() == expected
