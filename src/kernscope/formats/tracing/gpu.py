"""NVIDIA's events and NVTX's ranges (collect/tracing/native/gpu_tracer.c and ranges.c)."""

import numpy as np

from kernscope.formats import cupti_log
from kernscope.formats.demangling import demangle
from kernscope.formats.tracing.blocks import Blocks
from kernscope.formats.tracing.records import Records, Stream
from kernscope.model.timeline import Arguments, Chip, Ints, Kind, Lane, distinct

_CALL = np.dtype(
    [("name", "<u4"), ("thread", "<u4"), ("start", "<i8"), ("end", "<i8"), ("link", "<i8")]
)
_WORK = np.dtype(
    [
        *(("kind", "<u4"), ("name", "<u4"), ("start", "<i8"), ("end", "<i8"), ("bytes", "<i8")),
        *((name, "<u4") for name in ("device", "stream", "link", "unused")),
        ("shape", "<u4", 6),
    ]
)
_DEVICE = np.dtype(
    [
        *((name, "<u4") for name in ("name", "id", "major", "minor", "units", "khz")),
        ("memory", "<u8"),
        ("uuid", "V16"),
    ]
)
_RANGE = np.dtype([("start", "<i8"), ("name", "<i8"), ("end", "<i8")])
_KERNEL, _COPY, _FILL = 1, 2, 3


def add_calls(records: Records, blocks: Blocks) -> None:
    calls = records.table(Stream.GPU_CALLS, _CALL)[0]
    blocks.add(
        Kind.CALL,
        blocks.named(calls["name"], records.names.__getitem__),
        blocks.on_threads(records.pid, calls["thread"]),
        calls["start"],
        calls["end"],
        link=calls["link"],
    )


def add_work(records: Records, blocks: Blocks) -> None:
    table = records.table(Stream.GPU_WORK, _WORK)[0]
    for code, kind, name in (
        (_KERNEL, Kind.KERNEL, lambda number: demangle(records.names[number])),
        (_COPY, Kind.COPY, cupti_log.copy_name),
        (_FILL, Kind.FILL, lambda _: "Memset"),
    ):
        work = table[table["kind"] == code]
        streams, lane = distinct(work["device"], work["stream"])
        sizes, size = distinct(work["bytes"], *work["shape"].T)
        arguments = (
            Arguments(grid=tuple(shape[:3]), block=tuple(shape[3:]))
            if code == _KERNEL
            else Arguments(bytes=count)
            for count, shape in zip(
                work["bytes"][sizes].tolist(), work["shape"][sizes].tolist(), strict=True
            )
        )
        blocks.add(
            kind,
            blocks.named(work["name"], name),
            blocks.lanes.of(Lane(*each) for each in work[["device", "stream"]][streams].tolist())[
                lane
            ],
            work["start"],
            work["end"],
            link=work["link"],
            arguments=blocks.arguments.of(arguments)[size],
        )


def add_ranges(records: Records, blocks: Blocks, end: int) -> None:
    """Those that were still open end at `end`."""
    ranges, threads = records.table(Stream.RANGES, _RANGE)
    blocks.add(
        Kind.ANNOTATION,
        blocks.named(ranges["name"], records.names.__getitem__),
        blocks.on_threads(records.pid, threads),
        ranges["start"],
        np.where(ranges["end"], ranges["end"], end),
    )


def range_times(records: Records) -> Ints:
    ranges = records.table(Stream.RANGES, _RANGE)[0]
    times: Ints = np.maximum(ranges["start"], ranges["end"])
    return times


def chips(records: Records) -> dict[int | str, Chip]:
    devices = records.table(Stream.DEVICES, _DEVICE)[0].tolist()
    return {
        number: Chip(
            name=records.names[name],
            architecture=f"sm_{major}{minor}",
            units=units,
            memory_bytes=memory,
            clock_mhz=khz / 1e3,
        )
        for name, number, major, minor, units, khz, memory, _ in devices
    }


def identities(records: Records) -> dict[int | str, bytes]:
    """By the process's own numbers for its GPUs, which depend on those that it may see."""
    devices = records.table(Stream.DEVICES, _DEVICE)[0]
    return dict(devices[["id", "uuid"]].tolist())
