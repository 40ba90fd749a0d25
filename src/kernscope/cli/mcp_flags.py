"""The flags of `mcp`, which are also those of Metrix's server."""

import argparse

HOST, PORT, PATH = "127.0.0.1", 8000, "/mcp"


def mcp(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("transport").add_argument
    add("--transport", choices=("stdio", "http"), default="stdio", help="default: stdio")
    add("--host", help=f"for http, a loopback address (default {HOST})")
    add("--port", type=int, help=f"for http; 0 is any free one (default {PORT})")
    add("--path", help=f"for http, the endpoint (default {PATH})")
