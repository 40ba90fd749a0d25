"""The tools, on the SDK's server."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from kernscope.mcp import catalog, http, schemas
from kernscope.mcp.jobs import Job, Jobs
from kernscope.mcp.messages import Done, Failed
from kernscope.model.errors import UsageError
from kernscope.model.version import VERSION

Transport = Callable[[Server[Any]], Awaitable[None]]

# Clients give up on a call that is silent for long.
_QUIET_SECONDS, _TICK_SECONDS = 10.0, 0.2
_INSTRUCTIONS = """\
kernscope says where a GPU program's time goes, why a kernel is slow, and whether a new kernel is \
right and really faster. The loop: report a trace, extract its costliest operator, edit \
candidate.py in that folder, compare the folder, profile_metrics if it is still slow, and diff the \
traces from before and after. A kernel is better only if its verdict is correct and its outcome is \
faster: a tie is no gain. Read `summary` and `warnings` first. Null means not measured. `cut` says \
what was left out, and the file `full_result` has it. Relative paths start from the server's \
folder. Commands are split by shell rules, but no shell runs them. A remedy may name a flag of the \
command line: --some-flag is the argument some_flag, -o is output_dir and -k is kernel_config."""


def serve(transport: Transport, *, verbose: bool = False) -> bool:
    """False if a signal ended it, and not its client. Either way, no job is left."""
    # Not asyncio.run, which would wait for a transport that a signal has left blocked.
    return asyncio.new_event_loop().run_until_complete(_serve(transport, Jobs(verbose)))


async def over_stdio(server: Server[Any]) -> None:
    try:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
    except Exception as error:  # a group, which Python 3.10 cannot name
        if not all(isinstance(each, BrokenPipeError) for each in getattr(error, "exceptions", [0])):
            raise


async def _serve(transport: Transport, jobs: Jobs) -> bool:
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    serving = asyncio.ensure_future(transport(_server(jobs)))
    waiting = asyncio.ensure_future(signalled.wait())
    try:
        await asyncio.wait([serving, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
        await jobs.close()
    if signalled.is_set():
        return False
    serving.result()
    await asyncio.wait([waiting])
    return True


def _server(jobs: Jobs) -> Server[Any]:
    listed = [_described(name, tool) for name, tool in catalog.TOOLS.items()]

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        given = call.arguments or {}
        try:
            arguments = schemas.checked(given, catalog.named(call.name).arguments)
        except UsageError as error:
            return _result(Failed.of(error))
        job = jobs.start(call.name, given, measures=arguments.measures)
        try:
            return _result(await _follow(job, context))
        finally:
            job.cancel()

    return Server(
        "kernscope",
        version=VERSION,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _described(name: str, tool: catalog.Tool) -> types.Tool:
    return types.Tool(
        name=name,
        description=schemas.description_of(tool.arguments),
        input_schema=schemas.of_arguments(tool.arguments),
        output_schema=schemas.of_answer(tool.answer),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.effect == "reads",
            destructive_hint=tool.effect == "runs",
            open_world_hint=tool.effect == "runs",
        ),
    )


async def _follow(job: Job, context: ServerRequestContext[Any]) -> Done | Failed:
    """Progress must only rise, and a job's steps are not known ahead, so it counts the messages."""
    count, said, when = 0, "", time.monotonic()
    while not (await asyncio.wait([job.outcome], timeout=_TICK_SECONDS))[0]:
        if http.has_hung_up(context.request):
            job.cancel()
        elif job.doing != said or time.monotonic() - when > _QUIET_SECONDS:
            count, said, when = count + 1, job.doing, time.monotonic()
            await context.session.report_progress(count, None, said)
    return job.outcome.result()


def _result(outcome: Done | Failed) -> types.CallToolResult:
    if isinstance(outcome, Failed):
        words = types.TextContent(type="text", text=outcome.message)
        return types.CallToolResult(content=[words], is_error=True)
    words = types.TextContent(type="text", text=msgspec.json.encode(outcome.answer).decode())
    return types.CallToolResult(content=[words], structured_content=outcome.answer)
