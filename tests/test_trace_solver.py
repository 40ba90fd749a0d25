"""The example solver, traced on two real MPI ranks."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from perfetto_schema import parse
from support import ROOT, need
from traced import LAUNCHERS, kernscope

import kernscope as api

ITERATIONS, SIZE = 400, 1000
SLOW_RANKS = [("openmpi", 1), ("mpich", 0)]
FUNCTIONS = ("exchange_halos", "relax", "largest_change", "reduce_residual")
EACH_RANK = dict.fromkeys(FUNCTIONS, ITERATIONS) | {
    "main": 1,
    "solve": 1,
    "MPI_Init": 1,
    "MPI_Sendrecv": 2 * ITERATIONS,
    "MPI_Allreduce": ITERATIONS,
    "MPI_Finalize": 1,
}


def solver(flavour, folder):
    need("make", f"mpicc.{flavour}", f"mpirun.{flavour}")
    flags = [f"OUT={folder}", f"MPICC=mpicc.{flavour}"]
    subprocess.run(["make", "-s", "-C", ROOT / "examples/jacobi", *flags], check=True)
    return folder / "jacobi", [*LAUNCHERS[flavour].split(), "-np", 2]


def trace_solver(flavour, slow, folder, iterations=ITERATIONS, before=()):
    """What was said, the report, and the solver's own calls and seconds by rank and function."""
    program, launcher = solver(flavour, folder)
    assert kernscope("instrument", "-o", f"{program}.inst", "--", program).returncode == 0
    command = [f"{program}.inst", "--iterations", iterations, "--size", SIZE]
    command += ["--slow-rank", slow, "--slow-factor", 8]
    words = ["trace", "--sample", 500, "-o", folder / "out", "--", *command]
    done = kernscope(*words, launcher=[*before, *launcher])
    assert done.returncode == 0, done.stderr
    rows = map(str.split, done.stdout.splitlines()[2:])
    own = {(int(row[0]), row[1]): tuple(map(float, row[2:])) for row in rows}
    return done.stderr, api.report(folder / "out"), own


@pytest.fixture(scope="module", params=SLOW_RANKS, ids=str)
def run(request, tmp_path_factory):
    flavour, slow = request.param
    said, report, own = trace_solver(flavour, slow, tmp_path_factory.mktemp("solver"))
    assert said.count(f"Rank {slow} holds the others up") == 1, said
    return slow, report, own


def test_the_ranks_share_one_folder_with_a_file_each_and_a_merged_view(run):
    folder = Path(run[1].path)
    assert {each.name for each in folder.parent.glob("[!.]*")} == {folder.name, "latest"}
    assert {each.name for each in folder.iterdir()} == {
        "records",
        *(f"perfetto-trace-{who}.proto" for who in (0, 1, "merged")),
        *(f"stacks-{who}.folded" for who in (0, 1, "merged")),
        *(f"{name}-{rank}.txt" for name in ("wall_clock", "sampling_cpu_clock") for rank in (0, 1)),
    }
    assert [each for each in run[1].warnings if "a core of its own" not in each] == []


@pytest.mark.parametrize("rank", [0, 1])
def test_call_counts_are_exact(run, rank):
    folder = Path(run[1].path)
    for report in (api.report(folder, rank=rank), api.report(folder / f"wall_clock-{rank}.txt")):
        counts = {row.name: row.calls for row in report.functions}
        assert {name: counts[name] for name in EACH_RANK} == EACH_RANK


def test_the_planted_imbalance_is_on_the_right_rank(run):
    slow, report, _ = run
    assert report.mpi.stragglers == [slow]
    assert report.mpi.ranks[1 - slow].waited_for == slow
    sent = {(row.source, row.target): (row.messages, row.bytes) for row in report.mpi.traffic}
    assert sent == dict.fromkeys([(0, 1), (1, 0)], (ITERATIONS, ITERATIONS * 8 * (SIZE + 2)))


def test_a_timed_function_has_the_share_that_the_solver_measured(run):
    slow, report, own = run
    timed = {row.name: row.total_us for row in api.report(report.path, rank=slow).functions}
    measured = own[slow, "relax"][1] / own[slow, "solve"][1]
    assert timed["relax"] / timed["solve"] == pytest.approx(measured, abs=0.05)


@pytest.mark.alone
@pytest.mark.parametrize(("flavour", "slow"), SLOW_RANKS)
def test_a_sampled_function_has_the_share_that_the_solver_measured(flavour, slow, tmp_path):
    _, report, own = trace_solver(flavour, slow, tmp_path, iterations=1200)
    stacks = api.report(report.path, rank=slow).stacks
    (*_, cpu), (_, all_wall, all_cpu) = own[slow, "relax"], own[slow, "solve"]
    if stacks.shared_core:  # with another program on this machine, as the solver must confirm
        assert all_cpu < 0.98 * all_wall
    else:
        sampled = {row.name: row.total_us for row in stacks.functions + stacks.callers}
        assert sampled["relax"] / sampled["solve"] == pytest.approx(cpu / all_cpu, abs=0.05)


def test_ranks_on_one_core_get_no_margins(tmp_path):
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    said, report, _ = trace_solver("mpich", 0, tmp_path, iterations=100, before=one_core)
    assert said.count("had to share a core") == 1
    for stacks in (report.stacks, *(api.report(report.path, rank=each).stacks for each in (0, 1))):
        assert stacks.shared_core
        assert {row.self_margin for row in stacks.functions + stacks.callers} == {None}


def test_the_merged_trace_parses_with_every_slice_closed(run):
    trace = parse(Path(run[1].path, "perfetto-trace-merged.proto"))
    assert [group[:6] for group in trace.groups] == ["rank 0", "rank 1"]
    counts = Counter(each.name for each in trace.slices if each.category != "sample")
    assert {name: counts[name] / 2 for name in EACH_RANK} == EACH_RANK
    assert {each.parent.name for each in trace.named("MPI_Allreduce")} == {"reduce_residual"}
    assert len(trace.flows) == 2 * ITERATIONS
    assert all(flow.source.track.group != flow.target.track.group for flow in trace.flows)


def test_the_launcher_itself_may_be_the_traced_command():
    program, launcher = solver("mpich", Path.cwd())
    command = [*launcher, program, "--iterations", 7, "--size", 50]
    report = api.instrument(list(map(str, command)), output_dir="out")
    assert [row.rank for row in report.processes] == [0, 1]
    assert {row.name: row.calls for row in report.functions}["relax"] == 14
    assert [Path(name).name for name in report.files][:3] == [
        *("perfetto-trace-merged.proto", "perfetto-trace-0.proto", "wall_clock-0.txt")
    ]


def test_ranks_that_all_fail_are_not_called_missing():
    program, launcher = solver("mpich", Path.cwd())
    failing = f"{program} --iterations 7 --size 50; exit 1"
    done = kernscope("trace", "-o", "out", "--", "sh", "-c", failing, launcher=launcher)
    assert done.returncode == 1 and "(and 1 more) exited with status 1" in done.stderr
    assert "recorded on only" not in done.stderr
