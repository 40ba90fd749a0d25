"""The processes that judge functions: one referee, and a worker for each kernel.

    judge (this process)   verdicts, statistics, time limits; never imports torch or a kernel
    referee                inputs, the reference's answer, the comparison
    worker, worker, ...    one kernel each, the baseline included

Only one of them runs at a time once the kernels are imported; the others are stopped.
"""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Literal, TypeVar

from msgspec import structs

from kernscope.hardware import devices
from kernscope.judge import messages, nursery
from kernscope.judge.case import Case
from kernscope.judge.messages import Message
from kernscope.judge.nursery import Nursery, Process
from kernscope.judge.peer import Peer, PeerError
from kernscope.judge.run import Run
from kernscope.model.device import VENDORS
from kernscope.model.errors import MachineError, UsageError
from kernscope.process import children

_log = logging.getLogger(__name__)

R = TypeVar("R", bound=Message)


class RefereeError(Exception):
    """The reference crashed, hung or raised, so there is nothing to check against."""


class Panel(contextlib.AbstractContextManager["Panel"]):
    """Its processes outlast one set of shapes, so that a sweep starts them once."""

    def __init__(self, run: Run) -> None:
        if nursery.CHILD_MARK in os.environ:
            raise UsageError(
                "kernscope was called while a kernel's file was being imported; "
                'put the call under `if __name__ == "__main__":`'
            )
        self._run = run
        self._closing = contextlib.ExitStack()
        self._nursery = run.nursery or self._closing.enter_context(Nursery())
        self._referee: Peer | None = None
        self._workers: dict[str, Peer] = {}
        self._ungreeted: set[Peer] = set()
        self._exchange = children.memory_file("kernscope-exchange")
        self._closing.callback(os.close, self._exchange)
        children.forbid_shrinking(self._exchange)

    def __exit__(self, *_: object) -> None:
        peers = [peer for peer in (self._referee, *self._workers.values()) if peer]
        with self._closing:
            for peer in peers:
                peer.kill()
            for peer in peers:
                peer.end()

    def worker(self, case: Case) -> Peer:
        return self._workers[case.log.name]

    def ask_referee(self, request: Message, expected: type[R], timeout: float | None = None) -> R:
        assert self._referee
        try:
            return self._referee.ask(request, expected, timeout or self._run.settings.timeout)
        except PeerError as error:
            self._referee.end()
            if error.blame == "usage":
                raise UsageError(str(error)) from None
            raise RefereeError(str(error)) from None

    def start(self, cases: Sequence[Case]) -> None:
        """Start what is not running, and have the kernels imported side by side.

        The first case is the baseline. This returns once the referee can be given work.
        """
        for case in cases:
            self._nursery.parent(case.kernel.cwd, case.kernel.env)
        _log.info("starting a process for each kernel")
        self._baseline = cases[0]
        self.revive_referee(wait=False)
        for case in cases:
            self.start_worker(case)
        self.revive_referee()

    def revive_referee(self, *, wait: bool = True) -> None:
        if not (self._referee and self._referee.alive):
            self._referee = self._spawn("referee", self._baseline)
        if wait:
            self._greet(self._baseline, self._referee)

    def start_worker(
        self, case: Case, under: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        """`under` is a tool's command to run it under, untimed, with these variables."""
        if case.log.name not in self._workers or not self.worker(case).alive:
            self._workers[case.log.name] = self._spawn("worker", case, under, env)
        assert case.kernel.target and self._baseline.kernel.target
        self.worker(case).send(messages.Import(case.kernel.target, self._baseline.kernel.target))

    def await_imports(self, cases: Sequence[Case], *, strict: bool) -> None:
        """With `strict`, any kernel's bad import ends the run; otherwise only the baseline's."""
        _log.info("importing the kernels")
        for case in cases:
            self._greet(case, self.worker(case))
        for case in cases:
            try:
                done = self.worker(case).receive(messages.Done, self._run.settings.timeout)
            except PeerError as error:
                if error.blame == "usage" and (strict or case is self._baseline):
                    raise UsageError(str(error)) from None
                self.dismiss(case, error)
            else:
                if done.note:
                    self._run.warn(done.note)
                self.worker(case).pause()

    def dismiss(self, case: Case, error: PeerError) -> None:
        """A kernel's own failure is its verdict. Its process is not trusted again."""
        if error.blame == "timing":
            case.fail_timing(str(error))
        else:
            case.reject("incorrect" if error.blame == "cheating" else "error", str(error))
            self.worker(case).end()

    @contextlib.contextmanager
    def dismissing_on_error(self, case: Case) -> Iterator[None]:
        try:
            yield
        except PeerError as error:
            self.dismiss(case, error)

    def _spawn(
        self,
        role: Literal["referee", "worker"],
        case: Case,
        under: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Peer:
        run, kernel = self._run, case.kernel

        def spawn(line: int, output: IO[bytes]) -> Process:
            descriptors = line, self._exchange
            if under:
                whole = {**kernel.env, **(env or {})}
                return nursery.launch(
                    descriptors, cwd=kernel.cwd, env=whole, output=output, under=under
                )
            return self._nursery.parent(kernel.cwd, kernel.env).fork(descriptors, output)

        settings = run.settings
        if role == "worker":  # with the seed, a kernel could make its inputs ahead of time
            settings = structs.replace(settings, seed=0, perf=settings.perf and not under)
        keep_in = run.folder / "performance" / case.log.stem
        start = messages.Start(role, settings, str(run.scratch), str(keep_in), kernel.import_path)
        peer = Peer(
            spawn, start, run.folder / "logs/referee.log" if role == "referee" else case.log
        )
        self._ungreeted.add(peer)
        return peer

    def _greet(self, case: Case, peer: Peer) -> None:
        if peer not in self._ungreeted:
            return
        self._ungreeted.remove(peer)
        run = self._run
        try:
            ready = peer.receive(messages.Ready, nursery.START_SECONDS)
        except PeerError as error:
            if error.blame == "machine":
                raise MachineError(str(error)) from None
            raise MachineError(f"torch could not start ({error}); run `kernscope doctor`") from None
        if peer is self._referee:
            self._device = run.device = ready.device
            run.versions.update(ready.versions)
            if ready.device.kind == "cpu" and run.settings.device == "auto":
                unused = devices.choose_device("auto")
                if unused.kind != "cpu":
                    run.warn(
                        f"torch {ready.versions['torch']} cannot use this machine's "
                        f"{VENDORS[unused.kind]} device, so the kernels run on the CPU"
                    )
        elif (ready.device.kind, ready.device.uuid) != (self._device.kind, self._device.uuid):
            raise UsageError(
                f"{case.kernel.spec.place}: its env puts {case.id} on another device than the "
                "baseline; give every kernel the same one"
            )
