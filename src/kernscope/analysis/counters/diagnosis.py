"""What bounds a kernel, how far it is from that bound, and what to try."""

from kernscope.analysis.counters import flaws
from kernscope.analysis.counters.catalog import spec_name
from kernscope.analysis.counters.figures import Figures
from kernscope.model.profile import Diagnosis, Gpu, Roofs

# Percentages of a limit: from which it is the bound, from which it is reached, and beyond which
# the counters or the roof must be wrong.
_BOUND, _REACHED, _IMPOSSIBLE = 60, 80, 115

_LEVELS = {"hbm": "HBM bandwidth", "l2": "L2 bandwidth", "l1": "L1 bandwidth"}
# Units whose limit is being busy all the time: the metric, and what to call the unit.
_BUSY = {
    "lds": ("memory.lds_utilization", "shared memory"),
    "matrix": ("compute.matrix_utilization", "the matrix units"),
    "vector": ("compute.vector_utilization", "the vector units' instruction rate"),
}
_LOOK_UPS = {"l2_requests": ("memory.l2_request_utilization", "the L2's rate of requests")}
# The cube's arithmetic is over all cores, and the other pipes over those that held a block.
_PIPES = {
    "matrix": ("compute.matrix_utilization", "the cube's arithmetic"),
    "vector": ("pipe.vector", "the vector unit"),
    "mte2": ("pipe.mte2", "the cube's loads (MTE2)"),
    "mte1": ("pipe.mte1", "the cube's moves from L1 to L0 (MTE1)"),
    "fixpipe": ("pipe.fixpipe", "the cube's stores (FixPipe)"),
    "vector_mte2": ("pipe.vector_mte2", "the vector unit's loads (MTE2)"),
    "mte3": ("pipe.mte3", "the vector unit's stores (MTE3)"),
    "scalar": ("pipe.scalar", "the cube's scalar instructions"),
    "vector_scalar": ("pipe.vector_scalar", "the vector unit's scalar instructions"),
}
_STALLS = {
    "stall.memory": "for memory",
    "stall.shared_memory": "for shared memory",
    "stall.barrier": "at barriers",
    "stall.math": "for a busy unit",
    "stall.dependency": "for earlier instructions",
    "stall.instruction_fetch": "for instructions to be fetched",
}
_AMD_STALLS = {
    "stall.dependency": "for memory, LDS or barriers",
    "stall.issue": "for a unit to take their instruction",
}
_COALESCING = {"memory.global_load_efficiency", "memory.global_store_efficiency"}
# With these flaws, a limit is reached by work that need not be done.
_WASTE = {"uncoalesced", "bank_conflicts", "spills", "idle_matrix_units", "launch_overhead"}


def diagnose(kernel: Figures, gpu: Gpu, roofs: Roofs | None) -> Diagnosis | None:
    """None where nothing is known that could explain the kernel."""
    reach, words = _limits(kernel, gpu, roofs or Roofs())
    findings = tuple(filter(None, (rule(kernel, gpu, reach) for rule in flaws.RULES)))
    if not reach and not findings:
        return None
    reached = [key for key in reach if reach[key] >= _REACHED and _is_roof(key, gpu)]
    nearest = max(reached or reach, key=reach.__getitem__, default=None)
    percent = reach[nearest] if nearest else 0
    what, how_far = words[nearest] if nearest else ("", "")
    wasteful = any(finding.flaw in _WASTE for finding in findings)
    bound, at_roof = nearest, False
    if percent > _IMPOSSIBLE:
        bound, verdict = (
            None,
            f"No verdict: {how_far} cannot be, so a counter or the roof is wrong.",
        )
    elif reached and not wasteful:
        at_roof, less = True, "move fewer bytes" if nearest in (*_LEVELS, "lds") else "compute less"
        verdict = f"At its roof, {what}: {how_far}. To go faster it must {less}."
        if nearest in _LEVELS and gpu.kind != "npu" and not _COALESCING & kernel.metrics.keys():
            verdict += " These counters do not show whether it uses all that it moves."
    elif percent >= _BOUND:
        verdict = f"Bound by {what}: {how_far}."
        verdict += " Part of that work is avoidable." if wasteful else ""
    else:
        bound, verdict = _far_from_all(
            kernel, gpu, reach, "launch_overhead" in (f.flaw for f in findings)
        )
        verdict += f" Nearest is {what}: {how_far}." if nearest else ""
    return Diagnosis(
        index=kernel.index,
        name=kernel.name,
        share=kernel.share,
        bound=bound,
        roof=nearest,
        pct_of_roof=percent if nearest else None,
        at_roof=at_roof,
        verdict=verdict,
        findings=findings,
        limits=reach,
    )


def name_of(limit: str, gpu: Gpu) -> str:
    """A limit in words, which fit into a sentence."""
    if unit := _units(gpu).get(limit):
        return unit[1]
    return _LEVELS.get(limit) or f"{spec_name(limit)} arithmetic"


def _units(gpu: Gpu) -> dict[str, tuple[str, str]]:
    return _PIPES if gpu.kind == "npu" else _BUSY | _LOOK_UPS


def _is_roof(limit: str, gpu: Gpu) -> bool:
    """An Ascend core's busy pipe may be waiting, and any instruction keeps a vector unit busy."""
    only_busy = _PIPES.keys() - {"matrix"} if gpu.kind == "npu" else {"vector", *_LOOK_UPS}
    return limit not in only_busy


def _limits(
    kernel: Figures, gpu: Gpu, roofs: Roofs
) -> tuple[dict[str, float], dict[str, tuple[str, str]]]:
    """The percentage of each limit that is reached, and its name and that figure in words."""
    reach, words = {}, {}
    for key, roof in (*roofs.gbps.items(), *roofs.gflops.items()):
        if key in kernel.rates and roof.value > 0:
            rate, unit = kernel.rates[key], "GB/s" if key in _LEVELS else "GFLOP/s"
            reach[key] = 100 * rate / roof.value
            words[key] = (
                name_of(key, gpu),
                f"{rate:,.0f} of {roof.value:,.0f} {unit} ({reach[key]:.0f}%, {roof.basis})",
            )
    for key, (metric, name) in _units(gpu).items():
        busy = kernel.metrics.get(metric)
        # A unit's own roof says more, unless the unit is far busier than its operations explain.
        typed = max(
            (reach[spec] for spec in reach if spec.startswith(f"{key}_") and spec in roofs.gflops),
            default=0,
        )
        if busy is not None and busy > typed + (5 if typed < _REACHED else 100):
            reach[key], words[key] = (
                busy,
                (name, f"busy {min(busy, 100) if busy < 105 else busy:.0f}% of the time"),
            )
    return reach, words


def _far_from_all(
    kernel: Figures, gpu: Gpu, reach: dict[str, float], many_launches: bool
) -> tuple[str | None, str]:
    if kernel.mean_us is not None and (many_launches or kernel.mean_us < flaws.TINY_US):
        return (
            "launch",
            f"Bound by its launch: at {kernel.mean_us:.3g} µs it is too short to near a roof.",
        )
    known = kernel.metrics
    if gpu.kind == "npu":
        complete = any(metric in known for metric, _ in _PIPES.values())
    else:
        complete = "hbm" in reach and all(metric in known for metric, _ in _BUSY.values())
    if "hbm" in kernel.rates and "hbm" not in reach and gpu.kind != "npu":
        return None, "The bound is unknown, as is the memory's peak; name the device with --peaks."
    if not complete:
        return None, "These counters do not show the bound; a profile with all metrics would."
    reasons = _STALLS | (_AMD_STALLS if gpu.kind == "rocm" else {})
    stalls = {name: known[name] for name in reasons if name in known}
    worst = max(stalls, key=stalls.__getitem__, default=None)
    waiting = f", and warps wait {reasons[worst]} {stalls[worst]:.0f}% of the time" if worst else ""
    return "latency", f"Bound by latency: no unit is near its limit{waiting}."
