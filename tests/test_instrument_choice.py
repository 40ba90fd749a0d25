"""Which program and which of its functions are instrumented, and what is said of the rest."""

import functools
import io
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from support import ROOT, need, write

import kernscope
from kernscope.analysis.tracing.function_choice import Matches, unwanted
from kernscope.collect.tracing import functions
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.functions import FunctionChoice
from kernscope.present.functions import show_functions

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

DEFAULT = {"main", "~Guard", "fail", "pass_on", "total<int>"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need("g++")
    path = tmp_path_factory.mktemp("built") / "app"
    subprocess.run(
        ["g++", "-O2", ROOT / "tests/programs/functions_objects.cpp", "-o", path], check=True
    )
    return path


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, DEFAULT),
        ({"include": ("tiny",)}, DEFAULT | {"tiny"}),
        ({"include": ("tiny",), "exclude": ("^solver::",)}, {"main"}),
        ({"restrict": ("tiny$", "^solver::total$"), "include": ("main",)}, {"tiny", "total<int>"}),
        ({"restrict": ("solver::fail(int)",)}, {"fail"}),
        ({"exclude": ("std::",)}, DEFAULT),
        ({"min_size": 100_000, "include": ("fail",)}, {"main", "fail"}),
    ],
)
def test_patterns(program, choice, expected):
    listed = functions.survey(program, FunctionChoice(**choice))
    names = {f.name.partition("(")[0].split("::")[-1] for f in listed.functions if f.instrumented}
    assert names == expected
    assert listed.warnings == ()


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("std::vector<int> Grid<float, 2>::cells<int>(int) const &", "^Grid::cells$"),
        ("(anonymous namespace)::label[abi:cxx11](int (*)(int)) [clone .isra.0]", "^label$"),
        ("bool operator< <int>(Cell<int> const&, Cell<int> const&)", "^operator<$"),
        ("solve(int)::{lambda(int)#1}::operator()(int) const", r"^solve::.*::operator\(\)$"),
        ("relax.constprop.0", "^relax$"),
        ("__solver_MOD_relax.isra.0", "^relax$"),
        ("solver_mp_relax_", "^relax$"),
        ("_QMsolverPrelax", "^relax$"),
        ("relax_", "^relax$"),
        ("relax_", "^relax_$"),
        ("relax.1", "^relax$"),
    ],
)
def test_a_pattern_sees_the_name_alone(name, pattern):
    assert Matches(FunctionChoice(include=(pattern,)), ["main", name]).asked == {1}


def test_patterns_that_achieve_nothing_are_said(program):
    listed = functions.survey(program, FunctionChoice(restrict=("solver::fial", "^_start$")))
    missing, refused, none = listed.warnings
    assert "'solver::fial' matches no function; did you mean 'solver::fail'?" in missing
    assert "_start (the program's entry" in refused
    assert "no function of" in none
    with pytest.raises(UsageError, match="not a regular expression"):
        functions.survey(program, FunctionChoice(exclude=("*solve",)))


def test_a_run_names_the_small_functions_that_it_leaves_out(program):
    (warning,) = functions.planned(program, FunctionChoice())[1].warnings
    assert "tiny" in warning and "-I adds" in warning
    assert functions.planned(program, FunctionChoice(restrict=("main",)))[1].warnings == ()


def test_the_cuda_runtime_and_launch_stubs_are_left_out():
    own = ["cudaCheck", "_Z5solvePfi", "_ZN5stdio4readEv"]
    gpu = ["_Z5relaxPfi", "_Z25__device_stub__Z5relaxPfiPfi", "_ZL24__sti____cudaRegisterAllv"]
    gpu += ["libcudart_static_0a", "cudaMalloc", "libcudart_static_0b", "cudaFree"]
    gpu += ["_ZN1nL1sEPi", "plain"]
    variables = [
        "_ZZL24__device_stub__ZN1n1sEPiPiE5__tmp",
        "_ZZ24__device_stub__Z5plainPiPiE5__tmp",
    ]
    symbols = [*own, *gpu, "later", "cudaReport"]
    reasons = unwanted(symbols, "\0".join(symbols + variables).encode())
    assert ["GPU" in (reason or "") for reason in reasons] == [0] * 3 + [1] * 9 + [0] * 2
    assert not any(reasons[:3])


def test_listings(program):
    listed, shown = functions.survey(program, FunctionChoice()), {}
    for which in ("available", "instrumented", "excluded"):
        show_functions(Console(file=(text := io.StringIO()), width=200), listed, which)
        shown[which] = text.getvalue()
    assert ["solver::tiny(int)" in text for text in shown.values()] == [True, False, True]
    assert ["  solver::pass_on()\n" in text for text in shown.values()] == [True, True, False]
    for reason in ("start-up code", "tiny, with no loop", "part of the C++ standard library"):
        assert f"Not instrumented: {reason}" in shown["excluded"]
    assert f"5 of the {len(listed.functions)} functions" in shown["instrumented"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("./app ./node", "app"),
        ("env X=1 ./app", "app"),
        ("mpirun.openmpi -n 2 --map-by node ./app ./node", "app"),
        ("srun --ntasks=2 numactl -l ./bind.sh app", "app"),
        ("timeout 5 taskset -c 0 node ./app", "node"),
        ("./flux ./app", "flux"),
    ],
)
def test_the_target_is_found_past_launchers(program, tmp_path, monkeypatch, command, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("app", "node", "flux"):
        Path(name).symlink_to(program)
    write("bind.sh", "#!/bin/sh\n", executable=True)
    assert functions.target(command.split()).name == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("./ap", "did you mean 'app'"),
        ("run.sh", r"write \./run\.sh"),
        ("./app", "make it executable"),
        ("timeout 5 ./run.sh", r"instrument -o app\.inst"),
        ("./run.sh", "is a script"),
    ],
)
def test_commands_without_a_program(tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    write("app", "text")
    write("run.sh", "#!/bin/sh\n", executable=True)
    with pytest.raises(UsageError, match=message):
        kernscope.instrument(command, simulate=True)


def test_a_program_beside_python_is_found_as_trace_finds_it(program, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(program.with_name("python")))
    for command in ("app", "env app"):
        assert kernscope.instrument(command, simulate=True).executable == str(program)


@pytest.mark.parametrize(
    ("flag", "extra", "message"),
    [
        ("-s", "", "is stripped"),
        ("-static", "", "statically linked"),
        ("-c", "", "object file"),
        ("-O0", '__attribute__((section(".gopclntab"))) int table = 1;', "Go program"),
        ("-O0", "void Builtins_JSEntry(void) {}", "V8"),
    ],
)
def test_programs_that_cannot_be_instrumented(tmp_path, flag, extra, message):
    need("gcc")
    source = write(tmp_path / "app.c", f"{extra} int main(void) {{ return 0; }}")
    subprocess.run(["gcc", flag, source, "-o", tmp_path / "app"], check=True)
    with pytest.raises(UsageError, match=message):
        functions.survey(tmp_path / "app", FunctionChoice())


def test_other_architectures(program, tmp_path, monkeypatch):
    data = bytearray(program.read_bytes())
    data[18] = 183
    (tmp_path / "arm").write_bytes(data)
    with pytest.raises(UsageError, match="not built for x86-64"):
        functions.survey(tmp_path / "arm", FunctionChoice())
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(MachineError, match="only on x86-64"):
        functions.survey(program, FunctionChoice())


def test_the_program_is_never_overwritten(program, tmp_path):
    copy = Path(shutil.copy(program, tmp_path))
    (tmp_path / "link").symlink_to(copy)
    with pytest.raises(UsageError, match="the program itself"):
        functions.write_instrumented(copy, FunctionChoice(), tmp_path / "link")
    assert copy.read_bytes() == program.read_bytes()


@functools.cache
def _tables(data):
    """The places of the bytes that say where things are."""
    return [*range(1000), *range(len(data) - 5000, len(data))]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_a_damaged_program_is_planned_or_refused(program, random):
    data = bytearray(original := program.read_bytes())
    for at in random.sample(_tables(original), 30) + random.sample(range(len(data)), 30):
        data[at] = random.choice([0, 0x7F, 0x80, 0xFF, random.randrange(256)])
    damaged = program.with_name("damaged")
    damaged.write_bytes(data)
    try:
        listed = functions.survey(damaged, FunctionChoice(include=(".",)))
    except UsageError as error:
        assert str(damaged) in str(error)
    else:
        assert all(f.instrumented != bool(f.reason) for f in listed.functions)
