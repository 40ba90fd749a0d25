"""Warming functions up and timing them. Where kernels are compared, every timed call is checked."""

import logging
import math
from collections import defaultdict
from statistics import median

from kernscope.analysis import statistics
from kernscope.hardware import devices
from kernscope.judge import messages, rounds
from kernscope.judge.audit import Audit
from kernscope.judge.case import Case
from kernscope.judge.peer import PeerError
from kernscope.judge.rulings import Rulings
from kernscope.judge.table import Table, Turn

_log = logging.getLogger(__name__)

_FEWEST_ROUNDS = 10
_WARM_UP_SECONDS, _MOST_WARM_UP_SECONDS, _SETTLED = 0.02, 1.0, 0.1
_MOST_CALLS_A_BLOCK = 200
_BRIEF_CALL_SECONDS, _SLOW_CALL_SECONDS = 0.0005, 0.05
# Each checked call has inputs of its own, and the referee holds those of a whole round.
_MOST_CHECKED_CALLS, _MOST_ROUND_BYTES = 32, 1 << 30
# A device's noise lies between blocks, where the addresses change. A CPU's also lies within them.
_DEVICE_CALLS, _CPU_CALLS = 2, 3
_CACHING_GAIN, _LEAST_CACHING_US = 3, 200


class Stopwatch:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._settings = table.run.settings
        self._repeated_us: dict[Case, float] = {}

    def warm_up(self) -> None:
        """Until the times settle, on one set of inputs."""
        _log.info("warming up")
        wanted = self._settings.warmup
        if self._table.family != "own":
            self._table.draw([self._settings.seed])
        for case in self._table.live():
            with self._table.panel.dismissing_on_error(case):
                if wanted is None:
                    self._settle(case)
                elif wanted > 1:
                    self._table.turn(case, messages.Call(calls=wanted - 1))

    def _settle(self, case: Case) -> None:
        spent, calls, last = 0.0, 2, math.inf
        while spent < _MOST_WARM_UP_SECONDS:
            called = self._table.turn(case, messages.Call(calls=calls)).called
            spent, now = spent + called.seconds, median(called.end_to_end_ns)
            self._repeated_us[case] = now / 1e3
            if spent > _WARM_UP_SECONDS and now > last * (1 - _SETTLED):
                return
            last = now
            calls = max(2, min(calls * 4, round(_WARM_UP_SECONDS / 2 * calls / called.seconds)))

    def time_alone(self) -> None:
        """A function with nothing to be held against is called on the same inputs throughout."""
        table, iterations = self._table, self._settings.iterations

        def take_block(case: Case, number: int) -> None:
            seat = table.seats[case]
            calls = iterations or 1
            if not iterations and seat.call_seconds and seat.call_seconds < _SLOW_CALL_SECONDS:
                calls = round(seat.block_seconds / seat.call_seconds)
                calls = min(max(calls, 3), _MOST_CALLS_A_BLOCK)
            with table.panel.dismissing_on_error(case):
                turn = table.turn(case, messages.Call(calls=calls, timed=True), record=calls)
                case.add_block(turn.called.end_to_end_ns, table.collect(case, calls))
                if number == 0:
                    case.tuning = table.explain(case, "tuning")

        rounds.sample(
            table.cases, self._settings, take_block, rounds=1 if iterations else _FEWEST_ROUNDS
        )
        self._read_clocks()

    def time_checked(self, rulings: Rulings, family: str) -> None:
        table, iterations = self._table, self._settings.iterations
        count = max(_FEWEST_ROUNDS, rounds.fewest_for_interval(table.cases))
        most = max(min(_MOST_ROUND_BYTES // max(table.survey.size, 1), _MOST_CHECKED_CALLS), 1)
        if iterations:
            count = max(min(count, iterations), -(-iterations // most))
        # Only the baseline's speed has a say in this, so no candidate can steer its sample.
        seconds = table.draw_seconds + (table.seats[table.baseline].call_seconds or 0)
        assert table.run.device
        usual = _CPU_CALLS if table.run.device.kind == "cpu" else _DEVICE_CALLS
        usual = min(usual, most) if seconds < _SLOW_CALL_SECONDS else 1
        turns: defaultdict[Case, list[Turn]] = defaultdict(list)

        def calls_in(number: int) -> int:
            return iterations // count + (number < iterations % count) if iterations else usual

        def begin_round(number: int) -> None:
            table.draw_unseen(calls_in(number), family)

        def take_block(case: Case, number: int) -> None:
            if case.doubted and number >= _FEWEST_ROUNDS:
                case.settle_doubt()
            else:
                turns[case] += self._checked_block(rulings, case, number, calls_in(number))

        rounds.sample(
            table.cases, self._settings, take_block, rounds=count, begin_round=begin_round
        )
        self._read_clocks()
        Audit(table, rulings, turns, family).hold_to_account()
        self._note_caching()

    def _checked_block(self, rulings: Rulings, case: Case, number: int, calls: int) -> list[Turn]:
        """The first call has its inputs at new addresses, and the others at the same ones."""
        table, settle = self._table, 0
        seconds = table.seats[case].call_seconds
        # After another process's turn, the first calls find the host's caches cold.
        if seconds and seconds < _SLOW_CALL_SECONDS and self._settings.warmup != 0:
            settle = 2 if seconds < _BRIEF_CALL_SECONDS else 1
        turns = []
        for index in range(calls):
            renew = index == 0 and (calls > 1 or number % 3 < 2)
            turn = rulings.checked_turn(
                case,
                messages.Call(answer=True, timed=True),
                index=index,
                settle=settle,
                renew=renew,
                move=index == 0 and settle > 0,
                record=calls * (index == 0),
            )
            if turn is None:
                case.settle_doubt()
                return []
            turns.append(turn)
        try:
            recording = table.collect(case, calls)
            if number == 0:
                case.tuning = table.explain(case, "tuning")
            if number == 0 and (name := table.explain(case, "chance")):
                case.autotuned = True
                case.note(f"{name} tunes itself by a close call, so small gaps count as ties")
        except PeerError as error:
            table.panel.dismiss(case, error)
            return []
        case.add_block([turn.called.end_to_end_ns[0] for turn in turns], recording, turns[0].moved)
        return turns

    def _note_caching(self) -> None:
        gains = {
            case: statistics.typical(case.end_to_end_samples) / repeated
            for case, repeated in self._repeated_us.items()
            if case.timeable and case.samples
        }
        usual = max(gains.get(self._table.baseline, math.inf), 1)
        for case, gain in gains.items():
            saved = (gain - 1) * self._repeated_us[case]
            if gain > _CACHING_GAIN * usual and saved > _LEAST_CACHING_US:
                case.note(
                    f"it is {gain:.0f}× faster on inputs that it has seen before, as if it cached "
                    "its answers; only calls on new values were timed"
                )

    def _read_clocks(self) -> None:
        run = self._table.run
        assert run.device
        run.device = devices.with_live_state(run.device)
