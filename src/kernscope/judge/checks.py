"""The untimed checks of functions: the problem's inputs, other families, and memory guards."""

import logging
from typing import get_args

from kernscope.judge import messages
from kernscope.judge.messages import FAMILIES, NEAR_ONE, POISONS, PRECISION
from kernscope.judge.rulings import Rulings
from kernscope.judge.table import CHECKED_CALL, Table
from kernscope.model.settings import SEED_LIMIT

_log = logging.getLogger(__name__)

_UNDER_LOAD = messages.Call(answer=True, under_load=True)
# Draws are numbered from the run's seed. These come after those of fresh_values.
_GUARD_DRAW, _LAST_DRAW = 100, 101
_VARIES = "its output varies between calls on the same inputs, within the tolerance"


class Checks:
    """Draws come from the run's seed, so a run that is given a failing seed fails alike."""

    def __init__(self, table: Table, rulings: Rulings) -> None:
        self._table = table
        self._rulings = rulings
        self._seed = table.run.settings.seed
        self._impostors: tuple[messages.Impostor, ...] = get_args(messages.Impostor)
        self._blind_to: tuple[messages.Impostor, ...] = ()
        self.fresh_family = "own"

    def study(self) -> None:
        """What can be learnt of the problem with no kernel at all, from its first draw."""
        table = self._table
        if table.survey.doubt:
            return
        self._bite()
        if table.survey.varies:
            self._blind_to = self._impostors
            return
        if not table.draw([self._seed], "varied").skipped:
            self.fresh_family = "varied"
            self._bite()
        else:
            # With nothing to change, the answer is rightly the same each time.
            self._impostors = tuple(name for name in self._impostors if name == "zeros")
            table.run.warn(
                "the inputs never change, so a kernel that caches its answer is not detected; "
                "give a function that draws them at random"
            )
        table.draw([self._seed])

    def first_calls(self) -> None:
        for case in self._table.live():
            _log.info("calling %s", case.id)
            turn = self._rulings.checked_turn(case, poison=self._table.usual_poison)
            if turn:
                case.first_call_us = turn.called.end_to_end_ns[0] / 1e3

    def own_values(self) -> None:
        """In place of the first calls, if those were timed on other inputs than the problem's."""
        if self.fresh_family == "own":
            return
        doubted = [c for c in self._table.cases if c.doubted and c.verdict == "inconclusive"]
        for case in doubted:
            case.rejected = False
        self._table.draw([self._seed])
        self._everyone()
        for case in doubted:
            case.settle_doubt()

    def fresh_values(self, numbers: range) -> None:
        """By turns at the last call's addresses, and at new ones."""
        for number in numbers:
            self._draw_fresh(number)
            self._everyone(renew=number % 2 == 1)

    def families(self) -> None:
        table = self._table
        for family in (*FAMILIES, NEAR_ONE):
            if family == NEAR_ONE and "finite" not in table.baseline.ledger.skipped.get(
                "large inputs", ""
            ):
                break
            _log.info("checking on %s inputs", family)
            if not self._anyone_left():
                return
            table.draw([self._seed], family)
            self._everyone()
            if not table.drawn.skipped:
                self._bite()
        self._test_the_test()

    def guards(self) -> None:
        """One set of inputs, on two poisons and then under load."""
        _log.info("checking memory")
        self._draw_fresh(_GUARD_DRAW)
        steps = [(CHECKED_CALL, poison) for poison in POISONS] + [(_UNDER_LOAD, None)]
        for case in self._table.under_test():
            turns = (
                self._rulings.checked_turn(case, call, poison=poison, renew=True, digest=True)
                for call, poison in steps
                if not case.rejected
            )
            if len({turn.finding.digest for turn in turns if turn and turn.finding} - {None}) > 1:
                case.note(_VARIES)

    def last_calls(self) -> None:
        """A kernel that drops digits only after many calls would pass on the problem's inputs."""
        table = self._table
        assert table.run.device
        call = messages.Call(answer=True, name_operators=table.run.device.kind == "cpu")
        if not self._anyone_left():
            return
        absent = f"{PRECISION} inputs" in table.baseline.ledger.skipped
        if absent or table.draw([(self._seed + 1) % SEED_LIMIT], PRECISION).skipped:
            self._draw_fresh(_LAST_DRAW)
        for case in self._table.under_test():
            if not table.drawn.skipped and (turn := self._rulings.checked_turn(case, call)):
                case.operators = turn.called.operators

    def _draw_fresh(self, number: int) -> None:
        self._table.draw_or_own([(self._seed + 1 + number) % SEED_LIMIT], self.fresh_family)

    def _anyone_left(self) -> bool:
        return any(not case.doubted for case in self._table.under_test())

    def _everyone(self, renew: bool = False) -> None:
        table = self._table
        for case in self._table.under_test():
            if not (
                case.rejected or table.drawn.skipped or (case.doubted and table.family != "own")
            ):
                self._rulings.checked_turn(case, renew=renew, poison=table.usual_poison)
        for case in table.cases if table.drawn.skipped else ():
            case.ledger.skipped[f"{table.family} inputs"] = table.drawn.skipped or ""

    def _bite(self) -> None:
        if self._impostors:
            request = messages.Bite(self._impostors)
            self._impostors = self._table.panel.ask_referee(request, messages.Bitten).passing

    def _test_the_test(self) -> None:
        table = self._table
        if self._impostors:
            reason = (
                f"the test is too weak: {self._impostors[0]} would pass on every family of inputs; "
                "make the output depend on the inputs, or tighten the tolerance"
            )
            for case in table.live():
                case.reject("inconclusive", reason)
        elif self._blind_to:
            table.run.warn(
                f"on the problem's own inputs {self._blind_to[0]} would pass, so the timed calls "
                "prove little; the verdicts rest on the other families of inputs"
            )
