"""Each call runs in a process of its own, and those that measure run one at a time."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from kernscope.formats import documents
from kernscope.mcp.messages import Doing, Done, Failed, Message, Request
from kernscope.process import children, secrecy

# An interrupted benchmark has to stop its server, and perhaps remove a container.
_GRACE_SECONDS = 60.0
_POLL_SECONDS = 0.1
_READERS = 4
_CANCELLED = Failed("the call was cancelled")
_DECODER = msgspec.json.Decoder(Message)


class Job:
    """Its `outcome` comes only when its process is gone, and it keeps its turn until then."""

    def __init__(self, request: Request, turn: asyncio.Semaphore, waiting: str, verbose: bool):
        self.doing = "starting"
        self._request, self._verbose = request, verbose
        self._deadline: float | None = None
        self._lifeline: IO[bytes] | None = None
        self.outcome = asyncio.ensure_future(self._in_turn(turn, waiting))

    def cancel(self) -> None:
        self._deadline = self._deadline or time.monotonic() + _GRACE_SECONDS
        if self._lifeline:
            self._lifeline.close()

    async def _in_turn(self, turn: asyncio.Semaphore, waiting: str) -> Done | Failed:
        self.doing = waiting
        async with turn:
            if self._deadline:
                return _CANCELLED
            self.doing = "starting"
            try:
                with contextlib.ExitStack() as stack:
                    return await self._run(stack)
            except OSError as error:
                return Failed.of(error)

    async def _run(self, stack: contextlib.ExitStack) -> Done | Failed:
        request, replies = (stack.enter_context(children.output_file(None)) for _ in range(2))
        output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - it can be large
        request.write(documents.compact(self._request))
        request.seek(0)
        theirs, ours = os.pipe()
        self._lifeline = stack.enter_context(os.fdopen(ours, "wb"))
        shared = (request.fileno(), replies.fileno(), theirs)
        try:
            argv = children.python("mcp.job", *shared, int(self._verbose))
            child = children.Child(argv, output=output, pass_fds=shared)
        finally:
            os.close(theirs)
        reader, outcome, ended = _Reader(replies), None, False
        try:
            while not ended:
                await asyncio.sleep(_POLL_SECONDS)
                overdue = self._deadline is not None and time.monotonic() > self._deadline
                ended = child.has_exited() or overdue
                for message in reader.news():
                    if isinstance(message, Doing):
                        self.doing = message.words
                    else:
                        outcome = message
        finally:
            status = child.end()
        said = secrecy.Secrets(os.environ).hide(children.tail(output))
        if status or self._verbose:
            print(said, end="", file=sys.stderr, flush=True)
        if self._deadline:
            return _CANCELLED
        how = f"{self._request.tool} {children.describe_exit(status, 0)}"
        return outcome or Failed(": ".join(filter(None, [how, children.telling_line(said)])))


class Jobs:
    def __init__(self, verbose: bool) -> None:
        self._verbose, self._closed = verbose, False
        self._unfinished: set[Job] = set()
        self._device, self._readers = asyncio.Semaphore(1), asyncio.Semaphore(_READERS)

    def start(self, tool: str, arguments: dict[str, Any], *, measures: bool) -> Job:
        turn, waiting = self._readers, f"waiting: {_READERS} other calls are running"
        if measures:
            turn, waiting = self._device, "waiting for the device: another call is measuring"
        job = Job(Request(tool, arguments), turn, waiting, self._verbose)
        self._unfinished.add(job)
        job.outcome.add_done_callback(lambda _: self._unfinished.discard(job))
        if self._closed:
            job.cancel()
        return job

    async def close(self) -> None:
        """Interrupt them all, and wait until they are gone."""
        self._closed = True
        for job in self._unfinished:
            job.cancel()
        if self._unfinished:
            await asyncio.wait([job.outcome for job in self._unfinished])


class _Reader:
    """The whole lines that a job has added to a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor, self._offset = file.fileno(), 0

    def news(self) -> Iterator[Message]:
        size = os.fstat(self._descriptor).st_size - self._offset
        *lines, _ = os.pread(self._descriptor, size, self._offset).split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            yield _DECODER.decode(line)
