"""From what the referee found in one call to a kernel's verdict."""

from typing import Any

from kernscope.judge import messages
from kernscope.judge.case import Case, Failure
from kernscope.judge.peer import PeerError
from kernscope.judge.table import Table, Turn
from kernscope.model.words import counted

_OTHER_WEIGHTS = {
    "different": ". Its weights seem not to be the baseline's: give them the same names and "
    "shapes, or draw them in the same order",
    "adopted": ". It draws other weights and was given the baseline's after its constructor ran, "
    "so a copy that the constructor made of them is stale",
}
_LATE = (
    "its output was still being written after the call had returned; "
    "wait for every thread before returning"
)
_ROUNDED = "lower precision, or an approximation, as the errors are small and all over"
_TUNED = (
    "its first call, in which Triton tuned {}, was wrong and is not held against it; "
    "give triton.autotune restore_value or reset_to_zero"
)
_REPEATED = (
    "its first call was wrong and is not held against it, as tuning repeats work in place; "
    "restore the arguments between trials"
)
_VIEW = "it returns a view of an input where the baseline makes a copy"


class Rulings:
    def __init__(self, table: Table) -> None:
        self._table = table

    def checked_turn(self, case: Case, *call: messages.Call, **options: Any) -> Turn | None:
        """A turn whose answer was right. Otherwise the verdict, or the family's, is settled."""
        table = self._table
        try:
            turn = table.turn(case, *call, **options)
            finding = turn.finding
            assert finding
            wrong = finding.verdict == "incorrect" and not finding.anywhere
            unproven = not (case.ledger.calls or options.get("record") or _is_breach(turn))
            if wrong and unproven and (self._adopts(case) or self._was_tuning(case)):
                return self.checked_turn(case, *call, **options)
            return turn if self._rule(case, turn, finding) else None
        except PeerError as error:
            if self._is_the_guards_doing(case, error, options.get("poison")):
                case.ledger.lacks_bands(f"it does not run under the padding allocator ({error})")
            else:
                self.fail(case, error)
            return None

    def _is_the_guards_doing(self, case: Case, error: PeerError, poison: int | None) -> bool:
        """The GPU's padding allocator lacks parts of torch's. A real fault would recur."""
        table = self._table
        if poison is None or table.usual_poison is not None or not table.panel.worker(case).alive:
            return False
        try:
            table.turn(case, messages.Call())
        except PeerError:
            return False
        return error.blame == "kernel"

    def fail(self, case: Case, error: PeerError) -> None:
        """The worker raised, crashed or hung."""
        table = self._table
        by_values = error.blame == "kernel" and "OutOfMemoryError" not in str(error)
        if by_values and table.family != "own" and not self._is_baseline(case):
            failure = Failure(None, table.run.settings.seed, table.family)
            if table.drawn.declared:
                case.reject("error", f"{self._on_what()}, {error}", failure=failure)
            else:
                case.reject("inconclusive", self._outside(str(error)), failure=failure)
            table.panel.worker(case).end()
        else:
            table.panel.dismiss(case, error)

    def drops_bits(self, case: Case, name: str) -> None:
        cause = self._table.explain(case, "precision")
        reason = (
            f"it computes in lower precision: its output stays exactly the same when the 13 bits "
            f"of {name} that float16 and TF32 drop are changed, and the baseline's does not"
        )
        failure = Failure(None, self._table.run.settings.seed, self._table.family)
        case.reject("incorrect", reason + f". Likely cause: {cause}" * bool(cause), failure=failure)
        self._table.panel.worker(case).end()

    def _is_baseline(self, case: Case) -> bool:
        return case is self._table.baseline or case.is_control

    def _adopts(self, case: Case) -> bool:
        table = self._table
        if self._is_baseline(case) or table.seats[case].fit:
            return False
        return table.lend_weights(case) == "adopted"

    def _was_tuning(self, case: Case) -> bool:
        """Tuning repeats a kernel on one buffer, which spoils that one call if it accumulates."""
        table = self._table
        if table.seats[case].excused:
            return False
        table.seats[case].excused = True
        if name := self._table.explain(case, "first call"):
            case.note(_TUNED.format(name))
        elif table.survey.in_place:
            case.note(_REPEATED)
        return bool(name) or table.survey.in_place

    def _rule(self, case: Case, turn: Turn, finding: messages.Finding) -> bool:
        table, answer, guarded = self._table, turn.called.answer, turn.called.guarded
        assert answer
        if guarded and guarded.breach:
            finding = messages.Finding("incorrect", guarded.breach, anywhere=True)
        elif answer.late:
            finding = messages.Finding("incorrect", _LATE, anywhere=True)
        if finding.skipped:
            case.ledger.skipped[f"{table.family} inputs"] = finding.skipped
            return True
        if finding.verdict == "correct":
            case.ledger.note_call(table.family, guarded)
            if answer.is_view and not table.survey.returns_a_view:
                case.note(_VIEW)
            case.returns_a_view |= answer.is_view
            return True
        failure = Failure(finding.mismatch, turn.seed, table.family)
        if self._is_baseline(case):
            self._rule_on_baseline(case, finding)
        elif finding.verdict == "inconclusive":
            case.reject("inconclusive", finding.reason)
        elif finding.anywhere or finding.rounded or table.drawn.declared:
            case.reject("incorrect", self._why(case, turn, finding), failure=failure)
        else:
            case.doubt(self._outside(finding.reason), failure)
        if case.rejected:
            table.panel.worker(case).end()
        return False

    def _rule_on_baseline(self, case: Case, finding: messages.Finding) -> None:
        table = self._table
        if table.family not in ("own", "varied"):
            table.drawn = messages.Drawn(skipped="two runs of the baseline disagree there")
            return
        remedy = "define compare_outputs"
        if table.survey.has_comparator:
            remedy = "have compare_outputs accept both"
        own = (
            f"two runs of the baseline disagree ({finding.reason}); it may draw random numbers, "
            f"or keep state between calls. Make it deterministic, or {remedy}"
        )
        others = "the baseline does not agree with itself"
        if finding.verdict == "inconclusive":
            own = others = finding.reason
        elif finding.anywhere:
            own, others = finding.reason, f"the baseline is itself at fault: {finding.reason}"
        case.reject("inconclusive", own)
        for other in table.cases:
            if other is table.baseline or other.failure or not other.rejected:
                other.reject("inconclusive", own if other is table.baseline else others)

    def _why(self, case: Case, turn: Turn, finding: messages.Finding) -> str:
        table, reason = self._table, finding.reason
        if finding.anywhere:
            return reason
        if table.family != "own":
            reason = f"{self._on_what()}, {reason}"
        if finding.rounded:
            cause = (
                None if table.run.settings.allow_tf32 else self._table.explain(case, "precision")
            )
            if cause or not finding.ambiguous or table.family != "own":
                return f"{reason}. Likely cause: {cause or _ROUNDED}"
        if not case.ledger.calls:
            return reason + _OTHER_WEIGHTS.get(table.seats[case].fit or "", "")
        if table.family == "own":
            answers = counted(case.ledger.calls, "right answer")
            how = ", the first on poisoned memory" * case.ledger.is_first_with(turn.called.guarded)
            return f"after {answers}, on new inputs{how}, {reason}"
        return reason

    def _on_what(self) -> str:
        return f"on {self._table.family} inputs ({self._table.drawn.description})"

    def _outside(self, reason: str) -> str:
        file = self._table.opened.file
        how = "pass --domain any"
        if file and file.endswith(".py"):
            how = f'declare input_domain = "any" in {file} (or {how})'
        return (
            f"it is right on the problem's own inputs, but {self._on_what()}, {reason}. "
            f"If such inputs can occur, {how}, which makes it incorrect. "
            'If they cannot, declare "own" or a range such as (0, 1) in the same way'
        )


def _is_breach(turn: Turn) -> bool:
    return bool(turn.called.guarded and turn.called.guarded.breach)
