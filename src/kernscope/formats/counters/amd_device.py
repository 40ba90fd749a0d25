"""The GPU of a recording: what its files say of it, checked against what else is known."""

import math
import re
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from kernscope.formats.counters.amd_launches import UNKNOWN_GPU
from kernscope.hardware import peak_table
from kernscope.hardware.peak_table import Card
from kernscope.model.profile import Gpu
from kernscope.model.workload import Workload

# PCI ids, of the device itself and under virtualisation.
_CHIPS = {
    "mi210": (0x740F,),
    "mi250x": (0x7408,),
    "mi300a": (0x74A0, 0x74B4),
    "mi300x": (0x74A1, 0x74B5),
    "mi325x": (0x74A5, 0x74B9),
    "mi350x": (0x75A0, 0x75B0),
    "mi355x": (0x75A3, 0x75B3),
}
# The compute units that one die may have, the usual number first.
_DIE_UNITS = {"gfx940": (38,), "gfx941": (38,), "gfx942": (38, 20), "gfx950": (32,)}
_ONE_DIE = ("gfx908", "gfx90a")
_PARTITIONS = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}
_CHANNELS_A_DIE, _CHANNEL_BYTES = 16, 32
_SAME_BANDWIDTH = 0.1
# Bounds on the active cycles of one die: a clock that none reaches, and those around a dispatch.
_CYCLES_A_NS, _CYCLES_A_DISPATCH = 3.5, 100_000
_MOST_BUSY = 1.5


class Claims(Struct, frozen=True, kw_only=True):
    """What a file says. `facts` has the keys of `Gpu.facts`, and `memory_mhz`; none is 0.

    The driver's own counts of compute units and dies are believed.
    """

    architecture: str = ""
    model: str = ""
    chip: int = 0
    compute_mode: str = ""
    memory_mode: str = ""
    is_drivers: bool = False
    facts: dict[str, float] = {}


class Agent(Struct, kw_only=True):
    """rocprofv3's description of a device. It comes from the driver."""

    name: str = ""
    product_name: str = ""
    device_id: int = 0
    cu_count: int = 0
    num_xcc: int = 0
    wave_front_size: int = 0
    max_waves_per_cu: int = 0
    max_engine_clk_fcompute: int = 0

    def claims(self) -> Claims:
        facts = {
            "units": self.cu_count,
            "xcds": self.num_xcc,
            "wave_size": self.wave_front_size,
            "waves_per_unit": self.max_waves_per_cu,
            "clock_mhz": self.max_engine_clk_fcompute,
        }
        return Claims(
            architecture=self.name.partition(":")[0],
            model="" if self.product_name == "AMD Radeon Graphics" else self.product_name,
            chip=self.device_id,
            is_drivers=True,
            facts={name: float(value) for name, value in facts.items() if value > 0},
        )


def identified(said: Claims, workload: Workload) -> Gpu:
    """Claims that cannot be true are replaced where the truth is known, and else left out."""
    cards = _named_cards(said)
    architecture = _architecture(said, cards, workload.counters())
    facts = {name: value for name, value in said.facts.items() if name != "memory_mhz"}
    fitting: list[Card] = []
    if architecture in (*_ONE_DIE, *_DIE_UNITS):
        named = [card for card in cards if card.architecture == architecture]
        units = _units(said, architecture, named)
        alike = named or [card for card in peak_table.cards() if card.architecture == architecture]
        fitting = [card for card in alike if _share(said, card) == units]
        xcds = _dies(said, architecture, named or fitting, units, workload)
        clock = said.facts.get("clock_mhz", 0)
        found = {
            "units": units,
            "xcds": xcds,
            "l2_channels": 32 if architecture in _ONE_DIE else xcds and _CHANNELS_A_DIE * xcds,
            "clock_mhz": clock if 500 < clock < 3500 else _agreed(card.mhz for card in fitting),
            "memory_gbps": _bandwidth(said, architecture, fitting, xcds),
            "wave_size": 64,
            "waves_per_unit": 40 if architecture == "gfx908" else 32,
        }
        facts = {name: float(value) for name, value in {**facts, **found}.items() if value}
    name = fitting[0].peaks.name if len(fitting) == 1 else said.model
    name = name or (f"AMD {architecture}" if architecture else UNKNOWN_GPU.name)
    return Gpu(kind="rocm", name=name, architecture=architecture, facts=facts)


def clocked_gbps(channels: float, mhz: float) -> float:
    """The memory's peak bandwidth, by its channels and its clock."""
    return _CHANNEL_BYTES * channels * mhz / 1000


def _named_cards(said: Claims) -> list[Card]:
    by_chip = next((model for model, ids in _CHIPS.items() if said.chip in ids), None)
    words = [by_chip] if by_chip else re.split(r"[^a-z0-9]+", said.model.lower())
    return [card for card in peak_table.cards() if card.pattern in words]


def _architecture(said: Claims, cards: list[Card], counters: list[str]) -> str:
    """Some counters exist on only some architectures, and so overrule the file."""
    text = " ".join(counters)
    possible = [*_ONE_DIE, *_DIE_UNITS]
    if "_F6F4" in text or "TCC_EA0_RDREQ_128B" in text:
        return "gfx950"
    sure = ""
    if "TCC_EA0_" in text:
        possible.remove("gfx90a")
        sure = "gfx942" if {"SPI_CSN_WAVE", "TCC_BUBBLE_sum"} <= set(counters) else ""
    elif "TCC_EA_" in text and "_MFMA_MOPS_" in text:
        return "gfx90a"
    elif said.architecture.startswith("gfx"):
        return said.architecture
    options = (said.architecture, *(card.architecture for card in cards))
    return next((option for option in options if option in possible), sure)


def _share(said: Claims, card: Card) -> float:
    """The compute units of one partition."""
    if card.architecture in _ONE_DIE:
        return card.units
    if said.compute_mode == "CPX":
        return _DIE_UNITS[card.architecture][0]
    return card.units / _PARTITIONS.get(said.compute_mode, 1)


def _units(said: Claims, architecture: str, cards: list[Card]) -> float | None:
    units = said.facts.get("units")
    if not cards or (units and said.is_drivers):
        return units
    die = _DIE_UNITS.get(architecture, (cards[0].units,))[0]
    if units and units % die == 0 and units <= cards[0].units:
        return units
    return _share(said, cards[0])


def _dies(
    said: Claims, architecture: str, cards: list[Card], units: float | None, workload: Workload
) -> float | None:
    if architecture in _ONE_DIE:
        return 1
    if said.is_drivers and "xcds" in said.facts:
        return said.facts["xcds"]
    sizes = _DIE_UNITS[architecture]
    by_mode = _agreed(_share(said, card) / sizes[0] for card in cards if said.compute_mode)
    by_units = next((units / size for size in sizes if units and units % size == 0), None)
    claimed = said.facts.get("xcds")
    options = (claimed if claimed in (by_mode, by_units) else None, by_mode, by_units, claimed)
    return next((n for n in options if n and n == int(n) and _could_be(n, units, workload)), None)


def _could_be(dies: float, units: float | None, workload: Workload) -> bool:
    """Too few dies would each be active for too long, and too many would leave too few cycles."""
    cycles = workload.column("GRBM_GUI_ACTIVE") / dies
    most = _CYCLES_A_NS * workload.column("duration") + _CYCLES_A_DISPATCH
    least = workload.column("SQ_BUSY_CU_CYCLES") / (_MOST_BUSY * (units or math.nan))
    return bool(np.nansum(cycles - most) <= 0 <= np.nansum(cycles - least))


def _bandwidth(
    said: Claims, architecture: str, cards: list[Card], dies: float | None
) -> float | None:
    """A partition of the memory has its share. The clock in the file refines the data sheet."""
    parts = int(said.memory_mode[3:]) if re.fullmatch(r"NPS[1248]", said.memory_mode) else 1
    claimed = said.facts.get("memory_gbps")
    if not cards:  # rocprof-compute derives it from the number of dies
        return claimed if said.facts.get("xcds", dies) == dies else None
    channels = (32 if architecture in _ONE_DIE else 128) / parts
    clocked = clocked_gbps(channels, said.facts.get("memory_mhz", 0))
    published = [(card.peaks.memory_gbps or 0) / parts for card in cards]
    for option in (claimed or 0, clocked):
        if any(math.isclose(option, gbps, rel_tol=_SAME_BANDWIDTH) for gbps in published):
            return option
    return _agreed(published)


def _agreed(values: Iterable[float | None]) -> float | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
