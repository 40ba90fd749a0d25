"""Checking and timing functions and models on a panel of processes."""

import logging
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from kernscope.hardware import devices
from kernscope.judge import messages, rounds
from kernscope.judge.case import Case
from kernscope.judge.panel import Panel, RefereeError
from kernscope.judge.peer import PeerError
from kernscope.judge.run import Run
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, NamedInputs, SavedInputs, TensorSpec
from kernscope.model.settings import SEED_LIMIT

_log = logging.getLogger(__name__)

NO_BASELINE = "the baseline failed, so there is no answer to check against"

_OTHER_WEIGHTS = (
    ". Its weights seem not to be the baseline's: give them the same names and shapes, "
    "or draw them in the same order"
)
_CHECKS_BEFORE_TIMING = 3
_FEWEST_ROUNDS = 10
_WARM_UP_SECONDS = 0.05
_MOST_CALLS_A_BLOCK = 200
_SLOW_CALL_SECONDS = 0.05
_DRAWING_SHARE = 0.3


class _Seat(Struct):
    """What has been learnt of one worker."""

    block_seconds: float
    call_seconds: float | None = None
    fit: messages.Fit | None = None
    draws_passed: set[int] = field(default_factory=set)


class FunctionJudge:
    """Judges one problem. The first case is the baseline; a lone one is timed and not checked."""

    def __init__(self, run: Run, panel: Panel, cases: Sequence[Case], inputs: Inputs) -> None:
        self.named_inputs: tuple[TensorSpec, ...] = ()
        self._run = run
        self._settings = run.settings
        self._panel = panel
        self._cases = cases
        self._baseline = cases[0]
        self._inputs = inputs
        self._checking = len(cases) > 1
        self._seats: dict[Case, _Seat] = {}
        self._on_device = True
        self._draws = 0
        self._drawing_seconds = 0.0

    def judge(self, *, strict: bool = False, keep_going: bool = False) -> None:
        """`strict`: any kernel's bad import is bad input. `keep_going`: bad input is a verdict."""
        reference = self._baseline.kernel.target if self._checking else None
        try:
            self._panel.convene(self._cases, messages.Open(self._inputs, reference), strict=strict)
            self._build()
            self._began = time.monotonic()
            self._draw()
            if self._settings.warmup != 0 or not self._settings.perf:
                self._first_calls()
            if self._settings.perf:
                self._warm_up()
                self._time()
        except (RefereeError, UsageError) as error:
            # Bad input ends the run only while there are no results to lose.
            if isinstance(error, UsageError) and not (self._draws or keep_going):
                raise
            self._baseline.reject("error", str(error))
            for case in self._live():
                case.reject("inconclusive", NO_BASELINE, examined=False)

    def _live(self) -> Iterator[Case]:
        """Lazy, because one kernel's turn can end the others' run."""
        return (case for case in self._cases if not case.rejected)

    def _build(self) -> None:
        init = self._panel.ask_referee(messages.Hand("init"), messages.Parcel)
        for case in self._live():
            self._panel.worker(case).send(messages.Build(init))
        for case in self._live():
            worker = self._panel.worker(case)
            try:
                built = worker.receive(messages.Built, self._settings.timeout)
            except PeerError as error:
                self._panel.dismiss(case, error)
                continue
            worker.pause()
            case.method = built.method
            self._seats[case] = _Seat(built.block_seconds)
            if built.fallback:
                self._run.warn(f"timing with torch.profiler: {built.fallback}")

    def _draw(self) -> None:
        """New inputs, and their answer. A run that is given this seed starts with the same ones."""
        began = time.monotonic()
        self._seed = (self._settings.seed + self._draws) % SEED_LIMIT
        drawn = self._panel.ask_referee(messages.Draw(self._seed), messages.Drawn)
        self.named_inputs, self._digest = drawn.named, drawn.digest
        self._draws += 1
        self._drawing_seconds += time.monotonic() - began

    @property
    def _can_vary(self) -> bool:
        inputs = self._inputs
        if isinstance(inputs, NamedInputs):
            return self._checking and not all(tensor.file for tensor in inputs.tensors)
        return self._checking and not isinstance(inputs, SavedInputs)

    def _first_calls(self) -> None:
        for trial in range(_CHECKS_BEFORE_TIMING if self._can_vary else 1):
            if trial:
                self._draw()
            for case in self._live():
                _log.info("calling %s", case.id)
                called = self._turn(case, 1, check=self._checking)
                if called and not trial:
                    case.first_call_us = called.end_to_end_ns[0] / 1e3

    def _warm_up(self) -> None:
        _log.info("warming up")
        wanted = self._settings.warmup
        for case in self._live():
            if wanted is not None:
                if wanted > 1:
                    self._turn(case, wanted - 1)
                continue
            spent, calls = 0.0, 2
            while spent < _WARM_UP_SECONDS and (called := self._turn(case, calls)):
                spent, calls = spent + called.seconds, calls * 2

    def _time(self) -> None:
        count = max(_FEWEST_ROUNDS, rounds.fewest_for_interval(self._cases))
        iterations = self._settings.iterations
        if iterations:
            count = min(count, iterations) if self._checking else 1

        def begin_round() -> None:
            cheap = self._drawing_seconds < _DRAWING_SHARE * (time.monotonic() - self._began)
            if self._can_vary and cheap:
                self._draw()

        def take_block(case: Case, number: int) -> None:
            seat = self._seats[case]
            quick = seat.call_seconds is not None and seat.call_seconds < _SLOW_CALL_SECONDS
            if iterations:
                calls = iterations // count + (number < iterations % count)
            elif quick and seat.call_seconds:
                calls = min(
                    max(round(seat.block_seconds / seat.call_seconds), 3), _MOST_CALLS_A_BLOCK
                )
            else:
                calls = 1
            # After another process's turn, the first call finds the host's caches cold.
            settle = int(quick and self._checking and self._settings.warmup != 0)
            if called := self._turn(case, calls, settle=settle, record=True, check=self._checking):
                case.add_block(called.end_to_end_ns, called.recording, called.addresses_varied)

        rounds.sample(
            self._cases, self._settings, take_block, rounds=count, begin_round=begin_round
        )
        assert self._run.device
        self._run.device = devices.with_live_state(self._run.device)

    def _turn(
        self, case: Case, calls: int, *, settle: int = 0, record: bool = False, check: bool = False
    ) -> messages.Called | None:
        """Hand over the inputs, let the worker call, and check its last answer."""
        parcel = self._panel.ask_referee(messages.Hand("inputs", self._on_device), messages.Parcel)
        request = messages.Call(
            inputs=parcel, calls=calls, settle=settle, record=record, answer=check
        )
        try:
            began = time.monotonic()
            ticks = 2 * (calls + settle)
            called = self._panel.worker(case).ask(
                request, messages.Called, self._settings.timeout, ticks
            )
            _audit(request, called, time.monotonic() - began)
            self._seats[case].call_seconds = called.seconds / calls
            if called.answer and not self._is_right(case, called.answer):
                return (
                    None
                    if case.rejected
                    else self._turn(case, calls, settle=settle, record=record, check=check)
                )
        except PeerError as error:
            if error.blame == "exchange" and self._on_device:
                _log.debug("passing tensors through host memory: %s", error)
                self._on_device = False
                return self._turn(case, calls, settle=settle, record=record, check=check)
            self._panel.dismiss(case, error)
            return None
        return called

    def _is_right(self, case: Case, answer: messages.Answer) -> bool:
        """If the answer is not right, the case is rejected or has been given new weights."""
        seat = self._seats[case]
        finding = self._panel.ask_referee(
            messages.Check(answer, case is self._baseline), messages.Finding
        )
        if finding.verdict == "correct":
            seat.draws_passed.add(self._digest)
            case.accept(self._praise(case))
            if seat.fit == "adopted":
                self._run.warn(f"{case.id} draws other weights, and was given the baseline's")
            return True
        if finding.mismatch and seat.fit is None and not seat.draws_passed:
            weights = self._panel.ask_referee(messages.Hand("weights"), messages.Parcel)
            worker, timeout = self._panel.worker(case), self._settings.timeout
            seat.fit = worker.ask(messages.Adopt(weights), messages.Adopted, timeout).fit
            if seat.fit == "adopted":
                return False
        if finding.verdict == "inconclusive":
            case.reject("inconclusive", finding.reason)
        elif case is self._baseline:
            self._distrust_baseline(finding.reason)
        else:
            case.reject("incorrect", finding.reason + _OTHER_WEIGHTS * (seat.fit == "different"))
            case.mismatch, case.failing_seed = finding.mismatch, self._seed
        self._panel.worker(case).end()
        return False

    def _praise(self, case: Case) -> str:
        seat = self._seats[case]
        count = len(seat.draws_passed)
        sets = f"{count} set{'s' * (count != 1)} of inputs"
        if case is self._baseline:
            return f"it is the baseline, and agrees with a second run of itself on {sets}"
        weights = ", given the baseline's weights" if seat.fit == "adopted" else ""
        return f"it matches the baseline on {sets}{weights}"

    def _distrust_baseline(self, reason: str) -> None:
        for case in self._cases:
            if case is self._baseline:
                case.reject(
                    "inconclusive",
                    f"two runs of the baseline disagree ({reason}); "
                    "make it deterministic, or widen --atol and --rtol",
                )
            elif case.mismatch or not case.rejected:
                case.reject("inconclusive", "the baseline does not agree with itself")
                case.mismatch = case.failing_seed = None


def _audit(request: messages.Call, called: messages.Called, seconds: float) -> None:
    """Hold what a worker reports against what it was asked, and against the judge's own clock."""
    times = called.end_to_end_ns
    recorded = called.recording.calls if called.recording else times
    if (
        not len(times) == len(recorded) == request.calls
        or not 0 < min(times) <= sum(times) <= seconds * 1e9
        or not 0 < called.seconds <= seconds
        or (called.answer is not None) != request.answer
    ):
        raise PeerError("kernel", "its process reported times that the judge's clock rules out")
