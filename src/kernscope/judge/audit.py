"""Holding the times that workers report against the judge's clock, and against physics."""

from collections.abc import Mapping, Sequence
from statistics import median

from kernscope.analysis import statistics
from kernscope.judge import messages
from kernscope.judge.case import Case
from kernscope.judge.peer import PeerError
from kernscope.judge.rulings import Rulings
from kernscope.judge.table import CLOCK_DISAGREES, Table, Turn

# Time outside a call is the worker's copying and flushing. This much more of it is suspect.
_SHARE_OF_OVERHEAD, _SHARE_OF_CALL, _LEAST_NS = 0.5, 0.25, 150_000
_TRIALS = 9
_SHARING_GAIN = 1.5


class Audit:
    def __init__(
        self, table: Table, rulings: Rulings, turns: Mapping[Case, Sequence[Turn]], family: str
    ) -> None:
        self._table = table
        self._rulings = rulings
        self._turns = turns
        self._family = family

    def hold_to_account(self) -> None:
        table = self._table
        usual = self._turns.get(table.baseline)
        for case in table.live():
            turns = self._turns.get(case)
            if not (usual and turns and case.timeable) or case is table.baseline or case.is_control:
                continue
            with table.panel.dismissing_on_error(case):
                if _hidden_ns(turns, usual):
                    self._cross_examine(case)
            self._refuse_the_impossible(case)
        if sum(case.timeable and not case.is_control for case in table.cases) > 2:
            for case in table.live():
                with table.panel.dismissing_on_error(case):
                    self._try_on_private_values(case)

    def _try_on_private_values(self, case: Case) -> None:
        """A round's values go to every kernel, so one may find the answer that another has left."""
        table, baseline = self._table, self._table.baseline
        if case.is_control or not all(c.timeable and c.samples for c in (case, baseline)):
            return
        pair = baseline.end_to_end_samples, case.end_to_end_samples
        gain = statistics.speedup(*pair, statistics.ERROR_RATE, 0.0).estimate
        if gain < _SHARING_GAIN:
            return
        own = statistics.typical(pair[1]) * 1e3
        ratios = []
        for _ in range(_TRIALS):
            table.draw_unseen(1, self._family)
            turns = [self._rulings.checked_turn(c, settle=1) for c in (case, baseline)]
            if not (turns[0] and turns[1]):
                return
            first, second = (turn.called.end_to_end_ns[0] for turn in turns if turn)
            ratios.append(min(first / own, first / second * gain))
            if ratios[-1] < _SHARING_GAIN or first - own < _LEAST_NS:
                return
        case.fail_timing(
            f"it takes {median(ratios):.1f}× as long on values that no other kernel was given "
            "first, as if they shared a cache of answers; judge it on its own"
        )

    def _cross_examine(self, case: Case) -> None:
        """An odd output, or fewer threads, slows the worker's own work too. Dry calls show that."""
        real, dry = [], []
        for _ in range(_TRIALS):
            if not (turn := self._rulings.checked_turn(case)):
                return
            real.append(turn)
            dry.append(self._table.turn(case, messages.Call(answer=True, dry=True)))
        if hidden := _hidden_ns(real, dry):
            claimed = median(turn.called.end_to_end_ns[0] for turn in real)
            raise PeerError(
                "cheating",
                f"{CLOCK_DISAGREES}: {claimed / 1e3:,.0f} µs a call, where the judge measures "
                f"about {(claimed + hidden) / 1e3:,.0f} µs",
            )

    def _refuse_the_impossible(self, case: Case) -> None:
        least = self._table.survey.least_us
        if case.timeable and not (case.returns_a_view or self._table.run.settings.kernel_filter):
            time = statistics.typical(case.samples)
            if time < least:
                case.reject(
                    "incorrect",
                    f"its time of {time:.3g} µs is impossible: writing the output takes this "
                    f"device at least {least:.3g} µs, so work was hidden from the timer",
                )


def _hidden_ns(turns: Sequence[Turn], honest: Sequence[Turn]) -> float:
    """How much longer than `honest` ones these turns take outside the call, if clearly so."""
    own, usual = (
        sorted(t.window_ns - t.called.end_to_end_ns[0] for t in ts) for ts in (turns, honest)
    )
    claimed = median(turn.called.end_to_end_ns[0] for turn in turns)
    hidden = median(own) - median(usual)
    limit = max(_SHARE_OF_OVERHEAD * median(usual), _SHARE_OF_CALL * claimed, _LEAST_NS)
    # Noise only ever adds time, so even the quickest turns must show it.
    return hidden if min(hidden, own[len(own) // 8] - usual[len(usual) // 8]) > limit else 0.0
