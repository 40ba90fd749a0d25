"""`report`, `diff`, `extract`, `gap_analysis`, `profile_metrics` and `suggest_optimizations`."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

import kernscope
from kernscope.api import pages
from kernscope.formats import documents, whole_results
from kernscope.formats.extracted_folder import CANDIDATE
from kernscope.mcp import answers
from kernscope.mcp.arguments import recordings
from kernscope.mcp.tools import advice, views
from kernscope.mcp.tools.saving import Home, absolute, save
from kernscope.model.profile import ProfileResult
from kernscope.model.program import ProgramReport
from kernscope.model.settings import EXTRACT_DIR
from kernscope.model.trace_report import BY_NAME, OperatorRow, TraceReport
from kernscope.model.words import counted
from kernscope.present.pages.blocks import Document
from kernscope.present.sections import Table
from kernscope.present.trace_summary import has_operators, operator_label
from kernscope.process import children, files, secrecy


def report(asked: recordings.Report) -> answers.Report:
    home = Home(asked.output_dir)
    names = "shapes_from split_by rank peaks kernel dispatch metrics profile html"
    result = kernscope.report(asked.path, **asked.keywords(f"{names} environment ray_address"))
    page = pages.document_of(result)
    trace = result.device if isinstance(result, ProgramReport) else result
    profile = trace.counters if isinstance(trace, TraceReport) else trace
    chosen = asked.kernel or asked.metrics or asked.profile
    counters = views.counted_kernels(
        profile if isinstance(profile, ProfileResult) else None, None if chosen else 1
    )
    answer = answers.Report(
        **views.opening(page),
        cut=[views.first_metrics_only("counters")] if counters and not chosen else [],
        full_result=home.keep("report", result),
        kind=page.kind,
        counters=counters,
        table=[] if isinstance(result, TraceReport | ProfileResult) else list(_rows(page)),
        html=asked.html and str(absolute(asked.html)),
    )
    return _with_trace(answer, trace) if isinstance(trace, TraceReport) else answer


def _rows(page: Document) -> Iterator[dict[str, str]]:
    for table in (part for part in page.digest if isinstance(part, Table)):
        title = {"table": table.title} if table.title else {}
        for row in zip(*table.columns.values(), strict=True):
            yield title | {name: str(cell) for name, cell in zip(table.columns, row, strict=True)}


def _operator(row: OperatorRow) -> answers.TracedOperator:
    is_kernel = row.origin in BY_NAME
    return answers.TracedOperator(
        name=views.name_of(row.name) if is_kernel else row.name,
        inputs=operator_label(row).removeprefix(row.name).strip() if row.input_dims else "",
        is_kernel=is_kernel,
        calls=row.calls,
        total_us=row.total_us,
        share=row.share,
        modelled_savable_us=row.savable_us,
        modelled_roofline_share=row.roofline_share,
        modelled_bound=row.bound,
        suspect=row.suspect,
    )


def _with_trace(answer: answers.Report, trace: TraceReport) -> answers.Report:
    kernels = [
        answers.TracedKernel(
            name=views.name_of(row.name), calls=row.calls, total_us=row.total_us, share=row.share
        )
        for row in trace.kernels
    ]
    stages = [
        answers.Stage(name=row.name, steps=row.steps, total_us=row.total_us, share=row.share)
        for row in trace.stages
    ]
    return structs.replace(
        answer,
        clock=trace.clock,
        total_us=trace.total_us,
        devices=list(trace.devices),
        stages=stages,
        operators=list(map(_operator, trace.operators)) if has_operators(trace) else [],
        kernels=kernels,
    )


def diff(asked: recordings.Diff) -> answers.Diff:
    home = Home(asked.output_dir)
    keywords = asked.keywords("fail_above allow_different shapes_from html")
    result = kernscope.diff(asked.before, asked.after, **keywords)
    kernels = [
        views.change_of(change, with_metrics=not place)
        for place, change in enumerate(result.kernels)
    ]
    of_traces = result.kind == "traces"
    unlisted = any(change.metrics for change in result.kernels[0 if of_traces else 1 :])
    return answers.Diff(
        **views.opening(result),
        cut=["kernels.metrics: left out for some kernels"] * unlisted,
        full_result=home.keep("diff", result),
        kind=result.kind,
        per=result.per,
        total=views.change_of(result.total) if result.total else None,
        span=views.change_of(result.span) if result.span else None,
        stages=list(map(views.change_of, result.stages)),
        operators=views.changes_of(result.operators),
        kernels=views.changes_of(result.kernels) if of_traces else kernels,
        serving=list(result.serving),
        not_compared=list(result.not_compared),
        html=asked.html and str(absolute(asked.html)),
    )


def extract(asked: recordings.Extract) -> answers.Extraction:
    parent = absolute(asked.output_dir or EXTRACT_DIR)
    home = Home(str(parent))
    keywords = asked.keywords("program op top imports shapes_from")
    result = kernscope.extract(asked.trace, output_dir=parent, **keywords)
    folder, said = home.new_folder("extract"), ""
    if asked.program:
        with Path("/proc/self/fd/1").open("rb") as output:  # a file, which the program shared
            said = secrecy.Secrets(os.environ).hide(children.tail(output))
        files.write_whole(folder / "program.log", said.encode())
    problems = [structs.replace(p, folder=str(absolute(p.folder))) for p in result.problems]
    summary = [f"Extracted {counted(len(problems), 'problem')}."]
    summary += ["savable_us is modelled, not measured."] * any(p.savable_us for p in problems)
    summary += (f"{name} gave no problem." for name in result.missing)
    if not result.passed and (line := children.telling_line(said)):
        summary.append(f"The program said: {line}")
    summary += (
        f"Next: edit {Path(first.folder, CANDIDATE)}, and call compare with its folder as "
        "kernel_paths."
        for first in problems[:1]
    )
    return answers.Extraction(
        summary=summary,
        passed=result.passed,
        warnings=list(result.warnings),
        full_result=save(folder / "extract.json", documents.of_record("extract", result)),
        problems=problems,
        skipped=[structs.replace(s, operator=views.name_of(s.operator)) for s in result.skipped],
        log=str(folder / "program.log") if asked.program else None,
    )


def gap_analysis(asked: recordings.GapAnalysis) -> answers.Gaps:
    names = """start_pct end_pct top_k min_duration_us categories ignore_categories
        find_kernel_sources kernel_source_repos environment ray_address output_dir"""
    result = kernscope.gap_analysis(asked.trace_dir, **asked.keywords(names))
    opening = views.opening(result)
    opening["passed"] = result.passed
    if asked.generate_clamped_traces:
        opening["warnings"].append("generate_clamped_traces has no effect here")
    if not result.passed:
        opening["summary"] = ["No event passed the filters; `categories` of [] counts them all."]
    file = Path(result.output_dir, "gap_analysis.json")
    return answers.Gaps(
        **opening,
        full_result=save(file, whole_results.document_of(result)),
        num_ranks=result.num_ranks,
        total_duration_us=result.total_duration_us,
        top_kernels=[
            answers.Event(
                name=views.name_of(row.name),
                calls=row.calls,
                self_cuda_total_us=row.self_cuda_total_us,
                avg_time_us=row.avg_time_us,
                pct_total=row.pct_total,
                input_shapes=row.input_shapes,
                source_file=row.source.source_file if row.source else "",
                test_cmd=row.source.test_cmd if row.source else "",
            )
            for row in result.top_kernels
        ],
        output_dir=result.output_dir,
        csv_file=result.csv_path,
        rank_csv_files=list(result.files[1:]),
        errors=list(result.errors),
    )


def profile_metrics(asked: recordings.ProfileMetrics) -> answers.Profile:
    home = Home(asked.output_dir)
    names = """metrics profile time_only kernel dispatch num_replays replay no_roof timeout device
        cwd env workload_dir"""
    result = kernscope.profile(asked.command, aggregate=True, **asked.keywords(names))
    chosen = asked.kernel or asked.metrics or asked.profile or asked.time_only
    kernels = views.counted_kernels(result, None if chosen else 1)
    return answers.Profile(
        **views.opening(result),
        cut=[] if chosen else [views.first_metrics_only("kernels")],
        full_result=home.keep("profile", result),
        device=result.gpu.name,
        runs=result.runs,
        kernels=kernels,
        workload_dir=result.path,
    )


def suggest_optimizations(asked: recordings.SuggestOptimizations) -> answers.Advice:
    return advice.on(asked.analysis_result)
