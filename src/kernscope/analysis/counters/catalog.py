"""The metrics that have one name on every vendor, and the named sets of them."""

from kernscope.model.profile import Metric

# A category's heading, in the order of a report.
HEADINGS = {
    "memory_bandwidth": "Memory bandwidth",
    "memory_cache": "Cache performance",
    "memory_pattern": "Memory access patterns",
    "memory_lds": "Shared memory (LDS)",
    "compute": "Compute",
    "flops": "Operations by type",
    "occupancy": "Occupancy",
    "launch": "Launch",
    "stall": "Stall reasons",
    "counter": "Counters",
}
# The keys of `Roofs.gflops`. Each has a metric, `flops.SPEC`.
SPECS = (
    "vector_fp64", "vector_fp32", "vector_fp16", "matrix_fp64", "matrix_fp32", "matrix_tf32",
    "matrix_fp16", "matrix_bf16", "matrix_fp8", "matrix_fp4", "matrix_int8",
)  # fmt: skip


def spec_name(spec: str) -> str:
    """As in `matrix BF16`, which fits into a sentence."""
    unit, _, kind = spec.partition("_")
    return f"{unit} {kind.upper()}".strip()


def spec_title(spec: str) -> str:
    name = spec_name(spec)
    return name[:1].upper() + name[1:]


_PERCENT, _BYTES, _GBPS, _INTENSITY = "Percent", "Bytes", "GB/s", "FLOPs/Byte"
_COUNT_UNITS = (_BYTES, "FLOPS", "OPS", "Blocks", "Threads", "Registers", "Waves")

# Name, title, unit and description, by category. The units of Metrix's metrics are its spelling.
# fmt: off
_TABLE: dict[str, list[tuple[str, str, str, str]]] = {
    "memory_bandwidth": [
        ("memory.hbm_read_bandwidth", "HBM read bandwidth", _GBPS,
         "Bytes read from device memory, over the kernel's time."),
        ("memory.hbm_write_bandwidth", "HBM write bandwidth", _GBPS,
         "Bytes written to device memory, over the kernel's time. Writes that are still in the L2 "
         "when the kernel ends are counted for a later one."),
        ("memory.hbm_bandwidth_utilization", "HBM bandwidth utilization", _PERCENT,
         "Read and write bandwidth as a share of the memory's theoretical peak."),
        ("memory.bytes_transferred_hbm", "Bytes moved, HBM", _BYTES,
         "Bytes read from and written to device memory."),
        ("memory.bytes_transferred_l2", "Bytes moved, L2", _BYTES,
         "Bytes asked of the L2, in whole sectors or lines."),
        ("memory.bytes_transferred_l1", "Bytes moved, L1", _BYTES,
         "Bytes asked of the L1, in whole sectors or lines."),
    ],
    "memory_cache": [
        ("memory.l1_hit_rate", "L1 hit rate", _PERCENT, "Accesses that the L1 served itself."),
        ("memory.l2_hit_rate", "L2 hit rate", _PERCENT, "Accesses that the L2 served itself."),
        ("memory.l2_bandwidth", "L2 bandwidth", _GBPS,
         "Bytes asked of the L2, over the kernel's time."),
    ],
    "memory_pattern": [
        ("memory.coalescing_efficiency", "Coalescing efficiency", _PERCENT,
         "How well the threads of a warp share memory transactions. On NVIDIA it is the share of "
         "moved bytes that were used. On AMD a dense copy of doubles scores 25, so a low score "
         "proves nothing there."),
        ("memory.global_load_efficiency", "Global load efficiency", _PERCENT,
         "Coalescing of loads alone. On AMD it is load instructions for each request to the L2."),
        ("memory.global_store_efficiency", "Global store efficiency", _PERCENT,
         "Coalescing of stores alone. On AMD it is store instructions for each request to the L2."),
        ("memory.sectors_per_request", "Sectors a request", "Sectors",
         "32-byte sectors that a warp's global load or store touches. Dense floats touch 4."),
        ("memory.local_traffic", "Local-memory share of L1 traffic", _PERCENT,
         "Traffic of spilled registers and of per-thread arrays, as a share of the L1's."),
        ("memory.atomic_latency", "Atomic latency", "Cycles",
         "Mean time of an atomic operation beyond the L2."),
    ],
    "memory_lds": [
        ("memory.lds_bank_conflicts", "Bank conflicts", "Conflicts per Access",
         "Extra cycles that bank conflicts cost, for each shared-memory instruction of a warp."),
        ("memory.lds_conflict_share", "Cycles lost to conflicts", _PERCENT,
         "The share of shared memory's busy cycles that went to bank conflicts."),
        ("memory.lds_utilization", "Shared memory busy", _PERCENT,
         "The share of cycles in which shared memory was busy, conflicts included."),
    ],
    "compute": [
        ("compute.total_flops", "Floating-point operations", "FLOPS",
         "A count, over vector and matrix units and all types. A multiply-add is two."),
        ("compute.hbm_gflops", "Compute throughput", "GFLOP/s",
         "Floating-point operations over the kernel's time."),
        ("compute.hbm_arithmetic_intensity", "Arithmetic intensity, HBM", _INTENSITY,
         "Floating-point operations for each byte of device-memory traffic."),
        ("compute.l2_arithmetic_intensity", "Arithmetic intensity, L2", _INTENSITY,
         "Floating-point operations for each byte of L2 traffic."),
        ("compute.l1_arithmetic_intensity", "Arithmetic intensity, L1", _INTENSITY,
         "Floating-point operations for each byte of L1 traffic."),
        ("compute.fma_share", "Multiply-add share", _PERCENT,
         "The share of the vector units' floating-point operations done as multiply-adds."),
        ("compute.matrix_utilization", "Matrix units busy", _PERCENT,
         "The share of cycles in which tensor cores, MFMA units or cube cores were busy."),
        ("compute.vector_utilization", "Vector units busy", _PERCENT,
         "The share of cycles in which vector units were busy, whatever the instruction. On NVIDIA "
         "it is the share of issue slots that were used."),
    ],
    "flops": [
        (f"flops.{spec}", spec_title(spec),
         "OPS" if "int" in spec else "FLOPS",
         f"Operations on {spec[7:].upper()} inputs in the {spec[:6]} units.")
        for spec in SPECS
    ],
    "occupancy": [
        ("occupancy.achieved", "Achieved occupancy", _PERCENT,
         "Resident warps as a share of the most that fit, averaged over time."),
        ("occupancy.theoretical", "Theoretical occupancy", _PERCENT,
         "The occupancy that the block's size, registers and shared memory allow."),
    ],
    "launch": [
        ("launch.grid_size", "Grid size", "Blocks", "Thread blocks (workgroups) launched."),
        ("launch.block_size", "Block size", "Threads", "Threads in a block."),
        ("launch.waves", "Waves of blocks", "Waves",
         "The grid, over the blocks that the whole device holds at once."),
        ("launch.registers", "Registers a thread", "Registers", "Vector registers of a thread."),
        ("launch.shared_memory", "Shared memory a block", _BYTES, "Static and dynamic together."),
        ("launch.local_memory", "Local memory a thread", _BYTES,
         "Scratch memory for spilled registers and per-thread arrays."),
    ],
    "stall": [
        (f"stall.{name}", title, _PERCENT, f"The share of resident warps' cycles spent {doing}.")
        for name, title, doing in (
            ("memory", "Waiting for memory", "waiting for global or local memory"),
            ("shared_memory", "Waiting for shared memory",
             "waiting for shared memory, or the other units on its queue"),
            ("barrier", "Waiting at a barrier", "at a barrier or a memory fence"),
            ("math", "Waiting for a busy unit", "waiting for an arithmetic unit to be free"),
            ("dependency", "Waiting for a result",
             "waiting for an earlier instruction; on AMD that includes memory and barriers"),
            ("issue", "Waiting to be issued", "ready, while another warp was issued"),
            ("instruction_fetch", "Waiting for instructions", "waiting for the next instruction"),
        )
    ],
}
# fmt: on

METRICS = {
    name: Metric(
        name=name,
        title=title,
        unit=unit,
        category=category,
        description=description,
        rate=unit not in _COUNT_UNITS,
    )
    for category, rows in _TABLE.items()
    for name, title, unit, description in rows
}


def _named(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}.{name}" for name in names.split())


_BANDWIDTH = _named(
    "memory",
    "hbm_bandwidth_utilization hbm_read_bandwidth hbm_write_bandwidth bytes_transferred_hbm "
    "l2_bandwidth",
)
_CACHE = _named("memory", "l1_hit_rate l2_hit_rate l2_bandwidth coalescing_efficiency")
_PATTERNS = _named(
    "memory", "global_load_efficiency global_store_efficiency lds_bank_conflicts atomic_latency"
)
_COMPUTE = _named(
    "compute",
    "total_flops hbm_gflops hbm_arithmetic_intensity l2_arithmetic_intensity "
    "l1_arithmetic_intensity",
)
# What each is for, and its metrics.
PROFILES: dict[str, tuple[str, tuple[str, ...]]] = {
    "quick": ("A first look", _named("memory", "hbm_bandwidth_utilization l2_hit_rate")),
    "memory": ("The whole memory system", tuple(dict.fromkeys(_BANDWIDTH + _CACHE + _PATTERNS))),
    "memory_bandwidth": ("Traffic to device memory and the L2", _BANDWIDTH),
    "memory_cache": ("Hit rates and coalescing", _CACHE),
    "compute": ("Operations, and the intensities of a roofline", _COMPUTE),
}
ROOFLINE = (
    *_COMPUTE,
    *_named("memory", "bytes_transferred_hbm bytes_transferred_l2 bytes_transferred_l1"),
)
