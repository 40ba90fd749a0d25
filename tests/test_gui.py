"""`report --gui`, on loopback."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import browsing
import pytest
from browsing import column, visit
from support import COMMAND, FIXTURES, write
from workloads import saved

from kernscope.cli.main import main
from kernscope.cli.parser import parse
from kernscope.formats import run_listing

TRACE, COMPARED = FIXTURES / "h100_graph_eager.json.gz", FIXTURES / "h100_compare"


@contextlib.contextmanager
def served(*words):
    command = [*COMMAND, *map(str, words), "--gui", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            found = re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())
            yield int(found[1])
            # A signal can land on any thread, and one that is sent to a thread's id goes there.
            threads = sorted(map(int, os.listdir(f"/proc/{server.pid}/task")))  # noqa: PTH208
            os.kill(next(each for each in threads if each != server.pid), signal.SIGTERM)
            assert server.wait(30) == 130
        finally:
            server.kill()


def get(port, route, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    with contextlib.closing(connection):
        connection.request(method, route, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def ranked(path, rank):
    kernel = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 1, "dur": 5}
    write(path, json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": [kernel]}))


def test_a_folders_runs_are_listed_and_opened_in_a_browser():
    shutil.copytree(COMPARED, "results/compare #1 <b>")
    saved("results/workloads/gemm/MI300X")
    write("results/broken/op_report.json", '{"schema_version": 1, "mode": "op"}')
    with served("report", "results") as port, browsing.chromium() as browser:
        shutil.copy(TRACE, "results/later.json.gz")
        with visit(browser, f"http://127.0.0.1:{port}/") as page:
            assert dict(zip(column(page, 1), column(page, 2), strict=True)) == {
                "later.json.gz": "Trace",
                "broken": "Not shown",
                "workloads/gemm/MI300X": "Counter profile",
                "compare #1 <b>": "Comparison",
            }
            assert "Winner: kernel_1_fused" in page.locator("table").inner_text()
            for name, opening in (("compare #1", "Winner"), ("later", "busy"), ("gemm", "80 %")):
                page.get_by_role("link", name=name).click()
                page.locator("h1", has_text=opening).wait_for()
                page.get_by_role("link", name="All runs").click()
        saved("results/workloads/gemm/MI300X", [("renamed", 5)])
        assert "renamed" in get(port, "/run/workloads/gemm/MI300X")[1]
        status, text = get(port, "/run/broken")
        assert status == 422 and "is damaged" in text


def test_nothing_outside_the_results_is_given_out():
    shutil.copytree(COMPARED, "outside/run")
    ranked("outside/rank1.json", 1)
    write("outside/secret.txt", "private words")
    shutil.copytree(COMPARED, "results/run")
    write("results/notes.txt", "private words")
    write("results/run/logs/kernel.log", "private words")
    ranked("results/job/rank0.json", 0)
    Path("results/by_report").mkdir()
    for link, target in {
        "linked": "outside/run",
        "linked.json": "outside/rank1.json",
        "job/rank1.json": "outside/rank1.json",
        "by_report/compare_report.json": "outside/run/compare_report.json",
    }.items():
        Path("results", link).symlink_to(Path(target).absolute())
    outside = Path("outside").absolute()
    with served("report", "results") as port:
        assert [get(port, route)[0] for route in ("/", "/run/run", "/run/run?x=1")] == [200] * 3
        for route in (
            *("/notes.txt", "/run/notes.txt", "/run/run/logs/kernel.log", "/run/", "/run/."),
            *("/run/run/compare_report.json", "/../outside/secret.txt", "/run/../outside/run"),
            *("/run/%2e%2e/outside/run", "/run/..%2Foutside%2Frun", f"/run/{outside}/run"),
            *("/run/run/../../outside/run", "/run/run%00", "/run/%ff", f"{outside}/secret.txt"),
            *("/run/linked", "/run/linked.json", "/run/job", "/run/by_report"),
        ):
            assert get(port, route) == (404, "There is no such page."), route
        assert get(port, "/", Host=f"elsewhere.invalid:{port}")[0] == 403
        assert get(port, "/", Host="localhost:9000")[0] == 200  # through a tunnel
        assert get(port, "/", "POST")[0] == 501


def test_one_result_is_served_alone_and_as_it_is_written():
    with served("report", TRACE, "--html", "page.html") as port:
        assert get(port, "/") == (200, Path("page.html").read_text())
        assert get(port, "/page.html")[0] == get(port, "/run/page.html")[0] == 404
    with served("diff", TRACE, TRACE) as port:
        assert "Diff: " in get(port, "/")[1]


def test_ranks_are_one_run_and_unrelated_traces_are_several():
    for rank in range(2):
        ranked(f"all/job/rank{rank}.json", rank)
    assert list(run_listing.runs_in(Path("all/job"))) == ["."]
    for name in ("before", "after"):
        shutil.copy(TRACE, f"all/{name}.json.gz")
    Path("all/latest").symlink_to("job")
    assert set(run_listing.runs_in(Path("all"))) == {"job", "before.json.gz", "after.json.gz"}


def test_it_listens_on_loopback_and_8050_unless_asked(monkeypatch):
    assert parse(["report", "x", "--gui"])[0].gui == "8050"
    asked = []

    def listening(*address):
        asked.append(address)
        raise KeyboardInterrupt

    monkeypatch.setattr("kernscope.api.gui.listening", listening)
    for words in (["x", "--gui"], ["--gui", "x"], ["-p", "x", "--gui", "9", "--host", "::1"]):
        assert main(["report", *words]) == 130
    assert asked == [("127.0.0.1", 8050), ("127.0.0.1", 8050), ("::1", 9)]


def test_a_port_that_is_taken_is_said_so(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["report", str(TRACE), "--gui", str(taken.getsockname()[1])]) == 3
    assert "another port" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--gui", "http"], "takes a port"),
        (["--gui", "70000"], "is no port"),
        (["--gui", "0", "--json"], "give one of them"),
        (["--host", "127.0.0.1"], "give --gui too"),
        (["--gui", "0", "--html", "a.html"], "is a folder of runs"),
    ],
)
def test_flags_that_cannot_be_met(words, said, capsys):
    shutil.copytree(COMPARED, "results/run")
    assert main(["report", "results", *words]) == 2
    assert said in capsys.readouterr().err
