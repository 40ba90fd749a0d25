"""Our saved workload: one NumPy archive, with a JSON header and an array for each column."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kernscope.model.errors import UsageError
from kernscope.model.profile import Gpu
from kernscope.model.workload import Workload
from kernscope.process import files

FILE = "kernscope_workload.npz"
# 1: the first layout.
_VERSION = 1
_HEADER = "header.json"
_KEYS = ("kernel", "dispatch", "process", "device")
_SAMPLE_BYTES = 1 << 14
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
    *(KeyError, TypeError, ValueError, msgspec.ValidationError),
)


def check_name(parent: Path, name: str) -> None:
    if not name.strip(". ") or set(name) & set("/\\\0") or len(os.fsencode(name)) > 255:
        raise UsageError(
            f"--name: {name!r} cannot name a folder in {parent}; "
            "give one word, or choose the folder with --path"
        )


def folder_for(parent: Path, name: str, gpu: Gpu) -> Path:
    """`parent/NAME/<gpu>/`."""
    check_name(parent, name)
    return parent / name / (files.safe_name(gpu.name.strip() or gpu.architecture) or "gpu")


def write(workload: Workload, folder: Path) -> tuple[str, ...]:
    """Only an earlier workload of ours is replaced."""
    path = folder / FILE
    if path.exists() and not _is_ours(path):
        raise UsageError(f"{path} is not a workload of kernscope's; move it, or choose another")
    fields = msgspec.structs.asdict(workload)
    arrays = {key: fields.pop(key) for key in _KEYS}
    arrays |= {f"column_{at}": values for at, values in enumerate(workload.columns.values())}
    fields["columns"] = list(workload.columns)
    header = {"kernscope_workload": _VERSION, **msgspec.to_builtins(fields, enc_hook=float)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER, json.dumps(header))
        for name, values in arrays.items():
            member = io.BytesIO()
            np.save(member, _narrowed(values), allow_pickle=False)
            archive.writestr(f"{name}.npy", member.getvalue(), _method(member.getvalue()))
    files.write_whole(path, buffer.getvalue())
    return (str(path),)


def holds(path: Path) -> bool:
    try:
        file = path / FILE if path.is_dir() else path
        return file.is_file() and (file.name == FILE or _is_ours(file))
    except OSError:
        return False


def read(path: Path) -> Workload:
    path = path / FILE if path.is_dir() else path
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if (version := header["kernscope_workload"]) > _VERSION:
                raise UsageError(
                    f"{path} is a workload of format {version}, and this kernscope reads up to "
                    f"{_VERSION}; upgrade kernscope"
                )
            return _workload(archive, header)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check the file") from None
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged ({error}); copy it again, or profile the program again"
        ) from None


def _workload(archive: zipfile.ZipFile, header: dict[str, Any]) -> Workload:
    def array(name: str, kind: type) -> NDArray[Any]:
        member = io.BytesIO(archive.read(f"{name}.npy"))
        return np.asarray(np.load(member, allow_pickle=False), kind)

    keys: dict[str, Any] = {key: array(key, np.int64) for key in _KEYS}
    names = msgspec.convert(header["columns"], list[str])
    columns = {name: array(f"column_{at}", np.float64) for at, name in enumerate(names)}
    described = {
        field.name: msgspec.convert(header[field.name], field.type)
        for field in msgspec.structs.fields(Workload)
        if field.name not in (*_KEYS, "columns") and field.name in header
    }
    workload = Workload(**described, **keys, columns=columns)
    if {values.shape for values in (*keys.values(), *columns.values())} != {(len(workload),)}:
        raise ValueError("its columns differ in length")
    if ((workload.kernel < 0) | (workload.kernel >= len(workload.names))).any():
        raise ValueError("a launch has no kernel")
    return workload


def _is_ours(path: Path) -> bool:
    """A file that was cut short still begins with our header's name."""
    try:
        with path.open("rb") as file:
            start = file.read(30 + len(_HEADER))
    except OSError:
        return False
    return start.startswith(b"PK") and start.endswith(_HEADER.encode())


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Most counters are whole numbers that fit in fewer bytes."""
    if not len(values) or np.signbit(values).any() or not values.max() < 1 << 32:
        return values
    narrow = values.astype(np.min_scalar_type(int(values.max())))
    return narrow if (narrow == values).all() else values


def _method(content: bytes) -> int:
    """Deflating noise is slow, and saves little."""
    sample = content[-_SAMPLE_BYTES:]
    halved = len(zlib.compress(sample, 1)) < len(sample) / 2
    return zipfile.ZIP_DEFLATED if halved else zipfile.ZIP_STORED
