"""Where does the time go, is this kernel right, and which one is fastest?

The names in `__all__` are the public interface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING

from kernscope.model.errors import KernscopeError, MachineError, UsageError
from kernscope.model.version import VERSION as __version__

if TYPE_CHECKING:
    from kernscope.api.analyze import analyze
    from kernscope.api.benchmark import benchmark
    from kernscope.api.compare import compare
    from kernscope.api.compare_suite import compare_suite
    from kernscope.api.diff import diff
    from kernscope.api.doctor import doctor
    from kernscope.api.extract import extract
    from kernscope.api.gap_analysis import gap_analysis
    from kernscope.api.info import info
    from kernscope.api.instrument import instrument
    from kernscope.api.listing import listing
    from kernscope.api.op import op
    from kernscope.api.profile import profile
    from kernscope.api.report import report
    from kernscope.api.trace import trace
    from kernscope.model.activity import KernelTime
    from kernscope.model.benchmark import (
        BenchmarkPlan,
        BenchmarkResult,
        GpuMonitor,
        KernelShare,
        Latency,
        LatencyFigures,
        LoadPoint,
        Reading,
        ServerLaunch,
        StageAnalysis,
        StageFiles,
        Throughput,
    )
    from kernscope.model.benchmark_config import Load
    from kernscope.model.call_tree import CallRow, FunctionTime
    from kernscope.model.device import Device, DoctorResult, Tool
    from kernscope.model.diff import Change, DiffResult, MetricChange, ServingChange
    from kernscope.model.environment import Place
    from kernscope.model.extraction import (
        ExtractedProblem,
        ExtractResult,
        Projection,
        SkippedOperator,
    )
    from kernscope.model.functions import InstrumentResult, ProgramFunction
    from kernscope.model.gap_analysis import EventTotal, GapAnalysis
    from kernscope.model.kernel_source import KernelSource
    from kernscope.model.listing import (
        Architecture,
        CounterInfo,
        Formula,
        Listing,
        MetricInfo,
        ProfileInfo,
        SettingInfo,
        TraceCounter,
    )
    from kernscope.model.mpi import HostClock, MpiCall, MpiRank, MpiReport, MpiTraffic
    from kernscope.model.profile import (
        Diagnosis,
        Durations,
        Finding,
        Gpu,
        KernelProfile,
        Metric,
        MetricValue,
        ProfileResult,
        Roof,
        RooflinePoint,
        Roofs,
    )
    from kernscope.model.program import ProcessRow, ProgramReport
    from kernscope.model.results import (
        AnalyzeResult,
        Checks,
        CompareResult,
        ErrorMap,
        Interrupted,
        KernelResult,
        Mismatch,
        OpCase,
        OpResult,
        RunInfo,
        ShapeCase,
        Speedup,
        Stage,
        Timing,
    )
    from kernscope.model.samples import SampledFunction, StackReport
    from kernscope.model.suite import SuiteProblem, SuiteResult
    from kernscope.model.trace_report import (
        Breakdown,
        CollectiveRow,
        DeviceRow,
        GapRow,
        KernelRow,
        OperatorRow,
        RankRow,
        TraceReport,
        TraceStage,
    )
    from kernscope.model.tracks import DeviceTrack
    from kernscope.model.work import Peaks

__all__ = [
    "AnalyzeResult",
    "Architecture",
    "BenchmarkPlan",
    "BenchmarkResult",
    "Breakdown",
    "CallRow",
    "Change",
    "Checks",
    "CollectiveRow",
    "CompareResult",
    "CounterInfo",
    "Device",
    "DeviceRow",
    "DeviceTrack",
    "Diagnosis",
    "DiffResult",
    "DoctorResult",
    "Durations",
    "ErrorMap",
    "EventTotal",
    "ExtractResult",
    "ExtractedProblem",
    "Finding",
    "Formula",
    "FunctionTime",
    "GapAnalysis",
    "GapRow",
    "Gpu",
    "GpuMonitor",
    "HostClock",
    "InstrumentResult",
    "Interrupted",
    "KernelProfile",
    "KernelResult",
    "KernelRow",
    "KernelShare",
    "KernelSource",
    "KernelTime",
    "KernscopeError",
    "Latency",
    "LatencyFigures",
    "Listing",
    "Load",
    "LoadPoint",
    "MachineError",
    "Metric",
    "MetricChange",
    "MetricInfo",
    "MetricValue",
    "Mismatch",
    "MpiCall",
    "MpiRank",
    "MpiReport",
    "MpiTraffic",
    "OpCase",
    "OpResult",
    "OperatorRow",
    "Peaks",
    "Place",
    "ProcessRow",
    "ProfileInfo",
    "ProfileResult",
    "ProgramFunction",
    "ProgramReport",
    "Projection",
    "RankRow",
    "Reading",
    "Roof",
    "RooflinePoint",
    "Roofs",
    "RunInfo",
    "SampledFunction",
    "ServerLaunch",
    "ServingChange",
    "SettingInfo",
    "ShapeCase",
    "SkippedOperator",
    "Speedup",
    "StackReport",
    "Stage",
    "StageAnalysis",
    "StageFiles",
    "SuiteProblem",
    "SuiteResult",
    "Throughput",
    "Timing",
    "Tool",
    "TraceCounter",
    "TraceReport",
    "TraceStage",
    "UsageError",
    "__version__",
    "analyze",
    "benchmark",
    "compare",
    "compare_suite",
    "diff",
    "doctor",
    "extract",
    "gap_analysis",
    "info",
    "instrument",
    "listing",
    "op",
    "profile",
    "report",
    "trace",
]

_RECORDS = (
    *("results", "device", "activity", "suite", "extraction", "environment"),
    *("trace_report", "work", "gap_analysis", "kernel_source", "diff", "profile", "listing"),
    *("benchmark", "program", "call_tree", "functions", "mpi", "samples", "tracks"),
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `kernscope --help` does not wait for what it never runs."""
        if name in __all__:
            for home in [f"api.{name}"] if name.islower() else (f"model.{m}" for m in _RECORDS):
                module = importlib.import_module(f"kernscope.{home}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module 'kernscope' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
