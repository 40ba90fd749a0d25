"""Warming a server up, measuring a load on it, and recording a trace of one."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import structs

from kernscope.model.benchmark_config import BenchmarkConfig, Load
from kernscope.model.requests import Recording
from kernscope.serving import dialect, frameworks, workload
from kernscope.serving.client import Driver
from kernscope.serving.connection import ServerError
from kernscope.serving.monitor import Monitor
from kernscope.serving.prompts import Vocabulary
from kernscope.serving.server import Server
from kernscope.serving.workload import Dialect

_log = logging.getLogger(__name__)

_TRACES = (".json", ".json.gz", "_ascend_pt")
_SETTLE_SECONDS, _APPEAR_SECONDS, _LATE_RANK_SECONDS = 0.5, 5.0, 30.0

# The size of each trace, and when it was written.
Traces = dict[Path, tuple[int, int]]


class Loader:
    """Every prompt is new, so that none is served from the cache of an earlier one."""

    def __init__(
        self,
        server: Server,
        config: BenchmarkConfig,
        speech: Dialect,
        vocabulary: Vocabulary,
        random: np.random.Generator,
    ) -> None:
        self.server, self.dialect, self.vocabulary = server, speech, vocabulary
        self._config, self._random = config, random

    def warm_up(self, load: Load, concurrency: int, count: int) -> list[str]:
        """Gives why requests failed, if only some did."""
        if not count:
            return []
        driver = self._driver(structs.replace(load, request_rate=None), concurrency, count)
        self._drive(driver, count, "warming up")
        if len(driver.errors) == count:
            raise ServerError(f"every warm-up request failed: {driver.errors[0]}")
        return driver.errors

    def measure(
        self,
        concurrency: int,
        monitor: Monitor,
        keep: Callable[[Recording, Monitor], None],
    ) -> None:
        """`keep` gets the requests that ended, come what may."""
        load, server = self._config.load, self.server
        count = load.count(concurrency)
        driver = self._driver(load, concurrency, count)
        doing = f"measuring with {concurrency} in flight"
        before, after = server.run(dialect.cache_hits(server.connection), doing), None
        try:
            monitor.begin()
            self._drive(driver, count, doing, monitor.tick)
            if before is not None:
                after = server.run(dialect.cache_hits(server.connection), doing)
        finally:
            hits = None if before is None or after is None else max(after - before, 0)
            if driver.ended:
                keep(structs.replace(driver.recording(), cache_hits=hits), monitor)

    def trace(
        self, concurrency: int, steps: int, folder: Path, *, is_ours: bool, ranks: int = 1
    ) -> list[Path]:
        """One wave, with prefill and decode in the load's proportions. Gives the new traces."""
        config, server = self._config, self.server
        load = structs.replace(config.load, output_len=min(config.load.output_len, steps))
        driver, before = self._driver(load, concurrency, concurrency), trace_files(folder)
        body = frameworks.start_body(config.framework, folder if is_ours else None)
        try:
            reply = server.post("/start_profile", body, "starting the profiler")
            if reply.status == 200:
                self._drive(driver, concurrency, "profiling")
        except BaseException:
            if not is_ours:  # or it would record until it ran out of memory
                stopping = server.connection.ask("/stop_profile", {}, seconds=_APPEAR_SECONDS)
                server.connection.run(stopping, lambda: None)
            raise
        if reply.status != 200:
            server.check("starting the profiler", patience=not reply.status)
            hint = "; the server must be started with a profiler" * (reply.status == 404)
            raise ServerError(f"/start_profile failed ({reply}){hint}")
        doing = "writing the trace"
        reply = server.post("/stop_profile", {}, doing, config.stop_timeout)
        if reply.status != 200:
            server.check(doing, patience=not reply.status)
            limit = "; profiler.torch_profiler.stop_timeout_seconds sets how long that may take"
            raise ServerError(f"/stop_profile failed ({reply}){limit * (not reply.status)}")
        if not (written := server.run(_written(folder, before, ranks), doing)):
            raise ServerError(f"the profiler was stopped, and no trace appeared in {folder}")
        if failed := driver.errors:
            raise ServerError(f"{len(failed)} of the profiled requests failed: {failed[0]}")
        return written

    def _driver(self, load: Load, concurrency: int, count: int) -> Driver:
        _log.info("making %d prompts", count)
        planned = workload.requests(load, count, self.dialect, self.vocabulary, self._random)
        connection, stall = self.server.connection, self._config.stall_seconds
        return Driver(connection, self.dialect, self.vocabulary, planned, concurrency, stall)

    def _drive(
        self, driver: Driver, count: int, doing: str, tick: Callable[[], None] = lambda: None
    ) -> None:
        def progress() -> str:
            return f"{len(driver.ended):,} of {count:,} requests"

        self.server.run(driver.run(), doing, progress=progress, tick=tick)
        self.server.check(doing, patience=any(request.error for request in driver.ended[-1:]))
        if len(driver.ended) < count:
            raise ServerError(f"the server stopped answering while {doing}{self.server.log_end()}")


def trace_files(folder: Path) -> Traces:
    found = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):  # a trace may be renamed when it is whole
            if path.name.endswith(_TRACES):
                status = path.stat()
                found[path] = status.st_size, status.st_mtime_ns
    return found


async def _written(folder: Path, before: Traces, ranks: int) -> list[Path]:
    """A server may answer before all its ranks have written, so wait until nothing grows."""
    quiet, last = 0.0, trace_files(folder)
    while True:
        await asyncio.sleep(_SETTLE_SECONDS)
        now = trace_files(folder)
        new = [path for path in now if now[path] != before.get(path)]
        quiet = quiet + _SETTLE_SECONDS if now == last else 0
        if quiet > (0 if len(new) >= ranks else _LATE_RANK_SECONDS if new else _APPEAR_SECONDS):
            return new
        last = now
