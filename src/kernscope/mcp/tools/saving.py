"""The files that an answer points to."""

from pathlib import Path

from kernscope.formats import documents, whole_results
from kernscope.formats.whole_results import Result
from kernscope.model.settings import OUTPUT_DIR
from kernscope.process import files
from kernscope.process.workspace import Workspace


def absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


class Home:
    """Where the tools keep what a function only returns. It is checked before the work begins."""

    def __init__(self, output_dir: str | None) -> None:
        self.path = absolute(output_dir or OUTPUT_DIR) / "mcp"
        files.check_writable(self.path / "result.json", "output_dir")

    def new_folder(self, label: str) -> Path:
        return Workspace.new(self.path, label).folder

    def keep(self, label: str, result: Result) -> str:
        return save(self.new_folder(label) / f"{label}.json", whole_results.document_of(result))


def save(path: Path, document: object) -> str:
    files.write_whole(path, documents.encode(document))
    return str(path)
