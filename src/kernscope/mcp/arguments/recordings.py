"""The arguments of the tools that deal in traces and hardware counters."""

from typing import Annotated, Any, Literal

from kernscope.mcp.arguments import (
    AllowDifferent,
    Arguments,
    Command,
    Count,
    Device,
    FailAbove,
    Flag,
    Number,
    OnRay,
    OutputDir,
    RayAddress,
    ShapesFrom,
    Text,
    Texts,
    TopK,
    Whole,
    about,
)

_Metrics = Annotated[Texts, about("Names from list_available_metrics. Default: all")]
_Profile = Annotated[Text, about("A named set of metrics, as quick, memory or compute")]
_Dispatch = Annotated[list[int | str] | None, about("Only these launches, as 3 or '2:7'")]
_Html = Annotated[Text, about("Also write a page for people to this file")]


class Report(Arguments, frozen=True, kw_only=True):
    """Say where a trace's time goes: idle time, the costliest kernels and operators, and how far
    each is from its roofline. It also opens recorded hardware counters, and any saved result.
    """

    path: Annotated[str, about("A profiler's file, a folder of ranks, a workload or a result")]
    top_k: TopK = None
    shapes_from: ShapesFrom = None
    split_by: Annotated[Texts, about("Annotations to split the time by; * is a wildcard")] = None
    rank: Annotated[Whole, about("Only this rank")] = None
    peaks: Annotated[Text, about("A device's name or a file, for the peak rates")] = None
    kernel: Annotated[
        list[int | str] | None, about("For counters: kernels, by `index` or by a regex for names")
    ] = None
    dispatch: _Dispatch = None
    metrics: _Metrics = None
    profile: _Profile = None
    html: _Html = None
    environment: OnRay = None
    ray_address: RayAddress = None
    output_dir: OutputDir = None


class Diff(Arguments, frozen=True, kw_only=True):
    """Say what got slower or faster between two traces, counter workloads, benchmarks or results
    of compare. A change that may be noise is `unsure`.
    """

    before: Annotated[str, about("What report opens, or an answer's full_result")]
    after: Annotated[str, about("Another of the same kind")]
    top_k: TopK = None
    fail_above: FailAbove = None
    allow_different: AllowDifferent = None
    shapes_from: ShapesFrom = None
    html: _Html = None
    output_dir: OutputDir = None


class Extract(Arguments, frozen=True, kw_only=True):
    """Turn costly operators into problems. Each gets a folder with problem.py, the baseline, and
    candidate.py, a copy to edit; then pass the folder to compare. Give trace, or program and op.
    """

    trace: Annotated[Text, about("A trace that was recorded with shapes")] = None
    program: Annotated[Command | None, about("A command to run, to capture real inputs")] = None
    op: Annotated[Texts, about("Operators, as aten::mm, or a program's Triton kernels")] = None
    top: Annotated[Count, about("How many problems. Default: 3, or 1 for each op")] = None
    imports: Annotated[Texts, about("Modules or files that register custom operators")] = None
    shapes_from: ShapesFrom = None
    output_dir: Annotated[Text, about("Where the folders go. Default: ./extracted")] = None

    @property
    def measures(self) -> bool:
        return self.program is not None


class GapAnalysis(Arguments, frozen=True, kw_only=True):
    """List the costliest events of a folder's traces over all ranks, and write gap_analysis.csv.
    For idle time and operators, use report.
    """

    trace_dir: Annotated[str, about("A folder of traces, or a benchmark's workspace")]
    start_pct: Annotated[Number, about("Where the window begins. Default: 0")] = None
    end_pct: Annotated[Number, about("Where it ends. Default: 100")] = None
    top_k: Annotated[Count, about("How many events. Default: 20")] = None
    min_duration_us: Annotated[Number, about("Leave out shorter events")] = None
    categories: Annotated[Texts, about("Those to count; [] is all. Default: kernel, gpu")] = None
    ignore_categories: Annotated[Texts, about("Those to skip. Default: annotations")] = None
    find_kernel_sources: Annotated[Flag, about("Find each kernel's source and test")] = None
    kernel_source_repos: Annotated[Texts, about("Checkouts to look for them in")] = None
    generate_clamped_traces: Annotated[Flag, about("Has no effect here")] = None
    environment: OnRay = None
    ray_address: RayAddress = None
    output_dir: Annotated[Text, about("Gets the folder gap_analysis. Default: trace_dir")] = None


class ProfileMetrics(Arguments, frozen=True, kw_only=True):
    """Say why a program's kernels are slow: their times, hardware metrics, bounds and flaws. It
    needs an accelerator, and runs the program once for the times and once for each counter pass.
    """

    command: Annotated[Command, about("The program and its arguments")]
    metrics: _Metrics = None
    profile: _Profile = None
    time_only: Annotated[Flag, about("Only the times, from one run")] = None
    kernel: Annotated[Texts, about("Only kernels whose whole names have one of these regexes")] = (
        None
    )
    dispatch: _Dispatch = None
    num_replays: Annotated[Count, about("How often to repeat the measurement")] = None
    replay: Annotated[
        Literal["application", "kernel"] | None, about("What is rerun. Default: application")
    ] = None
    no_roof: Annotated[Flag, about("Do not measure the device's roofs")] = None
    timeout: Annotated[Number, about("Seconds for each run")] = None
    device: Device = None
    cwd: Annotated[Text, about("Where the program runs")] = None
    env: Annotated[dict[str, str] | None, about("Variables to add for it")] = None
    workload_dir: Annotated[Text, about("Also save the raw counters in this folder")] = None
    top_k: TopK = None
    output_dir: OutputDir = None

    @property
    def measures(self) -> bool:
        return True


class SuggestOptimizations(Arguments, frozen=True, kw_only=True):
    """Say what bounds each kernel and what to change, with the evidence from hardware counters.
    For a trace, it names the operators that could save over 1 % of the time. Nothing is run.
    """

    analysis_result: Annotated[
        str | dict[str, Any],
        about("The answer of analyze, compare, profile_metrics or report, or a path to open"),
    ]
