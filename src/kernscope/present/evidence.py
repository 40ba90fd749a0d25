"""What lies behind a comparison's verdicts: the checks that were made, and what each kernel ran."""

import collections
from collections.abc import Iterator, Sequence

from rich.console import Console

from kernscope.model.results import OUTSIDE_TORCH, Checks, CompareResult, Comparison, KernelResult
from kernscope.model.words import first_few
from kernscope.present import text
from kernscope.present.text import plain

_MOST_NAMES, _NAME_WIDTH = 3, 48
INTERRUPTED = "Interrupted: these results are partial."


def show_what_ran(out: Console, result: Comparison) -> None:
    ran = list(what_ran(result))
    width = max((len(name) for name, _ in ran), default=0)
    for name, what in ran:
        out.print(plain(f"{name:{width}}  ran {what}"))
    for note in notes(result.kernels):
        out.print(plain(note, "yellow"))
    if ran:
        out.print()


def show_checks(out: Console, kernels: Sequence[KernelResult]) -> None:
    for line in checked(kernels):
        out.print(plain(line, "dim"))


def what_ran(result: Comparison) -> Iterator[tuple[str, str]]:
    """So that a library call, or a fallback to the baseline, is seen for what it is."""
    baseline = result.kernels[result.baseline]
    for kernel in (k for k in result.kernels if k.ran and k.verdict == "correct"):
        ran = _names(kernel)
        alike = kernel.ran.keys() == baseline.ran.keys() and kernel.ran.get(OUTSIDE_TORCH, 0) < 0.5
        if alike and kernel is not baseline:
            ran = f"the same as the baseline: {ran}"
        yield kernel.id, ran


def in_order(result: Comparison) -> list[int]:
    """The ranked kernels' indices, and then the others'."""
    return [*result.ranking, *(i for i in range(len(result.kernels)) if i not in result.ranking)]


def uses_device(result: Comparison) -> bool:
    return any(k.timing and k.timing.clock == "device" for k in result.kernels)


def gate(result: CompareResult) -> Iterator[str]:
    for index, reason in result.regressions.items():
        yield f"Gate failed for {result.kernels[index].id}: {reason}."
    if result.fail_above is not None and result.passed:
        yield f"Gate passed: no kernel is shown to be over {result.fail_above * 100:g}% slower."


def on_clocks(result: Comparison) -> Iterator[str]:
    """Where device time does not tell it all."""
    for kernel in result.kernels:
        gain, whole = kernel.speedup, kernel.end_to_end_speedup
        if (
            gain
            and whole
            and gain != whole
            and (whole.high or 1) < 1
            and kernel.outcome != "slower"
        ):
            yield f"End to end, {kernel.id} is slower than the baseline: {text.speedup(whole)}."
    if uses_device(result) and result.ranked_by == "end_to_end":
        yield "The speed-ups and the ranking are by end-to-end time."


def notes(kernels: Sequence[KernelResult]) -> list[str]:
    return [f"Note on {kernel.id}: {note}." for kernel in kernels for note in kernel.notes]


def checked(kernels: Sequence[KernelResult]) -> list[str]:
    passed = {k.id: k.checks for k in kernels if k.checks and k.verdict == "correct"}
    if not passed:
        return []
    checks = list(passed.values())
    guards = dict.fromkeys(guard for each in checks for guard in each.guards)
    inputs = dict.fromkeys(family for each in checks for family in each.inputs)
    lines = [f"Checked on {', '.join(inputs)} inputs, to {checks[0].tolerance}."] * bool(inputs)
    lines.append(f"Guards: {', '.join(guards)}.")
    for (name, why), whose in _skipped(passed).items():
        only = f" for {', '.join(whose)}" * (len(whose) < len(passed))
        lines.append(f"No {name}{only}: {why}.")
    return lines


def _skipped(passed: dict[str, Checks]) -> dict[tuple[str, str], list[str]]:
    found: dict[tuple[str, str], list[str]] = {}
    for name, checks in passed.items():
        for item in checks.skipped.items():
            found.setdefault(item, []).append(name)
    return found


def _names(kernel: KernelResult) -> str:
    shares: collections.defaultdict[str, float] = collections.defaultdict(float)
    for name, share in kernel.ran.items():
        shares[text.short_name(name, _NAME_WIDTH).partition("<")[0]] += share
    ordered = sorted(shares, key=shares.__getitem__, reverse=True)
    return first_few([f"{name} {shares[name]:.0%}" for name in ordered], _MOST_NAMES)
