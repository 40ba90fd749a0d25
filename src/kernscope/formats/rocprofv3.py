"""The kernel trace that `rocprofv3 --kernel-trace --output-format csv` writes."""

import functools
from pathlib import Path

from kernscope.formats.csv_table import Columns, Table, read_rows
from kernscope.formats.demangling import demangle
from kernscope.model.activity import Span, SpanKind, core_type

TIMES = ("Start_Timestamp", "End_Timestamp")
_RUNTIME_PREFIXES = ("__amd_rocclr_", "__hip_")
_DESCRIPTOR_SUFFIXES = (" [clone .kd]", " (.kd)", ".kd")


def read_kernel_trace(path: Path) -> list[Span]:
    return read_rows(path, Columns(("Kernel_Name", *TIMES)), _spans)


@functools.lru_cache(1 << 12)
def kernel_name(symbol: str) -> str:
    name = functools.reduce(str.removesuffix, _DESCRIPTOR_SUFFIXES, " ".join(symbol.split()))
    if not name:
        raise ValueError("the kernel has no name")
    return demangle(name)


def check_times(start: int, end: int) -> None:
    if not 0 < start <= end:
        raise ValueError("it has no start, or ends before it starts")


def _spans(table: Table) -> list[Span]:
    stamp = table.numbers(TIMES[0]).whole
    return list(table.rows(lambda name, start, end: _span(name, stamp(start), stamp(end))))


def _span(symbol: str, start: int, end: int) -> Span:
    check_times(start, end)
    name = kernel_name(symbol)
    kind: SpanKind = "kernel"
    if name.startswith(_RUNTIME_PREFIXES):  # the runtime copies and fills with kernels of its own
        kind = "fill" if "fill" in name else "copy"
    return Span(name, kind, core_type(kind, "ROCM"), start, end)
