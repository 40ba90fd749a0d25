"""The commands that run kernels, and `doctor`."""

import io
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec

import kernscope
from kernscope.cli.calling import call, show
from kernscope.formats import documents, magpie_report, op_arguments, suite_folder
from kernscope.formats.magpie_config import read_config
from kernscope.formats.op_report import op_report
from kernscope.model.errors import UsageError
from kernscope.model.version import SCHEMA_VERSION
from kernscope.present import machine, results, suite, text
from kernscope.process import files

_NOT_FOR_SUITES = {
    "kernels": "KERNEL",
    "kernel_config": "--kernel-config",
    "testcase": "--testcase",
    "kernel_type": "--type",
    "inputs": "--inputs",
    "baseline": "--baseline",
    "fail_above": "--fail-above",
}


def run(arguments: Namespace) -> int:
    if arguments.command == "doctor":
        found = kernscope.doctor(build=getattr(arguments, "build", False))
        document = {"schema_version": SCHEMA_VERSION, **msgspec.to_builtins(found)}
        show(arguments.json, found, lambda _: document, machine.show_doctor)
        return 0
    if arguments.command == "op":
        result = _op(arguments)
    elif arguments.command == "compare" and (arguments.suite or arguments.candidates):
        return _suite(arguments)
    elif arguments.command == "compare":
        result = call(kernscope.compare, arguments, *arguments.kernels)
        show(arguments.json, result, magpie_report.compare_report, results.show_compare)
    else:
        result = call(kernscope.analyze, arguments, *arguments.kernels)
        show(arguments.json, result, magpie_report.analyze_report, results.show_analyze)
    if result.run.interrupted:
        raise KeyboardInterrupt
    return 0 if result.passed else 1


def _suite(arguments: Namespace) -> int:
    if not (arguments.suite and arguments.candidates):
        raise UsageError("--suite PROBLEMS and --candidates DIR go together; give both")
    for name, flag in _NOT_FOR_SUITES.items():
        given = getattr(arguments, name)
        if given not in (None, []) and (name, given) != ("baseline", 0):
            raise UsageError(f"--suite takes its kernels from folders, and no {flag}; leave it out")
    result = call(kernscope.compare_suite, arguments, arguments.suite, arguments.candidates)
    show(arguments.json, result, suite_folder.report, suite.show_suite)
    if result.interrupted:
        raise KeyboardInterrupt
    return 0 if result.passed else 1


def _op(arguments: Namespace) -> Any:
    defaults = read_config(Path(arguments.config).expanduser() if arguments.config else None).op
    mode, form, file = (
        getattr(arguments, name) or defaults.get(name)
        for name in ("input_mode", "output_format", "output_file")
    )
    if file:
        files.check_writable(Path(file), "--output-file")
    if os.environ.get("DEBUG", "").lower() in ("1", "true"):
        arguments.verbose, arguments.script_dir = True, "benchmark_api"
    if arguments.other_optional_params:
        arguments.optional_params = op_arguments.parse_params(arguments.other_optional_params)
    inputs = [op_arguments.parse_input(words, mode) for words in arguments.input]
    result = call(kernscope.op, arguments, arguments.api, inputs)
    as_json = arguments.json or form == "json"
    if file and (as_json or (form is None and file.endswith(".json"))):
        files.write_whole(Path(file), documents.encode(op_report(result)))
    elif file:
        buffer = io.StringIO()
        results.show_op(text.console(buffer), result)
        files.write_whole(Path(file), buffer.getvalue().encode())
    show(as_json, result, op_report, results.show_op)
    return result
