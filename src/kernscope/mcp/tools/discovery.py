"""The files of a project that define kernels, and the programs that may test them."""

import os
import re
import shlex
import sys
from pathlib import Path

from kernscope.analysis.sources import cpp, python
from kernscope.analysis.sources.index import CPP
from kernscope.analysis.sources.trees import File, Tree, files_of
from kernscope.judge import sources
from kernscope.mcp.answers import Discovery, SourceFile
from kernscope.mcp.arguments.machine import DiscoverKernels
from kernscope.mcp.tools.saving import absolute
from kernscope.model.errors import UsageError
from kernscope.model.words import counted

_EXAMPLE = re.compile(r"(^|[/_])(examples?|samples?)([/_.]|$)")
_MODELS = ("Model", "ModelNew")


def search(asked: DiscoverKernels) -> Discovery:
    root = absolute(asked.project_path)
    if not os.path.isdir(root):  # noqa: PTH112 - Path.is_dir raises on a long name
        raise UsageError(f"project_path: {root} is not a folder; name a project's")
    unread: list[str] = []
    programs, found = _programs(root), []
    for file in files_of(Tree(root.name, str(root), root, "checkout"), (), unread):
        is_example = bool(_EXAMPLE.search(file.path))
        if (file.is_test and not asked.include_tests) or (
            is_example and not asked.include_examples
        ):
            continue
        try:
            names = _defined_in(file)
        except (OSError, SyntaxError) as error:
            unread.append(f"{file} ({getattr(error, 'strerror', None) or 'it does not parse'})")
            continue
        path = root / file.path
        kind = sources.infer_type(path) if names else None
        if not kind or asked.kernel_type not in ("all", kind):
            continue
        stem = file.stem
        spellings = (stem, f"test_{stem}", f"{stem}_test", f"example_{stem}")
        binaries = [program for name in spellings for program in programs.get(name, ())]
        binaries.sort(key=lambda program: Path(program).parent != path.parent)
        config = {"kernel_path": str(path), "kernel_type": kind}
        if file.suffix == ".py":
            binaries = []
            if b"__main__" in file.read():
                config["testcase_command"] = shlex.join([sys.executable, path.name])
        elif binaries:
            config["testcase_command"] = shlex.quote(binaries[0])
        found.append(
            SourceFile(
                source_file=str(path),
                name=stem,
                defines=list(dict.fromkeys(names)),
                is_test=file.is_test,
                is_example=is_example,
                possible_binaries=binaries,
                suggested_config=config,
            )
        )
    found.sort(key=lambda each: ("testcase_command" not in each.suggested_config, each.source_file))
    return Discovery(
        summary=[
            f"Found {counted(len(found), 'file')} with kernels. A testcase_command is a guess: "
            "see that it checks the kernel, and add a compile_command if you edit the source."
        ],
        warnings=[f"not read: {each}" for each in unread],
        project_path=str(root),
        total_found=len(found),
        kernels=found,
    )


def _defined_in(file: File) -> list[str]:
    if file.suffix != ".py" and file.suffix not in CPP:
        return []
    text = file.read().decode("utf-8-sig", errors="replace")
    if file.suffix != ".py":
        return _kernels(text)
    is_model = "class ModelNew" in text or ("class Model" in text and "get_inputs" in text)
    if not (is_model or "__global__" in text or ("triton" in text and "jit" in text)):
        return []
    module, path = python.parsed(text), file.tree.folder / file.path
    return [
        *(f.name for f in python.functions_of(module) if python.triton_decorator(f, text)),
        *(name for _, source in python.strings_of(module) for name in _kernels(source)),
        *(name for name in _MODELS if is_model and sources.defines(path, name)),
    ]


def _kernels(text: str) -> list[str]:
    blocks = cpp.blocks_of(cpp.code_of(text)) if "__global__" in text else []
    return [block.name for block in blocks if block.form == "kernel"]


def _programs(root: Path) -> dict[str, list[str]]:
    """By name. They lie in build folders, which the search for sources passes over."""
    found: dict[str, list[str]] = {}
    for parent, folders, names in os.walk(root):
        folders[:] = [] if "pyvenv.cfg" in names else sorted(f for f in folders if f[0] != ".")
        for path in (Path(parent, name) for name in sorted(names)):
            if path.suffix in ("", ".out", ".bin", ".exe") and os.access(path, os.X_OK):
                found.setdefault(path.stem, []).append(str(path))
    return found
