"""rocprof-sys's placeholders in the names of outputs, such as `%tag%` and `%env{USER}%`."""

import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.formats.tracing.settings_table import BY_NAME, name_in, values_of
from kernscope.formats.tracing.settings_values import spelt
from kernscope.model.errors import suggest
from kernscope.model.trace_settings import TraceSettings

_OF_COMMAND = ("tag", "argv", "argt", "args")
_OF_LAUNCH = ("job", "size")
_OF_RANK = ("rank", "nid", "pid", "ppid", "pgid", "psid", "psize", "hostname", "launch_time")
_SHORT = {"m": "argt_hash", "p": "pid", "j": "job", "r": "rank", "s": "size"}
_ARGUMENT = rf"({'|'.join(_OF_COMMAND)}|arg[0-9]+)(_hash)?"
_PLACEHOLDER = re.compile(
    r"(?:(?P<percent>%)|\$)(?P<table>env|ENV|cfg|CFG)\{(?P<key>\w+)\}(?(percent)%)"
    rf"|%(?P<name>{'|'.join((_ARGUMENT, *_OF_LAUNCH, *_OF_RANK))})%"
    # What follows a short one, as in %p_of_%s, is no misspelling.
    r"|(?P<unknown>%(?![mpjrs][^a-z])[A-Za-z]\w+(?:%|\{\w*\}?))"
    r"|%(?P<short>[mpjrs])"
)


def expand(
    text: str,
    command: Sequence[str],
    rank: int | None,
    size: int,
    settings: TraceSettings,
    start_ns: int,
    environ: Mapping[str, str] = os.environ,
) -> str:
    """`rank` is None without MPI, and `start_ns` counts since 1970. The ids are this process's."""
    known = _of_command(command) | {
        "job": environ.get("SLURM_JOB_ID", "0"),
        "size": size,
        "launch_time": time.strftime(settings.time_format, time.localtime(start_ns // 10**9)),
        "rank": rank or 0,
        "nid": os.getpid() if rank is None else rank,
        "pid": os.getpid(),
        "ppid": os.getppid(),
        "pgid": os.getpgid(0),
        "psid": os.getsid(0),
        "psize": _siblings(),
        "hostname": os.uname().nodename,
    }

    def value(match: re.Match[str]) -> str:
        if match["table"] in ("env", "ENV"):
            return environ.get(match["key"], "")
        if match["table"] and (row := BY_NAME.get(name_in(match["key"]))):
            return spelt(values_of(settings)[row.name]).replace(",", "-")
        name = _name(match)
        return str(known.get(name, "")) if name else match[0]

    return _PLACEHOLDER.sub(value, text)


def differing(text: str) -> list[str]:
    """The placeholders that differ between the ranks of a launch. A variable's may, too."""
    return [match[0] for match in _PLACEHOLDER.finditer(text) if _name(match) in _OF_RANK]


def check(text: str) -> None:
    """Raises a ValueError with the remedy for a misspelt placeholder."""
    for match in _PLACEHOLDER.finditer(text):
        if match["unknown"]:
            known = [f"%{name}%" for name in (*_OF_COMMAND, *_OF_LAUNCH, *_OF_RANK, "env{NAME}")]
            raise ValueError(f"{match[0]} is no placeholder; {suggest(match[0], known)}")
        if match["table"] in ("cfg", "CFG") and name_in(match["key"]) not in BY_NAME:
            raise ValueError(f"{match['key']} is no setting; `kernscope list settings` has them")


def _name(match: re.Match[str]) -> str | None:
    return match["name"] or _SHORT.get(match["short"])


def _of_command(command: Sequence[str]) -> dict[str, object]:
    words = [word.strip().replace("/", "_").lstrip(".").lstrip("_") for word in command]
    tag, arguments = Path(command[0]).name, "_".join(words[1:])
    plain = {"tag": tag, "argv": "_".join(words), "argt": tag + arguments, "args": arguments}
    plain |= {f"arg{at}": word for at, word in enumerate(words)}
    hashes = {
        f"{name}_hash": hashlib.md5(os.fsencode(text), usedforsecurity=False).hexdigest()
        for name, text in plain.items()
    }
    return {**plain, **hashes}


def _siblings() -> int:
    parent = os.getppid()
    try:
        return len(Path(f"/proc/{parent}/task/{parent}/children").read_text().split())
    except OSError:
        return 1
