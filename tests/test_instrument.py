"""Programs run the same when their functions are instrumented, and every call is counted."""

import ctypes.util
import functools
import os
import platform
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
from support import ROOT, absent, cli, need, write

from kernscope.collect.tracing import functions, preload
from kernscope.formats.tracing.calls import Calls
from kernscope.formats.tracing.records import Records, Stream
from kernscope.model.functions import FunctionChoice
from kernscope.model.trace_settings import TraceSettings

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

EVERYTHING = FunctionChoice(include=(".",))
COMPILERS = {".c": "gcc", ".S": "gcc", ".cpp": "g++", ".f90": "gfortran"}
PIE, FIXED = ("-O2", "-fPIE", "-pie"), ("-O2", "-fno-PIE", "-no-pie", "-fcf-protection")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def built(source, flags=PIE):
        folder, path = tmp_path_factory.mktemp("built"), ROOT / f"tests/programs/functions_{source}"
        need(compiler := COMPILERS[path.suffix])
        command = [compiler, *flags, "-pthread", "-rdynamic", path, "-o", "app", "-ldl"]
        subprocess.run(command, cwd=folder, check=True)
        return folder / "app"

    return built


class Run(NamedTuple):
    done: subprocess.CompletedProcess
    records: list[Records]

    def paths(self, process=0):
        """The number of calls by path, as in `main/solve`, over all threads."""
        records, counts, path = self.records[process], Counter(), []
        calls = Calls(records)
        calls.close(records.start, records.end)
        for rows in calls.trees(dict.fromkeys(records.threads(), 0)).values():
            for _, row in rows:
                path[row.depth - 1 :] = [row.name]
                counts["/".join(path[-5:])] += row.calls
        return counts

    def calls(self, name, process=0):
        return sum(n for path, n in self.paths(process).items() if path.split("/")[-1] == name)


def traced(tmp_path, *command, choice=EVERYTHING, plan=None):
    """With no `choice`, as `trace` runs it."""
    folder, command = Path(tempfile.mkdtemp(dir=tmp_path)), list(map(str, command))
    env = preload.variables([functions.library()], folder, TraceSettings(), time.time_ns())
    if choice:
        env |= functions.variables(
            functions.planned(plan or functions.target(command), choice)[0], folder
        )
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=90)
    return Run(done, sorted(map(Records, folder.glob("*.records")), key=lambda r: r.start))


def unchanged(tmp_path, *command, **options):
    run = traced(tmp_path, *command, **options)
    bare = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (run.done.returncode, run.done.stdout) == (bare.returncode, bare.stdout)
    assert not any(records.dropped or records.notes() for records in run.records)
    return run


def reasons(program, choice=EVERYTHING):
    return {f.name: f.reason for f in functions.survey(program, choice).functions}


@pytest.mark.parametrize("flags", [PIE, FIXED], ids=["pie", "fixed"])
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("calls", {"main/calls/many/leaf": 1, "main/calls/tail/leaf": 1}),
        ("jumps", {"main/jumps/jumper/jumper/jumper": 100, "main/jumps/leaf": 100}),
        ("threads", {"worker/leaf": 4000, "worker/quit": 4, "main/threads/leaf": 1}),
        ("signals", {"main/signals/interrupted/handler": 1, "main/signals/interrupted/leaf": 1}),
        ("contexts", {"main/contexts/resume": 3, "resume_elsewhere/resume/leaf": 1}),
        ("backtrace", {"main/above/print_stack": 1}),
    ],
)
def test_control_flow(build, tmp_path, flags, case, expected):
    paths = unchanged(tmp_path, build("flow.c", flags), case).paths()
    assert {path: paths[path] for path in expected} == expected


def test_a_thread_that_exits_ends_its_calls(build, tmp_path):
    run = traced(tmp_path, build("flow.c"), "threads")
    slices, names = Calls(run.records[0]).slices(), run.records[0].names
    assert [names[name] for name in slices.name].count("worker") == 4


def test_deep_recursion_and_endless_tail_calls(build, tmp_path):
    run = unchanged(tmp_path, build("flow.c"), "recursion")
    assert [run.calls(name) for name in ("deep", "even", "odd")] == [20_001, 50_001, 50_000]


def test_a_call_in_a_signal_handler_is_recorded_or_counted_as_dropped(build, tmp_path):
    run = traced(tmp_path, build("flow.c"), "storm")
    turns, handled = map(int, run.done.stderr.split())
    dropped = run.records[0].dropped.get(Stream.PATHS, 0)
    assert run.calls("tail") == turns
    assert run.calls("handler") + run.calls("leaf") + dropped == turns + 2 * handled


def test_a_forked_child_has_its_own_calls(build, tmp_path):
    run = unchanged(tmp_path, build("flow.c"), "forks")
    assert [run.calls("leaf", process) for process in (0, 1)] == [3, 7]


@pytest.mark.parametrize("flags", [PIE, FIXED], ids=["pie", "fixed"])
def test_tail_calls_to_the_loader_are_refused(build, flags):
    found = reasons(build("flow.c", flags))
    assert {name for name, why in found.items() if "dlsym" in (why or "")} == {
        "next_symbol",
        "next_puts",
    }


@pytest.mark.parametrize("flags", [PIE, FIXED], ids=["pie", "fixed"])
def test_first_instructions_are_moved_or_refused(build, tmp_path, flags):
    program = build("shapes.S", flags)
    run = unchanged(tmp_path, program)
    assert run.done.stdout == "1 1 2 106 107 105 7 5 15 0 5 15 20 9 11 "
    moved = ["relative_operand", "short_branch", "marked", "registers/untouched"]
    moved += [f"{name}/helper" for name in ("first_call", "call_by_pointer", "only_jump")]
    assert [run.paths()[f"main/{path}"] for path in moved] == [1] * len(moved)
    found = reasons(program)
    for name in ("early_loop", "loop_to_start", "from_cold", "by_table", "by_label"):
        assert found[name] == "a jump leads into its first bytes", name
    assert found["small"] == "too small to hold a jump"
    assert found["counted_jump"] == "its first instructions cannot be moved"
    assert found["from_cold.cold"] == "a part of another function"
    assert "no unwind information" in found["undescribed"]


@pytest.mark.parametrize("flags", [PIE, ("-O0", "-static-libgcc", "-static-libstdc++")])
def test_exceptions_pass_through(build, tmp_path, flags):
    run = unchanged(tmp_path, build("objects.cpp", flags))
    assert run.done.stdout.count("passed on") == 3
    paths, fail = run.paths(), "main/solver::pass_on()/solver::fail(int)"
    assert paths[f"{fail}/solver::fail(int)"] == paths[f"{fail}/solver::Guard::~Guard()"] == 3
    assert paths["main/solver::tiny(int)"] == 3


def test_exceptions_pass_through_with_libunwind(build, tmp_path, monkeypatch):
    program = build("objects.cpp")
    monkeypatch.setenv("LD_PRELOAD", ctypes.util.find_library("unwind") or absent("libunwind8"))
    assert unchanged(tmp_path, program).paths()["main/solver::tiny(int)"] == 3


def test_an_exception_ends_a_call_though_no_other_follows(build, tmp_path):
    run = traced(tmp_path, build("objects.cpp"), choice=FunctionChoice(restrict=("fail",)))
    assert len(Calls(run.records[0]).slices().path) == 6


def test_sampled_stacks_pass_through_hooked_returns(build, tmp_path):
    cli("instrument", "--sample", 1000, "--", build("flow.c"), "spin", cwd=tmp_path)
    (folded,) = {path.resolve() for path in tmp_path.glob("*/*/*.folded")}
    stacks = [line for line in folded.read_text().splitlines() if ";spin" in line]
    assert stacks
    assert all(";_start;" in stack and ";main;spin" in stack for stack in stacks)


def test_fortran_with_openmp(build, tmp_path):
    program = build("grid.f90", ("-O1", "-fno-inline", "-fopenmp"))
    run = unchanged(tmp_path, program, choice=FunctionChoice())
    assert run.calls("__grid_MOD_row_sum") == 40
    assert len(run.records[0].threads()) == 2


def test_only_the_planned_program_is_patched(build, tmp_path):
    program, other = build("flow.c"), build("shapes.S")
    run = unchanged(tmp_path, "sh", "-c", f"{other}; env X=1 {program} calls", plan=program)
    assert [records.program for records in run.records] == ["app"]
    assert run.calls("many") == 1


def test_a_program_that_changed_since_the_plan_is_left_alone(build, tmp_path):
    program, changed = build("shapes.S"), tmp_path / "changed"
    changed.write_bytes(program.read_bytes().replace(b"\xb8\x0b\0\0\0\xc3", b"\xb8\x0c\0\0\0\xc3"))
    changed.chmod(0o755)
    run = traced(tmp_path, changed, plan=program)
    assert run.done.stdout.endswith(" 12 ")
    assert "not what the plan was made for" in run.records[0].notes()[0]
    assert not run.paths()


def test_an_instrumented_copy(build, tmp_path):
    program, first, copy = build("flow.c"), tmp_path / "first", tmp_path / "app.inst"
    functions.write_instrumented(program, EVERYTHING, first)
    functions.write_instrumented(first, FunctionChoice(restrict=("^leaf$",)), copy)
    assert copy.read_bytes().startswith(program.read_bytes())
    assert copy.read_bytes().count(b"kernscope-plan") == 1
    script = write(tmp_path / "run.sh", f"#!/bin/sh\n{copy} calls\n", executable=True)
    assert unchanged(tmp_path, script, choice=None).paths() == {"leaf": 2}
    launched = traced(tmp_path, copy, "calls", choice=FunctionChoice(restrict=("^many$",)))
    assert launched.paths() == {"many": 1}


@pytest.mark.parametrize(
    ("place", "note"),
    [(-20, "another version"), (-21, "damaged"), (-33, "damaged"), (-41, "damaged")],
)
def test_a_plan_that_cannot_be_followed_costs_only_the_functions(build, tmp_path, place, note):
    copy = tmp_path / "app.inst"
    functions.write_instrumented(build("shapes.S"), EVERYTHING, copy)
    data = bytearray(copy.read_bytes())
    data[place] = 9
    copy.write_bytes(data)
    run = traced(tmp_path, copy, choice=None)
    assert run.done.stdout.endswith(" 11 ")
    assert note in run.records[0].notes()[0]


def test_a_shared_library_is_instrumented_when_it_is_named(build, tmp_path):
    library = build("objects.cpp", ("-O2", "-shared", "-fPIC", "-Dmain=solve"))
    (tmp_path / "libsolver.so").write_bytes(library.read_bytes())
    source = write(tmp_path / "app.c", "int _Z5solvev(void); int main() { _Z5solvev(); }")
    link = [f"-L{tmp_path}", "-lsolver", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["gcc", source, "-o", program := tmp_path / "app", *link], check=True)
    assert unchanged(tmp_path, program, choice=FunctionChoice()).paths() == {"main": 1}
    choice = FunctionChoice(libraries=("solver", r"^libc\.so"))
    assert (
        unchanged(tmp_path, program, choice=choice).paths()["main/solve()/solver::pass_on()"] == 3
    )
    listed = functions.write_instrumented(program, choice, tmp_path / "elsewhere/app.inst")
    assert {f.name: f.library for f in listed.functions}["solve()"] == "libsolver.so"
    assert "$ORIGIN" in listed.warnings[0]
    assert "matches none that can be instrumented" in listed.warnings[1]

    functions.write_instrumented(program, choice, copy := tmp_path / "app.inst")
    rebuilt = build("objects.cpp", ("-O1", "-shared", "-fPIC", "-Dmain=solve"))
    (tmp_path / "libsolver.so").write_bytes(rebuilt.read_bytes())
    run = traced(tmp_path, copy, choice=None)
    assert run.paths() == {"main": 1}
    assert "libsolver.so were not instrumented" in run.records[0].notes()[0]
