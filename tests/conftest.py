import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from kernscope.hardware import devices

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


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
        patch.setenv("OMP_NUM_THREADS", "1")  # test processes run side by side
        for name in ("DEBUG", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _no_accelerator_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        for variable in devices.VISIBILITY.values():
            monkeypatch.setenv(variable, "")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
