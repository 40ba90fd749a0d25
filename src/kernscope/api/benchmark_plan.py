"""`kernscope.benchmark`, as a dry run."""

from collections.abc import Iterator
from pathlib import Path

from kernscope.api.benchmark_traces import EAGER_FOLDER, can_go_eager
from kernscope.formats.traces.discovery import TRACES
from kernscope.model.benchmark import BenchmarkPlan
from kernscope.model.words import counted
from kernscope.present.benchmark import load_words
from kernscope.serving import launches
from kernscope.serving.session import Session


def plan(session: Session, parent: Path, warnings: list[str]) -> BenchmarkPlan:
    config = session.config
    traces = parent.absolute() / f"benchmark_{config.framework}_TIME" / TRACES
    phases = {} if session.kept else {"load": traces}
    if session.kept and config.profile:
        phases["profile"] = traces
    if config.profile and can_go_eager(session):
        phases["eager"] = traces / EAGER_FOLDER
    return BenchmarkPlan(
        framework=config.framework,
        model=config.model,
        url=session.url,
        load=config.load,
        launches=tuple(
            launches.launch(session.setup, phase, folder, profiled=config.profile).shown
            for phase, folder in phases.items()
            if session.setup
        ),
        steps=tuple(_steps(session)),
        warnings=tuple(map(session.secrets.hide, warnings)),
    )


def _steps(session: Session) -> Iterator[str]:
    config, load = session.config, session.config.load
    started = session.setup and not session.kept
    yield f"{'Start the server, and wait for' if started else 'Check'} {session.url}/health."
    for concurrency in load.concurrency:
        warmups = counted(load.warmup_count(concurrency), "request")
        yield (
            f"With {concurrency} in flight, send {warmups} to "
            f"warm up and measure {load.count(concurrency):,}, of {load_words(load)}."
        )
    if config.profile:
        where = "" if session.profiles_at_once else " on a new server"
        yield f"Profile one more wave of requests{where}, and analyse its trace."
    if config.profile and can_go_eager(session):
        yield "If graphs hide the operators' shapes, profile a short wave on an eager server."
    if session.setup:
        yield (
            "Leave the server running."
            if config.reuse and not config.cleanup
            else "Stop the server."
        )
