"""Sensors and NVIDIA's counters beside a program: watching, the file, and the summary."""

import contextlib
import errno
import io
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import STAND_INS, absent, cuda_headers, eventually, is_gone, need, write

from kernscope.analysis.tracing import counter_plan
from kernscope.analysis.tracing.counters import DERIVED
from kernscope.analysis.tracing.series import summary
from kernscope.collect.counters import cupti_host
from kernscope.collect.tracing import watching
from kernscope.collect.tracing.clock import now, wall_ns
from kernscope.formats.tracing import series
from kernscope.formats.tracing.series_file import Writer
from kernscope.hardware import devices, sensors, tools
from kernscope.model.device import Device
from kernscope.model.recording import Series
from kernscope.model.trace_settings import TraceSettings
from kernscope.present import text
from kernscope.present.sections import show
from kernscope.present.tracks import parts_of

HOST, MS, ALWAYS = socket.gethostname(), 10**6, (0, 2**62)
GPUS = [Device(kind="cuda", name="H100", index=at, uuid=f"GPU-{at}") for at in range(2)]
FAST = TraceSettings(sensor_hz=200)
NPU_SMI = """
    #!/bin/sh
    cat <<END
    | NPU   Name      | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
    | Chip  Phy-ID    | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
    +=================+===============+====================================================+
    | 4     Ascend910 | OK            | 181.5       36                0    / 0             |
    | 0     8         | 0000:9D:00.0  | 0           0    / 0          3447 / 65536         |
    +--------------------------------------------------------------------------------------+
    | 4     Ascend910 | OK            | -           41                0    / 0             |
    | 1     9         | 0000:9F:00.0  | 87          0    / 0          60000/ 65536         |
    +=================+===============+====================================================+
    | NPU     Chip    | Process id    | Process name             | Process memory(MB)      |
    | 4       1       | 1234          | python                   | 56000                   |
    END
"""


def tracks(folder=Path()):
    return {(each.device, each.name): each for each in series.read(folder).get(HOST, [])}


def known(track):
    return track.values[np.isfinite(track.values)].tolist()


@pytest.fixture
def nvml(monkeypatch):
    """Two GPUs, of which the second has no power at an instant, as with an older driver."""
    state = SimpleNamespace(use=0)

    def instant(handle, fields):
        status = pynvml.NVML_ERROR_NOT_SUPPORTED if handle else pynvml.NVML_SUCCESS
        assert fields == [pynvml.NVML_FI_DEV_POWER_INSTANT]
        return [SimpleNamespace(nvmlReturn=status, value=SimpleNamespace(uiVal=650_000))]

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetHandleByIndex": int,
        "DeviceGetMemoryInfo": lambda _, version=None: SimpleNamespace(
            free=1, used=(2 if version else 3) << 30
        ),
        "DeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=state.use),
        "DeviceGetFieldValues": instant,
        "DeviceGetPowerUsage": lambda _: 90_500,
        "DeviceGetTemperature": unsupported,
        "DeviceGetClockInfo": lambda *_: 1980,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.setattr(devices, "accelerators", lambda: GPUS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    return state


def test_a_machine_without_a_gpu_gets_no_file_and_no_warning():
    with watching.watch(Path(), FAST, ALWAYS) as warnings:
        pass
    assert (warnings, [*Path().iterdir()], series.read(Path())) == ([], [], {})


def test_sensors_of_the_visible_gpu(nvml):
    before = now()
    with watching.watch(Path(), FAST, ALWAYS) as warnings:
        assert eventually(tracks)
        changed, nvml.use = now(), 90
        assert eventually(lambda: 90 in tracks()["GPU 1", "Use"].values)
    found = tracks()
    assert warnings == []
    assert {key: (known(track), track.unit) for key, track in found.items()} == {
        ("GPU 1", "Use"): ([0, 90], "%"),
        ("GPU 1", "Power"): ([90.5], "W"),
        ("GPU 1", "Memory in use"): ([2 << 30], "bytes"),
        ("GPU 1", "Clock"): ([1980], "MHz"),
    }
    first, change, end = found["GPU 1", "Use"].times
    assert before < first < changed < change < end < now()


@pytest.mark.parametrize("settings", [FAST, TraceSettings(sensors=False, counters=("GPUBusy",))])
def test_tracks_keep_to_the_window(cupti, settings):
    shift, since = wall_ns(), now() + (500 if settings.counters else 50) * MS
    for window in ((0, shift), (2**62, 2**62), (since + shift, 2**62)):
        assert not tracks()
        with watching.watch(Path(), settings, window) as warnings:
            assert window[0] != since + shift or eventually(tracks)
        assert not warnings
    assert all(track.times[0] > since - MS for track in tracks().values())


def test_sensors_end_with_the_window(nvml, monkeypatch):
    clock = SimpleNamespace(now=1000)
    monkeypatch.setattr(watching, "now", lambda: clock.now)
    monkeypatch.setattr(watching, "wall_ns", lambda: 0)
    with watching.watch(Path(), FAST, (0, 5000)):
        assert eventually(tracks)
        clock.now = 9000
    track = tracks()["GPU 1", "Use"]
    assert (track.times.tolist(), known(track)) == ([1000, 5000], [0])


def test_one_rank_watches_a_gpu_and_another_takes_over(nvml, monkeypatch):
    with contextlib.ExitStack() as first:
        first.enter_context(watching.watch(Path(), FAST, ALWAYS))
        assert eventually(tracks)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
        with watching.watch(Path(), FAST, ALWAYS):
            assert eventually(lambda: ("GPU 0", "Use") in tracks())
            assert len(list(Path().glob("*.series"))) == 2
            first.close()
            nvml.use = 55
            assert eventually(lambda: 55 in tracks()["GPU 1", "Use"].values)
    assert len(list(Path().glob("*.series"))) == 3
    assert known(tracks()["GPU 0", "Power"]) == [650]


def test_without_locks_the_first_rank_has_the_gpu(nvml, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr(watching.fcntl, "flock", refuse)
    with watching.watch(Path(), FAST, ALWAYS), watching.watch(Path(), FAST, ALWAYS):
        assert eventually(tracks)
    assert len(list(Path().glob("*.series"))) == 1


def test_a_fault_of_the_driver_is_a_warning(nvml, monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    with watching.watch(Path(), TraceSettings(counters=("GPUBusy:device=1",)), ALWAYS) as warnings:
        assert eventually(lambda: len(warnings) == 2)
    assert "from 0 to 0" in warnings[0] and "sensors are missing: GPU is lost" in warnings[1]


def test_memory_in_use_on_amd():
    write("dev/kfd", "")
    node = "gfx_target_version 90402\ndrm_render_minor 128\n"
    write("sys/class/kfd/kfd/topology/nodes/1/properties", node)
    write("sys/class/drm/renderD128/device/mem_info_vram_used", "300")
    with sensors.watching(devices.amd_gpus(Path()), Path(), often=True) as read:
        assert read() == [sensors.State(used_bytes=300)]


def test_sensors_of_an_npu(monkeypatch, tmp_path):
    npus = [Device(kind="npu", name="Ascend NPU", index=at) for at in range(2)]
    monkeypatch.setattr(devices, "accelerators", lambda: npus)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write("npu-smi", "#!/bin/sh\necho dcmi module initialize failed", executable=True)
    with watching.watch(Path(), FAST, ALWAYS) as warnings:
        assert eventually(lambda: warnings)
    assert "lists no chip (dcmi module initialize failed)" in warnings[0]
    write("npu-smi", NPU_SMI, executable=True)
    with watching.watch(Path(), FAST, ALWAYS):
        assert eventually(tracks)
    assert {key: known(track) for key, track in tracks().items()} == {
        ("NPU 1", "Use"): [87],
        ("NPU 1", "Memory in use"): [60000 << 20],
        ("NPU 1", "Temperature"): [41],
    }
    assert sensors.npus()[0].power_watts == 181.5


def written(folder, rows, end=None, device=GPUS[0], limit=1 << 20):
    writer = Writer(folder, device, {"a": "%"}, limit)
    for time_, value in rows:
        writer.add([(time_, [value])])
    writer.close(end or rows[-1][0])
    return writer


ROWS = st.lists(st.tuples(st.integers(1, 9), st.sampled_from([0, 1, 2.5, math.nan])), min_size=1)


@given(ROWS)
def test_the_mean_is_that_of_every_nanosecond(steps):
    lengths, values = zip(*steps, strict=True)
    times = np.cumsum([1, *lengths]).tolist()
    with tempfile.TemporaryDirectory() as folder:
        written(Path(folder), list(zip(times, values, strict=False)), times[-1])
        found = summary(series.read(Path(folder)))
    each = [value for value in np.repeat(values, lengths) if not math.isnan(value)]
    figures = [(t.mean, t.least, t.most, t.duration_us * 1e3) for t in found]
    assert figures == [
        pytest.approx((np.mean(each), min(each), max(each), len(each))) for _ in each[:1]
    ]


@given(st.integers(0, 250), st.binary(max_size=40))
def test_a_cut_or_damaged_file_gives_what_it_has(size, more):
    with tempfile.TemporaryDirectory() as folder:
        written(Path(folder), [(10 * at, at) for at in range(1, 9)], 90)
        (path,) = Path(folder).iterdir()
        whole = path.read_bytes()
        rows = (min(size, len(whole)) - (len(whole) - 9 * 16)) // 16
        path.write_bytes(whole[:size])
        warnings = []
        found = series.read(Path(folder), warnings).get(HOST, [])
        values = [value for each in found for value in known(each)]
        assert values == [*range(1, min(rows, 8) + 1)]
        assert not (warnings and rows >= 0)
        path.write_bytes(whole[:size] + more)
        assert all(t.least <= t.mean <= t.most for t in summary(series.read(Path(folder))))


def test_a_newer_file_is_named():
    written(Path(), [(1, 1)])
    (path,) = Path().iterdir()
    path.write_bytes(path.read_bytes().replace(b"series 1", b"series 2"))
    warnings = []
    assert series.read(Path(), warnings) == {} and "use a newer kernscope" in warnings[0]


def test_a_full_file_ends_its_tracks_and_counts_the_rest():
    writer = written(Path(), [(at, at) for at in range(1, 101)], 200, limit=400)
    (path,) = Path().iterdir()
    track = tracks()["GPU 0", "a"]
    assert path.stat().st_size <= 400 and len(known(track)) + writer.dropped == 100
    assert track.times[-1] == known(track)[-1] + 1
    assert f"last {writer.dropped} readings" in writer.warnings("it")[0]


def test_gpus_that_ranks_number_alike_are_told_apart():
    for uuid in ("GPU-aaaa", "GPU-bbbb"):
        written(Path(), [(1, 1)], 5, Device(kind="cuda", name="H100", uuid=uuid))
    assert [device for device, _ in tracks()] == ["GPU 0 (GPU-aaaa)", "GPU 0 (GPU-bbbb)"]


def test_the_table():
    def track(name, unit, *values):
        times, values = np.array([0, 10**9, 4 * 10**9]), np.array([*values, np.nan])
        return Series(device="GPU 0", name=name, unit=unit, times=times, values=values)

    own = [track("Use", "%", 0, 100), track("Memory in use", "bytes", 1 << 29, 3 << 29)]
    found, page = summary({f"n{at}": own for at in range(9)}), io.StringIO()
    assert msgspec.json.decode(msgspec.json.encode(found))[0]["mean"] == 75
    show(text.console(page), parts_of(found))
    lines = [" ".join(line.split()) for line in page.getvalue().splitlines()]
    assert "Use n0 GPU 0 75 % 0 % 100 % 4.00 s" in lines
    assert "Memory in use n7 GPU 0 1.25 GiB 512 MiB 1.50 GiB 4.00 s" in lines
    assert lines[-1] == "The timeline has 1 more device."


@pytest.fixture(scope="module")
def real_cupti():
    return tools.find_cupti() or absent("the CUPTI of CUDA 13"), cuda_headers("cupti_pmsampling.h")


@pytest.fixture(scope="module")
def library(real_cupti, tmp_path_factory):
    need("c++")
    real, headers = real_cupti
    built = tmp_path_factory.mktemp("sampling") / "libcuda.so.1"
    flags = ["-shared", "-fPIC", f"-I{headers}", "-o", built, "-Wl,-soname,libcuda.so.1"]
    linking = ["-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"]
    subprocess.run(["c++", STAND_INS / "cupti_sampling.cpp", *flags, *linking], check=True)
    return built


@pytest.fixture
def cupti(library, nvml, monkeypatch):
    monkeypatch.setenv("KERNSCOPE_CUPTI_LIBRARY", str(library))
    monkeypatch.setenv("STAND_IN_BUSY_FROM", str(Path("busy").absolute()))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_the_derived_counters_fit_one_pass_of_the_real_cupti(real_cupti, architecture):
    chip = cupti_host.Chip(cupti_host.CHIPS[architecture], sampled=True)
    plan = counter_plan.one_pass(
        "cuda", list(DERIVED), lambda one: bool(chip.passes([one])), lambda all_: True, ""
    )
    assert chip.passes(plan.counters) == 1
    assert set(DERIVED) - set(plan.names) == ({"L2CacheHit"} if architecture == "sm_80" else set())


def counting(*names, window=ALWAYS):
    return watching.watch(Path(), TraceSettings(sensors=False, counters=names), window)


def test_counters_of_an_idle_and_then_busy_gpu(cupti):
    refused = ("GPUbusy", "lts__t_sector_hit_rate.pct", "sm__warps_launched.sum")
    with counting(*DERIVED, "dram__bytes_read.sum:device=0", *refused) as warnings:
        time.sleep(0.03)
        busy = now() + 20 * MS
        write("busy", str(busy + wall_ns()))
        time.sleep(0.08)
        leaving = now()
    found = {name: track for (_, name), track in tracks().items()}
    assert {name: (known(track), track.unit) for name, track in found.items()} == {
        "GPUBusy": ([0, 100], "%"),
        "Wavefronts": ([0, 2e9], "waves/s"),
        "VALUBusy": ([0, 60], "%"),
        "L2CacheHit": ([75], "%"),
        "MemUnitBusy": ([0, 30], "%"),
        "dram__bytes_read.sum": ([0, 4096], "byte"),
    }
    _, rise, end = found["GPUBusy"].times
    assert rise > busy - 2 * MS and end > leaving - 2 * MS
    assert [warning.partition("not recorded: ")[2][:40] for warning in warnings] == [
        "the device does not have it; did you mea",
        "it needs several passes; `kernscope prof",
        "it does not fit one pass with GPUBusy, W",
    ]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("denied", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("crash", "was killed by SIGABRT"),
        ("overflow", "lower the counters' rate"),
        ("old", "need the CUPTI of CUDA 12.6"),
    ],
)
def test_a_fault_costs_only_the_counters(cupti, monkeypatch, fault, said):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    if fault == "old":
        monkeypatch.setenv("KERNSCOPE_CUPTI_LIBRARY", "libm.so.6")
    with watching.watch(Path(), TraceSettings(counters=("GPUBusy",)), ALWAYS) as warnings:
        assert eventually(tracks)
    assert len(warnings) == 1 and warnings[0].startswith("GPU 1: ") and said in warnings[0]
    assert ("GPU 1", "Use") in tracks() and ("GPU 1", "GPUBusy") not in tracks()


def test_samples_on_another_clock_are_placed_and_doubted(cupti, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "clock")
    before = now()
    with counting("GPUBusy") as warnings:
        time.sleep(0.02)
    times = tracks()["GPU 1", "GPUBusy"].times
    assert before < times[0] < times[-1] and "not on the host's clock" in warnings[0]


def test_a_killed_supervisor_leaves_its_counters_and_no_process(cupti):
    script = f"""
        import pathlib, sys, time
        from kernscope.collect.tracing import watching
        from kernscope.model.device import Device
        watching.devices.accelerators = lambda: {GPUS!r}
        settings = watching.TraceSettings(sensors=False, counters=("GPUBusy",))
        with watching.watch(pathlib.Path(), settings, {ALWAYS}):
            time.sleep(120)
    """
    with subprocess.Popen([sys.executable, write("supervisor.py", script)]) as supervisor:
        try:
            assert eventually(tracks)
            stats = (devices.read_file(path) for path in Path("/proc").glob("[0-9]*/stat"))
            (child,) = (
                stat.split()[0]
                for stat in stats
                if stat.rpartition(") ")[2].split()[1:2] == [str(supervisor.pid)]
            )
        finally:
            supervisor.kill()
    assert eventually(lambda: is_gone(child))
    assert known(tracks()["GPU 1", "GPUBusy"]) == [0]
