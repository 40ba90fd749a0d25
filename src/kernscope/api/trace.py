"""`kernscope.trace`."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from kernscope.analysis.tracing import run as runs
from kernscope.api import report_program, trace_files
from kernscope.api.arguments import PathLike, several
from kernscope.collect.tracing import meeting, supervisor
from kernscope.formats.tracing import placeholders, run_folder
from kernscope.formats.tracing import settings as trace_settings
from kernscope.formats.tracing.run_folder import Manifest
from kernscope.model.errors import KernscopeError, UsageError
from kernscope.model.program import ProgramReport
from kernscope.model.trace_settings import TraceSettings
from kernscope.process import launchers, programs, secrecy

_log = logging.getLogger(__name__)

# The arguments that `instrument` has too, and the field of the settings that each replaces.
_FIELDS = {name: name for name in ("delay", "duration", "counters", "mpi", "gpu")} | {
    "sample": "sample_hz",
    "flat": "flat_profile",
    "buffer_size": "buffer_bytes",
    "output_dir": "output_path",
}
_MERGING_SECONDS = 3
# More is not merged inside the job, whose other ranks would wait, and whose memory may not do.
_MOST_MERGED_BYTES = 1 << 30


def trace(
    command: str | Sequence[str],
    *,
    sample: float | None = None,
    delay: float | None = None,
    duration: float | None = None,
    counters: str | Sequence[str] | None = None,
    flat: bool | None = None,
    mpi: bool | None = None,
    gpu: bool | None = None,
    buffer_size: float | None = None,
    output_dir: PathLike | None = None,
    config: PathLike | None = None,
) -> ProgramReport:
    """Run a program once, and record its GPU work, MPI calls and ranges on one timeline.

    `sample` takes call stacks that many times a second. `delay` and `duration` choose a window, in
    seconds. `buffer_size` bounds each process's records, in MiB. The run gets a time-stamped folder
    in `output_dir`. An argument that is None comes from the file `config`, or from rocprof-sys's
    file and variables.

    The program keeps our input and output. If it fails, that is in `exit_status`, and no error.
    """
    argv = programs.words("trace", command, None, {})
    settings, warnings = settings_of(config, for_the_run(locals()))
    return traced(argv, settings, None, warnings)


def for_the_run(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Of a call's arguments, those that were given and say how to record."""
    return {name: arguments[name] for name in _FIELDS if arguments[name] is not None}


def settings_of(
    config: PathLike | None, given: Mapping[str, Any]
) -> tuple[TraceSettings, list[str]]:
    """`given` is from `for_the_run`."""
    loaded, warnings = trace_settings.load(None if config is None else Path(config).expanduser())
    fields = {_FIELDS[name]: value for name, value in given.items()}
    if "counters" in given:
        fields["counters"] = tuple(",".join(several(given["counters"])).replace(",", " ").split())
    if (size := given.get("buffer_size")) is not None:
        if not 1 <= size <= 2**20:
            raise UsageError(f"--buffer-size is {size:g}; give MiB from 1 up, such as 1024")
        fields["buffer_bytes"] = round(size * 1024) * 1024
    fields["output_path"] = os.fspath(given.get("output_dir") or loaded.output_path)
    return trace_settings.checked(structs.replace(loaded, **fields)), warnings


def traced(
    argv: Sequence[str],
    settings: TraceSettings,
    plan: bytes | None,
    warnings: Sequence[str],
) -> ProgramReport:
    place, start_ns = launchers.place(), time.time_ns()
    rank, size = place or (None, 1)
    shown = secrecy.shown_words(argv)
    parent = placeholders.expand(settings.output_path, shown, rank, size, settings, start_ns)
    if place and (own := placeholders.differing(settings.output_path)):
        _log.warning("%s in the output path may give each rank a folder of its own", own[0])
    stamp = time.strftime(settings.time_format) if settings.time_output else None
    records = meeting.records_folder(Path(parent).expanduser().absolute(), stamp, place)
    manifest = supervisor.record(argv, records, settings, place, plan, warnings)
    try:
        result = _finish(records, manifest, place)
    except (KernscopeError, OSError, MemoryError) as error:
        remedy = f"`kernscope report {records.parent} -o DIR` makes them from the records"
        warning = f"not all files were written ({str(error) or 'out of memory'}); {remedy}"
        result = ProgramReport(path=str(records.parent), summary=(), warnings=(warning,))
    return structs.replace(result, exit_status=manifest.exit_status)


def _finish(records: Path, manifest: Manifest, place: launchers.Place | None) -> ProgramReport:
    """Each rank writes its own files, and the last to do so the merged ones."""
    folder, run = records.parent, runs.read(records, [manifest])
    written = trace_files.write_each(run, folder)
    if place:
        is_last = meeting.is_last(records, place)
        size = sum(path.stat().st_size for path in records.glob("*/*.records")) if is_last else 0
        if not is_last or size > _MOST_MERGED_BYTES:
            result = report_program.of_run(folder, run, runs.analyzed(run.traced))
            if is_last:
                _log.warning(
                    "the records are large; `kernscope report %s -o %s` merges them", folder, folder
                )
            elif manifest.status:
                _wait_for_merge(records)
            # From one rank's records, the others would be called missing.
            of_all = result.mpi.warnings if result.mpi else ()
            own = tuple(each for each in result.warnings if each not in of_all)
            return structs.replace(
                result, partial=True, warnings=own, files=tuple(map(str, written))
            )
        run = runs.read(records, run_folder.read(records)[0])
    analysis = runs.analyzed(run.traced)
    written[:0] = trace_files.write_merged(run, folder, analysis)
    result = report_program.of_run(folder, run, analysis)
    run_folder.finish(records)
    return structs.replace(result, files=tuple(map(str, written)))


def _wait_for_merge(records: Path) -> None:
    """The launcher kills the other ranks when one ends with a failure."""
    deadline = time.monotonic() + _MERGING_SECONDS
    while not run_folder.is_finished(records) and time.monotonic() < deadline:
        time.sleep(0.05)
