"""The page that lists a folder's runs, and the one that says why a run cannot be shown."""

import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from kernscope.formats.run_listing import Run
from kernscope.model.words import counted
from kernscope.present.cells import linked, number, word
from kernscope.present.pages.blocks import Document, sections
from kernscope.present.sections import Table, cut

ROUTE = "/run/"
_OUTCOMES = {True: word("passed", "good"), False: word("has failures", "bad"), None: ""}


def of_runs(folder: Path, runs: Mapping[str, Run], said: Mapping[str, Document]) -> Document:
    """`said` has the documents of those that are quick to read."""

    def row(name: str, run: Run) -> list[str]:
        found = said.get(name)
        return [
            linked(name, ROUTE + quote(name, errors="surrogateescape")),
            found.kind if found else run.kind,
            _OUTCOMES[found.passed if found else None],
            cut(found.conclusion[0], 200) if found and found.conclusion else "",
            number(time.strftime("%Y-%m-%d %H:%M", time.localtime(run.written)), run.written),
        ]

    rows = (row(*each) for each in runs.items())
    return Document(
        kind="Results",
        title=folder.name,
        conclusion=[f"{counted(len(runs), 'run')}, the newest first."],
        sections=sections(
            {"Runs": [Table("", ["Run", "Kind", "Outcome", "Conclusion"], ["Written"], rows)]}
        ),
    )


def of_error(name: str, why: str) -> Document:
    return Document(kind="Not shown", title=name, conclusion=[why])
