"""Collectives across ranks: their bandwidth, who waited, and for whom."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field

from kernscope.analysis.traces.messages import Collective
from kernscope.model.timeline import Ints
from kernscope.model.trace_report import CollectiveRow
from kernscope.model.words import counted

_POINT_TO_POINT = ("send", "recv")
_UNEVEN = ("all_to_all", "send_recv")
# How many times the buffer crosses each link, times (n - 1) / n.
_PASSES = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}
_STEADY, _SHIFTS = 4, 8
_STANDS_OUT, _MATTERS, _NEARLY = 1.5, 0.01, 0.8


class Exchange(Struct):
    """`wait_ns` and `delay_ns` have the ranks whose collectives could be paired with another's."""

    rows: list[CollectiveRow] = field(default_factory=list)
    wait_ns: Counter[int] = field(default_factory=Counter)
    delay_ns: Counter[int] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def stragglers(self, span_ns: float) -> tuple[int, ...]:
        """The latest rank and any nearly as late, if they stand out and it matters."""
        ranked = self.delay_ns.most_common()
        usual = ranked[len(ranked) // 2][1] if ranked else 0
        least = max(_STANDS_OUT * usual, usual + _MATTERS * span_ns)
        return tuple(rank for rank, ns in ranked if ns > max(least, _NEARLY * ranked[0][1]))


def across(ranks: Mapping[int, list[dict[Collective, Ints]]]) -> Exchange:
    kinds = _by_kind(ranks)
    skews = _skews(kinds)
    exchange, apart, unnamed = Exchange(), 0, False
    for kind, (sizes, times) in kinds.items():
        shifted = {rank: each - skews.get(rank, 0) for rank, each in times.items()}
        paired = None if kind.operation in _POINT_TO_POINT else _paired(shifted)
        durations = np.concatenate([each[:, 1] - each[:, 0] for each in times.values()])
        total = int(durations.sum())
        calls, transfer, wait = max(map(len, times.values())), 0.0, None
        if paired is None or not paired.size:
            transfer = total / len(durations) * calls
        else:
            start, end = paired[..., 0], paired[..., 1]
            transfer = float((end - start).min(axis=0).mean()) * calls
            together = start.max(axis=0) <= end.min(axis=0)
            apart += calls - int(together.sum())
            if together.any():
                wait = _add_waits(exchange, list(times), start[:, together])
                unnamed |= not kind.group and len(times) > 2
        size = (
            None
            if None in sizes
            else round(sum(s * n for s, n in sizes.items() if s) / sizes.total())
        )
        exchange.rows.append(_row(kind, len(times), size, calls, total, transfer, wait))
    exchange.rows.sort(key=lambda row: -row.total_us)
    if apart:
        exchange.warnings.append(
            f"the waiting time leaves out {counted(apart, 'collective')} that did not "
            "run at the same time on all ranks"
        )
    if unnamed:
        exchange.warnings.append(
            "some collectives name no process group; their waiting time assumes that all ranks "
            "took part in each"
        )
    return exchange


_Kinds = dict[Collective, tuple[Counter[int | None], dict[int, Ints]]]


def _by_kind(ranks: Mapping[int, list[dict[Collective, Ints]]]) -> _Kinds:
    """Each kind's sizes, and each rank's times in order. Some kinds differ in size by rank."""
    parts: dict[Collective, tuple[Counter[int | None], dict[int, list[Ints]]]] = {}
    for rank, recordings in ranks.items():
        for collective, times in (item for each in recordings for item in each.items()):
            uneven = collective.operation in _UNEVEN
            kind = collective._replace(bytes=None) if uneven else collective
            sizes, own = parts.setdefault(kind, (Counter(), {}))
            sizes[collective.bytes] += len(times)
            own.setdefault(rank, []).append(times)
    return {
        kind: (sizes, {rank: _in_order(np.concatenate(each)) for rank, each in own.items()})
        for kind, (sizes, own) in parts.items()
    }


def _in_order(times: Ints) -> Ints:
    return times[np.argsort(times[:, 0], kind="stable")]


def _skews(kinds: _Kinds) -> dict[int, int]:
    """Ranks leave a collective together, so a steady difference there is one between clocks."""
    skews: dict[int, int] = {}
    shared = [times for kind, (_, times) in kinds.items() if kind.operation in _PASSES]
    for rank in sorted({rank for times in shared for rank in times}):
        found = [
            _differences(times[rank][:, 1], times[other][:, 1] - skews.get(other, 0))
            for times in shared
            if rank in times and (other := min(times)) != rank
        ]
        if found:
            middle, spread = _middle_and_spread(np.concatenate(found))
            skews[rank] = middle if _STEADY * spread < abs(middle) else 0
    return skews


def _differences(own: Ints, other: Ints) -> Ints:
    """Where one rank lacks some calls at the start or the end, the steadiest way to align them."""
    if len(own) > len(other):
        return -_differences(other, own)
    shifts = range(len(other) - len(own) + 1)
    tried = {*shifts[:_SHIFTS], *shifts[-_SHIFTS:]}
    options = [own - other[shift : shift + len(own)] for shift in sorted(tried)]
    scores = list(map(_middle_and_spread, options))
    steady = 2 * min(spread for _, spread in scores)
    _, best = min((abs(middle), i) for i, (middle, spread) in enumerate(scores) if spread <= steady)
    return options[best]


def _middle_and_spread(values: Ints) -> tuple[int, int]:
    middle = int(np.median(values))
    return middle, int(np.median(np.abs(values - middle)))


def _paired(times: dict[int, Ints]) -> Ints | None:
    """By rank, call, and start or end. Calls pair by order, or where some are missing by time."""
    if len(times) < 2:
        return None
    lists = list(times.values())
    if len({len(each) for each in lists}) == 1:
        by_order = np.stack(lists)
        if (by_order[..., 0].max(axis=0) <= by_order[..., 1].min(axis=0)).any():
            return by_order
    ends = min(lists, key=len)[:, 1]
    return np.stack([each[_nearest(each[:, 1], ends)] for each in lists])


def _nearest(values: Ints, wanted: Ints) -> Ints:
    order = np.argsort(values)
    right = np.minimum(np.searchsorted(values[order], wanted), len(values) - 1)
    left = np.maximum(right - 1, 0)
    closer = np.abs(values[order[left]] - wanted) < np.abs(values[order[right]] - wanted)
    return order[np.where(closer, left, right)]


def _add_waits(exchange: Exchange, ranks: list[int], start: Ints) -> int:
    waits, delays = start.max(axis=0) - start, start - start.min(axis=0)
    for number, rank in enumerate(ranks):
        exchange.wait_ns[rank] += int(waits[number].sum())
        exchange.delay_ns[rank] += int(delays[number].sum())
    return int(waits.sum())


def _row(
    kind: Collective,
    ranks: int,
    size: int | None,
    calls: int,
    total: int,
    transfer: float,
    wait: int | None,
) -> CollectiveRow:
    n = kind.group_size
    rate = size * calls / transfer if size and transfer and n != 1 else None
    passes = _PASSES.get(kind.operation)
    factor = 1 if passes is None else n and passes * (n - 1) / n
    return CollectiveRow(
        name=kind.operation,
        group=kind.group,
        group_size=n,
        ranks=ranks,
        bytes=size,
        calls=calls,
        total_us=total / 1e3,
        transfer_us=transfer / 1e3,
        wait_us=None if wait is None else wait / 1e3,
        algorithm_gbps=rate,
        bus_gbps=rate * factor if rate and factor else None,
    )
