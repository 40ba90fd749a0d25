"""The real MCP server, behind the SDK's client, for tests that are not asynchronous."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from support import COMMAND

from kernscope.hardware.devices import VISIBILITY
from kernscope.mcp.compact import LARGEST_BYTES

SECONDS = 300


class Agent:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def start(self, tool, /, **arguments):
        """A future, whose `progress` fills as the call goes on. Cancelling it cancels the call."""
        progress = []

        async def note(done, total, message):
            progress.append((done, message))

        async def call():
            return await self._client.call_tool(tool, arguments, progress_callback=note)

        future = self._portal.start_task_soon(call)
        future.progress = progress
        return future

    def call(self, tool, /, **arguments):
        return answer_of(self.start(tool, **arguments))

    def refusal(self, tool, /, **arguments):
        result = self.start(tool, **arguments).result(SECONDS)
        assert result.is_error, result.structured_content
        (block,) = result.content
        assert "\n" not in block.text
        assert "internal error" not in block.text
        return block.text


def answer_of(future):
    """The client has held it to the tool's schema."""
    result = future.result(SECONDS)
    (block,) = result.content
    assert not result.is_error, block.text
    answer = result.structured_content
    assert json.loads(block.text) == answer
    assert len(block.text.encode()) <= LARGEST_BYTES
    if path := answer.get("full_result"):
        assert Path(path).is_absolute() and Path(path).exists()
    return answer


def environment(more):
    return {**os.environ, **dict.fromkeys(VISIBILITY.values(), ""), **(more or {})}


@contextlib.contextmanager
def connected(server, mode="auto"):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, mode=mode)) as client,
    ):
        yield Agent(portal, client)


def over_stdio(folder, env=None, mode="auto"):
    server = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp"], cwd=folder, env=environment(env)
    )
    return connected(stdio_client(server, sys.__stderr__), mode)


@contextlib.contextmanager
def started(folder, *flags):
    with subprocess.Popen(
        [*COMMAND, "mcp", *flags],
        cwd=folder,
        env=environment(None),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def over_http(folder):
    """The process, with its `url`."""
    with started(folder, "--transport", "http", "--port", "0") as process:
        process.url = process.stdout.readline().split()[2]
        yield process
