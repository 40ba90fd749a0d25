"""What a kernel's name tells, and a short form of it for people."""

import re

from kernscope.analysis.symbols import Symbol, parse

NAME_WIDTH = 72
_NAMESPACE = re.compile(r"\b(?:at::native|at|std|c10|at_cuda_detail|ROCPRIM_\d+_NS(?:::detail)?)::")
_QUALIFIER = re.compile(r"\b\w+::")
_CAST = re.compile(r"\([\w:]+\)(?=-?\d)")
_TYPE = re.compile(
    r"\b(?:(?:unsigned |signed )?(?:char|short|int|long)|bool|float|double|Half|BFloat16"
    r"|Float8_\w+|complex<\w+>)(?!\w)"
)
_TENSILE = re.compile(r"(Cijk_A[a-z]+_B[a-z]+_[A-Z0-9]+)_(?:\w*?_)?(MT\d+x\d+x\d+)")


def is_communication(name: str) -> bool:
    """Whether the timeline counts it as communication. The category takes in more collectives."""
    return (
        "nccl" in name
        or "rccl" in name
        or "cross_device_reduce" in name
        or name.startswith("hcom_")
    )


def is_runtime_copy(name: str) -> bool:
    """Whether it is a kernel by which a runtime does a memcpy."""
    return name.startswith(("__amd_rocclr_copyBuffer", "MEMORY_COPY_"))


def short_name(name: str, width: int = NAME_WIDTH) -> str:
    """A kernel's name without its parameters, keeping what tells it from its neighbours."""
    text = _readable(name) or name
    if len(text) <= width:
        return text
    if "<" in text:
        return text[: width - 1] + "…"
    tail = width // 3  # generated names differ at their ends
    return text[: width - tail - 1] + "…" + text[len(text) - tail :]


def _readable(name: str) -> str:
    if name.startswith("Memcpy") and ("Pageable" in name or "Pinned" in name):
        return name
    symbol = parse(name)
    if tensile := _TENSILE.match(symbol.function):
        return "_".join(tensile.groups())
    function = _NAMESPACE.sub("", symbol.qualified)
    if symbol.inner:
        return _generic(function, symbol)
    if not symbol.is_whole:
        return symbol.function if len(function) > NAME_WIDTH else function
    arguments = _QUALIFIER.sub("", _CAST.sub("", symbol.arguments))
    outer, *between, last = function.split("::") if "::" in function else ("", function)
    if between and last != "kernel" and len(function) + len(arguments) + 2 > NAME_WIDTH:
        function = f"{outer}::{last}"
    padding = " " * arguments.endswith(">")
    return f"{function}<{arguments}{padding}>" if arguments else function


def _generic(function: str, symbol: Symbol) -> str:
    inner = symbol.inner[-1]
    if inner.startswith("cutlass"):
        return inner
    if "elementwise" not in function and not symbol.is_aten:
        return f"{function}<{inner}>"
    kind = _element_type(symbol)
    inner += f"<{kind}>" if kind else ""
    if "elementwise" in function and len(function) + len(inner) + 2 > NAME_WIDTH:
        function = "elementwise_kernel"
    return f"{function}<{inner}>"


def _element_type(symbol: Symbol) -> str:
    """The type that an aten functor works on: its adapter's, its own, or its lambda's."""
    before, _, after = symbol.arguments.partition(symbol.inner[-1])
    if found := _TYPE.search(before):
        return found[0]
    if after.startswith("<"):
        text = after.partition(">")[0] + ">"
    else:
        text = next((part for part in after.split("{lambda(")[1:] if part[:1] != ")"), "")
        text = text.partition(")")[0]
    types: list[str] = _TYPE.findall(text)
    return next((kind for kind in types if kind != "bool"), "bool" if types else "")
