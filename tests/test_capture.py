"""`extract` on running programs. Triton's kernels run in its interpreter."""

import os
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
import torch
from extracting import OPERATORS_APP, TRITON_APP, extracted, judged, printed_by, variant
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from support import absent, cli, write

from kernscope.collect.capture import running
from kernscope.collect.capture.hook import tally

MUTATING = """
    import multiprocessing, os, signal, torch

    def work():
        for _ in range(2):
            torch.ones(3).cumsum(0)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(), child.join()
    os.system(f"{os.sys.executable} -c 'import torch; torch.ones(3).cumsum(0)'")
    grid = (torch.arange(4000.0) / 7).view(400, 10)
    grid[300:302, 1:4].sub_(grid[301:303, 6:9], alpha=2)
    x, out = torch.randn(8, 8), torch.empty(8, 8)
    for _ in range(2):
        torch.exp(x, out=out)
    os.kill(os.getpid(), signal.SIGKILL)
"""
LIBRARY = """
    import torch

    @torch.library.custom_op("shop::pick", mutates_args=["out"])
    def pick(out: torch.Tensor, table: torch.Tensor, rows: torch.Tensor, mode: str) -> None:
        out.copy_(table[rows] * {"double": 2}[mode])

    pick.register_fake(lambda *_: None)
    library = torch.library.Library("shop", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    torch.ops.shop.twice
    library.impl("twice", lambda x: x + x, "CompositeImplicitAutograd")
"""
COMPILED = """
    import sitecustomize, torch
    from shop_ops import pick

    x, rows, out = torch.randn(50, 4), torch.tensor([49, 7, 7]), torch.empty(3, 4)
    leaf = torch.ones(2, requires_grad=True)
    torch.ops.shop.twice(leaf).sum().backward()
    compiled = torch.compile(lambda: (pick(out, x, rows, "double"), x.nonzero()), backend="eager")
    compiled(), compiled()
    frames = torch._dynamo.convert_frame.FRAME_COUNTER
    print("seen", leaf.grad.tolist(), torch.equal(out, 2 * x[rows]), frames, sitecustomize.OWN)
"""
EXOTIC = """
    import contextlib, torch, triton, triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def negate(x):
        return -x

    def make(SHIFT):
        @triton.jit
        def mixed(source, range, grid, ACT: tl.constexpr):
            at = tl.arange(0, 16)
            tl.store(range[1] + at, tl.load(range[0] + at) - ACT(source.load([0])) + SHIFT)
            tl.atomic_add(grid, 1)

        return mixed

    @triton.jit
    def indirect(table):
        tl.load(table)

    x, y, count = torch.randn(16), torch.zeros(16), torch.zeros(1, dtype=torch.int32)
    with contextlib.suppress(RuntimeError):  # there is no device, and the hook comes first
        make(tl.constexpr(0.5))[(1,)](TensorDescriptor.from_tensor(x, [16]), (x, y), count, negate)
    with contextlib.suppress(RuntimeError):
        indirect[(1,)](torch.tensor([0x7F00_0000_1000]))
"""


@pytest.fixture
def triton(monkeypatch):
    if folder := os.environ.get("KERNSCOPE_TEST_TRITON"):
        monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    elif not any(Version(each.version) >= Version("3.6") for each in distributions(name="triton")):
        absent("Triton 3.6 or later, or a folder that has it in KERNSCOPE_TEST_TRITON")
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def inputs_of(problem):
    path = Path(problem["folder"], "problem.py")
    module = {"__file__": str(path)}
    exec(path.read_text(), module)
    return module["get_inputs"]()


def ops(*names):
    return [word for name in names for word in ("--op", name)]


def test_operators_are_seen_in_every_mode_and_the_program_computes_the_same():
    names = ops("aten::linear", "mul", "remainder", "copy_", "index", "native_layer_norm_backward")
    names += ops("layernorm", "aten::cos", "view")
    words = *names, "--", sys.executable, OPERATORS_APP, "cpu"
    problems, result, printed = extracted(*words, status=1)
    assert printed_by(OPERATORS_APP, "cpu") in printed and result["exit_status"] == 0
    linear = problems["aten::linear"]
    assert linear["calls"] == 5 and "calls with any: 6" in linear["notes"][-1]
    assert problems["aten::native_layer_norm_backward"]["calls"] == 3
    assert inputs_of(problems["aten::index"])[1][0].tolist() == [3, 1, 4, 1, 5]
    skipped = {each["operator"]: each["reason"] + each["remedy"] for each in result["skipped"]}
    assert "aten::layer_norm" in skipped["layernorm"] and "never ran" in skipped["aten::cos"]
    assert "only makes a view" in skipped["aten::view"]
    judged(problems["aten::index"]["folder"], "--no-perf", candidate="correct")


def test_arguments_are_those_from_before_the_call_and_outlive_a_crash():
    words = *ops("sub_", "cumsum", "exp"), "--", sys.executable, write("app.py", MUTATING)
    problems, result, _ = extracted(*words, status=1)
    assert "SIGKILL" in result["warnings"][0] and problems["aten::cumsum"]["calls"] == 3
    left, right = inputs_of(problems["aten::sub_"])
    grid = (torch.arange(4000.0) / 7).view(400, 10)
    assert torch.equal(left, grid[300:302, 1:4]) and torch.equal(right, grid[301:303, 6:9])
    assert left.stride() == (10, 1) and right.data_ptr() - left.data_ptr() == 15 * 4
    assert left.untyped_storage().nbytes() < 512
    folder = problems["aten::exp"]["folder"]
    variant(
        folder,
        "short",
        "torch.ops.aten.exp.out(input, out=out)",
        "(out[1:].copy_(input[1:].exp()), out)[1]",
    )
    judged(folder, "--no-perf", short="incorrect")
    assert sorted(each.name for each in Path().iterdir()) == ["app.py", "extracted", "results"]


def test_an_output_beside_its_input_in_one_buffer_is_spoilt_and_one_on_it_is_not():
    program = (
        "import torch; a = torch.arange(64).view(2, 32)\n"
        "for _ in range(2): torch.cumsum(a[0], 0, out=a[1]), torch.abs(a[0], out=a[0])"
    )
    problems, _, _ = extracted(*ops("cumsum", "abs"), "--", sys.executable, "-c", program)
    given, out = inputs_of(problems["aten::cumsum"])
    assert torch.equal(given, torch.arange(32)) and (out != given.cumsum(0)).all()
    assert torch.equal(inputs_of(problems["aten::abs"])[0], given)


def test_a_folder_that_pythonpath_cannot_name_is_refused_before_the_program_runs():
    Path("12:30").mkdir()
    done = cli("extract", "--op", "gate", "-o", "12:30", "--", "touch", "ran")
    assert done.returncode == 2 and "no ':'" in done.stderr and not Path("ran").exists()


def test_custom_operators_are_captured_under_torch_compile(monkeypatch):
    write("shop_ops.py", LIBRARY)
    site = Path(write("site/sitecustomize.py", "OWN = 7")).parent
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    program = sys.executable, write("app.py", COMPILED)
    names = *ops("shop::pick", "twice", "nonzero"), "--import", "shop_ops.py"
    problems, _, printed = extracted(*names, "--", *program)
    assert printed_by(program[1]) in printed and "seen [2.0, 2.0] True" in printed
    assert [problems[name]["calls"] for name in ("shop::pick", "shop::twice")] == [2, 1]
    folder = problems["shop::pick"]["folder"]
    variant(folder, "idle", "torch.ops.shop.pick.default(out, table, rows, mode='double')", "pass")
    judged(folder, "--no-perf", idle="incorrect")


def test_a_custom_operator_without_its_module_is_refused_before_the_program_runs():
    done = cli("extract", "--op", "shop::pick", "--", "touch", "ran")
    assert done.returncode == 2 and "--import" in done.stderr and not Path("ran").exists()


@pytest.mark.parametrize(("flags", "reason"), [([], "no torch"), (["-I"], "no Python")])
def test_a_program_that_could_not_be_watched_says_so(flags, reason):
    _, result, _ = extracted("--op", "gate", "--", sys.executable, *flags, "-c", "pass", status=1)
    assert reason in result["skipped"][0]["reason"]


def test_triton_kernels_are_captured_with_their_helpers(triton):
    words = *ops("gate", "accumulate", "gaet"), "--", sys.executable, TRITON_APP, "cpu"
    problems, result, printed = extracted(*words, status=1)
    assert printed_by(TRITON_APP, "cpu") in printed
    assert result["skipped"][0]["remedy"] == "near names are gate"
    gate, accumulate = problems["gate"], problems["accumulate"]
    assert (gate["calls"], accumulate["calls"]) == (5, 4) and "tuner" in accumulate["notes"][0]
    variant(gate["folder"], "short", "columns < n ", "columns < n - 1 ")
    write(
        f"{gate['folder']}/plain.py",
        "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x, out):\n"
        "        return out.copy_(2 * torch.nn.functional.silu(x) + 3)",
    )
    judged(gate["folder"], "--no-perf", plain="correct", short="incorrect")
    text = Path(accumulate["folder"], "candidate.py").read_text()
    assert all(each in text for each in ("[(4,)]", "EVEN=False", "num_warps=2", "return total\n"))
    assert "nan" not in Path(accumulate["folder"], "problem.py").read_text()


def test_descriptors_tuples_closures_and_functions_are_arguments_too(triton):
    words = (
        *ops("mixed", "indirect"),
        "--",
        "env",
        "TRITON_INTERPRET=0",
        sys.executable,
        write("app.py", EXOTIC),
    )
    problems, result, _ = extracted(*words, status=1)
    assert "holds addresses" in result["skipped"][0]["reason"]
    folder = problems["mixed"]["folder"]
    write(
        f"{folder}/plain.py",
        "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, a, x, y, count):\n"
        "        assert a.data_ptr() == x.data_ptr()\n"
        "        return x, y.copy_(2 * a + 0.5), count.add_(1)",
    )
    judged(folder, "--no-perf", plain="correct")


@settings(max_examples=30)
@given(st.lists(st.sampled_from([1, 2, 3, 50, 51, 900, 5000]), min_size=1, max_size=60))
def test_a_call_that_is_nearly_the_weightiest_is_kept_and_all_are_counted(tmp_path_factory, sizes):
    records = tmp_path_factory.mktemp("records")
    counter = tally.Tally(records, "op", room=2)
    for size in sizes:
        if kind := counter.count(size, size):
            with counter.saving(kind) as folder:
                call = {"type": "Captured", "name": "op", "overload": "", "arguments": {}}
                tally.describe(folder, size, call)
    found = running.read(records, 0)
    assert found.calls["op"] == len(sizes) and len(list(records.glob("*/*-*"))) <= 2
    assert all(each.calls == sizes.count(each.size) for each in found.saved)
    best = found.saved[0]
    assert 1.5 * best.calls * best.size >= max(size * sizes.count(size) for size in sizes)
