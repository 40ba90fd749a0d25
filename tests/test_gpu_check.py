"""scripts/gpu_check.py, on a made tree whose tests are marked `gpu` and need none."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_checking import examples, features, main, record
from gpu_checking.shell import expect
from gpu_checking.tests import has_gpu_mark
from support import ROOT, write

HEAD = "import os, pytest\npytestmark = pytest.mark.gpu\n"
NOTE = "open('ran', 'a').write('{} ')".format


def test_every_example_is_listed_and_all_that_is_listed_exists():
    assert examples.unlisted(ROOT) == []
    for example in examples.listed(ROOT).values():
        assert example.check or example.not_run
        assert all(list(ROOT.glob(f"examples/{pattern}")) for pattern in example.files)
    for pattern in features.OF_TESTS:
        assert has_gpu_mark(ROOT / f"tests/test_{pattern.partition('::')[0]}")
    assert not has_gpu_mark(Path(__file__))


def test_without_a_gpu_it_says_so_and_can_rehearse():
    command = [sys.executable, ROOT / "scripts/gpu_check.py", "-o", "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, Path("out").exists()) == (3, False) and "--cpu" in done.stderr
    chosen = ["--only", "benchmark_cpu", "--only", "simple_cuda_test"]
    done = subprocess.run([*command, "--cpu", *chosen], capture_output=True, text=True)
    assert done.returncode == 4 and "Card: none; a rehearsal" in done.stdout
    assert "--dry-run passed" in done.stdout and "needs an NVIDIA GPU" in done.stdout


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs the check, and gives its status and each step's outcome."""
    write("pyproject.toml", "[tool.pytest.ini_options]\nmarkers = ['gpu']")
    write("examples/one.txt", "1")

    def one(shell):
        expect("the text", shell.run("cat examples/one.txt").stdout, "1")

    listed = {"examples/one": examples.Example("one", "Ones", ("one.txt",), one)}
    monkeypatch.setattr(examples, "listed", lambda root: listed)

    def run(*words, card="H100"):
        monkeypatch.setattr(main, "_machine", lambda on_cpu: (card, {"driver": "580"}))
        status = main.main("", ["-o", "out", *words], tmp_path)
        steps = json.loads(Path("out/gpu_check.json").read_text())["steps"]
        return status, {name.rpartition("::")[2]: step["outcome"] for name, step in steps.items()}

    return run


def test_it_stops_between_tests_and_goes_on_only_with_the_same_tree_and_card(check, capsys):
    tests = "".join(f"def test_{name}(): {NOTE(name)}\n" for name in "ab")
    write("tests/test_new.py", HEAD + tests)
    write("tests/test_browser.py", "import no_such_package")
    left = dict.fromkeys(["examples/one", "test_a", "test_b"], "left")
    assert check("--seconds", "0") == (4, left)
    with pytest.MonkeyPatch.context() as patch:
        run = main.tests.run
        patch.setattr(main.tests, "run", lambda *words: run(*words[:-1], 0.0))
        assert check("--only", "test_new") == (4, left | {"test_a": "passed"})
    write("docs/method.md", "The manual may change.")
    assert check() == (0, dict.fromkeys(left, "passed"))
    assert Path("ran").read_text() == "a b "
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["tests/test_new.py", "2", *"----"] in rows and ["driver", "580"] in rows

    assert check(card="H200")[0] == 2 and "another card" in capsys.readouterr().err
    write("src/new.py", "")
    assert check()[0] == 2 and "another tree" in capsys.readouterr().err


def test_each_way_to_fall_short_is_reported_and_the_rest_still_runs(check, capsys):
    tests = """
        @pytest.fixture
        def untidy():
            yield
            raise OSError("left a mess")
        def test_fails(): assert os.path.exists("mended"), "not mended"
        def test_teardown(untidy): pass
        def test_crashes(): os._exit(0)
        def test_passes(): pass
    """
    write("tests/test_a.py", HEAD + tests.replace("\n        ", "\n"))
    write("tests/test_b.py", HEAD + "import no_such_package")
    write("examples/one.txt", "2")
    write("examples/new.txt", "")
    failed = ["examples/new.txt", "examples/one", "tests/test_b.py"]
    failed += ["test_fails", "test_teardown", "test_crashes"]
    assert check() == (1, dict.fromkeys(failed, "failed") | {"test_passes": "passed"})
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("not mended", "left a mess", "expected 1, found 2"))
    write("mended", "")
    assert check("--retry", "--only", "test_fails")[1]["test_fails"] == "passed"
    assert "retried: tests/test_a.py::test_fails" in capsys.readouterr().out


def test_a_skipped_test_fails_the_check(check):
    write("tests/test_a.py", HEAD + "def test_skips(): pytest.skip('needs nvcc')")
    assert check() == (1, {"examples/one": "passed", "test_skips": "skipped"})


def test_what_running_leaves_in_a_tree_does_not_change_its_hash():
    write("src/a.py", "a")
    before = record.tree_hash(Path())
    write("src/__pycache__/a.pyc", "")
    write("examples/jacobi/jacobi", "\x7fELF")
    assert record.tree_hash(Path()) == before
    Path("src/a.py").rename("src/b.py")
    assert record.tree_hash(Path()) != before
