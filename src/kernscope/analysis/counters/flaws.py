"""The flaws that counters can show. docs/diagnosis.md lists each rule with its thresholds."""

import math
from collections.abc import Callable, Mapping

from kernscope.analysis.counters.amd import lds_bytes
from kernscope.analysis.counters.figures import Figures
from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.model.profile import Finding, Gpu
from kernscope.model.work import PRODUCTS

# The percentage of each limit that a kernel reaches.
Reach = Mapping[str, float]
Rule = Callable[[Figures, Gpu, Reach], Finding | None]

# A kernel shorter than this, in µs, takes about as long as launching it does.
TINY_US = 5
# Less scratch memory than this, in bytes, may be a stack that is hardly used.
_MOST_STACK = 128
_UNITS = {"cuda": "SMs", "rocm": "compute units", "npu": "cores"}


def _uncoalesced(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    m = kernel.metrics
    sides = {
        word: m[name]
        for word in ("load", "store")
        if m.get(name := f"memory.global_{word}_efficiency")
        # Beside bulk copies, a product's loads of its bias hardly matter.
        and kernel.rates.get(word, math.inf) >= 0.1 * kernel.rates.get("l2", 0)
    }
    if not sides:
        return None
    side = min(sides, key=sides.__getitem__)
    busiest = max(reach.get(level, 0) for level in ("hbm", "l2", "l1"))
    if "hbm" in reach and busiest < 20 and m.get("stall.memory", 0) < 30:
        return None
    if gpu.kind == "rocm":
        # No contiguous access of a wavefront needs more than 16 requests.
        moved = m.get(f"memory.hbm_{'read' if side == 'load' else 'write'}_bandwidth")
        if sides[side] >= 4 or (moved is not None and moved < 0.1 * kernel.rates.get("hbm", 0)):
            return None
        evidence = f"a wavefront's {side} makes {100 / sides[side]:.0f} requests to the L2"
    else:
        overall = m.get("memory.coalescing_efficiency")
        sectors = m.get("memory.sectors_per_request")
        # A value that all threads read uses little of its sector, and costs one sector only.
        if sides[side] > 55 or (overall or 0) > 75 or (sectors is not None and sectors < 3):
            return None
        used = (overall or 0) / 100 * kernel.rates.get("l1", 0)
        if reach.get("hbm", 0) >= 80 and kernel.rates.get("hbm", 0) < 1.25 * used:
            return None  # the caches gather the pieces, and device memory moves no more
        evidence = f"{side}s use {sides[side]:.3g}% of the bytes that they move"
        evidence += f", and a request touches {sectors:.3g} sectors" if sectors else ""
    return Finding(
        flaw="uncoalesced",
        evidence=evidence,
        change=f"Let neighbouring threads {side} neighbouring addresses: swap the indices, store "
        "each field in an array of its own, or pass tiles through shared memory.",
    )


def _bank_conflicts(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    m = kernel.metrics
    lost, each = m.get("memory.lds_conflict_share"), m.get("memory.lds_bank_conflicts")
    busy = m.get("memory.lds_utilization")
    # NVIDIA's counter also has the cycles in which another client used a bank.
    if each is not None and each < 0.5:
        return None
    # There an access takes four cycles at most, so losing two is a third of them or more.
    if lost is None and not (gpu.kind == "cuda" and (each or 0) >= 2):
        return None
    if (lost is not None and lost < 30) or (busy is not None and busy < 20):
        return None
    if _is_tiny(kernel) or any(
        reach[key] >= 80 for key in reach if key == "hbm" or key.startswith("matrix")
    ):
        return None
    parts = (
        lost and f"{lost:.0f}% of shared memory's cycles go to conflicts",
        each and f"an access loses {each:.3g} cycles",
        busy and f"shared memory is busy {busy:.0f}% of the time",
    )
    return Finding(
        flaw="bank_conflicts",
        evidence="; ".join(part for part in parts if isinstance(part, str)),
        change="Pad each row of the shared array by one element, or swizzle its columns, so that "
        "a warp's threads fall in different banks.",
    )


def _spills(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    m = kernel.metrics
    traffic, size = m.get("memory.local_traffic"), m.get("launch.local_memory")
    if traffic is not None and traffic >= 10:
        evidence = f"{traffic:.0f}% of the L1's traffic is local memory"
    elif gpu.kind == "rocm" and (size or 0) >= _MOST_STACK and max(reach.values(), default=0) < 80:
        evidence = f"a thread has {size:.0f} bytes of scratch memory"
    else:
        return None
    if registers := m.get("launch.registers"):
        evidence += f", at {registers:.0f} registers a thread"
    return Finding(
        flaw="spills",
        evidence=evidence,
        change="Allow more registers (loosen __launch_bounds__ or the register limit), keep fewer "
        "values alive, and index per-thread arrays only by constants.",
    )


def _small_grid(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    m, units = kernel.metrics, gpu.facts.get("units")
    blocks, waves = m.get("launch.grid_size"), m.get("launch.waves")
    if not units or not blocks or _is_near_a_limit(reach) or _is_tiny(kernel):
        return None
    if blocks < 0.75 * units:
        evidence = f"{blocks:.0f} block{'s' * (blocks >= 1.5)} for {units:.0f} {_UNITS[gpu.kind]}"
    elif waves is not None and waves < 0.25 and m.get("occupancy.achieved", 100) < 25:
        evidence = f"{blocks:.0f} blocks are {waves:.0%} of what the device holds at once"
    else:
        return None
    return Finding(
        flaw="small_grid",
        evidence=evidence,
        change="Launch more blocks: give each thread less work, split a long loop or a reduction "
        "among blocks, or batch several problems into one launch.",
    )


def _low_occupancy(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    m = kernel.metrics
    allowed, achieved = m.get("occupancy.theoretical"), m.get("occupancy.achieved")
    if allowed is None or allowed > 50 or (allowed if achieved is None else achieved) > 35:
        return None
    # Kernels for matrix units keep few warps on purpose, and hide latency by pipelining.
    matrix = [percent for key, percent in reach.items() if key.startswith("matrix")]
    if "hbm" not in reach or max(matrix, default=m.get("compute.matrix_utilization", 100)) >= 20:
        return None
    if _is_near_a_limit(reach) or _is_tiny(kernel) or _small_grid(kernel, gpu, reach):
        return None
    threads, shared = m.get("launch.block_size", 0), m.get("launch.shared_memory", 0)
    room = gpu.facts.get("waves_per_unit", 0) * gpu.facts.get("wave_size", 0)
    resident = round(allowed / 100 * room / threads) if threads else 0
    capacity = gpu.facts.get("shared_per_unit", lds_bytes(gpu.architecture))
    if not resident:
        cause, change = "the block's resources", "Use fewer registers or less shared memory."
    elif (shared + gpu.facts.get("shared_reserved", 0)) * (resident + 1) > capacity:
        cause = f"{shared / 1024:.3g} KiB of shared memory a block"
        change = "Use less shared memory a block, or more threads for the same tile."
    elif resident >= gpu.facts.get("blocks_per_unit", float("inf")):
        cause, change = f"blocks of {threads:.0f} threads", "Use blocks of 128 threads or more."
    else:
        cause = f"{m.get('launch.registers', 0):.0f} registers a thread"
        change = "Use fewer registers: smaller tiles a thread, less unrolling, __launch_bounds__."
    evidence = f"occupancy is held to {allowed:.3g}% by {cause}"
    evidence += "" if achieved is None else f", and reaches {achieved:.3g}%"
    return Finding(flaw="low_occupancy", evidence=evidence, change=change)


def _idle_matrix_units(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    m = kernel.metrics
    matrix = [rate for key, rate in kernel.rates.items() if key.startswith("matrix")]
    if not matrix or any(matrix) or _spills(kernel, gpu, reach) or _is_tiny(kernel):
        return None
    if m.get("compute.matrix_utilization", 0) >= 5:
        return None
    reuse, fma = m.get("compute.hbm_arithmetic_intensity", 0), m.get("compute.fma_share", 0)
    # A product fetches operands for its multiply-adds all along; a polynomial or a chain does not.
    per_byte = m.get("compute.l1_arithmetic_intensity", float("inf"))
    fed = per_byte <= (64 if m.get("memory.lds_utilization", 0) >= 15 else 8)
    named = category_of_kernel(kernel.name) in PRODUCTS
    if not ((named and reuse >= 8) or (reuse >= 32 and fma >= 80 and fed)):
        return None
    return Finding(
        flaw="idle_matrix_units",
        evidence=f"all {m['compute.hbm_gflops']:,.0f} GFLOP/s are done by vector units, at "
        f"{reuse:,.0f} operations for each byte of device memory",
        change="If this is a matrix product or a convolution, give it to the matrix units: a "
        "library call, tl.dot or mma instructions, in TF32, BF16 or FP16 if the accuracy allows.",
    )


def _launch_overhead(kernel: Figures, gpu: Gpu, reach: Reach) -> Finding | None:
    if kernel.launches < 10 or kernel.mean_us is None:
        return None
    starved = kernel.mean_us < 20 and (kernel.idle_us or 0) > kernel.mean_us
    if not (_is_tiny(kernel) or starved):
        return None
    evidence = f"{kernel.launches:,} launches of {kernel.mean_us:.3g} µs"
    if kernel.idle_us:
        evidence += f", each after {kernel.idle_us:.3g} µs in which no kernel ran"
    return Finding(
        flaw="launch_overhead",
        evidence=evidence,
        change="Do more in each launch (fuse or batch them), replay them as a graph, and do not "
        "synchronise between them.",
    )


def _is_near_a_limit(reach: Reach) -> bool:
    return max(reach.values(), default=0) >= 70


def _is_tiny(kernel: Figures) -> bool:
    return kernel.mean_us is not None and kernel.mean_us < TINY_US


RULES: tuple[Rule, ...] = (
    _launch_overhead,
    _spills,
    _uncoalesced,
    _bank_conflicts,
    _small_grid,
    _low_occupancy,
    _idle_matrix_units,
)
