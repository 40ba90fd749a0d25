"""`magpie`. kernscope's command line has its flags already, with their meanings."""

import itertools

from kernscope_compat.flags import Parser
from kernscope_compat.forwarding import command, forward, version

_NO_REPLAY = "it replays no recorded requests, so set the load as in `kernscope benchmark --help`"
_ONE_CAPTURE = "`kernscope benchmark --torch-profiler` records one capture, after the load"
_REFUSED = {
    **dict.fromkeys(("--agentx", "--agentx-mode"), _NO_REPLAY),
    **{
        f"--torch-profiler-{name}": _ONE_CAPTURE
        for name in ("steps", "count", "interval", "start-seconds", "detailed-annotations")
    },
}


@command("magpie")
def main(words: list[str]) -> int:
    for flag in (word.partition("=")[0] for word in words):
        if flag in _REFUSED:
            Parser("magpie", "benchmark", "").lacks(flag, _REFUSED[flag])
    if words in ([], ["-h"], ["--help"]):
        print(f"magpie here is kernscope {version()}: it takes the same words as `kernscope`.\n")
    pairs = list(itertools.pairwise(words))
    if (early := ("benchmark", "gap-analysis")) in pairs:
        del words[pairs.index(early) + 1]
        if not any(word.startswith(("--trace-dir", "-h", "--help")) for word in words):
            Parser("magpie", "benchmark", "").error("gap-analysis needs --trace-dir DIR")
    return forward(words)


@command("Magpie.mcp")
def mcp(words: list[str]) -> int:
    return forward(words if words == ["--version"] else ["mcp", *words])
