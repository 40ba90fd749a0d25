"""The processes that judge functions: one referee, and a worker for each kernel.

    judge (this process)   verdicts, statistics, time limits; never imports torch or a kernel
    referee                inputs, the reference's answer, the comparison
    worker, worker, ...    one kernel each, the baseline included

Only one of them runs at a time once the kernels are imported; the others are stopped.
"""

import fcntl
import logging
import os
from collections.abc import Sequence
from types import TracebackType
from typing import TypeVar

from kernscope.hardware import devices
from kernscope.judge import messages
from kernscope.judge.case import Case
from kernscope.judge.messages import Message
from kernscope.judge.peer import CHILD_MARK, Peer, PeerError
from kernscope.judge.run import Run
from kernscope.model.device import VENDORS
from kernscope.model.errors import MachineError, UsageError

_log = logging.getLogger(__name__)

# Importing torch is not the kernel's doing, so --timeout does not cut it short.
_START_SECONDS = 600

R = TypeVar("R", bound=Message)


class RefereeError(Exception):
    """The reference crashed, hung or raised, so there is nothing to check against."""


class Panel:
    """Its processes outlast one problem, so that a sweep starts them once."""

    def __init__(self, run: Run) -> None:
        if CHILD_MARK in os.environ:
            raise UsageError(
                "kernscope was called while a kernel's file was being imported; "
                'put the call under `if __name__ == "__main__":`'
            )
        self._run = run
        self._referee: Peer | None = None
        self._workers: dict[str, Peer] = {}
        self._exchange = os.memfd_create(
            "kernscope-exchange", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC
        )
        fcntl.fcntl(self._exchange, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)

    def __enter__(self) -> "Panel":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        peers = [peer for peer in (self._referee, *self._workers.values()) if peer]
        for peer in peers:
            peer.kill()
        for peer in peers:
            peer.end()
        os.close(self._exchange)

    def worker(self, case: Case) -> Peer:
        return self._workers[case.log.name]

    def ask_referee(self, request: Message, expected: type[R]) -> R:
        assert self._referee
        self._referee.send(request)
        return self._hear_referee(expected)

    def convene(self, cases: Sequence[Case], problem: messages.Open, *, strict: bool) -> None:
        """Start what is not running, and import the problem and the kernels side by side.

        The first case is the baseline. With `strict`, any kernel's bad import ends the run.
        """
        started = []
        if not (self._referee and self._referee.alive):
            self._referee = self._spawn("referee", cases[0])
            started.append((cases[0], self._referee))
        for case in cases:
            if case.log.name not in self._workers or not self.worker(case).alive:
                self._workers[case.log.name] = self._spawn("worker", case)
                started.append((case, self.worker(case)))
        if started:
            _log.info("starting a process for each kernel")
        for case, peer in started:
            self._greet(case, peer)

        _log.info("importing the kernels")
        self._referee.send(problem)
        for case in cases:
            assert case.kernel.target and cases[0].kernel.target
            self.worker(case).send(messages.Import(case.kernel.target, cases[0].kernel.target))
        for case in cases:
            try:
                done = self.worker(case).receive(messages.Done, self._run.settings.timeout)
            except PeerError as error:
                if error.blame == "usage" and (strict or case is cases[0]):
                    raise UsageError(str(error)) from None
                self.dismiss(case, error)
            else:
                if done.note:
                    self._run.warn(done.note)
        if note := self._hear_referee(messages.Done).note:
            self._run.warn(note)
        for case in cases:
            self.worker(case).pause()

    def dismiss(self, case: Case, error: PeerError) -> None:
        """A kernel's own failure is its verdict. Its process is not trusted again."""
        if error.blame == "timing":
            case.fail_timing(str(error))
        else:
            case.reject("error", str(error))
        self.worker(case).end()

    def _hear_referee(self, expected: type[R]) -> R:
        assert self._referee
        try:
            return self._referee.receive(expected, self._run.settings.timeout)
        except PeerError as error:
            self._referee.end()
            if error.blame == "usage":
                raise UsageError(str(error)) from None
            raise RefereeError(str(error)) from None
        finally:
            self._referee.pause()

    def _spawn(self, role: str, case: Case) -> Peer:
        run, kernel = self._run, case.kernel
        keep_in = run.folder / "performance" / case.log.stem
        start = messages.Start(
            run.settings, self._exchange, str(run.scratch), str(keep_in), kernel.import_path
        )
        log = run.folder / "logs/referee.log" if role == "referee" else case.log
        return Peer(role, start, cwd=kernel.cwd, env=kernel.env, log=log)

    def _greet(self, case: Case, peer: Peer) -> None:
        run = self._run
        try:
            ready = peer.receive(messages.Ready, _START_SECONDS)
        except PeerError as error:
            if error.blame == "machine":
                raise MachineError(str(error)) from None
            raise MachineError(f"torch could not start ({error}); run `kernscope doctor`") from None
        if peer is self._referee:
            self._device = run.device = ready.device
            run.versions.update(ready.versions)
            unused = (
                devices.choose_device("auto") if run.settings.device == "auto" else ready.device
            )
            if ready.device.kind == "cpu" and unused.kind != "cpu":
                run.warn(
                    f"torch {ready.versions['torch']} cannot use this machine's "
                    f"{VENDORS[unused.kind]} device, so the kernels run on the CPU"
                )
        elif (ready.device.kind, ready.device.uuid) != (self._device.kind, self._device.uuid):
            raise UsageError(
                f"{case.kernel.spec.place}: its env puts {case.id} on another device than the "
                "baseline; give every kernel the same one"
            )
