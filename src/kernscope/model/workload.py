"""A program's launches with their hardware counters, whichever profiler recorded them."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from kernscope.model.profile import Gpu, Roofs
from kernscope.model.timeline import Floats, Ints, Mask

# Columns that are no counters, with what they mean. A reader gives those that its source has.
LAUNCH_COLUMNS = {
    "duration": "the launch's time in ns, from a run without counters where there was one",
    "start": "when it began, in ns; only from a run without counters",
    "idle": "how long its device had run no kernel when it began, in ns",
    "T": "the time in ns that rates divide by; `duration`, unless replayed or on a shared GPU",
    "blocks": "thread blocks (workgroups) in the grid",
    "threads": "threads in a block",
    **{f"grid_{axis}": f"blocks along {axis}" for axis in "xyz"},
    **{f"block_{axis}": f"threads along {axis}" for axis in "xyz"},
    "registers": "vector registers a thread",
    "accumulators": "accumulation registers a thread (AMD)",
    "scalar_registers": "scalar registers a wavefront (AMD)",
    "shared_bytes": "shared memory (LDS) a block",
    "scratch_bytes": "local (scratch) memory a thread",
}


class Workload(Struct, frozen=True, kw_only=True):
    """A table with a row for each time that a launch was observed, in order of launch.

    `kernel` indexes `names`. Rows with the same `dispatch` are one launch in several runs.
    `process` counts from 0, in an order that is the same in every run; `device` is the source's
    own number. In `columns`, NaN is a value that was not recorded, and counters are in base units
    (bytes, ns). A row without a `duration` is a replayed sample: it adds to its kernel's metrics,
    and not to its time. `source` names the profiler.
    """

    gpu: Gpu
    source: str
    names: tuple[str, ...]
    kernel: Ints
    dispatch: Ints
    process: Ints
    device: Ints
    columns: dict[str, Floats]
    units: dict[str, str] = {}
    command: str | None = None
    roofs: Roofs | None = None
    warnings: tuple[str, ...] = ()
    # Why counters are absent, if it is known.
    uncounted: str | None = None

    def __len__(self) -> int:
        return len(self.kernel)

    def column(self, name: str) -> Floats:
        found = self.columns.get(name)
        return np.full(len(self), np.nan) if found is None else found

    def counters(self) -> list[str]:
        return [name for name in self.columns if name not in LAUNCH_COLUMNS]

    def counted(self) -> Mask:
        """The rows that have any counter."""
        rows = np.zeros(len(self), np.bool_)
        for name in self.counters():
            rows |= ~np.isnan(self.columns[name])
        return rows

    def samples(self) -> Mask:
        """The rows that are replayed samples."""
        return np.isnan(self.column("duration")) & ~np.isnan(self.column("T"))

    def rows_of(self, kernels: Collection[str]) -> Mask:
        return np.array([name in kernels for name in self.names], np.bool_)[self.kernel]

    def take(self, rows: NDArray[Any]) -> "Workload":
        """The rows that a mask or a list of indices picks."""
        if rows.dtype == np.bool_ and len(rows) == len(self) and rows.all():
            return structs.replace(self, columns=dict(self.columns))
        return structs.replace(
            self,
            kernel=self.kernel[rows],
            dispatch=self.dispatch[rows],
            process=self.process[rows],
            device=self.device[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )


def numbered(names: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    """`Workload.names` and `Workload.kernel`, from each row's name."""
    known: dict[str, int] = {}
    kernel = np.array([known.setdefault(name, len(known)) for name in names], np.int64)
    return tuple(known), kernel


def stacked(parts: Sequence[Workload]) -> Workload:
    """The rows of all parts, with the device and the source of the first."""
    names, renumbered = numbered([name for part in parts for name in part.names])
    offsets = np.cumsum([0, *(len(part.names) for part in parts)])
    keys = dict.fromkeys(key for part in parts for key in part.columns)
    return structs.replace(
        parts[0],
        names=names,
        kernel=np.concatenate(
            [renumbered[part.kernel + at] for part, at in zip(parts, offsets, strict=False)]
        ),
        dispatch=np.concatenate([part.dispatch for part in parts]),
        process=np.concatenate([part.process for part in parts]),
        device=np.concatenate([part.device for part in parts]),
        columns={key: np.concatenate([part.column(key) for part in parts]) for key in keys},
        units={key: unit for part in parts for key, unit in part.units.items()},
        warnings=tuple(dict.fromkeys(text for part in parts for text in part.warnings)),
    )
