"""The phases of a benchmark, and its workspace, which is saved after each."""

import contextlib
import io
import logging
import platform
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import structs

from kernscope.analysis.serving import figures
from kernscope.analysis.serving.doubts import doubts
from kernscope.api import benchmark_traces
from kernscope.api.benchmark_traces import EAGER_FOLDER
from kernscope.formats import benchmark_config, benchmark_files, documents
from kernscope.formats.traces.discovery import TRACES
from kernscope.hardware import devices, sensors
from kernscope.model.benchmark import CLIENT_RESULT, REPORT, BenchmarkResult
from kernscope.model.environment import Place
from kernscope.model.errors import KernscopeError, MachineError
from kernscope.model.requests import Recording
from kernscope.model.version import VERSION
from kernscope.present import roofline, text
from kernscope.present.benchmark import show_benchmark
from kernscope.process import files
from kernscope.process.workspace import Workspace
from kernscope.serving.connection import Deadline, ServerError
from kernscope.serving.loading import Loader, trace_files
from kernscope.serving.monitor import Monitor
from kernscope.serving.session import TIMEOUT, Session

_log = logging.getLogger(__name__)

_EAGER_STEPS = 8
_UNFINISHED = "the run had not ended when this was written"


class Run:
    def __init__(
        self, session: Session, folder: Workspace, warnings: list[str], place: Place | None = None
    ) -> None:
        self._session, self._config, self._warnings = session, session.config, warnings
        self._began, config = time.monotonic(), session.config
        self._folder = folder.folder
        self._traces = self._folder / TRACES
        self._errors: list[str] = []
        on_cpu = session.setup and session.setup.placement.kind == "cpu"
        self._result = BenchmarkResult(
            framework=config.framework,
            model=config.model,
            workspace_dir=str(self._folder),
            profiling_enabled=config.profile,
            timestamp=folder.timestamp,
            precision=config.precision,
            url=session.url,
            load=config.load,
            prompt_seed=session.seed,
            devices=(devices.cpu(),) if on_cpu else session.gpus,
            place=place,
        )
        for name in (TRACES, "system_profile"):
            (self._folder / name).mkdir(exist_ok=True)
        self._write("config.yaml", benchmark_config.encode(config, session.secrets))

    def perform(self) -> BenchmarkResult:
        try:
            self._save(_UNFINISHED)
            with self._phase(), self._session.serving("load", self._folder, self._traces) as loader:
                self._measure(loader)
                if self._session.profiles_at_once:
                    loader.server.deadline = Deadline(self._config.timeout, TIMEOUT)
                    self._profile(loader)
            if self._config.profile and self._session.kept and not self._errors:
                self._profile_anew()
            if trace_files(self._traces):
                self._save(_UNFINISHED)
                self._analyse()
            if len(self._result.points) > 1:
                self._plot()
        except KeyboardInterrupt:
            self._update(interrupted=True)
            self._errors.append("the run was interrupted")
        except Exception as error:
            self._save(f"kernscope itself failed: {error!r}")
            raise
        self._save()
        return self._result

    @contextlib.contextmanager
    def _phase(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except KernscopeError as error:
            self._errors.append(f"{name}: {error}" if name else str(error))

    def _measure(self, loader: Loader) -> None:
        config, speech = self._config, loader.dialect
        foreign = config.url or self._session.kept
        self._update(
            model=speech.model if foreign or not config.model else config.model,
            endpoint=speech.endpoint,
            prompt_form="token ids" if speech.ids else "text",
            tokenizer=loader.vocabulary.name,
        )
        if config.ignore_eos and not speech.forcing:
            self._warnings.append("the server refuses ignore_eos, so OSL is only an upper limit")
        gpus = self._session.monitored()
        with sensors.watching(gpus) as read:
            for concurrency in config.load.concurrency:
                count = config.load.warmup_count(concurrency)
                if failed := loader.warm_up(config.load, concurrency, count):
                    self._warnings.append(
                        f"{len(failed)} of {count} warm-up requests failed: {failed[0]}"
                    )
                loader.measure(
                    concurrency, Monitor(gpus, read, config.monitor_interval), self._keep
                )

    def _keep(self, recording: Recording, monitor: Monitor) -> None:
        sensed, hide = monitor.summary(), self._session.secrets.hide
        requests = [
            structs.replace(r, error=hide(r.error)) if r.error else r for r in recording.requests
        ]
        recording = structs.replace(recording, requests=requests)
        point = figures.point_of(recording, self._config.load.goodput)
        point = structs.replace(point, gpu_monitor=sensed, doubts=tuple(doubts(recording, point)))
        at = f"at CONC {point.concurrency}, " * (len(self._config.load.concurrency) > 1)
        self._warnings += [at + doubt for doubt in point.doubts]
        if point.failed_requests:
            causes = "; ".join(
                f"{count} because {cause}" for cause, count in point.failures.items()
            )
            self._errors.append(
                f"{at}{point.failed_requests} of {len(requests)} requests failed, and count only "
                f"in the duration: {causes}"
            )
        points = (*self._result.points, point)
        self._update(points=points)
        if best := figures.headline(points):
            names = ("concurrency", "throughput", "latency", "gpu_monitor")
            self._update(**{name: getattr(best, name) for name in names})
            self._write(CLIENT_RESULT, benchmark_files.client_result(self._result, best))
        if len(points) > 1:
            self._write("sweep.csv", benchmark_files.sweep(points))
        self._save(_UNFINISHED)
        with (self._folder / benchmark_files.REQUESTS).open("ab") as lines:
            lines.writelines(benchmark_files.request_lines(recording))

    def _profile(self, loader: Loader) -> None:
        config, steps = self._config, self._config.profile_steps
        if not (concurrency := self._result.concurrency):
            return
        if config.load.output_len > steps:
            self._warnings.append(
                f"the profiled replies were cut to {steps} tokens, so the trace has "
                "less decode than the load; profiler.torch_profiler.num_steps sets that"
            )
        if not (config.url and config.remote_trace_dir):
            ranks = self._session.ranks
            written = loader.trace(concurrency, steps, self._traces, is_ours=True, ranks=ranks)
            if len(written) < ranks:
                self._warnings.append(
                    f"only {len(written)} of the server's {ranks} ranks wrote a trace in time"
                )
            return
        theirs = Path(config.remote_trace_dir).expanduser()
        for path in loader.trace(concurrency, steps, theirs, is_ours=False):
            copy = self._traces / path.relative_to(theirs)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():  # as part of a folder
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)

    def _profile_anew(self) -> None:
        kept, concurrency = self._session.kept, self._result.concurrency or 1
        with self._phase("the profile"):
            if kept and not kept.service:
                raise ServerError("the server is not kernscope's; to profile it, pass --url")
            with self._session.serving("profile", self._folder, self._traces) as loader:
                loader.warm_up(self._config.load, concurrency, concurrency)
                self._profile(loader)

    def _analyse(self) -> None:
        config = self._config
        _log.info("reading the trace")
        with self._phase("the trace"):
            found = benchmark_traces.first_rank(self._traces, config)
            eager = benchmark_traces.can_go_eager(self._session) and not self._errors
            if eager and benchmark_traces.hides_shapes(found) and self._record_eager():
                _log.info("reading the eager trace")
                found = benchmark_traces.first_rank(self._traces, config)
            self._update(**benchmark_traces.summary(found))
            self._warnings += found.warnings
            tables = benchmark_traces.tables(found, self._folder, config, self._result.concurrency)
            self._update(tracelens_analysis=tables)
            self._warnings += tables.warnings if tables else ()
            self._update(gap_analysis=benchmark_traces.gaps(found, self._folder, config))

    def _record_eager(self) -> bool:
        """Without it only the graphs' shapes are missing, so its failure fails no benchmark."""
        concurrency, folder = self._result.concurrency or 1, self._traces / EAGER_FOLDER
        short = structs.replace(self._config.load, output_len=2)
        try:
            with self._session.serving("eager", self._folder, folder) as loader:
                loader.warm_up(short, concurrency, concurrency)
                loader.trace(concurrency, _EAGER_STEPS, folder, is_ours=True)
        except KernscopeError as error:
            why = str(error).partition("; its log ends")[0]
            self._warnings.append(f"the eager phase failed (see server_eager.log): {why}")
            shutil.rmtree(folder, ignore_errors=True)
            return False
        return True

    def _plot(self) -> None:
        try:
            roofline.require()
        except MachineError as error:
            self._warnings.append(f"there is no sweep.png: {error}")
            return
        from kernscope.present import sweep_figure

        if picture := sweep_figure.png(self._result):
            self._write("sweep.png", picture)

    def _update(self, **fields: Any) -> None:
        self._result = structs.replace(self._result, **fields)

    def _save(self, *also: str) -> None:
        session, errors = self._session, [*self._errors, *also]
        versions = {"kernscope": VERSION, "python": platform.python_version()}
        self._update(
            success=not errors,
            errors=tuple(map(session.secrets.hide, errors)),
            warnings=tuple(dict.fromkeys(map(session.secrets.hide, self._warnings))),
            execution_time=time.monotonic() - self._began,
            versions=versions | ({"server": session.version} if session.version else {}),
            launches=tuple(session.launches),
            startup_seconds=session.startup_seconds,
            server_left_running=session.left_running,
        )
        self._write(REPORT, documents.encode(documents.of_record("benchmark", self._result)))
        page = io.StringIO()
        show_benchmark(text.console(page), self._result, with_warnings=True)
        self._write("summary.txt", page.getvalue().encode(errors="replace"))

    def _write(self, name: str, content: bytes) -> None:
        files.write_whole(self._folder / name, content)
