"""What the user of `profile`, `list` and `info` types and reads."""

import io
import json
import logging
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from rich.console import Console
from support import write
from workloads import workload

import kernscope
from kernscope.analysis.counters.catalog import METRICS, PROFILES
from kernscope.analysis.counters.sheets import ARCHITECTURES
from kernscope.analysis.counters.summary import summarize
from kernscope.cli.main import main
from kernscope.cli.parser import parse
from kernscope.present.profile import as_text, show_profile
from kernscope.present.profile_page import figure

EVERY = list(METRICS.values())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("./app", {"target": "./app", "num_replays": 1, "timeout": None, "name": None}),
        ("'./app --size 3' -n 5", {"target": "./app --size 3", "num_replays": 5}),
        ("-k gemm ./app -m a,b -m c", {"kernel": ["gemm"], "metrics": ["a", "b", "c"]}),
        ("--no-counters --timeout 0 ./app", {"time_only": True, "timeout": None}),
        (
            "-n run -n 2 --path out -- ./app",
            {"name": "run", "num_replays": 2, "workload_dir": "out"},
        ),
        (
            "-k a b -d 1 3:4 -- python t.py -n 9 -- x",
            {
                "kernel": ["a", "b"],
                "dispatch": ["1", "3:4"],
                "num_replays": 1,
                "target": ["python", "t.py", "-n", "9", "--", "x"],
            },
        ),
        ("-- 'my app'", {"target": ["my app"]}),
    ],
)
def test_metrix_and_rocprof_compute_command_lines(line, expected):
    write("my app", "")
    arguments, _ = parse(["profile", *shlex.split(line)])
    assert {name: getattr(arguments, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("profile", "no program"),
        ("profile python train.py", "profile -- python train.py"),
        ("profile ./app --size 3", "put --"),
        ("profile ./app --agregate", "did you mean --aggregate"),
        ("profile ./app --num-replays many", "no whole number"),
        ("profile ./app --timeout -1", "seconds"),
        ("profile -b 2 -- ./app", "`kernscope report` takes -b"),
        ("info metric ''", "unknown metric"),
        ("list metrics -c memory_cach", "did you mean 'memory_cache'"),
        ("list metrics --arch gfx1", "gfx942"),
        ("list profiles -c compute", "leave it out"),
        ("info metric memory.l2_hitrate", "did you mean 'memory.l2_hit_rate'"),
        ("info profile nothing", "quick"),
        ("info counter NOTHING", "list counters"),
    ],
)
def test_bad_command_lines_get_a_remedy(line, said, capsys):
    assert main(shlex.split(line)) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "heard"),
    [
        ([], ["notice", "trouble", "doubt"]),
        (["-q"], ["trouble", "doubt"]),
        (["--log", "error"], []),
        (["-l", "info"], ["step", "notice", "trouble", "doubt"]),
    ],
)
def test_the_log_goes_to_standard_error(flags, heard, capsys, monkeypatch):
    def profile(command):
        for level, words in ((20, "step"), (25, "notice"), (30, "trouble")):
            logging.getLogger("kernscope").log(level, words)
        return structs.replace(summarize(workload([(command, 1)]), EVERY), warnings=("doubt",))

    monkeypatch.setitem(vars(kernscope), "profile", profile)
    assert main(["profile", "--json", *flags, "app"]) == 0
    shown = capsys.readouterr()
    assert [line.split()[-1] for line in shown.err.splitlines()] == heard
    assert json.loads(shown.out)["kernels"][0]["name"] == "app"


def _lines(result, width=None):
    buffer = io.StringIO()
    show_profile(Console(file=buffer, width=width or 10_000), result)
    return [" ".join(line.split()) if not width else line for line in buffer.getvalue().split("\n")]


def test_the_report_has_titles_units_and_ranges():
    launches = workload([("copy", 10), ("copy", 30)], TCC_HIT_sum=[25, 225], TCC_REQ_sum=1e6)
    lines = _lines(summarize(launches, EVERY))
    assert "Duration: 10.00 µs to 30.00 µs, mean 20.00 µs (2 dispatches)" in lines
    assert "Bytes moved, L2 128 MB" in lines and "Grid: 8 blocks of 256 threads" in lines
    assert lines.index("Cache performance") < lines.index("L2 hit rate 83.33 % (50 to 90)")
    assert 0 < sum(line.startswith("No value") for line in lines) < 10


def test_an_impossible_value_is_marked():
    lines = _lines(summarize(workload([("copy", 10)], TCC_MISS_sum=-25), EVERY))
    assert "L2 hit rate 150 % suspect" in lines


def test_a_long_report_shows_each_kernel_and_fits_80_columns():
    launches = [("a" * 200, 100)] * 300 + [("brief\x1b[2J", 1)]
    finding = kernscope.Finding(flaw="spills", evidence="it spills " * 20, change="use less " * 20)
    diagnosis = kernscope.Diagnosis(
        index=0, name="a" * 200, share=1, bound=None, verdict="Slow.", findings=(finding,)
    )
    result = summarize(workload(launches), EVERY, aggregate=False)
    result = structs.replace(result, diagnoses=(diagnosis,))
    lines = _lines(result, 80)
    assert max(map(len, lines)) <= 80 and len(lines) < 800
    assert "Kernel 1, dispatch 300: brief" in lines
    assert any("of 301 dispatches, the costliest" in line for line in lines)
    assert any(line.strip().startswith("Try: use less") for line in lines[-6:])
    assert as_text(result).count("Duration:") == 301


@pytest.mark.parametrize(
    ("times", "shown"),
    [([900, 1, 1], 3), ([900, 800] + [1] * 98, 2), ([1] * 50, 20), ([1] * 200, 10)],
)
def test_only_costly_kernels_are_diagnosed_on_screen(times, shown):
    result = summarize(workload([(f"k{at}", us) for at, us in enumerate(times)]), EVERY)
    diagnoses = tuple(
        kernscope.Diagnosis(index=k.index, name=k.name, share=k.share, bound=None, verdict="Slow.")
        for k in result.kernels[:100]
    )
    result = structs.replace(result, diagnoses=diagnoses, warnings=("Mind this.",))
    assert _lines(result).count("Slow.") == shown
    assert as_text(result).count("Slow.") == len(diagnoses) and "Mind this." in as_text(result)


@given(st.floats(-1e18, 1e18))
def test_a_figure_reads_back_within_half_a_percent(value):
    assert float(figure(value).replace(",", "")) == pytest.approx(value, rel=0.005, abs=1e-300)


def test_a_term_is_spelt_out_where_it_changes_and_functions_are_explained(capsys):
    assert main(["info", "metric", "HBM_read_bandwidth", "--arch", "amd"]) == 0
    said = capsys.readouterr().out
    assert (said.count("hbm_read = "), said.count("  T: "), said.count("first(a, b): ")) == (
        3,
        1,
        1,
    )
    assert main(["info", "profile", "memory_bandwidth", "--arch", "gfx942"]) == 0
    assert capsys.readouterr().out.count("hbm_read = ") == 1


def test_every_function_of_the_formulas_is_explained(capsys):
    assert main(["list", "metrics", "--arch", "amd"]) == 0
    formulas, _, glossary = capsys.readouterr().out.partition("In these formulas")
    used = set(re.findall(r"(\w+)\(", formulas)) - {"min", "max", "floor", "ceil", "round"}
    assert "barring" in used and used == set(re.findall(r"(\w+)\(", glossary))


def test_every_metric_has_a_formula_or_a_reason_on_every_architecture():
    every = sorted(name for names in ARCHITECTURES.values() for name in names)
    metrics = kernscope.listing("metrics").metrics
    assert [metric.name for metric in metrics] == list(METRICS)
    for metric in metrics:
        assert sorted(name for f in metric.formulas for name in f.architectures) == every
        assert all(bool(f.formula) != bool(f.reason) for f in metric.formulas)


def test_alike_architectures_share_a_formula():
    (rate,) = kernscope.info("metric", "memory.l2_hit_rate", arch="amd").metrics
    (formula,) = rate.formulas
    assert formula.architectures == ARCHITECTURES["rocm"]
    assert set(formula.counters) == {"TCC_HIT_sum", "TCC_MISS_sum"}
    (read,) = kernscope.info("metric", "memory.hbm_read_bandwidth", arch="amd").metrics
    assert len(read.formulas) == 3 and all(f.terms and "T" in f.facts for f in read.formulas)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("list metrics", "memory.l2_hit_rate"),
        ("list metrics -c memory_cache --arch mi300x", "TCC_HIT_sum"),
        ("list profiles", PROFILES["quick"][0]),
        ("list devices", "MI300X"),
        ("list counters --arch gfx90a", "TCC_EA_RDREQ_sum"),
        ("info metric 7.1.2", "Total Wavefronts"),
        ("info profile compute", "compute.hbm_gflops"),
        ("info counter TCC_HIT", "memory.l2_hit_rate"),
    ],
)
def test_list_and_info_need_no_device(line, said, capsys):
    assert main(line.split()) == 0
    assert said in capsys.readouterr().out
    assert main([*line.split(), "--json"]) == 0
    assert said in json.dumps(json.loads(capsys.readouterr().out))
