"""The results of `compare`, `analyze` and `op` on a terminal."""

import json
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from kernscope.formats.magpie_report import score_of
from kernscope.formats.op_report import COLUMNS, api_path
from kernscope.model.inputs import TensorSpec
from kernscope.model.results import (
    AnalyzeResult,
    CompareResult,
    Comparison,
    KernelResult,
    OpCase,
    OpResult,
    RunInfo,
    Timing,
)
from kernscope.model.words import counted
from kernscope.present import evidence, kernel_counters, text
from kernscope.present.text import plain

_MOST_ANALYZE_ROWS = 15


def show_compare(out: Console, result: CompareResult) -> None:
    out.print(plain(f"Device: {text.device(result.run.device, result.run.place)}"))
    if any(kernel.command is None for kernel in result.kernels):
        out.print(f"Seed:   {result.run.settings.seed}")
    out.print()
    _comparison(out, result, result.run)
    if result.projection:
        out.print()
        for sentence in result.projection.summary:
            out.print(plain(sentence, "yellow" if sentence in result.projection.caveats else ""))
        out.print()
    for line in evidence.gate(result):
        out.print(plain(line, "" if result.passed else "red"))
    _footer(out, result.run)


def show_analyze(out: Console, result: AnalyzeResult) -> None:
    rule = "=" * 60
    out.print(plain(f"Device: {text.device(result.run.device, result.run.place)}"))
    for kernel in result.kernels:
        out.print(rule)
        out.print(plain(f"Kernel: {kernel.id}", "bold"))
        out.print(f"Type: {kernel.type.upper()}")
        out.print(f"Compiling: {kernel.compiling.state}")
        out.print(f"Correctness: {kernel.correctness.state}")
        out.print(f"Performance: {kernel.performance.state}")
        out.print(f"Score: {score_of(kernel):.2f}")
        out.print(Text("Verdict: ") + text.word(kernel.verdict))
        if kernel.timing:
            out.print(plain(f"Time: {_time_line(kernel, kernel.timing, result.run)}"))
            if kernel.timing.clock == "device":
                out.print()
                _kernel_table(out, kernel.timing, _MOST_ANALYZE_ROWS)
        elif kernel.verdict == "correct" and kernel.performance.state != "FAILED":
            out.print(plain(f"Time: not measured; {kernel.performance.reason}"))
        if kernel.profile:
            kernel_counters.show_one(out, kernel.profile)
        if kernel.verdict != "correct" or kernel.performance.state == "FAILED":
            out.print("Errors:")
            _details(out, kernel)
    out.print(rule)
    _footer(out, result.run)


def show_op(out: Console, result: OpResult) -> None:
    run = result.run
    for function in result.functions:
        out.print(plain(f"API:    {api_path(function)}"))
    out.print(plain(f"Device: {run.device}"))
    out.print(f"Seed:   {run.settings.seed}")
    if result.params:
        out.print(plain(f"Params: {json.dumps(result.params)}"))
    for number, case in enumerate(result.cases):
        if number:
            out.print()
        out.print(plain(f"Inputs: {inputs_of(case)}", "bold"))
        several = len(case.kernels) > 1
        for kernel in case.kernels:
            if kernel.timing:
                out.print()
                if several:
                    out.print(plain(kernel.id, "bold"))
                _kernel_table(out, kernel.timing)
                if not several:
                    out.print()
                    out.print(plain(f"Per call:   {_time_line(kernel, kernel.timing, run)}"))
                if kernel.timing.first_call_us is not None:
                    out.print(
                        f"First call: {text.duration(kernel.timing.first_call_us)} end to end, "
                        "not counted above"
                    )
        if several:
            out.print()
            _comparison(out, case, run)
        elif not case.kernels[0].timing:
            out.print()
            _problems(out, case.kernels)
    if len(result.cases) > 1:
        out.print()
        rows = [
            [", ".join(map(_input, case.inputs)), *(text.duration(k.time_us) for k in case.kernels)]
            for case in result.cases
        ]
        out.print(text.table(["Sweep"], [kernel.id for kernel in result.cases[0].kernels], rows))
    _footer(out, run)


def _comparison(out: Console, result: Comparison, run: RunInfo) -> None:
    kernels = result.kernels
    order = evidence.in_order(result)
    timed = [kernel.timing for kernel in kernels if kernel.timing]
    on_device = evidence.uses_device(result)
    rows = []
    for index in order:
        kernel, timing = kernels[index], kernels[index].timing
        row: list[str | Text] = [kernel.id, text.word(kernel.verdict)]
        if on_device:
            row.append(
                text.duration(timing.time_us if timing and timing.clock == "device" else None)
            )
        if timed:
            row.append(text.duration(timing.end_to_end_us if timing else None))
            is_baseline = index == result.baseline
            row += (
                ["baseline", ""]
                if is_baseline
                else [text.speedup(kernel.speedup), text.word(kernel.outcome or "-")]
            )
        rows.append(row)
    times = ["Device time", "End to end"] if on_device else ["Wall time"]
    out.print(
        text.table(
            ["Kernel", "Verdict"], [*times, "Speed-up (95%)", "Outcome"] if timed else [], rows
        )
    )
    out.print()
    if isinstance(result, CompareResult) and result.shapes:
        _shapes(out, result)
    _problems(out, kernels)
    evidence.show_what_ran(out, result)
    kernel_counters.show_several(out, [kernels[index] for index in order])
    if isinstance(result, CompareResult) and result.weighted_scores:
        scores = (f"{kernels[i].id} {score:.3f}" for i, score in result.weighted_scores.items())
        out.print(plain(f"Weighted scores, which do not rank: {', '.join(scores)}."))
    for line in evidence.on_clocks(result):
        out.print(plain(line))
    evidence.show_checks(out, kernels)
    if timed:
        kernel = next(k for k in kernels if k.timing and (k.timing.clock == "device") == on_device)
        assert kernel.timing
        counts = [len(timing.samples_us) for timing in timed]
        rounds = " to ".join(map(str, sorted({min(counts), max(counts)})))
        method = _method(kernel, kernel.timing, run)
        out.print(plain(f"Timed as {method}; medians of {rounds} rounds in random order.", "dim"))
    baseline = kernels[result.baseline].timing
    if baseline and baseline.control:
        control = (
            f"A second process of the baseline read {baseline.control.estimate:.3f}× the first."
        )
        out.print(control, style="dim")
    out.print(plain(result.conclusion, "bold"))


def _shapes(out: Console, result: CompareResult) -> None:
    rows: list[list[str | Text]] = []
    for case in result.shapes:
        for position, index in enumerate(case.ranking):
            kernel = case.kernels[index]
            gain = "baseline" if index == case.baseline else text.speedup(kernel.speedup)
            outcome = "" if index == case.baseline else text.word(kernel.outcome or "-")
            rows.append(
                [
                    case.shape * (not position),
                    kernel.id,
                    text.duration(kernel.time_us),
                    gain,
                    outcome,
                ]
            )
    if rows:
        out.print(
            text.table(["Extra shape", "Kernel"], ["Time", "Speed-up (95%)", "Outcome"], rows)
        )
    else:
        out.print(plain(f"Extra shapes: {'; '.join(case.shape for case in result.shapes)}."))
    out.print()


def _problems(out: Console, kernels: Sequence[KernelResult]) -> None:
    for kernel in kernels:
        if kernel.performance.state == "FAILED":
            out.print(plain(f"{kernel.id} was not timed", "yellow"))
        elif kernel.verdict != "correct":
            out.print(plain(f"{kernel.id}: ", "bold") + text.word(kernel.verdict))
        else:
            continue
        _details(out, kernel)
        out.print()


def _details(out: Console, kernel: KernelResult) -> None:
    timing_failed = kernel.performance.state == "FAILED"
    out.print(plain(f"  {kernel.performance.reason if timing_failed else kernel.reason}"))
    if found := kernel.mismatch:
        out.print(plain(f"  where:     {found.where}"))
        allowed = f"|error| <= {found.atol:.3g} + {found.rtol:.3g} × |expected|"
        out.print(plain(f"  allowed:   {allowed} ({found.basis})"))
    if kernel.reproduce:
        out.print(plain(f"  reproduce: {kernel.reproduce}"))
    if kernel.log:
        out.print(plain(f"  log:       {kernel.log}"))


def _kernel_table(out: Console, timing: Timing, most: int | None = None) -> None:
    rows = [
        [
            text.short_name(row.name),
            row.core_type,
            *(f"{us:.2f}" for us in (row.min_us, row.avg_us, row.max_us)),
            str(row.count),
        ]
        for row in timing.kernels[:most]
    ]
    out.print(text.table(COLUMNS[:2], COLUMNS[2:], rows))
    if len(rows) < len(timing.kernels):
        out.print(f"... and {len(timing.kernels) - len(rows)} more in the report")


def _time_line(kernel: KernelResult, timing: Timing, run: RunInfo) -> str:
    unit = "run" if kernel.command else "call"
    count = f"median of {counted(timing.count, unit)}"
    whole = f", {text.duration(timing.end_to_end_us)} end to end" * (timing.clock == "device")
    clock = " on the device" if timing.clock == "device" else ""
    return (
        f"{text.duration(timing.time_us)}{clock}{whole} ({count}; {_method(kernel, timing, run)})"
    )


def _method(kernel: KernelResult, timing: Timing, run: RunInfo) -> str:
    if timing.clock == "device":
        only = run.settings.kernel_filter
        what = "GPU kernels" if kernel.command else "device work"
        method = f"{what}{f' matching {only!r}' if only else ''} by {timing.method}"
    elif kernel.command:
        method = f"wall time of the whole process by the {timing.method}"
    else:
        method = "wall time" + ", with no device work" * (run.device.kind != "cpu")
    return method + (f", {timing.cache} L2" if timing.cache else "")


def inputs_of(case: OpCase) -> str:
    return ", ".join(map(_input, case.inputs)) or "none"


def _input(tensor: TensorSpec) -> str:
    shape = "" if tensor.shape is None else f" {list(tensor.shape)} {tensor.dtype}"
    return tensor.name + shape + (f" from {tensor.file}" if tensor.file else "")


def _footer(out: Console, run: RunInfo) -> None:
    if run.interrupted:
        out.print(evidence.INTERRUPTED, style="yellow")
    out.print(plain(f"Workspace: {run.workspace}"))
