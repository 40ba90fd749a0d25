"""rocprof-compute's panels, with the names and the ids of its version 3.3."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from kernscope.analysis.counters.sheet import Sheet
from kernscope.hardware.peak_table import PER_CLOCK
from kernscope.model.errors import UsageError
from kernscope.model.profile import Metric

# The architecture whose formulas and ids each one takes.
FAMILIES = {
    "gfx908": "gfx90a",
    "gfx90a": "gfx90a",
    "gfx940": "gfx942",
    "gfx941": "gfx942",
    "gfx942": "gfx942",
    "gfx950": "gfx950",
}
_TABLES = {
    "2.1": "Speed of light",
    "7.1": "Wavefront launch",
    "7.2": "Wavefront runtime",
    "12.1": "LDS speed of light",
    "12.2": "LDS statistics",
    "16.1": "Vector L1 speed of light",
    "16.3": "Vector L1 accesses",
    "17.1": "L2 speed of light",
    "17.2": "L2-fabric interface",
}
# The top kernels, the system and the roofline, which every report has.
_WITHOUT_METRICS = ("0", "0.1", "0.2", "1", "1.1", "4", "4.1", "4.2")
# Version 3.0 took hardware blocks, and these are the counters' prefixes.
_HARDWARE = {name: f"{name}_" for name in ("SQ", "SQC", "TA", "TCP", "TCC", "SPI")}
_HARDWARE["LDS"] = "SQ_LDS_"
_ID = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}")
_COUNTS = ("Work Items", "Wavefronts", "Registers", "Bytes", "ns", "CUs")

_MATRIX = {
    "MFMA FLOPs (F8)": "matrix_fp8",
    "MFMA FLOPs (BF16)": "matrix_bf16",
    "MFMA FLOPs (F16)": "matrix_fp16",
    "MFMA FLOPs (F32)": "matrix_fp32",
    "MFMA FLOPs (F64)": "matrix_fp64",
    "MFMA FLOPs (F6F4)": "matrix_fp4",
    "MFMA IOPs (Int8)": "matrix_int8",
}

# Name, unit, formula and peak.
_Entry = tuple[str, str, str, str]


class Row(NamedTuple):
    """A metric, with every id that it has."""

    metric: Metric
    ids: tuple[str, ...]
    formula: str
    peak: str


def memory_of(family: str) -> tuple[str, int]:
    """The prefix of the counters of traffic beyond the L2, and the bytes in a line of the L1."""
    return ("TCC_EA", 64) if family == "gfx90a" else ("TCC_EA0", 128)


def _busy(name: str, cycles: str) -> _Entry:
    return name, "Percent", f"100 * {cycles} / (cycles * units)", "100"


def _hit_rate(name: str, hits: str, misses: str) -> _Entry:
    return name, "Percent", f"100 * {hits} / ({hits} + {misses})", "100"


def _speed_of_light(family: str, fabric: str, line: int) -> list[_Entry]:
    rates = PER_CLOCK[family]
    each, scalar = "{} * units * ghz".format, "64 * scalar_caches * ghz"
    active = "round(mean(4 * SQ_BUSY_CU_CYCLES / cycles))"
    # fmt: off
    return [
        ("VALU FLOPs", "GFLOP/s", "(vector_fp16 + vector_fp32 + vector_fp64) / T",
         each(rates["vector_fp32"])),
        ("VALU IOPs", "GIOP/s", "64 * (SQ_INSTS_VALU_INT32 + SQ_INSTS_VALU_INT64) / T", each(128)),
        *((name, "GIOP/s" if "int" in spec else "GFLOP/s", f"{spec} / T", each(rates[spec]))
          for name, spec in _MATRIX.items() if spec in rates),
        ("Active CUs", "CUs",
         f"floor(min(units, 8 * {active} / waves_per_unit + min({active} % waves_per_unit, 8)))",
         "units"),
        _busy("SALU Utilization", "SQ_ACTIVE_INST_SCA"),
        _busy("VALU Utilization", "SQ_ACTIVE_INST_VALU"),
        _busy("MFMA Utilization", "0.25 * SQ_VALU_MFMA_BUSY_CYCLES"),
        _busy("VMEM Utilization", "(SQ_ACTIVE_INST_FLAT + SQ_ACTIVE_INST_VMEM)"),
        _busy("Branch Utilization", "SQ_ACTIVE_INST_MISC"),
        ("VALU Active Threads", "Threads", "SQ_THREAD_CYCLES_VALU / SQ_ACTIVE_INST_VALU", "64"),
        ("IPC", "Instr/cycle", "SQ_INSTS / SQ_BUSY_CU_CYCLES", "5"),
        ("Wavefront Occupancy", "Wavefronts", "SQ_LEVEL_WAVES_ACCUM / cycles",
         "waves_per_unit * units"),
        ("Theoretical LDS Bandwidth", "GB/s", "128 * lds_cycles / T", each(128)),
        ("LDS Bank Conflicts/Access", "Conflicts/access", "SQ_LDS_BANK_CONFLICT / lds_cycles",
         "32"),
        ("vL1D Cache Hit Rate", "Percent", "100 * l1_hits / TCP_TOTAL_CACHE_ACCESSES_sum", "100"),
        ("vL1D Cache BW", "GB/s", "l1_bytes / T", each(line)),
        _hit_rate("L2 Cache Hit Rate", "TCC_HIT_sum", "TCC_MISS_sum"),
        ("L2 Cache BW", "GB/s", "l2_bytes / T", f"{line} * l2_channels * ghz"),
        ("L2-Fabric Read BW", "GB/s", "hbm_read / T", "memory_gbps"),
        ("L2-Fabric Write BW", "GB/s", "hbm_write / T", "memory_gbps"),
        ("L2-Fabric Read Latency", "Cycles", f"{fabric}_RDREQ_LEVEL_sum / {fabric}_RDREQ_sum", ""),
        ("L2-Fabric Write Latency", "Cycles", f"{fabric}_WRREQ_LEVEL_sum / {fabric}_WRREQ_sum", ""),
        _hit_rate("sL1D Cache Hit Rate", "SQC_DCACHE_HITS", "SQC_DCACHE_MISSES"),
        ("sL1D Cache BW", "GB/s", "64 * SQC_DCACHE_REQ / T", scalar),
        _hit_rate("L1I Hit Rate", "SQC_ICACHE_HITS", "SQC_ICACHE_MISSES"),
        ("L1I BW", "GB/s", "64 * SQC_ICACHE_REQ / T", scalar),
        ("L1I Fetch Latency", "Cycles", "SQ_IFETCH_LEVEL_ACCUM / SQ_IFETCH", ""),
        # Version 3.4 added this row, and its place here moves no other id.
        _busy("CU Utilization", "SQ_BUSY_CU_CYCLES"),
    ]
    # fmt: on


def _details(family: str, fabric: str, line: int) -> dict[str, tuple[str, str, str] | str]:
    """By id: a name, a unit and a formula, or the name of a row of the speed of light."""
    newest = family == "gfx950"
    waves = " + ".join(f"SPI_CS{pipe}_WAVE" for pipe in range(4)) if newest else "SPI_CSN_WAVE"
    total, percent = "Cycles per kernel", "Percent"
    # fmt: off
    return {
        "7.1.0": ("Grid Size", "Work Items", "blocks * threads"),
        "7.1.1": ("Workgroup Size", "Work Items", "threads"),
        "7.1.2": ("Total Wavefronts", "Wavefronts", f"first({waves}, SQ_WAVES)"),
        "7.1.3": ("Saved Wavefronts", "Wavefronts", "SQ_WAVES_SAVED"),
        "7.1.4": ("Restored Wavefronts", "Wavefronts", "SQ_WAVES_RESTORED"),
        "7.1.5": ("VGPRs", "Registers", "registers"),
        "7.1.6": ("AGPRs", "Registers", "accumulators"),
        "7.1.7": ("SGPRs", "Registers", "scalar_registers"),
        "7.1.8": ("LDS Allocation", "Bytes", "shared_bytes"),
        "7.1.9": ("Scratch Allocation", "Bytes", "scratch_bytes"),
        "7.2.0": ("Kernel Time", "ns", "T"),
        "7.2.1": ("Kernel Time (Cycles)", total, "cycles"),
        "7.2.2": ("Instructions per wavefront", "Instr/wavefront", "SQ_INSTS / SQ_WAVES"),
        "7.2.3": ("Wave Cycles", total, "4 * SQ_WAVE_CYCLES"),
        "7.2.4": ("Dependency Wait Cycles", total, "4 * SQ_WAIT_ANY"),
        "7.2.5": ("Issue Wait Cycles", total, "4 * SQ_WAIT_INST_ANY"),
        "7.2.6": ("Active Cycles", total, "4 * SQ_ACTIVE_INST_ANY"),
        "7.2.7": "Wavefront Occupancy",
        "12.1.0": ("LDS Utilization", percent, "100 * SQ_LDS_IDX_ACTIVE / (cycles * units)"),
        "12.1.1": ("Access Rate", percent, "200 * SQ_ACTIVE_INST_LDS / (cycles * units)"),
        "12.1.2": ("LDS Bandwidth Utilization", percent, "100 * lds_cycles / (T * units * ghz)"),
        "12.1.3": ("Bank Conflict Rate", percent, "100 * SQ_LDS_BANK_CONFLICT / (32 * lds_cycles)"),
        "12.2.8" if newest else "12.2.2":
            ("LDS Latency", "Cycles", "SQ_INST_LEVEL_LDS_ACCUM / SQ_INSTS_LDS"),
        "16.1.0": "vL1D Cache Hit Rate",
        "16.1.1": ("L1 Bandwidth Utilization", percent,
                   "100 * TCP_TOTAL_CACHE_ACCESSES_sum / (T * units * ghz)"),
        "16.1.2": ("L1 Utilization", percent, "100 * TCP_GATE_EN2_sum / TCP_GATE_EN1_sum"),
        "16.1.3": ("Coalescing", percent,
                   "1600 * TA_TOTAL_WAVEFRONTS_sum / TCP_TOTAL_ACCESSES_sum"),
        "16.3.9": ("L1-L2 BW", "GB/s", f"({line} * TCP_TCC_READ_REQ_sum + 64 * l1_writes) / T"),
        "17.1.0": ("L2 Utilization", percent, "100 * TCC_BUSY_sum / (l2_channels * cycles)"),
        "17.1.1": ("Peak Bandwidth", percent, "100 * TCC_REQ_sum / (T * l2_channels * ghz)"),
        "17.1.2": "L2 Cache Hit Rate",
        "17.1.3": "L2-Fabric Read BW",
        "17.1.4": "L2-Fabric Write BW",
        "17.2.1": ("HBM Read Traffic", percent,
                   f"100 * {fabric}_RDREQ_DRAM_sum / {fabric}_RDREQ_sum"),
        "17.2.5": ("HBM Write and Atomic Traffic", percent,
                   f"100 * {fabric}_WRREQ_DRAM_sum / {fabric}_WRREQ_sum"),
        "17.2.11": ("Atomic Latency", "Cycles", f"{fabric}_ATOMIC_LEVEL_sum / {fabric}_ATOMIC_sum"),
    }
    # fmt: on


@functools.cache
def rows(family: str) -> tuple[Row, ...]:
    """The metrics of gfx90a, gfx942 or gfx950, whose formulas use the terms of `amd.sheet`."""
    fabric, line = memory_of(family)
    entries = {f"2.1.{n}": row for n, row in enumerate(_speed_of_light(family, fabric, line))}
    details = _details(family, fabric, line)
    entries |= {at: (*row, "") for at, row in details.items() if isinstance(row, tuple)}
    found = []
    for at, (name, unit, formula, peak) in entries.items():
        count = unit in (*_COUNTS, "Cycles per kernel") and name != "Wavefront Occupancy"
        metric = Metric(
            name=name, title=name, unit=unit, category=_heading(at), rate=not count, id=at
        )
        again = (other for other, row in details.items() if row == name)
        found.append(Row(metric, (at, *again), formula, peak))
    return tuple(found)


def blocks(sheet: Sheet, ids: Sequence[str]) -> list[Metric]:
    """The metrics of these panels, tables, rows and hardware blocks, under the ids asked for."""
    found: dict[str, Metric] = {}
    for text in (word for given in ids for word in given.replace(",", " ").split() or [""]):
        for metric in _block(sheet, text):
            found.setdefault(metric.name, metric)
    return list(found.values())


def _block(sheet: Sheet, text: str) -> list[Metric]:
    if not (_ID.fullmatch(text) or text.upper() in _HARDWARE):
        raise UsageError(
            f"-b: cannot read '{text}'; give a panel, a table or a metric, as in 7, 7.1 or 7.1.2, "
            f"or one of {', '.join(_HARDWARE)}"
        )
    if text in _WITHOUT_METRICS:
        return []
    if sheet.architecture not in FAMILIES:
        raise UsageError(
            f"-b {text}: rocprof-compute's panels are for AMD Instinct GPUs, and this recording is "
            f"of {sheet.architecture or 'an unnamed device'}; choose with --metrics or --profile"
        )
    known = rows(FAMILIES[sheet.architecture])
    if prefix := _HARDWARE.get(text.upper()):
        return [
            row.metric
            for row in known
            if any(name.startswith(prefix) for name in sheet.counters([row.metric.name]))
        ]
    places = sorted((_numbers(at), at, row.metric) for row in known for at in row.ids)
    wanted = _numbers(text)
    chosen = [(at, metric) for key, at, metric in places if key[: len(wanted)] == wanted]
    if not chosen:
        beside = [at for key, at, _ in places if key[:2] == wanted[:2]]
        offer = f"{beside[0]} to {beside[-1]}" if len(beside) > 5 else ", ".join(beside)
        raise UsageError(
            f"-b {text}: kernscope has no such {('panel', 'table', 'metric')[len(wanted) - 1]} for "
            f"{sheet.architecture}; it has {offer or ', '.join(('0', '1', '4', *_TABLES))}"
        )
    return [structs.replace(metric, id=at, category=_heading(at)) for at, metric in chosen]


def _numbers(at: str) -> tuple[int, ...]:
    return tuple(map(int, at.split(".")))


def _heading(at: str) -> str:
    table = at.rpartition(".")[0]
    return f"{table} {_TABLES[table]}"
