"""The formulas of AMD's GPUs. docs/counters-amd.md says where they depart from AMD's own tools."""

from kernscope.analysis.counters import amd_panels
from kernscope.analysis.counters.catalog import METRICS
from kernscope.analysis.counters.sheet import LAUNCH, UNTYPED, Sheet, derived

_FACTS = {
    "units": "the number of compute units",
    "xcds": "the number of dies (XCDs)",
    "clock_mhz": "the highest clock",
    "memory_gbps": "the memory's peak bandwidth",
    "wave_size": "the threads in a wavefront",
    "waves_per_unit": "the most wavefronts on a compute unit",
    "l2_channels": "the number of L2 channels",
    "scalar_caches": "the number of scalar caches",
    "register_scale": "the factor by which the profiler counted too few registers",
}
_VECTOR = {"vector_fp16": "F16", "vector_fp32": "F32", "vector_fp64": "F64"}
_CDNA2 = {
    "matrix_fp16": "F16",
    "matrix_bf16": "BF16",
    "matrix_fp32": "F32",
    "matrix_fp64": "F64",
    "matrix_int8": "I8",
}
# The suffixes of the counters of matrix operations.
_MATRIX = {
    "gfx90a": _CDNA2,
    "gfx942": _CDNA2 | {"matrix_fp8": "F8", "matrix_tf32": "XF32"},
    "gfx950": _CDNA2 | {"matrix_fp8": "F8", "matrix_fp4": "F6F4"},
}
# Older profilers lack these counters. rocprof-compute never records TF32's, so that is no news.
_LATE = {"matrix_fp8": "optional({})", "matrix_fp4": "optional({})", "matrix_tf32": "first({}, 0)"}
_FETCHED, _WRITTEN = "1024 * FETCH_SIZE", "1024 * WRITE_SIZE"
_READS = {
    "gfx90a": "first(32 * TCC_EA_RDREQ_32B_sum + 64 * (TCC_EA_RDREQ_sum - TCC_EA_RDREQ_32B_sum), "
    f"{_FETCHED})",
    "gfx942": "first(128 * TCC_BUBBLE_sum + 32 * TCC_EA0_RDREQ_32B_sum "
    f"+ 64 * (TCC_EA0_RDREQ_sum - TCC_BUBBLE_sum - TCC_EA0_RDREQ_32B_sum), {_FETCHED})",
    # TCC_BUBBLE reads 0 here, so the form above, and with it FETCH_SIZE, gives half the bytes.
    "gfx950": "first(32 * TCC_EA0_RDREQ_32B_sum + 64 * TCC_EA0_RDREQ_64B_sum "
    "+ 128 * TCC_EA0_RDREQ_128B_sum, "
    "128 * TCC_EA0_RDREQ_sum - 96 * TCC_EA0_RDREQ_32B_sum - 64 * optional(TCC_EA0_RDREQ_64B_sum))",
}
_EVERYWHERE = LAUNCH | {
    "memory.l2_hit_rate": "100 * TCC_HIT_sum / (TCC_HIT_sum + TCC_MISS_sum)",
    "memory.lds_bank_conflicts": "SQ_LDS_BANK_CONFLICT / SQ_INSTS_LDS",
    "memory.lds_conflict_share": "100 * SQ_LDS_BANK_CONFLICT / SQ_LDS_IDX_ACTIVE",
}
_SHARED = derived("flops", "hbm_read", "hbm_write", "l2_bytes", "l1_bytes")
_ONE_WAIT = "AMD counts all waits for an earlier instruction as one, stall.dependency"
_LACKING = {
    "memory.local_traffic": "AMD counts scratch traffic as global; see launch.local_memory",
    "memory.sectors_per_request": "AMD's caches have no sectors",
    "stall.memory": _ONE_WAIT,
    "stall.barrier": _ONE_WAIT,
    "stall.instruction_fetch": _ONE_WAIT,
    "stall.math": "AMD counts a wait for a busy unit under stall.issue",
}


def sheet(architecture: str) -> Sheet:
    family = amd_panels.FAMILIES.get(architecture)
    if family is None:
        return _minimal(architecture)
    fabric, line = amd_panels.memory_of(family)
    terms = _memory_terms(family, fabric, line) | _compute_terms(family)
    panels = amd_panels.rows(family)
    formulas = _formulas(family, fabric) | {row.metric.name: row.formula for row in panels}
    lacking = _LACKING | {
        name: f"{architecture} has no matrix instructions for this type"
        for name in METRICS
        if name.startswith("flops.") and name not in formulas
    }
    if family == "gfx90a":
        lacking["memory.atomic_latency"] = f"the counter is not trusted on {architecture}"
    if architecture == "gfx908":
        lacking |= _beyond_cdna1(formulas, terms)
        formulas["launch.registers"] = "registers"
    return Sheet(
        architecture=architecture,
        formulas={name: text for name, text in formulas.items() if name not in lacking},
        terms=terms,
        facts=_FACTS,
        peaks={
            "memory.hbm_read_bandwidth": "memory_gbps",
            "memory.hbm_write_bandwidth": "memory_gbps",
            "memory.l2_bandwidth": "128 * l2_channels * ghz",
        }
        | {row.metric.name: row.peak for row in panels if row.peak},
        lacking=lacking,
        extras=tuple(row.metric for row in panels),
        witnesses=("SQ_INSTS",),
    )


def lds_bytes(architecture: str) -> int:
    """Of one compute unit."""
    return (160 if architecture == "gfx950" else 64) << 10


def _memory_terms(family: str, fabric: str, line: int) -> dict[str, str]:
    return {
        "hbm_read": _READS[family],
        "hbm_write": f"first(64 * {fabric}_WRREQ_64B_sum "
        f"+ 32 * ({fabric}_WRREQ_sum - {fabric}_WRREQ_64B_sum), {_WRITTEN})",
        "l1_bytes": f"{line} * TCP_TOTAL_CACHE_ACCESSES_sum",
        "l1_writes": "TCP_TCC_WRITE_REQ_sum + TCP_TCC_ATOMIC_WITH_RET_REQ_sum "
        "+ TCP_TCC_ATOMIC_WITHOUT_RET_REQ_sum",
        "l1_misses": "TCP_TCC_READ_REQ_sum + l1_writes",
        "l1_hits": "TCP_TOTAL_CACHE_ACCESSES_sum - l1_misses",
        "l2_bytes": "128 * TCC_REQ_sum",
        "l1_to_l2_bytes": f"first({line} * l1_misses, l2_bytes)",
        "lds_cycles": "SQ_LDS_IDX_ACTIVE - SQ_LDS_BANK_CONFLICT",
        "memory_instructions": "first(SQ_INSTS_VMEM_RD + SQ_INSTS_VMEM_WR, "
        "TA_TOTAL_WAVEFRONTS_sum)",
    }


def _compute_terms(family: str) -> dict[str, str]:
    vector = {
        spec: "64 * ({0}ADD_{1} + {0}MUL_{1} + {0}TRANS_{1} + 2 * {0}FMA_{1})".format(
            "SQ_INSTS_VALU_", suffix
        )
        for spec, suffix in _VECTOR.items()
    }
    matrix = {spec: f"512 * SQ_INSTS_VALU_MFMA_MOPS_{end}" for spec, end in _MATRIX[family].items()}
    floating = [_LATE.get(spec, "{}").format(spec) for spec in vector | matrix if "int" not in spec]
    counted = " + ".join(f"first({spec}, 0)" for spec in matrix)
    return {
        **vector,
        **matrix,
        UNTYPED: f"SQ_VALU_MFMA_BUSY_CYCLES * (1 - min(1, {counted}))",
        "flops": " + ".join([*floating, f"barring({UNTYPED})"]),
        "fused": "128 * (SQ_INSTS_VALU_FMA_F16 + SQ_INSTS_VALU_FMA_F32 + SQ_INSTS_VALU_FMA_F64)",
        "ghz": "clock_mhz / 1000",
        "cycles": "GRBM_GUI_ACTIVE / xcds",
        "wave_quads": "first(SQ_WAIT_ANY + SQ_WAIT_INST_ANY + SQ_ACTIVE_INST_ANY, SQ_WAVE_CYCLES)",
        "block_waves": "ceil(threads / wave_size)",
        # Both kinds come from one file of registers, and profilers misplace the line between them.
        "all_registers": "first(registers + accumulators, register_scale * registers)",
        # Each of a compute unit's four SIMDs has 512 registers a lane, given out in eights.
        "simd_waves": "floor(64 / max(1, ceil(all_registers / 8)))",
        "resident_blocks": "max(1, floor(min(min(waves_per_unit, 4 * simd_waves) / block_waves, "
        f"{lds_bytes(family)} / max(1, shared_bytes))))",
    }


def _formulas(family: str, fabric: str) -> dict[str, str]:
    return {
        **_SHARED,
        **_EVERYWHERE,
        **{f"flops.{spec}": spec for spec in _VECTOR | _MATRIX[family]},
        "memory.l2_bandwidth": "first(128 * (TCC_HIT_sum + TCC_MISS_sum), l2_bytes) / T",
        "memory.l1_hit_rate": "100 * l1_hits / TCP_TOTAL_CACHE_ACCESSES_sum",
        "memory.coalescing_efficiency": _share(
            "16 * memory_instructions", "TCP_TOTAL_ACCESSES_sum"
        ),
        "memory.global_load_efficiency": _share("SQ_INSTS_VMEM_RD", "TCP_TCC_READ_REQ_sum"),
        "memory.global_store_efficiency": _share("SQ_INSTS_VMEM_WR", "TCP_TCC_WRITE_REQ_sum"),
        "memory.atomic_latency": f"{fabric}_ATOMIC_LEVEL_sum / {fabric}_ATOMIC_sum",
        "memory.lds_utilization": "100 * SQ_LDS_IDX_ACTIVE / (cycles * units)",
        "compute.l2_arithmetic_intensity": "flops / l1_to_l2_bytes",
        "compute.fma_share": "100 * fused / (vector_fp16 + vector_fp32 + vector_fp64)",
        "compute.matrix_utilization": "100 * SQ_VALU_MFMA_BUSY_CYCLES / (4 * cycles * units)",
        "compute.vector_utilization": "100 * SQ_ACTIVE_INST_VALU / (cycles * units)",
        "occupancy.achieved": "100 * 4 * wave_quads / (cycles * units * waves_per_unit)",
        "occupancy.theoretical": "100 * resident_blocks * block_waves / waves_per_unit",
        "launch.registers": "all_registers",
        "launch.waves": "blocks / (resident_blocks * units)",
        "stall.dependency": "100 * SQ_WAIT_ANY / wave_quads",
        "stall.issue": "100 * SQ_WAIT_INST_ANY / wave_quads",
        "stall.shared_memory": "100 * SQ_WAIT_INST_LDS / wave_quads",
    }


def _share(part: str, whole: str) -> str:
    return f"100 * min({part}, {whole}) / {whole}"


def _beyond_cdna1(formulas: dict[str, str], terms: dict[str, str]) -> dict[str, str]:
    draft = Sheet(architecture="gfx908", formulas=formulas, terms=terms)
    typed = ("SQ_INSTS_VALU_", "SQ_VALU_MFMA_")
    return {
        name: "gfx908 does not count operations by their type"
        for name in formulas
        if any(counter.startswith(typed) for counter in draft.counters([name]))
    } | dict.fromkeys(
        ("occupancy.theoretical", "launch.waves"), "kernscope does not model gfx908's registers"
    )


def _minimal(architecture: str) -> Sheet:
    traffic = {name: text for name, text in _SHARED.items() if name.startswith("memory.")}
    formulas = _EVERYWHERE | {name: text for name, text in traffic.items() if "hbm" in name}
    if not architecture:  # what the profiler's counts of registers mean depends on it
        del formulas["launch.registers"]
    formulas["memory.l2_hit_rate"] = (
        f"first({formulas['memory.l2_hit_rate']}, "
        "100 * GL2C_HIT_sum / (GL2C_HIT_sum + GL2C_MISS_sum))"
    )
    reason = (
        f"kernscope has no formula for it on {architecture}"
        if architecture
        else "the recording does not name the GPU's architecture"
    )
    return Sheet(
        architecture=architecture,
        formulas=formulas,
        terms={"hbm_read": _FETCHED, "hbm_write": _WRITTEN},
        facts=_FACTS,
        lacking={name: reason for name in METRICS if name not in formulas},
    )
