"""What `list` and `info` return."""

from msgspec import Struct

from kernscope.model.profile import Metric


class Formula(Struct, frozen=True, kw_only=True):
    """How architectures that are alike work out a metric, or else the `reason` why they cannot.

    `terms` are the named parts of the formula, and `facts` explains the device's constants and the
    launch's figures in it. `id` is rocprof-compute's.
    """

    vendor: str
    architectures: tuple[str, ...]
    formula: str | None = None
    reason: str | None = None
    peak: str | None = None
    id: str | None = None
    terms: dict[str, str] = {}
    facts: dict[str, str] = {}
    counters: tuple[str, ...] = ()


class MetricInfo(Metric, frozen=True, kw_only=True):
    """A metric, with its formulas and the profiles that it is in."""

    profiles: tuple[str, ...]
    formulas: tuple[Formula, ...]


class ProfileInfo(Struct, frozen=True, kw_only=True):
    """A named set of metrics."""

    name: str
    description: str
    metrics: tuple[str, ...]


class Architecture(Struct, frozen=True, kw_only=True):
    """An architecture with formulas: its known `models`, and the devices `present` here."""

    name: str
    vendor: str
    models: tuple[str, ...]
    metrics: int
    present: tuple[str, ...]


class CounterInfo(Struct, frozen=True, kw_only=True):
    """A hardware counter, and the metrics that rest on it. The `description` is its vendor's."""

    name: str
    vendor: str
    architectures: tuple[str, ...]
    metrics: tuple[str, ...]
    description: str | None = None


class SettingInfo(Struct, frozen=True, kw_only=True):
    """A setting of `trace`. `source` says where its value was set, and is None for the default."""

    key: str
    value: bool | float | str | tuple[str, ...]
    default: bool | float | str | tuple[str, ...]
    source: str | None
    type: str
    categories: tuple[str, ...]
    description: str
    formerly: str | None


class TraceCounter(Struct, frozen=True, kw_only=True):
    """A counter that `trace` knows by one name on all these `vendors`."""

    name: str
    unit: str
    description: str
    vendors: tuple[str, ...]


class Listing(Struct, frozen=True, kw_only=True):
    """What was asked for. A profile or a counter from `info` comes with its `metrics`.

    `written` is the file of settings, if one was asked for.
    """

    metrics: tuple[MetricInfo, ...] = ()
    profiles: tuple[ProfileInfo, ...] = ()
    devices: tuple[Architecture, ...] = ()
    counters: tuple[CounterInfo, ...] = ()
    settings: tuple[SettingInfo, ...] = ()
    trace_counters: tuple[TraceCounter, ...] = ()
    written: str | None = None
    warnings: tuple[str, ...] = ()
