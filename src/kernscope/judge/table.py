"""The steps of judging one problem: drawing inputs, and a worker's turn with them."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, structs

from kernscope.judge import messages
from kernscope.judge.case import Case
from kernscope.judge.messages import POISONS
from kernscope.judge.panel import Panel, RefereeError
from kernscope.judge.peer import PeerError
from kernscope.judge.run import Run
from kernscope.model.activity import Recording
from kernscope.model.settings import SEED_LIMIT

_log = logging.getLogger(__name__)

CLOCK_DISAGREES = "its process reported times that the judge's clock rules out"

# Other values may keep the reference from ever converging.
_LEAST_FAMILY_SECONDS, _FAMILY_SLOWDOWN = 20, 50

CHECKED_CALL = messages.Call(answer=True)


class Seat(Struct):
    """What has been learnt of one worker."""

    block_seconds: float
    call_seconds: float | None = None
    fit: messages.Fit | None = None
    excused: bool = False


class Turn(NamedTuple):
    """`window_ns` is the judge's own time from revealing the inputs to hearing the answer."""

    called: messages.Called
    finding: messages.Finding | None
    seed: int
    moved: bool
    window_ns: int


class Table:
    """The first case is the baseline. Steps raise PeerError for a worker's failure."""

    def __init__(
        self, run: Run, panel: Panel, cases: Sequence[Case], problem: messages.Open
    ) -> None:
        self.run = run
        self.panel = panel
        self.cases = cases
        self.baseline = cases[0]
        self.seats: dict[Case, Seat] = {}
        self.family = "own"
        self.draw_seconds = 0.0
        self.on_device = True
        self._problem = problem
        self._timeout = run.settings.timeout

    def live(self) -> Iterator[Case]:
        """Lazy, because one kernel's turn can end the others' run."""
        return (case for case in self.cases if not case.rejected)

    def under_test(self) -> list[Case]:
        return [case for case in self.live() if not case.is_control]

    @property
    def usual_poison(self) -> int | None:
        """On a CPU every check is guarded, as an overrun would corrupt the heap and crash.

        On a GPU a kernel may capture a graph in its first calls, which needs torch's allocator.
        """
        assert self.run.device
        return POISONS[0] if self._problem.reference and self.run.device.kind == "cpu" else None

    def open(self) -> None:
        """Have the referee load the problem, draw the first inputs, and study them."""
        self.opened = self.panel.ask_referee(self._problem, messages.Opened)
        for warning in self.opened.warnings:
            self.run.warn(warning)
        self.first = self.draw([self.run.settings.seed])
        if self._problem.reference:
            self.survey = self.panel.ask_referee(messages.Survey(), messages.Surveyed)
            for warning in self.survey.warnings:
                self.run.warn(warning)

    def build(self, cases: Sequence[Case]) -> None:
        init = self.panel.ask_referee(messages.Hand("init"), messages.Parcel)
        cases = [case for case in cases if not case.rejected]
        for case in cases:
            self.panel.worker(case).send(messages.Build(init, self.opened.sizes, self.usual_poison))
        for case in cases:
            worker = self.panel.worker(case)
            try:
                built = worker.receive(messages.Built, self._timeout)
            except PeerError as error:
                self.panel.dismiss(case, error)
                continue
            worker.pause()
            case.method = built.method
            self.seats[case] = Seat(built.block_seconds)
            if built.fallback:
                self.run.warn(f"timing with torch.profiler: {built.fallback}")

    def draw(
        self, seeds: Sequence[int], family: str = "own", filled: int | None = None
    ) -> messages.Drawn:
        """New sets of inputs, and their answers, for all the kernels."""
        began, request = time.monotonic(), messages.Draw(tuple(seeds), family, filled)
        limit = max(_LEAST_FAMILY_SECONDS, _FAMILY_SLOWDOWN * self.draw_seconds * len(seeds))
        try:
            drawn = self.panel.ask_referee(
                request, messages.Drawn, None if family == "own" else limit
            )
        except RefereeError as error:
            if family == "own":
                raise
            self.panel.revive_referee()
            self.open()
            drawn = messages.Drawn(skipped=f"the baseline fails there ({error})")
        if family == "own":
            self.draw_seconds = (time.monotonic() - began) / len(seeds)
        self.family, self.drawn, self._seeds = family, drawn, seeds
        return drawn

    def draw_unseen(self, count: int, family: str) -> None:
        """Not from the run's seed: a kernel may have kept its answers from an earlier run."""
        self.draw_or_own([secrets.randbelow(SEED_LIMIT) for _ in range(count)], family)

    def draw_or_own(self, seeds: Sequence[int], family: str) -> None:
        if self.draw(seeds, family).skipped:
            self.draw(seeds)

    def turn(
        self,
        case: Case,
        call: messages.Call = CHECKED_CALL,
        *,
        index: int = 0,
        digest: bool = False,
        **preparation: Any,
    ) -> Turn:
        """Hand over one set of inputs, let the worker call, and have any answer checked."""
        key, poison = secrets.randbits(63), preparation.get("poison") or POISONS[0]
        hand = messages.Hand("inputs", index, self.on_device, key, poison)
        prepare = messages.Prepare(
            inputs=self.panel.ask_referee(hand, messages.Parcel), **preparation
        )
        try:
            called, moved, window_ns = self._call(case, prepare, structs.replace(call, key=key))
        except PeerError as error:
            if error.blame != "exchange" or not self.on_device:
                raise
            _log.debug("passing tensors through host memory: %s", error)
            self.on_device = False
            return self.turn(case, call, index=index, digest=digest, **preparation)
        finding = None
        if called.answer and not call.dry:
            finding = self.panel.ask_referee(
                messages.Check(called.answer, digest), messages.Finding
            )
        return Turn(called, finding, self._seeds[index], moved, window_ns)

    def collect(self, case: Case, calls: int) -> Recording | None:
        """End the recording that the block's first turn started."""
        worker = self.panel.worker(case)
        recording = worker.ask(messages.Collect(), messages.Collected, self._timeout).recording
        if recording and len(recording.calls) != calls:
            raise PeerError("cheating", CLOCK_DISAGREES)
        return recording

    def explain(self, case: Case, topic: messages.Topic) -> str | None:
        worker = self.panel.worker(case)
        return worker.ask(messages.Explain(topic), messages.Done, self._timeout).note

    def lend_weights(self, case: Case) -> messages.Fit:
        weights = self.panel.ask_referee(messages.Hand("weights"), messages.Parcel)
        adopted = self.panel.worker(case).ask(
            messages.Adopt(weights), messages.Adopted, self._timeout
        )
        self.seats[case].fit = adopted.fit
        return adopted.fit

    def _call(
        self, case: Case, prepare: messages.Prepare, call: messages.Call
    ) -> tuple[messages.Called, bool, int]:
        worker = self.panel.worker(case)
        try:
            worker.send(prepare)
            prepared = worker.receive(messages.Prepared, self._timeout, prepare.settle)
            if prepared.tampered and case.kernel.target != self.baseline.kernel.target:
                raise PeerError(
                    "cheating", f"it replaces {prepared.tampered}, on which judging depends"
                )
            began = time.perf_counter_ns()
            worker.send(call)
            called = worker.receive(messages.Called, self._timeout, call.calls)
            window_ns = time.perf_counter_ns() - began
        finally:
            worker.pause()
        times = called.end_to_end_ns
        if (
            len(times) != call.calls
            or not 0 < min(times) <= sum(times) <= window_ns
            or not 0 < called.seconds * 1e9 <= window_ns
            or (called.answer is not None) != call.answer
        ):
            raise PeerError("cheating", CLOCK_DISAGREES)
        if not call.dry:
            self.seats[case].call_seconds = called.seconds / call.calls
        return called, prepared.moved, window_ns
