"""The call stacks in a process's records (collect/tracing/native/sampler.c)."""

import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from kernscope.formats.traces.builder import Numbering
from kernscope.formats.tracing import symbols
from kernscope.formats.tracing.records import Records, Stream, Table
from kernscope.model.samples import Frame, Function, Samples
from kernscope.model.timeline import NONE

KERNSCOPE = Function("(kernscope)")
NO_FILE = Function("(generated code)")
UNKNOWN_CALLERS = Function("(unknown callers)")

_SAMPLE = np.dtype(
    [("time", "<i8"), ("since", "<i8"), ("cpu_ns", "<i8"), ("node", "<u4"), ("cost_ns", "<u4")]
)
_NODE = np.dtype(
    [("number", "<u4"), ("parent", "<u4"), ("place", "<i8")]
    + [(field, "<u4") for field in ("kind", "name", "file", "first_line")]
)
_MODULE = np.dtype([("number", "<u4"), ("path", "<u4"), ("size", "<i8"), ("modified_ns", "<i8")])
_NATIVE, _PYTHON = 0, 1
# As the build cache names them.
_OUR_LIBRARY = re.compile(r".*/(\w+)-[0-9a-f]{16}/lib\1\.so")
_INTERPRETER = re.compile(r".*/(lib)?python[\d.]*[a-z]?(\.so[\d.]*)?")
_C_LIBRARY = re.compile(r".*/lib(c|pthread)[-.][\w.]*")
# What our libraries call for themselves.
_OUR_CALLS = ("clock_gettime", "syscall", "[vdso]")


class _Path(NamedTuple):
    """What is shown for a recorded stack. It is `ours` if kernscope's code is running.

    `below_python` is what a first Python frame would follow: the stack less the start of a thread
    and of the interpreter. It is None once there has been one.
    """

    frame: int = NONE
    below_python: int | None = NONE
    ours: bool = False


def read(records: Records) -> Samples | None:
    """None if no sample was taken. The names that it finds are stored beside the records."""
    table, threads = records.table(Stream.SAMPLES, _SAMPLE)
    sound = (table["since"] >= 0) & (table["since"] < table["time"]) & (table["cpu_ns"] > 0)
    order = np.flatnonzero(sound)[np.lexsort((table["time"][sound], threads[sound]))]
    table, threads = table[order], threads[order]
    if not len(table):
        return None
    nodes = np.sort(records.table(Stream.FRAMES, _NODE)[0], order="number")
    functions, lost = _functions(records, nodes)
    frames, innermost = _frames(nodes, functions, table["node"].tolist())
    opened, closed = records.window
    time = table["time"]
    since = np.clip(table["since"], min(opened, int(time.min()) - 1), None)
    return Samples(
        source=str(records.path),
        program=records.program,
        pid=records.pid,
        rank=records.rank,
        start=int(since.min()),
        end=max(min(records.end or 0, closed), int(time.max())),
        frames=frames,
        thread=threads,
        time=time,
        cpu_ns=np.minimum(table["cpu_ns"], time - since),
        frame=np.array(innermost, np.int64),
        cost_ns=int(table["cost_ns"].sum()),
        warnings=tuple(
            f"{path} has changed or gone since it ran, so its functions are shown by its name "
            "alone; trace the program again"
            for path in lost
        ),
    )


def _functions(records: Records, nodes: Table) -> tuple[list[Function], list[str]]:
    """Each node's function, and the files whose names are lost."""
    modules = {
        number: symbols.Module(records.names[path], size, modified_ns)
        for number, path, size, modified_ns in records.table(Stream.MODULES, _MODULE)[0].tolist()
    }
    keys = nodes[["kind", "name", "place", "file", "first_line"]].tolist()
    distinct = set(keys)
    wanted = defaultdict(set)
    for kind, module, address, *_ in distinct:
        if kind == _NATIVE:
            wanted[module].add(address)
    ours = {number for number, module in modules.items() if _OUR_LIBRARY.fullmatch(module.path)}
    theirs = {number: addresses for number, addresses in wanted.items() if number not in ours}
    names, lost = symbols.resolve(records.path, modules, theirs)

    def function(kind: int, name: int, place: int, file: int, first_line: int) -> Function:
        if kind == _PYTHON:
            return Function(records.names[name], records.names[file], first_line)
        if kind != _NATIVE:
            return UNKNOWN_CALLERS
        if name not in modules:
            return NO_FILE
        if name in ours:
            return KERNSCOPE
        path = modules[name].path.removesuffix(" (deleted)")
        return Function(symbol, path) if (symbol := names[name].get(place)) else _library(path)

    found = {key: function(*key) for key in distinct}
    return [found[key] for key in keys], lost


def _library(path: str) -> Function:
    return Function(f"[{PurePosixPath(path).name.strip('[]')}]", path)


def _frames(
    nodes: Table, functions: list[Function], sampled: list[int]
) -> tuple[list[Frame], list[int]]:
    """The frames worth showing, and the innermost one of each sampled node.

    The interpreter's frames give way to Python's, kernscope's show only where they are the ones
    running, and a run of nameless frames in one library becomes one.
    """
    files = {function.file for function in set(functions) if function.first_line is None}
    interpreter, system = ({*filter(name.fullmatch, files)} for name in (_INTERPRETER, _C_LIBRARY))
    has_python = bool((nodes["kind"] == _PYTHON).any())
    frames: Numbering[Frame] = Numbering()
    shown: dict[int, Function] = {}

    def after(caller: int, function: Function, line: int = 0) -> int:
        if function.name.startswith("[") and shown.get(caller) == function:
            return caller
        shown[frame := frames[Frame(caller, function, line)]] = function
        return frame

    paths = {0: _Path()}
    links = nodes[["number", "parent", "place"]].tolist()
    for (number, parent, line), function in zip(links, functions, strict=True):
        if parent not in paths:
            continue
        caller, below, ours = paths[parent]
        if function is KERNSCOPE or (ours and function.name in _OUR_CALLS):
            path = _Path(caller, below, ours=True)
        elif function.first_line is not None:
            path = _Path(after(caller if below is None else below, function, line), None)
        elif below is None:
            path = _Path(caller if function.file in interpreter else after(caller, function), None)
        elif not has_python or function.file in interpreter or function.file in system:
            path = _Path(after(caller, function), below)
        else:
            path = _Path(after(caller, function), after(below, function))
        paths[number] = path

    def innermost(node: int) -> int:
        path = paths.get(node, _Path())
        if path.ours:
            return after(path.frame, KERNSCOPE)
        return after(NONE, UNKNOWN_CALLERS) if path.frame == NONE else path.frame

    found = [innermost(node) for node in sampled]
    return list(frames), found
