"""The manual's links, commands and paths, and its reference."""

import contextlib
import functools
import re
import shlex
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from support import ROOT

from kernscope.cli.parser import parse
from kernscope.model.errors import UsageError

PAGES = sorted(
    path
    for pattern in ("*.md", "docs/**/*.md", "examples/*/README.md", "compat/*.md")
    for path in ROOT.glob(pattern)
    if path.name in ("README.md", "SKILL.md") or path.parent != ROOT
)
OF_THE_REPOSITORY = re.compile(
    r"(?<![\w/.$}~-])(?:benchmarks|compat|docs|examples|scripts|src|tests|\.ci)/[\w./*-]*"
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@functools.cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """As GitHub makes them."""
    found = set()
    for token, words in zip(tokens(page), tokens(page)[1:], strict=False):
        if token.type == "heading_open":
            text = "".join(child.content for child in words.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            repeats = (f"{name}-{number}" if number else name for number in range(len(found) + 1))
            found.add(next(repeat for repeat in repeats if repeat not in found))
    return found


def links(page):
    """Each relative link, with the file and the anchor that it leads to."""
    for token in tokens(page):
        link = token.attrGet("href") or token.attrGet("src")
        if link and not (parts := urlsplit(link)).scheme:
            target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
            yield link, target, unquote(parts.fragment)


def code(page):
    """The lines of its scripts and workflows, and the code in its sentences."""
    for token in tokens(page):
        if token.type == "code_inline":
            yield token.content
        elif token.type == "fence" and token.info in ("sh", "yaml"):
            yield from token.content.replace("\\\n", " ").splitlines()


def commands(line):
    """The arguments of each kernscope command in a line of shell."""
    if not re.search(r"(?<![\w-])kernscope ", line):
        return
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    command = []
    for word in (*words, ";"):
        if word and not word.strip(words.punctuation_chars):
            starts = [at + 1 for at, w in enumerate(command) if w.split("/")[-1] == "kernscope"]
            if starts and not {"pip", "git", "cd"} & set(command[: starts[-1]]):
                yield command[starts[-1] :]
            command = []
        else:
            command.append(word)


def refusal(arguments):
    """A sentence may name a command alone. A word in capitals stands for a value."""
    words = [re.sub(r"^[A-Z]+$", "1", word) for word in arguments]
    try:
        with contextlib.suppress(SystemExit):
            parse([*words, "--help"] if len(words) == 1 else words)
    except UsageError as error:
        return f"kernscope {shlex.join(arguments)}: {error}"
    return None


@each_page
def test_every_link_leads_somewhere(page):
    broken = [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme_and_is_in_the_index():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {t for _, t, _ in links(page) if t in PAGES and t not in reached}
    assert [page for page in PAGES if page not in reached] == []
    index = ROOT / "docs/README.md"
    listed = {index, *(target for _, target, _ in links(index))}
    assert [page for page in PAGES if page.parent == index.parent and page not in listed] == []


@each_page
def test_the_parser_takes_every_command(page):
    refusals = [refusal(arguments) for line in code(page) for arguments in commands(line)]
    assert list(filter(None, refusals)) == []


@each_page
def test_every_path_of_the_repository_exists(page):
    named = {path.rstrip("./") for line in code(page) for path in OF_THE_REPOSITORY.findall(line)}
    assert [path for path in sorted(named) if not any(ROOT.glob(path))] == []


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("kernscope reprot", "invalid choice"),
        ("A=1 mpirun -n 2 kernscope trace --smaple 9 -- ./app  # why", "--smaple"),
        ("kernscope doctor; .venv/bin/kernscope diff a.json > out", "required: B"),
        ("run: python -m kernscope compare a.py --cache hot || true", "invalid choice"),
    ],
)
def test_a_wrong_command_is_noticed(line, fault):
    (said,) = filter(None, map(refusal, commands(line)))
    assert fault in said


def test_the_reference_is_that_of_the_code():
    making = "import make_reference, sys; sys.stdout.buffer.write(make_reference.page().encode())"
    made = subprocess.check_output([sys.executable, "-c", making], cwd=ROOT / "scripts")
    is_current = made == (ROOT / "docs/reference.md").read_bytes()
    assert is_current, "docs/reference.md is stale; run: python scripts/make_reference.py"
