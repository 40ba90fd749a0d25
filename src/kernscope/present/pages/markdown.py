"""A document's summary in GitHub's Markdown, short enough for a pull request."""

import re
from collections.abc import Iterator

from kernscope.present.cells import Cell
from kernscope.present.pages.blocks import Document, filled
from kernscope.present.sections import Table, cut
from kernscope.present.text import plain

# GitHub takes 65,536 characters in a comment.
_ROWS, _LINES, _LONGEST_LINE, _LONGEST_CELL = 10, 12, 600, 120
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[-+](?!\d)|^[#=]")
_NUMBERED = re.compile(r"^(\d+)(?=[.)] )")
# A person, a ticket or a site, which GitHub would notify or link to. No backslash stops that.
_REFERENCE = re.compile(r"@(?=\w)|#(?=\d)|:(?=//)|\bwww(?=\.)")


def text_of(document: Document) -> str:
    first, *others = document.conclusion or [""]
    parts = [f"### {document.kind}: {_words(document.title)}", f"**{_words(first)}**" * bool(first)]
    parts.append("\n".join(f"- {line}" for line in _lines(others)))
    for block in filled(document.digest):
        parts += _table(block) if isinstance(block, Table) else [_words(str(block))]
    if document.warnings:
        parts.append("\n".join(f"> - {line}" for line in _lines([*document.warnings])))
        parts[-1] = f"> [!WARNING]\n{parts[-1]}"
    return "\n\n".join(filter(None, parts)) + "\n"


def _lines(lines: list[str]) -> list[str]:
    more = [f"… and {len(lines) - _LINES:,} more"] * (len(lines) > _LINES)
    return [*map(_words, lines[:_LINES]), *more]


def _table(table: Table) -> Iterator[str]:
    rows = list(zip(*table.columns.values(), strict=True))
    lines = [
        map(_words, table.columns),
        (":--" if name in table.left else "--:" for name in table.columns),
        *(map(_cell, row) for row in rows[:_ROWS]),
    ]
    yield f"**{_words(table.title)}**" * bool(table.title)
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    yield f"… and {len(rows) - _ROWS:,} more rows." * (len(rows) > _ROWS)


def _cell(cell: str) -> str:
    """A name is set as code, in which only a backtick and a bar mean anything."""
    if not (isinstance(cell, Cell) and cell.whole and one_line(cell)):
        return "–" if cell == "-" else _words(cut(cell, _LONGEST_CELL))
    name = one_line(cut(cell, _LONGEST_CELL)).replace("`", "'").replace("|", "¦")
    return f"`{name}`"


def _words(text: str) -> str:
    return _REFERENCE.sub(r"\g<0>&#8203;", escaped(cut(text, _LONGEST_LINE)))


def escaped(text: str) -> str:
    """On one line, and with nothing in it that is markup."""
    return _NUMBERED.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", one_line(text)))


def one_line(text: str) -> str:
    return plain(" ".join(text.split())).plain.strip()
