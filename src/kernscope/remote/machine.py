"""Workers on this machine: processes or containers, which take turns at its devices."""

import collections
import contextlib
import os
import select
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from kernscope.hardware import devices
from kernscope.model.device import Device, parse_device
from kernscope.model.environment import Environment
from kernscope.model.errors import MachineError
from kernscope.process import children
from kernscope.remote import messages
from kernscope.remote.container import Image, Launch
from kernscope.remote.crew import Crew, Ending, LostError
from kernscope.remote.luggage import Luggage
from kernscope.remote.messages import Request

_TICK_SECONDS, _EXIT_SECONDS = 0.5, 10


class Machine(Crew):
    def __init__(self, environment: Environment, device: str, tasks: int, luggage: Luggage) -> None:
        """`luggage` is that of all the tasks, with the folder that has their workspaces."""
        super().__init__()
        self.size = min(environment.workers or 1, tasks)
        self._gpus = _usable(device, environment.gpus)[: self.size]
        self.is_crowded = self.size > max(len(self._gpus), 1)
        self._narrows = len(self._gpus) > 1 or bool(environment.gpus)
        self._turns = self.enter_context(tempfile.TemporaryDirectory(prefix="kernscope-turns-"))
        self._place, self._image = environment.place, None
        if environment.name == "container":
            locks = Luggage.of([Path(self._turns)])
            self._image = Image(environment, luggage | locks, self._gpus[0] if self._gpus else None)
        self._agents: dict[int, _Agent] = {}
        self._busy: dict[_Agent, int] = {}
        self.callback(self._dismiss)

    def start(self, number: int, request: Request, luggage: Luggage) -> None:
        seat = next(s for s in range(self.size) if self._agents.get(s) not in self._busy)
        gpu = self._gpus[seat % len(self._gpus)] if self._gpus else None
        narrowed = gpu if (self._narrows or self._image) and not devices.is_partitioned() else None
        if seat not in self._agents:
            env = devices.narrowing([narrowed]) if narrowed else {}
            local = Launch(children.python("remote.agent"), env)
            self._agents[seat] = _Agent(self._image.launch(gpu) if self._image else local)
        self._busy[self._agents[seat]] = number
        self._agents[seat].ask(
            structs.replace(
                request,
                turns=self._turns,
                accelerator=f"{gpu.kind}{gpu.index}" if gpu else None,
                gpu=_number_of(narrowed) if narrowed else None,
                place=self._place,
            )
        )

    def wait(self) -> list[Ending]:
        endings: list[Ending] = []
        for agent in select.select(list(self._busy), [], [], _TICK_SECONDS)[0]:
            replies = agent.read()
            if replies is None:
                self._agents = {s: other for s, other in self._agents.items() if other is not agent}
                endings.append((self._busy.pop(agent), LostError(f"its worker {agent.end()}")))
            elif answer := self.heard(replies):
                endings.append((self._busy.pop(agent), answer))
        return endings

    def interrupt(self) -> None:
        for agent in self._agents.values():
            agent.hang_up()

    def _dismiss(self) -> None:
        self.interrupt()
        with contextlib.ExitStack() as ending:
            for agent in self._agents.values():
                ending.callback(agent.end)


class _Agent:
    def __init__(self, launch: Launch) -> None:
        self._cleanup = launch.cleanup
        self._replies = messages.Replies()
        self._errors = children.output_file(None)
        (their_input, ours), (self._output, their_output) = os.pipe(), os.pipe()
        self._input = os.fdopen(ours, "wb")
        with os.fdopen(their_output, "wb") as output, os.fdopen(their_input, "rb") as source:
            self._child = children.Child(
                launch.argv,
                stdin=source.fileno(),
                output=output,
                errors=self._errors,
                env={**os.environ, **launch.env},
            )

    def fileno(self) -> int:
        return self._output

    def ask(self, request: Request) -> None:
        with contextlib.suppress(BrokenPipeError):  # its end is noticed when it is read
            self._input.write(messages.framed(request))
            self._input.flush()

    def read(self) -> list[messages.Reply] | None:
        """None if it is gone, or says what no agent would."""
        piece = os.read(self._output, 1 << 20)
        try:
            return self._replies.add(piece) if piece else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def hang_up(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def end(self) -> str:
        """How it ended. It is given time to end its own children first."""
        self.hang_up()
        os.close(self._output)
        try:
            children.await_exit(self._child.has_exited, _EXIT_SECONDS)
        finally:
            status = self._child.end()
            for command in self._cleanup if status else ():
                children.run(command, timeout=_EXIT_SECONDS)
        with self._errors:
            said = children.telling_line(children.tail(self._errors))
        return children.describe_exit(status, 0) + (f" ({said})" if said else "")


def _usable(device: str, allowed: Sequence[int]) -> list[Device]:
    """The accelerators that jobs may be given. They are of one model, so that times compare."""
    first = devices.choose_device(device)
    if first.kind == "cpu":
        return []
    if parse_device(device)[1] is not None or devices.is_partitioned():
        return [first]
    seen = _seen(first)
    if beyond := [number for number in allowed if number >= len(seen)]:
        raise MachineError(
            f"scheduler.gpu_devices: there is no GPU {beyond[0]}, as {len(seen)} can be seen here"
        )
    chosen = [seen[number] for number in allowed] or seen
    ((model, _),) = collections.Counter(gpu.name for gpu in chosen).most_common(1)
    return [gpu for gpu in chosen if gpu.name == model]


def _seen(like: Device) -> list[Device]:
    return [gpu for gpu in devices.visible(devices.accelerators()) if gpu.kind == like.kind]


def _number_of(gpu: Device) -> int:
    """As `--device` counts."""
    return [each.index for each in _seen(gpu)].index(gpu.index)
