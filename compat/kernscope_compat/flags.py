"""Reading an old command's flags. Each is forwarded, or named as having no effect, or refused."""

import argparse
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from kernscope_compat.forwarding import version


class Parser(argparse.ArgumentParser):
    """The flags of the old command `prog`, whose work `kernscope COUNTERPART` does."""

    def __init__(self, prog: str, counterpart: str, usage: str, *short_version: str) -> None:
        self._counterpart = f"kernscope {counterpart}"
        self._refused: dict[str, str] = {}
        what = f"{prog} here is kernscope {version()}"
        super().__init__(
            prog,
            f"%(prog)s {usage}",
            f"{what}: it forwards to `{self._counterpart}`.",
            f"`{self._counterpart} --help` has more flags.",
            allow_abbrev=False,
        )
        self.add_argument(*short_version, "--version", action="version", version=what)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")

    def note(self, message: str) -> None:
        print(f"{self.prog}: {message}", file=sys.stderr)

    def idle(self, flags: str, why: str, **options: Any) -> None:
        """Take flags that only narrow or restyle what we give, and say that they do nothing."""
        note = self.note

        class Idle(argparse.Action):
            def __call__(self, _: Any, __: Any, ___: Any, flag: str | None = None) -> None:
                note(f"{flag} has no effect: {why}")

        self.add_argument(*flags.split(), action=Idle, help=f"no effect: {why}", **options)

    def refuse(self, remedies: Mapping[str, str]) -> None:
        """Name flags without which the result would not be what was asked for."""
        for flags, remedy in remedies.items():
            self._refused |= dict.fromkeys(flags.split(), remedy)

    def lacks(self, what: str, remedy: str) -> NoReturn:
        self.error(f"this is kernscope, which has no {what}; {remedy}")

    def flags(self, words: list[str]) -> argparse.Namespace:
        for flag in (word.partition("=")[0] for word in words):
            if flag in self._refused:
                self.lacks(flag, self._refused[flag])
        given, extra = self.parse_known_args(words)
        if extra and extra[0].startswith("-"):
            self.lacks(extra[0], f"see `{self.prog} --help` and `{self._counterpart} --help`")
        if extra:
            self.error(f"cannot place '{extra[0]}'; write `{self.format_usage()[7:].strip()}`")
        return given

    def flags_and_program(self, words: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """The program follows --, or is all of the words if no flag comes first."""
        own, program = split(words) if words and words[0].startswith("-") else ([], words)
        given = self.flags(own)
        if not program:
            self.error(f"no program is given; write `{self.format_usage()[7:].strip()}`")
        return given, program


def split(words: list[str]) -> tuple[list[str], list[str]]:
    """What comes before the first --, and what comes after it."""
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end + 1 :]


def spelt(given: argparse.Namespace, names: str) -> list[str]:
    """Those of these flags that were given, under their long names, which are kernscope's too."""
    words = []
    for name in names.split():
        value, flag = getattr(given, name), f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [f"{flag}={one}" for one in (value if isinstance(value, list) else [value])]
    return words
