"""`mcp`."""

import os
import signal
import sys
from argparse import Namespace

from kernscope.cli import mcp_flags
from kernscope.cli.calling import warn
from kernscope.model.errors import UsageError
from kernscope.process import extras

_OF_A_CALL = ("config", "environment", "workers", "docker_image", "ray_address")


def run(arguments: Namespace) -> int:
    host, port, path = arguments.host, arguments.port, arguments.path
    if arguments.transport == "stdio" and (host, port, path) != (None, None, None):
        raise UsageError("--host, --port and --path are for HTTP; add --transport http")
    extras.require("mcp", "the MCP server")
    warn(
        f"--{name.replace('_', '-')} has no effect here; a tool takes it as the argument {name}"
        for name in _OF_A_CALL
        if getattr(arguments, name, None) is not None
    )
    from kernscope.mcp import http, server

    transport: server.Transport = server.over_stdio
    if arguments.transport == "http":
        transport = endpoint = http.Endpoint(
            mcp_flags.HOST if host is None else host,
            mcp_flags.PORT if port is None else port,
            mcp_flags.PATH if path is None else path,
        )
        print(f"Serving at {endpoint.url} until Ctrl-C", flush=True)
    if not server.serve(transport, verbose=arguments.verbose):
        # Every job has ended, but an ordinary exit would wait for the thread that reads stdin.
        sys.stderr.flush()
        os._exit(128 + signal.SIGINT)
    return 0
