"""The order of work in judging functions and models on a panel of processes."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from kernscope.analysis import margins
from kernscope.judge import messages, sanitizer
from kernscope.judge.case import Case
from kernscope.judge.checks import Checks
from kernscope.judge.panel import Panel, RefereeError
from kernscope.judge.peer import PeerError
from kernscope.judge.precision import Precision
from kernscope.judge.rulings import Rulings
from kernscope.judge.run import Run
from kernscope.judge.stopwatch import Stopwatch
from kernscope.judge.table import Table
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, TensorSpec

NO_BASELINE = "the baseline failed, so there is no answer to check against"

_FRESH_CHECKS, _CHECKS_IN_PLACE_OF_TIMING = 2, 6
_MOST_BYTES_WITH_A_CONTROL = 1 << 30


class FunctionJudge:
    """Judges one problem. The first case is the baseline; a lone one is timed and not checked."""

    def __init__(
        self,
        run: Run,
        panel: Panel,
        cases: Sequence[Case],
        inputs: Inputs,
        shape: int | None = None,
    ) -> None:
        self.named_inputs: tuple[TensorSpec, ...] = ()
        self.extra_shapes: tuple[str, ...] = ()
        self._run = run
        self._panel = panel
        self._baseline = cases[0]
        self._checking = len(cases) > 1
        self._timing = run.settings.perf and any(case.timeable for case in cases)
        self._control = cases[0].twin("control") if self._checking and self._timing else None
        reference = cases[0].kernel.target if self._checking else None
        everyone = [*cases, *filter(None, [self._control])]
        self._table = Table(run, panel, everyone, messages.Open(inputs, reference, shape))
        self._rulings = Rulings(self._table)
        self._stopwatch = Stopwatch(self._table)

    def judge(self, *, strict: bool = False, keep_going: bool = False) -> None:
        """`strict`: any kernel's bad import is bad input. `keep_going`: bad input is a verdict."""
        table, begun = self._table, False
        try:
            checks = self._begin(strict)
            begun = True
            if checks:
                self._compare(checks)
            else:
                self._time_alone()
        except (RefereeError, UsageError) as error:
            # Bad input ends the run only while there are no results to lose.
            if isinstance(error, UsageError) and not (begun or keep_going):
                raise
            self._baseline.reject("error", str(error))
        if self._baseline.verdict == "error":
            for case in table.live():
                case.reject("inconclusive", NO_BASELINE, examined=False)

    def _begin(self, strict: bool) -> Checks | None:
        """The referee does its first work while the workers start, import and compile."""
        table, checks = self._table, None
        source = self._source()
        self._panel.start(table.cases)
        try:
            table.open()
            if self._checking:
                checks = Checks(table, self._rulings)
                checks.study()
        except Exception:  # but Ctrl-C does not wait for a kernel to compile
            self._panel.await_imports(table.cases, strict=strict)
            raise
        self._panel.await_imports(table.cases, strict=strict)
        if source != self._source():
            raise RefereeError("the baseline's file was changed while the kernels were imported")
        self.named_inputs, self.extra_shapes = table.first.named, table.opened.shapes
        if self._run.settings.sanitize:
            sanitizer.require(self._run.device)
        if self._control and table.survey.size > _MOST_BYTES_WITH_A_CONTROL:
            self._panel.dismiss(self._control, PeerError("kernel", "there is no room for it"))
        table.build(table.cases)
        return checks

    def _source(self) -> bytes | None:
        target = self._baseline.kernel.target
        with contextlib.suppress(OSError):
            return Path(target.file).read_bytes() if target and target.file else None
        return None

    def _time_alone(self) -> None:
        case, settings = self._baseline, self._run.settings
        if self._timing and not case.rejected:
            self._run.take_device()
        if not case.rejected and (settings.warmup != 0 or not self._timing):
            with self._panel.dismissing_on_error(case):
                called = self._table.turn(case, messages.Call()).called
                case.first_call_us = called.end_to_end_ns[0] / 1e3
        if self._timing:
            self._stopwatch.warm_up()
            self._stopwatch.time_alone()

    def _compare(self, checks: Checks) -> None:
        table = self._table
        if doubt := table.survey.doubt:
            for case in table.live():
                case.reject("inconclusive", doubt)
        # With no warm-up the very first call is to be a timed one.
        timing_first = self._timing and self._run.settings.warmup == 0
        if timing_first and not self._baseline.rejected:
            self._run.take_device()
            self._stopwatch.time_checked(self._rulings, checks.fresh_family)
        steps = [checks.own_values if timing_first else checks.first_calls]
        steps += [lambda: checks.fresh_values(range(_FRESH_CHECKS)), checks.families]
        steps += [Precision(table, self._rulings).check, checks.guards]
        if self._run.settings.sanitize:
            steps.append(lambda: sanitizer.check_functions(table))
        steps.append(self._accept)
        if not self._timing:
            numbers = range(_FRESH_CHECKS, _FRESH_CHECKS + _CHECKS_IN_PLACE_OF_TIMING)
            steps.append(lambda: checks.fresh_values(numbers))
        elif not timing_first:
            steps += [self._run.take_device, self._stopwatch.warm_up]
            steps.append(lambda: self._stopwatch.time_checked(self._rulings, checks.fresh_family))
        for step in (*steps, checks.last_calls, self._accept):
            if not self._baseline.rejected:
                step()
        for case in table.live():
            case.settle_doubt()
        self._measure_the_control()

    def _accept(self) -> None:
        for case in self._table.live():
            case.ledger.tolerance = self._table.survey.tolerance
            if case.doubted:
                continue
            adopted = self._table.seats[case].fit == "adopted"
            calls = f"in all of {case.ledger.calls} checked calls"
            if case is self._baseline:
                case.accept(f"it is the baseline, and agrees with a second run of itself {calls}")
            else:
                case.accept(
                    f"it matches the baseline {calls}" + ", given the baseline's weights" * adopted
                )
            if adopted:
                self._run.warn(f"{case.id} draws other weights, and was given the baseline's")

    def _measure_the_control(self) -> None:
        baseline, control = self._baseline, self._control
        if control and control.timeable and control.samples and baseline.samples:
            baseline.control = margins.control(baseline.samples, control.samples)
