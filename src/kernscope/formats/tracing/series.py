"""The devices' figures in a run's records, from the files that series_file.py describes."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kernscope.formats.tracing.series_file import MAGIC, SUFFIX, VERSION, Header
from kernscope.model.errors import UsageError
from kernscope.model.recording import Series
from kernscope.model.timeline import Floats, Ints

_SHOWN_IDENTITY = 12


def read(records: Path, warnings: list[str] | None = None) -> dict[str, list[Series]]:
    """By host. A figure ends in NaN. A file that cannot be read is named in `warnings`."""
    files = []
    for path in sorted(records.glob(f"*{SUFFIX}")):
        try:
            files.append(_read(path))
        except UsageError as error:
            if warnings is not None:
                warnings.append(f"{error}; its tracks are left out")
    # Sensors, which have fewer rows, before counters; and GPU 2 before GPU 10.
    files.sort(key=lambda f: (f[0].host, len(f[0].device), f[0].device, f[0].identity, len(f[1])))
    devices = {(header.host, header.device, header.identity) for header, _ in files}
    namesakes = Counter(device[:2] for device in devices)
    parts: dict[tuple[str, str, str, str], list[tuple[Ints, Floats]]] = defaultdict(list)
    for header, rows in files:
        device = header.device
        if namesakes[header.host, device] > 1:
            device += f" ({header.identity[:_SHOWN_IDENTITY]})"
        for column, (name, unit) in enumerate(header.units.items()):
            if np.isfinite(values := rows["values"][:, column]).any():
                parts[header.host, device, name, unit].append((rows["time"], values))
    found: dict[str, list[Series]] = {}
    for (host, device, name, unit), own in parts.items():
        times, values = _joined(own)
        series = Series(device=device, name=name, unit=unit, times=times, values=values)
        found.setdefault(host, []).append(series)
    return found


def _read(path: Path) -> tuple[Header, NDArray[Any]]:
    try:
        first, text, body = [*path.read_bytes().split(b"\n", 2), b"", b""][:3]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if not first.startswith(MAGIC):
        raise UsageError(f"{path} is not a file of series from `kernscope trace`")
    if text and first != b"%s%d" % (MAGIC, VERSION):
        raise UsageError(f"{path} has another format version; use a newer kernscope")
    try:
        header = msgspec.json.decode(text, type=Header)
    except (ValueError, msgspec.DecodeError):
        raise UsageError(f"{path} has a damaged header") from None
    layout = np.dtype([("time", "<i8"), ("values", "<f8", (len(header.units),))])
    rows = np.frombuffer(body, layout, len(body) // layout.itemsize)
    # A host that crashed may leave zeros where rows were to come.
    return header, rows[(rows["time"] > 0) & (rows["time"] < 2**62)]


def _joined(parts: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """One watcher's after another's. Nothing is known past the last row of one that was killed."""
    parts = sorted(parts, key=lambda part: int(part[0][0]))
    times = np.concatenate([np.append(times, times[-1] + 1) for times, _ in parts])
    values = np.concatenate([np.append(values, np.nan) for _, values in parts])
    values[np.isinf(values)] = np.nan
    times = np.maximum.accumulate(times)
    lasting = np.append(times[1:] > times[:-1], True)
    times, values = times[lasting], values[lasting]
    same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    changes = np.append(True, ~same)
    return times[changes], values[changes]
