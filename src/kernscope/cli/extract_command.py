"""`extract`."""

import contextlib
import functools
import signal
from argparse import Namespace

import kernscope
from kernscope.cli.calling import call, output_on_stderr, show, warn
from kernscope.formats import documents
from kernscope.model.settings import NOTICE
from kernscope.present.extraction import show_extract


def run(arguments: Namespace) -> int:
    if arguments.program:
        arguments.log_level = NOTICE  # or a spinner would write over the program's output
    with output_on_stderr() if arguments.json else contextlib.nullcontext():
        result = call(kernscope.extract, arguments, arguments.trace)
    show(arguments.json, result, functools.partial(documents.of_record, "extract"), show_extract)
    warn(result.warnings)
    if result.exit_status in (-signal.SIGINT, -signal.SIGTERM):
        raise KeyboardInterrupt
    return 0 if result.passed else 1
