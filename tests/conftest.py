import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import warm
from hypothesis import settings
from support import STAND_INS, cuda_headers, need

from kernscope.hardware import devices
from kernscope.judge import nursery

LONGEST = (
    "corpus", "ray", "extract", "real_servers", "containers", "workers", "mcp", "compat",
    "pages", "compare", "capture", "benchmark", "package",
    "tolerance", "nvidia_collector",
    "suite", "roof_kernels", "kernel_counters", "collectors", "functions", "declarations",
    "amd_collector", "op", "trace_reading", "programs", "report", "report_counters",
)  # fmt: skip
ROOM = Path(tempfile.gettempdir(), f"kernscope-tests-{os.getuid()}.room")
DOOR = ROOM.with_suffix(".door")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


def pytest_configure():
    # Test processes run side by side. torch reads this on import, which is during collection.
    os.environ["OMP_NUM_THREADS"] = "1"
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Long files go first, so that processes that run side by side finish together."""
    places = {f"test_{name}.py": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that waits to be `alone` in the room holds the door shut, so that its turn comes."""
    with DOOR.open("a") as door, ROOM.open("a") as room:
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(room, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(room, fcntl.LOCK_UN)  # a forked child may still have it open


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not (devices.nvidia_gpus() and torch.cuda.is_available()):
            pytest.skip("needs an NVIDIA GPU and a CUDA build of torch")


@pytest.fixture(autouse=True, scope="session")
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        for name in ("DEBUG", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        with tempfile.TemporaryDirectory() as servers:  # a socket's path has to be short
            patch.setenv(warm.FOLDER, servers)
            patch.setattr(nursery, "launch", warm.launcher(nursery.launch))
            with warm.server():
                yield


@pytest.fixture(scope="session")
def libcupti(tmp_path_factory):
    need("cc")
    library = tmp_path_factory.mktemp("cupti") / "libcupti.so"
    flags = ["-shared", "-fPIC", f"-I{cuda_headers('cupti.h')}", "-o", library]
    subprocess.run(["cc", STAND_INS / "cupti.c", *flags], check=True)
    return library


@pytest.fixture
def mark(monkeypatch, tmp_path):
    """A function that lists the processes which this test started, and which still run."""
    monkeypatch.setenv("KERNSCOPE_TEST_MARK", str(tmp_path))

    def survivors():
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            try:
                if f"KERNSCOPE_TEST_MARK={tmp_path}\0".encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
            except OSError:
                continue
        return found

    return survivors


@pytest.fixture(autouse=True)
def _own_environment():
    """A referee that is run in this process sets variables, as it would in its own."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def _no_accelerator_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        for variable in devices.VISIBILITY.values():
            monkeypatch.setenv(variable, "")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
