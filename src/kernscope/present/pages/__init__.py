"""Results as HTML pages and as Markdown. Both are made from a `Document`."""
