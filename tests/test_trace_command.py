"""`kernscope trace` round small programs: what passes through, and what survives."""

import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import COMMAND, cuda_headers, eventually, is_gone, shared, write
from traced import ENV, calls, kernscope, program, reported, timeline

import kernscope as api
from kernscope.api import trace_files
from kernscope.collect.tracing import meeting
from kernscope.process import secrecy
from kernscope.process.launchers import Place, place

STEPS = r"""
    #include <nvtx3/nvToolsExt.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/wait.h>
    #include <time.h>
    #include <unistd.h>
    static inline __attribute__((always_inline)) void sleep_past_the_window(void) {
      long until = atol(getenv("KERNSCOPE_TRACE_UNTIL")) + 1000000;
      struct timespec time = {until / 1000000000, until % 1000000000};
      clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &time, NULL);
    }
    volatile long sum;
    __attribute__((noinline)) void step(long i) { sum += i * i + (sum >> 3); }
    __attribute__((noinline)) void finish(const char *how) {
      nvtxRangePushA("ending");
      if (!strcmp(how, "crash")) raise(SIGSEGV);
      if (!strcmp(how, "hang")) printf("%d\n", getpid()), fflush(stdout), sleep(100);
      if (!strcmp(how, "nap")) nvtxMarkA("early"), sleep_past_the_window(), nvtxMarkA("late");
      if (!strncmp(how, "slow", 4)) usleep(400000);
      if (!strcmp(how, "slow crash")) raise(SIGSEGV);
      if (!strcmp(how, "slow _exit")) _exit(0);
      if (!strcmp(how, "slow exec")) execlp("sleep", "sleep", "1", NULL);
      if (!strcmp(how, "fork") && !fork()) step(1), nvtxMarkA("child"), exit(0);
      wait(NULL);
      nvtxRangePop();
    }
    int main(int argc, char **argv) {
      for (long i = atol(argv[1]); i > 0; i--) step(i);
      finish(argv[2]);
      return 0;
    }
"""
RANGES = r"""
    #include <nvtx3/nvToolsExt.h>
    int main(void) {
      nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
      nvtxEventAttributes_t a = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
      a.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
      a.message.registered = nvtxDomainRegisterStringA(domain, "registered");
      int wrong = nvtxRangePop() >= 0 || nvtxRangePushA("outer") != 0;
      nvtxRangeId_t id = nvtxRangeStartW(L"wide é€\U0001F600");
      wrong |= nvtxDomainRangePushEx(domain, &a) != 0 || nvtxRangePushA("inner") != 1;
      nvtxDomainRangePop(domain), nvtxMarkA("mark");
      nvtxRangePop(), nvtxRangePop(), nvtxRangeEnd(id), nvtxRangeEnd(id);
      for (int i = 0; i < 70; i++) nvtxRangePushA("deep");
      for (int i = 0; i < 70; i++) wrong |= nvtxRangePop() != 69 - i;
      return wrong;
    }
"""


def with_nvtx(source, folder):
    return program(source, f"-I{cuda_headers('nvtx3/nvToolsExt.h')}", "-ldl", folder=folder)


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    app = with_nvtx(STEPS, tmp_path_factory.mktemp("steps"))
    api.instrument([app], include="step", output=f"{app}.inst")
    return f"{app}.inst"


@pytest.fixture(autouse=True)
def _without_the_users_settings(monkeypatch):
    monkeypatch.setenv(*next(iter(ENV.items())))


def counts(report, kind="function"):
    return {row.name: row.calls for row in report.functions if row.kind == kind}


def test_input_output_descriptors_and_status_pass_through():
    script = 'cat; echo "$1" >&2; echo more >&3; exit 7'
    command = [*COMMAND, "trace", "-q", "--", "sh", "-c", script, "sh", "--sample a  b"]
    shell = ["sh", "-c", '"$@" 3>third', "sh", *command]
    done = subprocess.run(shell, input="in\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout, Path("third").read_text()) == (7, "in\n", "more\n")
    assert done.stderr == "--sample a  b\nwarning: the program exited with status 7\n"


def test_secrets_reach_the_program_and_no_file():
    words = ["sh", "-c", 'echo "$@" >seen', "sh", "swordfish-1", "--api-key", "swordfish-2", "3"]
    done, report = reported("trace", "-o", "out/%arg6%", "--", *words, HUB_TOKEN="swordfish-1")
    assert Path("seen").read_text() == "swordfish-1 --api-key swordfish-2 3\n"
    assert report["command"][4:] == ["(hidden)", "--api-key", "(hidden)", "3"]
    saved = [bytes(path) + path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    assert saved and b"swordfish" not in b"".join(saved) and "swordfish" not in done.stderr


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("app --api-key 'two words' --size 3", "app --api-key (hidden) --size 3"),
        ("app '--password=two words' 3", "app (hidden) 3"),
        ("app --token --eos-token 2", "app --token --eos-token 2"),
        ("sh -c 'app --token abc; ls'", "sh -c 'app (hidden) ls'"),
        ("env HF_TOKEN=swordfish N=123456789 app", "env 'HF_TOKEN=(hidden)' N=123456789 app"),
        ('app "it\'s-a-secret"', "app (hidden)"),
    ],
)
def test_a_command_is_shown_without_secrets(line, shown):
    assert secrecy.shown_line(shlex.split(line), {"DB_PASSWORD": "it's-a-secret"}) == shown


def test_what_was_recorded_before_a_crash_opens(steps):
    done, report = reported("trace", "--", steps, 5, "crash")
    assert done.returncode == report["exit_status"] == 128 + signal.SIGSEGV
    assert calls(report, "function") == {"main": 1, "step": 5, "finish": 1}
    assert "killed by SIGSEGV" in report["warnings"][0]
    (ending,) = timeline(report).named("ending")
    assert (ending.parent.name, ending.parent.parent.name) == ("finish", "main")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_kernscope_ends_the_program_and_loses_nothing(steps, number):
    command = [*COMMAND, "trace", "-o", "out", "--", steps, "5", "hang"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ours:
        pid = int(ours.stdout.readline())
        assert eventually(lambda: any(Path("out").glob("latest/records/*/run.json")))
        ours.send_signal(number)
    assert eventually(lambda: is_gone(pid))
    report = api.report("out", output_dir="again")
    passed_on = number == signal.SIGTERM
    assert (ours.returncode, report.exit_status) == ((143, 143) if passed_on else (-9, None))
    assert counts(report) == {"main": 1, "step": 5, "finish": 1}
    assert len(timeline({"path": "again"}).named("ending")) == 1


@pytest.mark.parametrize("ending", ["crash", "_exit", "exec"])
def test_a_childs_calls_under_way_last_until_it_ends(steps, ending):
    report = api.trace(["sh", "-c", f"{steps} 1 'slow {ending}'; sleep {int(ending != 'exec')}"])
    (finish,) = (row for row in report.functions if row.name == "finish")
    assert 400_000 <= finish.total_us < report.duration_us - 500_000 and report.warnings == ()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_whether_sent_to_kernscope_or_to_its_group(send):
    script = """
        import signal
        numbers = signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        for _ in range(4):
            print(signal.sigtimedwait(numbers, 60).si_signo if _ else "ready", flush=True)
    """
    command = [*COMMAND, "trace", "-q", "--", sys.executable, write("count.py", script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as ours:
        assert ours.stdout.readline() == b"ready\n"
        assert eventually(lambda: any(Path().glob("*/latest/records/*/run.json")))
        for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1):
            send(ours.pid, number)
            assert int(ours.stdout.readline()) == number
            time.sleep(0.15)  # for a second one to come, which would be read in the next's place
    assert ours.returncode == 0


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- >&-"])
def test_the_status_is_the_programs_though_the_report_cannot_be_printed(redirection):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "trace", "--", "sh", "-c", "exit 7"]
    assert subprocess.run(shell).returncode == 7


def test_a_full_buffer_drops_and_counts_slices_and_keeps_the_totals(steps):
    report = api.trace([steps, "90000", "return"], buffer_size=1)
    (records,) = Path(report.path).glob("records/*/*.records")
    assert records.stat().st_size <= 1 << 20
    assert counts(report)["step"] == 90_000
    shown = sum(each.category == "function" for each in timeline({"path": report.path}).slices)
    assert 0 < shown == 90_002 - report.dropped["function_calls"]
    assert any("raise --buffer-size" in warning for warning in report.warnings)


def test_a_limit_on_the_size_of_files_does_not_kill_the_program(steps):
    report = api.trace(["sh", "-c", f"ulimit -f 200; exec {steps} 90000 return"])
    assert report.exit_status == 0 and report.dropped and counts(report)["step"] == 90_000


def test_a_window_clips_what_spans_it_and_leaves_out_the_rest(steps):
    report = api.trace([steps, "5", "nap"], delay=1.5, duration=0.1)
    assert (counts(report), counts(report, "range")) == ({"main": 1, "finish": 1}, {"ending": 1})
    assert {each.end - each.start for each in timeline({"path": report.path}).slices} == {10**8}
    assert "before the window began" in api.trace([steps, "5", "x"], delay=500).summary[-1]


def test_samples_from_a_shared_core_are_doubted(steps):
    core = str(min(os.sched_getaffinity(0)))
    spin = f"(ulimit -t 1; {steps.removesuffix('.inst')} {10**12} return)"
    script = f"{spin} & {spin}; wait"
    report = api.trace(["taskset", "-c", core, "sh", "-c", script], sample=100)
    assert any("had to share a core" in warning for warning in report.warnings)
    said = " ".join(report.summary)
    assert "a core was shared" in said and "give or take" not in said
    api.report(report.path, html="page.html")
    assert "over threads and ranks. A core was shared" in Path("page.html").read_text()


def test_a_forked_child_has_records_and_a_tree_of_its_own(steps):
    report = api.trace([steps, "5", "fork"])
    assert (counts(report)["step"], counts(report, "range")) == (6, {"ending": 1, "child": 1})
    assert len(report.processes) == len(list(Path(report.path).glob("wall_clock-*"))) == 2


def test_every_kind_of_nvtx_range():
    report = api.trace([with_nvtx(RANGES, Path())])
    assert (report.exit_status, report.dropped) == (0, {"ranges": 6})
    trace = timeline({"path": report.path})
    outer, wide, registered, inner, mark = (
        trace.named(name)[0] for name in ("outer", "wide é€😀", "registered", "inner", "mark")
    )
    assert outer.start < wide.start < registered.start < inner.start < registered.end
    assert registered.end < mark.start == mark.end < inner.end < outer.end < wide.end
    assert len(trace.named("deep")) == 64


def test_a_users_settings_file_chooses_the_files_and_flags_go_over_it(steps, monkeypatch):
    settings = """
        ROCPROFSYS_TRACE = false;
        ROCPROFSYS_FLAT_PROFILE = true;
        ROCPROFSYS_OUTPUT_PATH = out-%tag%
        ROCPROFSYS_OUTPUT_PREFIX = mine-
        ROCPROFSYS_TIME_OUTPUT = OFF
        ROCPROFSYS_USE_PID = OFF
    """
    monkeypatch.delenv(*ENV)
    monkeypatch.setenv("ROCPROFSYS_CONFIG_FILE", write("user.cfg", settings))
    for count, flat, deepest in (("5", None, 0), ("6", False, 3)):
        (file,) = api.trace([steps, count, "return"], flat=flat).files
        assert Path(file) == Path("out-app.inst/mine-wall_clock.txt").absolute()
        assert max(row.depth for row in api.report(file).tree) == deepest
    assert counts(api.report("out-app.inst"))["step"] == 6
    assert counts(api.report("out-app.inst/records"))["step"] == 5


def test_without_a_compiler_the_program_still_runs():
    done = kernscope("trace", "--", "echo", "hi", CC="none", KERNSCOPE_CACHE=str(Path.cwd() / "c"))
    assert (done.returncode, done.stdout) == (0, "hi\n")
    assert done.stderr.count("install gcc") == 1


def test_the_ranks_of_a_launch_agree_on_a_folder_and_other_launches_get_others(monkeypatch):
    def launch(name):
        monkeypatch.setenv("SLURM_STEP_ID", name)

        def join(rank):  # some start in the next minute
            return meeting.records_folder(Path("out"), f"12.0{rank % 2}", Place(rank, 8))

        with ThreadPoolExecutor(8) as pool:
            (folder,) = set(pool.map(join, range(8)))
            assert sum(pool.map(lambda r: meeting.is_last(folder, Place(r, 8)), range(8))) == 1
        return folder

    assert len({launch(name) for name in "0010"}) == 4


def test_under_srun_a_rank_says_that_the_others_are_elsewhere(steps):
    slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "9"}
    done = kernscope("trace", "-o", "out", "--", steps, 1, "return", **slurm)
    assert done.stderr.startswith("Recording to ") and done.returncode == 0
    assert Path("out/latest/wall_clock-0.txt").exists()
    report = api.report("out")
    assert "has 1 of 2 ranks" in " ".join(report.warnings) and "`-o " in report.summary[-1]
    kernscope(
        "trace",
        "-o",
        "out",
        "--",
        steps,
        2,
        "x",
        **slurm | {"SLURM_PROCID": "1", "SLURM_JOB_ID": "10"},
    )
    assert counts(api.report("out"))["step"] == 2
    assert place({"RANK": "0", "WORLD_SIZE": "1"} | slurm) == (0, 2)
    assert place({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}) is None  # a batch script


def test_damaged_records_give_a_report_or_a_clear_error(steps):
    folder = Path(api.trace([steps, "20", "return"]).path)
    (path,) = folder.glob("records/*/*.records")
    whole = path.read_bytes()
    busy = [at for at, byte in enumerate(whole) if byte or any(whole[at // 8 * 8 :][:8])]

    @given(
        st.dictionaries(st.sampled_from(busy), st.integers(0, 255)), st.integers(0, 2 * len(whole))
    )
    def check(changes, length):
        data = bytearray(whole)
        for at, byte in changes.items():
            data[at] = byte
        path.write_bytes(data[:length])
        report = api.report(folder, perfetto="perfetto-trace-0.proto")
        assert length >= len(whole) or changes or report.warnings
        assert not report.processes or timeline({"path": "."})

    check()


def test_a_damaged_manifest_is_a_clear_error():
    folder = Path(api.trace(["true"]).path)
    (folder / "records/rank-0/run.json").write_text("{")
    with pytest.raises(api.UsageError, match=r"cannot read .*run\.json.*trace the program again"):
        api.report(folder)


def test_running_out_of_memory_for_the_files_is_said_and_keeps_the_status(monkeypatch):
    monkeypatch.setattr(trace_files, "write_each", mock.Mock(side_effect=MemoryError))
    report = api.trace(["sh", "-c", "exit 7"])
    assert report.exit_status == 7 and "written (out of memory)" in report.warnings[0]


def test_report_opens_rocprof_sys_files_and_converts_other_timelines():
    table = shared("amd/rocprof-sys")
    done = kernscope("report", table)
    assert done.returncode == 0 and done.stdout.startswith("The top function is "), done.stderr
    trace = Path(__file__).with_name("fixtures") / "h100_graph_eager.json.gz"
    report = api.report(trace, perfetto="perfetto-trace-0.proto")
    kernels = [each for each in timeline({"path": "."}).slices if each.category == "kernel"]
    assert len(kernels) == sum(row.calls for row in report.kernels) > 0
    with pytest.raises(api.UsageError, match="--perfetto is not for"):
        api.report(table, perfetto="x.proto")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("trace", "no program to trace"),
        ("trace -- ./absent", "cannot run ./absent"),
        ("trace true --its-own", "put -- before both"),
        ("trace --sample 0 -- true", "sample"),
        ("trace --delay nan -- true", "delay"),
        ("trace --buffer-size 0 -- true", "--buffer-size is 0"),
        ("trace -c absent.cfg -- true", "absent.cfg"),
        (f"trace -o {os.devnull}/x -- true", "cannot make a folder"),
        ("instrument -o x --sample 9 -- true", "-o runs nothing"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(words, said, capsys):
    from kernscope.cli.main import main

    assert main(words.split()) == 2
    assert said in capsys.readouterr().err and not os.listdir()  # noqa: PTH208
