"""Timing the functions of an unmodified executable, by patching it in memory as it starts."""

import functools
import itertools
import os
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from kernscope.collect.tracing import preload
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.functions import FunctionChoice, InstrumentResult
from kernscope.process import children, files, launchers

if TYPE_CHECKING:
    from kernscope.formats.elf import Elf

# Programs that start another, which is among their arguments.
_STARTERS = {
    *launchers.PROGRAMS,
    *("aprun", "jsrun", "flux", "ibrun", "oshrun", "hwloc-bind", "likwid-pin", "numactl"),
    *("taskset", "env", "time", "timeout", "nice", "ionice", "chrt", "nohup", "setarch", "setsid"),
    *("stdbuf", "sh", "bash", "dash", "zsh"),
}
_X86_SOURCES = (
    "functions_patch.c",
    "functions_calls.c",
    "functions_unwinding.c",
    "functions_hooks.S",
)
# Libraries that the hooks themselves run on, or that look at their return addresses.
_SYSTEM = re.compile(r"ld-|lib(c|dl|pthread|rt|gcc_s|unwind|[ahlt]san|ubsan)[-.]")
_LOADED = re.compile(r"^\s*(?:\S+ => )?(.*/.*) \(0x\w+\)$", re.MULTILINE)
_SAMPLE = "`kernscope trace --sample 100`"
_REWRITE = (
    "instrument the program itself with `kernscope instrument -o app.inst -- ./app`, have that "
    "copy started in its place, and run the command under `kernscope trace`"
)


def library() -> Path:
    """It does nothing in a process that has no plan, nor on any machine but x86-64."""
    parts = _X86_SOURCES if platform.machine() == "x86_64" else ()
    return preload.library("functions.c", *parts, flags=preload.NO_VECTOR_REGISTERS)


def target(command: Sequence[str]) -> Path:
    """The program that a command runs, past any launchers. `programs.words` has checked it."""
    which = functools.partial(shutil.which, path=children.environment({})["PATH"])
    if not _is_starter(command[0]):
        return Path(which(command[0]) or command[0])
    found = [
        (before.startswith("-") and "=" not in before and "/" not in word, Path(path))
        for before, word in itertools.pairwise(command)
        if not _is_starter(word) and (path := which(word)) and not _is_script(Path(path))
    ]
    if not found:
        raise UsageError(
            f"no compiled program is among the arguments of {command[0]}; check its path, or "
            f"if a script starts it, {_REWRITE}"
        )
    # A bare word after an option may be its value, as in `--map-by node`.
    return min(found, key=lambda candidate: candidate[0])[1]


def survey(executable: Path, choice: FunctionChoice) -> InstrumentResult:
    return _planned(executable, choice)[2]


def planned(executable: Path, choice: FunctionChoice) -> tuple[bytes, InstrumentResult]:
    from kernscope.analysis.tracing.function_plan import untimed

    _, plan, functions = _planned(executable, choice)
    return plan, _warned(functions, *untimed(functions))


def variables(plan: bytes, folder: Path) -> dict[str, str]:
    path = folder.absolute() / "functions.plan"
    files.write_whole(path, plan)
    return {"KERNSCOPE_FUNCTION_PLAN": str(path)}


def write_instrumented(executable: Path, choice: FunctionChoice, output: Path) -> InstrumentResult:
    """A copy with the plan at its end, where the loader does not look."""
    from kernscope.formats.tracing.plan import bare

    if output.exists() and executable.exists() and output.samefile(executable):
        raise UsageError(f"-o: {output} is the program itself; choose a name like {output}.inst")
    files.check_writable(output, "-o")
    program, plan, functions = _planned(executable, choice)
    files.write_whole(output, bare(program) + plan)
    if output.is_file():
        output.chmod(executable.stat().st_mode & 0o777 | 0o700)
    moved = output.resolve().parent != executable.resolve().parent
    if moved and re.search(rb"\$\{?ORIGIN", program.section(".dynstr")):
        return _warned(
            functions,
            f"{executable} finds libraries from its own folder ($ORIGIN), which {output} is not "
            "in; write the copy beside it, or set LD_LIBRARY_PATH",
        )
    return functions


def _warned(functions: InstrumentResult, *warnings: str) -> InstrumentResult:
    return msgspec.structs.replace(functions, warnings=(*warnings, *functions.warnings))


def _is_starter(word: str) -> bool:
    return Path(word).name.partition(".")[0] in _STARTERS and not _is_own(word)


def _is_own(word: str) -> bool:
    """`./flux` is the user's program, whatever else has its name."""
    return word.startswith("./") and word.count("/") == 1


def _is_script(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def _planned(executable: Path, choice: FunctionChoice) -> tuple["Elf", bytes, InstrumentResult]:
    if platform.machine() != "x86_64":
        raise MachineError(
            f"functions can be instrumented only on x86-64, not {platform.machine()}; "
            "mark them with NVTX or ROCTX ranges, and use `kernscope trace`"
        )
    from kernscope.analysis.tracing import function_plan
    from kernscope.formats.tracing.plan import encode

    program = _opened(executable)
    symbols = program.functions()
    if not (symbols.complete or symbols.has("main") or choice.libraries):
        raise UsageError(
            f"{executable} is stripped, so its functions are unknown; build it without -s and do "
            f"not run strip, or install its debug symbols. {_SAMPLE} needs neither"
        )
    if symbols.has("Builtins_JSEntry"):
        raise UsageError(
            f"{executable} holds V8, whose garbage collector reads return addresses; use {_SAMPLE}"
        )
    libraries, warnings = _libraries(program, choice.libraries)
    chosen = [(program, symbols), *((library, library.functions()) for library in libraries)]
    modules, functions = function_plan.plan(chosen, choice)
    return program, encode(modules), _warned(functions, *warnings)


def _libraries(program: "Elf", patterns: Sequence[str]) -> tuple[list["Elf"], list[str]]:
    """Those that match, of the ones that the loader would load as the program starts."""
    from kernscope.analysis.tracing.function_choice import compiled
    from kernscope.formats.elf import Elf

    if not patterns:
        return [], []
    command = [str(program.interpreter), "--list", str(program.path.resolve())]
    try:
        listed = children.run(command, timeout=60, env=os.environ | {"LD_PRELOAD": ""})
    except OSError as error:
        raise MachineError(f"cannot run {command[0]}, its loader: {error.strerror}") from None
    if listed.status != 0:
        raise UsageError(
            f"cannot find the libraries of {program.path} "
            f"({children.telling_line(listed.output)}); set LD_LIBRARY_PATH"
        )
    paths = [Path(path) for path in _LOADED.findall(listed.output)]
    known = {path.name: path for path in paths if not _SYSTEM.match(path.name)}
    matched = {p: [*filter(compiled("library", p).search, known)] for p in patterns}
    names = dict.fromkeys(itertools.chain(*matched.values()))
    return [Elf(known[name]) for name in names], [
        f"the library pattern '{pattern}' matches none that can be instrumented; "
        f"{program.path} has {', '.join(known) or 'none'}"
        for pattern, found in matched.items()
        if not found
    ]


def _opened(executable: Path) -> "Elf":
    from kernscope.formats.elf import X86_64, Elf

    if _is_script(executable):
        raise UsageError(
            f"{executable} is a script; for Python's functions use {_SAMPLE}. If it starts a "
            f"compiled program, {_REWRITE}"
        )
    program = Elf(executable)
    if program.machine != X86_64:
        raise UsageError(f"{executable} is not built for x86-64; name a build for this machine")
    if {".gopclntab", ".go.buildinfo", ".note.go.buildid"} & program.sections.keys():
        raise UsageError(
            f"{executable} is a Go program, whose runtime reads its own return addresses; "
            "use Go's pprof"
        )
    if program.interpreter is None and not program.entry:
        raise UsageError(f"{executable} is a library or an object file; name a program")
    if program.interpreter is None:
        raise UsageError(
            f"{executable} is statically linked, so nothing can be loaded into it; "
            "link it without -static"
        )
    if any(s.offset + s.size > len(program.data) or s.address >> 62 for s in program.segments):
        raise UsageError(f"{executable} is cut short or damaged; build or copy it again")
    return program
