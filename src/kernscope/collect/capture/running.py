"""Running a program with the hook in each of its Pythons, and reading what they saved."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from kernscope.collect.capture.hook.tally import CALL, PAIR
from kernscope.model.sketch import Captured, Launched
from kernscope.process import children, programs

# Python imports a module of this name as it starts. The one that ours hides is run in its turn.
_SITECUSTOMIZE = """\
import os
import sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
if sys.version_info >= (3, 9):
    import importlib.util

    spec = importlib.util.spec_from_file_location("_kernscope_capture", {hook!a})
    sys.modules[spec.name] = hook = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hook)
    hook.install({folder!a}, {names!a}, {most})
ours = sys.modules.pop(__name__)
try:
    import sitecustomize
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(ours.__name__, ours)
"""


class _Description(Struct):
    size: int
    call: Captured | Launched


class SavedCall(Struct, frozen=True, kw_only=True):
    """Call number `number`, of the `calls` with the same arguments. `folder` has its storages."""

    call: Captured | Launched
    folder: Path
    number: int
    calls: int
    size: int


class Capture(Struct, frozen=True, kw_only=True):
    """`saved` has the weightiest first. `known` is None if no Python took the hook.

    Each of the `problems` is a name, a reason and a remedy.
    """

    status: int
    saved: list[SavedCall]
    calls: Counter[str]
    known: list[str] | None
    problems: list[tuple[str, str, str]]


def run(argv: Sequence[str], names: Sequence[str], most: int, scratch: Path) -> Capture:
    """Ctrl-C goes to the program, and what was saved until then stands."""
    site, records = scratch.absolute() / "site", scratch.absolute() / "records"
    site.mkdir()
    records.mkdir()
    hook = Path(__file__).with_name("hook") / "__init__.py"
    text = _SITECUSTOMIZE.format(hook=str(hook), folder=str(records), names=list(names), most=most)
    (site / "sitecustomize.py").write_text(text)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    with programs.in_foreground(argv, children.environment({"PYTHONPATH": path})) as process:
        status = process.wait()
    return read(records, status)


def read(records: Path, status: int) -> Capture:
    counts: Counter[tuple[str, int]] = Counter()
    latest: dict[tuple[str, int], tuple[int, Path]] = {}
    for file in sorted(records.glob("*/name")):
        name = file.read_text(encoding="utf-8")
        for digest, calls in PAIR.iter_unpack(file.with_name("counts").read_bytes()):
            if calls:
                counts[name, digest] += calls
        for folder in (each.parent for each in file.parent.glob(f"*/{CALL}")):
            digest, number = map(int, folder.name.split("-"))
            latest[name, digest] = max(latest.get((name, digest), (0, folder)), (number, folder))
    saved = []
    for key, (number, folder) in latest.items():
        found = msgspec.json.decode((folder / CALL).read_bytes(), type=_Description)
        saved.append(
            SavedCall(
                call=found.call, folder=folder, number=number, calls=counts[key], size=found.size
            )
        )
    totals: Counter[str] = Counter()
    for (name, _), calls in counts.items():
        totals[name] += calls
    problems = (msgspec.json.decode(line) for line in _lines(records / "problems") or ())
    return Capture(
        status=status,
        saved=sorted(saved, key=lambda each: -each.calls * each.size),
        calls=totals,
        known=_lines(records / "names"),
        problems=list(map(tuple, problems)),
    )


def _lines(path: Path) -> list[str] | None:
    if not path.exists():
        return None
    return list(dict.fromkeys(path.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]))
