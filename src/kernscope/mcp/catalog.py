"""Every tool. The function of its name, in its module of `tools/`, does it."""

from typing import Literal, NamedTuple

from kernscope.mcp import answers
from kernscope.mcp.arguments import Arguments, judging, machine, recordings, serving
from kernscope.model.errors import UsageError, suggest


class Tool(NamedTuple):
    """One that `writes` adds files of results, and one that `runs` starts the caller's code."""

    arguments: type[Arguments]
    answer: type[answers.Answer]
    effect: Literal["reads", "writes", "runs"]
    rows: int | None = None

    @property
    def module(self) -> str:
        return self.arguments.__module__.rpartition(".")[2]


_MANY = 100

TOOLS = {
    "report": Tool(recordings.Report, answers.Report, "writes", 10),
    "extract": Tool(recordings.Extract, answers.Extraction, "runs"),
    "compare": Tool(judging.Compare, answers.Comparison, "runs", _MANY),
    "analyze": Tool(judging.Analyze, answers.Analysis, "runs", _MANY),
    "diff": Tool(recordings.Diff, answers.Diff, "writes", 10),
    "profile_metrics": Tool(recordings.ProfileMetrics, answers.Profile, "runs", 10),
    "list_available_metrics": Tool(machine.ListAvailableMetrics, answers.Metrics, "reads", _MANY),
    "suggest_optimizations": Tool(recordings.SuggestOptimizations, answers.Advice, "reads"),
    "discover_kernels": Tool(machine.DiscoverKernels, answers.Discovery, "reads", 50),
    "create_kernel_config": Tool(judging.CreateKernelConfig, answers.KernelConfig, "writes"),
    "hardware_spec": Tool(machine.HardwareSpec, answers.Hardware, "reads"),
    "benchmark": Tool(serving.Benchmark, answers.Benchmark, "runs", 10),
    "gap_analysis": Tool(recordings.GapAnalysis, answers.Gaps, "writes"),
    "list_benchmark_images": Tool(serving.ListBenchmarkImages, answers.Images, "reads"),
    "list_benchmark_results": Tool(serving.ListBenchmarkResults, answers.Runs, "reads", _MANY),
    "get_benchmark_result": Tool(serving.GetBenchmarkResult, answers.Benchmark, "reads", 10),
    "compare_benchmark_reports": Tool(serving.CompareBenchmarkReports, answers.Diffs, "writes", 10),
}


def named(name: str) -> Tool:
    if name not in TOOLS:
        raise UsageError(f"there is no tool '{name}'; {suggest(name, TOOLS, cutoff=0.8)}")
    return TOOLS[name]
