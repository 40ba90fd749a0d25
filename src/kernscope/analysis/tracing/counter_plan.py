"""Which of the counters that were asked for one run can collect, and their values."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct, structs

from kernscope.analysis.counters.formula import Evaluator
from kernscope.analysis.counters.sheet import Sheet
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.analysis.tracing.counters import DERIVED
from kernscope.model.device import VENDORS, DeviceKind
from kernscope.model.errors import suggest
from kernscope.model.timeline import Floats
from kernscope.model.workload import Workload


class Plan(Struct, frozen=True, kw_only=True):
    """`names` become tracks, for which the device's own `counters` are collected."""

    names: list[str]
    counters: list[str]
    warnings: list[str]


def one_pass(
    kind: DeviceKind,
    names: Sequence[str],
    has: Callable[[str], bool],
    fit: Callable[[list[str]], bool],
    listing: str,
) -> Plan:
    """Earlier names have the first claim. `listing` says where to find the device's counters."""
    plan = Plan(names=[], counters=[], warnings=[])
    for name in names:
        own = next((way for way in ways(kind, name) if all(map(has, way))), None)
        together = list(dict.fromkeys([*plan.counters, *(own or ())]))
        if own and fit(together):
            plan.names.append(name)
            plan.counters[:] = together
            continue
        if own is None and name in DERIVED:
            why = f"this {VENDORS[kind]} device has no counters that give it; leave it out"
        elif own is None:
            why = f"the device does not have it; {suggest(name, DERIVED, otherwise=listing)}"
        elif fit(own):
            why = f"it does not fit one pass with {', '.join(plan.names)}; trace it in another run"
        else:
            why = "it needs several passes; `kernscope profile` can collect it"
        plan.warnings.append(f"the counter {name} was not recorded: {why}")
    return plan


def ways(kind: DeviceKind, name: str) -> list[list[str]]:
    """Each set of the device's own counters that gives this name, best first."""
    if name not in DERIVED:
        return [[name]]
    sheet = _sheet(kind)
    return [
        structs.replace(sheet, formulas={name: formula}).counters([name])
        for formula in _formulas(kind, name)
    ]


def values(workload: Workload, name: str) -> Floats:
    """For each row. NaN where it was not counted, and where a ratio has no denominator."""
    if name not in DERIVED:
        return workload.column(name)
    kind = workload.gpu.kind
    evaluator = Evaluator(workload, _sheet(kind).terms, np.zeros(len(workload), np.int64))
    return evaluator.values(f"first({', '.join(_formulas(kind, name))})")


def _formulas(kind: DeviceKind, name: str) -> list[str]:
    return [_sheet(kind).formulas.get(text, text) for text in DERIVED[name].formulas.get(kind, ())]


def _sheet(kind: DeviceKind) -> Sheet:
    """The one that holds for all of the vendor's devices."""
    return sheet_of(kind, "")
