"""Which metrics, kernels and dispatches the user asked for."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from kernscope.analysis.counters.catalog import METRICS, PROFILES
from kernscope.analysis.counters.sheet import Sheet
from kernscope.analysis.kernel_names import short_name
from kernscope.model.errors import UsageError, suggest
from kernscope.model.profile import Metric
from kernscope.model.timeline import Floats, Ints, Mask
from kernscope.model.workload import Workload

# NVIDIA's counters have a double underscore, and AMD's are in capitals.
_COUNTER = re.compile(r"[a-z0-9]+__[\w.]+|[A-Z][A-Z0-9]*_\w+")
_RATE = re.compile(r"\.(pct|ratio|per_\w+|pct_of\w+)$")


def counter_metric(name: str, unit: str = "") -> Metric:
    """A counter, reported as it is."""
    return Metric(
        name=name, title=name, unit=unit, category="counter", rate=bool(_RATE.search(name))
    )


def profile_metrics(name: str) -> tuple[str, ...]:
    if name not in PROFILES:
        raise UsageError(f"--profile: unknown profile '{name}'; {suggest(name, PROFILES)}")
    return PROFILES[name][1]


def named_metrics(
    names: Sequence[str], sheet: Sheet | None = None, counters: Collection[str] = ()
) -> list[Metric]:
    """Metrics of the catalog or of the sheet, and counters: these, or any with such a name."""
    known = METRICS | {metric.name: metric for metric in (sheet.extras if sheet else ())}
    for name in names:
        if name not in known and name not in counters and not _COUNTER.fullmatch(name):
            remedy = suggest(name, known, otherwise="`kernscope list metrics` shows them")
            raise UsageError(f"--metrics: unknown metric '{name}'; {remedy}")
    return [known.get(name) or counter_metric(name) for name in dict.fromkeys(names)]


def counters_of(metrics: Sequence[Metric], sheet: Sheet) -> list[str]:
    """What to collect: the counters of these metrics' formulas, and those that are named."""
    raw = [metric.name for metric in metrics if metric.category == "counter"]
    return list(dict.fromkeys([*sheet.counters(metric.name for metric in metrics), *raw]))


def totals(workload: Workload) -> Floats:
    """Each kernel's time in one run, in ns."""
    duration = workload.column("duration")
    timed = ~np.isnan(duration)
    shares, dispatch = duration[timed], workload.dispatch[timed]
    if not (np.diff(dispatch) > 0).all():
        _, launch, runs = np.unique(dispatch, return_inverse=True, return_counts=True)
        shares = shares / runs[launch]
    return np.asarray(np.bincount(workload.kernel[timed], shares, len(workload.names)), np.float64)


def places(workload: Workload) -> Ints:
    """Each kernel's place by total time, from 0."""
    return np.argsort(np.argsort(-totals(workload), kind="stable"))


def pattern_of(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise UsageError(
            f"--kernel: '{text}' is no regular expression ({error}); escape its brackets"
        ) from None


def matching(names: Sequence[str], text: str) -> list[int]:
    """The kernel of exactly that name; else those that have the text or the pattern; else those
    that a report shortens to it."""

    def shown() -> list[int]:
        return [at for at, name in enumerate(names) if short_name(name) == text]

    exact = [at for at, name in enumerate(names) if name == text]
    try:
        pattern = pattern_of(text)
    except UsageError:
        if not (any(text in name for name in names) or shown()):
            raise
        pattern = re.compile(re.escape(text))
    found = [at for at, name in enumerate(names) if text in name or pattern.search(name)]
    return exact or found or shown()


def dispatch_ranges(texts: Sequence[int | str]) -> list[tuple[int, float]]:
    """First and last of each `5`, `2:7` or `2-7`, and `3:` or `>2`."""
    ranges: list[tuple[int, float]] = []
    for text in (part.strip() for given in texts for part in str(given).split(",")):
        if match := re.fullmatch(r"([0-9]+)(?:([-:])([0-9]*))?", text):
            last = (int(match[3]) if match[3] else np.inf) if match[2] else int(match[1])
            ranges.append((int(match[1]), last))
        elif match := re.fullmatch(r"> *([0-9]+)", text):
            ranges.append((int(match[1]) + 1, np.inf))
        if not match or ranges[-1][0] > ranges[-1][1]:
            raise UsageError(f"--dispatch: cannot read '{text}'; write it as in 5, 2:7 or 3:")
    return ranges


def chosen_rows(
    workload: Workload,
    kernels: Sequence[int | str] = (),
    dispatches: Sequence[int | str] = (),
) -> Mask:
    """The rows of these kernels, each a place by time or a pattern, and of these dispatches."""
    keep = np.ones(len(workload), np.bool_)
    if kernels:
        place, wanted = places(workload), []
        for kernel in kernels:
            if isinstance(kernel, int):
                wanted += np.flatnonzero(place == kernel).tolist()
            else:
                wanted += matching(workload.names, kernel)
        keep &= np.isin(workload.kernel, wanted)
    if dispatches:
        ids = workload.dispatch
        keep &= np.any([(ids >= a) & (ids <= b) for a, b in dispatch_ranges(dispatches)], axis=0)
        keep &= ~workload.samples()
    return keep
