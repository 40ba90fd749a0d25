"""Ascend's op_statistic.csv and kernel_details.csv."""

from decimal import Decimal
from pathlib import Path

from kernscope.formats.csv_table import read_rows
from kernscope.model.activity import KernelTime, Span

# The tasks on these cores are in kernel_details and not in op_statistic.
COMMUNICATION_CORES = ("HCCL", "COMMUNICATION")


def read_op_statistic(path: Path) -> list[KernelTime]:
    return read_rows(path, _statistic)


def read_kernel_details(path: Path) -> list[tuple[int | None, Span]]:
    """Each task, named by its operator type, with the step that launched it."""
    return read_rows(path, _task)


def _statistic(row: dict[str, str]) -> KernelTime:
    return KernelTime(
        name=row["OP Type"],
        core_type=row["Core Type"],
        count=int(row["Count"]),
        total_us=float(row.get("Total Time") or row["Total Time(us)"]),
        min_us=float(row["Min Time(us)"]),
        max_us=float(row["Max Time(us)"]),
    )


def _task(row: dict[str, str]) -> tuple[int | None, Span]:
    # A start time has 19 digits, more than a float keeps.
    start = int(Decimal(row["Start Time(us)"]) * 1000)
    end = start + int(Decimal(row["Duration(us)"]) * 1000)
    step = row.get("Step Id")
    span = Span(row["Type"], "kernel", row["Accelerator Core"], start, end)
    return int(step) if step else None, span
