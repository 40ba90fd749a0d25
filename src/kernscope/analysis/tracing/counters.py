"""The counters that `trace` knows by AMD's names, and how each vendor gives them."""

import re
from collections.abc import Sequence

from msgspec import Struct

from kernscope.model.device import DeviceKind

_ELAPSED = "avg.pct_of_peak_sustained_elapsed"
_ON_DEVICE = re.compile(r"(.+):device=([0-9]{1,9})")


class Derived(Struct, frozen=True, kw_only=True):
    """`formulas` has each vendor's, best first, in the language of analysis/counters/formula.py.

    They may use the terms and the metrics of the vendor's sheet. A vendor with none cannot give it.
    """

    unit: str
    description: str
    formulas: dict[DeviceKind, tuple[str, ...]]


def _while_busy(rate: str) -> str:
    """NVIDIA gives a rate of 0 where nothing was looked up, and sees the sampling's writes."""
    something = f"(lts__t_sectors.sum * gr__cycles_active.{_ELAPSED})"
    return f"{rate} * {something} / {something}"


DERIVED = {
    "GPUBusy": Derived(
        unit="%",
        description="The share of the time in which the GPU had work.",
        formulas={
            "cuda": (f"gr__cycles_active.{_ELAPSED}",),
            "rocm": ("GPUBusy", "100 * GRBM_GUI_ACTIVE / GRBM_COUNT"),
        },
    ),
    "Wavefronts": Derived(
        unit="waves/s",
        description="Wavefronts (on NVIDIA, warps) launched in a second.",
        formulas={
            "cuda": ("1e9 * tpc__warps_launched_shader_cs.sum / T",),
            "rocm": ("1e9 * SQ_WAVES / T",),
        },
    ),
    "VALUBusy": Derived(
        unit="%",
        description="The share of the time in which the vector units ran instructions.",
        formulas={
            "cuda": (f"sm__inst_executed_realtime.{_ELAPSED}",),
            "rocm": ("VALUBusy", "100 * SQ_ACTIVE_INST_VALU / (GRBM_GUI_ACTIVE / xcds * units)"),
            "npu": ("compute.vector_utilization",),
        },
    ),
    "L2CacheHit": Derived(
        unit="%",
        description="The share of the L2 cache's lookups that hit.",
        formulas={
            "cuda": (
                _while_busy("lts__average_t_sector_hit_rate_realtime.pct"),
                _while_busy("LTS.TriageCompute.lts__average_t_sector_hit_rate_realtime.pct"),
            ),
            "rocm": (
                "L2CacheHit",
                "100 * TCC_HIT_sum / (TCC_HIT_sum + TCC_MISS_sum)",
                "100 * GL2C_HIT_sum / (GL2C_HIT_sum + GL2C_MISS_sum)",
            ),
            "npu": ("memory.l2_hit_rate",),
        },
    ),
    "MemUnitBusy": Derived(
        unit="%",
        description="The share of the time in which the cores' memory units were at work.",
        formulas={
            "cuda": (f"l1tex__data_pipe_lsu_wavefronts.{_ELAPSED}",),
            "rocm": ("MemUnitBusy", "100 * TA_TA_BUSY_sum / (GRBM_GUI_ACTIVE / xcds * units)"),
            "npu": (
                "100 * (aic_mte2_ratio * aic_total_cycles + aiv_mte2_ratio * aiv_total_cycles) "
                "/ ((units + vector_units) * kernel_cycles)",
            ),
        },
    ),
}


def asked_of(counters: Sequence[str], place: int) -> list[str]:
    """The bare names of those that are wanted of the program's device number `place`."""
    chosen = (name for name, device in map(_split, counters) if device in (None, place))
    return list(dict.fromkeys(chosen))


def beyond(counters: Sequence[str], devices: int) -> list[str]:
    """A warning of those that are wanted of a device that the program does not have."""
    lost = ", ".join(text for text in counters if (_split(text)[1] or 0) >= devices)
    if not devices:
        why = "the program sees no GPU or NPU; `kernscope doctor` lists this machine's"
    else:
        why = f"the program's devices are numbered from 0 to {devices - 1}"
    return [f"counters were not recorded ({lost}): {why}"] * bool(lost)


def _split(text: str) -> tuple[str, int | None]:
    match = _ON_DEVICE.fullmatch(text)
    return (match[1], int(match[2])) if match else (text, None)
