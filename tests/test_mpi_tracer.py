"""The MPI library in real programs, under Open MPI and MPICH."""

import io
import os
import subprocess
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from support import ROOT, need, write
from traced import LAUNCHERS

from kernscope.analysis.tracing.mpi import analyze
from kernscope.collect.tracing import mpi, preload
from kernscope.formats.tracing import mpi as mpi_records
from kernscope.formats.tracing import process
from kernscope.formats.tracing.records import Records
from kernscope.model.trace_settings import TraceSettings
from kernscope.present import text
from kernscope.present.mpi import parts_of
from kernscope.present.sections import show

PROGRAMS = ROOT / "tests/programs"
HOST = """
    #include <dlfcn.h>
    int main(int argc, char **argv) {
      int status = 0;
      for (int i = 2; i < argc; i++) {
        int (*play)(const char *) = dlsym(dlopen(argv[i], RTLD_NOW | RTLD_LOCAL), "play");
        status += play(argv[1]);
      }
      return status;
    }
"""
STUB = """
    int MPI_Init(void *argc, void *argv) { return 40; }
    int MPI_Barrier(int communicator) { return communicator; }
    int play(const char *scene) { return MPI_Init(0, 0) + MPI_Barrier(2); }
"""
both = pytest.mark.parametrize("flavour", LAUNCHERS)


class Run:
    def __init__(self, folder, flavour, *command, **settings):
        libraries = [mpi.library()]
        preload.recorder()
        variables = preload.variables(libraries, folder, TraceSettings(**settings), time.time_ns())
        launcher = [*LAUNCHERS[flavour].split(), "-n", "2"] if flavour else []
        self.done = subprocess.run(
            [*launcher, "env", *map("=".join, variables.items()), *command],
            env=os.environ | {"UCX_TLS": "self,sm"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.records = sorted(map(Records, folder.glob("*.records")), key=lambda r: r.rank or 0)
        self.logs = [mpi_records.read(records) for records in self.records]
        self.processes = [
            process.read(records, log and log.timeline)
            for records, log in zip(self.records, self.logs, strict=True)
        ]
        self.analysis = analyze(self.processes, self.logs)
        self.report = self.analysis.report

    def warnings(self):
        return [warning for warning in self.report.warnings if "had no core" not in warning]

    def calls(self):
        return {call.name.removeprefix("MPI_"): call for call in self.report.calls}

    def arrows(self):
        """The ranks of each, and the timelines and rows of its two ends."""
        for arrows in self.analysis.arrows:
            source, target = (self.processes[p].timeline for p in (arrows.source, arrows.target))
            for start, end in zip(arrows.source_rows, arrows.target_rows, strict=True):
                yield source, start, target, end


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")

    def built(compiler, source, *flags):
        need(compiler)
        if "\n" in source:
            source = write(folder / f"text{abs(hash(source))}.c", source)
        target = folder / f"{compiler}-{(PROGRAMS / source).name}.out"
        if not target.exists():
            subprocess.run([compiler, PROGRAMS / source, *flags, "-w", "-o", target], check=True)
        return target

    return built


@pytest.fixture
def scene(build, tmp_path):
    def play(flavour, name, *others, prefix=(), **settings):
        module = build(f"mpicc.{flavour}", "mpi_scenes.c", "-shared", "-fPIC", "-pthread")
        host = build("cc", HOST, "-ldl")
        return Run(tmp_path, flavour, *prefix, host, name, *others, module, **settings)

    return play


@both
def test_calls_from_c_have_their_counts_bytes_and_peers(build, tmp_path, flavour):
    run = Run(tmp_path, flavour, build(f"mpicc.{flavour}", "mpi_calls.c"), tmp_path / "file")
    assert (run.done.returncode, run.done.stdout.count("done")) == (0, 2), run.done.stderr
    assert [each for each in run.warnings() if "waiting is not measured" not in each] == []
    exchanged = 7 + 8 + 9 + 10 + 11 + 12 + 40 * 14 + 15 + 16 + 17
    ints = {
        "Send": (5, 1 + 3 + 4 + 2 * 7),
        "Recv": (3, 1 + 2 + 3),
        "Mrecv": (1, 4),
        "Sendrecv": (2, 2 * 5),
        "Sendrecv_replace": (2, 4 * 6),
        "Isend": (2 * 48, 2 * (exchanged - 7)),
        "Irecv": (2 * 50, 2 * exchanged),
        "Start": (6, 6 * 13),
        "Startall": (6, 6 * 13),
        "Bsend": (2, 0),
        "Barrier": (4, 0),
        "Bcast": (2, 2 * 25),
        "Reduce": (2, 3),
        "Allreduce": (2, 2 * 10),
        "Iallreduce": (2, 2 * 11),
        "Gatherv": (2, 2 + 3),
        "Scatter": (2, 2 * 6),
        "Allgather": (2, 2 * 7),
        "Alltoall": (2, 4 * 8),
        "Alltoallv": (2, 4 * 4),
        "Alltoallw": (2, 4 * 4),
        "Reduce_scatter": (2, 2 * 5),
        "Put": (2, 2 * 20),
        "Win_fence": (4, 0),
        "File_write_at_all": (2, 2 * 30),
    }
    calls = run.calls()
    assert {name: (calls[name].calls, (calls[name].bytes or 0) / 4) for name in ints} == ints
    each_way = 4 * (6 + exchanged + 3 * 13)
    assert [(t.source, t.target, t.messages, t.bytes) for t in run.report.traffic] == [
        (0, 1, 58, each_way + 4 * 15),
        (1, 0, 53, each_way),
    ]
    assert (run.report.matched_messages, run.report.matched_collectives) == (111, 18)
    for rank, log in enumerate(run.logs):
        timeline = log.timeline
        shown = {
            (timeline.name_of(r), timeline.arguments_of(r)) for r in range(len(timeline.events))
        }
        messages = [a for _, a in shown if a.tag is not None]
        assert {a.tag for a in messages} == set(range(1, 18))
        assert all((a.peer, a.bytes) == (1 - rank, 4 * a.tag) for a in messages)
        roots = {name: a.peer for name, a in shown if name in ("MPI_Bcast", "MPI_Reduce")}
        assert roots == {"MPI_Bcast": 1, "MPI_Reduce": 1}
    ends = Counter()
    for source, start, target, end in run.arrows():
        assert source.events.start[start] < target.events.end[end]
        ends[source.arguments_of(start).tag, target.name_of(end)] += 1
    assert (ends[3, "MPI_Recv"], ends[8, "MPI_Waitany"], ends[14, "MPI_Waitall"]) == (1, 2, 80)


@both
def test_each_of_fortrans_bindings_is_seen_once(build, tmp_path, flavour):
    run = Run(tmp_path, flavour, build(f"mpifort.{flavour}", "mpi_bindings.f90"))
    assert run.done.returncode == 0, run.done.stderr
    assert {name: (call.calls, call.bytes) for name, call in run.calls().items()} == {
        "Init": (2, None),
        "Irecv": (6, 120),
        "Send": (6, 120),
        "Wait": (6, None),
        "Allgather": (6, 48),
        "Finalize": (2, None),
    }
    assert sorted(s.arguments_of(row).tag for s, row, _, _ in run.arrows()) == [1, 1, 2, 2, 3, 3]


def test_waiting_is_found_in_a_module_loaded_beside_a_serial_stub(scene, build):
    run = scene("mpich", "late", build("cc", STUB, "-shared", "-fPIC"))
    assert run.done.returncode == 42
    first, second = run.report.ranks
    assert min(first.late_sender_us, first.late_receiver_us, first.collective_wait_us) > 0
    assert first.waited_for == 1
    assert second.caused_us == pytest.approx(first.wait_us)
    assert second.outside_us >= 300_000
    assert run.calls()["Barrier"].calls == 4
    assert len(run.logs[0].timeline.events) < 20 + run.calls()["Test"].total_us / 100


def test_brief_work_between_polls_is_not_time_in_mpi(scene):
    run = scene("mpich", "overlap")
    assert all(row.outside_us >= 20_000 for row in run.report.ranks)
    assert ["between polls" in " ".join(each.notes()) for each in run.records] == [True, True]


def test_a_function_with_large_counts_works_where_mpi_lacks_it(scene):
    run = scene("openmpi", "large")
    assert run.done.returncode == 0, run.done.stderr
    assert (run.calls()["Allgatherv"].calls, run.calls()["Allgatherv"].bytes) == (2, 5)


def test_totals_stay_exact_when_records_are_dropped(scene):
    run = scene("mpich", "flood", buffer_bytes=1 << 20)
    call = run.calls()["Sendrecv_replace"]
    assert (call.calls, call.bytes) == (80_000, 160_000)
    assert [(t.source, t.target, t.messages) for t in run.report.traffic] == [
        (0, 0, 40_000),
        (1, 1, 40_000),
    ]
    assert 0 < run.report.matched_messages < 80_000
    assert ["found no room" in warning for warning in run.warnings()] == [True]


def test_messages_match_when_earlier_ones_were_sent_before_the_window(scene):
    run = scene("mpich", "window", delay=0.5)
    sizes = [(s.arguments_of(a).bytes, t.arguments_of(b).bytes) for s, a, t, b in run.arrows()]
    assert sizes[-10:] == [(size, size) for size in range(11, 21)]
    assert all("at the window's edges" in warning for warning in run.warnings())


def test_threads_that_reuse_each_others_requests_are_all_matched(scene):
    run = scene("mpich", "threads")
    assert (run.report.matched_messages, run.calls()["Waitall"].calls) == (16_000, 16_000)
    assert ["several threads" in warning for warning in run.warnings()] == [True]


def test_damaged_records_are_still_analysed(scene, tmp_path):
    run = scene("mpich", "rally")
    whole, damaged = run.records[0].path.read_bytes(), tmp_path / "damaged"
    places = [at + byte for at in range(4096, len(whole), 4096) for byte in range(16, 160)]

    @given(st.dictionaries(st.sampled_from(places), st.integers(0, 255), min_size=20, max_size=60))
    def check(changes):
        data = np.frombuffer(whole, np.uint8).copy()
        data[list(changes)] = list(changes.values())
        damaged.write_bytes(data.tobytes())
        log = mpi_records.read(Records(damaged))
        report = analyze(run.processes, [log, run.logs[1]]).report
        assert report.matched_messages <= 40
        show(text.console(io.StringIO()), parts_of(report, 3))

    settings(max_examples=25)(check)()


def test_a_killed_rank_keeps_its_calls(scene):
    run = scene("mpich", "killed")
    assert run.done.returncode != 0
    assert run.report.matched_collectives >= 1
    assert "ranks 0, 1 ended without finishing MPI" in run.warnings()


def test_messages_recover_the_clock_of_a_host_that_booted_earlier(scene, build):
    hosts = """
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        static int rank(void) { return atoi(getenv("PMI_RANK")); }
        int gethostname(char *name, size_t size) {
          return snprintf(name, size, "node%d", rank()) < 0;
        }
        int clock_gettime(clockid_t clock, struct timespec *time) {
          long status = syscall(SYS_clock_gettime, clock, time);
          if (clock == CLOCK_BOOTTIME) time->tv_sec += rank();
          return status;
        }
    """
    as_hosts = f'LD_PRELOAD="$LD_PRELOAD {build("cc", hosts, "-shared", "-fPIC")}" exec "$@"'
    run = scene("mpich", "rally", prefix=["sh", "-c", as_hosts, "-"])
    pairs = [pair for pair in zip(run.processes, run.logs, strict=True) if pair[1]]
    (first, second), logs = zip(*pairs, strict=True)
    wrong = structs.replace(second, wall_ns=first.wall_ns)
    clock = analyze([first, wrong], logs).clocks["node1"]
    moment = np.array([second.end])
    assert abs(clock.common(moment) - (moment - 10**9 + first.wall_ns)) <= clock.error_ns < 10**9


def test_an_unknown_mpi_is_left_alone_with_a_note(build, tmp_path):
    strange = f"""{STUB}
    int PMPI_Comm_group(void) {{ return 1; }}
    int PMPI_Get_library_version(char *text, int *length) {{
      __builtin_strcpy(text, "Strange MPI 1.0");
      return 0;
    }}
    """
    run = Run(
        tmp_path, None, build("cc", HOST, "-ldl"), "", build("cc", strange, "-shared", "-fPIC")
    )
    assert (run.done.returncode, run.report) == (42, None)
    assert ["(Strange MPI 1.0)" in note for note in run.records[0].notes()] == [True]


def test_a_program_without_mpi_is_not_touched(tmp_path):
    need("cc")
    run = Run(tmp_path, None, "sh", "-c", "echo out; exit 3")
    assert (run.done.returncode, run.done.stdout, run.done.stderr) == (3, "out\n", "")
    assert run.report is None
