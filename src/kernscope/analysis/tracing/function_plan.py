"""From an executable and a choice of functions to the patches that time them."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from kernscope.analysis.tracing import patch_code
from kernscope.analysis.tracing.function_choice import REASONS, Matches, bare_name, unwanted
from kernscope.analysis.tracing.patch_hazards import hazards
from kernscope.formats.demangling import demangle
from kernscope.formats.elf import Elf, Symbols
from kernscope.formats.tracing.plan import JUMP_BYTES, Module, Patch
from kernscope.model.functions import FunctionChoice, InstrumentResult, ProgramFunction

# Below this size, a function without a loop or a call takes less time than timing it does.
_TINY = 256
_MOST_NAMED = 3
_PART = "a part of another function"
_ENTRY = "the program's entry, which has no caller"
_EXCLUDED, _NOT_AMONG = "matches an exclude pattern", "matches no restrict pattern"
_SMALL = "smaller than"
# How the reasons begin for which a user will not miss a function.
_EXPECTED = (*REASONS.values(), _PART, _ENTRY, _EXCLUDED, _NOT_AMONG, _SMALL)
_FRAGMENT = re.compile(r"\.(cold|__part|eh)\b")
_USES_RETURN_ADDRESS = re.compile(
    r"_Unwind_|uw_init_context|_*unw_|__morestack|__x86_\w+_thunk|__llvm_retpoline"
)


def plan(
    files: Sequence[tuple[Elf, Symbols]], choice: FunctionChoice
) -> tuple[list[Module], InstrumentResult]:
    """`files` are the executable and then any libraries."""
    raws = [[symbols.name(row) for row in range(len(symbols))] for _, symbols in files]
    names = [demangle(symbol) for raw in raws for symbol in raw]
    matches = Matches(choice, names)
    modules: list[Module] = []
    functions: list[ProgramFunction] = []
    for (file, symbols), raw in zip(files, raws, strict=True):
        first, patches, library = len(functions), [], file.path.name if modules else None
        outcomes = _outcomes(file, symbols, raw, choice, matches, first)
        places = zip(symbols.addresses.tolist(), symbols.sizes.tolist(), outcomes, strict=True)
        for row, (address, size, outcome) in enumerate(places, first):
            if isinstance(outcome, Patch):
                patches.append((names[row], outcome))
            reason = outcome if isinstance(outcome, str) else None
            functions.append(
                ProgramFunction(
                    name=names[row],
                    address=address,
                    size=size,
                    instrumented=not reason,
                    reason=reason,
                    library=library,
                )
            )
        modules.append((file, patches))
    asked = [functions[row] for row in sorted(matches.asked)]
    warnings = (*matches.warnings, *_warnings(files, functions, asked))
    return modules, InstrumentResult(
        executable=str(files[0][0].path), functions=tuple(functions), warnings=warnings
    )


def untimed(listing: InstrumentResult) -> Iterator[str]:
    """A warning for a run, whose report cannot tell these from functions that were never called."""
    missed = [f for f in listing.functions if f.reason and not f.reason.startswith(_EXPECTED)]
    if missed:
        largest = sorted(missed, key=lambda function: -function.size)[:_MOST_NAMED]
        more = f" and {len(missed) - _MOST_NAMED:,} more" * (len(missed) > _MOST_NAMED)
        yield (
            f"too small or not safe to time, so counted in their callers: "
            f"{', '.join(bare_name(f.name) for f in largest)}{more}; -I adds a small function, "
            "and `--print-excluded functions` says why each is left out"
        )


def _outcomes(
    file: Elf,
    symbols: Symbols,
    raw: list[str],
    choice: FunctionChoice,
    matches: Matches,
    first: int,
) -> list[Patch | str]:
    """Each function's patch, or why it has none. `matches` counts its rows from `first`."""
    addresses, sizes = symbols.addresses.tolist(), symbols.sizes.tolist()
    defaults = unwanted(raw, symbols.strings)

    def left_out(row: int) -> str | None:
        if first + row in matches.excluded:
            return _EXCLUDED
        if first + row in matches.asked:
            return None
        if choice.restrict:
            return _NOT_AMONG
        if defaults[row] or raw[row] == "main":
            return defaults[row]
        if sizes[row] < choice.min_size:
            return f"{_SMALL} {choice.min_size} bytes"
        tiny = 0 < sizes[row] < _TINY and file.read(addresses[row], sizes[row])
        if tiny and patch_code.is_straight(tiny, addresses[row]):
            return "tiny, with no loop and no call"
        return None

    def patch(row: int) -> Patch | str:
        head = file.read(addresses[row], patch_code.HEAD_BYTES)
        return patch_code.patch_for(head, addresses[row], sizes[row])

    outcomes = [
        unfit if unfit == _PART else left_out(row) or unfit or patch(row)
        for row, unfit in enumerate(_unfit(file, symbols, raw))
    ]
    patches = {row: found for row, found in enumerate(outcomes) if isinstance(found, Patch)}
    for row, reason in hazards(file, symbols, patches).items():
        outcomes[row] = reason
    return outcomes


def _unfit(program: Elf, symbols: Symbols, raw: list[str]) -> list[str | None]:
    """Why each may not be a plain function, entered with a return address on top of the stack."""
    addresses = symbols.addresses
    is_code = np.zeros(len(symbols), bool)
    for segment in program.segments:
        if segment.executable:
            is_code |= (addresses >= segment.address) & (addresses < segment.address + segment.size)
    described = np.isin(addresses, program.procedures())
    whole = np.array([not _FRAGMENT.search(symbol) for symbol in raw], bool)
    # Where the compiler was told to write no unwind information, its lack says nothing.
    if "main" in raw and not described[raw.index("main")]:
        described[:] = True
    room = np.diff(addresses, append=addresses.max(initial=0) + patch_code.HEAD_BYTES)
    checks = {
        _PART: ~whole,
        _ENTRY: addresses == program.entry,
        "its symbol gives no size": symbols.sizes == 0,
        "not in the program's code": ~is_code,
        "no unwind information shows that it is called in the usual way": ~described,
        "it has a second entry": room < np.minimum(symbols.sizes, JUMP_BYTES + 4),
        "it uses its return address": [bool(_USES_RETURN_ADDRESS.match(name)) for name in raw],
    }
    reasons = [*checks, None]
    return [reasons[at] for at in np.argmax([*checks.values(), np.ones(len(raw), bool)], axis=0)]


def _warnings(
    files: Sequence[tuple[Elf, Symbols]],
    functions: list[ProgramFunction],
    asked: list[ProgramFunction],
) -> Iterator[str]:
    for file, symbols in files:
        if not symbols.complete:
            yield (
                f"{file.path} is stripped, so only the functions that it exports are known; "
                "for the others, build it without -s and do not run strip"
            )
    if refused := [function for function in asked if function.reason not in (None, _PART)]:
        named = "; ".join(f"{bare_name(f.name)} ({f.reason})" for f in refused[:_MOST_NAMED])
        more = f"; and {len(refused) - _MOST_NAMED} more" * (len(refused) > _MOST_NAMED)
        yield f"asked for, but not safe to instrument: {named}{more}"
    if not any(function.instrumented for function in functions):
        yield (
            f"no function of {files[0][0].path} is instrumented; "
            "`--print-excluded functions` says why"
        )
