"""The ranks of a traced program, put together: one clock, arrows for messages, and a report."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from kernscope.analysis.traces.columns import groups
from kernscope.analysis.tracing.clocks import NO_ORDERINGS, Clock, Host, Orderings, align, doubts
from kernscope.analysis.tracing.mpi_matching import (
    Collectives,
    Messages,
    Pool,
    firsts,
    match_collectives,
    match_messages,
    pooled,
)
from kernscope.analysis.tracing.mpi_report import Rank, summarize
from kernscope.analysis.tracing.mpi_waits import find_waits
from kernscope.model.mpi import MpiLog, MpiReport, Role
from kernscope.model.recording import Arrows, Process
from kernscope.model.timeline import NONE, Ints, looked_up


class MpiAnalysis(Struct, frozen=True, kw_only=True):
    """`clocks` has every host. `warnings` are about them, and hold with or without a `report`."""

    clocks: dict[str, Clock]
    warnings: list[str]
    report: MpiReport | None = None
    arrows: list[Arrows] = []


def analyze(processes: Sequence[Process], logs: Sequence[MpiLog | None]) -> MpiAnalysis:
    """`logs` has an item for each process."""
    ranks = sorted(
        (
            Rank(process.rank, place, process, log)
            for place, (process, log) in enumerate(zip(processes, logs, strict=True))
            if log is not None and process.rank is not None
        ),
        key=lambda rank: rank.number,
    )
    hosts = _hosts([*(rank.process for rank in ranks), *processes])
    if not ranks:
        clocks = align(hosts, NO_ORDERINGS)
        return MpiAnalysis(clocks=clocks, warnings=doubts(clocks))

    one_launch = len({rank.number for rank in ranks}) == len(ranks)
    messages = match_messages(pooled([rank.log.messages for rank in ranks]), one_launch)
    collectives = match_collectives(pooled([rank.log.collectives for rank in ranks]), one_launch)
    clocks = align(hosts, _orderings(ranks, list(hosts), messages, collectives))
    own = [clocks[rank.process.host] for rank in ranks]

    def common(pool: Pool, times: Ints) -> Ints:
        each = np.split(times, np.searchsorted(pool.owner, np.arange(1, len(ranks))))
        return np.concatenate([clock.common(part) for clock, part in zip(own, each, strict=True)])

    error_ns = 2 * max(clock.error_ns or clock.misfit_ns for clock in own)
    threads = np.array([rank.main_thread() for rank in ranks])
    waits = find_waits(messages, collectives, common, error_ns, threads)
    return MpiAnalysis(
        clocks=clocks,
        warnings=doubts(clocks),
        report=summarize(ranks, messages, collectives, waits, clocks),
        arrows=_arrows(ranks, messages),
    )


def _hosts(processes: Sequence[Process]) -> dict[str, Host]:
    hosts: dict[str, Host] = {}
    for process in processes:
        wall_ns, start, end = hosts.get(process.host, (process.wall_ns, process.start, process.end))
        hosts[process.host] = Host(wall_ns, min(start, process.start), max(end, process.end))
    return hosts


def _orderings(
    ranks: Sequence[Rank], hosts: list[str], messages: Messages, collectives: Collectives
) -> Orderings:
    places = {name: place for place, name in enumerate(hosts)}
    host = np.array([places[rank.process.host] for rank in ranks])
    if not host.any():
        return NO_ORDERINGS
    start, end = np.array([(rank.process.start, rank.process.end) for rank in ranks]).T
    found = []
    for pool, before, after in (messages, _givers_and_needers(collectives, host)):
        first, second = pool.owner[before], pool.owner[after]
        posted, ended = pool.parts.posted[before], pool.parts.wait_end[after]
        # A time at the edge of the window was cut to it.
        kept = (host[first] != host[second]) & (posted > start[first])
        kept &= (ended > start[second]) & (ended < end[second])
        lasted = np.maximum(ended - pool.parts.wait_start[after], 0)
        columns = (host[first], posted, host[second], ended, lasted)
        found.append([column[kept] for column in columns])
    return Orderings(*map(np.concatenate, zip(*found, strict=True)))


def _givers_and_needers(collectives: Collectives, host: Ints) -> tuple[Pool, Ints, Ints]:
    """Not every pair: each rank with the last to come and the first to leave on the first host."""
    pool, rows, group, whole = collectives
    parts, hosts = pool.parts, host[pool.owner[rows]]
    gives = np.flatnonzero(parts.having(Role.GIVES)[rows])
    needs = np.flatnonzero((parts.having(Role.NEEDS) & (parts.wait_end > 0))[rows])
    giver, needer = np.full((2, len(whole)), NONE)
    for chosen, among, time in ((giver, gives, -parts.posted), (needer, needs, parts.wait_end)):
        best = among[firsts(group[among], hosts[among], time[rows[among]])]
        chosen[group[best]] = best
    before = np.concatenate([giver[group[needs]], gives])
    after = np.concatenate([needs, needer[group[gives]]])
    both = (before != NONE) & (after != NONE)
    return pool, rows[before[both]], rows[after[both]]


def _arrows(ranks: Sequence[Rank], messages: Messages) -> list[Arrows]:
    """From the call that posted a send to the one that completed its receive."""
    (parts, owner), delivered = messages.pool, messages.delivered
    send, receive = messages.send[delivered], messages.receive[delivered]
    row = np.full(len(parts), NONE)
    edges = np.searchsorted(owner, np.arange(len(ranks) + 1))
    sends = parts.having(Role.GIVES)
    for rank, low, high in zip(ranks, edges, edges[1:], strict=False):
        events, own = rank.log.timeline.events, slice(low, high)
        every = np.arange(len(events))
        row[own] = np.where(
            sends[own],
            looked_up(parts.posted[own], events.start, every),
            looked_up(parts.wait_end[own], events.end, every),
        )
    shown = (row[send] != NONE) & (row[receive] != NONE)
    shown &= (owner[send] != owner[receive]) | (row[send] != row[receive])
    send, receive = send[shown], receive[shown]
    order = np.argsort(send, kind="stable")
    send, receive = send[order], receive[order]
    return [
        Arrows(
            source=ranks[owner[send[rows[0]]]].place,
            target=ranks[owner[receive[rows[0]]]].place,
            source_rows=row[send[rows]],
            target_rows=row[receive[rows]],
        )
        for _, rows in groups(owner[send] * len(ranks) + owner[receive])
    ]
