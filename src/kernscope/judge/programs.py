"""Compiling, testing and timing programs."""

import contextlib
import functools
import logging
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.collect.base import ProgramCollector
from kernscope.collect.cupti import InjectedCupti
from kernscope.collect.rocprofv3 import Rocprofv3
from kernscope.hardware import devices
from kernscope.judge import lanes, rounds, sanitizer
from kernscope.judge.builds import Builds
from kernscope.judge.case import Case
from kernscope.judge.run import Run
from kernscope.model.activity import Recording
from kernscope.model.device import Device
from kernscope.model.errors import KernscopeError, MachineError, TimingError
from kernscope.model.kernels import Command
from kernscope.model.results import Stage
from kernscope.process import build_cache, children

_log = logging.getLogger(__name__)

NO_TESTCASE = "it has no testcase, so nothing shows that it is right; give -t or testcase_command"
PASSED_ALONE = "{} passed alone, but beside other jobs it had failed: {}"

_OVERWRITTEN = "another kernel's build overwrote {}; build each kernel to a path of its own"
_FEWEST_RUNS_ALONE = 3
# An interpreter or a loader that could not get as far as the test.
_NEVER_RAN = re.compile(
    r"can't open file|No module named|^SyntaxError|error while loading shared libraries"
    r"|^sh: \d+: (cannot open|.*not found)|^bash: .*(not found|No such file)"
)
_NO_DEVICE = re.compile(
    r"no (CUDA|ROCm)-capable device|driver version is insufficient|no NVIDIA driver"
    r"|hipError(No|Invalid)Device|invalid device ordinal|No (CUDA|HIP) GPUs are available"
    r"|not compiled with CUDA|0 active drivers",
    re.IGNORECASE,
)


class CommandError(KernscopeError):
    """`status` is None if the command could not start or ran out of time."""

    def __init__(self, message: str, status: int | None = None, output: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.output = output


class ProgramJudge:
    def __init__(self, run: Run, device: Device, cases: Sequence[Case]) -> None:
        self._run = run
        self._settings = run.settings
        self._device = device
        self.env = devices.selecting(run.settings.device, device)
        self._builds = Builds(cases)
        self._traced: dict[Case, bool] = {}
        self._has_company = run.has_company
        self._threads = children.Threads()
        self._built_ahead: set[Case] = set()
        self._tested_ahead: dict[Case, CommandError | None] = {}

    def work_ahead(self, cases: Sequence[Case], workers: int) -> None:
        """Build and test side by side what can be. Whatever fails so is done again, alone."""

        def build_and_test(case: Case) -> None:
            kernel = case.kernel
            with contextlib.suppress(CommandError):
                if kernel.compile:
                    with self._builds.building(case, lanes.outputs(kernel)):
                        self._execute(case, kernel.compile)
                    self._built_ahead.add(case)
                try:
                    with self._alone_in_folder(case):
                        self._execute(case, kernel.testcase)
                    self._tested_ahead[case] = None
                except CommandError as error:
                    self._tested_ahead[case] = error

        groups = lanes.lanes([case.kernel for case in cases], timed=self._settings.perf)
        free = [cases[group[0]] for group in groups if len(group) == 1]
        free = [case for case in free if case.kernel.compile or case.kernel.testcase]
        if len(free) > 1:
            _log.info("compiling and testing %d kernels side by side", len(free))
            self._has_company = True
            self._threads.each(build_and_test, free, workers)

    def compile(self, case: Case) -> None:
        if not case.kernel.compile:
            self.reject_if_overwritten(case)
            return
        if case in self._built_ahead:
            self._built_ahead.remove(case)
            case.compiling = Stage("SUCCESS")
            return
        _log.info("compiling %s", case.id)
        try:
            with self._builds.building(case):
                self._execute(case, case.kernel.compile)
        except CommandError as error:
            case.compiling = Stage("FAILED", str(error))
            case.reject("error", f"compiling failed: {error}", examined=False)
        else:
            case.compiling = Stage("SUCCESS")

    def reject_if_overwritten(self, case: Case) -> None:
        if not case.rejected and (lost := self._builds.overwritten(case)):
            case.reject("inconclusive", _OVERWRITTEN.format(lost), examined=False)

    def test(self, case: Case) -> bool:
        """Run the testcase. A failure is the kernel's verdict; a pass is left to the caller."""
        earlier = self._tested_ahead.get(case)
        if case in self._tested_ahead and not earlier:
            return True
        _log.info("testing %s", case.id)
        try:
            with self._alone_in_folder(case):
                self._execute(case, case.kernel.testcase)
        except CommandError as error:
            self._fail(case, error)
            return False
        if earlier:
            self._run.warn(PASSED_ALONE.format(case.id, earlier))
        return True

    def sanitize(self, case: Case) -> None:
        def run_under(command: Command, under: Sequence[str]) -> str | None:
            try:
                wrapped = Command((*under, *command.argv), command.shown)
                self._execute(case, [wrapped], extra_env=sanitizer.ENVIRONMENT)
            except CommandError as error:
                return str(error)
            return None

        with self._alone_in_folder(case):
            for command in case.kernel.testcase:
                sanitizer.check(case, self._device, functools.partial(run_under, command))

    def time(self, cases: Sequence[Case], timeout: float) -> None:
        """Run the testcases again and again, in turn. The first case is the baseline."""
        self._timeout = timeout
        if timeable := [case for case in cases if case.timeable]:
            self._run.take_device(by_host_clock=any(c.kernel.type == "cpp" for c in timeable))
        for case in cases:
            if case.timeable and case.kernel.prof:
                self._profile_by_command(case)
        self._collector: ProgramCollector | None = None
        try:
            if self._device.kind != "cpu" and any(case.timeable for case in cases):
                self._collector = _collector(self._device)
        except MachineError as error:
            for case in cases:
                if case.timeable and case.kernel.type != "cpp":
                    case.fail_timing(str(error))
        fewest = rounds.fewest_for_interval(cases) if len(cases) > 1 else _FEWEST_RUNS_ALONE
        count = self._settings.iterations or fewest

        def take_block(case: Case, number: int) -> None:
            with self._alone_in_folder(case):
                self._take_block(case, number)

        rounds.sample(cases, self._settings, take_block, rounds=count)
        self._run.device = devices.with_live_state(self._device)

    def _alone_in_folder(self, case: Case) -> contextlib.AbstractContextManager[object]:
        """Testcases that ran at once in one folder could pass on each other's files."""
        if not self._has_company:
            return contextlib.nullcontext()
        return build_cache.locked(Path(case.kernel.cwd))

    def _take_block(self, case: Case, number: int) -> None:
        if not self._restore(case):
            return
        collector = self._collector if self._traced.get(case, True) else None
        try:
            for _ in range(self._settings.warmup or 0 if number == 0 else 0):
                self._execute(case, case.kernel.testcase, self._timeout)
            seconds, recording = self._measure(case, collector)
            if recording and not recording.calls[0] and case not in self._traced:
                assert collector
                self._traced[case] = False
                case.wall_method = f"host clock, as {collector.method} saw no GPU kernels"
                seconds, recording = self._measure(case, None)
        except CommandError as error:
            if error.status is None or (collector and number == 0 and self._passes_bare(case)):
                under = f" under {collector.method}" if collector else ""
                case.fail_timing(f"the testcase passed, but when timed{under}, {error}")
            else:
                self._fail(case, error, " after passing at first")
        except TimingError as error:
            case.fail_timing(str(error))
        else:
            if collector and recording:
                self._traced[case], case.method = True, collector.method
            case.add_block([round(seconds * 1e9)], recording)

    def _passes_bare(self, case: Case) -> bool:
        """Whether the testcase still passes with no tracer, which is then the one to blame."""
        try:
            self._execute(case, case.kernel.testcase)
        except CommandError:
            return False
        return True

    def _measure(
        self, case: Case, collector: ProgramCollector | None
    ) -> tuple[float, Recording | None]:
        if collector is None:
            return self._execute(case, case.kernel.testcase, self._timeout), None
        folder = Path(tempfile.mkdtemp(dir=self._run.scratch))
        seconds = 0.0
        for command in case.kernel.testcase:
            argv, env = collector.wrap(command.argv, folder)
            seconds += self._execute(
                case, [Command(tuple(argv), command.shown)], self._timeout, env
            )
        kernels = [span for span in collector.read(folder) if span.kind == "kernel"]
        shutil.rmtree(folder)
        return seconds, Recording([kernels])

    def _profile_by_command(self, case: Case) -> None:
        if not self._restore(case):
            return
        try:
            self._execute(case, case.kernel.prof, self._timeout)
        except CommandError as error:
            case.fail_timing(str(error))
        else:
            case.performance = Stage("SUCCESS", "prof_command ran in place of the timer")

    def rebuild(self, case: Case) -> None:
        """Make a judged kernel's program its own again, and leave its verdict as it is."""
        if not (lost := self._builds.overwritten(case)):
            return
        if not case.kernel.compile:
            raise CommandError(_OVERWRITTEN.format(lost))
        with self._builds.building(case):
            self._execute(case, case.kernel.compile)

    def _restore(self, case: Case) -> bool:
        """Kernels may be built to the same path, and each must be timed as itself."""
        lost = self._builds.overwritten(case)
        if lost and case.kernel.compile:
            self.compile(case)
        elif lost:
            case.fail_timing(_OVERWRITTEN.format(lost))
        return case.timeable

    def _fail(self, case: Case, error: CommandError, when: str = "") -> None:
        if _NO_DEVICE.search(error.output if self._device.kind == "cpu" else str(error)):
            case.reject("inconclusive", f"the testcase needs a GPU, and found none: {error}")
        else:
            verdict_given = error.status is not None and error.status > 0
            verdict_given &= not _NEVER_RAN.search(children.telling_line(error.output))
            case.reject(
                "incorrect" if verdict_given else "error", f"the testcase failed{when}: {error}"
            )

    def _execute(
        self,
        case: Case,
        commands: Sequence[Command],
        timeout: float | None = None,
        extra_env: Mapping[str, str] | None = None,
    ) -> float:
        kernel, limit = case.kernel, timeout or self._settings.timeout
        env = children.environment({**self.env, **kernel.env, **(extra_env or {})})
        seconds = 0.0
        for command in commands:
            _log.debug("%s: %s", case.id, command.shown)
            with case.log.open("a") as log:
                log.write(f"$ {command.shown}\n")
            try:
                done = children.run(
                    command.argv,
                    timeout=limit,
                    log=case.log,
                    cwd=kernel.cwd,
                    env=env,
                    threads=self._threads,
                )
            except OSError as error:
                raise CommandError(_cannot_start(case, command, error)) from None
            if done.status != 0:
                said = children.telling_line(done.output)
                ending = children.describe_exit(done.status, limit)
                raise CommandError(
                    f"`{command.shown}` {ending}{said and ': '}{said}", done.status, done.output
                )
            seconds += done.seconds
        return seconds


def _collector(device: Device) -> ProgramCollector:
    if device.kind == "npu":
        raise MachineError("on Ascend only functions are timed; use --device cpu for wall time")
    return InjectedCupti() if device.kind == "cuda" else Rocprofv3()


def _cannot_start(case: Case, command: Command, error: OSError) -> str:
    program, cwd = command.argv[0], case.kernel.cwd
    if not isinstance(error, FileNotFoundError):
        remedy = "make it executable, with a #! line if it is a script"
    elif " " in program:
        remedy = "a flat list is one command's arguments; write several commands as a list of lists"
    elif "/" not in program:
        remedy = (
            f"write ./{program}" if Path(cwd, program).exists() else "install it, or add it to PATH"
        )
    else:
        remedy = (
            "check the path" if case.kernel.compile else "build it first, or give a compile command"
        )
    return f"`{command.shown}` cannot start in {cwd} ({error.strerror}); {remedy}"
