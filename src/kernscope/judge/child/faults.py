"""An exception in a child as one line: what went wrong, where, and whose fault it is."""

import sys
import traceback
from pathlib import Path

from kernscope.judge.messages import Blame, Failed
from kernscope.judge.sources import is_user_file
from kernscope.model.errors import MachineError, TimingError, UsageError, suggest
from kernscope.process.children import telling_line


class ExchangeError(Exception):
    """The referee's device memory cannot be opened from this process."""


_BLAME: dict[type[BaseException], Blame] = {
    UsageError: "usage",
    MachineError: "machine",
    TimingError: "timing",
    ExchangeError: "exchange",
}


def failure(error: BaseException) -> Failed:
    if blame := _BLAME.get(type(error)):
        return Failed(blame, str(error))
    return Failed("kernel", explain(error))


def explain(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_user_file(f.filename)]
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: " if frames else ""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}:{error.lineno}: {type(error).__name__}: {error.msg}"
    if isinstance(error, SystemExit):
        return f"{place}it called exit({error.code!r})"
    text = str(error).strip()
    first = text.partition("\n")[0][:300]
    cause = telling_line(text)
    # A compiler's complaint comes after a first line that only says that the build failed.
    compiling = "Compil" in type(error).__name__ or first.startswith("Error building")
    detail = f" ... {cause}" if compiling and cause != first else ""
    summary = f"{type(error).__name__}: {first}{detail}".removesuffix(": ")
    return f"{place}{summary}{_remedy(error)}"


def _remedy(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        otherwise = "check the spelling, install it, or add its folder to PYTHONPATH"
        loaded = [name for name in sys.modules if name.count(".") == error.name.count(".")]
        return f"; {suggest(error.name, loaded, otherwise=otherwise, cutoff=0.8)}"
    if isinstance(error, ImportError):
        return "; check the name against the installed version"
    return ""
