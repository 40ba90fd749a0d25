import mmap
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernscope
from kernscope.judge.child import placement

CPU = torch.device("cpu")


@given(st.integers(0, 5 * mmap.PAGESIZE))
def test_moved_weights_keep_their_values_and_addresses(size):
    weight = torch.arange(size, dtype=torch.int16) + 1
    address, values = weight.data_ptr(), weight.clone()
    assert placement.shift(CPU, [weight, weight[size // 2 :]]).whole
    assert weight.data_ptr() == address
    assert torch.equal(weight, values)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_weights_in_a_read_only_file_are_left_alone():
    Path("weights").write_bytes(b"\7" * 2**16)
    with Path("weights").open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    weight = torch.frombuffer(memory, dtype=torch.uint8)
    assert not placement.shift(CPU, [weight]).whole
    assert weight.unique().tolist() == [7]


@pytest.mark.parametrize(("warmup", "varied"), [(None, True), (0, False)])
def test_tensors_are_moved_only_where_an_untimed_call_pays_for_it(warmup, varied):
    result = kernscope.compare(
        torch.neg, torch.negative, inputs=[torch.ones(9)], warmup=warmup, iterations=2
    )
    assert [kernel.timing.addresses_varied for kernel in result.kernels] == [varied] * 2
