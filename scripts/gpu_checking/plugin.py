"""The pytest plugin that saves each test's outcome as it ends, and stops when time is up."""

import os
import time
from collections.abc import Generator
from pathlib import Path

import pytest

from gpu_checking import record

RECORD, DEADLINE = "GPU_CHECK_RECORD", "GPU_CHECK_DEADLINE"
_reports: list[pytest.TestReport] = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    _reports.clear()
    result = yield
    worst = min(_reports, key=lambda report: ("failed", "skipped", "passed").index(report.outcome))
    seconds = sum(report.duration for report in _reports)
    record.settle(Path(os.environ[RECORD]), item.nodeid, worst.outcome, _reason(worst), seconds)
    if time.time() > float(os.environ[DEADLINE]):
        item.session.shouldstop = "the time is up"
    return result


def _reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    crash = getattr(report.longrepr, "reprcrash", None)
    return (crash.message if crash else report.longreprtext)[:2000]
