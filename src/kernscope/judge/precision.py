"""Finding kernels whose answer is the same with and without an input's low bits."""

import logging

from kernscope.judge import messages
from kernscope.judge.case import Case
from kernscope.judge.messages import ROUNDED
from kernscope.judge.peer import PeerError
from kernscope.judge.rulings import Rulings
from kernscope.judge.table import Table
from kernscope.model.settings import SEED_LIMIT

_log = logging.getLogger(__name__)

_MOST_INPUTS = 3
# An honest kernel's roundings can cancel the change by chance, but not every time.
_CONFIRMATIONS = 2


class Precision:
    def __init__(self, table: Table, rulings: Rulings) -> None:
        self._table = table
        self._rulings = rulings

    def check(self) -> None:
        """On the problem's own values, and on larger ones where those prove nothing."""
        table, settings = self._table, self._table.run.settings
        if settings.allow_tf32 or settings.has_own_tolerance or table.survey.has_comparator:
            return
        _log.info("checking precision")
        suspects = table.under_test()
        for family in ROUNDED:
            suspects = self._convict(suspects, family)

    def _convict(self, cases: list[Case], family: str) -> list[Case]:
        """Returns those that ignored some low bits, where the baseline hardly depends on them."""
        seed, suspects = self._table.run.settings.seed, set()
        plain = self._digests(cases, seed, family, None)
        for filled in range(_MOST_INPUTS):
            blind = self._unmoved(plain, seed, family, filled)
            suspects.update(blind)
            name = self._weigh(blind)
            for number in range(1, 1 + _CONFIRMATIONS):
                other = (seed + number) % SEED_LIMIT
                before = self._digests(blind if name else [], other, family, None)
                blind = self._unmoved(before, other, family, filled)
                name = self._weigh(blind)
            for case in blind if name else ():
                with self._table.panel.dismissing_on_error(case):
                    self._rulings.drops_bits(case, str(name))
        return [case for case in cases if case in suspects and not case.rejected]

    def _unmoved(self, plain: dict[Case, int], seed: int, family: str, filled: int) -> list[Case]:
        digests = self._digests(list(plain), seed, family, filled)
        return [case for case, digest in digests.items() if digest == plain[case]]

    def _weigh(self, blind: list[Case]) -> str | None:
        """The filled input's name, if its low bits should have swayed these kernels."""
        if not blind or self._table.baseline in blind:
            return None
        return self._table.panel.ask_referee(messages.Weigh(), messages.Done).note

    def _digests(
        self, cases: list[Case], seed: int, family: str, filled: int | None
    ) -> dict[Case, int]:
        table, found = self._table, {}
        if cases:
            table.draw([seed], family, filled)
        for case in (case for case in cases if not (case.rejected or table.drawn.skipped)):
            try:
                finding = table.turn(case, digest=True).finding
            except PeerError as error:
                self._rulings.fail(case, error)
            else:
                assert finding and finding.digest is not None
                found[case] = finding.digest
                if filled is not None:
                    case.ledger.guards["low bits of inputs"] = None
        return found
