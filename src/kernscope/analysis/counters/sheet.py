"""One architecture's formulas."""

from collections.abc import Iterable

from msgspec import Struct

from kernscope.analysis.counters.catalog import METRICS
from kernscope.analysis.counters.formula import names_in
from kernscope.model.profile import Metric
from kernscope.model.workload import LAUNCH_COLUMNS

# The formulas that need only the launch.
LAUNCH = {
    "launch.grid_size": "blocks",
    "launch.block_size": "threads",
    "launch.registers": "registers",
    "launch.shared_memory": "shared_bytes",
    "launch.local_memory": "scratch_bytes",
}
# The term that bars a total of FLOPs. Its name is the reason that users see.
UNTYPED = "operations_of_the_busy_matrix_units"


def derived(flops: str, hbm_read: str, hbm_write: str, l2: str, l1: str) -> dict[str, str]:
    """The formulas that follow from these terms in the same way on every device."""
    hbm = f"({hbm_read} + {hbm_write})"
    return {
        "memory.hbm_read_bandwidth": f"{hbm_read} / T",
        "memory.hbm_write_bandwidth": f"{hbm_write} / T",
        "memory.hbm_bandwidth_utilization": f"100 * {hbm} / (T * memory_gbps)",
        "memory.bytes_transferred_hbm": hbm[1:-1],
        "memory.bytes_transferred_l2": l2,
        "memory.bytes_transferred_l1": l1,
        "memory.l2_bandwidth": f"{l2} / T",
        "compute.total_flops": flops,
        "compute.hbm_gflops": f"{flops} / T",
        "compute.hbm_arithmetic_intensity": f"{flops} / {hbm}",
        "compute.l2_arithmetic_intensity": f"{flops} / {l2}",
        "compute.l1_arithmetic_intensity": f"{flops} / {l1}",
    }


class Sheet(Struct, frozen=True, kw_only=True):
    """`formulas` and `peaks` are by metric, and `lacking` says why a metric has no formula.

    `terms` are named parts of formulas, and `facts` explains the names from `Gpu.facts` in them.
    `extras` are metrics of this vendor alone, whose category is their heading. `witnesses` are
    counters that every pass collects: where they differ, the passes did different work.
    """

    architecture: str
    formulas: dict[str, str]
    terms: dict[str, str] = {}
    facts: dict[str, str] = {}
    peaks: dict[str, str] = {}
    lacking: dict[str, str] = {}
    extras: tuple[Metric, ...] = ()
    witnesses: tuple[str, ...] = ()

    def metrics(self, *, panels: bool) -> list[Metric]:
        """The catalog's and the vendor's own, with or without rocprof-compute's `panels`."""
        return [*METRICS.values(), *(extra for extra in self.extras if panels or not extra.id)]

    def why_not(self, metric: str) -> str:
        return (
            self.lacking.get(metric) or f"{self.architecture or 'this device'} has no such counter"
        )

    def counters(self, metrics: Iterable[str], *, fallbacks: bool = False) -> list[str]:
        """The counters to collect for these metrics."""
        formulas = (self.formulas[metric] for metric in metrics if metric in self.formulas)
        names = (n for text in formulas for n in names_in(text, self.terms, fallbacks=fallbacks))
        others = {*self.terms, *self.facts, *LAUNCH_COLUMNS}
        return [name for name in dict.fromkeys(names) if name not in others]
