"""`metrix` and `metrix-mcp`."""

from kernscope_compat.flags import Parser, spelt, split
from kernscope_compat.forwarding import command, forward

_USAGE = """[profile] [flags] "PROGRAM ARGS\""""
_OTHERS = "`metrix list` and `metrix info` are `kernscope list` and `kernscope info`."


@command("metrix")
def main(words: list[str]) -> int:
    if words[:1] in (["list"], ["info"]):
        return forward(words)
    parser = _parser()
    own, program = split(words[1:] if words[:1] == ["profile"] else words or ["--help"])
    given = parser.flags(own)
    if bool(given.target) == bool(program):
        parser.error(f"give one program, quoted with its arguments: `metrix {_USAGE}`")
    same = "profile metrics time_only kernel num_replays aggregate top output timeout log quiet"
    return forward(["profile", *spelt(given, same), "--", *(program or [given.target])])


@command("metrix-mcp")
def mcp(words: list[str]) -> int:
    parser = Parser("metrix-mcp", "mcp", "[flags]")
    add = parser.add_argument
    add("--transport", choices=("stdio", "http"), help="default: stdio")
    add("--host", help="for http, a loopback address (default 127.0.0.1)")
    add("--port", help="for http (default 8000)")
    add("--path", help="for http (default /metrix)")
    given = parser.flags(words)
    if given.transport == "http" and given.path is None:
        given.path = "/metrix"
    return forward(["mcp", *spelt(given, "transport host port path")])


def _parser() -> Parser:
    parser = Parser("metrix", "profile", _USAGE)
    parser.epilog = f"{_OTHERS} {parser.epilog}"
    add = parser.add_argument
    add("target", nargs="?", metavar="PROGRAM", help="with its arguments: quoted, or after --")
    add("-p", "--profile", metavar="NAME", help="a set of metrics; see `metrix list profiles`")
    add("-m", "--metrics", metavar="A,B", help="these metrics (default: all)")
    add("--time-only", action="store_true", help="durations alone")
    add("-k", "--kernel", metavar="REGEX", help="only these kernels")
    add("-n", "--num-replays", type=int, default=10, metavar="N", help="of each pass (default 10)")
    add("--aggregate", action="store_true", help="one result a kernel, and not one a dispatch")
    add("--top", metavar="K", help="only the K of the longest mean duration")
    add("-o", "--output", metavar="FILE", help="also write .json or .csv, or else text")
    add("--timeout", metavar="SECONDS", help="for each run (default: no limit)")
    add("-l", "--log", metavar="LEVEL", help="debug, info, warning (the default) or error")
    add("-q", "--quiet", action="store_true", help="no progress and no notices")
    # To kernscope this flag is --time-only. To Metrix it only hides raw counters.
    parser.idle("--no-counters", "raw counters are shown only if -m names them", nargs=0)
    return parser
