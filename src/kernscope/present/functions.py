"""What `instrument` shows of a program's functions."""

from rich.console import Console

from kernscope.model.functions import InstrumentResult, ProgramFunction
from kernscope.present.lines import Page


def show_functions(console: Console, listing: InstrumentResult, which: str) -> None:
    """`which` is "available", "instrumented" or "excluded". Names are whole, to be searched."""
    page = Page(console.width)
    groups: dict[str | None, list[ProgramFunction]] = {None: []}
    for function in listing.functions:
        groups.setdefault(function.reason, []).append(function)
    for reason, group in groups.items():
        if group and which != ("instrumented" if reason else "excluded"):
            heading = f"Not instrumented: {reason}" if reason else "Instrumented"
            page.title(f"{heading} ({len(group):,})")
            page.line(f"  {'Bytes':>9}  Function", "cyan")
            for function in sorted(group, key=lambda function: function.name):
                home = f"  [{function.library}]" if function.library else ""
                page.line(f"  {function.size:9,}  {function.name}{home}")
    page.title(summary(listing))
    page.show(console)


def summary(listing: InstrumentResult) -> str:
    chosen = sum(function.instrumented for function in listing.functions)
    libraries = dict.fromkeys(f.library for f in listing.functions if f.library)
    files = ", ".join([listing.executable, *libraries])
    return f"Instrumented: {chosen:,} of the {len(listing.functions):,} functions of {files}."
