"""`trace` and `instrument`. Standard output is the program's, so the report goes beside it."""

import contextlib
import functools
import os
import sys
from argparse import Namespace
from collections.abc import Iterator

import kernscope
from kernscope.cli.calling import call, show, warn
from kernscope.cli.program_flags import LISTS, ROWS
from kernscope.formats import documents
from kernscope.model.errors import UsageError
from kernscope.model.functions import FunctionList
from kernscope.model.program import ProgramReport
from kernscope.model.settings import NOTICE
from kernscope.present import functions, text
from kernscope.present.program import show_program


def run(arguments: Namespace) -> int:
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UsageError(f"--top-k is {arguments.top_k}; give 1 or more")
    arguments.log_level = NOTICE  # a spinner would write over the program's output
    lists = [which for which in LISTS if getattr(arguments, f"print_{which}", None)]
    if lists and not (arguments.simulate or arguments.output):
        planned = Namespace(**vars(arguments) | {"simulate": True})
        with _output_on_stderr():
            _list(call(kernscope.instrument, planned, arguments.target), lists)
    with _output_on_stderr() if arguments.json else contextlib.nullcontext():
        result = call(getattr(kernscope, arguments.command), arguments, arguments.target)
    if isinstance(result, FunctionList):
        document = functools.partial(documents.of_record, "instrument")
        show(arguments.json, result, document, lambda _, listed: _list(listed, lists))
        if arguments.output and not (arguments.simulate or arguments.json):
            runnable = os.path.join(os.curdir, arguments.output)  # noqa: PTH118
            print(f"Wrote {arguments.output}; run it with `kernscope trace -- {runnable}`.")
        warn(result.warnings)
        return 0
    _show(arguments, result)
    return int(result.exit_status)


def _list(listed: FunctionList, lists: list[str]) -> None:
    console = text.console()
    for which in lists:
        functions.show_functions(console, listed, which)
    if not lists:
        console.print(text.plain(functions.summary(listed)))


def _show(arguments: Namespace, result: ProgramReport) -> None:
    """Of a launch's ranks, the last one speaks for all."""
    console = text.console(sys.stderr)
    if result.partial:
        for sentence in result.summary:
            console.print(text.plain(sentence))
        return
    if arguments.json:
        sys.stdout.buffer.write(documents.encode(documents.of_record("trace", result)))
    elif not arguments.quiet:
        with console:  # in one piece, among the other ranks' output
            console.print()
            show_program(console, result, arguments.top_k or ROWS)
    warn(result.warnings)


@contextlib.contextmanager
def _output_on_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
