"""rocprofv3's and Ascend's files as timelines, and tables that a spreadsheet has saved."""

import contextlib
import csv
import gzip
import io
import json
import shutil
import sqlite3
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import shared

from kernscope.formats.traces import ascend, blocks, rocprof
from kernscope.model.errors import UsageError
from kernscope.model.timeline import NONE, Arguments, Chip, Kind, Lane, Message

T = 1550151853029637
EPOCH = 1736408883704643212
KERNEL_COLUMNS = "Kind Agent_Id Stream_Id Kernel_Name Correlation_Id Start_Timestamp End_Timestamp"
KERNELS = [
    [*KERNEL_COLUMNS.split(), *(f"{s}_Size_{a}" for s in ("Workgroup", "Grid") for a in "XYZ")],
    ["KERNEL_DISPATCH", "Agent 2", 1, "_Z3addPfi.kd", 7, T, T + 12801, 64, 1, 1, 1000, 2, 1],
    ["KERNEL_DISPATCH", "Agent 2", 0, "__amd_rocclr_fill", 0, T + 20000, T + 20555, *[1] * 6],
]
API = [
    "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp".split(),  # noqa: SIM905
    ["HIP_RUNTIME_API_EXT", "hipLaunchKernel", 9, 10, 7, T - 900, T - 101],
    ["MARKER_CORE_RANGE_API", "step", 9, 10, 6, T - 2000, T - 3],
]
COPIES = [
    ["Direction", "Source_Agent_Id", "Destination_Agent_Id", "Start_Timestamp", "End_Timestamp"],
    ["MEMORY_COPY_HOST_TO_DEVICE", "Agent 0", "Agent 2", T - 5000, T - 4001],
]
AGENTS = [
    ["Node_Id", "Agent_Type", "Cu_Count", "Max_Engine_Clk_Fcompute", "Name", "Product_Name"],
    [0, "CPU", 128, 0, "EPYC", "EPYC"],
    [2, "GPU", 304, 2100, "gfx942", "MI300X"],
]
MI300X = Chip(name="MI300X", architecture="gfx942", units=304, clock_mhz=2100)
COUNTERS = [
    ["Dispatch_Id", "Agent_Id", "Kernel_Name", "Counter_Name", "Start_Timestamp", "End_Timestamp"],
    *([n, 2, "k", counter, T + 100 * n, T + 100 * n + 51] for n in (1, 2) for counter in "AB"),
]
STATS = [
    ["Name", "Calls", "TotalDurationNs", "AverageNs", "MinNs", "MaxNs"],
    ["gemm.kd", 1200, 2400000, 2000.5, 1500, 2500],
    ["sum", 1, 700, 700.25, 700, 700],
]
TASK_COLUMNS = "Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us)"


def us(ns):
    return Decimal(ns).scaleb(-3)


TASKS = [
    [*TASK_COLUMNS.split(","), "Input Shapes", "Input Data Types"],
    [2, "aclnnMm_A_MatMul", "MatMul", "AI_CORE", us(EPOCH), us(53741), '"4,8;8,2;"', "A;B;C"],
    ["N/A", "hcom_allGather__586_0_1", "hcom_allGather_", "HCCL", us(EPOCH + 90001), us(1234500)]
    + ["N/A"] * 2,
]


def save(path, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.getvalue().encode())
    return path


def dump(path, value, **style):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value, **style))
    return Path(path)


def load(path):
    head = blocks.head(path)
    (reader,) = (reader for reader in (rocprof, ascend) if reader.recognise(head))
    return reader.read(reader.alone(path, reader.recognise(head)))


def load_folder(reader, folder):
    roles = {p: reader.recognise(blocks.head(p)) for p in Path(folder).rglob("*") if p.is_file()}
    return [reader.read(s) for s in reader.sources({p: r for p, r in roles.items() if r})]


def listed(timeline, *kinds):
    e = timeline.events
    return [
        (
            timeline.name_of(n),
            timeline.lanes[e.lane[n]],
            int(e.start[n]),
            int(e.end[n] - e.start[n]),
        )
        for kind in kinds
        for n in timeline.rows(kind)
    ]


def kernel_sum(timeline):
    if timeline.totals:
        total = sum(row.total_us for row in timeline.totals)
        return sum(row.count for row in timeline.totals), round(total * 1000)
    kernels = listed(timeline, Kind.KERNEL)
    return len(kernels), sum(kernel[3] for kernel in kernels)


@pytest.mark.parametrize(
    ("name", "count", "total_ns"),
    [
        ("amd/rocprofv3/mi325x_trace/66960_kernel_trace.csv", 70, 100263874),
        ("amd/rocprofv3/mi350_pmc/lds_conflict_counter_collection.csv", 365, 724538),
        ("amd/rocprofv3/json/908_results.json.gz", 43915, 4441741378),
        ("amd/rocprofv3/rocpd/146104_results.db", 5, 48884),
        ("ascend/level1_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", 191, 114865613),
        ("ascend/level1_ascend_pt/ASCEND_PROFILER_OUTPUT/op_statistic.csv", 187, 8873751),
        ("ascend/level1_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json", 187, 8873757),
        ("ascend/level0_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", 191, 94344340),
        ("ascend/cann83_excerpt/kernel_details.csv", 687, 590464380),
        ("ascend/cann83_excerpt/op_statistic.csv", 2448, 231290100),
    ],
)
def test_the_recordings_give_their_published_totals(name, count, total_ns):
    assert kernel_sum(load(shared(name))) == (count, total_ns)


def test_a_recorded_ascend_folder_is_joined():
    (timeline,) = load_folder(ascend, shared("ascend/level1_ascend_pt"))
    assert (kernel_sum(timeline), timeline.rank, timeline.warnings) == ((191, 114865613), 0, ())
    assert timeline.chips == {0: Chip(architecture="ascend", units=24, clock_mhz=1800)}
    kernels, links = timeline.rows(Kind.KERNEL), timeline.events.link
    assert set(links[kernels]) <= set(links[timeline.rows(Kind.CALL)]) - {NONE}
    messages = filter(None, (timeline.arguments_of(row).message for row in kernels))
    assert [m.elements_in for m in messages] == [4097000, 16781312, 37752832, 2469696]


def test_a_recorded_row_that_lost_its_duration_is_not_read_with_its_wait_instead():
    # Line 17 is a cell short. Its 1.8414 is a wait: the same kernel takes 7 ms in the rows above.
    timeline = load(shared("ascend/loose/kernel_details_2023_memoryl0.csv"))
    assert kernel_sum(timeline)[0] == 20 and "line 17" in timeline.warnings[0]


@pytest.mark.parametrize(
    "head",
    [
        b'[{"ph":"X","cat":"cpu_op","ts":"5","args":{"External id":1,"Fwd thread id":0}}]',
        b'{"traceEvents": [{"name": "Kernel_Name,Start_Timestamp,End_Timestamp"}]}',
        b"Dispatch_ID,Kernel_Name,GPU_ID,Start_Timestamp,End_Timestamp\n",
        b"OP Type,Count,Total Time(us)\n",
        b"",
    ],
)
def test_other_files_are_not_claimed(head):
    assert (rocprof.recognise(head), ascend.recognise(head)) == (None, None)


def run_as_csv(folder):
    for table, rows in [("hip_api_trace", API), ("memory_copy_trace", COPIES)]:
        save(f"{folder}/9_{table}.csv", rows)
    save(f"{folder}/9_agent_info.csv", AGENTS)
    return save(f"{folder}/9_kernel_trace.csv", KERNELS)


def run_as_json(folder, **style):
    def timed(start, end, link, **more):
        times = {"start_timestamp": start, "end_timestamp": end}
        return {**times, "correlation_id": {"internal": link}, "thread_id": 10, **more}

    def dispatch(number, row):
        sizes = {"workgroup_size": row[7:10], "grid_size": row[10:]}
        info = {key: dict(zip("xyz", value, strict=True)) for key, value in sizes.items()}
        info |= {"kernel_id": number, "agent_id": {"handle": 77}}
        return timed(*row[5:7], row[4], dispatch_info=info, stream_id={"handle": row[2]})

    gpu = {"name": "gfx942", "product_name": "MI300X", "cu_count": 304, "node_id": 2}
    domains = [API[1][:2], [API[2][0], "roctxThreadRangeA"], ["MEMORY_COPY", COPIES[1][0]]]
    process = {
        "metadata": {"pid": 9},
        "agents": [{"id": {"handle": 77}, "max_engine_clk_fcompute": 2100, **gpu}],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": [name]} for kind, name in domains],
            "marker_api": [{"key": 6, "value": "step"}],
        },
        "kernel_symbols": [{"kernel_id": n, "kernel_name": KERNELS[n][3]} for n in (1, 2)],
        "buffer_records": {
            "kernel_dispatch": [dispatch(n, KERNELS[n]) for n in (1, 2)],
            "hip_api": [timed(*API[1][5:], 7, kind=0)],
            "marker_api": [timed(*API[2][5:], 6, kind=1)],
            "memory_copy": [timed(*COPIES[1][3:], 0, kind=2, dst_agent_id={"handle": 77}, bytes=8)],
        },
    }
    return dump(f"{folder}/9_results.json", {"rocprofiler-sdk-tool": [process]}, **style)


def run_as_database(folder):
    timed = "start, end, pid, stack_id"
    sizes = ", ".join(f"{size}_{axis}" for size in ("workgroup", "grid") for axis in "xyz")
    extra = '{"cu_count": 304, "max_engine_clk_fcompute": 2100}'
    tables = {
        f"kernels (name, agent_log_index, stream_id, {timed}, {sizes})": [
            (row[3], 2, row[2], *row[5:7], 9, row[4], *row[7:]) for row in KERNELS[1:]
        ],
        f"regions (category, name, extdata, tid, {timed})": [
            (*API[1][:2], "{}", 10, *API[1][5:], 9, 7),
            (API[2][0], "roctxThreadRangeA", '{"message": "step"}', 10, *API[2][5:], 9, 6),
        ],
        f"memory_copies (name, src_agent_log_index, dst_agent_log_index, size, {timed})": [
            (COPIES[1][0], 0, 2, 8, *COPIES[1][3:], 9, 0)
        ],
        "rocpd_info_agent (type, logical_index, name, product_name, extdata)": [
            ("GPU", 2, "gfx942", "MI300X", extra)
        ],
    }
    path = Path(folder, "9_results.db")
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE {table}")
            database.executemany(
                f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows
            )
    return path


def gzipped(path):
    packed = Path(f"{path}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    return packed


@pytest.mark.parametrize(
    ("make", "copied"),
    [
        (run_as_csv, None),
        (run_as_json, 8),
        (lambda folder: run_as_json(folder, sort_keys=True, indent=2), 8),
        (run_as_database, 8),
        (lambda folder: gzipped(run_as_database(folder)), 8),
    ],
)
def test_each_of_rocprofv3s_formats_gives_the_same_timeline(make, copied):
    timeline = load(make("a run?"))
    assert listed(timeline, Kind.KERNEL, Kind.COPY, Kind.CALL, Kind.ANNOTATION) == [
        ("add(float*, int)", Lane(2, 1), T, 12801),
        ("__amd_rocclr_fill", Lane(2, None), T + 20000, 555),
        ("MEMORY_COPY_HOST_TO_DEVICE", Lane(2, None), T - 5000, 999),
        ("hipLaunchKernel", Lane(9, 10), T - 900, 799),
        ("step", Lane(9, 10), T - 2000, 1997),
    ]
    kernels, links = timeline.rows(Kind.KERNEL), timeline.events.link
    assert [*links[kernels], *links[timeline.rows(Kind.CALL)]] == [7, NONE, 7]
    assert timeline.arguments_of(kernels[0]).grid == (16, 2, 1)
    assert timeline.arguments_of(timeline.rows(Kind.COPY)[0]).bytes == copied
    assert (timeline.chips, timeline.warnings) == ({2: MI300X}, ())


def test_a_json_file_with_only_counters_gives_its_dispatches():
    path = run_as_json("run")
    content = json.loads(path.read_text())
    process = content["rocprofiler-sdk-tool"][0]
    dispatches = process["buffer_records"].pop("kernel_dispatch")
    counted = [{"dispatch_data": d, "records": [{"value": 1}, {"value": 2}]} for d in dispatches]
    process["callback_records"] = {"counter_collection": counted}
    timeline = load(dump(path, content))
    assert kernel_sum(timeline) == (2, 13356) and "one at a time" in timeline.warnings[0]


def test_a_databases_log_is_read_and_its_folder_is_not_written():
    path = run_as_database("live")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("INSERT INTO kernels SELECT * FROM kernels")
        shutil.copytree("live", "kept", ignore=shutil.ignore_patterns("*-shm"))
    before = {file: file.read_bytes() for file in Path("kept").iterdir()}
    assert kernel_sum(load(Path("kept", path.name)))[0] == 4
    assert {file: file.read_bytes() for file in Path("kept").iterdir()} == before


def test_kernels_that_a_databases_view_drops_are_counted():
    path = run_as_database("run")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "ALTER TABLE kernels RENAME TO rocpd_kernel_dispatch;"
            "CREATE VIEW kernels AS SELECT K.* FROM rocpd_kernel_dispatch K "
            "JOIN regions USING (stack_id)"
        )
    timeline = load(path)
    assert kernel_sum(timeline) == (1, 12801)
    assert timeline.warnings == (
        "1 of 2 kernels cannot be read from the database, and are left out",
    )


@pytest.mark.parametrize(("table", "warned"), [("rocpd_string_1", 1), ("rocpd_pmc_event_1", 0)])
def test_a_damaged_page_is_warned_of_unless_it_only_holds_counters(table, warned):
    path = run_as_database("run")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"CREATE TABLE {table} (a); INSERT INTO {table} VALUES (1), (2)")
    path.write_bytes(path.read_bytes()[:-200] + b"\xff" * 200)
    timeline = load(path)
    assert kernel_sum(timeline) == (2, 13356)
    assert ["is damaged" in warning for warning in timeline.warnings] == [True] * warned


def test_a_recorded_database_with_bytes_overwritten_says_what_it_lost():
    content = bytearray(shared("amd/rocprofv3/rocpd/146104_results.db").read_bytes())
    content[85720:85920] = b"\xff" * 200
    Path("bad.db").write_bytes(content)
    timeline = load(Path("bad.db"))
    assert kernel_sum(timeline) == (1, 26450) and "4 of 5 kernels" in timeline.warnings[0]


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("rank_3/a/k.csv", 3),
        ("rank0_ascend_pt/k.csv", 0),
        ("rank1/k_rank2.csv", 2),
        ("lora_rank16/k.csv", None),
    ],
)
@pytest.mark.parametrize("rows", [KERNELS, TASKS])
def test_the_rank_comes_from_the_path(rows, name, rank):
    assert load(save(name, rows)).rank == rank


def test_a_folder_gives_each_rocprofv3_process_once():
    for make in (run_as_csv, run_as_json, run_as_database):
        make("rank3")
    save("rank3/9_kernel_stats.csv", STATS)
    save("rank3/converted/out_kernel_trace.csv", KERNELS)
    save("rank3/fetch_counter_collection.csv", COUNTERS)
    for number in (2, 10):
        for process in (1, 2):
            save(f"passes/pmc_{number}/host/{number}{process}_counter_collection.csv", COUNTERS)
    save("idle/5_agent_info.csv", AGENTS)
    save("idle/5_marker_api_stats.csv", STATS)
    with contextlib.closing(sqlite3.connect("idle/other.db")) as database:
        database.execute("CREATE TABLE other (a)")
    found = load_folder(rocprof, ".")
    assert [(Path(t.source).name, t.rank, kernel_sum(t)) for t in found] == [
        ("21_counter_collection.csv", None, (2, 102)),
        ("22_counter_collection.csv", None, (2, 102)),
        ("9_results.db", 3, (2, 13356)),
    ]
    assert "one at a time" in found[1].warnings[0] and "left out: 2" in found[0].warnings[1]


def test_a_kernel_trace_that_was_taken_with_counters_says_so():
    save("9_counter_collection.csv", COUNTERS)
    timeline = load(save("9_kernel_trace.csv", KERNELS))
    assert kernel_sum(timeline) == (2, 13356) and "one at a time" in timeline.warnings[0]


def test_a_damaged_or_stale_file_does_not_sink_its_run():
    run_as_csv("run")
    Path("run/9_results.db").write_bytes(b"SQLite format 3\0" + bytes(200))
    save("run/9_memory_copy_trace.csv", [row[:-1] for row in COPIES])
    save("run/9_hip_api_trace.csv", [API[0], [*API[1][:5], T - 10**11, T - 10**11 + 5]])
    (timeline,) = load_folder(rocprof, "run")
    assert (len(timeline.events), timeline.extent) == (2, (T, T + 20555))
    causes = ["name a whole database", "no column 'End_Timestamp'", "another run's"]
    assert all(cause in line for cause, line in zip(causes, timeline.warnings, strict=True))


def test_a_device_of_no_known_type_is_warned_of():
    path = run_as_csv("run")
    save("run/9_agent_info.csv", [*AGENTS[:2], [2, "GPU.", *AGENTS[2][2:]]])
    timeline = load(path)
    assert timeline.chips == {} and "neither CPU nor GPU" in timeline.warnings[0]


@pytest.mark.parametrize(
    ("calls", "cause"),
    [([row[1:] for row in API], "no column 'Domain'"), ([*API, ["", *API[1][1:]]], "1 of 3 rows")],
)
def test_calls_without_their_domain_are_warned_of(calls, cause):
    path = run_as_csv("run")
    save("run/9_hip_api_trace.csv", calls)
    assert cause in load(path).warnings[0]


def test_a_no_break_space_does_not_make_another_kernel():
    rows = [KERNELS[0][3:7], *([f"void{space}k", 1, T, T + 7] for space in " \xa0")]
    assert [row[0] for row in listed(load(save("t.csv", rows)), Kind.KERNEL)] == ["void k"] * 2


@pytest.mark.parametrize("share", ["50", "50%", "50.0 %"])
def test_the_counters_give_the_chip_with_or_without_a_percent_sign(share):
    counters = ["aic_total_cycles", "aicore_time(us)", "Block Dim", "cube_utilization(%)"]
    rows = [TASKS[0][:6] + counters, [*TASKS[1][:5], 100, 24 * 1800 * 50, 50, 24, share]]
    chip = Chip(architecture="ascend", units=24, clock_mhz=1800)
    assert load(save("t.csv", rows)).chips == {0: chip}


def test_devices_numbered_by_type_get_their_chips():
    run_as_csv("run")
    path = save("run/9_kernel_trace.csv", [KERNELS[0], [KERNELS[1][0], "GPU 0", *KERNELS[1][2:]]])
    assert load(path).chips == {0: MI300X}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (AGENTS, "lists devices.*kernel_trace.csv"),
        ([STATS[0], ["hipMalloc", *STATS[1][1:]]], "holds no kernels"),
        ([row[:4] for row in COUNTERS], "no timestamps"),
        (KERNELS[:1], "holds no kernels"),
        ([row[2:] for row in TASKS], "no column 'Name'"),
        ([KERNELS[0], [*KERNELS[1][:5], "1.55015E+15", "1.55015E+15", *[1] * 6]], "rounded"),
        ([KERNELS[0], [*KERNELS[1][:5], *[1550150000000000] * 2, *[1] * 6]], "rounded"),
        ([TASKS[0], [*TASKS[1][:4], 12, "1,234", "", ""]], "decimal comma or a thousands"),
    ],
)
def test_a_table_that_cannot_give_times_names_the_cause(rows, message):
    with pytest.raises(UsageError, match=message):
        load(save("t.csv", rows))


def view_events():
    def span(name, pid, tid, start, dur, cat=None, **args):
        event = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": str(us(start)), "dur": dur}
        return {**event, "args": args, **({"cat": cat} if cat else {})}

    def task(name, start, task_type, dur=1):
        return span(name, 70, 2, start, dur, **{"Task Type": task_type})

    shapes = {"Input Dims": "4,8;\r\n8,2;\r\n", "Input type": "float;\r\nfloat;\r\nNone"}
    flow = {"cat": "async_npu", "id": EPOCH}
    names = {70: "Ascend Hardware", 71: "HCCL", 72: "Overlap Analysis"}
    return [
        span("ProfilerStep#1", 5, 5, EPOCH - 9000, 900, "cpu_op"),
        span("my range", 5, 5, EPOCH - 8500, 800, "cpu_op"),
        span("aten::mm", 5, 5, EPOCH - 8000, 5, "cpu_op", **shapes),
        span("aclnnMm", 5, 5, EPOCH - 7000, 1, "cpu_op"),
        span("long", 5, 5, EPOCH - 8400, 20, "python_function"),
        span("short", 5, 5, EPOCH - 8300, 19, "python_function"),
        task("aclnnMm_A_MatMul", EPOCH, "Other", 53.741),
        task("MEMCPY_ASYNC", EPOCH + 60000, "SDMA_SQE"),
        task("EVENT_WAIT", EPOCH + 70000, "Other"),
        task("Notify Wait", EPOCH + 80000, "Notify Wait"),
        span(TASKS[2][1], 71, 0, EPOCH + 90002, 1234.5, data_type="BFP16", count=6, rank_size=4),
        span("Memcpy", 71, 1, EPOCH + 90002, 3),
        span("Computing", 72, 0, EPOCH, 53.741),
        {**flow, "ph": "s", "pid": 5, "tid": 5, "ts": str(us(EPOCH - 7000))},
        {**flow, "ph": "f", "pid": 70, "tid": 2, "ts": str(us(EPOCH))},
        *(
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            for pid, name in names.items()
        ),
    ]


GATHER = Message(
    operation="allGather", group="586", group_size=4, dtype="BFP16", elements_in=6, elements_out=24
)


def test_ascends_timeline_alone():
    timeline = load(dump("t.json", view_events()))
    assert listed(timeline, Kind.KERNEL, Kind.COPY, Kind.COLLECTIVE, Kind.CALL) == [
        ("aclnnMm_A_MatMul", Lane(0, 2), EPOCH, 53741),
        ("MEMCPY_ASYNC", Lane(0, 2), EPOCH + 60000, 1000),
        (TASKS[2][1], Lane(0, None), EPOCH + 90002, 1234500),
        ("aclnnMm", Lane(5, 5), EPOCH - 7000, 1000),
        ("torch_to_npu", Lane(5, 5), EPOCH - 7000, 0),
    ]
    host = listed(timeline, Kind.OPERATOR, Kind.ANNOTATION, Kind.FRAME)
    assert [event[0] for event in host] == ["aten::mm", "ProfilerStep#1", "my range", "long"]
    operator = Arguments(dims=((4, 8), (8, 2), ()), types=("float", "float", ""))
    assert timeline.arguments_of(timeline.rows(Kind.OPERATOR)[0]) == operator
    assert timeline.arguments_of(timeline.rows(Kind.COLLECTIVE)[0]).message == GATHER
    links = timeline.events.link
    assert links[timeline.rows(Kind.KERNEL)[0]] == links[timeline.rows(Kind.CALL)[1]] != NONE


def test_damaged_notes_beside_an_ascend_table_do_not_stop_it_being_read():
    save("a_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", TASKS)
    for name in ("profiler_info_5.json", "profiler_metadata.json", "info.json.0"):
        Path("a_ascend_pt", name).write_text('{"rank_id": ')
    (found,) = load_folder(ascend, ".")
    assert (found.rank, found.world_size, kernel_sum(found)) == (5, None, (2, 1288241))


def test_a_folder_gives_each_ascend_process_once():
    summary = [[*TASKS[0][:1], "Op Name", "OP Type", "Task Type", "Task Start Time(us)"]]
    summary[0] += ["Task Duration(us)", *TASKS[0][6:]]
    save("a_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", TASKS)
    dump("a_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json", view_events())
    dump("a_ascend_pt/profiler_info_5.json", {"config": {"common_config": {}}, "rank_id": "5"})
    device = {"DeviceInfo": [{"ai_core_num": 20, "aic_frequency": "1650"}]}
    dump("a_ascend_pt/PROF_1/device_3/info.json.3", device)
    for folder in ("a_ascend_pt/PROF_1", "b/PROF_2"):
        output = Path(folder, "mindstudio_profiler_output")
        dump(output / "msprof_20250101000000.json", view_events())
        for export in (20250101000000, 20250102000000):
            for part in (0, 1):
                save(output / f"op_summary_slice_{part}_{export}.csv", [*summary, TASKS[1 + part]])
    for name in ("first", "second"):
        save(f"c/kernel_details_{name}.csv", TASKS)
    found = load_folder(ascend, ".")
    assert [(t.rank, kernel_sum(t), len(t.rows(Kind.COPY)), t.warnings) for t in found] == [
        (rank, (2, 1288241), copies, ()) for rank, copies in [(5, 1), (None, 1), *[(None, 0)] * 2]
    ]
    product, gather = map(found[0].arguments_of, found[0].rows(Kind.KERNEL))
    assert product == Arguments(operator="MatMul", dims=((4, 8), (8, 2), ()), types=("A", "B", "C"))
    assert gather.message == GATHER
    assert found[0].chips == {0: Chip(architecture="ascend", units=20, clock_mhz=1650)}


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("aclnnMm_MatMulCommon_MatMulV2", "MatMulV2"),
        ("MatMulV21", ""),
        ("Conv2D1_MemSet", "MemSet"),
    ],
)
def test_level0_takes_the_operator_from_a_name_that_spells_it_out(name, operator):
    timeline = load(save("t.csv", [TASKS[0][1:6], [name, "N/A", "N/A", us(EPOCH), 5]]))
    assert timeline.arguments_of(0).operator == operator


@pytest.mark.parametrize("starts", [["1.73641E+15"] * 2, [1736408883704640, 1736408883704730]])
def test_rounded_start_times_give_totals_and_no_timeline(starts):
    rows = [[*row[:4], start, *row[5:]] for row, start in zip(TASKS[1:], starts, strict=True)]
    path = save("run/kernel_details.csv", [TASKS[0], *rows])
    timeline = load(path)
    assert (len(timeline.events), kernel_sum(timeline)) == (0, (2, 1288241))
    assert "spreadsheet" in timeline.warnings[0]
    dump("run/trace_view.json", view_events())
    (timeline,) = load_folder(ascend, "run")
    assert (timeline.totals, kernel_sum(timeline)) == ((), (1, 53741))


def test_timestamps_that_lost_one_digit_are_used_with_a_warning():
    rows = [[*row[:5], round(row[5], -1), round(row[6], -1), *row[7:]] for row in KERNELS[1:]]
    timeline = load(save("t.csv", [KERNELS[0], *rows]))
    assert kernel_sum(timeline) == (2, 13350) and "rounded to 10 ns" in timeline.warnings[0]


@settings(max_examples=120)
@given(
    table=st.sampled_from([KERNELS, COUNTERS, STATS, TASKS]),
    delimiter=st.sampled_from(",;\t"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    top=st.sampled_from([[], [["sep=;"]], [["Läufe, März"], []]]),
    case=st.sampled_from([str, str.upper, str.lower]),
    margin=st.integers(0, 2),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    totalled=st.booleans(),
)
def test_a_table_reads_the_same_after_a_spreadsheet(
    tmp_path_factory, table, delimiter, marks, encoding, top, case, margin, line_end, totalled
):
    def typed(cell):
        if isinstance(cell, str):
            return cell
        return f"{cell:,}".translate({ord(","): marks[0], ord("."): marks[1]})

    path = tmp_path_factory.getbasetemp() / "sheet.csv"
    expected = load(save(path, table))
    body = [[case(name) for name in table[0]], *([*map(typed, row)] for row in table[1:])]
    sums = ["Total", "1201", "2400700", "", "700", "2500"] if table is STATS else ["Total"]
    body += [[], sums] if totalled else []
    rows = [*top, *([""] * margin + row + [""] * margin for row in body)]
    text = save(path, rows, delimiter=delimiter, lineterminator=line_end).read_bytes().decode()
    path.write_bytes(text.encode(encoding))
    found = load(path)
    assert listed(found, Kind.KERNEL) == listed(expected, Kind.KERNEL)
    for field in ("totals", "arguments", "warnings"):
        assert getattr(found, field) == getattr(expected, field)


def summed_up(table, name, label, aggregate=sum):
    columns = zip(table[0], zip(*table[1:], strict=True), strict=True)
    return [
        label if title == name else "" if str in map(type, cells) else aggregate(cells)
        for title, cells in columns
    ]


def mean(cells):
    return round(sum(cells) / len(cells), 3 * (not isinstance(cells[0], int)))


def numbered(table):
    """As ROCm 6.2 writes agents, so that a spreadsheet sums them too."""
    return [[int(c[-1]) if str(c).startswith("Agent ") else c for c in row] for row in table]


OP_STATISTIC = [
    ["OP Type", "Core Type", "Count", "Total Time(us)", "Min Time(us)", "Max Time(us)"],
    ["MatMul", "AI_CORE", 2, 30, 10, 20],
    ["Sum", "AI_VECTOR_CORE", 2, 31, 15, 16],
]
NAMED_TABLES = [
    (numbered(KERNELS), "Kernel_Name"),
    (COUNTERS, "Kernel_Name"),
    (API, "Function"),
    (numbered([["Kind", *COPIES[0]], *[["MEMORY_COPY", *COPIES[1]]] * 2]), "Direction"),
    ([STATS[0], STATS[1], ["add", 2, 1400, 700, 700, 700]], "Name"),
    (TASKS, "Name"),
    (OP_STATISTIC, "OP Type"),
]


@pytest.mark.parametrize(("table", "name"), NAMED_TABLES)
@pytest.mark.parametrize(
    ("label", "aggregate", "on_top"),
    [("Total", sum, False), ("Total:", sum, True), ("Average", mean, False), ("Max", max, False)],
)
def test_a_row_that_sums_up_a_table_is_left_out(table, name, label, aggregate, on_top):
    expected, added = load(save("t.csv", table)), summed_up(table, name, label, aggregate)
    found = load(save("t.csv", [table[0], added, *table[1:]] if on_top else [*table, added]))
    assert listed(found, *Kind) == listed(expected, *Kind)
    assert (found.totals, found.warnings) == (expected.totals, expected.warnings)


@pytest.mark.parametrize(
    ("table", "added", "expected"),
    [
        (KERNELS, ["", 4, 1, "Итого", 7, "3.10030E+15", "3.10030E+15", *[2] * 6], (2, 13356)),
        (TASKS, summed_up(TASKS, "Name", "all tasks"), (2, 1288241)),
        (TASKS, ["", "Итого", "", "", 0, us(1288241), "", ""], (2, 1288241)),
        (STATS, ["all", 1201, 2400700, "", 700, 2500], (1201, 2400700)),
    ],
)
def test_a_totals_row_is_known_by_its_values_under_any_label(table, added, expected):
    timeline = load(save("t.csv", [*table, added]))
    assert (kernel_sum(timeline), timeline.warnings) == (expected, ())


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ([*KERNELS, [*KERNELS[1][:3], "sum", *KERNELS[1][4:]]], (3, 26157)),
        ([KERNELS[0][3:7], *(["sum", n, 100 * n, 110 * n] for n in (1, 2, 3))], (3, 60)),
        ([*TASKS, [2, "Sum", "N/A", "N/A", us(EPOCH + 7), 1, "", ""]], (3, 1289241)),
        ([*STATS[:2], ["sum", 1200, 12000, 10, 10, 10]], (2400, 2412000)),
        (OP_STATISTIC, (4, 61000)),
    ],
)
def test_a_kernel_may_be_called_sum(table, expected):
    assert kernel_sum(load(save("t.csv", table))) == expected


def test_a_table_that_a_spreadsheet_put_into_one_column():
    lines = save("t.csv", KERNELS, quoting=csv.QUOTE_NONNUMERIC).read_text().splitlines()
    assert kernel_sum(load(save("t.csv", zip(lines), delimiter=";"))) == (2, 13356)


def test_a_bad_row_is_counted_and_takes_no_other_with_it():
    lines = save("t.csv", TASKS).read_text().splitlines()
    lines[1:1] = ['2,"open quote', "2,k,T,AI_CORE,5,N/A,,", "2,k,T,AI_CORE,5,-1,,"]
    Path("t.csv").write_text("\n".join(lines))
    timeline = load(Path("t.csv"))
    assert kernel_sum(timeline) == (2, 1288241)
    assert timeline.warnings[0].startswith("skipped 3 of 5 rows as damaged, first at line 2")


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: save(folder / "k.csv", KERNELS),
        lambda folder: save(folder / "k.csv", TASKS),
        lambda folder: dump(folder / "v.json", view_events()[::-1]),
        run_as_json,
        run_as_database,
    ],
)
def test_a_file_cut_anywhere_gives_true_kernels_or_a_refusal(tmp_path, make):
    path = make(tmp_path)
    content, whole = path.read_bytes(), listed(load(path), Kind.KERNEL)
    reader = rocprof if rocprof.recognise(content) else ascend
    source = reader.alone(path, reader.recognise(content))
    counts = set()
    for length in range(0, len(content), len(content) // 60):
        path.write_bytes(content[:length])
        with contextlib.suppress(UsageError):
            timeline = reader.read(source)
            kernels = listed(timeline, Kind.KERNEL)
            assert kernels == whole[: len(kernels)]
            counts.add(len(kernels))
    assert max(counts) > 0
