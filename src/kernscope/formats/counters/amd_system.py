"""rocprof-compute's files about the machine: sysinfo.csv and roofline.csv."""

import math
from pathlib import Path

from msgspec import structs

from kernscope.formats.counters.amd_device import Claims, clocked_gbps, identified
from kernscope.formats.counters.amd_launches import finished
from kernscope.formats.csv_table import Columns, Table
from kernscope.model.errors import UsageError
from kernscope.model.profile import Gpu, MemoryLevel, Roof, Roofs
from kernscope.model.workload import Workload

# Later spellings come first, and Omniperf 1's last.
_TEXTS = ("gpu_arch|gpu_soc", "gpu_model|name", "compute_partition", "memory_partition", "command")
_FACTS = {
    "units": "cu_per_gpu|numCU",
    "xcds": "num_xcd",
    "l2_channels": "total_l2_chan|L2Banks",
    "clock_mhz": "max_sclk|sclk",
    "memory_gbps": "hbm_bw",
    "wave_size": "wave_size",
    "waves_per_unit": "max_waves_per_cu",
    "scalar_caches": "sqc_per_gpu|numSQC",
    "memory_mhz": "max_mclk|mclk",
    "memory_channels": "num_hbm_channels|num_memory_channels",
    "chip": "gpu_chip_id|chip_id",
}
_CHECKED = {name: _FACTS[name].partition("|")[0] for name in list(_FACTS)[:7]} | {
    "memory_gbps": "the memory's peak GB/s (hbm_bw, or max_mclk and the channels)"
}
_BANDWIDTHS: dict[MemoryLevel, str] = {"hbm": "HBMBw", "l2": "L2Bw", "l1": "L1Bw", "lds": "LDSBw"}
_RATES = {
    "vector_fp64": "FP64Flops",
    "vector_fp32": "FP32Flops",
    "vector_fp16": "FP16Flops",
    "matrix_fp64": "MFMAF64Flops",
    "matrix_fp32": "MFMAF32Flops",
    "matrix_fp16": "MFMAF16Flops",
    "matrix_bf16": "MFMABF16Flops",
    "matrix_fp8": "MFMAF8Flops",
    "matrix_fp4": "MFMAF4Flops|MFMAF6F4Flops",
    "matrix_int8": "MFMAI8Ops",
}


def described(workload: Workload, folder: Path) -> Workload:
    """The workload with the device, the command and the roofs that its folder records."""
    warnings: list[str] = []
    try:
        said, command = _claims(folder / "sysinfo.csv")
    except UsageError as error:
        said, command = Claims(), None
        warnings.append(f"the GPU is known only by its counters: {error}")
    gpu = identified(structs.replace(said, model=said.model or _model_in(folder)), workload)
    if not warnings:
        warnings += _corrections(said, gpu)
    try:
        roofs = _roofs(folder / "roofline.csv")
    except UsageError as error:
        roofs = None
        warnings.append(f"the measured roofs are left out: {error}")
    return structs.replace(finished(workload, gpu, warnings), command=command, roofs=roofs)


def _model_in(folder: Path) -> str:
    """rocprof-compute names a workload's folder for the GPU."""
    name = folder.absolute().name
    return name if name.startswith("MI") else ""


def _first_row(table: Table) -> tuple[str, ...]:
    for row in table.rows(lambda *cells: cells):
        return row
    table.warnings()
    raise UsageError(f"{table.path} has no rows; copy it again")


def _positive(table: Table, cells: tuple[str, ...]) -> list[float | None]:
    read = table.floats()
    found = []
    for cell in cells:
        try:
            found.append(value if (value := read(cell)) > 0 else None)
        except ValueError:
            found.append(None)
    return found


def _claims(path: Path) -> tuple[Claims, str | None]:
    table = Table(path, Columns(_TEXTS[:1], (*_TEXTS[1:], *_FACTS.values())))
    row = _first_row(table)
    architecture, model, compute_mode, memory_mode, command = map(str.strip, row[: len(_TEXTS)])
    numbers = zip(_FACTS, _positive(table, row[len(_TEXTS) :]), strict=True)
    facts = {name: value for name, value in numbers if value}
    chip, channels = facts.pop("chip", 0), facts.pop("memory_channels", 0)
    if clocked := clocked_gbps(channels, facts.get("memory_mhz", 0)):
        facts["memory_gbps"] = clocked
    claims = Claims(
        architecture=architecture.lower(),
        model=model,
        chip=int(chip),
        compute_mode=compute_mode.upper(),
        memory_mode=memory_mode.upper(),
        facts=facts,
    )
    return claims, command or None


def _corrections(said: Claims, gpu: Gpu) -> list[str]:
    replaced, unknown = [], []
    if said.architecture != gpu.architecture:
        replaced.append(f"gpu_arch is {said.architecture or 'blank'}, taken as {gpu.architecture}")
    for fact, field in _CHECKED.items():
        claimed, true = said.facts.get(fact), gpu.facts.get(fact)
        if true is None:
            unknown.append(field if claimed is None else f"{field} ({claimed:g} cannot be)")
        elif not math.isclose(claimed or 0, true):
            shown = f"{claimed:g}" if claimed else "blank"
            replaced.append(f"{field} is {shown}, taken as {true:g}")
    warnings = []
    if replaced:
        warnings.append(
            f"sysinfo.csv is wrong or blank for this {gpu.name}, and the right figures are used: "
            + "; ".join(replaced)
        )
    if unknown:
        warnings.append(
            f"sysinfo.csv is blank, 0 or wrong in {' and '.join(unknown)}; the metrics and peaks "
            "that need these are left out until you fill them in"
        )
    return warnings


def _roofs(path: Path) -> Roofs | None:
    """A row for each device that was measured. The program ran on the first unless told."""
    if not path.exists():
        return None
    table = Table(path, Columns(("device",), (*_BANDWIDTHS.values(), *_RATES.values())))
    rates = _positive(table, _first_row(table)[1:])
    roofs = [Roof(rate, "roofline.csv") if rate else None for rate in rates]
    gbps, gflops = roofs[: len(_BANDWIDTHS)], roofs[len(_BANDWIDTHS) :]
    if not any(roofs):
        raise UsageError(f"{path} has no rates; measure them again")
    return Roofs(
        gbps={level: roof for level, roof in zip(_BANDWIDTHS, gbps, strict=True) if roof},
        gflops={spec: roof for spec, roof in zip(_RATES, gflops, strict=True) if roof},
    )
