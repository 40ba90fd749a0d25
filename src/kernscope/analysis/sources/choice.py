"""Which of the definitions found is the kernel's, or why that cannot be said."""

import re
from collections.abc import Iterable, Sequence

from kernscope.analysis.sources.index import Definition, Index, stems_of
from kernscope.analysis.sources.kinds import Wanted
from kernscope.model.words import first_few

_VERSION = re.compile(r"[A-Z]+_\w+_NS|_V_\d\w*")
_MOST_LISTED = 4
_SOUGHT = {
    "kernel": "__global__ definition of",
    "triton": "@triton.jit or __global__ definition of",
    "struct": "definition of",
    "function": "definition of",
    "inductor": "file in Inductor's caches (see TORCHINDUCTOR_CACHE_DIR) that defines",
    "tensile": "Tensile logic file that names",
}


def choose(wanted: Wanted, index: Index) -> tuple[Definition | None, str]:
    """The definition and any remark on the choice; or None and the reason."""
    named = [one for one in index.definitions[wanted.word] if one.form in wanted.forms]
    for stem in stems_of(wanted.word) if "triton" in wanted.forms else ():
        named = named or [one for one in index.definitions[stem] if one.is_renamed]
    if not named:
        return None, _not_found(wanted, index)
    fitting = [one for one in named if _fits(wanted, one)]
    if not fitting:
        return None, f"the namespace or template differs from that of the same name in {_at(named)}"
    # aiter keeps copies of vLLM's kernels, namespace and all, and vLLM's wheel has no C++.
    owner = next((tree for tree in index.trees if wanted.namespace == (tree.name,)), None)
    if owner and not any(one.file.tree.name.startswith(owner.name) for one in fitting):
        return None, f"{owner.variable} lacks its definition; there is a namesake in {_at(fitting)}"
    # A package's tests define kernels with the names that anyone would choose.
    usable = [one for one in fitting if one.file.tree.origin != "package" or not one.file.is_test]
    if not usable:
        return None, f"only an installed package's tests define that name: {_at(fitting)}"
    if owner:
        usable = [one for one in usable if one.file.tree.name.startswith(owner.name)] or usable
    best = [one for one in usable if _rank(one) == min(map(_rank, usable))]
    if len({one.content for one in best}) > 1:
        return None, f"several definitions fit equally well: {_at(best)}"
    others = [one for one in usable if one.file != best[0].file]
    remarks = [f"also defined in {_at(others)}"] if others else []
    if not wanted.namespace and best[0].file.tree.origin == "package":
        remarks.append("matched by a bare name, which code that was not searched can share")
    return best[0], "; ".join(remarks)


def listed(items: Iterable[object]) -> str:
    return first_few(list(dict.fromkeys(map(str, items))), _MOST_LISTED)


def _at(definitions: Sequence[Definition]) -> str:
    return listed(one.file for one in definitions)


def _not_found(wanted: Wanted, index: Index) -> str:
    subject = "this kernel" if len(wanted.word) > 80 else wanted.word
    reason = f"found no {_SOUGHT[wanted.forms[0]]} {subject}"
    mentions = index.mentions[wanted.word] if "_" in wanted.word else []  # not for `Add`
    return reason + (f"; the name only occurs in {listed(mentions)}" if mentions else "")


def _rank(definition: Definition) -> tuple[bool, bool]:
    return definition.file.is_test, definition.is_hipified


def _fits(wanted: Wanted, found: Definition) -> bool:
    if {wanted.is_template, found.is_template} == {True, False}:
        return False
    if wanted.namespace is None:
        return not wanted.outermost or found.namespace[:1] == (wanted.outermost,)
    sought = [part for part in wanted.namespace if not _VERSION.fullmatch(part)]
    if found.library in sought:
        sought = sought[sought.index(found.library) + 1 :]
    return len(sought) == len(found.namespace) and all(
        part == written or (written.isupper() and "NAMESPACE" in written)
        for part, written in zip(sought, found.namespace, strict=True)
    )
