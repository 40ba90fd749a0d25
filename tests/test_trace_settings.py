"""rocprof-sys's settings files, variables and placeholders, and `kernscope list settings`."""

import hashlib
import json
import math
import os
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import ROOT, write

import kernscope
from kernscope.analysis.tracing.counters import DERIVED
from kernscope.cli.main import main
from kernscope.formats.tracing import placeholders, settings_file
from kernscope.formats.tracing.settings import checked, load
from kernscope.formats.tracing.settings_table import SETTINGS, values_of
from kernscope.model.errors import UsageError
from kernscope.model.trace_settings import TraceSettings

USUAL = TraceSettings()
FILE = Path("own.cfg")


@pytest.fixture(autouse=True)
def _no_settings_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("ROCPROFSYS_")]:
        monkeypatch.delenv(name)


def loaded(text, **environ):
    FILE.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(FILE, environ)


def test_nothing_set_gives_the_defaults():
    assert load(None, {}) == load(None, os.environ) == (USUAL, [])


CHANGES = {
    "TRACE = off": {"timeline": False},
    "USE_PERFETTO = No": {"timeline": False},
    "PROFILE = 0": {"profile": False},
    "USE_TIMEMORY = F": {"profile": False},
    "FLAT_PROFILE = YES": {"flat_profile": True},
    "TRACE_DELAY = 1.5": {"delay": 1.5},
    "TRACE_DURATION = 2e-1": {"duration": 0.2},
    "TRACE_DURATION = 0": {},
    "USE_SAMPLING = ON": {"sample_hz": 300},
    "SAMPLING_FREQ = 50": {},
    "SAMPLING_DELAY = .5": {"sampling_delay": 0.5},
    "USE_MPIP = n": {"mpi": False},
    "USE_ROCM = false": {"gpu": False},
    "ROCM_DOMAINS = hip_api, roctx": {"kernels": False, "copies": False},
    "ROCM_DOMAINS = kernel_dispatch memory_copy": {"gpu_calls": False, "ranges": False},
    "ROCM_EVENTS = A,B[1]:device=0  c.sum;A": {"counters": ("A", "B[1]:device=0", "c.sum")},
    "COUNTER_FREQ = 10": {"counter_hz": 10},
    "USE_PROCESS_SAMPLING = off": {"sensors": False},
    "USE_AMD_SMI = off": {"sensors": False},
    "PROCESS_SAMPLING_FREQ = 5": {"sensor_hz": 5},
    "PROCESS_SAMPLING_FREQ = 0": {},
    "PERFETTO_BUFFER_SIZE_KB = 2048": {"buffer_bytes": 2 << 20},
    "SLICES_PER_PATH = 1e3": {"slices_per_path": 1000},
    "OUTPUT_PATH = my runs/%tag%#1": {"output_path": "my runs/%tag%#1"},
    "OUTPUT_PREFIX = $env{USER}-": {"output_prefix": "$env{USER}-"},
    "TIME_OUTPUT = false": {"time_output": False},
    "TIME_FORMAT = %H": {"time_format": "%H"},
    "USE_PID = false": {"use_pid": False},
}


@pytest.mark.parametrize(("line", "fields"), CHANGES.items())
def test_each_key_sets_its_field_from_a_file_or_a_variable(line, fields):
    name, value = line.split(" = ")
    key = next(row.prefix for row in SETTINGS if name in (row.name, row.formerly)) + name
    expected = (replace(USUAL, **fields), [])
    assert loaded(f"{key} = {value}") == loaded(f"{key} = {value};") == expected
    assert load(None, {key: value}) == load(None, {key: f"{value};"}) == expected


def test_every_field_has_a_key_and_every_key_is_documented():
    assert set().union(*CHANGES.values()) == set(TraceSettings.__struct_fields__)
    page = (ROOT / "docs/settings.md").read_text()
    assert [row.name for row in SETTINGS if f"{row.name}`" not in page] == []


@pytest.mark.parametrize(
    "text",
    [
        "ROCPROFSYS_OUTPUT_PATH=a/b",
        "  # why\n\n\tROCPROFSYS_OUTPUT_PATH \t=  a/b ; # it's here",
        "ROCPROFSYS_OUTPUT_PATH = a/b;# here",
        'export ROCPROFSYS_OUTPUT_PATH="a/b";',
        "ROCPROFSYS_OUTPUT_PATH a/b",
        "output_path = 'a/b'",
        "OMNITRACE_OUTPUT_PATH = a/b",
        "ROCPROFSYS_OUTPUT_PATH = c\nROCPROFSYS_OUTPUT_PATH = a/b",
        "$TOP = a\n$TOP = c\n$ALL = ${TOP}/b\nROCPROFSYS_OUTPUT_PATH = $ALL",
        "ROCPROFSYS_OUTPUT_PATH = $env:GIVEN/b$env:UNSET",
        "\ufeffROCPROFSYS_OUTPUT_PATH = a/b\r\n\r\n",
        "# old Mac\rROCPROFSYS_OUTPUT_PATH = a/b\r",
        "ROCPROFSYS_OUTPUT_PATH = a/b\r\n".encode("utf-16"),
        "# café\nROCPROFSYS_OUTPUT_PATH = a/b".encode("latin-1"),
        '{"rocprof-sys": {"settings": {"ROCPROFSYS_OUTPUT_PATH": {"value": "a/b"}}}}',
        "<x><settings><ROCPROFSYS_OUTPUT_PATH><value>a/b</value></ROCPROFSYS_OUTPUT_PATH>"
        "</settings></x>",
    ],
)
def test_the_ways_to_write_a_line(text):
    assert loaded(text, GIVEN="a") == (replace(USUAL, output_path="a/b"), [])


def test_variables_override_later_files_which_override_earlier_ones():
    write("a.cfg", "TRACE_DELAY = 1\nTRACE_DURATION = 1\nSAMPLING_DELAY = 1\nCONFIG_FILE = a.cfg")
    write("b.cfg", "TRACE_DURATION = 2\nSAMPLING_DELAY = 2\nROCPROFSYS_CONFIG_FILE = c.json")
    write("c.json", '{"settings": {"ROCPROFSYS_USE_SAMPLING": {"value": true}}}')
    variables = {"CONFIG_FILE": "a.cfg:b.cfg", "SAMPLING_DELAY": "3", "TRACE_DELAY": ""}
    environ = {f"ROCPROFSYS_{name}": value for name, value in variables.items()}
    expected = replace(USUAL, delay=1, duration=2, sampling_delay=3, sample_hz=300)
    assert load(None, environ) == (expected, [])
    assert load(Path("c.json"), environ)[0] == replace(USUAL, sampling_delay=3, sample_hz=300)


def test_the_file_in_the_home_folder_is_read_unless_another_is_named_or_none():
    write(".rocprof-sys.cfg", "ROCPROFSYS_TRACE_DELAY = 1")
    write("other.cfg", "ROCPROFSYS_TRACE_DELAY = 2")
    for variables, delay in (
        ({}, 1),
        ({"ROCPROFSYS_CONFIG_FILE": "~/other.cfg"}, 2),
        ({"ROCPROFSYS_CONFIG_FILE": "%env{HOME}%/other.cfg;~/.rocprof-sys.json"}, 2),
        ({"ROCPROFSYS_SUPPRESS_CONFIG": "ON"}, 0),
    ):
        assert load(None, os.environ | variables) == (replace(USUAL, delay=delay), [])
    with pytest.raises(UsageError, match=r"othre\.cfg; did you mean 'other\.cfg'"):
        load(None, {"ROCPROFSYS_CONFIG_FILE": "othre.cfg"})


def test_keys_without_effect_share_one_warning_and_are_not_taken_for_misspellings():
    theirs = {
        "MODE": "trace", "SAMPLING_CPUS": "", "SAMPLING_CPUTIME_FREQ": "-1", "USE_ROCPD": "false",
        "TEXT_OUTPUT": "true", "OUTPUT_FILE": "", "SUPPRESS_CONFIG": "true", "USE_OMPT": "false",
        "CAUSAL_FUNCTION_SCOPE": "'^main$x", "TIMELINE_PROFILE": "false", "OF_TOMORROW": "1",
    }  # fmt: skip
    ours = {"CONFIG_FILE": "", "OUTPUT_PREFIX": "", "ROCM_EVENTS": "", "PROFILE": "false"}
    ours["ROCM_DOMAINS"] = "hip_runtime_api,marker_api,kernel_dispatch,memory_copy,scratch_memory"
    text = "".join(f"ROCPROFSYS_{name:40} = {value}\n" for name, value in (theirs | ours).items())
    settings, (warning,) = loaded(text)
    assert settings == replace(USUAL, profile=False)
    assert "MODE, SAMPLING_CPUS" in warning and "8 more" in warning
    (whole,) = kernscope.listing("settings", config=FILE).warnings
    assert all(name in whole for name in (*theirs, "scratch_memory"))


@pytest.mark.parametrize(
    "key", ["ROCPROFSYS_SAMPLE_FREQ", "ROCPROFSYS_SAMPLING_FREQUENCY", "ROCPROF_SAMPLING_FREQ"]
)
def test_a_misspelt_key_gets_a_suggestion(key):
    said = f"own.cfg:2: {key} is ignored; did you mean ROCPROFSYS_SAMPLING_FREQ?"
    assert loaded(f"\n{key} = 5") == (USUAL, [said])


def test_an_old_name_that_disagrees_with_the_new_one_is_pointed_out():
    settings, (warning,) = load(None, {"ROCPROFSYS_PROFILE": "0", "ROCPROFSYS_USE_TIMEMORY": "1"})
    assert not settings.profile and "PROFILE overrides ROCPROFSYS_USE_TIMEMORY" in warning


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("TRACE = maybe", "true or false"),
        ("TRACE =", "true or false"),
        ("SAMPLING_FREQ = 0", "Hz from 0.01 to 10000"),
        ("SAMPLING_FREQ = 100Hz", "plain number"),
        ("TRACE_DELAY = 0,5", "plain number"),
        ("TRACE_DELAY = nan", "seconds from 0"),
        ("TRACE_DURATION = inf", "seconds from"),
        ("SLICES_PER_PATH = 1.5", "whole number"),
        ("ROCM_EVENTS = GPUBusy:gpu=0", "NAME:device=N"),
        ("ROCM_DOMAINS = kernel_dispach", "did you mean 'kernel_dispatch'"),
        ("ROCM_DOMAINS = hip_runtme_api", "did you mean 'hip_runtime_api'"),
        ("OUTPUT_PATH =", "give a path"),
        ("OUTPUT_PATH = a; TRACE = off", "one value"),
        ("OUTPUT_PATH = 'a", "not closed"),
        ("OUTPUT_PATH = \u201ca\u201d", "curly quotes"),
        ("OUTPUT_PATH = $OUT", "OUT is not defined"),
        ("OUTPUT_PATH = %rnak%", "did you mean '%rank%'"),
        ("OUTPUT_PATH = %env{USER}", "is no placeholder"),
        ("OUTPUT_PATH = %cfg{NONE}%", "NONE is no setting"),
        ("TIME_FORMAT = %D", "one folder"),
        ("TRACE: off", "KEY = value"),
    ],
)
def test_a_bad_line_is_an_error_with_its_place_and_the_remedy(line, said):
    with pytest.raises(UsageError, match=rf"^own\.cfg:2: .*{said}"):
        loaded(f"# first\n{line}")


@pytest.mark.parametrize(
    "text",
    ['{"a": ', "<a>", "{}", '{"ROCPROFSYS_TRACE": {"value": []}}', "\0", '{"a":' * 10**5],
    ids=lambda text: repr(text[:9]),
)
def test_a_damaged_file_is_an_error(text):
    with pytest.raises(UsageError, match=r"^own\.cfg"):
        loaded(text)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("delay", value) for value in (-1, math.nan, math.inf, "1")),
        *(("sample_hz", value) for value in (0, 1e9)),
        ("duration", 0),
        ("counters", ("a b",)),
        ("output_path", "%tga%"),
    ],
)
def test_values_from_flags_are_checked(field, value):
    assert checked(USUAL) == USUAL
    with pytest.raises(UsageError, match=rf"^--{field.partition('_')[0]}\S* is "):
        checked(replace(USUAL, **{field: value}))


PIECES = st.lists(
    st.sampled_from([*"=;#'\"$ \n{}%1,", "$A", "$env:", "%env{", "on", "%tag%"]) | st.characters(),
    max_size=10,
).map("".join)


@given(st.sampled_from([row.key for row in SETTINGS] + ["$A", "CONFIG_FILE", ""]), PIECES)
def test_any_line_gives_valid_settings_or_a_usage_error(key, text):
    try:
        settings, _ = loaded(f"{key} = {text}".encode(errors="replace"))
    except UsageError:
        return
    assert checked(settings) == settings


@given(
    st.builds(
        TraceSettings,
        **{name: st.booleans() for name in ("timeline", "kernels", "ranges", "sensors")},
        delay=st.floats(0, 1e9),
        duration=st.none() | st.floats(1e-6, 1e9),
        sample_hz=st.none() | st.floats(0.01, 1e4),
        counters=st.sampled_from([(), ("A", "B:device=1")]),
        counter_hz=st.sampled_from([1000, 7.5]),
        output_prefix=st.lists(st.sampled_from([*"=#'\"$ a\\é", "$A", "%tag%"])).map("".join),
    )
)
def test_a_written_file_loads_back(settings):
    assert loaded(settings_file.written(SETTINGS, values_of(settings))) == (settings, [])


def expanded(text, rank=3):
    command, environ = ["./bin/app", "-n", "in/a"], {"X": "%tag%", "SLURM_JOB_ID": "77"}
    return placeholders.expand(text, command, rank, 4, USUAL, 10**18, environ)


def test_placeholders():
    for text, value in {
        "%tag% %arg0% %arg2% %arg9%": "app bin_app in_a ",
        "%argv% %args% %argt%": "bin_app_-n_in_a -n_in_a app-n_in_a",
        "%tag_hash%": hashlib.md5(b"app").hexdigest(),
        "%rank%%size% %r_of_%s %nid% %job% %j": "34 3_of_4 3 77 77",
        "%pid% %p %ppid%": f"{os.getpid()} {os.getpid()} {os.getppid()}",
        "%env{X}% $env{X} %env{Y}%": "%tag% %tag% ",
        "%cfg{ROCPROFSYS_USE_PID}% 100%": "true 100%",
        "%launch_time%": time.strftime("%Y-%m-%d_%H.%M", time.localtime(10**9)),
    }.items():
        placeholders.check(text)
        assert expanded(text) == value
    assert expanded("%m") == expanded("%argt_hash%")
    assert expanded("%rank% %nid%", rank=None) == f"0 {os.getpid()}"
    assert placeholders.differing("%tag%-%size%-%job%/%pid%-%r") == ["%pid%", "%r"]


def listed(capsys, *words):
    assert main(["list", "settings", *words]) == 0
    return capsys.readouterr().out


def test_the_list_has_the_values_in_force_and_their_sources(capsys, monkeypatch):
    write(".rocprof-sys.cfg", "\n# first\nROCPROFSYS_SAMPLING_FREQ = 50")
    monkeypatch.setenv("ROCPROFSYS_USE_SAMPLING", "on")
    assert [" ".join(line.split()) for line in listed(capsys, "-c", "sampling").splitlines()] == [
        "ROCPROFSYS_USE_SAMPLING = true # from the environment",
        f"ROCPROFSYS_SAMPLING_FREQ = 50 # from {Path.home()}/.rocprof-sys.cfg:2",
        "ROCPROFSYS_SAMPLING_DELAY = 0",
    ]
    keys = [row.key for row in SETTINGS]
    assert listed(capsys, "--categories", "rocprof-sys", "--brief").split() == keys
    assert "Sample the call stacks." in listed(capsys, "--brief", "--description")
    rows = {row["key"]: row for row in json.loads(listed(capsys, "--json"))["settings"]}
    assert [rows["ROCPROFSYS_SAMPLING_FREQ"][name] for name in ("value", "default")] == [50, 300]


def test_the_counters_are_listed_when_asked_for(capsys):
    for words in (["--all"], ["--categories", "io", "hardware_counters"]):
        said = listed(capsys, *words)
        assert all(f"{name} ({counter.unit})" in said for name, counter in DERIVED.items())
    assert "Wavefronts" not in listed(capsys)


def test_a_generated_file_keeps_what_was_set_and_replaces_another_only_by_force(monkeypatch):
    monkeypatch.setenv("ROCPROFSYS_CONFIG_FILE", str(FILE))
    monkeypatch.setenv("ROCPROFSYS_SAMPLING_FREQ", "50")
    assert main(["list", "settings", "-G", str(FILE), "--categories", "io"]) == 0
    assert load(FILE, {"ROCPROFSYS_USE_SAMPLING": "1"}) == (replace(USUAL, sample_hz=50), [])
    before = FILE.read_text()
    with pytest.raises(UsageError, match="--force"):
        kernscope.listing("settings", generate=FILE)
    assert FILE.read_text() == before
    assert kernscope.listing("settings", generate=FILE, force=True).written == str(FILE)
    live = [line for line in FILE.read_text().splitlines() if line and line[0] != "#"]
    assert [line.split()[0] for line in live] == [r.key for r in SETTINGS if r.key[0] == "R"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("settings --categories samplng", "did you mean 'sampling'"),
        ("settings --arch sm_90", "--arch"),
        ("settings --force", "-G FILE"),
        ("settings -G a.json", "a.cfg"),
        ("settings -G .", "cannot write"),
        ("metrics -G a.cfg", "for settings"),
        ("metrics --brief", "for settings"),
        ("metrics --config a.cfg", "for settings"),
    ],
)
def test_misplaced_flags_are_refused(line, said, capsys):
    assert main(["list", *line.split()]) == 2
    assert said in capsys.readouterr().err
