"""The folder of an extracted problem: writing one without loss, and finding one again."""

import ast
import hashlib
import itertools
import shutil
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from kernscope.formats import documents, problem_files
from kernscope.model.errors import UsageError
from kernscope.model.extraction import ExtractedProblem, Traced
from kernscope.model.sketch import Sketch
from kernscope.model.version import SCHEMA_VERSION
from kernscope.process import files

PROBLEM, CANDIDATE, NOTE, RECORD = "problem.py", "candidate.py", "NOTE.md", "extracted.json"


class Record(Struct, frozen=True, kw_only=True):
    """`trace` is None after a live run. `fingerprints` are of the files as they were written."""

    schema_version: int = SCHEMA_VERSION
    mode: str = "extracted"
    source: str
    problem: ExtractedProblem
    trace: Traced | None
    accelerated: bool
    fingerprints: dict[str, str]

    def __post_init__(self) -> None:
        time, trace = self.problem.total_us, self.trace
        fits = time is None if trace is None else time is not None and 0 <= time <= trace.total_us
        if self.problem.calls < 1 or not fits:
            raise ValueError("its calls or times are impossible")


class _Version(Struct):
    schema_version: int


def read(folder: Path) -> Record | None:
    """None if the folder is not one of these."""
    path = folder / RECORD
    if not path.is_file():
        return None
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Version).schema_version) > SCHEMA_VERSION:
            raise UsageError(f"{path} has schema_version {version}; upgrade kernscope to read it")
        return msgspec.json.decode(content, type=Record)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        remedy = "extract again, and copy your candidates into the new folder"
        raise UsageError(f"{path} cannot be read ({error}); {remedy}") from None


def texts(sketch: Sketch) -> dict[str, bytes]:
    return {
        PROBLEM: problem_files.problem(sketch).encode(),
        CANDIDATE: problem_files.candidate(sketch).encode(),
    }


def fingerprint(source: bytes) -> str:
    """Of the statements that do the work. Comments between them and declarations do not count."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return ""
    lines, digest = source.splitlines(), hashlib.sha256()
    for node in (node for node in statements if not _is_aside(node)):
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        digest.update(b"\n".join(lines[first - 1 : node.end_lineno]) + b"\n")
    return digest.hexdigest()


def is_unedited(path: Path, record: Record, name: str) -> bool:
    """Whether a file does just what the one of that name did when it was written."""
    try:
        return fingerprint(path.read_bytes()) == record.fingerprints.get(name)
    except OSError:
        return False


def place_for(parent: Path, sketch: Sketch, own: str, taken: Collection[Path]) -> Path:
    """A new folder, or the one that already has this very problem, whose fingerprint is `own`."""
    shapes = dict.fromkeys("x".join(map(str, each.shape)) for each in sketch.operands[:2])
    words = [sketch.operator.rpartition("::")[2].strip("_") or "operator", *filter(None, shapes)]
    name = files.safe_name("_".join(words))
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        if not (folder.exists() or folder.is_symlink()):
            break
        try:
            found = None if folder in taken else read(folder)
        except UsageError:
            continue
        if found and found.fingerprints.get(PROBLEM) == own:
            break
    return folder


def edited(folder: Path, sources: Mapping[str, bytes]) -> tuple[str, ...]:
    return tuple(
        name
        for name, text in sources.items()
        if (folder / name).is_file() and (folder / name).read_bytes() != text
    )


def write(
    folder: Path, sources: Mapping[str, bytes], record: Record, note: str, storages: Path | None
) -> None:
    """A Python file that is there already is never replaced."""
    files.write_whole(folder / RECORD, documents.encode(record))
    for file in storages.glob("*.bin") if storages else ():
        (folder / problem_files.STORAGES).mkdir(exist_ok=True)
        shutil.move(file, folder / problem_files.STORAGES / file.name)
    for name, text in sources.items():
        if not (folder / name).exists():
            files.write_whole(folder / name, text)
    files.write_whole(folder / NOTE, note.encode(errors="replace"))


def _is_aside(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
        case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return name in problem_files.DECLARATIONS
    return False
