"""Bad input gets exit status 2 and one line that names the place and the likely fix."""

from pathlib import Path

import pytest
from support import write

from kernscope.cli.main import main

ADD = ["op", "--api", "from torch import add"]


def refusal(capsys, words):
    assert main(words) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert not Path("results").exists()
    return err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "kernel:\n  id: a\n  testcase_comand: x",
            "k.yaml:3: unknown key 'testcase_comand'; did you mean 'testcase_command'?",
        ),
        ("kernal:\n  id: a", "k.yaml:1: unknown key 'kernal'; did you mean 'kernel'?"),
        ("kernel:\n  id: a\nlatency:\n  kernel_fitler: x", "k.yaml:4: unknown key"),
        ("kernel:\n  id: a\n\ttype: hip", "use spaces, not tabs"),
        ("kernel:\n  source_files: [a, b\n  id: a", "k.yaml:2: not valid YAML"),
        ("kernel:\n  id: a\n  id: b", "k.yaml:3: 'id' is given twice"),
        ("kernel:\n  type: cdua", "k.yaml:2: unknown type 'cdua'; did you mean 'cuda'?"),
        ("kernel:\n  working_dir: ${NOT_SET_HERE}/b", "k.yaml:2: ${NOT_SET_HERE} is not set"),
        ("kernel:\n  testcase_command: run ${NOT_SET_HERE}", "export NOT_SET_HERE="),
        ("kernel:\n  working_dir: nowhere", "k.yaml:2: there is no folder nowhere"),
        (
            "kernel:\n  source_files: kernal.hip",
            "k.yaml:2: there is no file kernal.hip; did you mean 'kernel.hip'?",
        ),
        (
            "kernel:\n  testcase_command: true && false",
            "k.yaml:2: commands do not go through a shell",
        ),
        (
            "kernel:\n  testcase_command: |\n    true\n    false",
            "commands do not go through a shell",
        ),
        ("kernel:\n  testcase_command: echo 'a", "balance the quotes"),
        ("kernel:\n  env: [A=1]", "k.yaml:2: env must be a mapping"),
        ("kernel:\n  bench_target: {module: m}", "bench_target needs `callable:`"),
        (
            "kernel: {id: a}\nperformance: {timeout_seconds: soon}",
            "k.yaml:2: timeout_seconds must be a number",
        ),
        ("kernel: {id: a}\ncorrectness: {backend: acordo}", "did you mean 'accordo'?"),
        ("kernel: {id: a}\nray_config: {cluster_adress: auto}", "did you mean 'cluster_address'?"),
        ("kernel: {id: a}\nscheduler: {environment: rey}", "k.yaml:2: "),
        ("kernel: {id: a}\nscheduler: {max_workers: 0}", "k.yaml:2: max_workers must be"),
        ("kernel: {id: a}\nscheduler: {environment: container}", "pass --docker-image"),
        ("kernel: &a\n  <<: *a", "must be a mapping"),
        ("", "names no kernel"),
        ("just words", "must be a mapping"),
    ],
)
def test_kernel_configs(capsys, text, message):
    write("kernel.hip", "")
    assert message in refusal(capsys, ["analyze", "-k", write("k.yaml", text)])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", "reference.py", "referance.py"], "did you mean 'reference.py'?"),
        (["compare", "reference.py"], "at least 2 kernels"),
        (["compare", "reference.py", "--baseline", "2", "reference.py"], "numbered 0 to 1"),
        (["compare", "--fail-above", "0.05"], "write 5% or 0.05%"),
        (
            ["compare", "reference.py", "reference.py", "--fail-above", "5%", "--no-perf"],
            "needs times",
        ),
        (["compare", "reference.py", "reference.py", "--junit", "."], "--junit: cannot write"),
        (["compare", "--basline", "1"], "did you mean --baseline?"),
        (["compare", "--device", "cdua"], "did you mean 'cuda'?"),
        (["compare", "--timeout", "nan"], "timeout is nan"),
        (["compare", "--kernel-filter", "add("], "not a regular expression"),
        (["analyze", "-k", "absent.yaml"], "cannot read absent.yaml"),
        (["-c", "absent.yaml", "analyze", "reference.py"], "cannot read absent.yaml"),
        (["analyze", "reference.py", "-t", "true", "-o", "reference.py"], "choose another with -o"),
        (["analyze"], "needs a kernel"),
        (
            ["op", "--api", "torch.add"],
            "Invalid API path format 'torch.add'; write it as --api \"from torch import add\"",
        ),
        (
            [*ADD, "--input", "[4]", "x", "flaot32"],
            "unknown dtype 'flaot32'; did you mean 'float32'?",
        ),
        ([*ADD, "--input", "[4,a]", "x", "float32"], "whole numbers"),
        ([*ADD, "--input", "[4]", "x"], "a shape, a name and a dtype"),
        ([*ADD, "--input-mode", "file", "--input", "x.pth", "x"], "Input file not found: x.pth"),
        (
            [*ADD, "--input", "[1]", "[2]", "x", "int8", "--input", "[1][2][3]", "y", "int8"],
            "one shape or 3",
        ),
        ([*ADD, "--other-optional-params", "{alpha: 2}"], "not JSON at character 2"),
        ([*ADD, "--other-optional-params", '{"b": {"is_tensor": true}}'], "params b: the shape"),
        ([*ADD, "--iterations", "0"], "above 0"),
    ],
)
def test_flags(capsys, words, message):
    write("reference.py", "")
    assert message in refusal(capsys, words)


def test_a_traceback_appears_only_with_v(capsys):
    assert main(["analyze", "-v"]) == 2
    assert "Traceback" in capsys.readouterr().err
