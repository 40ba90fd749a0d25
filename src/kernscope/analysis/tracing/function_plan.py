"""From an executable and a choice of functions to the patches that time them."""

import re

import numpy as np

from kernscope.analysis.tracing import patch_code
from kernscope.analysis.tracing.function_choice import Matches, unwanted
from kernscope.analysis.tracing.patch_hazards import hazards
from kernscope.formats.cupti_log import demangle
from kernscope.formats.elf import Elf, Symbols
from kernscope.formats.tracing.plan import JUMP_BYTES, Patch
from kernscope.model.functions import Function, FunctionChoice, FunctionList

# Below this size, a function without a loop or a call takes less time than timing it does.
_TINY = 256
_MOST_NAMED = 3
_FRAGMENT = re.compile(r"\.(cold|__part|eh)\b")
_USES_RETURN_ADDRESS = re.compile(
    r"_Unwind_|uw_init_context|_*unw_|__morestack|__x86_\w+_thunk|__llvm_retpoline"
)


def plan(
    program: Elf, symbols: Symbols, choice: FunctionChoice
) -> tuple[list[tuple[str, Patch]], FunctionList]:
    raw = [symbols.name(row) for row in range(len(symbols))]
    names = [demangle(symbol) for symbol in raw]
    addresses, sizes = symbols.addresses.tolist(), symbols.sizes.tolist()
    matches, defaults = Matches(choice, names), unwanted(raw)
    asked = (matches.restricted if choice.restrict else matches.included) - matches.excluded

    def left_out(row: int) -> str | None:
        if row in matches.excluded:
            return "matches an exclude pattern"
        if row in asked:
            return None
        if choice.restrict:
            return "matches no restrict pattern"
        if defaults[row] or raw[row] == "main":
            return defaults[row]
        if sizes[row] < choice.min_size:
            return f"smaller than {choice.min_size} bytes"
        tiny = 0 < sizes[row] < _TINY and program.read(addresses[row], sizes[row])
        if tiny and patch_code.is_straight(tiny, addresses[row]):
            return "tiny, with no loop and no call"
        return None

    reasons: dict[int, str] = {}
    patches: dict[int, Patch] = {}
    for row, unfit in enumerate(_unfit(program, symbols, raw)):
        head = program.read(addresses[row], patch_code.HEAD_BYTES)
        found = left_out(row) or unfit or patch_code.patch_for(head, addresses[row], sizes[row])
        if isinstance(found, str):
            reasons[row] = found
        else:
            patches[row] = found
    reasons |= hazards(program, symbols, patches)
    functions = tuple(
        Function(
            name=name,
            address=addresses[row],
            size=sizes[row],
            instrumented=row not in reasons,
            reason=reasons.get(row),
        )
        for row, name in enumerate(names)
    )
    refused = [functions[r] for r in sorted(asked & reasons.keys()) if not _FRAGMENT.search(raw[r])]
    warnings = matches.warnings + _warnings(program, symbols, refused, len(reasons) == len(names))
    return (
        [(names[row], patch) for row, patch in patches.items() if row not in reasons],
        FunctionList(executable=str(program.path), functions=functions, warnings=tuple(warnings)),
    )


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
    room = np.diff(addresses, append=addresses[-1] + patch_code.HEAD_BYTES)
    checks = {
        "a part of another function": ~whole,
        "the program's entry, which has no caller": addresses == program.entry,
        "its symbol gives no size": symbols.sizes == 0,
        "not in the program's code": ~is_code,
        "no unwind information shows that it is called in the usual way": ~described,
        "it has a second entry": room < np.minimum(symbols.sizes, JUMP_BYTES + 4),
        "it uses its return address": [bool(_USES_RETURN_ADDRESS.match(name)) for name in raw],
    }
    reasons = [*checks, None]
    return [reasons[at] for at in np.argmax([*checks.values(), np.ones(len(raw), bool)], axis=0)]


def _warnings(program: Elf, symbols: Symbols, refused: list[Function], none: bool) -> list[str]:
    warnings = []
    if not symbols.complete:
        warnings.append(
            f"{program.path} is stripped, so only the functions that it exports are known; "
            "for the others, build it without -s and do not run strip"
        )
    if refused:
        named = "; ".join(f"{f.name} ({f.reason})" for f in refused[:_MOST_NAMED])
        more = f"; and {len(refused) - _MOST_NAMED} more" * (len(refused) > _MOST_NAMED)
        warnings.append(f"asked for, but not safe to instrument: {named}{more}")
    if none:
        warnings.append(
            f"no function of {program.path} is instrumented; `--print-excluded functions` says why"
        )
    return warnings
