"""rocprof-sys's wall_clock files, and ours."""

import contextlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from support import shared, write

import kernscope
from kernscope.formats.tracing import wall_clock
from kernscope.model.call_tree import CallRow
from kernscope.model.errors import UsageError


def row(name, depth, total, own, kind="function", **more):
    fields = {"thread": 0, "calls": 2, "min_us": 1.0, "max_us": total - 1.0, "std_us": 3.0} | more
    return CallRow(name=name, kind=kind, depth=depth, total_us=total, self_us=own, **fields)


ROWS = [
    row("main", 0, 4e6, 1e6, rank=3),
    row("operator|(A, B) | x >>> y", 1, 2e6, 2e6, rank=3),
    row("cudaLaunchKernel", 1, 1e6, 1e6, "gpu_call", rank=3),
    row("_kernel<" + "x" * 500 + ">", 2, 9e6, 9e6, "gpu_work", rank=3),
    row("MPI_Send", 0, 50.0, 50.0, "mpi", rank=3, thread=11),
]
TEXT = wall_clock.text(ROWS)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "wall_clock.txt"

    def of(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return wall_clock.read(path)

    return of


def figures(rows):
    return [
        tuple(round(x, 3) if isinstance(x, float) else x for x in structs.astuple(each))
        for each in rows
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_our_files_are_read_back(read, encoding, caplog):
    assert figures(read(TEXT.replace("\n", "\r\n"), encoding)) == figures(ROWS)
    assert not caplog.records


def test_colours_hard_spaces_and_an_undefined_spread_do_no_harm(read):
    pasted = TEXT.replace("LABEL", "\x1b[1mLABEL\x1b[0m").replace(" ", "\xa0")
    assert figures(read(pasted)) == figures(ROWS)
    assert read(TEXT.replace("0.000003", "-nan"))[0] == structs.replace(ROWS[0], std_us=0)


def test_a_long_name_does_not_widen_the_other_rows():
    lengths = [len(line) for line in TEXT.splitlines()]
    assert len(set(lengths)) == 2 and sorted(lengths)[-2] < 200


@pytest.mark.parametrize("name", ["jacobi", "threads"])
def test_rocprof_sys_files_are_written_as_they_were_read(name):
    path = shared(f"amd/rocprof-sys/wall_clock-{name}.txt")
    assert wall_clock.claims(path)
    theirs, ours = path.read_text(), wall_clock.text(wall_clock.read(path))
    for line, again in zip(theirs.splitlines(), ours.splitlines(), strict=True):
        # MEAN and VAR come from rounded figures here, and METRIC tells of the kind.
        cells, own = ([cell.strip() for cell in each[1:].rsplit("|", 12)] for each in (line, again))
        compared = [n for n in range(len(cells)) if n not in (3, 6, 9)]
        assert len(line) == len(again)
        assert [cells[n] for n in compared] == [own[n] for n in compared]


def test_other_units_and_missing_columns(read):
    rows = read("""
        Some words above the table
        | LABEL | UNITS | SUM |
        | 0>>> main | msec | 10.0 |
        | 0>>> |_std::vector<dou... | msec | 4.0 |
        | 0>>>   |_gemm.kd | msec | 9.0 |
        | 2>>> |_start_thread | - | - |
        | 2>>>   |_work | usec | 8.0 |
        |---|
    """)
    assert [(r.name, r.kind, r.thread, r.depth, r.total_us, r.self_us) for r in rows] == [
        ("main", "function", 0, 0, 10e3, 6e3),
        ("std::vector<dou...", "function", 0, 1, 4e3, 4e3),
        ("gemm.kd", "gpu_work", 0, 2, 9e3, 9e3),
        ("start_thread", "program", 2, 1, 0, 0),
        ("work", "function", 2, 2, 8, 8),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "no heading LABEL"),
        (wall_clock.text([]), "lists no calls"),
        (TEXT.replace("UNITS", "OTHER"), "lacks the column UNITS"),
        (TEXT.replace("sec ", "MB  "), "line 6.*'MB' is not one of"),
        (TEXT.replace("2.000000", "nan"), "line 7.*out of range"),
        (TEXT.replace("| roctracer ", ""), "line 9"),
        ('{"timemory": {"wall_clock": {"graph": []}}}', "name the .txt file"),
    ],
    ids=range(7),
)
def test_bad_files_are_explained(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_a_cut_file_gives_its_whole_rows_and_a_warning(read, caplog):
    assert figures(read(TEXT[: TEXT.index("roctracer")])) == figures(ROWS[:3])
    assert "cut short" in caplog.text


@given(st.integers(0, len(TEXT)), st.integers(0, 300), st.text("|>_-\n 0e9.", max_size=5))
def test_damage_is_refused_or_gives_sound_rows(read, at, length, junk):
    with contextlib.suppress(UsageError):
        for each in read(TEXT[:at] + junk + TEXT[at + length :]):
            assert 0 <= each.self_us <= each.total_us


def document(*ranks):
    def node(prefix, depth, msec):
        stats = {"min": 1, "max": 2, "stddev": 0.5}
        entry = {"laps": 3, "value": msec * 10**6, "repr_data": msec}
        return {"prefix": prefix, "depth": depth, "entry": entry, "stats": stats}

    graph = [node("|0>>> main", 0, 9), node("|0>>> |_f", 1, 4), node("|1>>> |_g", 1, 8)]
    component = {"unit_repr": "msec", "ranks": [{"rank": n, "graph": graph} for n in ranks]}
    return json.dumps({"timemory": {"wall_clock": component}}, indent=2)


def test_json_has_ranks_and_self_times_from_the_tree(read):
    rows = read(document(0, 1))
    assert [(r.rank, r.name, r.self_us) for r in rows[3:]] == [
        (1, "main", 5e3),
        (1, "f", 4e3),
        (1, "g", 8e3),
    ]
    assert (rows[0].calls, rows[0].min_us, rows[0].max_us, rows[0].std_us) == (3, 1e3, 2e3, 500)


def test_a_folder_gives_one_file_a_rank_from_its_newest_run(tmp_path):
    write(tmp_path / "old/wall_clock-4242.json", document(0))
    os.utime(tmp_path / "old", (1, 1))
    for name in ("wall_clock-0", "wall_clock-10", "wall_clock-2", "sampling_wall_clock-0"):
        write(tmp_path / f"new/{name}.txt", TEXT)
        write(tmp_path / f"new/{name}.json", document(0))
    write(tmp_path / "new/wall_clock-3.txt", "notes")
    found = wall_clock.find(tmp_path)
    assert [path.name for path in found] == [f"wall_clock-{n}.json" for n in (0, 2, 10)]
    assert [wall_clock.read(path)[0].rank for path in found] == [0, 2, 10]
    assert kernscope.report(tmp_path).summary[-1] == "These are sums over 3 files."
    assert wall_clock.read(*wall_clock.find(tmp_path / "old"))[0].rank is None
    assert wall_clock.find(tmp_path / "absent") == []
