"""What `diff` returns. "Before" is its first argument, A, and "after" its second, B."""

from typing import Literal

from msgspec import Struct

from kernscope.model.profile import Metric

ChangeOutcome = Literal[
    "slower",
    "faster",
    "more_calls",
    "fewer_calls",
    "appeared",
    "vanished",
    "untimed",
    "unsure",
    "same",
]


class MetricChange(Struct, frozen=True, kw_only=True):
    """A metric as it read before and after, with no test against noise.

    `ratio` is after over before. `suspect` says that a side's value cannot be true.
    """

    before: float | None
    after: float | None
    ratio: float | None
    suspect: bool = False


class Change(Struct, frozen=True, kw_only=True):
    """One kernel, operator or sum, before and after. What a side lacks is None.

    `before_us` and `after_us` are the time of all the calls, where calls are counted. `ratio` is
    the time of one call after over that before, so above 1 is slower; `low` and `high` bound it.

    `slower` and `faster` hold for that whole interval. `more_calls` and `fewer_calls` say that only
    their number is known to differ. `unsure` says that the ratio is beyond the limit and its
    interval is not, or that there is no interval.

    A gate watches the rows that are `gated`; `exempt` says why a trace's kernel or operator is not.
    `parts` are a result's device kernels, a span's idle time, or, of an operator with several
    shapes, those that both sides have. `metrics` are those of hardware counters.
    """

    name: str
    short_name: str
    outcome: ChangeOutcome
    shape: str = ""
    before_us: float | None = None
    after_us: float | None = None
    delta_us: float | None = None
    before_calls: float | None = None
    after_calls: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    gated: bool = False
    exempt: str | None = None
    note: str | None = None
    parts: "tuple[Change, ...]" = ()  # Python 3.10 resolves no string inside tuple[]
    metrics: dict[str, MetricChange] = {}

    @property
    def label(self) -> str:
        return f"{self.short_name} {self.shape}".strip()


class ServingChange(Struct, frozen=True, kw_only=True):
    """A figure of two benchmarks at one concurrency, such as "output_throughput" or "p99_ttft".

    `ratio`, between `low` and `high`, is above 1 where B is slower: for a rate, before over after.
    """

    concurrency: int
    name: str
    unit: str
    outcome: ChangeOutcome
    before: float
    after: float
    ratio: float | None
    low: float | None
    high: float | None


class DiffResult(Struct, frozen=True, kw_only=True):
    """What changed between two results, traces or workloads. The largest change comes first.

    `failures` are the reasons why the `fail_above` gate failed, and are empty without one.
    Results have `kernels` alone. The times and calls of traces are for one "step", "rank" or "step
    and rank" if `per` says so, and those of `stages` are always for one step of one rank.
    `span` is that of the mean device. `not_compared` says what was left out, and why.
    Workloads have `total` and `kernels`, and `metrics` describes the metrics of those.
    Benchmarks have `serving` alone.
    """

    kind: Literal["results", "traces", "workloads", "benchmarks"]
    before: str
    after: str
    summary: tuple[str, ...] = ()
    fail_above: float | None
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
    not_compared: tuple[str, ...] = ()
    per: str | None = None
    total: Change | None = None
    span: Change | None = None
    breakdown: tuple[Change, ...] = ()
    stages: tuple[Change, ...] = ()
    categories: tuple[Change, ...] = ()
    operators: tuple[Change, ...] = ()
    kernels: tuple[Change, ...]
    metrics: dict[str, Metric] = {}
    serving: tuple[ServingChange, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.failures
