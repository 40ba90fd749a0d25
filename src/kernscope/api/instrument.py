"""`kernscope.instrument`."""

from collections.abc import Sequence
from pathlib import Path

from kernscope.api.arguments import PathLike, several
from kernscope.api.trace import for_the_run, settings_of, traced
from kernscope.collect.tracing import functions
from kernscope.model.errors import UsageError
from kernscope.model.functions import FunctionChoice, InstrumentResult
from kernscope.model.program import ProgramReport
from kernscope.process import programs


def instrument(
    command: str | Sequence[str],
    *,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    restrict: str | Sequence[str] | None = None,
    min_size: int = 0,
    libraries: str | Sequence[str] | None = None,
    simulate: bool = False,
    output: PathLike | None = None,
    sample: float | None = None,
    delay: float | None = None,
    duration: float | None = None,
    counters: str | Sequence[str] | None = None,
    flat: bool | None = None,
    mpi: bool | None = None,
    gpu: bool | None = None,
    buffer_size: float | None = None,
    output_dir: PathLike | None = None,
    config: PathLike | None = None,
) -> ProgramReport | InstrumentResult:
    """Trace a compiled program with the calls of its own functions, which need no rebuild.

    The patterns are regular expressions. `include` adds to the default choice, `restrict` replaces
    it, and `exclude` always holds. `min_size` is in bytes of code. `libraries` picks shared
    libraries by their file names, to choose among their functions too.

    With `simulate`, nothing is run or written, and the result lists the functions. With `output`,
    it lists them too, and a copy of the program is written there for `trace` to run. The other
    arguments are those of `trace`.
    """
    given = for_the_run(locals())
    argv = programs.words("instrument", command, None, {})
    if min_size < 0:
        raise UsageError(f"--min-size is {min_size}; give 0 or more")
    choice = FunctionChoice(
        include=several(include),
        exclude=several(exclude),
        restrict=several(restrict),
        min_size=min_size,
        libraries=several(libraries),
    )
    executable = functions.target(argv)
    if simulate:
        return functions.survey(executable, choice)
    if output:
        if given:
            raise UsageError(
                f"-o runs nothing; give the flags for the run to `kernscope trace -- {output}`"
            )
        return functions.write_instrumented(executable, choice, Path(output).expanduser())
    settings, warnings = settings_of(config, given)
    plan, listed = functions.planned(executable, choice)
    return traced(argv, settings, plan, [*warnings, *listed.warnings])
