"""Nsight Compute's CSV files and reports."""

import csv
import gzip
import importlib.util
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from support import FIXTURES, absent, shared, write

import kernscope
from kernscope.analysis.counters.catalog import METRICS
from kernscope.analysis.counters.values import Values
from kernscope.formats.counters import ncu, ncu_names
from kernscope.hardware import tools
from kernscope.model.errors import MachineError, UsageError

ABOUT = ["ID", "Process ID", "Process Name", "Kernel Name", "Block Size", "Grid Size", "CC"]
TIME, BYTES = "gpu__time_duration.sum", "dram__bytes_read.sum"
REPORT = FIXTURES / "counters/ncu_small.ncu-rep"


def launch(number, process=7):
    return [number, process, "app", "void k<1, 2>(int *)", "(32, 4, 1)", "(2, 3, 1)", "9.0"]


def text(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"quoting": csv.QUOTE_ALL} | dialect).writerows(rows)
    return out.getvalue()


def raw(*values, units=("us", "Mbyte"), process=7, **dialect):
    rows = ([*launch(at, process), *pair] for at, pair in enumerate(values))
    return text([*ABOUT, TIME, BYTES], [""] * len(ABOUT) + [*units], *rows, **dialect)


def details(*metrics):
    header = [*ABOUT, "Section Name", "Metric Name", "Metric Unit", "Metric Value", "Rule Name"]
    return text(header, *([*launch(0), "Section", *metric] for metric in metrics))


def read(content, path="ncu.csv"):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert ncu.holds(Path(path))
    return ncu.read(Path(path))


def test_the_raw_page_after_a_programs_output():
    before = '==PROF== Connected to process 7\nloss "0.3\n' + "1,2,3\n" * 100_000
    workload = read(gzip.compress((before + raw(("1,234.50", "2.50"), ("3", "n/a"))).encode()))
    assert workload.names == ("void k<1, 2>(int *)",)
    assert workload.columns["duration"].tolist() == [1_234_500, 3000]
    np.testing.assert_equal(workload.columns[BYTES], [2_500_000, np.nan])
    assert [workload.columns[name][0] for name in ("blocks", "threads", "grid_y")] == [6, 128, 3]
    assert (workload.gpu.architecture, workload.units[BYTES]) == ("sm_90", "Bytes")
    assert len(workload.warnings) == 1


def test_the_details_page_by_label_and_by_name():
    workload = read(
        details(
            ("Duration", "msecond", "1.50"),
            ("Memory Throughput", "%", "90"),
            ("Memory Throughput", "Gbyte/second", "417.81"),
            (f"Bytes read ({BYTES})", "byte", "1,024 (512; 512)"),
            ("smsp__inst_executed.sum", "inst", "2,048 {4}"),
            ("", "", "", "Advice\nover two lines"),
        )
    )
    counters = {name: workload.columns[name][0] for name in workload.counters()}
    assert counters == {
        TIME: 1.5e6,
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": 90,
        "dram__bytes.sum.per_second": 417.81e9,
        BYTES: 1024,
        "smsp__inst_executed.sum": 2048,
    }
    assert len(workload.warnings) == 1


@pytest.mark.parametrize(
    ("unit", "base", "factor"),
    [
        ("s", "ns", 1e9),
        ("Ghz", "Hz", 1e9),
        ("cycle/usecond", "cycle/s", 1e6),
        ("sector/ns", "sector/s", 1e9),
        ("Tbyte/s", "Bytes/s", 1e12),
        ("Kbyte/block", "Bytes/block", 1e3),
        ("SM", "SM", 1),
    ],
)
def test_units(unit, base, factor):
    assert ncu_names.base_unit(unit) == (base, pytest.approx(factor))


@given(st.lists(st.integers(1, 10**12), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_numbers_in_either_locale(tmp_path_factory, hundredths, german, resaved):
    swap = str.maketrans(",.", ".,") if german else {}
    cells = [(f"{n / 100:,.2f}".translate(swap), f"{n:,}".translate(swap)) for n in hundredths]
    dialect = {"quoting": csv.QUOTE_MINIMAL, "delimiter": ";" if german else ","} if resaved else {}
    content = raw(*cells, units=("us", "byte"), **dialect)
    workload = read(content, tmp_path_factory.getbasetemp() / "ncu.csv")
    assert workload.columns["duration"] == pytest.approx([10 * n for n in hundredths])
    assert workload.columns[BYTES].tolist() == hundredths


def test_each_process_may_print_a_table_with_its_own_units():
    workload = read(raw(("1", "1")) + "done\n" + raw(("2", "2"), units=("ms", "byte"), process=3))
    assert workload.columns["duration"].tolist() == [1e3, 2e6]
    assert workload.process.tolist() == workload.dispatch.tolist() == [0, 1]


def test_a_table_that_pandas_saved():
    header, units = ["", *ABOUT, TIME], [0, *[""] * len(ABOUT), "us"]
    workload = read(text(header, units, [1, *launch("4.0", "7.0"), "2.5"], quoting=0))
    assert (workload.dispatch.tolist(), workload.columns["duration"].tolist()) == ([4], [2500])


def test_a_cut_row_and_coarse_rounding_are_told():
    workload = read(raw(("1.00", "0.00"), ("2.00", "123.45"))[:-6])
    assert len(workload) == 1
    assert "first at line 4" in workload.warnings[0]
    assert "--print-units base" in workload.warnings[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ERR_NVGPUCTRPERM"),
        ("==PROF== Connected\n  Duration  us  3.5\n", "--csv"),
        (text([*ABOUT, TIME], [*launch(0), "1"]), "row of units"),
        (raw(("1", "1"), units=("ticks", "byte")), "in the unit 'ticks'"),
        (text([*ABOUT[1:], "Invocations", "Metric Name"]), "--print-summary"),
    ],
)
def test_files_without_launches_say_why(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@given(st.booleans(), st.integers(0, 400), st.binary(max_size=8))
def test_damage_is_an_error_of_ours_or_leaves_launches(tmp_path_factory, wide, at, junk):
    whole = raw(("1.5", "2"), ("3", "4")) if wide else details(*[("Duration", "us", "1.5")] * 3)
    path = tmp_path_factory.getbasetemp() / "ncu.csv"
    path.write_bytes(whole.encode()[:at] + junk + whole.encode()[at + 3 :])
    try:
        assert len(ncu.read(path)) >= 1
    except UsageError as error:
        assert "ncu.csv" in str(error)


def test_other_files_are_not_held():
    assert not ncu.holds(Path(write("a.csv", "Kernel_Name,Process_Id\nk,1\n")))
    assert not ncu.holds(Path())
    assert not ncu.holds(Path("absent.csv"))


def test_each_label_stands_for_the_counter_of_the_same_recordings_raw_page():
    wide, long = (ncu.read(shared(f"nvidia/h100_torch_ops_{p}.csv")) for p in ("raw", "details"))
    assert set(ncu_names.LABELS.values()) <= set(long.columns)
    for name, values in long.columns.items():
        assert values == pytest.approx(wide.columns[name], rel=0.005, abs=0.0051), name
    assert long.gpu.facts == pytest.approx({k: wide.gpu.facts[k] for k in long.gpu.facts}, rel=1e-3)
    assert (wide.gpu.name, round(wide.gpu.facts["memory_gbps"])) == ("NVIDIA H100 80GB HBM3", 3352)


def test_scaled_figures_agree_with_their_counts():
    columns = ncu.read(shared("nvidia/h100_torch_ops_raw.csv")).columns
    for name in ("lts__t_sectors.sum", BYTES, "gpc__cycles_elapsed.max"):
        rate = columns[name] / columns["duration"] * 1e9
        assert columns[f"{name}.per_second"] == pytest.approx(rate, rel=1e-3)
    l1_bytes = 32 * columns["l1tex__t_sectors.sum"]
    assert l1_bytes == pytest.approx(columns["l1tex__t_bytes.sum"], rel=1e-3)


def by_launch(path):
    """Each metric's value in each launch, with NaN for none."""
    kernels = sorted(kernscope.report(path, per_dispatch=True).kernels, key=lambda k: k.dispatch)
    return {
        name: np.array([kernel.metrics[name].avg for kernel in kernels], float)
        for name in kernels[0].metrics
    }


def test_a_product_in_a_type_that_ncu_did_not_count_has_no_flops():
    whole = ncu.read(shared("nvidia/h100_torch_ops_raw.csv"))
    zeros = {name: 0 * values for name, values in whole.columns.items() if "src_bf16" in name}
    flops = METRICS["compute.total_flops"]
    before, after = (
        Values(structs.replace(whole, columns=columns), np.arange(len(whole))).of(flops)
        for columns in (whole.columns, whole.columns | zeros)
    )
    assert before[0].avg > 1e11 and "busy matrix units" in after[0].reason
    assert None not in [value.avg for value in before]


@pytest.mark.parametrize("page", ["raw", "details"])
def test_our_metrics_are_ncus_own_figures(page):
    ours = by_launch(shared(f"nvidia/h100_torch_ops_{page}.csv"))
    theirs = ncu.read(shared("nvidia/h100_torch_ops_raw.csv")).columns
    elapsed = "avg.pct_of_peak_sustained_elapsed"
    source = "_srcunit_tex" if page == "raw" else ""  # the details page has only the total
    if page == "raw":  # the first kernel loads by TMA, which the L1's own counter does not see
        theirs["l1tex__t_bytes.sum"][0] = 32 * theirs["lts__t_sectors_srcunit_tex.sum"][0]
    for name, counter, factor, slack in [
        ("memory.hbm_read_bandwidth", "dram__bytes_read.sum.per_second", 1e-9, 0),
        ("memory.hbm_write_bandwidth", "dram__bytes_write.sum.per_second", 1e-9, 0),
        ("memory.hbm_bandwidth_utilization", f"gpu__dram_throughput.{elapsed}", 1, 0),
        ("memory.bytes_transferred_l2", f"lts__t_sectors{source}.sum", 32, 0),
        ("memory.bytes_transferred_l1", "l1tex__t_bytes.sum", 1, 0),
        ("memory.l1_hit_rate", "l1tex__t_sector_hit_rate.pct", 1, 0),
        # ncu's hits, misses and sectors are of different passes, and do not add up.
        ("memory.l2_hit_rate", "lts__t_sector_hit_rate.pct", 1, 5),
        ("compute.vector_utilization", f"sm__inst_issued.{elapsed}", 1, 0.3),
        ("occupancy.theoretical", "sm__maximum_warps_per_active_cycle_pct", 1, 0),
        ("launch.waves", "launch__waves_per_multiprocessor", 1, 0),
    ]:
        assert ours[name] == pytest.approx(factor * theirs[counter], rel=0.005, abs=slack), name


def test_operations_and_access_patterns_of_known_problems():
    ours = by_launch(shared("nvidia/h100_torch_ops_raw.csv"))
    # Two products, an add that torch does as a + alpha * b, and a transposing copy.
    flops = [2 * 4096**3, 2 * 2048**3, 2 * 2**25, 0]
    assert ours["compute.total_flops"][:4] == pytest.approx(flops, rel=0.001)
    assert ours["flops.matrix_bf16"][0] == flops[0]
    assert ours["memory.global_load_efficiency"][2:4].tolist() == [100, 100 * 2 / 32]
    theirs = ncu.read(shared("nvidia/h100_torch_ops_raw.csv")).columns
    sectors = "memory_l2_theoretical_sectors_global"
    ideal = 100 * theirs[f"{sectors}_ideal"] / theirs[sectors]
    assert ours["memory.coalescing_efficiency"][1:] == pytest.approx(ideal[1:], rel=0.005)
    cycles = "memory_l1_wavefronts_shared"
    lost = 100 - 100 * theirs[f"{cycles}_ideal"][1] / theirs[cycles][1]
    assert ours["memory.lds_conflict_share"][1] == pytest.approx(lost, abs=1)


@pytest.mark.parametrize("suffix", [".csv", ".ncu-rep"])
def test_a_copy_and_a_chain_of_multiply_adds(suffix):
    if suffix == ".ncu-rep":
        need_reader()
    result = kernscope.report(REPORT.with_suffix(suffix))
    copy, chain = result.kernels
    assert (copy.name, copy.grid, chain.name) == ("copy", (2**20, 1, 1), "fma_fp32")
    moved = copy.metrics["memory.bytes_transferred_hbm"].avg
    assert moved == pytest.approx(2 * 4 * 2**30, rel=0.005)
    assert chain.metrics["launch.waves"].avg == pytest.approx(8192 / (8 * 132))
    assert "not recorded" in chain.metrics["compute.total_flops"].reason
    found = [(each.bound, each.at_roof, each.findings) for each in result.diagnoses]
    assert found == [("hbm", True, ()), ("vector", False, ())]


def need_reader():
    if not importlib.util.find_spec("ncu_report"):
        absent("the package ncu-report")


def test_a_report_agrees_with_its_csv():
    need_reader()
    assert ncu.holds(REPORT)
    report, table = ncu.read(REPORT), ncu.read(REPORT.with_suffix(".csv"))
    assert (report.gpu, report.kernel.tolist()) == (table.gpu, table.kernel.tolist())
    for name, values in table.columns.items():
        # The table has whole numbers, or six decimals of the unit that suits the larger launch.
        rounding = max(0.5 if name.startswith("dram") else 0.0051, 2e-6 * np.abs(values).max())
        assert report.columns[name] == pytest.approx(values, abs=rounding), name
    assert "0.000007 Gbyte" in table.warnings[0]


def test_a_damaged_report():
    need_reader()
    with pytest.raises(UsageError, match=r"cannot read cut\.ncu-rep"):
        read(b"NVR\0 and no more", "cut.ncu-rep")


@pytest.fixture
def no_package(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(tools, "find_program", lambda name: None)


def test_a_report_without_any_reader(no_package, monkeypatch):
    monkeypatch.setattr(tools, "ncu_python_folders", list)
    with pytest.raises(MachineError, match=r"extra \[ncu\].*export it"):
        read(b"NVR\0", "a.ncu-rep")


def test_a_report_through_ncu_itself(no_package, monkeypatch):
    table = Path(write("table", raw(("2", "3")))).absolute()
    program = write("bin/ncu", f'#!/bin/sh\n[ "$1" = --import ] && cat {table}', executable=True)
    monkeypatch.setattr(tools, "find_program", lambda name: program)
    assert read(b"NVR\0", "a.ncu-rep").columns["duration"].tolist() == [2000]


def test_a_report_through_the_module_of_nsight_compute(no_package, monkeypatch):
    write("nsight-compute-2099.1.0/extras/python/ncu_report.py", "exit('this copy was used')")
    monkeypatch.setenv("CUDA_HOME", str(Path.cwd()))
    with pytest.raises(UsageError, match="this copy was used"):
        read(b"NVR\0", "a.ncu-rep")
