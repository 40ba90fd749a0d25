"""The records of MPI calls (collect/tracing/native/mpi_tracer.h)."""

from collections import Counter

import numpy as np

from kernscope.formats.traces.builder import NO_ARGUMENTS, Columns
from kernscope.formats.tracing.records import FORMAT, Records, Stream, Table
from kernscope.model.mpi import FINALIZE, MpiLog, Parts
from kernscope.model.recording import MPI
from kernscope.model.timeline import Arguments, Ints, Kind, Lane, Timeline, distinct

_CALL = np.dtype(
    [(name, "<i8") for name in ("start", "end", "bytes")]
    + [(name, "<i4") for name in ("name", "peer", "tag", "unused")]
)
_PART = np.dtype(
    [(name, "<i8") for name in ("key", "posted", "wait_start", "wait_end", "worked")]
    + [("number", "<u4"), ("role", "<u4")]
)
_TOTAL = np.dtype(
    [("name", "<u4"), ("destination", "<i4")]
    + [(name, "<i8") for name in ("messages", "bytes", "spin_ns", "time", "queued_ns")]
)
_STREAMS = (Stream.MPI_TOTALS, Stream.MPI_CALLS, Stream.MPI_MESSAGES, Stream.MPI_COLLECTIVES)
_NEVER = 2**60


def read(records: Records) -> MpiLog | None:
    """None if the process did not start MPI."""
    totals = records.table(Stream.MPI_TOTALS, _TOTAL)[0]
    if not len(totals):
        return None
    by_call: Counter[str] = Counter()
    sent: dict[int, tuple[int, int]] = {}
    for name, destination, messages, size, *_ in totals.tolist():
        by_call[records.names[name]] += size
        if destination >= 0:
            before = sent.get(destination, (0, 0))
            sent[destination] = (before[0] + messages, before[1] + size)
    return MpiLog(
        timeline=_timeline(records),
        messages=_parts(records, Stream.MPI_MESSAGES),
        collectives=_parts(records, Stream.MPI_COLLECTIVES),
        bytes_by_call=dict(by_call),
        sent=sent,
        spin_ns=max(int(totals["spin_ns"].sum()), 0),
        queued=_queued(totals[totals["time"] > 0]),
        finalized=FINALIZE in by_call,
        windowed=records.window[0] > records.start or records.window[1] < _NEVER,
        dropped=sum(records.dropped.get(stream, 0) for stream in _STREAMS),
    )


def _queued(milestones: Table) -> float:
    if len(milestones) < 2:
        return 0
    queued, time = (np.ptp(milestones[name].astype(float)) for name in ("queued_ns", "time"))
    return float(min(queued / max(time, 1), 1))


def _parts(records: Records, stream: Stream) -> Parts:
    table, threads = records.table(stream, _PART)
    sound = (table["posted"] >= 0) & (table["posted"] < _NEVER) & (table["wait_start"] >= 0)
    sound &= table["wait_end"] < _NEVER
    columns = {name: table[name][sound].astype(np.int64, copy=False) for name in _PART.names or ()}
    return Parts(thread=threads[sound], **columns)


def _timeline(records: Records) -> Timeline:
    calls, threads = records.table(Stream.MPI_CALLS, _CALL)
    sound = (calls["start"] > 0) & (calls["start"] <= calls["end"]) & (calls["end"] < _NEVER)
    calls = calls[sound]
    names, name = np.unique(calls["name"], return_inverse=True)
    ids, lane = np.unique(threads[sound], return_inverse=True)
    arguments, argument = _arguments(calls)
    columns = Columns()
    columns.extend(
        {
            "kind": np.full(len(calls), Kind.FRAME),
            "name": name,
            "lane": lane,
            "start": calls["start"],
            "end": calls["end"],
            "arguments": argument,
        }
    )
    return Timeline(
        source=str(records.path),
        format=FORMAT,
        events=columns.events(),
        categories=[MPI],
        names=[records.names[number] for number in names.tolist()],
        lanes=[Lane(records.pid, thread) for thread in ids.tolist()],
        arguments=arguments,
        rank=records.rank,
        world_size=records.world_size,
    )


def _arguments(calls: Table) -> tuple[list[Arguments], Ints]:
    given = np.flatnonzero((calls["bytes"] >= 0) | (calls["peer"] >= 0))
    first, kind = distinct(*(calls[name][given] for name in ("bytes", "peer", "tag")))
    column = np.zeros(len(calls), np.int32)
    column[given] = kind + 1
    kinds = [
        Arguments(bytes=_known(size), peer=_known(peer), tag=_known(tag))
        for size, peer, tag in calls[["bytes", "peer", "tag"]][given[first]].tolist()
    ]
    return [NO_ARGUMENTS, *kinds], column


def _known(number: int) -> int | None:
    return number if number >= 0 else None
