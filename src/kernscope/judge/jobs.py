"""The order of work in `analyze` and `compare`: compile, test, check, time."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from kernscope.collect.counters.base import Program
from kernscope.hardware import devices
from kernscope.judge import counting, messages, prepare, sources
from kernscope.judge.accordo import Accordo
from kernscope.judge.case import Case
from kernscope.judge.functions import NO_BASELINE, FunctionJudge
from kernscope.judge.nursery import Nursery
from kernscope.judge.panel import Panel
from kernscope.judge.programs import NO_TESTCASE, ProgramJudge
from kernscope.judge.run import Run
from kernscope.model.config import Config
from kernscope.model.errors import UsageError
from kernscope.model.inputs import Inputs, MadeInputs
from kernscope.model.kernels import Kernel
from kernscope.model.results import Stage

_log = logging.getLogger(__name__)


def plan_analyze(kernels: Sequence[Kernel]) -> list[Kernel]:
    """A model file with no testcase cannot be shown right, but it can be timed."""
    planned = []
    for kernel in kernels:
        file = None if kernel.target or kernel.testcase else prepare.model_file(kernel)
        planned.append(prepare.as_model(kernel, file, is_reference=False) if file else kernel)
    return planned


def plan_compare(kernels: Sequence[Kernel], baseline: int, *, has_inputs: bool) -> list[Kernel]:
    """Kernels are compared as functions where all of them can be, and else as programs."""
    planned = []
    for index, kernel in enumerate(kernels):
        file = None if kernel.target else prepare.model_file(kernel)
        if not (file or kernel.target or kernel.testcase):  # its import will say what it lacks
            file = next((Path(path) for path in kernel.sources if path.endswith(".py")), None)
        planned.append(
            prepare.as_model(kernel, file, is_reference=index == baseline == 0) if file else kernel
        )
    programs = [kernel for kernel in planned if kernel.target is None]
    all_tested = all(kernel.testcase and not kernel.target for kernel in kernels)
    if all_tested and (programs or not (has_inputs or any(map(_has_inputs, planned)))):
        return list(kernels)
    if programs and len(programs) < len(planned):
        function = next(kernel for kernel in planned if kernel.target)
        raise UsageError(
            f"{programs[0].spec.place}: {programs[0].spec.id} is a program and {function.spec.id} "
            "a function, and their times cannot be compared; give each a bench_target, or each "
            "a testcase alone"
        )
    return planned


def inputs_of(kernels: Sequence[Kernel]) -> tuple[Inputs, Kernel]:
    """The inputs of the first kernel that has any, and that kernel."""
    kernel = next(filter(_has_inputs, kernels), kernels[0])
    assert kernel.inputs
    return with_init(MadeInputs(kernel.inputs), [kernel, *kernels]), kernel


def with_init(inputs: Inputs, kernels: Sequence[Kernel]) -> Inputs:
    """`inputs`, and the constructor's arguments from the first model file that has them."""
    for kernel in kernels:
        name, target = kernel.spec.get_init_inputs_func, kernel.target
        if not target or target.name or not target.file:
            continue
        if name != "get_init_inputs" or sources.defines(Path(target.file), name, "*"):
            return structs.replace(inputs, get_init_inputs=structs.replace(target, name=name))
    return inputs


def _has_inputs(kernel: Kernel) -> bool:
    inputs = kernel.inputs
    if inputs is None or inputs.file is None:
        return inputs is not None
    return sources.defines(Path(inputs.file), inputs.name or "", "*")


class Job:
    def __init__(self, run: Run, config: Config, cases: Sequence[Case]) -> None:
        self._run = run
        self._config = config
        self._cases = cases
        self.shapes: dict[str, list[Case]] = {}
        self._calls: dict[Case, messages.Counted] = {}
        kernels = [case.kernel for case in cases]
        if all(kernel.target and not kernel.testcase for kernel in kernels):
            device = devices.cpu()  # no program will run, and torch has the say on functions
        else:
            run.device = device = devices.choose_device(run.settings.device)
        self._programs = ProgramJudge(run, device, cases)
        self._accordo = None
        if config.use_accordo:
            assert config.accordo
            self._accordo = Accordo(config.accordo, kernels)

    def analyze(self) -> None:
        for case in self._cases:
            self._compile_and_test(case, decisive=True)
            if case.rejected:
                continue
            if case.kernel.target is None:
                self._time_programs([case])
            else:
                inputs, _ = inputs_of([case.kernel])
                self._judge_functions([case], inputs, keep_going=len(self._cases) > 1)
        self._finish()

    def compare(self, baseline: int, inputs: Inputs | None) -> None:
        """`inputs` is None where the kernels are programs."""
        if (workers := self._config.environment.workers or 1) > 1 and not self._accordo:
            self._programs.work_ahead(self._cases, workers)
        for case in self._cases:
            self._compile_and_test(case, decisive=inputs is None)
        if inputs is not None:  # functions are all loaded at once, so none can be rebuilt in turn
            for case in self._cases:
                self._programs.reject_if_overwritten(case)
        first = self._cases[baseline]
        others = [case for case in self._cases if case is not first and not case.rejected]
        if inputs is None:
            self._warn_of_twins()
            self._time_programs([first, *others])
        elif first.rejected:
            for case in others:
                case.reject("inconclusive", NO_BASELINE, examined=False)
        else:
            if not others:
                first.accept("it is the baseline; no other kernel got as far as the comparison")
            self._judge_functions([first, *others], inputs)
        for there in self.shapes.values():
            for case, again in zip(self._cases, there, strict=True):
                if case.rejected and not again.rejected:
                    again.reject(case.verdict, case.reason)
        self._finish()

    def to_profile(self, case: Case, parents: Nursery) -> Program:
        """What repeats the work that was timed. Raises CommandError if its build is lost."""
        self._programs.rebuild(case)
        if case not in self._calls:
            return counting.of_commands(case.kernel, self._programs.env)
        order = structs.replace(self._calls[case], tuning=case.tuning)
        return counting.of_function(case.kernel, order, self._run.scratch / "order", parents)

    def _finish(self) -> None:
        """C++ programs that ran no GPU kernels ran on the CPU, whatever else the machine has."""
        if all(
            case.kernel.type == "cpp" and not case.kernel.target and not case.used_device
            for case in self._cases
        ):
            self._run.device = devices.cpu()

    def _compile_and_test(self, case: Case, *, decisive: bool) -> None:
        """Unless the test is `decisive`, the kernel still has to match the baseline."""
        self._programs.compile(case)
        if case.rejected:
            return
        if self._accordo and decisive:
            self._accordo.check(case, self._run.settings.timeout)
            if not (case.kernel.testcase or case.kernel.prof or case.kernel.target):
                case.performance = Stage(reason="it has no testcase_command to time")
        elif case.kernel.testcase:
            if self._programs.test(case) and decisive:
                case.accept("its testcase passed")
                if self._run.settings.sanitize:
                    self._programs.sanitize(case)
        elif decisive and case.kernel.target:
            case.reason = NO_TESTCASE
            case.correctness = Stage(reason=NO_TESTCASE)
        elif decisive:
            case.reject("inconclusive", NO_TESTCASE, examined=False)

    def _time_programs(self, cases: Sequence[Case]) -> None:
        if self._run.settings.perf:
            self._programs.time(cases, self._config.profile_timeout or self._run.settings.timeout)

    def _judge_functions(
        self, cases: Sequence[Case], inputs: Inputs, *, keep_going: bool = False
    ) -> None:
        if not self._config.time_functions:
            for case in cases:
                case.performance = Stage(reason="latency timing was switched off")
        for case in cases:
            assert case.kernel.target
            self._calls[case] = messages.Counted(
                self._run.settings,
                case.kernel.target,
                case is cases[0],
                inputs,
                case.kernel.import_path,
            )
        with Panel(self._run) as panel:
            judge = FunctionJudge(self._run, panel, cases, inputs)
            judge.judge(keep_going=keep_going)
            for number, label in enumerate(judge.extra_shapes):
                self._judge_shape(panel, cases, inputs, number, label)

    def _judge_shape(
        self, panel: Panel, cases: Sequence[Case], inputs: Inputs, number: int, label: str
    ) -> None:
        """A kernel has to be right on every shape, so a failure here is its verdict."""
        standing = [case for case in cases if not case.rejected]
        if len(standing) < 2 or cases[0].rejected:
            return
        _log.info("judging the shape %s", label)
        again = dict(zip(self._cases, self._run.cases(c.kernel for c in self._cases), strict=True))
        self.shapes[label] = list(again.values())
        for case in standing:
            again[case].performance = case.performance
        seated = [again[case] for case in standing]
        try:
            FunctionJudge(self._run, panel, seated, inputs, number).judge(keep_going=True)
        finally:  # after Ctrl-C too, since a kernel that was not checked here is not yet correct
            for case, there in zip(standing, seated, strict=True):
                if there.verdict != "correct":
                    case.reject(
                        there.verdict, f"with {label}: {there.reason}", failure=there.failure
                    )

    def _warn_of_twins(self) -> None:
        seen: dict[object, Case] = {}
        for case in self._cases:
            kernel = case.kernel
            key = kernel.cwd, kernel.compile, kernel.testcase, tuple(kernel.env.items())
            if kernel.testcase and (twin := seen.setdefault(key, case)) is not case:
                self._run.warn(
                    f"{twin.id} and {case.id} run the same command in the same folder, so one "
                    "program is timed twice; give each its own testcase_command in a kernel config"
                )
