"""A document as one page that needs no other file.

The page holds the document as JSON, and its scripts put every word into the tree as text. Its
policy lets no other script run, and nothing be fetched.
"""

import base64
import functools
import hashlib
from html import escape
from importlib import resources
from typing import Any

import msgspec
from msgspec import structs

from kernscope.formats import documents
from kernscope.model.version import VERSION
from kernscope.present.cells import Cell
from kernscope.present.pages import markdown
from kernscope.present.pages.blocks import Document
from kernscope.present.sections import Table, cut

_SCRIPTS = ("dom", "axes", "table", "charts", "plot", "flame", "timeline", "page")
_LONGEST_NAME, _ALL_NAMES = 8_000, 3_000_000
_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="kernscope {version}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<noscript><p>The pictures need JavaScript. This is the summary.</p><pre>{summary}</pre></noscript>
<script type="application/json" id="document">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def page_of(document: Document) -> str:
    style, script = _assets()
    names = _Names()
    shown = msgspec.to_builtins(structs.replace(document, digest=()), enc_hook=names.encoded)
    data = documents.compact(shown | {"names": list(names.places)})
    return _PAGE.format(
        policy=(
            f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; "
            f"script-src '{_digest(script)}'; base-uri 'none'; form-action 'none'"
        ),
        version=VERSION,
        title=escape(f"{cut(document.title, 100)} · kernscope"),
        style=style,
        summary=escape(markdown.text_of(document)),
        data=data.decode().replace("<", "\\u003c"),
        script=script,
    )


class _Names:
    """Whole names are kept once each, and cut shorter once they have taken `_ALL_NAMES`."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self._seen: dict[str, int] = {}
        self._room = _ALL_NAMES

    def encoded(self, item: object) -> Any:
        if isinstance(item, Table):
            return {
                "type": "Table",
                "title": item.title,
                "heads": list(item.columns),
                "left": sum(name in item.left for name in item.columns),
                "rows": list(zip(*item.columns.values(), strict=True)),
            }
        if not isinstance(item, Cell):
            raise NotImplementedError(type(item))
        extras = {name: value for name, value in vars(item).items() if value is not None}
        if whole := extras.pop("whole", None):
            extras |= {"whole": self._place(whole)} if whole != item else {}
        for name in extras.keys() & {"value", "share"}:
            extras[name] = float(f"{extras[name]:.7g}")
        return {"text": str(item), **extras} if extras else str(item)

    def _place(self, whole: str) -> int:
        if whole not in self._seen:
            kept = cut(whole, _LONGEST_NAME if self._room > 0 else 200)
            self._room -= len(kept) + 5 * kept.count("<")
            self._seen[whole] = self.places.setdefault(kept, len(self.places))
        return self._seen[whole]


@functools.cache
def _assets() -> tuple[str, str]:
    folder = resources.files(__package__) / "assets"
    scripts = ((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return (folder / "page.css").read_text("utf-8"), '"use strict";\n' + "\n".join(scripts)


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
