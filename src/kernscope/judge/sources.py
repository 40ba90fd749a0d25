"""What a source file is, going by its name and text. Nothing is run."""

import ast
import contextlib
import re
import warnings
from pathlib import Path

from kernscope.model.kernels import KernelType

_CPP_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")


def infer_type(path: Path) -> KernelType | None:
    if path.suffix in (".hip", ".cu", ".cuh"):
        return "hip" if path.suffix == ".hip" else "cuda"
    if path.suffix != ".py" and path.suffix not in _CPP_SUFFIXES:
        return None
    text = _read(path).decode(errors="replace")
    if path.suffix == ".py" and re.search(r"^\s*(import|from)\s+triton\b", text, re.MULTILINE):
        return "triton"
    if re.search(r"#\s*include\s*[<\"](hip|roc|miopen|ck/|ck_tile/)", text):
        return "hip"
    if re.search(
        r"__global__|#\s*include\s*[<\"]cu(da|b|dnn|fft|rand|solver|sparse|tlass|te/)", text
    ):
        return "cuda"
    if path.suffix == ".py":
        return "cpp" if "cpp_sources" in text else "pytorch"
    return "cpp"


def is_user_file(file: str) -> bool:
    ours = str(Path(__file__).parents[1])
    library = str(Path(contextlib.__file__).parent)
    return not (file.startswith(("<", ours + "/", library + "/")) or "-packages/" in file)


def defines(path: Path, *names: str) -> bool:
    """Whether a Python file defines, assigns or imports any of these names."""
    return bool(_defines(path, names))


def may_define(path: Path, *names: str) -> bool:
    """Also true of a file that does not parse, so that its error gets reported."""
    return _defines(path, names) is not False


def _defines(path: Path, names: tuple[str, ...]) -> bool | None:
    if path.suffix != ".py":
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(_read(path))
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name in names:
                return True
            case ast.Name(id=name, ctx=ast.Store()) if name in names:
                return True
            case ast.alias(name=name, asname=alias) if (alias or name) in names:
                return True
    return False


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""
