"""The flags that say where a command's work runs."""

import argparse
from typing import Any

_JUDGING = (None, "compare", "analyze")
_CLUSTERED = (*_JUDGING, "report", "benchmark")


def placement(parser: argparse.ArgumentParser, command: str | None, unset: dict[str, Any]) -> None:
    """Every command takes them, since Magpie's come before the command. Few have a use for them."""
    add = parser.add_argument_group("where it runs").add_argument

    def shown(text: str, commands: tuple[str | None, ...]) -> dict[str, Any]:
        return {"help": text if command in commands else argparse.SUPPRESS, **unset}

    places = "local or ray" if command == "report" else "local, container or ray"
    add("-e", "--environment", metavar="NAME", **shown(f"{places} (default local)", _CLUSTERED))
    at_once = "jobs at once, of which one is timed on a device (default 1, or all that Ray fits)"
    add("-w", "--workers", type=int, metavar="N", **shown(at_once, _JUDGING))
    if command != "benchmark":
        add("--docker-image", metavar="IMAGE", **shown("the image of the container", _JUDGING))
    address = "HOST:PORT or ray://HOST:PORT (default: the cluster that this machine is in)"
    add("--ray-address", metavar="ADDRESS", **shown(address, _CLUSTERED))
