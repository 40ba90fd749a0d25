"""Ascend: tracing a program under msprof."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kernscope.analysis.tracing import counter_plan
from kernscope.collect.counters import ascend
from kernscope.collect.tracing.vendors import Prefix
from kernscope.formats.counters.ascend_sets import CYCLES, SETS, UNITS
from kernscope.formats.tracing.vendor_request import OUTPUT
from kernscope.hardware import tools
from kernscope.model.errors import MachineError

TOOL = "msprof"
_LISTING = "use a column of msprof's op_summary without its unit, such as aic_mac_ratio"


def prefix(folder: Path, names: Sequence[str], switches: Mapping[str, bool]) -> Prefix:
    """msprof records all kinds of events, and those that are switched off are left out later."""
    if not (msprof := tools.find_program(TOOL)):
        raise MachineError(
            "msprof is not on PATH; install CANN's toolkit and source its set_env.sh"
        )
    plan = counter_plan.one_pass("npu", names, UNITS.__contains__, _fit, _LISTING)
    folder.mkdir(parents=True, exist_ok=True)
    metrics = ascend.set_of(plan.counters) if plan.counters else None
    return Prefix(
        words=ascend.words(msprof, folder / OUTPUT, metrics),
        faithful=False,
        counters=plan.names,
        warnings=plan.warnings,
    )


def _fit(counters: list[str]) -> bool:
    return any({*own, *CYCLES}.issuperset(counters) for own in SETS.values())
