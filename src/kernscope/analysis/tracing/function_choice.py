"""Which functions a user wants timed, going by their names and the patterns given."""

import re
from collections.abc import Iterator, Sequence

from kernscope.analysis.symbols import ANONYMOUS
from kernscope.model.errors import UsageError, suggest
from kernscope.model.functions import FunctionChoice

# By symbol. The group that matches names the reason.
_UNWANTED = re.compile(
    r"(?P<start>(_init|_fini|frame_dummy|(de)?register_tm_clones|__do_global_[cd]tors_aux|atexit"
    r"|__libc_csu_\w+|_dl_relocate_static_pie|__clang_call_terminate)$"
    r"|_GLOBAL__|_sub_[ID]_|_Z\d+__static_initialization_and_destruction|__cxx_global_)"
    r"|(?P<standard>_Z(T[hv][n\d_]+)?Z*N?[rVKRO]*"
    r"(S[tabsiod]|9__gnu_cxx|10__cxxabiv1|11__gnu_debug))"
    r"|(?P<gpu>libcudart_static_|_*cudart|_ZN\d+cudart|(_ZL?\d+)?(__cuda|__nv_|__hip_|__sti__)"
    r"|_Z.*__device_stub_|__device_stub_|_ZL?\d+cuda\w+E9cudaError|nvtx[A-Z]|_ZN5nvtx3)"
)
REASONS = {
    "start": "start-up code",
    "standard": "part of the C++ standard library",
    "gpu": "part of the GPU's runtime, or a kernel's launch stub",
}
_CUDA_API = re.compile(r"cuda[A-Z]")
_STUB = re.compile(rb"__device_stub_(_Z\w+)")
_INTERNAL = re.compile(r"L(?=\d)")
_CLONE = re.compile(r"\.(isra|constprop|part|cold|lto_priv|llvm|localalias|_omp_fn)\b.*")
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|[-+*/%^&|~!=<>,]+| [\w ]+(?:\[\])?) ?")
_BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]")
_QUALIFIERS = re.compile(r" (const\b|volatile\b|&+)")
# A procedure in a module from gfortran, Intel or Flang, or one outside modules, or inside another.
_FORTRAN = re.compile(r"(?:__\w+_MOD_|_Q(?:M[a-z\d_]+)?P)(\w+)|(?:\w+_mp_)?(\w+)(?:_|\.\d+)")
_MOST_SUGGESTED = 5000


def unwanted(symbols: Sequence[str], strings: bytes) -> list[str | None]:
    """Why each is left out by default, if its name is the reason. `strings` has every symbol."""
    groups = [match and match.lastgroup for match in map(_UNWANTED.match, symbols)]
    runtime = [row for row, symbol in enumerate(symbols) if symbol.startswith("libcudart_static_")]
    for row in range(runtime[0], len(symbols)) if runtime else ():
        if _CUDA_API.match(symbols[row]):
            groups[row] = "gpu"
        elif row > runtime[-1] and not groups[row]:
            break
    kernels = set(_kernels(strings))
    for row, symbol in enumerate(symbols if kernels else ()):
        if _INTERNAL.sub("", symbol) in kernels:
            groups[row] = "gpu"
    return [REASONS[group] if group else None for group in groups]


def _kernels(strings: bytes) -> Iterator[str]:
    """nvcc gives a kernel's name to a function that only launches it, and puts it in the stub's."""
    for stub in _STUB.finditer(strings):
        length = re.search(rb"\d*$", strings[max(stub.start() - 6, 0) : stub.start()])
        if length and length[0]:
            name = stub[1][: int(length[0]) - len("__device_stub_")].decode()
            yield _INTERNAL.sub("", name)
            if plain := re.match(r"_Z(\d{1,6})(.*)", name):  # for one that is extern "C"
                yield plain[2][: int(plain[1])]


class Matches:
    """The rows that are `excluded`, those `asked` for, and a warning for each idle pattern."""

    def __init__(self, choice: FunctionChoice, names: Sequence[str]) -> None:
        self._names = names
        patterns = choice.include or choice.exclude or choice.restrict
        self._bare = [bare_name(name) for name in names] if patterns else []
        found = map(_FORTRAN.fullmatch, self._bare)
        self._fortran = {row: name[1] or name[2] for row, name in enumerate(found) if name}
        self.warnings: list[str] = []
        included = self._rows("include", choice.include)
        self.excluded = self._rows("exclude", choice.exclude)
        restricted = self._rows("restrict", choice.restrict)
        self.asked = (restricted if choice.restrict else included) - self.excluded

    def _rows(self, kind: str, patterns: Sequence[str]) -> set[int]:
        rows: set[int] = set()
        for pattern in patterns:
            found = self._matching(kind, pattern)
            rows.update(found)
            if not found:
                known = self._bare if len(self._bare) <= _MOST_SUGGESTED else ()
                otherwise = "it may be inlined, or be in a shared library, which --libraries adds"
                remedy = suggest(pattern.strip("^$"), known, otherwise=otherwise)
                self.warnings.append(
                    f"the {kind} pattern '{pattern}' matches no function; {remedy}"
                )
        return rows

    def _matching(self, kind: str, pattern: str) -> list[int]:
        """A C++ name that was copied whole from a listing stands for itself."""
        if "(" in pattern and pattern in self._names:
            return [row for row, name in enumerate(self._names) if name == pattern]
        search = compiled(kind, pattern).search
        names = (*enumerate(self._bare), *self._fortran.items())
        return [row for row, name in names if search(name)]


def compiled(kind: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(
            f"the {kind} pattern '{pattern}' is not a regular expression ({error}); "
            "write .* for any text, and \\ before a bracket"
        ) from None


def bare_name(name: str) -> str:
    """`solver::Grid::relax`, from `int solver::Grid<float>::relax(int) const [clone .part.0]`."""
    if "(" not in name:
        return _CLONE.sub("", name)
    operators = _OPERATOR.findall(name)
    text, count = _OPERATOR.sub("@", name.replace(ANONYMOUS, "")), 1
    while count:
        text, count = _BRACKETED.subn("", text)
    last = _QUALIFIERS.sub("", text).strip().rpartition(" ")[2]
    return last.replace("@", operators[-1].strip()) if operators else last
