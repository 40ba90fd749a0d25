"""Real programs, sampled."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
from support import ROOT, need, write

from kernscope.analysis.tracing import stacks
from kernscope.collect.tracing import preload, sampling
from kernscope.formats.tracing import folded, samples
from kernscope.formats.tracing.records import Records, Stream
from kernscope.model.errors import UsageError
from kernscope.model.trace_settings import TraceSettings

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="samples only on x86-64"),
    pytest.mark.alone,  # on a shared core, a short function can run wholly between ticks
]
PROGRAMS = ROOT / "tests/programs"
SCRIPT = PROGRAMS / "sampled_script.py"
# Other interpreters to try, with colons between their paths.
PYTHONS = [sys.executable, *filter(None, os.environ.get("KERNSCOPE_TEST_PYTHONS", "").split(":"))]


def build(compiler, source, target, *flags):
    need(compiler)
    command = [compiler, "-O2", "-fomit-frame-pointer", "-pthread", source, *flags, "-o", target]
    subprocess.run([*command, "-ldl"], check=True)
    return target


def plugin(folder, name, *flags):
    source, target = PROGRAMS / "sampled_plugin.c", folder / f"lib{name}.so"
    return build("gcc", source, target, "-shared", "-fPIC", f"-DNAME={name}", *flags)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return build("g++", PROGRAMS / "sampled_native.cpp", tmp_path_factory.mktemp("bin") / "native")


def run(folder, *command, status=0, **choices):
    """Each process's records, the oldest first."""
    settings = TraceSettings(**{"sample_hz": 250} | choices)
    env = preload.variables([sampling.library()], folder, settings, time.time_ns())
    env |= sampling.variables(settings)
    done = subprocess.run(command, env=os.environ | env, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"", b"")
    return sorted(map(Records, folder.glob("*.records")), key=lambda records: records.start)


def sampled(folder, *command, **choices):
    return samples.read(run(folder, *command, **choices)[-1])


def rows(found):
    return {row.name: row for row in stacks.hottest([found], 1000).functions}


def usual_stack(found, innermost):
    """The stack that a function was most often at the end of."""
    times = Counter()
    for line in folded.text([found]).splitlines():
        stack, _, us = line.rpartition(" ")
        if stack.rpartition(";")[2].startswith(innermost):
            times[stack] = int(us)
    return times.most_common(1)[0][0].split(";")[1:]


def test_known_shares_of_a_native_program(native, tmp_path):
    found = sampled(tmp_path, native, "shares")
    by_name = rows(found)
    assert by_name["solver::heavy(double)"].self_share == pytest.approx(0.75, abs=0.05)
    assert by_name["light"].self_share == pytest.approx(0.25, abs=0.05)
    assert found.cpu_ns.sum() == pytest.approx(0.6e9, rel=0.1)
    stack = usual_stack(found, "light")
    assert (stack[0], stack[-3:]) == ("_start", ["main", "solve", "light"])
    assert not found.warnings


def test_a_loop_as_long_as_the_sampling_period_is_seen_whole(native, tmp_path):
    by_name = rows(sampled(tmp_path, native, "periodic", sample_hz=50))
    assert min(by_name[name].total_share for name in ("first_half", "second_half")) > 0.12


@pytest.mark.parametrize("python", PYTHONS)
def test_known_shares_of_a_script(python, tmp_path):
    launcher = write(tmp_path / "launch", f'#!/bin/sh\nexec {python} -S "$@"\n', executable=True)
    found = sampled(tmp_path, launcher, SCRIPT, plugin(tmp_path, "inner"))
    by_name = rows(found)
    times = [by_name[name].total_us for name in ("heavy", "léger", "inner")]
    assert [us / sum(times) for us in times] == pytest.approx([0.6, 0.2, 0.2], abs=0.05)
    hot = SCRIPT.read_text().partition("# the hot line")[0].count("\n") + 1
    assert (by_name["heavy"].file, by_name["heavy"].line) == (str(SCRIPT), hot)
    assert [frame.removeprefix("Solver.") for frame in usual_stack(found, "heavy")] == [
        "<module> (sampled_script.py:32)",
        "__init__ (sampled_script.py:24)",
        f"heavy (sampled_script.py:{hot})",
    ]
    stack = usual_stack(found, "inner")
    called_at = stack.index("in_library (sampled_script.py:29)")
    assert all("(threading.py:" in frame for frame in stack[:called_at])
    assert stack[-2:] == ["work", "inner"]


def test_python_that_native_code_calls_is_listed_under_it(tmp_path):
    script = """
        import ctypes, time
        def compare(a, b):
            until = time.thread_time() + 0.06
            while time.thread_time() < until:
                sum(range(50_000))
            return 0
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
        ctypes.CDLL(None).bsearch(None, None, 1, 1, callback)
    """
    found = sampled(tmp_path, sys.executable, "-S", write(tmp_path / "back.py", script))
    stack = usual_stack(found, "compare")
    assert (stack[0], stack[-1]) == ("<module> (back.py:8)", "compare (back.py:5)")
    assert "bsearch" in stack


def test_an_unknown_python_costs_only_its_frames(tmp_path):
    source = """
        #include "sampled_work.h"
        const char *Py_GetVersion(void) { return "3.99.0 (main)"; }
        int main(void) { SPIN(0.06) }
    """
    source = write(tmp_path / "future.c", source)
    [records] = run(tmp_path, build("gcc", source, tmp_path / "a", "-rdynamic", f"-I{PROGRAMS}"))
    assert "Python 3.99 have only native frames" in records.notes()[0]
    assert "main" in rows(samples.read(records))


def test_a_sleep_is_not_interrupted_and_is_in_no_share(native, tmp_path):
    found = sampled(tmp_path, native, "sleeps")
    report = stacks.hottest([found], 2)
    assert report.cpu_us == pytest.approx(120e3, rel=0.25)
    assert report.main_on_cpu_share < 0.35
    events = stacks.timeline(found).events
    assert (events.end - events.start).max() < found.end - found.start - 0.29e9


def test_the_window_and_the_delay(native, tmp_path):
    for name in ("delay", "sampling_delay", "duration"):
        (folder := tmp_path / name).mkdir()
        # A busy machine may start the program after so short a window has closed.
        tries = (run(folder, native, "sleeps", **{name: 0.25}) for _ in range(20))
        for records in next(filter(None, tries)):
            found = samples.read(records)
            since, until = records.window
            since = max(since, records.start + 0.25e9 * (name == "sampling_delay"))
            assert since <= (found.time - found.cpu_ns).min() <= found.time.max() <= until
            assert ("late" in rows(found)) == (name != "duration")


def test_threads_and_children_that_block_and_reset_every_signal(native, tmp_path):
    parent, child = map(samples.read, run(tmp_path, native, "family"))
    assert {"early", "in_thread", "late"} <= rows(parent).keys()
    assert len(set(parent.thread)) == 2
    assert not any("kernscope" in frame for frame in usual_stack(parent, "in_thread"))
    assert stacks.hottest([child], 1).functions[0].name == "in_child"


def test_a_program_keeps_its_own_signals(native, tmp_path):
    stack = usual_stack(sampled(tmp_path, native, "own_signals"), "late")
    assert stack[0] == "_start"
    assert "raise" in stack or "gsignal" in stack


def test_a_pending_signal_does_not_kill_the_next_program(native, tmp_path):
    run(tmp_path, native, "execs")


def test_time_that_could_not_be_sampled_is_reported(native, tmp_path):
    [records] = run(tmp_path, native, "blocked")
    assert "of a process's CPU time is in no sample" in records.notes()[0]


def test_samples_inside_locks(native, tmp_path):
    found = sampled(tmp_path, native, "locks", plugin(tmp_path, "inner"))
    assert ";dlopen" in folded.text([found])


@pytest.mark.parametrize(
    ("mode", "innermost"), [("generated", "(generated code)"), ("misled", "misleading")]
)
def test_callers_are_never_guessed(native, tmp_path, mode, innermost):
    stack = usual_stack(sampled(tmp_path, native, mode), innermost)
    assert stack == ["(unknown callers)", innermost]


def test_tiny_stacks(native, tmp_path):
    assert {"early", "late"} <= rows(sampled(tmp_path, native, "cramped")).keys()


def test_deep_recursion_is_cut_at_its_outer_end(native, tmp_path):
    lines = folded.text([sampled(tmp_path, native, "deep")])
    assert ";main" + ";descend" * 21 + ";late " in lines
    assert "native;(unknown callers)" + ";descend" * 511 + ";late " in lines


def test_libraries_that_take_each_others_place(native, tmp_path):
    libraries = plugin(tmp_path, "one"), plugin(tmp_path, "two"), plugin(tmp_path, "bare", "-s")
    report = stacks.hottest([sampled(tmp_path, native, "plugins", *libraries)], 3)
    assert {(row.name, row.file) for row in report.functions} == {
        *zip(["one", "two", "[libbare.so]"], map(str, libraries), strict=True)
    }


def test_names_outlast_the_binary_but_never_come_from_another(native, tmp_path):
    program = shutil.copy(native, tmp_path / "app")
    [records] = run(tmp_path, program, "killed", status=-signal.SIGKILL)
    assert "early" in rows(samples.read(records))
    plugin(tmp_path, "other").replace(program)
    found = samples.read(records)
    assert ("early" in rows(found), found.warnings) == (True, ())
    stored = records.path.with_suffix(".symbols")
    stored.write_text('{"format_version": 2, "names": {}}')
    with pytest.raises(UsageError, match="format version 2"):
        samples.read(records)
    stored.write_text('{"format_version": 1, "na')
    found = samples.read(records)
    assert stacks.hottest([found], 1).functions[0].name == "[app]"
    assert f"{program} has changed" in found.warnings[0]


def test_samples_without_room_are_counted(native, tmp_path):
    [records] = run(tmp_path, native, "deep", buffer_bytes=40 << 10)
    assert records.dropped[Stream.SAMPLES]
    assert "late" in rows(samples.read(records))


def test_a_short_command_leaves_nothing(tmp_path):
    assert run(tmp_path, "true", sampling_delay=1) == []
