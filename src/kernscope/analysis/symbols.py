"""A kernel's name taken apart, whether it is mangled, demangled or a plain word."""

import collections
import functools
import math
import re

from msgspec import Struct

from kernscope.formats.demangling import demangle

ANONYMOUS = "(anonymous namespace)::"
_LONGEST = 16_384
_MOST_DEMANGLED = 1 << 25
# Older demanglers do not know the 16-bit floats. Types that no kernel has stand in for them.
_STAND_INS = (("DF16b", "De", "decimal128", "__bf16"), ("DF16_", "Dd", "decimal64", "_Float16"))
_MARK = re.compile(r"[<>() ]")
_QUALIFIED = re.compile(r"\b[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*")
_LENGTH = re.compile(r"(L[a-z]n?\d+E|[ST][0-9A-Z]{0,3}_|DF16[b_]|E\d{1,2}_)|([1-9]\d{0,3})")
# Kernels that only run what a template argument gives them.
_GENERIC = re.compile(
    r"(at::native::)?\w*elementwise\w*_kernel\w*"
    r"|at::native::(reduce_kernel|multi_tensor_apply_kernel)"
    r"|ck_tile::kentry\w*|cutlass\w*::(Kernel\d?|device_kernel)"
    r"|rocprim::[\w:]*trampoline_kernel"
)
_SCAFFOLD = re.compile(
    r"at|native|c10|std|cuda|detail|binary_internal|ck_tile|cutlass|flash|gemm|kernel|_GLOBAL__N_1"
    r"|gpu_(index_)?kernel\w*|([AB]Unary|Binary)Functor|ReduceOp|func_wrapper_t|\w*ListMetadata"
    r"|enable_(sm|3x)\w*|gfx\w+_t|templates"
    r"|bool|char|short|int|long|float|double|signed|unsigned|const|true|false|complex"
    r"|Half|BFloat16|Float8_\w+"
)


class Symbol(Struct, frozen=True):
    """`path` is the namespaces and then the function; `arguments` is its template's.

    `inner` is the path of what a generic kernel runs: a functor, or the function that holds a
    lambda. Of a name that cannot be demangled, `arguments` has only the identifiers.
    """

    path: tuple[str, ...]
    arguments: str = ""
    inner: tuple[str, ...] = ()
    is_cpp: bool = False
    is_whole: bool = True

    @property
    def function(self) -> str:
        return self.path[-1]

    @property
    def qualified(self) -> str:
        return "::".join(self.path)

    @property
    def is_aten(self) -> bool:
        return ("at", "native") in (self.path[:2], self.inner[:2])


@functools.lru_cache(maxsize=4096)
def parse(name: str) -> Symbol:
    name = name[:_LONGEST].strip().removesuffix(" [clone .kd]").removesuffix(".kd")
    text = _demangled(name)
    if text.startswith("_Z") and (symbol := _from_mangled(text)):
        return symbol
    head, arguments = _split(text.replace(ANONYMOUS, ""))
    path = tuple(head.split("::"))
    is_cpp = (head != name or len(path) > 1) and " " not in head
    return Symbol(path, arguments, _inner(head, arguments), is_cpp)


def _demangled(name: str) -> str:
    if not name.startswith("_Z") or not name.isascii() or _may_explode(name):
        return name
    changed = name
    for code, stand_in, _, _ in _STAND_INS:
        changed = changed.replace(code, stand_in)
    text = demangle(changed)
    if text == changed:
        return name
    for _, _, shown, meant in _STAND_INS:
        text = text.replace(shown, meant)
    return text


def _may_explode(name: str) -> bool:
    """Each back-reference can repeat all that came before, so a short name can mean gigabytes."""
    uses = collections.Counter(re.findall(r"S[0-9A-Z]{0,3}_", name))
    doublings = len(re.findall(r"T\d{0,3}_", name))
    return (len(name) * math.prod(n + 1 for n in uses.values()) << doublings) > _MOST_DEMANGLED


def _split(text: str) -> tuple[str, str]:
    """The function and its template arguments, less the return type and the parameters."""
    start, opened, closed, end = 0, 0, 0, len(text)
    angles = brackets = 0
    for match in _MARK.finditer(text):
        mark, at = match[0], match.start()
        if mark == "(" and not angles and not brackets and at > start:
            end = at
            break
        brackets = max(0, brackets + (mark == "(") - (mark == ")"))
        if brackets:
            continue
        if mark == "<":
            opened, closed, angles = opened if angles else at, 0, angles + 1
        elif mark == ">" and angles:
            closed, angles = at, angles - 1
        elif mark == " " and not angles and not start and text.startswith(("void ", "std::")):
            start = at + 1
    if opened <= start:
        return text[start:end].strip(), ""
    return text[start:opened], text[opened + 1 : end if angles else closed]


def _from_mangled(name: str) -> Symbol | None:
    """Identifiers are spelt out in a mangled name, each after its length."""
    nested, in_path = name.startswith("_ZN"), True
    at = 3 if nested else 2
    path: list[str] = []
    others: list[str] = []
    while match := _LENGTH.search(name, at):
        in_path = in_path and name[at : match.start()] in ("", "L") and (nested or not path)
        at = match.end() + int(match[2] or 0)
        if match[2] and (word := name[match.end() : at]).isidentifier():
            (path if in_path else others).append(word)
        else:
            at, in_path = match.end(), False
    path = [part for part in path if not part.startswith("_GLOBAL__N")]
    if not path:
        return None
    arguments = ", ".join(others)
    return Symbol(tuple(path), arguments, _inner("::".join(path), arguments), True, False)


def _inner(function: str, arguments: str) -> tuple[str, ...]:
    if len(function) < 100 and _GENERIC.fullmatch(function):
        for match in _QUALIFIED.finditer(arguments):
            path = tuple(match[0].split("::"))
            if not _SCAFFOLD.fullmatch(path[-1]):
                return path
    return ()
