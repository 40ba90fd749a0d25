"""The log of our CUPTI collector (collect/native/cupti_collector.c). It is lines of text:

kernscope-cupti 1
name SLOT MANGLED                                      holds until SLOT is named again
kernel START END DEVICE STREAM CORRELATION SLOT        times in nanoseconds
copy START END DEVICE STREAM CORRELATION COPY_KIND
fill START END DEVICE STREAM CORRELATION VALUE
error TEXT                                             the collector could not start
end DROPPED_RECORDS BUFFERS_NOT_RETURNED
"""

from pathlib import Path

from kernscope.formats.demangling import demangle
from kernscope.model.activity import Span, SpanKind, core_type
from kernscope.model.errors import TimingError

# Fills with these values bracket a call. CUPTI numbers launches in the order that they were made,
# on every thread and stream, so the call's work is what was launched between the two.
ENTER, LEAVE = 0x4B530001, 0x4B530002
# A fill with this value marks a stream whose work, for the rest of the call, is the worker's own.
OWN_STREAM = 0x4B530003

_HEADER = "kernscope-cupti 1"
_COPY_KINDS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP"}


def read_program(path: Path) -> list[Span]:
    """Everything that one process ran on its GPUs."""
    return [span for *_, span in _records(path)]


def read_calls(path: Path, calls: int) -> list[list[Span]]:
    """The work of each bracketed call."""
    found: list[list[Span]] = []
    marks: list[int] = []
    own_stream = None
    for _, stream, mark, span in sorted(_records(path), key=lambda record: record[0]):
        if mark == OWN_STREAM:
            own_stream = stream
        elif mark in (ENTER, LEAVE):
            marks.append(mark)
            own_stream = None
            found += [[]] if mark == ENTER else []
        elif marks and marks[-1] == ENTER and stream != own_stream:
            found[-1].append(span)
    if marks != [ENTER, LEAVE] * calls:
        raise TimingError(
            f"CUPTI recorded {len(found)} of {calls} calls; it serves one client a process, "
            "so the kernel must not start a profiler of its own"
        )
    return found


def _records(path: Path) -> list[tuple[int, int, int | None, Span]]:
    """Each span with its launch's number, its stream and, for a fill, its value."""
    header, *lines = path.read_text(errors="replace").splitlines() or [""]
    if header != _HEADER:
        raise TimingError(f"{path} does not start with '{_HEADER}'")
    check_ending(lines[-1] if lines else "")
    names: dict[int, str] = {}
    records: list[tuple[int, int, int | None, Span]] = []
    for number, line in enumerate(lines[:-1], start=2):
        word, _, rest = line.partition(" ")
        try:
            if word == "name":
                slot, _, name = rest.partition(" ")
                names[int(slot)] = demangle(name)
                continue
            start, end, _, stream, launch, detail = map(int, rest.split())
            kind, name = _identify(word, detail, names)
        except (ValueError, KeyError):
            raise TimingError(f"{path}:{number}: the collector's log is damaged") from None
        if not 0 < start <= end:
            raise TimingError(
                "GPU work was unfinished when the process ended; synchronise before exiting"
            )
        span = Span(name, kind, core_type(kind, "CUDA"), start, end)
        records.append((launch, stream, detail if kind == "fill" else None, span))
    return records


def copy_name(direction: int) -> str:
    return f"Memcpy {_COPY_KINDS.get(direction, 'array')}"


def _identify(word: str, detail: int, names: dict[int, str]) -> tuple[SpanKind, str]:
    if word == "kernel":
        return "kernel", names[detail]
    if word == "copy":
        return "copy", copy_name(detail)
    if word == "fill":
        return "fill", "Memset"
    raise ValueError(word)


def check_ending(line: str) -> None:
    match line.split():
        case ["end", "0", "0"]:
            return
        case ["end", "0", _]:
            raise TimingError(
                "another CUPTI client, such as torch.profiler, took the records; "
                "switch off the profiler in the code that is being timed"
            )
        case ["end", dropped, _]:
            raise TimingError(f"CUPTI dropped {dropped} records; time a shorter run")
        case ["error", *words]:
            raise TimingError(
                f"CUPTI did not start ({' '.join(words)}); "
                "set KERNSCOPE_CUPTI_LIBRARY to the libcupti.so of the program's CUDA"
            )
    raise TimingError(
        "a process that used the GPU ended before its records were collected; "
        "let it return from main or call exit(), not _exit()"
    )
