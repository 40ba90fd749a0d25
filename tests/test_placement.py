"""Moving tensors between rounds must change nothing that a kernel can see."""

import mmap
import resource
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DOUBLING, write

import kernscope
from kernscope.judge.child import placement, weights


@given(st.integers(0, 100_000))
def test_moved_tensors_keep_their_values_and_addresses(size):
    before, tensor, after = (torch.arange(size, dtype=torch.int32) + 1 for _ in range(3))
    address = tensor.data_ptr()
    assert placement.renew_pages([tensor, tensor[size // 2 :]])
    assert tensor.data_ptr() == address
    assert torch.equal(tensor, before) and torch.equal(tensor, after)


def test_the_pages_are_new_and_cost_the_next_call_no_faults():
    def faults(action):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        action()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    tensor = torch.ones(2**18)
    assert faults(lambda: placement.renew_pages([tensor])) >= 16
    assert faults(lambda: tensor.fill_(2)) < 32


def test_another_thread_never_sees_the_move():
    tensor, sums, done = torch.ones(2**20), set(), threading.Event()

    def read():
        while not done.is_set():
            sums.add(tensor.sum().item())

    thread = threading.Thread(target=read)
    thread.start()
    try:
        assert all(placement.renew_pages([tensor]) for _ in range(100))
    finally:
        done.set()
        thread.join()
    assert sums == {2**20}


def test_memory_that_is_tied_to_something_else_is_left_alone():
    Path("weights").write_bytes(bytes(2**20))
    with Path("weights").open("r+b") as file:
        mapped = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
    assert not placement.renew_pages([mapped])
    mapped.fill_(7)
    assert set(Path("weights").read_bytes()) == {7}
    assert not placement.renew_pages([torch.ones(2**18).share_memory_()])


def test_weights_are_found_wherever_a_model_keeps_them():
    model = torch.nn.Sequential(torch.nn.Linear(1, 2, bias=False))
    model.register_buffer("mask", torch.ones(3))
    model.plain, model.buffers = torch.ones(4), {"scratch": torch.ones(5)}
    model.parameters = [torch.ones(6), model.plain, None]
    assert sorted(map(torch.numel, weights.held_by(model))) == [2, 3, 4, 5, 6]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_models_weights_are_found():
    assert len(weights.held_by(torch.jit.script(torch.nn.Linear(1, 2)))) == 2


def test_a_model_may_have_an_attribute_called_modules():
    model = torch.nn.Sequential(torch.nn.LayerNorm(2))
    model.modules = []
    assert len(weights.held_by(model)) == 2
    assert "LayerNorm is all ones" in weights.blind_spot(model)


@pytest.mark.parametrize(("warmup", "varied"), [(None, True), (0, False)])
def test_tensors_are_moved_only_where_an_untimed_call_follows(warmup, varied):
    result = kernscope.compare(
        torch.neg, torch.negative, inputs=[torch.ones(9)], warmup=warmup, iterations=2
    )
    assert [kernel.timing.addresses_varied for kernel in result.kernels] == [varied] * 2


def test_unusual_weights_do_not_change_a_verdict():
    problem = DOUBLING.replace(
        "def forward",
        """def __init__(self):
            super().__init__()
            self.unused, self.norm = torch.nn.LazyLinear(4), torch.nn.LazyBatchNorm1d()
            packed = torch.quantize_per_tensor(torch.randn(9), 0.1, 0, torch.qint8)
            self.register_buffer("packed", packed)
            self.weight, self.buffers = torch.nn.Parameter(torch.randn(9)), {}
        def forward""",
    )
    wrong = problem.replace("x * 2", "x * 3").replace("self.weight", "self.w")
    files = write("reference.py", problem), write("same.py", problem), write("wrong.py", wrong)
    result = kernscope.compare(files, iterations=2)
    assert [kernel.verdict for kernel in result.kernels] == ["correct", "correct", "incorrect"]
