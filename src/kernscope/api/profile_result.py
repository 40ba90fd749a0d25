"""A workload as the result that `profile` and `report` give, and that result's files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from kernscope.analysis.counters.diagnosis import diagnose
from kernscope.analysis.counters.figures import figures_of
from kernscope.analysis.counters.roofline import points_of
from kernscope.analysis.counters.summary import summarize
from kernscope.formats.counters import metrix
from kernscope.hardware.roofs import completed
from kernscope.model.device import Device
from kernscope.model.errors import MachineError
from kernscope.model.profile import Metric, ProfileResult
from kernscope.model.timeline import Mask
from kernscope.model.work import Peaks
from kernscope.model.workload import Workload
from kernscope.present import roofline
from kernscope.process import files

_log = logging.getLogger("kernscope")
_EMPTY = "no kernel is on the roofline: none has both operations and bytes counted"


def with_roofs(workload: Workload, metrics: Sequence[Metric], device: Device) -> Workload:
    """With the device's measured roofs, if these metrics put kernels on a roofline."""
    if device.kind == "npu" or not any(metric.name == "compute.hbm_gflops" for metric in metrics):
        return workload
    from kernscope.collect import roofs

    try:
        if device.kind == "cuda" and device.name != workload.gpu.name:
            raise MachineError("the program ran on another GPU; name that one with --device")
        _log.info("measuring the roofs, unless they are cached")
        return structs.replace(workload, roofs=roofs.measured(device, workload.gpu))
    except MachineError as error:
        warning = f"the roofs are the data sheet's, not measured: {error}"
        return structs.replace(workload, warnings=(*workload.warnings, warning))


def result_of(
    workload: Workload,
    metrics: Sequence[Metric],
    *,
    keep: Mask | None = None,
    aggregate: bool = True,
    top: int | None = None,
    peaks: Peaks | None = None,
) -> ProfileResult:
    workload = structs.replace(workload, roofs=completed(workload.gpu, workload.roofs, peaks))
    result = summarize(workload, metrics, keep=keep, aggregate=aggregate, top=top)
    shown = workload.rows_of({kernel.name for kernel in result.kernels})
    kernels = figures_of(workload, shown if keep is None else shown & keep)
    diagnoses = (diagnose(kernel, workload.gpu, workload.roofs) for kernel in kernels)
    return structs.replace(
        result, roofline=points_of(kernels), diagnoses=tuple(filter(None, diagnoses))
    )


def plotted(
    result: ProfileResult, folder: Path, *, asked: bool, kernel_names: bool, device: int
) -> tuple[ProfileResult, tuple[str, ...]]:
    """The result with any warnings about its roofline, and the files of that.

    One that was not `asked` for is left out if it is empty or cannot be drawn.
    """
    if not (asked or result.roofline):
        return result, ()
    warnings = [] if result.roofline else [_EMPTY]
    written: tuple[str, ...] = ()
    try:
        written = write_roofline(result, folder, kernel_names=kernel_names, device=device)
    except MachineError as error:
        if asked:
            raise
        warnings.append(f"no roofline is drawn: {error}")
    return structs.replace(result, warnings=(*result.warnings, *warnings)), written


def write_roofline(
    result: ProfileResult, folder: Path, *, kernel_names: bool, device: int
) -> tuple[str, ...]:
    drawn = roofline.files_of(result, device=device, kernel_names=kernel_names)
    for name, content in drawn.items():
        files.write_whole(folder / name, content)
    return tuple(str(folder / name) for name in drawn)


def write_output(result: ProfileResult, path: Path) -> str:
    """Metrix's JSON or CSV, or for any other suffix the report as text."""
    content = metrix.encode(result, path.suffix)
    if content is None:
        from kernscope.present.profile import as_text

        content = as_text(result).encode(errors="replace")
    files.write_whole(path, content)
    return str(path)
