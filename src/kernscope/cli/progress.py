"""Progress, warnings and logs, all on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.status import Status

from kernscope.present.text import plain


class _Handler(logging.Handler):
    def __init__(self, console: Console, status: Status | None) -> None:
        super().__init__()
        self._console = console
        self._status = status

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._console.print(plain(f"warning: {record.getMessage()}", "yellow"))
        elif self._status:
            self._status.update(plain(record.getMessage()))
        else:
            for line in record.getMessage().splitlines():
                self._console.print(plain(f"{record.relativeCreated / 1e3:7.2f}s {line}", "dim"))


@contextlib.contextmanager
def reporting(verbose: bool) -> Iterator[None]:
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    # Few refreshes, as the spinner shares the processor with the kernel being timed.
    status = Status("starting", console=console, refresh_per_second=2)
    spinning = sys.stderr.isatty() and not verbose
    logger = logging.getLogger("kernscope")
    handler = _Handler(console, status if spinning else None)
    logger.setLevel(logging.DEBUG if verbose else logging.INFO if spinning else logging.WARNING)
    logger.addHandler(handler)
    try:
        with status if spinning else contextlib.nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
