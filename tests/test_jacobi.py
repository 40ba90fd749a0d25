"""The example solver, whose call counts and times are what the tests of `trace` compare with."""

import math
import subprocess
from pathlib import Path

import pytest
from support import ROOT, need

SIZE, ITERATIONS = 63, 20
OPTIONS = ("--size", SIZE, "--iterations", ITERATIONS)
FUNCTIONS = ("exchange_halos", "relax", "largest_change", "reduce_residual")


def make(folder, *words):
    need("make", "cc")
    command = ["make", "-s", "-C", ROOT / "examples/jacobi", f"OUT={folder}", *words]
    subprocess.run(command, check=True)


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


def solved(*command):
    """The residual, and the calls, wall seconds and CPU seconds by rank and function."""
    done = run(*command)
    assert done.returncode == 0, done.stderr
    (_, residual), _, *rows = map(str.split, done.stdout.splitlines())
    return float(residual), {(int(row[0]), row[1]): tuple(map(float, row[2:])) for row in rows}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    make(folder, "MPI=0", "MPICC=false")
    return folder / "jacobi"


@pytest.fixture(scope="module")
def with_mpi(tmp_path_factory):
    need("mpicc.mpich", "mpirun.mpich")
    folder = tmp_path_factory.mktemp("mpi")
    make(folder, "MPICC=mpicc.mpich")
    return folder / "jacobi"


def test_the_residual_is_the_one_that_theory_gives(alone):
    decay = math.cos(math.pi / (SIZE + 1))
    residual, _ = solved(alone, *OPTIONS)
    assert residual == pytest.approx(decay ** (ITERATIONS - 1) * (1 - decay), rel=1e-9)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_and_a_slow_one_change_neither_the_answer_nor_the_calls(alone, with_mpi, ranks):
    residual, spent = solved("mpirun.mpich", "-np", ranks, with_mpi, *OPTIONS, "--slow-rank", 1)
    assert residual == solved(alone, *OPTIONS)[0]
    calls = {"solve": 1} | dict.fromkeys(FUNCTIONS, ITERATIONS)
    assert {key: row[0] for key, row in spent.items()} == {
        (rank, name): count for rank in range(ranks) for name, count in calls.items()
    }


def test_the_slow_rank_does_more_work_and_the_times_add_up(with_mpi):
    slow = ("--size", 255, "--iterations", 10, "--slow-rank", 1, "--slow-factor", 200)
    _, spent = solved("mpirun.mpich", "-np", 2, with_mpi, *slow)
    assert spent[1, "relax"][2] > 4 * spent[0, "relax"][2] > 0
    for rank in (0, 1):
        assert 0 < sum(spent[rank, name][1] for name in FUNCTIONS) <= spent[rank, "solve"][1] + 1e-5


@pytest.mark.parametrize(
    "words", ["--size 0", "--size", "--iterations 5x", "--slow-rank 1", "--fast 1"]
)
def test_a_bad_option_is_named(alone, words):
    done = run(alone, *words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"jacobi: {words.split()[0]} ")


@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [("cuda", "nvcc", "NVCCFLAGS=-arch=sm_90"), ("hip", "hipcc", "HIPFLAGS=--offload-arch=gfx90a")],
)
def test_the_gpu_builds_link_and_say_when_there_is_no_gpu(target, compiler, flags):
    need(compiler)
    make(Path.cwd(), target, "MPI=0", flags)
    done = run(f"./jacobi-{target}", *OPTIONS)
    assert done.returncode == 1 and "jacobi: the GPU says" in done.stderr


@pytest.mark.gpu
def test_cuda_gives_the_cpus_answer(alone):
    need("nvcc")
    make(Path.cwd(), "cuda", "MPI=0")
    residual, _ = solved("./jacobi-cuda", *OPTIONS, "--slow-rank", 0)
    assert residual == pytest.approx(solved(alone, *OPTIONS)[0], rel=1e-9)
