"""The kernel trace that `rocprofv3 --kernel-trace --output-format csv` writes."""

from pathlib import Path

from kernscope.formats.csv_table import read_rows
from kernscope.model.activity import Span, SpanKind, core_type

_RUNTIME_PREFIXES = ("__amd_rocclr_", "__hip_")


def read_kernel_trace(path: Path) -> list[Span]:
    return read_rows(path, _span)


def _span(row: dict[str, str]) -> Span:
    name = row["Kernel_Name"].removesuffix(".kd")
    start, end = int(row["Start_Timestamp"]), int(row["End_Timestamp"])
    if not 0 < start <= end:
        raise ValueError("the dispatch ends before it starts")
    kind: SpanKind = "kernel"
    if name.startswith(_RUNTIME_PREFIXES):  # the runtime copies and fills with kernels of its own
        kind = "fill" if "fill" in name else "copy"
    return Span(name, kind, core_type(kind, "ROCM"), start, end)
