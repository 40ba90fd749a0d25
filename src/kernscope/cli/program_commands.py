"""`trace` and `instrument`. Standard output is the program's, so the report goes beside it."""

import contextlib
import functools
import logging
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path

import kernscope
from kernscope.cli.calling import call, output_on_stderr, show, warn
from kernscope.cli.program_flags import LISTS, ROWS
from kernscope.formats import documents
from kernscope.model.errors import UsageError
from kernscope.model.functions import InstrumentResult
from kernscope.model.program import ProgramReport
from kernscope.model.settings import NOTICE
from kernscope.present import functions, text
from kernscope.present.program import show_program


def run(arguments: Namespace) -> int:
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UsageError(f"--top-k is {arguments.top_k}; give 1 or more")
    # With a level there is no spinner, which would write over the program's output.
    arguments.log_level = logging.WARNING if arguments.quiet else NOTICE
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    lists = [which for which in LISTS if getattr(arguments, f"print_{which}", None)]
    if lists and not (arguments.simulate or arguments.output):
        planned = Namespace(**vars(arguments) | {"simulate": True})
        with output_on_stderr():
            _list(call(kernscope.instrument, planned, arguments.target), lists)
    with output_on_stderr() if arguments.json else contextlib.nullcontext():
        result = call(getattr(kernscope, arguments.command), arguments, arguments.target)
    if isinstance(result, InstrumentResult):
        document = functools.partial(documents.of_record, "instrument")
        show(arguments.json, result, document, lambda _, listed: _list(listed, lists))
        if arguments.output and not (arguments.simulate or arguments.json):
            runnable = os.path.join(os.curdir, arguments.output)  # noqa: PTH118
            print(f"Wrote {arguments.output}; run it with `kernscope trace -- {runnable}`.")
        warn(result.warnings)
        return 0
    try:
        _show(arguments, result)
        sys.stdout.flush()
    except (OSError, SystemExit):  # nobody reads the report, and the status is still the program's
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    if result.exit_status == 128 + signal.SIGINT:  # or a shell's loop would go on after Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return int(result.exit_status)


def _list(listed: InstrumentResult, lists: list[str]) -> None:
    console = text.console()
    for which in lists:
        functions.show_functions(console, listed, which)
    if not lists:
        console.print(text.plain(functions.summary(listed)))


def _show(arguments: Namespace, result: ProgramReport) -> None:
    """Of a launch's ranks, the last one speaks for all."""
    console = text.console(sys.stderr)
    if result.partial:
        warn(result.warnings if result.exit_status else ())
        return
    if arguments.json:
        sys.stdout.buffer.write(documents.encode(documents.of_record("trace", result)))
    elif not arguments.quiet:
        with console:  # in one piece, among the other ranks' output
            console.print()
            show_program(console, result, arguments.top_k or ROWS)
    warn(result.warnings)
