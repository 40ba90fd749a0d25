"""Which functions of a program `instrument` times, and why not the others."""

from msgspec import Struct


class FunctionChoice(Struct, frozen=True, kw_only=True):
    """Regular expressions, searched for in a function's name without its parameters.

    `exclude` always holds. `restrict` takes only what it matches, and `include` adds to the default
    choice. Both take a function whatever the default and `min_size`, in bytes of code, say of it.
    `libraries` are searched for in the file names of the program's shared libraries, to add theirs.
    """

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    restrict: tuple[str, ...] = ()
    min_size: int = 0
    libraries: tuple[str, ...] = ()


class ProgramFunction(Struct, frozen=True, kw_only=True):
    """`size` is in bytes. `reason` says why it is not instrumented.

    `library` is the name of its file, unless that is the executable.
    """

    name: str
    address: int
    size: int
    instrumented: bool
    reason: str | None = None
    library: str | None = None


class InstrumentResult(Struct, frozen=True, kw_only=True):
    """Every function of an executable, in order of address, and then those of chosen libraries."""

    executable: str
    functions: tuple[ProgramFunction, ...]
    warnings: tuple[str, ...] = ()
