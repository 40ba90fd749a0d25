"""Reading rocprof-compute's workloads and rocprofv3's counters."""

import contextlib
import csv
import gzip
import json
import shutil
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared, write

from kernscope.formats.counters import rocprof_compute, rocprofv3
from kernscope.model.errors import UsageError

WIDE = "Dispatch_ID,Kernel_Name,GPU_ID,Grid_Size,Workgroup_Size,Start_Timestamp,End_Timestamp"
LONG = f"{WIDE},Counter_Name,Counter_Value"
V3 = LONG.replace("GPU_ID", "Agent_Id")
CLOCK = 13386742234691895  # more digits than a float keeps


def table(path, header, *rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return Path(path)


def launch(number, name="k", ns=1001, grid=512, run=0):
    start = CLOCK + 10**9 * run + 10**7 * number
    return [number, name, 2, grid, 64, start, start + ns]


def same(values, expected):
    np.testing.assert_array_equal(values, expected)


def with_sysinfo(name, **changes):
    folder = Path(shutil.copytree(shared(f"amd/rocprof-compute/{name}"), "copy"))
    with (folder / "sysinfo.csv").open() as file:
        row = next(csv.DictReader(file)) | changes
    folder.chmod(0o755)
    (folder / "sysinfo.csv").unlink()
    table(folder / "sysinfo.csv", ",".join(row), list(row.values()))
    return rocprof_compute.read(folder)


def test_a_sound_workload_has_no_warnings_and_its_roofs():
    folder = shared("amd/rocprof-compute/mi200_vcopy")
    for path in (folder, folder / "pmc_perf.csv"):
        assert rocprof_compute.holds(path) and not rocprofv3.holds(path)
        workload = rocprof_compute.read(path)
        assert not workload.warnings and workload.command.startswith("./tests/vcopy")
        assert workload.roofs.gbps["hbm"].value == 1388.9302
        assert workload.roofs.gflops["matrix_int8"].basis == "roofline.csv"
        assert all(name.removesuffix("_sum").isupper() for name in workload.counters())
        assert workload.column("SQ_LEVEL_WAVES_ACCUM")[0] == 44799316
    assert not rocprof_compute.holds(folder / "timestamps.csv")


def test_a_wrong_sysinfo_is_corrected_aloud():
    workload = rocprof_compute.read(shared("amd/rocprof-compute/mi325x_gemm"))
    facts = workload.gpu.facts
    assert (facts["xcds"], facts["l2_channels"], facts["memory_gbps"]) == (8, 128, 6144)
    assert workload.gpu.name == "MI325X"
    (warning,) = workload.warnings
    assert "sysinfo.csv" in warning and "num_xcd is 1, taken as 8" in warning


def test_a_cut_down_chip_does_not_get_the_data_sheet():
    workload = rocprof_compute.read(shared("amd/rocprof-compute/mi350_vcopy"))
    assert (workload.gpu.facts["units"], workload.gpu.facts["xcds"]) == (128, 8)
    assert not {"clock_mhz", "memory_gbps"} & set(workload.gpu.facts)
    assert "max_sclk" in workload.warnings[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"num_xcd": 1, "total_l2_chan": 16},
        {"num_xcd": "", "cu_per_gpu": "", "max_sclk": 0, "max_waves_per_cu": "N/A"},
        {"gpu_arch": "gfx90a"},
        {"gpu_arch": "", "gpu_model": "", "compute_partition": ""},
        {"gpu_chip_id": "", "num_xcd": 6},
        {"compute_partition": "CPX", "num_xcd": 1, "max_sclk": 2100},
        {"cu_per_gpu": 1, "max_sclk": "fast"},
    ],
)
def test_whatever_is_wrong_in_sysinfo_the_device_is_the_same(changes):
    workload = with_sysinfo("mi325x_gemm", **{"num_xcd": 8, "total_l2_chan": 128} | changes)
    facts = workload.gpu.facts
    assert workload.gpu.architecture == "gfx942"
    assert [facts[k] for k in ("units", "xcds", "l2_channels", "clock_mhz")] == [304, 8, 128, 2100]
    assert "sysinfo.csv" in workload.warnings[0]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("MI300A_A1,gfx942,SPX,NPS1,228,6,96,2100,1300,5324.8", (6, 96, 5324.8, False)),
        ("MI300X_A1,gfx942,CPX,NPS4,38,1,16,2100,1300,1331.2", (1, 16, 1331.2, False)),
        ("MI300X_A1,gfx942,DPX,NPS1,152,8,128,2100,1300,5324.8", (4, 64, 5324.8, True)),
        ("MI308X,gfx942,SPX,NPS1,80,1,16,1420,1300,665.6", (4, 64, None, True)),
        ("MI100,gfx908,N/A,N/A,120,1,32,1502,1200,1228.8", (1, 32, 1228.8, False)),
    ],
)
def test_other_devices_and_partitions(row, expected):
    header = "gpu_model,gpu_arch,compute_partition,memory_partition,cu_per_gpu,num_xcd,"
    header += "total_l2_chan,max_sclk,max_mclk,hbm_bw,wave_size,max_waves_per_cu"
    table("w/sysinfo.csv", header, [*row.split(","), 64, 40 if "MI100" in row else 32])
    table("w/pmc_perf.csv", f"{WIDE},SQ_WAVES", [*launch(0), 8])
    workload = rocprof_compute.read(Path("w"))
    facts = map(workload.gpu.facts.get, ("xcds", "l2_channels", "memory_gbps"))
    assert (*facts, bool(workload.warnings)) == expected


def test_an_mi100_under_the_newer_names_of_its_counters():
    write("w/sysinfo.csv", "gpu_model,gpu_arch\nMI100,gfx908")
    table("w/pmc_perf.csv", LONG, [*launch(0), "TCC_EA0_RDREQ_sum", 8])
    workload = rocprof_compute.read(Path("w"))
    assert (workload.gpu.architecture, workload.counters()) == ("gfx908", ["TCC_EA_RDREQ_sum"])


def test_without_sysinfo_the_counters_name_the_architecture():
    shutil.copy(shared("amd/rocprof-compute/mi325x_gemm/pmc_perf.csv"), ".")
    workload = rocprof_compute.read(Path("pmc_perf.csv"))
    assert workload.gpu.architecture == "gfx942" and "xcds" not in workload.gpu.facts
    assert "sysinfo.csv" in workload.warnings[0]


def test_omniperf_spellings_repeats_and_channels():
    write("w/sysinfo.csv", "gpu_soc,numCU,sclk,L2Banks,name,hbmBW\ngfx90a,110,1700,32,mi200,1638.4")
    channels = [f"TCC_HIT[{n}]" for n in range(32)] + ["TCC_MISS[0]"]
    header = "Index,KernelName,gpu-id,grd,wgr,SQ_WAVES,SQ_WAVES_1,SQ_WAVES_EQ_64,"
    table(
        "w/pmc_perf.csv", header + ",".join(channels), [*launch(3, "k.kd")[:5], 8, 9, 7, *[2] * 33]
    )
    table("w/timestamps.csv", "Index,KernelName,gpu-id,grd,wgr,BeginNs,EndNs", launch(3))
    workload = rocprof_compute.read(Path("w"))
    assert (workload.names, workload.dispatch[0], workload.gpu.facts["units"]) == (("k",), 3, 110)
    assert {name: column[0] for name, column in workload.columns.items()} == {
        "SQ_WAVES": 8,
        "SQ_WAVES_EQ_64": 7,
        "TCC_HIT_sum": 64,
        "blocks": 8,
        "threads": 64,
        "duration": 1001,
    }


def test_one_file_for_each_pass_packed_or_not():
    for run, (counter, ns) in enumerate([("SQ_WAVES", 101), ("SQ_INSTS", 103), ("SQ_IFETCH", 999)]):
        rows = [[*launch(n, ns=ns + n, run=run), counter, run + n] for n in (1, 2)]
        path = table(f"w/results_pmc_perf_{run}.csv", LONG, *rows)
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    write("w/sysinfo.csv", "")
    workload = rocprof_compute.read(Path("w"))
    same(workload.dispatch, [0, 1])
    same(workload.column("duration"), [104, 105])
    same(workload.column("SQ_IFETCH"), [3, 4])


def test_passes_that_fell_out_of_step_are_not_mixed():
    first = [[*launch(n, name), "SQ_WAVES", n] for n, name in enumerate(["a", "b", "b", "c"])]
    second = [[*launch(n, name, run=1), "SQ_INSTS", n] for n, name in enumerate(["a", "b", "c"])]
    workload = rocprof_compute.read(table("pmc_perf.csv", LONG, *first, *second))
    same(workload.column("SQ_INSTS"), [0, np.nan, np.nan, 2])
    assert any("passes differ" in text and " b," in text for text in workload.warnings)


def test_damage_loses_only_its_rows():
    rows = [[*launch(0), 1], [*launch(1), "x"], [*launch(2, ns=-5), 3], [*launch(3), ""], launch(4)]
    workload = rocprof_compute.read(table("pmc_perf.csv", f"{WIDE},SQ_WAVES", *rows))
    same(workload.column("SQ_WAVES"), [1, 3, np.nan])
    same(workload.column("duration"), [1001, np.nan, 1001])
    assert "skipped 2 of 5" in workload.warnings[0] and "1 of 3" in workload.warnings[1]


def test_times_that_a_spreadsheet_rounded_are_not_used():
    rows = [[n, "k", 2, 64, 64, f"1.33867E+1{6 + n}", f"1.33868E+1{6 + n}", 8] for n in (0, 1)]
    rows += [[2, "k", 2, 64, 64, "1.33867E+16", "1.33867E+16", 8]]
    workload = rocprof_compute.read(table("pmc_perf.csv", f"{WIDE},SQ_WAVES", *rows))
    assert np.isnan(workload.column("duration")).all() and "spreadsheet" in workload.warnings[0]


def test_lost_times_come_from_the_run_without_counters():
    write("w/sysinfo.csv", "gpu_model,gpu_arch\nMI300A_A1,gfx942")
    rows = [[n, "k (.kd)", 2, 512, 64, "8.1097E+14", "8.1097E+14", 8] for n in range(3)]
    table("w/pmc_perf.csv", f"{WIDE},SQ_WAVES", *rows)
    table("w/SQ_LEVEL_WAVES.csv", f"{WIDE},SQ_ACCUM_PREV_HIRES", *rows)
    table("w/timestamps.csv", WIDE, *(launch(n, ns=100 + n) for n in (1, 3, 2)))
    workload = rocprof_compute.read(Path("w"))
    same(workload.column("duration"), [101, 102, 103])
    same(workload.column("SQ_LEVEL_WAVES_ACCUM"), [8, 8, 8])
    assert [text.split(":")[0] for text in workload.warnings if "times" in text] == ["pmc_perf.csv"]


def test_an_old_sysinfo_whose_bandwidth_is_the_clock():
    header = "gpu_soc,numCU,waveSize,maxWavesPerCU,sclk,mclk,L2Banks,name,numSQC,hbmBW"
    write("w/sysinfo.csv", f"{header}\ngfx908,120,64,40,1502,1200,32,MI100,30,1200")
    table("w/pmc_perf.csv", f"{WIDE},SQ_WAVES", [*launch(0), 8])
    gpu = rocprof_compute.read(Path("w")).gpu
    assert (gpu.architecture, gpu.facts["units"], gpu.facts["xcds"]) == ("gfx908", 120, 1)
    assert gpu.facts["memory_gbps"] == pytest.approx(1228.8, rel=0.025)


def test_a_launchs_records_stay_together_however_they_are_spelt():
    rows = [*launch(1, " k "), "SQ_WAVES", 1], [*launch(1, grid="512.0"), "SQ_INSTS", 2]
    workload = rocprofv3.read(table("1_counter_collection.csv", V3, *rows))
    same([workload.column("SQ_WAVES"), workload.column("SQ_INSTS")], [[1], [2]])


def test_counters_that_took_turns_are_told():
    rows = [*launch(1), "TCC_HIT_sum", 1], [*launch(2), "TCC_MISS_sum", 2]
    workload = rocprofv3.read(table("1_counter_collection.csv", V3, *rows))
    same(workload.column("TCC_MISS_sum"), [np.nan, 2])
    assert any("multiplexing" in text for text in workload.warnings)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no pmc_perf.csv"), ("", "no column 'Kernel_Name'"), (LONG, "no dispatches")],
)
def test_a_workload_with_nothing_in_it(content, message):
    write("w/sysinfo.csv", "gpu_arch\ngfx942")
    if content is not None:
        write("w/pmc_perf.csv", content)
    assert rocprof_compute.holds(Path("w"))
    with pytest.raises(UsageError, match=message):
        rocprof_compute.read(Path("w"))


NAMES = st.sampled_from(["k", "void f<1, 2>(int*, float)", 'say "x"', "sum"])
COUNTS = st.integers(0, 2**52)


@given(st.lists(st.tuples(NAMES, st.integers(1, 10**6), COUNTS, COUNTS), min_size=1, max_size=6))
def test_the_layouts_agree(launches):
    rows = [(launch(n, name, 2 * ns + 1), more) for n, (name, ns, *more) in enumerate(launches)]
    counters = ("SQ_WAVES", "TCC_HIT_sum")
    long = [[*row, key, values[at]] for at, key in enumerate(counters) for row, values in rows]
    wide = [[*row, *values] for row, values in rows]
    with tempfile.TemporaryDirectory() as folder:
        for workload in (
            rocprof_compute.read(table(f"{folder}/a.csv", ",".join([WIDE, *counters]), *wide)),
            rocprof_compute.read(table(f"{folder}/b.csv", LONG, *long)),
            rocprofv3.read(table(f"{folder}/c.csv", V3, *long)),
        ):
            found = zip(*map(workload.column, ("duration", *counters)), strict=True)
            assert list(found) == [(2 * ns + 1, *more) for _, ns, *more in launches]
            assert [workload.names[k] for k in workload.kernel] == [row[0] for row in launches]


@given(st.sampled_from([f"{WIDE},SQ_WAVES,TCC_HIT[0]", LONG, V3]), st.data())
def test_any_damage_gives_a_workload_or_an_error(header, data):
    last = "SQ_WAVES" if "Counter" in header else 5
    rows = [header.split(","), *([*launch(n), last, 8] for n in range(3))]
    junk = st.sampled_from(["", "0", "-1", "1e400", "nan", "9" * 40, "1,5", "٣", "²"]) | st.text(
        st.characters(codec="utf-8"), max_size=4
    )
    for _ in range(data.draw(st.integers(1, 4))):
        rows[data.draw(st.integers(0, 3))][data.draw(st.integers(0, 8))] = data.draw(junk)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pmc_perf.csv")
        path.write_text("\n".join(",".join(f'"{cell}"' for cell in row) for row in rows))
        for reader in (rocprof_compute, rocprofv3):
            assert reader.holds(path) in (True, False)
            with contextlib.suppress(UsageError):
                workload = reader.read(path)
                assert not any(np.isinf(column).any() for column in workload.columns.values())
                assert 0 < len(workload) == len(set(workload.dispatch))


def test_a_recording_of_rocprofv3():
    folder = shared("amd/rocprofv3/mi350_pmc")
    for path in (folder, folder / "lds_conflict_counter_collection.csv"):
        assert rocprofv3.holds(path) and not rocprof_compute.holds(path)
        workload = rocprofv3.read(path)
        assert (len(workload), workload.gpu.name) == (365, "MI350X")
        (warning,) = workload.warnings
        assert "half of a gfx950 kernel's registers" in warning
        assert workload.counters() == ["SQ_INSTS_LDS", "SQ_LDS_BANK_CONFLICT"]


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("gfx90a,AMD Instinct MI250X/MI250,104,1", [104, 1]),
        ("gfx950,AMD Radeon Graphics,128,8", [128, 8]),
        ("gfx942,AMD Instinct MI300X,38,1", [38, 1]),
    ],
)
def test_the_drivers_counts_are_believed(agent, expected):
    header = "Node_Id,Agent_Type,Name,Product_Name,Cu_Count,Num_Xcc"
    write("1_agent_info.csv", f"{header}\n2,GPU,{agent}")
    gpu = rocprofv3.read(table("1_counter_collection.csv", V3, [*launch(1), "SQ_WAVES", 8])).gpu
    assert [gpu.facts["units"], gpu.facts["xcds"]] == expected


@pytest.mark.parametrize("name", ["mi325x_trace", "json", "rocpd", "rocpd/146104_results.db"])
def test_a_trace_has_no_counters(name):
    path = shared(f"amd/rocprofv3/{name}")
    assert not rocprofv3.holds(path) and not rocprof_compute.holds(path)


def test_counters_without_timestamps_take_those_of_their_trace():
    header = "Dispatch_Id,Kernel_Name,Agent_Id,Grid_Size,Workgroup_Size,Counter_Name,Counter_Value"
    path = table("7_counter_collection.csv", header, *([*launch(n)[:5], "A_B", n] for n in (1, 2)))
    assert "--kernel-trace" in rocprofv3.read(path).warnings[0]
    sizes = ",".join(f"{size}_Size_{axis}" for size in ("Grid", "Workgroup") for axis in "XYZ")
    rows = (["k", 2, *launch(n, ns=n)[5:], 128, 4, 1, 64, 1, 1] for n in (2, 1))
    table(
        "7_kernel_trace.csv", f"Kernel_Name,Agent_Id,Start_Timestamp,End_Timestamp,{sizes}", *rows
    )
    workload = rocprofv3.read(path)
    same([workload.column(k) for k in ("A_B", "duration", "grid_y")], [[1, 2], [1, 2], [4, 4]])


def passes(second):
    """Two processes in two passes, of which `second` gives the last file's rows."""
    for run, pid, rows in (
        ("pmc_1", 99, [[*launch(1), "TCC_HIT", 1], [*launch(1), "SQ_INSTS", 100]]),
        ("pmc_1", 100, [[*launch(1, "j"), "TCC_HIT", 2], [*launch(1, "j"), "SQ_INSTS", 100]]),
        ("pmc_2", 200, [[*launch(1), "TCC_MISS", 3], [*launch(1), "SQ_INSTS", 100]]),
        ("pmc_2", 201, [[*second[0], "TCC_MISS", 4], [*second[0], "SQ_INSTS", second[1]]]),
    ):
        table(f"out/{run}/host/{pid}_counter_collection.csv", V3, *rows)
    return rocprofv3.read(Path("out"))


def test_passes_and_processes_are_joined():
    workload = passes((launch(1, "j"), 101))
    same([workload.process, workload.dispatch], [[0, 1], [1, 2]])
    same([workload.column("TCC_HIT_sum"), workload.column("TCC_MISS_sum")], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "second",
    [(launch(1, "j"), 150), (launch(1, "j", grid=64), 100), (launch(1, "j", ns=99001), 100)],
)
def test_an_unlike_pass_is_left_out(second):
    workload = passes(second)
    same(workload.column("TCC_MISS_sum"), [3, np.nan])
    assert "passes differ" in workload.warnings[0]


@pytest.mark.parametrize("packed", [False, True])
def test_counters_in_a_database(packed):
    shutil.copyfile(shared("amd/rocprofv3/rocpd/146104_results.db"), "1_results.db")
    with contextlib.closing(sqlite3.connect("1_results.db")) as database, database:
        (guid,) = database.execute("SELECT guid FROM kernels").fetchone()
        end = guid.replace("-", "_")
        names = "id, nid, pid, name, symbol"
        database.execute(
            f"INSERT INTO rocpd_info_pmc_{end} ({names}) VALUES (9999, 0, 0, ?, ?)",
            ["SQ_WAVES"] * 2,
        )
        for instance in (1, 2):
            database.execute(
                f"INSERT INTO rocpd_pmc_event_{end} (event_id, pmc_id, value) "
                f"SELECT event_id, 9999, {instance} * dispatch_id FROM rocpd_kernel_dispatch"
            )
        times = database.execute("SELECT duration FROM kernels ORDER BY dispatch_id").fetchall()
    path = Path()
    if packed:
        path = Path("1_results.db.gz")
        path.write_bytes(gzip.compress(Path("1_results.db").read_bytes(), 1))
    assert rocprofv3.holds(path)
    workload = rocprofv3.read(path)
    same(workload.column("SQ_WAVES"), 3 * workload.dispatch)
    same(workload.column("duration"), np.ravel(times))
    assert (workload.gpu.architecture, workload.gpu.facts["units"]) == ("gfx1250", 256)


def test_counters_in_json():
    packed = shared("amd/rocprofv3/json/908_results.json.gz").read_bytes()
    document = json.loads(gzip.decompress(packed))
    (process,) = document["rocprofiler-sdk-tool"]
    dispatch = process["buffer_records"]["kernel_dispatch"][0]
    records = [{"counter_id": {"handle": 5}, "value": value} for value in (1.0, 2.0)]
    process["counters"] = [{"id": {"handle": 5}, "name": "SQ_WAVES"}]
    process["callback_records"] = {
        "counter_collection": [{"dispatch_data": dispatch, "records": records}]
    }
    process["buffer_records"] = {}
    path = Path(write("1_results.json", json.dumps(document)))
    assert rocprofv3.holds(path) and not rocprof_compute.holds(path)
    workload = rocprofv3.read(path)
    assert (workload.column("SQ_WAVES")[0], workload.gpu.name) == (3, "MI350X")
    assert workload.column("duration")[0] == dispatch["end_timestamp"] - dispatch["start_timestamp"]
    path.write_text(path.read_text()[:-9])
    with pytest.raises(UsageError, match="cannot read the counters"):
        rocprofv3.read(path)


@pytest.mark.parametrize("grid", ["1.024", "1024.0", "1024.000000"])
def test_a_size_is_whole_however_it_is_spelled(grid):
    path = table("pmc_perf.csv", f"{WIDE},SQ_WAVES", [*launch(0, grid=grid), "16.5"])
    same(rocprof_compute.read(path).columns["blocks"], [16])
