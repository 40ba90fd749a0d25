"""Which variables are secret, and keeping their values out of what is shown and saved."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

HIDDEN = "(hidden)"
_NAME = re.compile(
    r"TOKEN(?!S|IZ)|SECRET|(?<!BY)PASS|KEY(?!BOARD)|CREDENTIAL|AUTH(?!OR_)|COOKIE", re.IGNORECASE
)
_SETTING = re.compile(
    r"_(?:HOST|PORT|ENDPOINT|MODE|TYPE|METHOD|FILE|PATH|DIR|SOCK)$", re.IGNORECASE
)
# Shorter values, such as 1 or true, are settings, and would match half of any log.
_SHORTEST = 8
# A flag such as --api-key or --token, and not such as --eos-token.
_FLAG_NAME = (
    r"(?<![\w-])(?:-hft|--(?:token|(?:\w+-)*(?:(?:api|auth|access|bearer|hf|hub|secret)[-_]?"
    r"(?:key|token)s?|password|secret)))"
)
_FLAG = rf"{_FLAG_NAME}(?:=| +(?!-))\S+"
# That with its value, a Hugging Face token, which may come from a file, and a password in a URL.
_SHAPES = (_FLAG, r"\bhf_[A-Za-z0-9]{30,}", r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)")


def is_secret(name: str) -> bool:
    return bool(_NAME.search(name)) and not _SETTING.search(name)


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.access(value, os.F_OK)


class Secrets:
    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._names = {
            value.strip(): name
            for env in environments
            for name, value in env.items()
            if is_secret(name) and len(value.strip()) >= _SHORTEST and not _is_path(value)
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self.pattern = re.compile("|".join([*map(re.escape, longest_first), *_SHAPES]))

    def hide(self, text: str) -> str:
        return self.pattern.sub(HIDDEN, text)

    def first_in(self, text: str) -> str | None:
        """A name for the first secret in `text`, which gives nothing away."""
        if not (found := self.pattern.search(text)):
            return None
        flag = re.split("[= ]", found[0])[0] if re.match(_FLAG, found[0]) else None
        name = self._names.get(found[0], flag)
        return f"the value of {name}" if name else "a token or password"

    def shown(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: HIDDEN if is_secret(name) else self.hide(v) for name, v in env.items()}


def shown_words(argv: Sequence[str], *environments: Mapping[str, str]) -> tuple[str, ...]:
    """A command as it may be saved. It may set variables itself, as in `env HF_TOKEN=x app`."""
    own = (match for word in argv if (match := re.match(r"([A-Z\d_]+)=(.*)", word)))
    secrets = Secrets(os.environ, *environments, *({match[1]: match[2]} for match in own))

    def shown(before: str, word: str) -> str:
        is_value = re.fullmatch(_FLAG_NAME, before) and not word.startswith("-")
        return HIDDEN if is_value or re.match(f"{_FLAG_NAME}=", word) else secrets.hide(word)

    return tuple(map(shown, ("", *argv), argv))


def shown_line(argv: Sequence[str], *environments: Mapping[str, str]) -> str:
    words = shown_words(argv, *environments)
    return " ".join(word if word == HIDDEN else shlex.quote(word) for word in words)
