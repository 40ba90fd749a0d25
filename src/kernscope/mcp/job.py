"""The process that does one call. Its standard streams are not the server's."""

import fcntl
import importlib
import logging
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable

import msgspec
from msgspec import structs

from kernscope.formats import documents
from kernscope.mcp import catalog, compact, schemas
from kernscope.mcp.answers import Answer
from kernscope.mcp.messages import Doing, Done, Failed, Message, Request
from kernscope.model.errors import KernscopeError
from kernscope.model.settings import TOP_K

_LONGEST_STEP = 200


def main(request: str, replies: str, lifeline: str, verbose: str) -> None:
    for descriptor in (request, replies, lifeline):
        os.set_inheritable(int(descriptor), False)
    fcntl.fcntl(int(replies), fcntl.F_SETFL, os.O_APPEND)  # forked workers log too

    def send(message: Message) -> None:
        os.write(int(replies), documents.compact(message) + b"\n")

    handler, logger = _Handler(send), logging.getLogger("kernscope")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    if int(verbose):
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.DEBUG)
    try:
        _interrupt_when_closed(int(lifeline))
        with os.fdopen(int(request), "rb") as file:
            asked = msgspec.json.decode(file.read(), type=Request)
        send(Done(msgspec.to_builtins(_answer(asked, handler.warnings))))
    except KeyboardInterrupt:
        send(Failed("the job was interrupted; what it had finished is on disk"))
    except Exception as error:
        send(Failed.of(error))
        if not isinstance(error, KernscopeError | OSError):
            traceback.print_exc()
            sys.exit(1)


def _interrupt_when_closed(lifeline: int) -> None:
    """Have Linux send this group a Ctrl-C when the server closes the pipe, or dies."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGINT)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    closing = select.poll()
    closing.register(lifeline)
    if closing.poll(0):
        raise KeyboardInterrupt


def _answer(asked: Request, logged: list[str]) -> Answer:
    tool = catalog.named(asked.tool)
    arguments = schemas.checked(asked.arguments, tool.arguments)
    module = importlib.import_module(f"kernscope.mcp.tools.{tool.module}")
    answer: Answer = getattr(module, asked.tool)(arguments)
    # Those that were only logged would otherwise reach nobody.
    others = (line for line in logged if not any(line in known for known in answer.warnings))
    answer = structs.replace(answer, warnings=list(dict.fromkeys([*answer.warnings, *others])))
    return compact.fitted(answer, getattr(arguments, "top_k", None) or tool.rows or TOP_K)


class _Handler(logging.Handler):
    def __init__(self, send: Callable[[Message], None]) -> None:
        super().__init__(logging.INFO)
        self._send = send
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        words = record.getMessage()
        if record.levelno >= logging.WARNING:
            self.warnings.append(words)
        else:
            share = f" ({record.fraction:.0%})" if hasattr(record, "fraction") else ""
            self._send(Doing(words[:_LONGEST_STEP] + share))
