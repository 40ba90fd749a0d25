"""`kernscope.report`, for hardware counters."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from kernscope.analysis.counters import amd_panels, catalog, choice
from kernscope.analysis.counters.sheet import Sheet
from kernscope.analysis.counters.sheets import sheet_of
from kernscope.api import profile_result
from kernscope.formats.counters.opening import Located
from kernscope.model.errors import KernscopeError, UsageError, suggest
from kernscope.model.profile import Metric, ProfileResult
from kernscope.model.timeline import Mask
from kernscope.model.trace_report import TraceReport
from kernscope.model.work import Peaks
from kernscope.model.workload import Workload
from kernscope.present import roofline
from kernscope.process import files

_FEW_COUNTERS = 16
# An id of rocprof-compute's, or a hardware block such as TCC.
_PANEL = re.compile(r"[0-9]|[A-Za-z]{2,3}$")
_RESULT_FILES = ("profile.json", "profile.csv", "profile.txt")


class Choice(Struct, frozen=True, kw_only=True):
    """The arguments of `report` that apply to counters alone."""

    kernel: tuple[int | str, ...] = ()
    dispatch: tuple[int | str, ...] = ()
    gpu_id: tuple[int, ...] = ()
    block: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    profile: str | None = None
    top: int | None = None
    per_dispatch: bool = False
    roof_only: bool = False
    kernel_names: bool = False

    @property
    def asks_for_plots(self) -> bool:
        return self.roof_only or self.kernel_names

    def flags(self) -> list[str]:
        """Those that were given."""
        return [
            f"--{name.replace('_', '-')}"
            for name, value in structs.asdict(self).items()
            if value not in ((), None) and value is not False
        ]


def report(
    found: Located, chosen: Choice, peaks: Peaks | None, output: Path | None
) -> ProfileResult:
    if chosen.top is not None and chosen.top < 1:
        raise UsageError(f"--top is {chosen.top}; give 1 or more")
    plots = _plot_folder(found.path, chosen, output)
    workload = found.read()
    result = profile_result.result_of(
        workload,
        _metrics(workload, chosen),
        keep=_rows(workload, chosen, found.path),
        aggregate=not chosen.per_dispatch,
        top=chosen.top,
        peaks=peaks,
    )
    result = structs.replace(result, path=str(found.path))
    if plots:
        result, drawn = profile_result.plotted(
            result,
            plots,
            asked=chosen.asks_for_plots,
            kernel_names=chosen.kernel_names,
            device=min(chosen.gpu_id, default=0),
        )
        result = structs.replace(result, files=drawn)
    if output:
        paths = [output] if _is_file(output) else [output / name for name in _RESULT_FILES]
        written = [profile_result.write_output(result, path) for path in paths]
        result = structs.replace(result, files=(*written, *result.files))
    return result


def added_to(trace: TraceReport, found: Located, peaks: Peaks | None) -> TraceReport:
    """The trace's report stands, even if its counters cannot be read."""
    try:
        counters = report(found, Choice(), peaks, None)
    except KernscopeError as error:
        return structs.replace(trace, warnings=(*trace.warnings, f"no counters are shown: {error}"))
    metrics = {kernel.name: kernel.metrics for kernel in counters.kernels}
    rows = (structs.replace(row, metrics=metrics.get(row.name, {})) for row in trace.kernels)
    warnings = tuple(dict.fromkeys([*trace.warnings, *counters.warnings]))
    return structs.replace(trace, kernels=tuple(rows), counters=counters, warnings=warnings)


def _metrics(workload: Workload, chosen: Choice) -> list[Metric]:
    sheet = sheet_of(workload.gpu.kind, workload.gpu.architecture)
    counters = workload.counters()
    names = [*chosen.metrics, *(choice.profile_metrics(chosen.profile) if chosen.profile else ())]
    if chosen.roof_only:
        if names or chosen.block:
            raise UsageError("--roof-only chooses its own metrics; leave out -b, -m and --profile")
        names = list(catalog.ROOFLINE)
    asked = [*_blocks(workload, sheet, chosen.block), *choice.named_metrics(names, sheet, counters)]
    if names or chosen.block:
        return list({metric.name: metric for metric in asked}.values())
    shown = sheet.metrics(panels=True)
    if len(counters) > _FEW_COUNTERS:
        used = set(sheet.counters((metric.name for metric in shown), fallbacks=True))
        counters = [name for name in counters if name not in used]
    return [*shown, *map(choice.counter_metric, counters * (len(counters) <= _FEW_COUNTERS))]


def _blocks(workload: Workload, sheet: Sheet, blocks: Sequence[str]) -> list[Metric]:
    every = [*sheet.metrics(panels=True), *map(choice.counter_metric, workload.counters())]
    found: list[Metric] = []
    for block in (word.strip() for given in blocks for word in str(given).split(",")):
        if named := [m for m in every if block.lower() in (m.name.lower(), m.category.lower())]:
            found += named
        elif workload.gpu.kind == "rocm" and _PANEL.match(block):
            found += amd_panels.blocks(sheet, [block])
        else:
            categories = list(dict.fromkeys(metric.category for metric in every))
            remedy = f"give a metric, or one of {', '.join(categories)}"
            if block[:1].isdigit():
                raise UsageError(
                    f"--block: {block} is an id of rocprof-compute's, and this is no AMD workload; "
                    f"{remedy}"
                )
            remedy = suggest(block, [*categories, *(m.name for m in every)], otherwise=remedy)
            raise UsageError(f"--block: there is no category or metric '{block}'; {remedy}")
    return found


def _rows(workload: Workload, chosen: Choice, path: Path) -> Mask:
    kernels = [int(k) if isinstance(k, str) and k.isdecimal() else k for k in chosen.kernel]
    for kernel in kernels:
        if not choice.chosen_rows(workload, [kernel]).any():
            raise KernscopeError(
                f"--kernel: no kernel of {path} matches {kernel!r}; its kernels are numbered 0 to "
                f"{len(workload.names) - 1}, and `kernscope report {path}` lists them"
            )
    for gpu in set(chosen.gpu_id) - set(ids := np.unique(workload.device).tolist()):
        raise UsageError(f"--gpu-id: {path} has no GPU {gpu}; use one of {str(ids)[1:-1]}")
    keep = choice.chosen_rows(workload, kernels)
    if chosen.gpu_id:
        keep &= np.isin(workload.device, chosen.gpu_id)
    if not keep.any():
        raise KernscopeError(
            f"{path} has no dispatch of these kernels on this GPU; widen the choice"
        )
    left = workload.dispatch[keep]
    keep &= choice.chosen_rows(workload, (), chosen.dispatch)
    if not keep.any():
        raise KernscopeError(
            f"--dispatch: no dispatch matches; those of the chosen kernels lie from "
            f"{left.min()} to {left.max()}, and --per-dispatch lists them"
        )
    return keep


def _is_file(output: Path) -> bool:
    return output.suffix.lower() in (".json", ".csv", ".txt") and not output.is_dir()


def _plot_folder(path: Path, chosen: Choice, output: Path | None) -> Path | None:
    """Where the roofline goes. What cannot be written is refused before anything is."""
    asked = chosen.asks_for_plots
    if asked:
        roofline.require()
    if output and _is_file(output):
        inputs = [path, *path.glob("*")] if path.is_dir() else [path]
        if output.name not in _RESULT_FILES and output.resolve() in map(Path.resolve, inputs):
            raise UsageError(f"-o: {output} is a file of the recording; choose another name")
        files.check_writable(output, "-o")
        return output.parent if asked else None
    if output:
        files.check_writable(output / _RESULT_FILES[0], "-o")
        return output
    if asked and Path.cwd().is_relative_to(path.resolve()):
        raise UsageError("the roofline's files would go into the workload; name a folder with -o")
    return Path.cwd() if asked else None
