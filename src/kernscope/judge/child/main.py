"""The loop of a referee or worker process: read a request, do it, reply."""

import faulthandler
import importlib
import os
import socket
import sys
import traceback
from collections.abc import Callable, Iterator

import msgspec

from kernscope.judge import messages
from kernscope.judge.child import forking
from kernscope.judge.child.faults import failure
from kernscope.judge.messages import HEADER, Message, Ready, Request, Start, Tick
from kernscope.process import children, extras


def main(*descriptors: str) -> None:
    _become(*map(int, descriptors))


def _become(line: int, exchange: int | None = None) -> None:
    # Between turns this process is stopped, and could not notice that the judge was killed.
    children.die_with_parent()
    faulthandler.enable()
    del sys.argv[1:]
    if exchange is None:
        forking.serve(line, _become)
    else:
        os.set_inheritable(line, False)
        os.set_inheritable(exchange, False)
        _serve(socket.socket(fileno=line), exchange)


def _serve(link: socket.socket, exchange: int) -> None:
    handle: Callable[[Message], Message] | None = None
    for request in _requests(link):
        reply: Message
        if isinstance(request, messages.Count):
            importlib.import_module("kernscope.judge.child.counted").injected(request)
        try:
            if isinstance(request, Start):
                handle, reply = _start(request, exchange, lambda: messages.send(link, Tick()))
            else:
                assert handle is not None
                reply = handle(request)
        except BaseException as error:  # the kernel may raise anything, SystemExit included
            traceback.print_exc()
            reply = failure(error)
        messages.send(link, reply)


def _requests(link: socket.socket) -> Iterator[Message]:
    decoder = msgspec.msgpack.Decoder(Request)
    stream = link.makefile("rb")
    while header := stream.read(HEADER.size):
        yield decoder.decode(stream.read(HEADER.unpack(header)[0]))


def _start(
    start: Start, exchange: int, tick: Callable[[], None]
) -> tuple[Callable[[Message], Message], Ready]:
    extras.require("torch", "judging Python kernels")
    from kernscope.judge.child.referee import Referee
    from kernscope.judge.child.worker import Worker

    # A kernel that is rewritten within a second, at the same size, would hit its old bytecode.
    sys.dont_write_bytecode = True
    server = Referee(start, exchange) if start.role == "referee" else Worker(start, exchange, tick)
    ready = Ready(server.runtime.describe(), server.runtime.versions())
    sys.path[:0] = [entry for entry in start.import_path if entry not in sys.path]
    return server.handle, ready
