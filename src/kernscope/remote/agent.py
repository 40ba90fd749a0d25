"""The process that does jobs for a caller who is elsewhere, and asks through standard input.

When that closes, the caller has been interrupted or is gone: the job is ended as by Ctrl-C.
"""

import contextlib
import functools
import importlib
import logging
import os
import queue
import shutil
import signal
import socket
import threading
import traceback
import typing
from pathlib import Path

import msgspec
from msgspec import structs

from kernscope.judge.nursery import Nursery
from kernscope.judge.run import Site
from kernscope.model.errors import KernscopeError, MachineError
from kernscope.process import build_cache
from kernscope.process.turns import Turn
from kernscope.remote import messages
from kernscope.remote.messages import Done, Refused, Reply, Request, Said
from kernscope.remote.mirror import Mirror


def main(home: str = "") -> None:
    """With a `home` that has the caller's files, one job is done, and nothing is left if lost."""
    agent = _Agent(Mirror(home) if home else None)
    try:
        with contextlib.suppress(KeyboardInterrupt, BrokenPipeError), Nursery() as nursery:
            agent.serve(nursery)
    finally:
        if home:
            with build_cache.locked(Path(home), wait=False) as is_abandoned:
                if is_abandoned:
                    shutil.rmtree(home, ignore_errors=True)


class _Agent(logging.Handler):
    def __init__(self, mirror: Mirror | None) -> None:
        super().__init__()
        self._mirror = mirror
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._input, self._output = os.dup(0), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._working = True

    def serve(self, nursery: Nursery) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a Ray worker's children inherit its mask
        logger = logging.getLogger("kernscope")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        self._output.write(messages.GREETING)
        threading.Thread(target=self._listen, daemon=True).start()
        while self._working:
            request = msgspec.msgpack.decode(self._requests.get(), type=Request)
            request = self._mirror.arriving(request) if self._mirror else request
            reply = self._answer(request, nursery)
            if self._mirror:
                self._working = False
                if request.workspace:
                    self._mirror.restore_files(request.workspace.folder)
            self._send(reply)

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "fraction"):
            with contextlib.suppress(BrokenPipeError):
                self._send(Said(record.levelno, self.format(record)))

    def _interrupt(self, *_: object) -> None:
        """Only once, so that the job can put its results in order."""
        if self._working:
            self._working = False
            raise KeyboardInterrupt

    def _listen(self) -> None:
        with os.fdopen(self._input, "rb") as source:
            while len(head := source.read(messages.LENGTH.size)) == messages.LENGTH.size:
                self._requests.put(source.read(messages.LENGTH.unpack(head)[0]))
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _send(self, reply: Reply) -> None:
        if self._mirror:
            reply = self._mirror.leaving(reply)
        self._output.write(messages.framed(reply))
        self._output.flush()

    def _answer(self, request: Request, nursery: Nursery) -> Reply:
        if request.place and request.place.environment == "ray":
            here = structs.replace(request.place, node=socket.gethostname())
            request = structs.replace(request, place=here)
        try:
            return Done(messages.plain(_perform(request, nursery)))
        except (MachineError, OSError, ImportError) as error:
            where = f"{request.place}: " if request.place else ""
            return Refused(MachineError.exit_status, f"{where}{error}")
        except KernscopeError as error:
            return Refused(error.exit_status, str(error))
        except Exception as error:
            self._send(Said(logging.DEBUG, traceback.format_exc()))
            return Refused(1, f"internal error: {error!r}; run again with -v for the traceback")


def _perform(request: Request, nursery: Nursery) -> object:
    os.environ.update({**request.defaults, **os.environ})
    for name, value in request.env.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    with contextlib.suppress(OSError):  # a system's own folder is not lent, and may not be here
        os.chdir(request.cwd)
    module, _, name = request.job.partition(":")
    job = getattr(importlib.import_module(module), name)
    call = functools.partial(
        job, msgspec.convert(request.order, typing.get_type_hints(job)["order"])
    )
    if not request.workspace:
        return call()
    turn = None if request.turns is None else Turn(request.turns, request.accelerator)
    with turn or contextlib.nullcontext():
        return call(
            Site(
                workspace=request.workspace,
                nursery=nursery,
                turn=turn,
                gpu=request.gpu,
                place=request.place,
            )
        )
