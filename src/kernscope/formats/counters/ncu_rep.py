"""`.ncu-rep` files, which only NVIDIA's own code can read: it turns them into CSV, in a child."""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernscope.formats.counters import ncu_csv
from kernscope.hardware import tools
from kernscope.model.errors import UsageError
from kernscope.process import children, extras

_MAGIC = b"NVR\0"
_SCRIPT = str(Path(__file__).with_name("ncu_rep_child.py"))


def is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC or path.suffix in (".ncu-rep", ".ncu-repz")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read(path: Path) -> ncu_csv.Page:
    failures = []
    for argv in _converters(str(path.absolute())):
        with tempfile.TemporaryDirectory(prefix="kernscope-") as folder:
            table = Path(folder, "raw.csv")
            with Path(folder, "errors").open("wb+") as errors:
                done = children.run(argv, timeout=float("inf"), log=table, errors=errors)
                said = children.telling_line(children.tail(errors) or done.output)
            if done.status == 0 and re.search(r'^"?\d+"?,', done.output, re.MULTILINE):
                return ncu_csv.read(table)
        ended = children.describe_exit(done.status, 0) if done.status else "found no launches"
        failures.append(said if done.status == 1 and said else f"NVIDIA's reader {ended}")
    if not failures:
        export = f"export it where Nsight Compute is installed, with `{ncu_csv.EXPORT}`"
        raise extras.lack("ncu", f"reading {path}", export)
    raise UsageError(
        f"cannot read {path}: {failures[0]}; if the report is whole and has kernels, upgrade the "
        f"package ncu-report, or export it with `{ncu_csv.EXPORT}`"
    )


def _converters(report: str) -> Iterator[list[str]]:
    if not extras.missing("ncu"):
        yield [sys.executable, _SCRIPT, report]
    if ncu := tools.find_program("ncu"):
        yield [ncu, "--import", report, "--csv", "--page", "raw", "--print-units", "base"]
    for folder in tools.ncu_python_folders()[:1]:
        yield [sys.executable, _SCRIPT, report, str(folder)]
