"""What a program's ranks did in MPI, as a sentence and as tables."""

from collections.abc import Iterator
from statistics import fmean, median_low

from kernscope.model.mpi import MpiReport
from kernscope.present.cells import count, duration, number, percent
from kernscope.present.sections import Part, Table, top_of

_FEW = 5
_METHODS = {"reference": "(the reference)", "messages": "messages", "wall_clock": "wall clock only"}


def conclusion(report: MpiReport) -> str:
    ranks = report.ranks
    total = sum(row.outside_us + row.mpi_us for row in ranks) or 1
    in_mpi = percent(sum(row.mpi_us for row in ranks) / total)
    waiting = percent(sum(row.wait_us for row in ranks) / total)
    if len(ranks) == 1:
        return f"Rank {ranks[0].rank} of {report.world_size:,} spent {in_mpi} of its time in MPI."
    if not report.stragglers:
        waits = f", and {waiting} waiting for each other" * any(row.wait_us for row in ranks)
        return f"The {len(ranks):,} ranks spent {in_mpi} of their time in MPI{waits}."
    worst = next(row for row in ranks if row.rank == report.stragglers[0])
    usual = median_low(row.outside_us for row in ranks)
    other = "other" if len(ranks) == 2 else "median"
    more = f" (with {len(report.stragglers) - 1:,} more)" * (len(report.stragglers) > 1)
    return (
        f"Rank {worst.rank}{more} holds the others up: it spent {duration(worst.outside_us)} "
        f"outside MPI against {duration(usual)} for the {other} rank, and the ranks spent "
        f"{waiting} of their time waiting."
    )


def parts_of(report: MpiReport, top: int, few: int = _FEW) -> Iterator[Part]:
    yield from _ranks(report, top)
    yield Table(
        top_of("MPI calls, summed over the ranks", top, report.calls),
        ["Call"],
        ["Calls", "Total", "Mean", "Longest", "Data"],
        (
            [
                row.name,
                count(row.calls),
                duration(row.total_us),
                duration(row.total_us / row.calls if row.calls else None),
                duration(row.max_us),
                _size(row.bytes),
            ]
            for row in report.calls[:top]
        ),
        spare=["Longest", "Mean"],
    )
    yield Table(
        top_of("Messages between ranks", few, report.traffic),
        ["From, to"],
        ["Messages", "Data"],
        (
            [f"{row.source} → {row.target}", count(row.messages), _size(row.bytes)]
            for row in sorted(report.traffic, key=lambda row: -row.bytes)[:few]
        ),
    )
    clocks = sorted(report.clocks, key=lambda row: (row.error_us is not None, -(row.error_us or 0)))
    yield Table(
        top_of("Clocks, the least certain first", few, clocks),
        ["Host", "Set by"],
        ["Moved by", "Drift", "Error at most"],
        (
            [
                row.host,
                _METHODS[row.method],
                "-" * (row.offset_us < 0) + duration(abs(row.offset_us) or None),
                f"{row.drift_ppm:.1f} ppm" if row.drift_ppm else "-",
                "unknown" if row.error_us is None else duration(row.error_us or None),
            ]
            for row in clocks[:few] * (len(clocks) > 1)
        ),
    )


def _ranks(report: MpiReport, top: int) -> Iterator[Part]:
    ranks = sorted(report.ranks, key=lambda r: (r.rank not in report.stragglers, -r.outside_us))
    several_hosts = len({row.host for row in ranks}) > 1
    yield Table(
        top_of("MPI ranks", top, ranks),
        ["Rank", "Host"],
        [
            *("Outside MPI", "In MPI", "Waiting", "For senders", "For receivers"),
            *("At collectives", "Most for", "Kept waiting"),
        ],
        (
            [
                f"{row.rank}{' (straggler)' * (row.rank in report.stragglers)}",
                row.host * several_hosts,
                duration(row.outside_us),
                duration(row.mpi_us),
                duration(row.wait_us or None),
                duration(row.late_sender_us or None),
                duration(row.late_receiver_us or None),
                duration(row.collective_wait_us or None),
                "-" if row.waited_for is None else f"rank {row.waited_for}",
                duration(row.caused_us or None),
            ]
            for row in sorted(ranks[:top], key=lambda row: row.rank)
        ),
        spare=["For receivers", "For senders", "At collectives", "Host"],
    )
    notes = []
    if report.imbalance is not None:
        notes.append(
            f"Imbalance: the busiest rank was outside MPI {percent(report.imbalance)} longer "
            "than the mean."
        )
    init, finalize = fmean(r.init_us for r in ranks), fmean(r.finalize_us for r in ranks)
    if init or finalize:
        notes.append(f"Starting and ending MPI took each rank {duration(init + finalize)} more.")
    if notes:
        yield " ".join(notes)


def _size(size: int | None) -> str:
    if size is None:
        return "-"
    power = min((len(str(size)) - 1) // 3, 4)
    unit = ("B", "kB", "MB", "GB", "TB")[power]
    return number(f"{size / 1000**power:.{2 * bool(power)}f} {unit}", size)
