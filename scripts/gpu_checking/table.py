"""The record as text."""

from typing import get_args

from gpu_checking.record import Outcome, Record


def text(record: Record) -> str:
    outcomes = get_args(Outcome)
    lines = []
    for outcome in ("not run", "skipped", "failed"):
        for name, step in record.steps.items():
            if step.outcome == outcome:
                lines.append(f"{outcome}: {name}: {' '.join(step.reason.split())[:400]}")
    lines += [
        f"retried: {name}: failed {len(step.earlier)} time(s) before"
        for name, step in record.steps.items()
        if step.earlier
    ]
    width = max(map(len, ["Feature", *record.features]))
    lines += ["", "Feature".ljust(width) + "".join(f"{each:>9}" for each in outcomes)]
    total = {each: sum(row.get(each, 0) for row in record.features.values()) for each in outcomes}
    for feature, counts in (*sorted(record.features.items()), ("All", total)):
        cells = "".join(f"{counts.get(each) or '-':>9}" for each in outcomes)
        lines.append(feature.ljust(width) + cells)
    lines += ["", f"Card: {record.card}"]
    lines += [", ".join(map(" ".join, machine.items())) for machine in record.machines]
    return "\n".join([*lines, f"Tree: {record.tree}", f"Verdict: {record.verdict}"])
